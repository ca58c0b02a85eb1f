"""An ONNX file in ONNX Runtime. The `onnx` package is slow to import, and only writing a file needs it."""

import functools
import os
from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from kerastrain.inference.predictor import Arrays, Predictor
from kerastrain.pipeline.geometry import margin, size_to_cover
from kerastrain.serving.formats.model_file import INPUT, ModelFile


class OnnxFile(ModelFile):
    resizes = True

    @property
    def runtime(self) -> str:
        return f"ONNX Runtime {_runtime().__version__}"

    @classmethod
    def convert(cls, predictor: Predictor) -> Self:
        from kerastrain.serving.formats.onnx_graph import converted

        return cls(converted(cls._traced(predictor), predictor), predictor.preprocessing)

    def quantized(self, predictor: Predictor, precision: str, samples: Iterable[np.ndarray]) -> Self:
        _runtime()  # `onnx_weights` imports it too.
        from kerastrain.serving.formats.onnx_weights import to_float16, to_int8

        content = to_float16(self.content) if precision == "float16" else to_int8(self.content, samples)
        return type(self)(content, self.settings)

    def run(self, pixels: np.ndarray) -> Arrays:
        names = [output.name for output in self.session.get_outputs()]
        return dict(zip(names, self.session.run(names, {INPUT: pixels}), strict=True))

    def fit(self, pixels: np.ndarray) -> np.ndarray:
        from kerastrain.serving.formats.onnx_graph import resizing_of

        return _session(resizing_of(self.content), 1).run(None, {INPUT: pixels})[0]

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


def _session(content: bytes, threads: int) -> Any:
    options = _runtime().SessionOptions()
    options.log_severity_level = 4  # Errors are raised as well as logged.
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Decoding needs the cores too.
    return _runtime().InferenceSession(content, options, providers=["CPUExecutionProvider"])
