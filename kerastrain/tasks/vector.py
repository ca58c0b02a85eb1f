"""What the tasks share whose target is a number for each of the network's outputs."""

from __future__ import annotations

import dataclasses
import math
from typing import TYPE_CHECKING

import numpy as np

from kerastrain.tasks.task import Targets

if TYPE_CHECKING:
    import tensorflow as tf


@dataclasses.dataclass(frozen=True)
class VectorTargets(Targets):
    """Targets are float32 `[N, outputs]`. NaN marks a number that is not known, which nothing counts."""

    record_key = "image/targets"
    dtype = np.float32

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.classes),)

    @property
    def unstated(self) -> float:
        """The target of an output that a label does not name."""
        return math.nan

    def renumbered(self, values: np.ndarray, numbers: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        moved = np.full((len(values), size), self.unstated, np.float32)
        moved[:, numbers[numbers >= 0]] = values[:, numbers >= 0]
        return moved, (~np.isnan(moved)).sum(1) > 0


def split_known(targets: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The targets with 0 for NaN, and a mask of the known ones. A masked NaN would still reach gradients."""
    import tensorflow as tf

    targets = tf.cast(targets, tf.float32)
    unknown = tf.math.is_nan(targets)
    return tf.where(unknown, 0.0, targets), tf.cast(~unknown, tf.float32)


def known_mean(values: np.ndarray, axis: int) -> np.ndarray:
    """The mean of the values that are not NaN, and 0 where there are none."""
    return np.nansum(values, axis, np.float64) / np.maximum((~np.isnan(values)).sum(axis), 1)
