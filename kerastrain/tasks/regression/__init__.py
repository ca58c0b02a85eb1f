"""One number or several for each image. The network learns them standardised, and `outputs` undoes that."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from kerastrain.config.decisions import DecisionConfig
from kerastrain.config.optimization import LossConfig
from kerastrain.errors import InputError
from kerastrain.tasks.regression import cells, scores
from kerastrain.tasks.regression.predictions import ValuePrediction, columns
from kerastrain.tasks.regression.scores import RegressionOutcomes, RegressionScores
from kerastrain.tasks.regression.words import COVERAGE
from kerastrain.tasks.results import Doubts
from kerastrain.tasks.task import Answered
from kerastrain.tasks.vector import Values, VectorTask, known_mean, split_known

if TYPE_CHECKING:
    import tensorflow as tf

DEFAULT_NAME = "value"  # of a target whose source has no header
_MOST_BANDS, _IMAGES_PER_BAND = 10, 20
# Beyond so many standard deviations an error's cost grows in a straight line, which keeps steps bounded.
_SQUARED_UP_TO = 3.0
# Gives a head's loss the curvature of a classifier's, for which the range of penalties is chosen.
_HEAD_CURVATURE = 0.1
_DOUBTED_DEVIATIONS, _SUSPECT_DEVIATIONS = 2.5, 4


@dataclasses.dataclass(frozen=True)
class Regression(VectorTask):
    # Each target's mean and standard deviation over the training images.
    means: tuple[float, ...] = ()
    deviations: tuple[float, ...] = ()
    # Fitted to held-out images: each target's answers are within this of the truth 9 times in 10.
    margins: tuple[float | None, ...] = ()

    name = "regression"
    nouns = ("target", "targets")
    metrics = ("mae",)
    best_metrics: ClassVar = {"loss": -1, "mae": -1}
    merit_name = "R2"
    mirrors = False
    served = ("value",)
    scores_type = RegressionScores
    unused_flags = (*LossConfig().values(), "top_k")
    # A crop changes a count, a size or a position, so only a sliver is cut away.
    flag_defaults: ClassVar = {"crop_area": (0.9, 1.0)}

    @property
    def scaling(self) -> tuple[np.ndarray, np.ndarray]:
        ones = np.ones(len(self.classes), np.float32)
        return np.array(self.deviations or ones, np.float32), np.array(self.means or 0 * ones, np.float32)

    def reader(self, texts: Iterable[str], warn: Callable[[str], None]) -> Callable[[str], Values]:
        number, name = cells.number_reader(texts, warn), (*self.classes, DEFAULT_NAME)[0]
        return lambda text: ((name, number(text)),)

    def measured(self, targets: np.ndarray) -> Self:
        means = known_mean(targets, 0)
        deviations = np.sqrt(known_mean((targets - means) ** 2, 0))
        deviations[deviations == 0] = 1  # for a target that never varies
        return dataclasses.replace(self, means=tuple(means.tolist()), deviations=tuple(deviations.tolist()))

    def counts(self, targets: np.ndarray) -> np.ndarray:
        return (~np.isnan(targets)).sum(0)

    def facts(self, targets: np.ndarray) -> dict[str, str]:
        form = "{:.6g} to {:.6g}, median {:.6g}, mean {:.6g}, standard deviation {:.4g}"
        return {
            name: form.format(known.min(), known.max(), np.median(known), known.mean(), known.std())
            for name, column in zip(self.classes, targets.T.astype(np.float64), strict=True)
            if len(known := column[~np.isnan(column)])
        }

    def strata(self, targets: np.ndarray) -> np.ndarray:
        """Bands of the first target, each with about as many images. Unknown values share a last band."""
        first = targets[:, 0]
        known = np.sort(first[~np.isnan(first)])
        count = min(max(len(known) // _IMAGES_PER_BAND, 1), _MOST_BANDS)
        bands = np.searchsorted(known[np.arange(1, count) * len(known) // count], first, "right")
        return np.where(np.isnan(first), _MOST_BANDS, bands)

    @property
    def strata_names(self) -> Sequence[str]:
        name = self.classes[0]
        return [*(f"{name}, band {band + 1} from the lowest" for band in range(_MOST_BANDS)), f"no {name}"]

    def loss(self, config: LossConfig, counts: Sequence[int]) -> Callable[[tf.Tensor, tf.Tensor], tf.Tensor]:
        import tensorflow as tf

        def loss(targets: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
            wanted, known = split_known(self._standardised(targets))
            error = known * tf.abs(logits - wanted)
            within = tf.minimum(error, _SQUARED_UP_TO)
            return tf.reduce_mean(within * (error - within / 2), -1)

        return loss

    def measures(self) -> dict[str, Any]:
        import tensorflow as tf

        def mae(targets: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
            targets, known = split_known(targets)
            total = tf.reduce_sum(known * tf.abs(self.unscaled(logits) - targets), -1)
            return tf.math.divide_no_nan(total, tf.reduce_sum(known, -1))

        return {"mae": mae}

    def head_loss(self, logits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        errors = np.nan_to_num(logits - self._standardised(targets))
        return _HEAD_CURVATURE / 2 * (errors**2).sum(1), _HEAD_CURVATURE * errors

    def merit(self, logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return 1 - known_mean((logits - self._standardised(targets)) ** 2, 1)

    def fitted(
        self,
        logits: np.ndarray,
        targets: np.ndarray,
        config: DecisionConfig,
        groups: np.ndarray | None = None,
    ) -> Self:
        errors = np.abs(self.unscaled(logits) - targets)
        return dataclasses.replace(self, margins=tuple(map(_margin, errors.T)) if config.calibrate else ())

    def fitted_notes(self) -> list[tuple[str, bool]]:
        if None in self.margins:
            name = self.classes[self.margins.index(None)]
            return [(f"Too few held-out images have a value of {name!r} to give it an interval.", True)]
        text = f"An answer's interval is as wide as it takes to hold {COVERAGE:.0%} of the true values."
        return [(text, False)] if self.margins else []

    def outputs(self, logits: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"value": self.unscaled(logits)}

    def explained(self, logits: np.ndarray, output: int | None = None) -> np.ndarray:
        """What moves a value, by default the first, away from its mean in training."""
        return super().explained(logits, output or 0) * np.sign(logits)

    def collect(self, batches: Iterable[Answered]) -> RegressionOutcomes:
        return scores.collect(batches)

    def score(self, outcomes: RegressionOutcomes, split: str) -> RegressionScores:
        return scores.score(outcomes, self.classes, self.scaling[0], self._margins, split)

    def describe(self, target: np.ndarray) -> str:
        return scores.spelt(np.asarray(target))

    def read_target(self, text: str) -> np.ndarray:
        def refuse(_: str) -> None:
            raise InputError(f"the comma in {text!r} may mark decimals or thousands. Write it with a point.")

        words = [word.strip() for word in text.split(";")]
        known = [word for word in words if word != "?"]
        if len(words) != len(self.classes) or not known or not all(map(cells.is_number, known)):
            raise InputError(
                f"{text!r} does not give a number for {'; '.join(self.classes)}. Write one for each."
            )
        values = [math.nan if word == "?" else cells.number_reader([word], refuse)(word) for word in words]
        return np.array(values, np.float32)

    def doubts(self, logits: np.ndarray, targets: np.ndarray, groups: Any = None) -> Doubts:
        """The doubt is the image's largest error, in standard deviations of the usual error."""
        answers = self.unscaled(logits).astype(float)
        errors = np.abs(answers - targets)
        # Of normal errors, 80% are within 1.28 deviations. The wrong labels are among the others.
        usual = np.array(
            [np.percentile(x[~np.isnan(x)], 80) / 1.28 if (x >= 0).any() else 0 for x in errors.T]
        )
        usual = np.maximum(usual, 1e-3 * self.scaling[0])
        surprise = np.nan_to_num(errors / usual)
        step = 10 ** np.floor(np.log10(usual / 2))  # Further digits would only be noise.
        suggested = np.where(surprise > _DOUBTED_DEVIATIONS, np.round(answers / step) * step + 0.0, targets)
        return Doubts(suggested.astype(np.float32), surprise.max(1), surprise.max(1) > _SUSPECT_DEVIATIONS)

    def prediction(
        self, filename: str, outputs: Mapping[str, np.ndarray] | str, top_k: int
    ) -> ValuePrediction:
        if isinstance(outputs, str):
            return ValuePrediction(filename, self.classes, error=outputs)
        return ValuePrediction(filename, self.classes, tuple(outputs["value"].tolist()), self._margins)

    def prediction_columns(self, top_k: int) -> list[str]:
        return columns(self.classes)

    @property
    def _margins(self) -> tuple[float | None, ...]:
        return self.margins or (None,) * len(self.classes)

    def _standardised(self, targets: Any) -> Any:
        deviations, means = self.scaling
        return (targets - means) / deviations


def _margin(errors: np.ndarray) -> float | None:
    """The split-conformal bound on a new image's error, or None if these errors are too few to give one."""
    errors = np.sort(errors[~np.isnan(errors)])
    rank = math.ceil(round(COVERAGE * (len(errors) + 1), 6))
    return float(errors[rank - 1]) if rank <= len(errors) else None
