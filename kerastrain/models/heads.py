"""Heads besides the linear one on the pooled features, as layers. `training.heads` fits them.

Their summed logits, the votes, travel behind the pooled features, and the last layer adds them to its own. So
the network is still a backbone and one last layer, and its first features are still the embedding.
"""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kerastrain.config.model import PATCHES
from kerastrain.models import layers


@layers.serializable
class Votes(keras.Layer):
    """Takes parts of a readout to the votes, and to each patch head's scores `[N, rows, columns, outputs]`.

    Steps leave these weights alone: a rate that suits the last layer would be far too high for them.
    """

    def __init__(self, outputs: int, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.outputs = outputs

    def build(self, shapes: Mapping[str, Any]) -> None:
        def zeros(name: str, *shape: int) -> keras.Variable:
            return self.add_weight(shape, "zeros", trainable=False, name=name)

        # A summary is centred first, or 8 bits would round away the little of it that varies.
        self.heads = {
            part: [
                zeros(f"{part}_kernel", shape[-1], self.outputs),
                zeros(f"{part}_weight", self.outputs)
                if part in PATCHES
                else zeros(f"{part}_centre", shape[-1]),
            ]
            for part, shape in sorted(shapes.items())
        }

    def assign(self, values: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> None:
        """Gives each named head its kernel, and its weight or centre."""
        for part, arrays in values.items():
            for variable, value in zip(self.heads[part], arrays, strict=True):
                variable.assign(value)

    def call(self, parts: Mapping[str, tf.Tensor]) -> list[tf.Tensor]:
        votes, maps = [], []
        for part, (kernel, vector) in self.heads.items():
            x = parts[part]
            if part not in PATCHES:
                votes.append(tf.matmul(x - vector, kernel))
                continue
            scores = tf.matmul(tf.reshape(x, (-1, x.shape[-1])), kernel)
            scores = tf.reshape(scores, (-1, *x.shape[1:3], self.outputs))
            # TensorFlow's own log-sum-exp has ops that LiteRT lacks.
            peak = tf.reduce_max(scores, (1, 2))
            total = tf.reduce_sum(tf.exp(scores - tf.reshape(peak, (-1, 1, 1, self.outputs))), (1, 2))
            votes.append(vector * (peak + tf.math.log(total)))
            maps.append(vector * scores)
        return [sum(votes[1:], votes[0]), *maps]


@layers.serializable
class VotedDense(layers.Dense):
    """A dense layer on all but the last `units` of its inputs, which it adds to the result."""

    def build(self, shape: Any) -> None:
        super().build((*shape[:-1], shape[-1] - self.units))
        self.input_spec = None

    def call(self, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        return super().call(inputs[:, : -self.units]) + inputs[:, -self.units :]
