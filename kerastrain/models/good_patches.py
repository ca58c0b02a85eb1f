"""The head of an anomaly detector: how far each patch lies from the nearest kind of good patch.

The kinds are the centres of clusters, and distance is measured in units of the spread within them. So the
weights have one size, however many pictures were learnt from. A picture can be roughly rebuilt from its own
features, so a centre is always a mean over several parts. The score follows AnomalyDINO (arXiv:2405.14529).
"""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from scipy import sparse

from kerastrain.config.model import PATCHES
from kerastrain.models import layers
from kerastrain.models.heads import Votes

GROUPS_PER_CENTRE = 5
MOST_PATCHES = 30_000  # that a fit reads
_CENTRES, _LEAST_PATCHES_PER_CENTRE = 1024, 25
_ROUNDS = 3
_SHRINKAGE = 0.3  # times the mean variance, added in every direction
_TOP_SHARE = 0.01  # The score is the mean of so many of the patches.


@layers.serializable
class GoodPatches(Votes):
    """Takes patches to their distances: first as the votes, `[N, rows * columns]`, and then as a map."""

    def build(self, shapes: Mapping[str, Any]) -> None:
        width, self.heads = sum(shape[-1] for shape in shapes.values()), {part: [] for part in shapes}
        self.mean = self.add_weight((width,), "zeros", trainable=False, name="mean")
        self.whitening = self.add_weight((width, width), "zeros", trainable=False, name="whitening")
        self.centres = self.add_weight((width, _CENTRES), "zeros", trainable=False, name="centres")

    def call(self, parts: Mapping[str, tf.Tensor]) -> list[tf.Tensor]:
        patches = joined(parts)
        _, rows, columns, width = patches.shape
        x = tf.matmul(tf.reshape(patches, (-1, width)) - self.mean, self.whitening)
        nearness = 2 * tf.matmul(x, self.centres) - tf.reduce_sum(tf.square(self.centres), 0)
        squared = tf.reduce_sum(tf.square(x), 1) - tf.reduce_max(nearness, 1)
        distances = tf.sqrt(tf.maximum(squared / width, 1e-6))
        return [tf.reshape(distances, (-1, rows * columns)), tf.reshape(distances, (-1, rows, columns, 1))]

    def fit(self, patches: np.ndarray, groups: np.ndarray) -> None:
        """Takes shuffled good patches `[M, width]`, and the group of each one's picture."""
        mean = patches.mean(0)
        patches = patches - mean
        centres = patches[: min(_CENTRES, len(patches) // _LEAST_PATCHES_PER_CENTRE + 1)]
        for _ in range(_ROUNDS):
            nearest = (patches @ centres.T - np.square(centres).sum(1) / 2).argmax(1)
            means, shared = _means_by_group(patches, nearest, groups)
            centres = means[shared] if shared.any() else 0 * mean[None]
        # A cluster of too few parts has no centre, and a patch in it is as far out as from the mean of all.
        residuals = patches - (means * shared[:, None])[nearest]
        variances, axes = np.linalg.eigh(residuals.T @ residuals / len(patches))
        whitening = axes / np.sqrt(np.maximum(variances, 0) + _SHRINKAGE * variances.mean() + 1e-6)
        self.set_weights([mean, whitening, np.resize(centres @ whitening, (_CENTRES, len(mean))).T])


@layers.serializable
class Highest(keras.Layer):
    """The score `[N, 1]`: the mean of the highest few among the last `count` of its inputs."""

    def __init__(self, count: int, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.count = count

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        highest = tf.math.top_k(inputs[:, -self.count :], max(1, round(_TOP_SHARE * self.count))).values
        return tf.reduce_mean(highest, 1, keepdims=True)


def joined(parts: Mapping[str, Any]) -> tf.Tensor:
    """Each place's features at both depths. A convolutional network's later map is the coarser one."""
    middle, last = (parts[part] for part in PATCHES)
    for axis in (1, 2):
        wanted, own = middle.shape[axis], last.shape[axis]
        if wanted != own:  # Resizing would round the size otherwise in ONNX.
            last = tf.gather(last, np.arange(wanted) * own // wanted, axis=axis)
    return tf.concat([middle, last], 3)


def _means_by_group(
    patches: np.ndarray, clusters: np.ndarray, groups: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each cluster's mean, in which every group weighs the same, and whether it has enough groups."""
    pairs, pair, sizes = np.unique([clusters, groups], axis=1, return_inverse=True, return_counts=True)
    counts = np.bincount(pairs[0])
    weights = (1 / (sizes[pair] * counts[clusters])).astype(np.float32)
    return sparse.csr_array(
        (weights, (clusters, np.arange(len(patches))))
    ) @ patches, counts >= GROUPS_PER_CENTRE
