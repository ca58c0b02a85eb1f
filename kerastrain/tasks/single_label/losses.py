"""Classification losses: one float32 value per example."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from kerastrain.config.optimization import BALANCED, LossConfig
from kerastrain.errors import InputError
from kerastrain.tasks.task import PerExample


def build_loss(config: LossConfig, class_counts: Sequence[int]) -> PerExample:
    """The loss of int labels `[N]`, or of float shares `[N, K]`, against logits `[N, K]`.

    Every loss is linear in the labels, so a mixed image costs what its two labels would, in proportion.
    """
    num_classes = len(class_counts)
    weights = _class_weights(config, class_counts)
    sharing = num_classes - 1 if config.smoothing_spread == "others" else num_classes
    each_other = config.label_smoothing / max(sharing, 1)
    true_class = 1 - each_other * (num_classes - 1)
    cost = _LOSSES[config.loss]

    def loss(labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        labels = tf.convert_to_tensor(labels)
        if labels.shape.rank == 1:
            labels = tf.one_hot(tf.cast(labels, tf.int32), num_classes)
        targets = tf.cast(labels, tf.float32)
        if weights is not None:
            targets *= weights
        if config.label_smoothing:
            targets = targets * (true_class - each_other) + each_other * _total(targets)
        return tf.reduce_sum(cost(config, targets, tf.cast(logits, tf.float32)), -1)

    return loss


def _class_weights(config: LossConfig, class_counts: Sequence[int]) -> np.ndarray | None:
    if config.balanced:
        counts = np.asarray(class_counts, np.float64)
        # Averages 1 over the examples, so the learning rate keeps its meaning.
        return (counts.sum() / max(np.count_nonzero(counts), 1) / np.maximum(counts, 1)).astype(np.float32)
    weights = config.listed_weights
    if weights and len(weights) != len(class_counts):
        raise InputError(
            f"--class_weights has {len(weights)} values for {len(class_counts)} classes. "
            f"Give one per class in label order, or --class_weights={BALANCED}."
        )
    return np.asarray(weights, np.float32) if weights else None


def _total(targets: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(targets, -1, keepdims=True)


def _cross_entropy(config: LossConfig, targets: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    # The fused op's gradient is wrong for targets that do not add up to 1, as weighted ones do not.
    return -targets * tf.nn.log_softmax(logits)


def _focal(config: LossConfig, targets: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    log_p = tf.nn.log_softmax(logits)
    # The floor keeps the gradient finite at p = 1 when gamma is below 1.
    doubt = tf.maximum(-tf.math.expm1(log_p), 1e-12)
    return -targets * doubt**config.focal_gamma * log_p


def _sigmoid_focal(config: LossConfig, targets: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    log_yes, log_no = tf.math.log_sigmoid(logits), tf.math.log_sigmoid(-logits)
    if_true = -config.focal_alpha * tf.exp(config.focal_gamma * log_no) * log_yes
    if_false = -(1 - config.focal_alpha) * tf.exp(config.focal_gamma * log_yes) * log_no
    return targets * if_true + (_total(targets) - targets) * if_false


_LOSSES = {"cross_entropy": _cross_entropy, "focal": _focal, "sigmoid_focal": _sigmoid_focal}
