"""Running means of the loss and metrics. Every replica holds the whole sum, so one alone can save it."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf


class Totals:
    """Sums of each named value and, last, of the examples' weights."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = tuple(names)
        zeros = tf.zeros(len(self.names) + 1, tf.float64)
        self.sums = tf.Variable(zeros, trainable=False)
        # The sums never go back to zero, so any two readings give the mean between them.
        self.at_reset = tf.Variable(zeros, trainable=False)

    def add(self, sums: tf.Tensor) -> dict[str, tf.Tensor]:
        """Returns the means since the last reset."""
        self.sums.assign_add(tf.cast(sums, tf.float64))
        since = self.sums - self.at_reset
        means = tf.cast(tf.math.divide_no_nan(since[:-1], since[-1]), tf.float32)
        return dict(zip(self.names, tf.unstack(means), strict=True))

    def reset(self) -> None:
        self.at_reset.assign(self.sums.numpy())

    def clear(self) -> None:
        for variable in (self.sums, self.at_reset):
            variable.assign(np.zeros(variable.shape))

    def read(self) -> list[float]:
        return self.sums.numpy().tolist()

    def means_since(self, earlier: Sequence[float]) -> dict[str, float | None]:
        """None where every step since the `earlier` reading was skipped."""
        *sums, count = np.subtract(self.read(), earlier).tolist()
        return {name: total / count if count else None for name, total in zip(self.names, sums, strict=True)}
