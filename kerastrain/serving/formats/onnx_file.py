"""ONNX: converted by tf2onnx, run and quantised by ONNX Runtime. No other module imports those two."""

import contextlib
import functools
import json
import logging
import os
from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np
import onnx
from onnx import TensorProto, helper

from kerastrain.inference.predictor import Arrays, Predictor
from kerastrain.pipeline.geometry import margin, size_to_cover
from kerastrain.serving.formats.model_file import INPUT, ModelFile
from kerastrain.serving.formats.onnx_resize import resizing_nodes
from kerastrain.serving.formats.onnx_weights import to_float16, to_int8

_OPSET = 18
_FITTED = "fitted"  # the tensor between the resizing and the network


class OnnxFile(ModelFile):
    resizes = True

    @property
    def runtime(self) -> str:
        return f"ONNX Runtime {_runtime().__version__}"

    @classmethod
    def convert(cls, predictor: Predictor) -> Self:
        import tf2onnx

        # Otherwise it copies the whole graph before each of its passes, in case that pass fails.
        os.environ.setdefault("TF2ONNX_CATCH_ERRORS", "false")
        function = cls._traced(predictor)
        handlers: dict[str, Any] = {"Erfc": (_erfc, []), "SquaredDifference": (_squared_difference, [])}
        with _quietly():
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
        return cls(content, predictor.preprocessing)

    def quantized(self, predictor: Predictor, precision: str, samples: Iterable[np.ndarray]) -> Self:
        model = onnx.load_from_string(self.content)
        if precision == "float16":
            return type(self)(to_float16(model), self.settings)
        _runtime()
        from onnxruntime import quantization

        with _quietly():
            return type(self)(to_int8(model, ({INPUT: x} for x in samples), quantization), self.settings)

    def run(self, pixels: np.ndarray) -> Arrays:
        return _run(self.session, pixels)

    def fit(self, pixels: np.ndarray) -> np.ndarray:
        resizing = onnx.utils.Extractor(onnx.load_from_string(self.content)).extract_model([INPUT], [_FITTED])
        return _run(_session(resizing.SerializeToString(), 1), pixels)[_FITTED]

    def run_fitted(self, pixels: np.ndarray) -> Arrays:
        room = size_to_cover(self.settings) - self.settings.size  # The file cuts this border away again.
        border = np.column_stack([margin(room), room - margin(room)])
        return self.run(np.pad(pixels, [(0, 0), *border, (0, 0)]))

    @functools.cached_property
    def session(self) -> Any:
        return _session(self.content, self.threads)


def _runtime() -> Any:
    """Imports ONNX Runtime, which reports to Microsoft unless it is told otherwise first."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # for Windows, and for a process that had imported it already
    return onnxruntime


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """These libraries log advice through the root logger, which gives itself a handler if it has none."""
    handler, before = logging.NullHandler(), logging.root.manager.disable
    logging.root.addHandler(handler)
    logging.disable(logging.ERROR)
    try:
        yield
    finally:
        logging.disable(before)
        logging.root.removeHandler(handler)


def _session(content: bytes, threads: int) -> Any:
    options = _runtime().SessionOptions()
    options.log_severity_level = 4  # Errors are raised as well as logged.
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Decoding needs the cores too.
    return _runtime().InferenceSession(content, options, providers=["CPUExecutionProvider"])


def _run(session: Any, pixels: np.ndarray) -> Arrays:
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, {session.get_inputs()[0].name: pixels}), strict=True))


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
