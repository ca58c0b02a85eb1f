"""AlexNet and VGG-16, laid out as in torchvision."""

import keras

from kerastrain.config.model import ModelConfig
from kerastrain.models import layers


def alexnet(x: keras.KerasTensor, num_classes: int, config: ModelConfig) -> keras.KerasTensor:
    x = keras.layers.ZeroPadding2D(2, name="conv1_pad")(x)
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
    return _classifier(x, num_classes, config)


def vgg16_bn(x: keras.KerasTensor, num_classes: int, config: ModelConfig) -> keras.KerasTensor:
    for block, (filters, count) in enumerate(((64, 2), (128, 2), (256, 3), (512, 3), (512, 3)), 1):
        for index in range(1, count + 1):
            name = f"block{block}_conv{index}"
            x = layers.Conv2D(
                filters, 3, 1, "same", use_bias=False, kernel_initializer="he_uniform", name=name
            )(x)
            x = layers.batch_norm(f"{name}_bn")(x)
            x = layers.Activation("relu", name=f"{name}_relu")(x)
        x = layers.MaxPooling2D(2, name=f"block{block}_pool")(x)
    return _classifier(x, num_classes, config)


def _classifier(x: keras.KerasTensor, num_classes: int, config: ModelConfig) -> keras.KerasTensor:
    x = keras.layers.Flatten(name="flatten")(x)
    for index in (1, 2):
        x = layers.Dense(4096, "relu", name=f"dense{index}")(x)
        x = layers.dropout(x, config.dropout, 0.5, f"dropout{index}")
    return layers.head(num_classes, kernel_initializer=keras.initializers.TruncatedNormal(stddev=0.01))(x)
