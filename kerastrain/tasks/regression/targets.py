"""Numbers are stored in the user's units. The network learns them standardised."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from kerastrain.tasks.vector import VectorTargets, known_mean

_MOST_BANDS, _IMAGES_PER_BAND = 10, 20
# A value is wild if it is this many times as far out as any ordinary one, and such values are few.
_WILD_FACTOR, _MOST_WILD_SHARE = 5, 0.05
_LEAST_DISTANCES = 3  # Fewer distinct ones do not show how far ordinary values go.


@dataclass(frozen=True)
class Numbers(VectorTargets):
    # Each target's mean and standard deviation over the training images, without wild values.
    means: tuple[float, ...] = ()
    deviations: tuple[float, ...] = ()
    # The distance from the mean beyond which a value is taken for a typing mistake.
    reaches: tuple[float | None, ...] = ()

    task = "regression"
    nouns = ("target", "targets")
    label_form = "numbers"

    @property
    def scaling(self) -> tuple[np.ndarray, np.ndarray]:
        ones = np.ones(len(self.classes), np.float32)
        return np.array(self.deviations or ones, np.float32), np.array(self.means or 0 * ones, np.float32)

    @property
    def strata_names(self) -> Sequence[str]:
        name = self.classes[0]
        return [*(f"{name}, band {band + 1} from the lowest" for band in range(_MOST_BANDS)), f"no {name}"]

    def measured(self, values: np.ndarray) -> Self:
        columns = [_ordinary(column[~np.isnan(column)].astype(np.float64)) for column in values.T]
        means = [float(known_mean(column, 0)) for column in columns]
        spreads = [column - mean for column, mean in zip(columns, means, strict=True)]
        return replace(
            self,
            means=tuple(means),
            deviations=tuple(math.sqrt(known_mean(spread**2, 0)) or 1.0 for spread in spreads),
            reaches=tuple(
                float(_WILD_FACTOR * np.abs(x).max()) if len(np.unique(x)) > _LEAST_DISTANCES else None
                for x in spreads
            ),
        )

    def beyond_reach(self, values: Any) -> Any:
        """Marks each wild number of an array or a tensor."""
        reaches = [reach or math.inf for reach in self.reaches] or math.inf
        return abs(values - self.scaling[1]) > np.array(reaches, np.float32)

    def wild(self, values: np.ndarray) -> np.ndarray:
        return self.beyond_reach(values).any(1)

    def tamed(self, values: np.ndarray) -> np.ndarray:
        """The values, with wild ones as not known."""
        return np.where(self.beyond_reach(values), np.nan, values)

    def counts(self, values: np.ndarray) -> np.ndarray:
        return (~np.isnan(values)).sum(0)

    def facts(self, values: np.ndarray) -> dict[str, str]:
        form = "{:.6g} to {:.6g}, median {:.6g}, mean {:.6g}, standard deviation {:.4g}"
        return {
            name: form.format(known.min(), known.max(), np.median(known), known.mean(), known.std())
            for name, column in zip(self.classes, values.T.astype(np.float64), strict=True)
            if len(known := column[~np.isnan(column)])
        }

    def strata(self, values: np.ndarray) -> np.ndarray:
        """Bands of the first target, each with about as many images. Unknown values share a last band."""
        return np.where(
            np.isnan(values[:, 0]), _MOST_BANDS, bands(values[:, 0], _MOST_BANDS, _IMAGES_PER_BAND)
        )

    def describe(self, value: np.ndarray) -> str:
        return spelt(np.asarray(value))


def bands(values: np.ndarray, most: int, least_size: int) -> np.ndarray:
    """Numbers ranges of the values that hold about as many each, from the lowest."""
    known = np.sort(values[~np.isnan(values)])
    count = min(max(len(known) // least_size, 1), most)
    return np.searchsorted(known[np.arange(1, count) * len(known) // count], values, "right")


def few_enough(count: int) -> int:
    """The most of `count` values that can be mistakes. More than that are the data's own."""
    return max(1, int(_MOST_WILD_SHARE * count))


def spelt(values: np.ndarray, digits: int = 7) -> str:
    """The numbers with semicolons between them, and a question mark for one that is not known."""

    def one(value: float) -> str:
        whole = abs(value) >= 10 ** (digits - 1) and abs(value) < 1e15  # Those need no exponent.
        return "?" if math.isnan(value) else f"{value:.0f}" if whole else f"{value:.{digits}g}"

    return "; ".join(map(one, values.tolist()))


def _ordinary(values: np.ndarray) -> np.ndarray:
    """Leaves out the few values that lie beyond a wide gap. A long tail has no such gap, and is kept."""
    if not len(values):
        return values
    distances = np.abs(values - np.median(values))
    steps, counts = np.unique(distances[distances > 0], return_counts=True)
    beyond = counts.sum() - np.cumsum(counts)[:-1]
    gaps = (steps[1:] > _WILD_FACTOR * steps[:-1]) & (beyond <= few_enough(counts.sum()))
    gaps[: _LEAST_DISTANCES - 1] = False
    return values[distances <= steps[gaps.argmax()]] if gaps.any() else values
