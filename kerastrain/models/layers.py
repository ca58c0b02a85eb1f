"""Keras's layers with the same weights and results, on ops that are fast on a CPU and that Serving runs.

Each keeps its parent's class name, because weight files are keyed by it.
"""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from kerastrain.models.batch_norm import BatchNormalization
from kerastrain.models.cpu import narrow, patches, winograd
from kerastrain.models.precision import on_cpu, widen

serializable = keras.saving.register_keras_serializable("kerastrain")


def _affine(layer: keras.Layer, product: Callable[..., tf.Tensor], inputs: tf.Tensor) -> tf.Tensor:
    outputs = product(widen(inputs), widen(layer.kernel))
    if layer.use_bias:
        # BiasAdd, unlike Keras's broadcast add, fuses with the product and the activation.
        outputs = tf.nn.bias_add(outputs, widen(layer.bias))
    return tf.cast(layer.activation(outputs), layer.compute_dtype)


def _depthwise(layer: keras.Layer, inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    return keras.ops.depthwise_conv(
        inputs, kernel, layer.strides, layer.padding, "channels_last", layer.dilation_rate
    )


@serializable
class Conv2D(keras.layers.Conv2D):
    def call(self, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        if self.data_format != "channels_last":
            return super().call(inputs)
        return _affine(self, self._convolve_in_training if training else self._convolve, inputs)

    def _convolve_in_training(self, inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        """On a CPU, takes the fastest of four ways to the same sum. Inference keeps the one that fuses."""
        plain = self.groups == 1 and self.dilation_rate == (1, 1) and inputs.shape.rank == 4
        if not (plain and inputs.dtype == tf.float32 and on_cpu()):
            return self._convolve(inputs, kernel)
        unpadded = self.padding == "valid" or self.kernel_size == (1, 1)
        if unpadded and patches.pays(inputs.shape, self.strides):
            return patches.convolve(inputs, kernel, self.strides)
        if self.strides == (1, 1):
            if unpadded and (run := narrow.best_run(inputs.shape, kernel.shape)):
                return narrow.convolve(inputs, kernel, run)
            tiled = not unpadded and self.kernel_size == (3, 3)
            if tiled and (tile := winograd.best_tile(inputs.shape, self.filters)):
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
        return _affine(self, lambda x, kernel: _depthwise(self, x, kernel), inputs)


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
        return tf.cast(super().call(widen(inputs)), self.compute_dtype)


@serializable
class GlobalAveragePooling2D(keras.layers.GlobalAveragePooling2D):
    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        # Keras compiles a float16 mean with XLA, which is slow to start on a CPU.
        return tf.cast(super().call(tf.cast(inputs, self.variable_dtype)), self.compute_dtype)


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

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "factor": self.factor}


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
    )
}


def batch_norm(name: str, **options: Any) -> BatchNormalization:
    """With the momentum and epsilon that PyTorch's published networks use."""
    return BatchNormalization(name=name, **{"momentum": 0.9, "epsilon": 1e-5, **options})


def dropout(x: keras.KerasTensor, rate: float | None, default: float, name: str = "dropout") -> Any:
    rate = default if rate is None else rate
    return Dropout(rate, name=name)(x) if rate else x


def head(num_classes: int, **options: Any) -> Dense:
    """The last layer. It stays in float32, which costs little and keeps the logits exact."""
    return Dense(num_classes, dtype="float32", name="head", **options)
