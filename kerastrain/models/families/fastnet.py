"""A network that learns small images in few epochs, after airbench (Jordan, arXiv:2404.00498)."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kerastrain.config.model import ModelConfig
from kerastrain.models import layers
from kerastrain.models.network import Network


def fastnet(images: keras.KerasTensor, outputs: int, config: ModelConfig) -> Network:
    x = layers.Whitening(8 * images.shape[-1], 2, activation=config.activation, name="whitening")(images)
    block_inputs = []
    for index, width in enumerate(config.widths, 1):
        block_inputs.append(x)
        x = _block(x, width, config, f"block{index}")
    # A pool's gradient is one op; that of GlobalMaxPooling2D is five.
    pooled = layers.MaxPooling2D(x.shape[1:3], name="pool")(x)
    features = keras.layers.Flatten(name="flatten")(pooled)
    dropped = layers.dropout(features, config.dropout, 0)
    scores = layers.head(outputs, use_bias=False, kernel_initializer=_uniform())(dropped)
    logits = layers.Scale(1 / 9, dtype="float32", name="logits")(scores)
    return Network.of(images, logits, block_inputs=block_inputs, last_map=x, features=features)


def _block(x: keras.KerasTensor, width: int, config: ModelConfig, name: str) -> keras.KerasTensor:
    shortcut = None
    for index in range(1, config.block_depth + 1):
        x = layers.Conv2D(
            width, 3, padding="same", use_bias=False, kernel_initializer=Dirac(), name=f"{name}_conv{index}"
        )(x)
        if index == 1:
            x = layers.MaxPooling2D(2, name=f"{name}_pool")(x)
        x = layers.batch_norm(f"{name}_bn{index}", scale=False, momentum=0.6)(x)
        if index == config.block_depth >= 3:
            x = keras.layers.Add(name=f"{name}_add")([x, shortcut])
        x = layers.Activation(config.activation, name=f"{name}_act{index}")(x)
        if index == 1:
            shortcut = x
    return x


def _uniform() -> keras.Initializer:
    """Returns PyTorch's default initializer, which the paper's learning rates assume."""
    return keras.initializers.VarianceScaling(1 / 3, "fan_in", "uniform")


@layers.serializable
class Dirac(keras.Initializer):
    """The first filters pass their input channel through; any others are random."""

    def __init__(self) -> None:
        self.random = _uniform()

    def __call__(self, shape: tuple[int, ...], dtype: Any = None) -> tf.Tensor:
        height, width, inputs, filters = shape
        passed = min(inputs, filters)
        identity = np.zeros((height, width, inputs, passed), np.float32)
        identity[height // 2, width // 2] = np.eye(inputs, passed)
        return tf.cast(tf.concat([identity, self.random(shape, "float32")[..., passed:]], -1), dtype)

    def get_config(self) -> dict[str, Any]:
        return {}
