"""What the tasks share whose target is a number for each of the network's outputs."""

from __future__ import annotations

import abc
import dataclasses
import math
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from kerastrain.config.optimization import LossConfig
from kerastrain.tasks.task import Task

if TYPE_CHECKING:
    import tensorflow as tf

# An image's label as a source gives it: the outputs that it names, each with its number.
Values = tuple[tuple[str, float], ...]


@dataclasses.dataclass(frozen=True)
class VectorTask(Task):
    """Targets are float32 `[N, outputs]`. NaN marks a number that is not known, which nothing counts."""

    format_version = 2
    centred = False

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, list):  # as JSON gives them
                object.__setattr__(self, name, tuple(value))

    @property
    def target_shape(self) -> tuple[int, ...]:
        return (len(self.classes),)

    @property
    def unstated(self) -> float:
        """The target of an output that a label does not name."""
        return math.nan

    @abc.abstractmethod
    def reader(self, texts: Iterable[str], warn: Callable[[str], None]) -> Callable[[str], Values]:
        """A function that reads each of these labels, or raises an `InputError` that says why it cannot."""

    def targets_of(self, labels: Sequence[Values]) -> np.ndarray:
        columns = {name: column for column, name in enumerate(self.classes)}
        targets = np.full((len(labels), len(columns)), self.unstated, np.float32)
        for row, label in zip(targets, labels, strict=True):
            for name, value in label:
                row[columns[name]] = value
        return targets

    def renumbered(
        self, targets: np.ndarray, numbers: np.ndarray, size: int
    ) -> tuple[np.ndarray, np.ndarray]:
        moved = np.full((len(targets), size), self.unstated, np.float32)
        moved[:, numbers[numbers >= 0]] = targets[:, numbers >= 0]
        return moved, (~np.isnan(moved)).sum(1) > 0

    def trained_with(self, config: LossConfig) -> Self:
        return self

    def text_outputs(self, outputs: Any) -> dict[str, tf.Tensor]:
        return {}


def split_known(targets: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The targets with 0 for NaN, and a mask of the known ones. A masked NaN would still reach gradients."""
    import tensorflow as tf

    targets = tf.cast(targets, tf.float32)
    unknown = tf.math.is_nan(targets)
    return tf.where(unknown, 0.0, targets), tf.cast(~unknown, tf.float32)


def known_mean(values: np.ndarray, axis: int) -> np.ndarray:
    """The mean of the values that are not NaN, and 0 where there are none."""
    return np.nansum(values, axis, np.float64) / np.maximum((~np.isnan(values)).sum(axis), 1)
