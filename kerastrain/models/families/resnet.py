"""ResNet v1.5. Layer names are timm's, with underscores for dots."""

import keras
import numpy as np

from kerastrain.config.model import ModelConfig
from kerastrain.models import layers
from kerastrain.models.network import Network, Tensors, in_keras_layout
from kerastrain.models.transfer import renamed

# From transformers' names to timm's. Its stages and convolutions count from 0, and timm's from 1.
_RENAMES = (
    (r"^resnet\.", ""),
    (r"^embedder\.embedder\.", "layer.0."),
    (r"^encoder\.stages\.(\d+)\.layers", lambda found: f"layer{int(found[1]) + 1}"),
    (r"layer\.(\d)\.convolution", lambda found: f"conv{int(found[1]) + 1}"),
    (r"layer\.(\d)\.normalization", lambda found: f"bn{int(found[1]) + 1}"),
    (r"shortcut\.convolution", "downsample.0"),
    (r"shortcut\.normalization", "downsample.1"),
    (r"^classifier\.1\.", "head."),
)


def resnet(
    images: keras.KerasTensor, outputs: int, config: ModelConfig, *, counts: tuple[int, ...], bottleneck: bool
) -> Network:
    """Builds a ResNet. `counts` are the numbers of blocks in the four stages."""
    x, block_inputs = _stem(images, config), []
    for stage, count in enumerate(counts):
        width = 64 * 2**stage
        for index in range(count):
            stride = 2 if stage > 0 and index == 0 else 1
            if bottleneck:
                convolutions = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
            else:
                convolutions = [(width, 3, stride), (width, 3, 1)]
            block_inputs.append(x)
            x = _block(x, convolutions, stride, config, f"layer{stage + 1}_{index}")
    features = layers.GlobalAveragePooling2D(name="pool")(x)
    dropped = layers.dropout(features, config.dropout, 0)
    logits = layers.head(outputs, kernel_initializer=keras.initializers.TruncatedNormal(stddev=0.01))(dropped)
    return Network.of(
        images, logits, block_inputs=block_inputs, last_map=x, features=features, read_published=_read
    )


def _read(tensors: Tensors) -> dict[str, np.ndarray]:
    return in_keras_layout(renamed(tensors, _RENAMES))


def _stem(x: keras.KerasTensor, config: ModelConfig) -> keras.KerasTensor:
    if config.stem == "small":
        x = layers.batch_norm("bn1")(_conv(x, 64, 3, 1, config, "conv1"))
    else:
        x = layers.batch_norm("bn1")(_conv(x, 64, 7, 2, config, "conv1"))
        # ReLU commutes with the pool and its zero padding, and sees a quarter of the values after it.
        x, padding = layers.pad_as_pytorch(x, 3, 2, "maxpool")
        x = layers.MaxPooling2D(3, 2, padding, name="maxpool")(x)
    return layers.Activation("relu", name="relu1")(x)


def _block(
    x: keras.KerasTensor,
    convolutions: list[tuple[int, int, int]],
    stride: int,
    config: ModelConfig,
    name: str,
) -> keras.KerasTensor:
    shortcut = x
    for index, (filters, size, step) in enumerate(convolutions, 1):
        last = index == len(convolutions)
        x = _conv(x, filters, size, step, config, f"{name}_conv{index}")
        x = layers.batch_norm(f"{name}_bn{index}", gamma_initializer="zeros" if last else "ones")(x)
        if not last:
            x = layers.Activation("relu", name=f"{name}_relu{index}")(x)
    if stride > 1 or shortcut.shape[-1] != x.shape[-1]:
        shortcut = _conv(shortcut, x.shape[-1], 1, stride, config, f"{name}_downsample_0")
        shortcut = layers.batch_norm(f"{name}_downsample_1")(shortcut)
    x = keras.layers.Add(name=f"{name}_add")([x, shortcut])
    return layers.Activation("relu", name=f"{name}_out")(x)


def _conv(
    x: keras.KerasTensor, filters: int, size: int, stride: int, config: ModelConfig, name: str
) -> keras.KerasTensor:
    if config.initializer == "xavier":
        initializer = keras.initializers.GlorotUniform()
    else:
        initializer = keras.initializers.VarianceScaling(2.0, "fan_out", "untruncated_normal")
    x, padding = layers.pad_as_pytorch(x, size, stride, name)
    return layers.Conv2D(
        filters, size, stride, padding, use_bias=False, kernel_initializer=initializer, name=name
    )(x)
