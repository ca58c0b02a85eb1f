"""BatchNorm as one fused op, in place of the dozen passes over the data that Keras makes."""

from typing import Any

import keras
import tensorflow as tf

from kerastrain.models.precision import widen


@keras.saving.register_keras_serializable("kerastrain")
class BatchNormalization(keras.layers.BatchNormalization):
    """Gives the results of Keras's BatchNormalization, with one fused op where it can.

    With `round_parameters` (level O3), the scale, offset and moving statistics pass through the policy's
    16-bit type like any other layer's weights. Sums are taken in float32 at every level.
    """

    def __init__(self, *, round_parameters: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.round_parameters = round_parameters

    def call(self, inputs: tf.Tensor, training: bool | None = None, mask: Any = None) -> tf.Tensor:
        rank = inputs.shape.rank
        fusable = rank in (2, 4) and self.axis in (-1, rank - 1) and self.variable_dtype == "float32"
        if not fusable or mask is not None or getattr(self, "renorm", False):
            return super().call(inputs, training=training, mask=mask)

        x = widen(inputs if rank == 4 else inputs[:, None, None])
        gamma = self._read(self.gamma) if self.scale else tf.ones(x.shape[-1])
        beta = self._read(self.beta) if self.center else tf.zeros(x.shape[-1])
        replicas = tf.distribute.get_replica_context()
        if not (training and self.trainable):
            y = self._fused(x, gamma, beta, self._read(self.moving_mean), self._read(self.moving_variance)).y
        elif self.synchronized and replicas is not None and replicas.num_replicas_in_sync > 1:
            y = self._train_across(replicas, tf.cast(x, tf.float32), gamma, beta)
        else:
            y = self._train(x, gamma, beta)
        return tf.cast(y if rank == 4 else tf.squeeze(y, (1, 2)), self.compute_dtype)

    def _read(self, variable: keras.Variable) -> tf.Tensor:
        value = tf.convert_to_tensor(variable)
        return tf.cast(tf.cast(value, self.compute_dtype), tf.float32) if self.round_parameters else value

    def _fused(self, x: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor, *statistics: tf.Tensor) -> Any:
        mean, variance = statistics or ([], [])
        return tf.raw_ops.FusedBatchNormV3(
            x=x,
            scale=gamma,
            offset=beta,
            mean=mean,
            variance=variance,
            epsilon=self.epsilon,
            is_training=not statistics,
        )

    def _train(self, x: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor) -> tf.Tensor:
        result = self._fused(x, gamma, beta)
        count = _values_per_channel(x)
        # The op returns the unbiased variance, and Keras keeps the biased one.
        self._remember(result.batch_mean, result.batch_variance * ((count - 1) / count), count)
        return result.y

    def _train_across(self, replicas: Any, x: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor) -> tf.Tensor:
        # Two rounds, since E[x²] - E[x]² cancels badly when the mean is large beside the spread.
        local = tf.concat([tf.reduce_sum(x, (0, 1, 2)), [_values_per_channel(x)]], 0)
        totals = replicas.all_reduce("SUM", local)
        count = tf.stop_gradient(totals[-1])
        mean = totals[:-1] / count
        centred = x - mean
        variance = replicas.all_reduce("SUM", tf.reduce_sum(tf.square(centred), (0, 1, 2))) / count
        self._remember(mean, variance, count)
        return centred * (gamma * tf.math.rsqrt(variance + self.epsilon)) + beta

    def _remember(self, mean: tf.Tensor, variance: tf.Tensor, count: tf.Tensor) -> None:
        # An empty batch has NaN statistics, and must leave the moving ones alone.
        share = tf.where(count > 0, 1 - self.momentum, 0.0)
        for moving, batch in ((self.moving_mean, mean), (self.moving_variance, variance)):
            moving.assign(moving.value + tf.math.multiply_no_nan(batch - moving.value, share))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "round_parameters": self.round_parameters}


def _values_per_channel(x: tf.Tensor) -> tf.Tensor:
    known = x.shape[:-1].num_elements()
    return tf.cast(tf.reduce_prod(tf.shape(x)[:-1]) if known is None else known, tf.float32)
