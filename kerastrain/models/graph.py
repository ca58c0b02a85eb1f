"""Reads and rewrites networks that others wrote, through Keras's public `clone_model`."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from kerastrain.errors import InputError
from kerastrain.models import layers

Edit = Callable[[keras.Layer, dict[str, Any]], keras.Layer | None]


@dataclass(frozen=True)
class Call:
    operation: keras.Operation
    inputs: list[keras.KerasTensor]
    output: Any


@dataclass(frozen=True)
class Parts:
    """The tensors and layers that mark a network's parts. All of them belong to one graph."""

    images: keras.KerasTensor
    blocks: Sequence[Sequence[keras.Layer]]  # the layers before the features, block by block
    feature_maps: Sequence[keras.KerasTensor]  # those that a heat map reads
    features: keras.KerasTensor  # what the head reads
    logits: keras.KerasTensor
    token_grid: tuple[int, int] | None = None  # a transformer's rows and columns of patches
    class_tokens: int = 0  # those that come before each image's patches

    def on_grid(self, feature_map: np.ndarray) -> np.ndarray:
        """Gives a feature map's values the shape `[images, rows, columns, channels]`."""
        if self.token_grid is None:
            return feature_map
        (rows, columns), width = self.token_grid, feature_map.shape[-1]
        tokens = feature_map.reshape(-1, self.class_tokens + rows * columns, width)
        return tokens[:, self.class_tokens :].reshape(-1, rows, columns, width)


def is_functional(network: keras.Model) -> bool:
    """Whether the network is a plain graph of layers. A subclass may do anything in its `call`."""
    if type(network) is keras.Sequential:
        return network.built
    return isinstance(network, keras.Function) and type(network).__module__.startswith("keras.")


def rewrite(network: keras.Model, call: Callable[..., Any], inputs: Any = None) -> keras.Model:
    """Makes a network by `call(operation, *args, **kwargs)` at each node. It shares the layers it keeps."""
    if isinstance(network, keras.Sequential):
        network = keras.Model(network.inputs[0], network.outputs[0], name=network.name)
    if inputs is not None:
        inputs = keras.tree.pack_sequence_as(network.input, [inputs])
    return keras.models.clone_model(network, inputs, clone_function=lambda layer: layer, call_function=call)


def trace(network: keras.Model) -> tuple[keras.Model, list[Call]]:
    """Returns a twin of `network`, with the same layers, and the twin's calls in the order that they run."""
    calls = []

    def record(operation: keras.Operation, *args: Any, **kwargs: Any) -> Any:
        output = operation(*args, **kwargs)
        inputs = [x for x in keras.tree.flatten((args, kwargs)) if isinstance(x, keras.KerasTensor)]
        calls.append(Call(operation, inputs, output))
        return output

    return rewrite(network, record), calls


def leaf_layers(network: keras.Model) -> Iterator[keras.Layer]:
    """Yields every layer, looking inside nested models."""
    for layer in network.layers:
        yield from leaf_layers(layer) if isinstance(layer, keras.Model) else [layer]


def every_layer(layer: keras.Layer) -> list[keras.Layer]:
    """Lists this layer and all that it holds, also as attributes of a user's own layers."""
    found = {}
    pending: list[Any] = [layer]
    while pending:
        item = pending.pop()
        if isinstance(item, keras.Layer) and id(item) not in found:
            found[id(item)] = item
            pending.extend(item.layers if isinstance(item, keras.Model) else vars(item).values())
        elif isinstance(item, list | tuple | dict):
            pending.extend(item.values() if isinstance(item, dict) else item)
    return list(found.values())


def head_layer(network: keras.Model) -> keras.Layer | None:
    """Returns the last layer that has weights, which gives the scores."""
    return next((layer for layer in reversed(list(leaf_layers(network))) if layer.weights), None)


