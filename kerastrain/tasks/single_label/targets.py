"""The target of an image is the number of its class."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from kerastrain.tasks.task import Targets

_NOTABLE_IMBALANCE = 3


@dataclass(frozen=True)
class Classes(Targets):
    task = "single_label"
    label_form = "name"
    record_key = "image/class/label"
    dtype = np.int32

    @property
    def shape(self) -> tuple[int, ...]:
        return ()

    @property
    def stored(self) -> dict[str, Any]:
        return {}  # It is the task of a file that names none.

    def counts(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(values, minlength=len(self.classes))

    def adds_up(self, counts: Sequence[int], num_examples: int) -> bool:
        return sum(counts) == num_examples

    def facts(self, values: np.ndarray) -> dict[str, str]:
        counts = self.counts(values)
        ratio = counts.max() / counts[counts > 0].min()
        advice = " Judge a model by its per-class recall." if ratio >= _NOTABLE_IMBALANCE else ""
        return {"Imbalance": f"the largest class is {ratio:.1f} times the smallest.{advice}"}

    def strata(self, values: np.ndarray) -> np.ndarray:
        return values

    def renumbered(self, values: np.ndarray, numbers: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        return numbers[values], numbers[values] >= 0

    def without_emptied(self, values: np.ndarray, before: np.ndarray) -> tuple[Self, np.ndarray]:
        emptied = np.setdiff1d(before, values)
        kept = tuple(self.classes[label] for label in np.setdiff1d(range(len(self.classes)), emptied))
        return replace(self, classes=kept), values - np.searchsorted(emptied, values)

    def describe(self, value: np.ndarray) -> str:
        return self.classes[int(value)]


def members(labels: np.ndarray, num_classes: int) -> list[np.ndarray]:
    """The positions of each class's images."""
    ends = np.cumsum(np.bincount(labels, minlength=num_classes))
    return np.split(np.argsort(labels, kind="stable"), ends[:-1])
