"""The two small networks for digits."""

import keras

from kerastrain.config.model import ModelConfig
from kerastrain.models import layers


def lenet(x: keras.KerasTensor, num_classes: int, config: ModelConfig) -> keras.KerasTensor:
    """As in OneFlow's MNIST example."""
    for index, filters in enumerate((32, 64), 1):
        x = layers.Conv2D(filters, 5, padding="same", kernel_initializer=_normal(0.1), name=f"conv{index}")(x)
        x = _pool_and_relu(x, "same", index)
    x = keras.layers.Flatten(name="flatten")(x)
    x = layers.Dense(512, "relu", kernel_initializer=_normal(0.1), name="dense1")(x)
    x = layers.dropout(x, config.dropout, 0.5)
    return layers.head(num_classes, kernel_initializer=_normal(0.1))(x)


def lenet5(x: keras.KerasTensor, num_classes: int, config: ModelConfig) -> keras.KerasTensor:
    """As in MindSpore's MNIST example."""
    for index, filters in enumerate((6, 16), 1):
        x = layers.Conv2D(filters, 5, use_bias=False, kernel_initializer=_normal(0.02), name=f"conv{index}")(
            x
        )
        x = _pool_and_relu(x, "valid", index)
    x = keras.layers.Flatten(name="flatten")(x)
    for index, units in enumerate((120, 84), 1):
        x = layers.Dense(
            units,
            "relu",
            kernel_initializer=_normal(0.02),
            bias_initializer=_normal(0.02),
            name=f"dense{index}",
        )(x)
    x = layers.dropout(x, config.dropout, 0)
    return layers.head(num_classes, kernel_initializer=_normal(0.02), bias_initializer=_normal(0.02))(x)


def _pool_and_relu(x: keras.KerasTensor, padding: str, index: int) -> keras.KerasTensor:
    # The two commute, and this way round ReLU sees a quarter of the values.
    x = layers.MaxPooling2D(2, padding=padding, name=f"pool{index}")(x)
    return layers.Activation("relu", name=f"relu{index}")(x)


def _normal(stddev: float) -> keras.Initializer:
    return keras.initializers.TruncatedNormal(stddev=stddev)