def trace_parts(network: keras.Model) -> Parts:
    """Finds the parts of a network that does not name them. The tensors are those of a twin."""
    if is_functional(network):
        twin, calls = trace(network)
        weighted = [index for index, call in enumerate(calls) if getattr(call.operation, "weights", None)]
        start = weighted[-1] if len(weighted) > 1 else 0
        while start > 0 and isinstance(calls[start - 1].operation, keras.layers.Dropout):
            start -= 1
        if start > 0 and (features := _only_input(calls[start:])) is not None:
            maps = last_of_each_size([x for call in calls[: start + 1] for x in call.inputs])
            blocks = _blocks(calls[:start], calls[start:])
            return Parts(twin.inputs[0], blocks, maps, features, twin.outputs[0])
    raise InputError(
        f"Cannot tell the backbone of {network.name} from its head, which --freeze=backbone, "
        "--backbone_rate and embeddings need. Return a functional or Sequential model that ends in a layer "
        "for the classes."
    )


def _only_input(calls: Sequence[Call]) -> keras.KerasTensor | None:
    """Returns the one tensor that these calls take from earlier ones, or None if they take several."""
    made = {id(x) for call in calls for x in keras.tree.flatten(call.output)}
    taken = {id(x): x for call in calls for x in call.inputs if id(x) not in made}
    return next(iter(taken.values())) if len(taken) == 1 else None


def last_of_each_size(tensors: Sequence[keras.KerasTensor]) -> list[keras.KerasTensor]:
    """Returns the last tensor at each resolution, of those that have rows and columns."""
    return list({x.shape[1:3]: x for x in tensors if len(x.shape) == 4 and x.shape[1:3] != (1, 1)}.values())


def _blocks(calls: Sequence[Call], later: Sequence[Call] = ()) -> list[list[keras.Layer]]:
    """Groups the layers into blocks, cut only where no shortcut passes, so that each block has a kernel."""
    stretches: list[list[keras.Layer]] = []
    for index, call in enumerate(calls):
        if not stretches or _only_input([*calls[index:], *later]) is not None:
            stretches.append([])
            if isinstance(call.operation, keras.Model) and is_functional(call.operation):
                stretches += _blocks(trace(call.operation)[1])
                continue
        if isinstance(call.operation, keras.Layer):
            stretches[-1].append(call.operation)
    blocks: list[list[keras.Layer]] = [[]]
    for stretch in stretches:
        if _has_kernel(stretch) and _has_kernel(blocks[-1]):
            blocks.append([])
        blocks[-1] += stretch
    return blocks


def _has_kernel(block: Sequence[keras.Layer]) -> bool:
    return any(len(weight.shape) > 1 for layer in block for weight in layer.weights)


def with_fast_layers(network: keras.Model, edit: Edit) -> keras.Model:
    """Returns the same network and weights, with our faster layers in place of Keras's own.

    `edit(layer, config)` is called for every layer, and may return another layer to use. For a layer that
    we replace it may instead change `config`, the new layer's settings. A subclassed model is kept as it is.
    """
    return _with_classes(network, layers.REPLACEMENTS, edit)


def with_stock_layers(network: keras.Model) -> keras.Model:
    """Undoes `with_fast_layers`, so that the network's file loads where kerastrain is not installed."""

    def edit(layer: keras.Layer, config: dict[str, Any]) -> None:
        config.pop("round_parameters", None)

    return _with_classes(network, {ours: stock for stock, ours in layers.REPLACEMENTS.items()}, edit)


def _with_classes(network: keras.Model, classes: Mapping[type, type[keras.Layer]], edit: Edit) -> keras.Model:
    chosen: dict[keras.Layer, keras.Layer] = {}  # one for all levels, so that shared layers stay shared
    copies = []

    def replace(layer: keras.Layer) -> keras.Layer:
        if layer not in chosen:
            chosen[layer] = replacement(layer)
        return chosen[layer]

    def replacement(layer: keras.Layer) -> keras.Layer:
        if isinstance(layer, keras.Model):
            return keras.models.clone_model(layer, clone_function=replace) if is_functional(layer) else layer
        kind = classes.get(type(layer))
        config = _settings(layer) if kind else {}
        if (other := edit(layer, config)) is not None:
            return other
        if kind is None or getattr(layer, "lora_enabled", False) or layer.quantization_mode:
            return layer
        copy = kind.from_config(config)
        copies.append((layer, copy))
        return copy

    result = replace(network)
    for old, new in copies:
        for source, target in zip(old.weights, new.weights, strict=True):
            target.assign(source)
            target.trainable = source.trainable
        for name, initializer in vars(old).items():
            if name.endswith("_initializer"):
                setattr(new, name, initializer)
    return result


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
