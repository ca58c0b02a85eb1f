"""Reads and rewrites a functional network's graph through Keras's public `clone_model`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import keras


@dataclass(frozen=True)
class Call:
    operation: keras.Operation
    inputs: list[keras.KerasTensor]
    output: Any


def is_functional(network: keras.Model) -> bool:
    """Whether the network is a plain graph of layers. A subclass may do anything in its `call`."""
    if type(network) is keras.Sequential:
        return network.built
    return isinstance(network, keras.Function) and type(network).__module__.startswith("keras.")


def rewrite(network: keras.Model, call: Callable[..., Any], inputs: Any = None) -> keras.Model:
    """A network made by `call(operation, *args, **kwargs)` at each node. It shares the layers it keeps."""
    if isinstance(network, keras.Sequential):
        network = keras.Model(network.inputs[0], network.outputs[0], name=network.name)
    if inputs is not None:
        inputs = keras.tree.pack_sequence_as(network.input, [inputs])
    return keras.models.clone_model(network, inputs, clone_function=lambda layer: layer, call_function=call)


def trace(network: keras.Model) -> tuple[keras.Model, list[Call]]:
    """A twin of `network`, with the same layers, and the twin's calls in the order that they run."""
    calls = []

    def record(operation: keras.Operation, *args: Any, **kwargs: Any) -> Any:
        output = operation(*args, **kwargs)
        inputs = [x for x in keras.tree.flatten((args, kwargs)) if isinstance(x, keras.KerasTensor)]
        calls.append(Call(operation, inputs, output))
        return output

    return rewrite(network, record), calls


def leaf_layers(network: keras.Model) -> Iterator[keras.Layer]:
    """Every layer, looking inside nested models."""
    for layer in network.layers:
        yield from leaf_layers(layer) if isinstance(layer, keras.Model) else [layer]


def every_layer(layer: keras.Layer) -> list[keras.Layer]:
    """Every layer that this one holds, also inside a user's own layers, which offer no list of theirs."""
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
    """The last layer with a kernel, which gives the class scores."""
    return next((x for x in reversed(list(leaf_layers(network))) if hasattr(x, "kernel")), None)
