"""Writes a predictor as an ONNX graph. No other module imports tf2onnx."""

import contextlib
import json
import logging
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from kerastrain.inference.predictor import Predictor
from kerastrain.serving.formats.model_file import INPUT
from kerastrain.serving.formats.onnx_resize import resizing_nodes

_OPSET = 18
_FITTED = "fitted"  # the tensor between the resizing and the network


def converted(function: Any, predictor: Predictor) -> bytes:
    """Returns the file for the predictor's traced `function`, with the resizing in front."""
    import tf2onnx

    # Otherwise it copies the whole graph before each of its passes, in case that pass fails.
    os.environ.setdefault("TF2ONNX_CATCH_ERRORS", "false")
    handlers: dict[str, Any] = {"Erfc": (_erfc, []), "SquaredDifference": (_squared_difference, [])}
    with quietly():
        model, _ = tf2onnx.convert.from_function(
            function, function.input_signature, _OPSET, custom_op_handlers=handlers
        )
    _add_resizing(model.graph, predictor)
    _tidy_outputs(model.graph, predictor)
    del model.opset_import[1:]
    facts: dict[str, Any] = {
        "classes": predictor.classes,
        "preprocessing": predictor.preprocessing.values(),
    }
    facts |= {"task": predictor.task.to_json(), "pixel_range": predictor.pixel_range}
    helper.set_model_props(model, {key: json.dumps(value) for key, value in facts.items()})
    content = model.SerializeToString()
    onnx.checker.check_model(content)  # tf2onnx only logs an operator that it cannot convert.
    return content


def resizing_of(content: bytes) -> bytes:
    """Returns a file's resizing as a model of its own."""
    extractor = onnx.utils.Extractor(onnx.load_from_string(content))
    return extractor.extract_model([INPUT], [_FITTED]).SerializeToString()


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """These libraries log advice through the root logger, which gives itself a handler if it has none."""
    handler, before = logging.NullHandler(), logging.root.manager.disable
    logging.root.addHandler(handler)
    logging.disable(logging.ERROR)
    try:
        yield
    finally:
        logging.disable(before)
        logging.root.removeHandler(handler)


def _erfc(graph: Any, node: Any, name: str, arguments: Any) -> None:
    """Keras's GELU uses Erfc, which ONNX lacks: it is 1 - Erf."""
    one = graph.make_const(f"{name}/one", np.ones((), np.float32))
    erf = graph.make_node("Erf", node.input[:1])
    node.type = "Sub"
    graph.replace_inputs(node, [one.output[0], erf.output[0]])


def _squared_difference(graph: Any, node: Any, name: str, arguments: Any) -> None:
    """Squares with Pow. With its own Mul, tf2onnx normalises a 1 x 1 feature map along the wrong axis."""
    two = graph.make_const(f"{name}/two", np.array(2, np.float32))
    difference = graph.make_node("Sub", node.input[:2])
    node.type = "Pow"
    graph.replace_inputs(node, [difference.output[0], two.output[0]])


def _add_resizing(graph: onnx.GraphProto, predictor: Predictor) -> None:
    for node in graph.node:
        node.input[:] = [_FITTED if name == INPUT else name for name in node.input]
    for index, node in enumerate(resizing_nodes(INPUT, _FITTED, predictor.preprocessing)):
        graph.node.insert(index, node)
    shape = ("N", *predictor.preprocessing.shape)
    graph.value_info.append(helper.make_tensor_value_info(_FITTED, TensorProto.UINT8, shape))
    graph.input[0].CopyFrom(helper.make_tensor_value_info(INPUT, TensorProto.UINT8, ["N", "H", "W", "C"]))


def _tidy_outputs(graph: onnx.GraphProto, predictor: Predictor) -> None:
    """Puts the main answer first, for clients that read outputs by position."""
    first = predictor.task.decision.served
    graph.output.sort(key=lambda output: (*first, output.name).index(output.name))
    for output in graph.output:
        output.type.tensor_type.shape.dim[0].dim_param = "N"
