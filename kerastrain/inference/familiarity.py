"""How much an image looks like the training set, by its features' likeness to the nearest training images."""

import math
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

NEIGHBOURS = 5
# With fewer held-out images than this, refusing even the least familiar would be more than 1 alarm in 10.
LEAST_HELD_OUT = 9
_MOST_IMAGES, _MOST_NUMBERS = 2000, 2**21
_QUANTILES = 101
# Likenesses closer than this may differ by rounding alone.
_ROUNDING = 1e-5


@dataclass(frozen=True, eq=False)
class Familiarity:
    reference: np.ndarray  # float32 `[M, F]`: the features of some training images, at unit length
    held_out: np.ndarray  # the `likeness` of each of some ordinary images that the network never learnt from
    wanted_false_alarms: float

    @property
    def false_alarm_rate(self) -> float:
        """The expected share of ordinary images that are refused. It is exact for independent images."""
        return self._rank / (len(self.held_out) + 1)

    def outputs(self, embedding: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Each image's familiarity, and whether that is enough. Every export format converts these ops."""
        length = tf.sqrt(tf.reduce_sum(embedding * embedding, 1, keepdims=True) + 1e-12)
        cosines = tf.matmul(embedding / length, self.reference, transpose_b=True)
        alike = tf.reduce_mean(tf.math.top_k(cosines, min(NEIGHBOURS, len(self.reference))).values, 1)
        # Ramps between quantiles, since a step would turn rounding into a jump.
        knots = np.quantile(self.held_out, np.linspace(0, 1, _QUANTILES)).astype(np.float32)
        ramps = (alike[:, None] - knots[:-1]) / np.maximum(np.diff(knots), 10 * _ROUNDING)
        least = np.sort(self.held_out)[self._rank - 1] - _ROUNDING if self._rank else -2
        return tf.reduce_mean(tf.minimum(tf.maximum(ramps, 0.0), 1.0), 1), alike >= float(least)

    @property
    def _rank(self) -> int:
        """Which held-out image, from the least familiar up, sets the bar. 0 refuses nothing."""
        count = len(self.held_out)
        least = int(self.wanted_false_alarms > 0 and count >= LEAST_HELD_OUT)
        return max(least, math.floor(self.wanted_false_alarms * (count + 1)))


def reference_rows(strata: np.ndarray, width: int) -> np.ndarray:
    """Picks the reference from shuffled training images. Strata take turns, so rare ones stay familiar."""
    order = np.argsort(strata, kind="stable")
    turns = np.arange(len(strata)) - np.searchsorted(strata[order], strata[order])
    most = min(_MOST_IMAGES, max(NEIGHBOURS, _MOST_NUMBERS // width))
    return np.sort(order[np.lexsort((order, turns))[:most]])


def unit_length(features: np.ndarray) -> np.ndarray:
    return (features / np.sqrt((features**2).sum(1, keepdims=True) + 1e-12)).astype(np.float32)


def likeness(features: np.ndarray, reference: np.ndarray, related: np.ndarray | None = None) -> np.ndarray:
    """Each image's mean cosine with its nearest reference images, passing over the `related` `[N, M]`.

    An image that has too few unrelated ones is left out.
    """
    cosines = unit_length(features) @ reference.T
    if related is not None:
        cosines[related] = -np.inf
    nearest = min(NEIGHBOURS, len(reference))
    means = np.partition(cosines, -nearest, 1)[:, -nearest:].mean(1)
    return means[np.isfinite(means)]
