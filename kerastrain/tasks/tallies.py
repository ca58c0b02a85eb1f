"""Validation metrics that are not means over the examples, from counts that replicas can add up."""

from collections.abc import Callable
from dataclasses import dataclass

import tensorflow as tf

from kerastrain.tasks.vector import split_known

# Log-odds are counted in bins that are even in their asinh: 0.01 wide near 0, and reaching to 74.
_BINS, _REACH = 1000, 5.0


@dataclass(frozen=True)
class ClassTally:
    """Gives balanced accuracy and macro F1, and the `margin` of noise in balanced accuracy."""

    classes: int

    @property
    def shape(self) -> tuple[int, ...]:
        return 3, self.classes

    def count(self, targets: tf.Tensor, logits: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        labels = tf.one_hot(tf.cast(targets, tf.int32), self.classes)
        answers = tf.one_hot(tf.argmax(logits, -1), self.classes)
        return tf.reduce_sum(tf.stack([labels * answers, labels, answers]) * weights[:, None], 1)

    def read(self, counts: tf.Tensor) -> dict[str, tf.Tensor]:
        hits, support, answered = tf.unstack(counts)
        present = support > 0
        balanced, size = _mean(hits / support, present), tf.reduce_sum(tf.cast(present, counts.dtype))
        recall = (hits + 1) / (support + 2)  # so that a perfect score on a few images still has an error
        error = tf.sqrt(_mean(recall * (1 - recall) / (support + 2), present) / size)
        return {
            "balanced_accuracy": balanced,
            "macro_f1": _mean(2 * hits / (support + answered), support + answered > 0),
            # However few the images, always giving one answer must not count as just as good.
            "margin": tf.minimum(error, tf.maximum(balanced - 1 / size, 0) / 2),
        }


@dataclass(frozen=True)
class RankTally:
    """Gives `roc_auc` or `mean_average_precision` from histograms, over the outputs that have examples."""

    metric: str
    outputs: int
    log_odds: Callable[[tf.Tensor], tf.Tensor]  # of each output, from the logits

    @property
    def shape(self) -> tuple[int, ...]:
        return self.outputs, _BINS, 2

    def count(self, targets: tf.Tensor, logits: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        if len(targets.shape) == 1:
            targets = tf.one_hot(tf.cast(targets, tf.int32), self.outputs)
        present, known = split_known(targets)
        log_odds, _ = split_known(self.log_odds(logits))  # A NaN has no bin.
        surest_first = (1 - tf.clip_by_value(tf.asinh(log_odds) / _REACH, -1, 1)) / 2
        cells = tf.range(self.outputs) * _BINS + tf.cast(tf.round(surest_first * (_BINS - 1)), tf.int32)
        sides = tf.stack([present, known - present], -1) * weights[:, None, None]
        return tf.reshape(tf.math.unsorted_segment_sum(sides, cells, self.outputs * _BINS), self.shape)

    def read(self, counts: tf.Tensor) -> dict[str, tf.Tensor]:
        own, others = tf.unstack(counts, axis=-1)
        support = tf.reduce_sum(own, 1)
        if self.metric == "roc_auc":
            pairs = support * tf.reduce_sum(others, 1)
            ordered = tf.reduce_sum(others * (tf.cumsum(own, 1) - own / 2), 1)
            return {self.metric: _mean(ordered / pairs, pairs > 0)}
        precision = tf.math.divide_no_nan(tf.cumsum(own, 1), tf.cumsum(own + others, 1))
        return {self.metric: _mean(tf.reduce_sum(own * precision, 1) / support, support > 0)}


def against_the_rest(logits: tf.Tensor) -> tf.Tensor:
    """The log-odds of each class of a softmax."""
    log_p = tf.nn.log_softmax(tf.cast(logits, tf.float64))
    return log_p - tf.math.log(-tf.math.expm1(log_p))


def _mean(values: tf.Tensor, counted: tf.Tensor) -> tf.Tensor:
    total = tf.reduce_sum(tf.where(counted, values, tf.zeros_like(values)))
    return tf.math.divide_no_nan(total, tf.reduce_sum(tf.cast(counted, values.dtype)))
