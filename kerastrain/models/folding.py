"""Folds inference-mode BatchNorm into the layer before it."""

import collections
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kerastrain.models import layers
from kerastrain.models.graph import Call, is_functional, rewrite, trace
from kerastrain.models.precision import widen

_FOLDABLE = {
    kind: layers.REPLACEMENTS[stock]
    for stock in (keras.layers.Conv2D, keras.layers.DepthwiseConv2D, keras.layers.Dense)
    for kind in (stock, layers.REPLACEMENTS[stock])
}
_NORMS = (keras.layers.BatchNormalization, layers.BatchNormalization)
_POOLS = (keras.layers.MaxPooling2D, layers.MaxPooling2D)


def fold_batch_norm(network: keras.Model) -> keras.Model:
    """Returns a faster network for inference with the same answers, or `network` if nothing folds.

    `network` is not changed. The result holds copies of the folded weights and shares the rest.
    """

    def suits(layer: keras.Layer, norm: keras.Layer, pooled: bool) -> bool:
        # A positive scale and a shift commute with max-pooling.
        return not pooled or bool(np.all(_scale_and_shift(norm)[0] > 0))

    return _folded(network, _fold, suits)


def fold_for_training(network: keras.Model) -> keras.Model:
    """Returns a network of the very same variables, in which frozen BatchNorm takes no pass over the data."""

    def suits(layer: keras.Layer, norm: keras.Layer, pooled: bool) -> bool:
        plain = type(layer) in (layers.Conv2D, layers.DepthwiseConv2D) and not layer.use_bias
        # Not across a pool: a checkpoint that is loaded afterwards may hold a negative scale.
        return plain and norm.scale and norm.center and not norm.trainable and not pooled

    return _folded(network, lambda layer, norm, x: _Scaled(layer, norm)(x), suits)


class _Scaled(keras.Layer):
    """Convolves with the kernel times a frozen BatchNorm's scale, a product that is taken in float32."""

    def __init__(self, convolution: keras.Layer, norm: keras.Layer) -> None:
        super().__init__(dtype="float32", autocast=False, name=convolution.name)
        self.convolution, self.norm = convolution, norm

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        layer, norm, dtype = self.convolution, self.norm, self.convolution.compute_dtype
        scale = norm.gamma * tf.math.rsqrt(norm.moving_variance + norm.epsilon)
        kernel = layer.kernel * tf.reshape(scale, _filter_shape(layer))
        outputs = layer.convolve(widen(tf.cast(inputs, dtype)), widen(tf.cast(kernel, dtype)))
        shift = tf.cast(norm.beta - norm.moving_mean * scale, outputs.dtype)
        return tf.cast(tf.nn.bias_add(outputs, shift), dtype)

    def compute_output_spec(self, inputs: keras.KerasTensor) -> keras.KerasTensor:
        return self.convolution.compute_output_spec(inputs)


def _folded(network: keras.Model, fold: Callable[..., Any], suits: Callable[..., bool]) -> keras.Model:
    """Puts `fold(layer, norm, inputs)` in the place of each pair for which `suits(layer, norm, pooled)`."""
    if not is_functional(network):
        return network
    pairs = _foldable_pairs(*trace(network), suits)
    folded_norms = set(pairs.values())
    nested = {x: _folded(x, fold, suits) for x in network.layers if isinstance(x, keras.Model)}
    if not pairs and all(new is old for old, new in nested.items()):
        return network

    def call(operation: keras.Operation, *args: Any, **kwargs: Any) -> Any:
        inputs = args[0] if args else kwargs.get("inputs")
        if operation in folded_norms:
            return inputs
        if operation in pairs:
            return fold(operation, pairs[operation], inputs)
        return nested.get(operation, operation)(*args, **kwargs)

    return rewrite(network, call)


def _foldable_pairs(
    twin: keras.Model, calls: list[Call], suits: Callable[..., bool]
) -> dict[keras.Layer, keras.Layer]:
    """Maps each linear layer whose output only a BatchNorm layer reads to that BatchNorm layer."""
    readers = collections.Counter(id(x) for x in [*twin.outputs, *(x for c in calls for x in c.inputs)])
    uses = collections.Counter(call.operation for call in calls)
    # Only calls that nothing else depends on: one reader, and a layer that is not shared.
    makers = {id(c.output): c for c in calls if readers[id(c.output)] == 1 and uses[c.operation] == 1}
    pairs = {}
    for call in calls:
        norm = call.operation
        if type(norm) not in _NORMS or uses[norm] > 1 or norm.axis not in (-1, len(call.output.shape) - 1):
            continue
        maker = makers.get(id(call.inputs[0]))
        pooled = maker is not None and type(maker.operation) in _POOLS
        if maker and pooled:
            maker = makers.get(id(maker.inputs[0])) if _channels_last(maker.operation) else None
        if maker and _is_linear(maker.operation) and suits(maker.operation, norm, pooled):
            pairs[maker.operation] = norm
    return pairs


def _is_linear(layer: keras.Operation) -> bool:
    return type(layer) in _FOLDABLE and layer.activation is keras.activations.linear and _channels_last(layer)


def _channels_last(layer: keras.Layer) -> bool:
    return getattr(layer, "data_format", "channels_last") == "channels_last"


def _scale_and_shift(norm: keras.Layer) -> tuple[np.ndarray, np.ndarray]:
    gamma = norm.gamma.numpy() if norm.scale else 1.0
    beta = norm.beta.numpy() if norm.center else 0.0
    scale = gamma / np.sqrt(norm.moving_variance.numpy().astype(np.float64) + norm.epsilon)
    return scale, beta - norm.moving_mean.numpy() * scale


def _fold(layer: keras.Layer, norm: keras.Layer, inputs: keras.KerasTensor) -> keras.KerasTensor:
    scale, shift = _scale_and_shift(norm)
    kernel = keras.ops.convert_to_numpy(layer.kernel)
    bias = layer.bias.numpy() if layer.use_bias else 0.0
    config = {key: value for key, value in layer.get_config().items() if not key.startswith("lora_")}
    config.update({key: "zeros" for key in config if key.endswith("_initializer")}, use_bias=True)
    folded = _FOLDABLE[type(layer)].from_config(config)
    outputs = folded(inputs)
    scaled = kernel * scale.reshape(_filter_shape(layer))
    folded.set_weights([scaled.astype(kernel.dtype), (bias * scale + shift).astype(kernel.dtype)])
    return outputs


def _filter_shape(layer: keras.Layer) -> tuple[int, ...]:
    """The kernel's last axes, which count the layer's outputs."""
    return tuple(layer.kernel.shape[-2 if isinstance(layer, keras.layers.DepthwiseConv2D) else -1 :])
