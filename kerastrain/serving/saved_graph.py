"""Reads and amends `saved_model.pb` without loading the model."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf

# TensorFlow has no public name for this message, though its format is stable.
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

GRAPH_FILE = "saved_model.pb"
_XLA_DEMAND = "_XlaMustCompile"
# Hints to the graph optimiser. A TensorFlow that did not know them would only load more slowly.
_INLINES_BRANCHES, _NOT_OPTIMISED = "_lower_using_switch_merge", "_tf_data_function"
_PYTHON_OPS = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}


def read_signatures(folder: Path) -> Any:
    """Returns the SignatureDefs by name."""
    return _read(folder).meta_graphs[0].signature_def


def amend_for_server(folder: Path) -> None:
    """Makes the changes for which TensorFlow's exporter has no option."""
    model = _read(folder)
    _remove_xla_demands(model)
    _spare_the_decoder(model)
    signatures = model.meta_graphs[0].signature_def
    if "classify" in signatures:  # The exporter gives every signature predict's method name.
        signatures["classify"].method_name = tf.saved_model.CLASSIFY_METHOD_NAME
    (folder / GRAPH_FILE).write_bytes(model.SerializeToString())
    (folder / "fingerprint.pb").unlink(missing_ok=True)  # optional, and now of another graph


def unservable_parts(folder: Path) -> list[str]:
    """Names what runs in Python but not in the server."""
    model = _read(folder)
    parts = sorted({f"the Python callback {node.op}" for node in _nodes(model) if node.op in _PYTHON_OPS})
    return parts + ["XLA compilation"] * any(map(_demands_xla, _attribute_maps(model)))


def _remove_xla_demands(model: SavedModel) -> None:
    """Keras compiles grouped convolutions with XLA, which the server turns off. They run without it."""
    for attributes in filter(_demands_xla, _attribute_maps(model)):
        del attributes[_XLA_DEMAND]


def _spare_the_decoder(model: SavedModel) -> None:
    """Keeps the decoder's branches as they are. Optimising them gains nothing, and slows every load."""
    functions = {x.signature.name: x for x in model.meta_graphs[0].graph_def.library.function}
    waiting = [function for name, function in functions.items() if name.startswith("__inference_decode_file")]
    while waiting:
        for node in waiting.pop().node_def:
            if _INLINES_BRANCHES in node.attr:
                node.attr[_INLINES_BRANCHES].b = False
                named = (x for value in node.attr.values() for x in (value.func, *value.list.func))
                for branch in filter(lambda x: x.name, named):
                    functions[branch.name].attr[_NOT_OPTIMISED].b = True
                    waiting.append(functions[branch.name])


def _read(folder: Path) -> SavedModel:
    return SavedModel.FromString((folder / GRAPH_FILE).read_bytes())


def _nodes(model: SavedModel) -> Iterator[Any]:
    graph = model.meta_graphs[0].graph_def
    yield from graph.node
    for function in graph.library.function:
        yield from function.node_def


def _attribute_maps(model: SavedModel) -> Iterator[Any]:
    for owner in (*model.meta_graphs[0].graph_def.library.function, *_nodes(model)):
        yield owner.attr


def _demands_xla(attributes: Any) -> bool:
    return _XLA_DEMAND in attributes and attributes[_XLA_DEMAND].b
