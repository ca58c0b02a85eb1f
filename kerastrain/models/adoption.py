"""Puts our layers into a network that was written with Keras's."""

import warnings
from collections.abc import Callable
from typing import Any

import keras

from kerastrain.models import layers
from kerastrain.models.graph import is_functional

Edit = Callable[[keras.Layer, dict[str, Any]], keras.Layer | None]


def with_fast_layers(network: keras.Model, edit: Edit = lambda layer, config: None) -> keras.Model:
    """The same network and weights, with each stock layer that we have a faster version of replaced.

    `edit(layer, config)` may change the settings of a layer that is being replaced, whose `config` is
    otherwise empty, or return another layer to use. A subclassed model is kept as it is.
    """
    chosen: dict[keras.Layer, keras.Layer] = {}  # one for all levels, so that shared layers stay shared
    copies = []

    def replace(layer: keras.Layer) -> keras.Layer:
        if layer not in chosen:
            chosen[layer] = replacement(layer)
        return chosen[layer]

    def replacement(layer: keras.Layer) -> keras.Layer:
        if isinstance(layer, keras.Model):
            return keras.models.clone_model(layer, clone_function=replace) if is_functional(layer) else layer
        ours = layers.REPLACEMENTS.get(type(layer))
        config = _settings(layer) if ours else {}
        if (other := edit(layer, config)) is not None:
            return other
        if ours is None or getattr(layer, "lora_enabled", False) or layer.quantization_mode:
            return layer
        copy = ours.from_config(config)
        copies.append((layer, copy))
        return copy

    adopted = replace(network)
    for old, new in copies:
        for source, target in zip(old.weights, new.weights, strict=True):
            target.assign(source)
            target.trainable = source.trainable
    return adopted


def _settings(layer: keras.Layer) -> dict[str, Any]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Keras warns of serialising a lambda, which is not kept
        config = layer.get_config()
    for key in config:
        # Functions and objects go over as they are: a user's own may not be registered for loading.
        if key == "activation" or key.endswith(("_regularizer", "_constraint")):
            config[key] = getattr(layer, key)
        elif key.endswith("_initializer"):
            config[key] = "zeros"  # the weights are copied afterwards
    return config
