"""The validation split's mean average precision, from histograms that replicas can add up."""

from dataclasses import dataclass

import tensorflow as tf

from kerastrain.tasks.multi_label.targets import Tags
from kerastrain.tasks.vector import split_known

# Log-odds are counted in bins that are even in their asinh: 0.02 wide near 0, and reaching to 27.
_BINS, _REACH = 400, 4.0


@dataclass(frozen=True)
class PrecisionTally:
    """The mean is over the tags that have an example, since the others cannot tell two checkpoints apart."""

    tags: Tags

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.tags.classes), _BINS, 2

    def count(self, targets: tf.Tensor, logits: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        present, known = split_known(targets)
        log_odds, _ = split_known(self.tags.unscaled(logits))  # A NaN has no bin.
        surest_first = (1 - tf.clip_by_value(tf.asinh(log_odds) / _REACH, -1, 1)) / 2
        cells = tf.range(self.shape[0]) * _BINS + tf.cast(surest_first * (_BINS - 1), tf.int32)
        pairs = tf.stack([present, known], -1) * weights[:, None, None]
        return tf.reshape(tf.math.unsorted_segment_sum(pairs, cells, self.shape[0] * _BINS), self.shape)

    def read(self, counts: tf.Tensor) -> dict[str, tf.Tensor]:
        present, known = tf.unstack(counts, axis=-1)
        precision = tf.math.divide_no_nan(tf.cumsum(present, 1), tf.cumsum(known, 1))
        support = tf.reduce_sum(present, 1)
        total = tf.reduce_sum(tf.math.divide_no_nan(tf.reduce_sum(present * precision, 1), support))
        return {"mean_average_precision": tf.math.divide_no_nan(total, tf.reduce_sum(tf.sign(support)))}
