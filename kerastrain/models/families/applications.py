"""One adapter for the `keras.applications` families."""

import collections
import inspect
import re
from collections.abc import Callable
from typing import Any

import keras

from kerastrain.config.model import TIMM_WEIGHTS, ModelConfig
from kerastrain.models import layers
from kerastrain.models.families.mobile import mobile
from kerastrain.models.graph import head_layer, leaf_layers, rewrite, with_fast_layers
from kerastrain.models.network import Network

_COUNTED_NAME = re.compile(r"(conv2d|batch_normalization|dense|dropout)(_\d+)?")


def application(images: keras.KerasTensor, outputs: int, config: ModelConfig) -> Network:
    """Builds Keras's network without its input scaling, which the `mean` and `std` in `MODELS` replace."""
    if config.variant == "timm" and config.model in TIMM_WEIGHTS:
        return mobile(images, outputs, config)
    build, shape = stock_builder(config.model), images.shape[1:]
    stock = build(weights=None, input_shape=shape, classes=outputs, classifier_activation=None)
    for layer in stock.layers[stock.layers.index(head_layer(stock)) :]:
        layer.dtype_policy = "float32"
    counts: collections.Counter[str] = collections.Counter()

    def edit(layer: keras.Layer, settings: dict[str, Any]) -> keras.Layer | None:
        if isinstance(layer, keras.layers.Rescaling | keras.layers.Normalization):
            return keras.layers.Identity(name=f"{layer.name}_removed")
        if match := _COUNTED_NAME.fullmatch(layer.name):
            counts[match[1]] += 1
            settings["name"] = f"{match[1]}_{counts[match[1]]}"
        if isinstance(layer, keras.layers.BatchNormalization):
            # At Keras's 0.99 to 0.999 the statistics lag so far that a short run evaluates at chance.
            settings["momentum"] = 0.9
        return None

    network = with_fast_layers(stock, edit)
    return Network(network if config.dropout is None else _with_dropout(network, config.dropout))


def imagenet_weights(model: str) -> list[keras.Variable]:
    """Returns Keras's ImageNet weights in the order of our network's. Keras downloads and caches them."""
    stock = stock_builder(model)(weights="imagenet")
    kept = (layer for layer in stock.layers if not isinstance(layer, keras.layers.Normalization))
    return [weight for layer in kept for weight in layer.weights]


def stock_builder(model: str) -> Callable[..., keras.Model]:
    """Finds the function of that name, which Keras spells in camel case."""
    functions = inspect.getmembers(keras.applications, inspect.isfunction)
    return {name.lower(): function for name, function in functions}[model.replace("_", "")]


def _with_dropout(network: keras.Model, rate: float) -> keras.Model:
    """Puts dropout at this rate before the head, in place of any that is there."""
    head = head_layer(network)
    order = list(leaf_layers(network))
    before_head = order[order.index(head) - 1]

    def call(operation: keras.Operation, *args: Any, **kwargs: Any) -> Any:
        if operation is before_head and isinstance(operation, keras.layers.Dropout):
            return args[0]
        if operation is head:
            args = (layers.dropout(args[0], rate, 0, "head_dropout"),)
        return operation(*args, **kwargs)

    return rewrite(network, call)
