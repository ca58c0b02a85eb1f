"""What heads can read of a backbone besides its pooled features. One pass gives all of it.

Every place in a stage's output first goes through a LayerNorm that has no weights. Then:

    statistics      [N, values]   at each stage: the class token, if any, and the places' mean and deviation
    grid            [N, values]   at every second stage: the places averaged to 3 x 3
    middle_patches  [N, rows, columns, width]   the places themselves, two thirds of the way up
    last_patches    [N, rows, columns, width]   those of the last stage
"""

import math
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from kerastrain.models import layers

_MOST_STAGES, _CELLS, _EPSILON = 6, 3, 1e-6


def spaced(stages: Sequence[keras.KerasTensor]) -> list[keras.KerasTensor]:
    """A few stages at even steps, ending with the last: blocks 2, 4, ..., 12 of twelve."""
    return list(stages[:: -math.ceil(len(stages) / _MOST_STAGES)])[::-1]


@layers.serializable
class Readout(keras.Layer):
    """Takes the stages' outputs to the named `parts`, in float32.

    A transformer's stages are `[images * tokens, width]`: each image's `leading` class tokens, then its
    `token_grid` of patches. Any other network's are `[images, rows, columns, width]`.
    """

    def __init__(
        self, parts: Sequence[str], token_grid: Sequence[int] | None, leading: int, **kwargs: Any
    ) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.parts, self.token_grid, self.leading = tuple(parts), token_grid, leading

    def call(self, stages: list[tf.Tensor]) -> dict[str, tf.Tensor]:
        # TensorFlow prunes what the chosen parts do not need.
        leading, maps = zip(*map(self._normalised, stages), strict=True)
        statistics = [x for own, places in zip(leading, maps, strict=True) for x in (*own, *_moments(places))]
        parts = {"statistics": tf.concat(statistics, 1), "grid": tf.concat([*map(_cells, maps[::-2])], 1)}
        parts |= {"middle_patches": maps[math.ceil(2 * len(maps) / 3) - 1], "last_patches": maps[-1]}
        return {name: parts[name] for name in self.parts}

    def _normalised(self, stage: tf.Tensor) -> tuple[list[tf.Tensor], tf.Tensor]:
        """Returns the class tokens, and the places as `[images, rows, columns, width]`."""
        centred = stage - tf.reduce_mean(stage, -1, keepdims=True)
        factor = tf.math.rsqrt(tf.reduce_mean(tf.square(centred), -1, keepdims=True) + _EPSILON)
        x = centred * layers.as_weighting(factor)
        if self.token_grid is None:
            return [], x
        tokens = tf.reshape(x, (-1, self.leading + math.prod(self.token_grid), x.shape[-1]))
        places = tf.reshape(tokens[:, self.leading :], (-1, *self.token_grid, x.shape[-1]))
        return [tokens[:, index] for index in range(self.leading)], places


def _moments(places: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    mean = tf.reduce_mean(places, (1, 2), keepdims=True)
    variance = tf.reduce_mean(tf.square(places - mean), (1, 2))
    return tf.reshape(mean, (-1, mean.shape[-1])), tf.sqrt(variance + _EPSILON)


def _cells(places: tf.Tensor) -> tf.Tensor:
    """Averages over windows that cover every place, and overlap where the sides do not divide."""
    sides = places.shape[1:3]
    strides = [max(1, side // _CELLS) for side in sides]
    window = [max(1, side - (_CELLS - 1) * stride) for side, stride in zip(sides, strides, strict=True)]
    cells = tf.nn.avg_pool2d(places, window, strides, "VALID")
    return tf.reshape(cells, (-1, math.prod(cells.shape[1:])))
