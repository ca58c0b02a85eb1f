"""Validation metrics that are not means over the examples, from counts that replicas can add up."""

from dataclasses import dataclass

import tensorflow as tf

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
class RocTally:
    """Gives the area under each class's ROC curve against the rest, averaged, from histograms."""

    classes: int

    @property
    def shape(self) -> tuple[int, ...]:
        return 2, self.classes, _BINS

    def count(self, targets: tf.Tensor, logits: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        log_p = tf.nn.log_softmax(tf.cast(logits, tf.float64))
        scale = tf.asinh(log_p - tf.math.log(-tf.math.expm1(log_p))) / _REACH
        scale = tf.clip_by_value(tf.where(tf.math.is_nan(scale), tf.zeros_like(scale), scale), -1, 1)
        bins = tf.cast(tf.round((scale + 1) / 2 * (_BINS - 1)), tf.int32)
        own = tf.one_hot(tf.cast(targets, tf.int32), self.classes, dtype=tf.int32)
        cells = (own * self.classes + tf.range(self.classes)) * _BINS + bins
        each = tf.broadcast_to(weights[:, None], tf.shape(cells))
        return tf.reshape(tf.math.unsorted_segment_sum(each, cells, 2 * self.classes * _BINS), self.shape)

    def read(self, counts: tf.Tensor) -> dict[str, tf.Tensor]:
        others, own = tf.unstack(counts)
        pairs = tf.reduce_sum(own, 1) * tf.reduce_sum(others, 1)
        ordered = tf.reduce_sum(own * (tf.cumsum(others, 1) - others / 2), 1)
        return {"roc_auc": _mean(ordered / pairs, pairs > 0)}


def _mean(values: tf.Tensor, counted: tf.Tensor) -> tf.Tensor:
    total = tf.reduce_sum(tf.where(counted, values, tf.zeros_like(values)))
    return tf.math.divide_no_nan(total, tf.reduce_sum(tf.cast(counted, values.dtype)))
