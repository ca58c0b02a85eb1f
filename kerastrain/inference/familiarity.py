"""How much an image looks like the training set, by its features' likeness to the nearest of some centres.

The centres go into every export. A picture can be recognised and roughly rebuilt from its own features, so
each centre is the mean of ten images of ten different groups, and no image is in two centres.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import tensorflow as tf
from scipy.optimize import linear_sum_assignment

IMAGES_PER_CENTRE = 10
# With fewer ordinary images than this, refusing even the least familiar would be more than 1 alarm in 10.
_LEAST_ORDINARY = 9
MOST_IMAGES = 2000
_ROUNDS = 3  # of clustering; more did not tell foreign pictures any better
_TAKEN = -100.0  # far below any cosine
_QUANTILES = 101
# Likenesses closer than this may differ by rounding alone.
_ROUNDING = 1e-5


@dataclass(frozen=True, eq=False)
class Familiarity:
    centres: np.ndarray  # float32 `[M, F]`, at unit length
    ordinary: np.ndarray  # the cosine with its nearest centre, for each of some ordinary images
    wanted_false_alarms: float

    @classmethod
    def fit(
        cls,
        features: np.ndarray,
        groups: np.ndarray | None = None,
        wanted_false_alarms: float = 0.0,
        ordinary: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> Self | None:
        """Clusters the features of training images. Gives None if they are of too few groups.

        `ordinary` has the features and groups of the images that set the bar, by default these same ones.
        Each is judged by the centres as they would be without its own group.
        """
        features = _unit_length(features)
        groups = np.arange(len(features)) if groups is None else groups
        if not len(members := _clusters(features, groups)):
            return None
        sums = features[members].sum(1)
        judged, judged_groups = ordinary or (features, groups)
        judged = _unit_length(judged)
        cosines = judged @ _unit_length(sums).T
        for (centre, _), member in np.ndenumerate(members):
            related = judged_groups == groups[member]
            cosines[related, centre] = judged[related] @ _unit_length(sums[centre] - features[member])
        return cls(_unit_length(sums), cosines.max(1), wanted_false_alarms)

    @property
    def false_alarm_rate(self) -> float:
        """The expected share of ordinary images that are refused."""
        return self._rank / (len(self.ordinary) + 1)

    def outputs(self, embedding: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Each image's familiarity, and whether that is enough. Every export format converts these ops."""
        length = tf.sqrt(tf.reduce_sum(embedding * embedding, 1, keepdims=True) + 1e-12)
        alike = tf.reduce_max(tf.matmul(embedding / length, self.centres, transpose_b=True), 1)
        # Ramps between quantiles, since a step would turn rounding into a jump.
        knots = np.quantile(self.ordinary, np.linspace(0, 1, _QUANTILES)).astype(np.float32)
        ramps = (alike[:, None] - knots[:-1]) / np.maximum(np.diff(knots), 10 * _ROUNDING)
        least = np.sort(self.ordinary)[self._rank - 1] - _ROUNDING if self._rank else -2
        return tf.reduce_mean(tf.minimum(tf.maximum(ramps, 0.0), 1.0), 1), alike >= float(least)

    @property
    def _rank(self) -> int:
        """Which ordinary image, from the least familiar up, sets the bar. 0 refuses nothing."""
        count = len(self.ordinary)
        least = int(self.wanted_false_alarms > 0 and count >= _LEAST_ORDINARY)
        return max(least, math.floor(self.wanted_false_alarms * (count + 1)))


def _clusters(features: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Positions `[M, IMAGES_PER_CENTRE]` of like images. No row repeats a group, and no position is repeated.

    This is k-means with clusters of one size: the centres take one more image each, turn after turn.
    """
    sizes = np.unique(groups, return_counts=True)[1]
    count = len(features) // IMAGES_PER_CENTRE
    while np.minimum(sizes, count).sum() < count * IMAGES_PER_CENTRE:  # A group gives a centre one image.
        count -= 1
    members = np.linspace(0, len(features) - 1, count).astype(int)[:, None]
    for _ in range(_ROUNDS):
        cosines, turns, whole = _unit_length(features[members].sum(1)) @ features.T, [], True
        for _ in range(IMAGES_PER_CENTRE):
            centres, picked = linear_sum_assignment(cosines, maximize=True)
            whole &= cosines[centres, picked] > _TAKEN
            cosines[groups[picked, None] == groups] = cosines[:, picked] = _TAKEN
            turns.append(picked)
        members = np.stack(turns, 1)[whole]
    return members


def _unit_length(features: np.ndarray) -> np.ndarray:
    return (features / np.sqrt((features**2).sum(-1, keepdims=True) + 1e-12)).astype(np.float32)
