"""The loss and the running metric of tags: one float32 value per example, over the tags that are known."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from kerastrain.config.optimization import BALANCED, LossConfig
from kerastrain.errors import InputError
from kerastrain.tasks.task import PerExample
from kerastrain.tasks.vector import split_known

_MOST_BALANCING = 100.0  # so that a handful of images cannot rule the gradient


def build_loss(config: LossConfig, shares: Sequence[float]) -> PerExample:
    """The loss of targets against log-odds. It is linear in the targets, as mixed images need."""
    if_present, if_absent = _weights(config, np.asarray(shares))

    def loss(targets: tf.Tensor, log_odds: tf.Tensor) -> tf.Tensor:
        targets, known = split_known(targets)
        targets += config.label_smoothing * (0.5 - targets)
        log_yes, log_no = tf.math.log_sigmoid(log_odds), tf.math.log_sigmoid(-log_odds)
        missed, false = -if_present * log_yes, -if_absent * log_no
        if config.loss != "cross_entropy":
            missed *= tf.exp(config.focal_gamma * log_no)
            false *= tf.exp(config.focal_gamma * log_yes)
        return tf.reduce_sum(known * (targets * missed + (1 - targets) * false), -1)

    return loss


def image_f1(targets: tf.Tensor, log_odds: tf.Tensor) -> tf.Tensor:
    targets, known = split_known(targets)
    selected = known * tf.cast(log_odds >= 0, tf.float32)
    total = tf.reduce_sum(targets + selected, -1)
    return tf.where(total > 0, tf.math.divide_no_nan(2 * tf.reduce_sum(targets * selected, -1), total), 1.0)


def _weights(config: LossConfig, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weight of each tag where it is present, and where it is absent."""
    present, absent = np.ones((2, len(shares)))
    if config.balanced:
        present = np.clip((1 - shares) / shares, 1, _MOST_BALANCING)
        # Averages 1 over the examples, so the learning rate keeps its meaning.
        absent = 1 / (shares * present + 1 - shares)
        present *= absent
    elif weights := config.listed_weights:
        if len(weights) != len(shares):
            raise InputError(
                f"--class_weights has {len(weights)} values for {len(shares)} tags. "
                f"Give one per tag in the order that `inspect` shows, or --class_weights={BALANCED}."
            )
        present = np.array(weights)
    if config.loss == "sigmoid_focal":
        present, absent = present * config.focal_alpha, absent * (1 - config.focal_alpha)
    return present.astype(np.float32), absent.astype(np.float32)
