"""AlexNet and VGG-16, laid out as in torchvision."""

import keras

from kerastrain.config.model import ModelConfig
from kerastrain.models import layers
from kerastrain.models.network import Network


def alexnet(images: keras.KerasTensor, outputs: int, config: ModelConfig) -> Network:
    x, maps = keras.layers.ZeroPadding2D(2, name="conv1_pad")(images), []
    for index, (filters, size) in enumerate(((64, 11), (192, 5), (384, 3), (256, 3), (256, 3)), 1):
        stride, padding = (4, "valid") if index == 1 else (1, "same")
        x = layers.Conv2D(
            filters,
            size,
            stride,
            padding,
            activation="relu",
            kernel_initializer="he_uniform",
            name=f"conv{index}",
        )(x)
        if index in (1, 2, 5):
            x = layers.MaxPooling2D(3, 2, name=f"pool{index}")(x)
        maps.append(x)
    return _with_dense_layers(images, maps, outputs, config)


def vgg16_bn(images: keras.KerasTensor, outputs: int, config: ModelConfig) -> Network:
    x, maps = images, []
    for block, (filters, count) in enumerate(((64, 2), (128, 2), (256, 3), (512, 3), (512, 3)), 1):
        for index in range(1, count + 1):
            name = f"block{block}_conv{index}"
            x = layers.Conv2D(
                filters, 3, 1, "same", use_bias=False, kernel_initializer="he_uniform", name=name
            )(x)
            x = layers.batch_norm(f"{name}_bn")(x)
            x = layers.Activation("relu", name=f"{name}_relu")(x)
        x = layers.MaxPooling2D(2, name=f"block{block}_pool")(x)
        maps.append(x)
    return _with_dense_layers(images, maps, outputs, config)


def _with_dense_layers(
    images: keras.KerasTensor, maps: list[keras.KerasTensor], outputs: int, config: ModelConfig
) -> Network:
    """Finishes a network whose blocks give `maps`."""
    x = keras.layers.Flatten(name="flatten")(maps[-1])
    for index in (1, 2):
        features = layers.Dense(4096, "relu", name=f"dense{index}")(x)
        x = layers.dropout(features, config.dropout, 0.5, f"dropout{index}")
    logits = layers.head(outputs, kernel_initializer=keras.initializers.TruncatedNormal(stddev=0.01))(x)
    return Network.of(images, logits, block_inputs=maps, last_map=maps[-1], features=features)
