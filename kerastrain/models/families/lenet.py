"""The two small networks for digits."""

import keras

from kerastrain.config.model import ModelConfig
from kerastrain.models import layers
from kerastrain.models.network import Network


def lenet(images: keras.KerasTensor, outputs: int, config: ModelConfig) -> Network:
    """Builds the network of OneFlow's MNIST example."""
    x, maps = images, []
    for index, filters in enumerate((32, 64), 1):
        x = layers.Conv2D(filters, 5, padding="same", kernel_initializer=_normal(0.1), name=f"conv{index}")(x)
        x = _pool_and_relu(x, "same", index)
        maps.append(x)
    x = keras.layers.Flatten(name="flatten")(x)
    features = layers.Dense(512, "relu", kernel_initializer=_normal(0.1), name="dense1")(x)
    x = layers.dropout(features, config.dropout, 0.5)
    logits = layers.head(outputs, kernel_initializer=_normal(0.1))(x)
    return Network.of(images, logits, block_inputs=maps, last_map=maps[-1], features=features)


def lenet5(images: keras.KerasTensor, outputs: int, config: ModelConfig) -> Network:
    """Builds the network of MindSpore's MNIST example."""
    x, maps = images, []
    for index, filters in enumerate((6, 16), 1):
        conv = layers.Conv2D(
            filters, 5, use_bias=False, kernel_initializer=_normal(0.02), name=f"conv{index}"
        )
        x = _pool_and_relu(conv(x), "valid", index)
        maps.append(x)
    features = keras.layers.Flatten(name="flatten")(x)
    for index, units in enumerate((120, 84), 1):
        features = layers.Dense(
            units,
            "relu",
            kernel_initializer=_normal(0.02),
            bias_initializer=_normal(0.02),
            name=f"dense{index}",
        )(features)
    x = layers.dropout(features, config.dropout, 0)
    logits = layers.head(outputs, kernel_initializer=_normal(0.02), bias_initializer=_normal(0.02))(x)
    return Network.of(images, logits, block_inputs=maps, last_map=maps[-1], features=features)


def _pool_and_relu(x: keras.KerasTensor, padding: str, index: int) -> keras.KerasTensor:
    # The two commute, and this way round ReLU sees a quarter of the values.
    x = layers.MaxPooling2D(2, padding=padding, name=f"pool{index}")(x)
    return layers.Activation("relu", name=f"relu{index}")(x)


def _normal(stddev: float) -> keras.Initializer:
    return keras.initializers.TruncatedNormal(stddev=stddev)
