"""A network that learns small images in few epochs, after airbench (Jordan, arXiv:2404.00498)."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kerastrain.config.model import ModelConfig
from kerastrain.models import layers

_MOST_PATCHES = 2_000_000
_EIGENVALUE_FLOOR = 5e-4  # keeps directions with no variance, as in grey stored as colour, from blowing up


def fastnet(x: keras.KerasTensor, num_classes: int, config: ModelConfig) -> keras.KerasTensor:
    x = Whitening(8 * x.shape[-1], 2, activation=config.activation, name="whitening")(x)
    for index, width in enumerate(config.widths, 1):
        x = _block(x, width, config, f"block{index}")
    # A pool's gradient is one op; that of GlobalMaxPooling2D is five.
    x = layers.MaxPooling2D(x.shape[1:3], name="pool")(x)
    x = keras.layers.Flatten(name="flatten")(x)
    x = layers.dropout(x, config.dropout, 0)
    x = layers.head(num_classes, use_bias=False, kernel_initializer=_uniform())(x)
    return layers.Scale(1 / 9, dtype="float32", name="logits")(x)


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
    """PyTorch's default, which the paper's learning rates assume."""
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


@layers.serializable
class Whitening(layers.Conv2D):
    """Projects each patch on the data's principal directions, in both signs. It never trains."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **{**kwargs, "use_bias": False})

    def build(self, input_shape: Any) -> None:
        super().build(input_shape)
        self.kernel.assign(self._uncalibrated())
        self.trainable = False

    @property
    def calibrated(self) -> bool:
        return not np.array_equal(self.kernel.numpy(), self._uncalibrated())

    def calibrate(self, images: np.ndarray) -> None:
        windows = np.lib.stride_tricks.sliding_window_view(images, self.kernel_size, axis=(1, 2))
        step = -(-np.prod(windows.shape[:3]) // _MOST_PATCHES)
        patches = np.moveaxis(windows[::step], 3, -1).reshape(-1, self.filters // 2).astype(np.float64)
        variances, directions = np.linalg.eigh(patches.T @ patches / len(patches))
        scaled = directions / np.sqrt(np.maximum(variances, 0) + _EIGENVALUE_FLOOR)
        self.kernel.assign(self._both_signs(scaled[:, ::-1]))

    def _uncalibrated(self) -> np.ndarray:
        return self._both_signs(np.eye(self.filters // 2))

    def _both_signs(self, columns: np.ndarray) -> np.ndarray:
        return np.hstack([columns, -columns]).reshape(self.kernel.shape).astype(np.float32)
