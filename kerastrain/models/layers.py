"""The layers that the families are made of.

Most stand in for a Keras layer: they give its results with ops that are faster on a CPU and that TensorFlow
Serving runs. Those keep its class name, because weight files are keyed by it. The others need no
`get_config`, since Keras records a constructor's plain arguments.
"""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kerastrain.models import kernel_gradient, winograd
from kerastrain.models.batch_norm import BatchNormalization
from kerastrain.models.precision import on_cpu, widen, widen_for_sum

serializable = keras.saving.register_keras_serializable("kerastrain")

_MOST_PATCHES = 2_000_000
_EIGENVALUE_FLOOR = 5e-4  # keeps directions with no variance, as in grey stored as colour, from blowing up
_explaining = contextvars.ContextVar("explaining", default=False)


@contextlib.contextmanager
def explaining() -> Iterator[None]:
    """Makes gradients suit a heat map, and not training: every `as_weighting` counts as a constant."""
    token = _explaining.set(True)
    try:
        yield
    finally:
        _explaining.reset(token)


def as_weighting(factors: tf.Tensor) -> tf.Tensor:
    """Marks attention shares or a normalising factor, whose gradient would cancel the strongest evidence."""
    return tf.stop_gradient(factors) if _explaining.get() else factors


def add_bias(values: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
    # BiasAdd, unlike a broadcast add, fuses with the product and the activation.
    return (_add_bfloat16_bias if values.dtype == tf.bfloat16 else tf.nn.bias_add)(values, bias)


@tf.custom_gradient
def _add_bfloat16_bias(values: tf.Tensor, bias: tf.Tensor) -> Any:
    """Adds a bias whose gradient is summed in float32. In BiasAdd's bfloat16 sum, 100,000 ones make 512."""
    axes = tuple(range(values.shape.rank - 1))
    return tf.nn.bias_add(values, bias), lambda upstream: (upstream, tf.reduce_sum(upstream, axes))


def _affine(layer: keras.Layer, product: Callable[..., tf.Tensor], inputs: tf.Tensor) -> tf.Tensor:
    outputs = product(widen(inputs), widen(layer.kernel))
    if layer.use_bias:
        outputs = add_bias(outputs, tf.cast(layer.bias, outputs.dtype))
    return tf.cast(layer.activation(outputs), layer.compute_dtype)


def _depthwise(layer: keras.Layer, inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    inputs, kernel = widen_for_sum(inputs), widen_for_sum(kernel)
    return keras.ops.depthwise_conv(
        inputs, kernel, layer.strides, layer.padding, "channels_last", layer.dilation_rate
    )


@serializable
class Conv2D(keras.layers.Conv2D):
    def call(self, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        if self.data_format != "channels_last":
            return super().call(inputs)
        return _affine(self, self.convolve if training else self._convolve, inputs)

    def convolve(self, inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        """For training: takes another way where a CPU gains by it. Inference keeps the op that fuses."""
        if (self.dilation_rate, self.groups, inputs.shape.rank) != ((1, 1), 1, 4) or not on_cpu():
            return self._convolve(inputs, kernel)
        if inputs.dtype == tf.bfloat16 and kernel_gradient.gains(inputs.shape, self.strides):
            return kernel_gradient.convolve(self.convolution_op, inputs, kernel, self.strides)
        form = (self.kernel_size, self.strides, self.padding, inputs.dtype)
        suits = form == ((3, 3), (1, 1), "same", tf.float32)
        if suits and (tile := winograd.best_tile(inputs.shape, self.filters)):
            return winograd.convolve(inputs, kernel, tile)
        return self._convolve(inputs, kernel)

    def _convolve(self, inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        if self.groups == 1:
            return self.convolution_op(inputs, kernel)
        # Keras compiles grouped convolutions with XLA, which TensorFlow Serving has turned off.
        if self.groups == inputs.shape[-1] and self.strides[0] == self.strides[1]:
            return _depthwise(self, inputs, tf.reshape(kernel, (*self.kernel_size, self.groups, -1)))
        parts = tf.split(inputs, self.groups, -1), tf.split(kernel, self.groups, -1)
        return tf.concat(list(map(self.convolution_op, *parts)), -1)


@serializable
class DepthwiseConv2D(keras.layers.DepthwiseConv2D):
    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        if self.data_format != "channels_last":
            return super().call(inputs)
        return _affine(self, self.convolve, inputs)

    def convolve(self, inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        return _depthwise(self, inputs, kernel)


@serializable
class Dense(keras.layers.Dense):
    def call(self, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        return _affine(self, keras.ops.matmul, inputs)


@serializable
class MaxPooling2D(keras.layers.MaxPooling2D):
    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return tf.cast(super().call(widen(inputs)), self.compute_dtype)


@serializable
class AveragePooling2D(keras.layers.AveragePooling2D):
    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return tf.cast(super().call(widen_for_sum(inputs)), self.compute_dtype)


@serializable
class GlobalAveragePooling2D(keras.layers.GlobalAveragePooling2D):
    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        # Keras compiles a float16 mean with XLA, which is slow to start on a CPU.
        return tf.cast(super().call(tf.cast(inputs, self.variable_dtype)), self.compute_dtype)


@serializable
class Multiply(keras.layers.Multiply):
    def call(self, inputs: list[tf.Tensor]) -> tf.Tensor:
        # The gradient of a factor that is broadcast, such as a gate for each channel, is a long sum.
        return tf.cast(super().call([widen_for_sum(x) for x in inputs]), self.compute_dtype)


@serializable
class Activation(keras.layers.Activation):
    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        if self.activation in (keras.activations.relu, keras.activations.linear):
            return self.activation(inputs)
        return tf.cast(self.activation(widen(inputs)), self.compute_dtype)


@serializable
class Dropout(keras.layers.Dropout):
    """Names its seed state after itself, not after a process-wide counter."""

    def __init__(self, rate: float, noise_shape: Any = None, seed: int | None = None, **kwargs: Any) -> None:
        # Dropout's own constructor makes the seed state and then locks the layer.
        keras.Layer.__init__(self, **kwargs)
        self.rate, self.noise_shape, self.seed = rate, noise_shape, seed
        self.supports_masking = True
        if rate > 0:
            self.seed_generator = keras.random.SeedGenerator(seed, name=f"{self.name}_seed")


@serializable
class Scale(keras.Layer):
    """Multiplies by a constant."""

    def __init__(self, factor: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.factor = factor

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return inputs * self.factor

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape


@serializable
class Whitening(Conv2D):
    """Projects each patch on the data's principal directions, in both signs. It is fitted, not trained."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **{**kwargs, "use_bias": False})

    def build(self, input_shape: Any) -> None:
        super().build(input_shape)
        self.kernel.assign(self._identity())
        self.trainable = False

    @property
    def fitted(self) -> bool:
        return not np.array_equal(self.kernel.numpy(), self._identity())

    def fit(self, images: np.ndarray) -> None:
        windows = np.lib.stride_tricks.sliding_window_view(images, self.kernel_size, axis=(1, 2))
        step = -(-np.prod(windows.shape[:3]) // _MOST_PATCHES)
        patches = np.moveaxis(windows[::step], 3, -1).reshape(-1, self.filters // 2).astype(np.float64)
        variances, directions = np.linalg.eigh(patches.T @ patches / len(patches))
        scaled = directions / np.sqrt(np.maximum(variances, 0) + _EIGENVALUE_FLOOR)
        self.kernel.assign(self._both_signs(scaled[:, ::-1]))

    def _identity(self) -> np.ndarray:
        return self._both_signs(np.eye(self.filters // 2))

    def _both_signs(self, columns: np.ndarray) -> np.ndarray:
        return np.hstack([columns, -columns]).reshape(self.kernel.shape).astype(np.float32)


# The stock class that each of ours stands in for.
REPLACEMENTS = {
    ours.__bases__[0]: ours
    for ours in (
        Activation,
        AveragePooling2D,
        BatchNormalization,
        Conv2D,
        Dense,
        DepthwiseConv2D,
        Dropout,
        GlobalAveragePooling2D,
        MaxPooling2D,
        Multiply,
    )
}


def batch_norm(name: str, **options: Any) -> BatchNormalization:
    """Makes a BatchNorm layer with the momentum and epsilon that PyTorch's published networks use."""
    return BatchNormalization(name=name, **{"momentum": 0.9, "epsilon": 1e-5, **options})


def pad_as_pytorch(x: keras.KerasTensor, size: int, stride: int, name: str) -> tuple[keras.KerasTensor, str]:
    """Returns a window's input and its `padding`. With a stride, "same" would shift it by a pixel."""
    if stride == 1 or size == 1:
        return x, "same"
    # A layer of its own, because oneDNN has no gradients for a convolution with explicit padding.
    return keras.layers.ZeroPadding2D(size // 2, name=f"{name}_pad")(x), "valid"


def dropout(x: keras.KerasTensor, rate: float | None, default: float, name: str = "dropout") -> Any:
    """Applies dropout at `rate`, or at the family's `default` when no rate is given."""
    rate = default if rate is None else rate
    return Dropout(rate, name=name)(x) if rate else x


def head(num_classes: int, **options: Any) -> Dense:
    """Makes the last layer. It stays in float32, which costs little and keeps the logits exact."""
    return Dense(num_classes, dtype="float32", name="head", **options)
