"""MobileNet v3 (arXiv:1905.02244) and EfficientNet B0 (arXiv:1905.11946), as timm builds them.

Layer names are timm's, with underscores for dots.
"""

from typing import Any, NamedTuple

import keras
import numpy as np

from kerastrain.config.model import ModelConfig
from kerastrain.models import layers
from kerastrain.models.network import Network, Tensors, in_keras_layout
from kerastrain.models.transfer import renamed


class _Stage(NamedTuple):
    """A run of blocks with the same outputs. Only the first has the stride."""

    stride: int
    outputs: int
    activation: str
    blocks: tuple[tuple[int, int, int], ...]  # each one's kernel size, inner channels, and those of its gate


_MOBILENET_SMALL = (
    _Stage(2, 16, "relu", ((3, 16, 8),)),
    _Stage(2, 24, "relu", ((3, 72, 0), (3, 88, 0))),
    _Stage(2, 40, "hard_swish", ((5, 96, 24), (5, 240, 64), (5, 240, 64))),
    _Stage(1, 48, "hard_swish", ((5, 120, 32), (5, 144, 40))),
    _Stage(2, 96, "hard_swish", ((5, 288, 72), (5, 576, 144), (5, 576, 144))),
)
_MOBILENET_LARGE = (
    _Stage(1, 16, "relu", ((3, 16, 0),)),
    _Stage(2, 24, "relu", ((3, 64, 0), (3, 72, 0))),
    _Stage(2, 40, "relu", ((5, 72, 24), (5, 120, 32), (5, 120, 32))),
    _Stage(2, 80, "hard_swish", ((3, 240, 0), (3, 200, 0), (3, 184, 0), (3, 184, 0))),
    _Stage(1, 112, "hard_swish", ((3, 480, 120), (3, 672, 168))),
    _Stage(2, 160, "hard_swish", ((5, 672, 168), (5, 960, 240), (5, 960, 240))),
)
_EFFICIENTNET = (
    _Stage(1, 16, "swish", ((3, 32, 8),)),
    _Stage(2, 24, "swish", ((3, 96, 4), (3, 144, 6))),
    _Stage(2, 40, "swish", ((5, 144, 6), (5, 240, 10))),
    _Stage(2, 80, "swish", ((3, 240, 10), *[(3, 480, 20)] * 2)),
    _Stage(1, 112, "swish", ((5, 480, 20), *[(5, 672, 28)] * 2)),
    _Stage(2, 192, "swish", ((5, 672, 28), *[(5, 1152, 48)] * 3)),
    _Stage(1, 320, "swish", ((3, 1152, 48),)),
)
# The stages, and the number of features.
_NETWORKS = {
    "mobilenet_v3_small": (_MOBILENET_SMALL, 1024),
    "mobilenet_v3_large": (_MOBILENET_LARGE, 1280),
    "efficientnet_b0": (_EFFICIENTNET, 1280),
}
_RENAMES = ((r"^classifier\.", "head."), (r"\bconv_", "conv."))


def mobile(images: keras.KerasTensor, outputs: int, config: ModelConfig) -> Network:
    stages, width = _NETWORKS[config.model]
    activation, block_inputs = stages[-1].activation, []
    x = _convolve(images, stages[0].blocks[0][1], 3, 2, activation, "conv_stem", "bn1")
    for number, stage in enumerate(stages):
        for index in range(len(stage.blocks)):
            block_inputs.append(x)
            x = _block(x, stage, index, f"blocks_{number}_{index}")
    if activation == "swish":
        x = _convolve(x, width, 1, 1, activation, "conv_head", "bn2")
        features = layers.GlobalAveragePooling2D(name="pool")(x)
    else:  # MobileNet pools before its widest layer.
        name = f"blocks_{len(stages)}_0"
        x = _convolve(x, 6 * x.shape[-1], 1, 1, activation, f"{name}_conv", f"{name}_bn1")
        pooled = layers.GlobalAveragePooling2D(name="pool")(x)
        features = layers.Dense(width, activation, name="conv_head")(pooled)
    dropped = layers.dropout(features, config.dropout, 0)
    logits = layers.head(outputs, kernel_initializer=keras.initializers.TruncatedNormal(stddev=0.01))(dropped)
    return Network.of(
        images, logits, block_inputs=block_inputs, last_map=x, features=features, read_published=_read
    )


def _read(tensors: Tensors) -> dict[str, np.ndarray]:
    def shaped(name: str, x: np.ndarray) -> np.ndarray:
        if x.ndim == 4 and (".se." in name or (name == "conv.head.weight" and "conv.head.bias" in found)):
            return x[0, 0]  # These convolutions see one pixel, so ours are dense layers.
        return x.swapaxes(2, 3) if name.endswith("conv.dw.weight") else x

    found = in_keras_layout(renamed(tensors, _RENAMES))
    return {name: shaped(name, x) for name, x in found.items()}


def _block(inputs: keras.KerasTensor, stage: _Stage, index: int, name: str) -> keras.KerasTensor:
    """Widens, filters each channel alone, gates the channels, and narrows again."""
    (size, inner, gated), stride = stage.blocks[index], 1 if index else stage.stride
    x, norms, widens = inputs, (f"{name}_bn{count}" for count in (1, 2, 3)), inner != inputs.shape[-1]
    if widens:
        x = _convolve(x, inner, 1, 1, stage.activation, f"{name}_conv_pw", next(norms))
    x = _convolve(x, None, size, stride, stage.activation, f"{name}_conv_dw", next(norms))
    if gated:
        inside, last = ("swish", "sigmoid") if stage.activation == "swish" else ("relu", "hard_sigmoid")
        gate = layers.GlobalAveragePooling2D(name=f"{name}_se_pool")(x)
        gate = layers.Dense(gated, inside, name=f"{name}_se_conv_reduce")(gate)
        gate = layers.Dense(inner, last, name=f"{name}_se_conv_expand")(gate)
        gate = keras.layers.Reshape((1, 1, inner), name=f"{name}_se_gate")(gate)
        x = layers.Multiply(name=f"{name}_se")([x, gate])
    x = _convolve(x, stage.outputs, 1, 1, None, f"{name}_conv_{'pwl' if widens else 'pw'}", next(norms))
    return keras.layers.Add(name=f"{name}_out")([x, inputs]) if x.shape == inputs.shape else x


def _convolve(
    x: Any, filters: int | None, size: int, stride: int, activation: str | None, name: str, norm: str
) -> keras.KerasTensor:
    """A convolution, with its BatchNorm and activation. Without `filters` it is depthwise."""
    x, padding = layers.pad_as_pytorch(x, size, stride, name)
    if filters is None:
        x = layers.DepthwiseConv2D(size, stride, padding, use_bias=False, name=name)(x)
    else:
        x = layers.Conv2D(filters, size, stride, padding, use_bias=False, name=name)(x)
    x = layers.batch_norm(norm)(x)
    return layers.Activation(activation, name=f"{norm}_act")(x) if activation else x
