"""LiteRT (TensorFlow Lite): converted by TensorFlow, and run by the `ai-edge-litert` package."""

import functools
from collections.abc import Iterable
from importlib import metadata
from typing import Any, Self

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from kerastrain.inference.predictor import Arrays, Predictor
from kerastrain.runtime import stderr_to_log
from kerastrain.serving.formats.model_file import INPUT, ModelFile


class LiteRtFile(ModelFile):
    @property
    def runtime(self) -> str:
        return f"LiteRT {metadata.version('ai-edge-litert')}"

    @classmethod
    def convert(cls, predictor: Predictor) -> Self:
        return cls(cls._content(predictor, "none"), predictor.preprocessing)

    def quantized(self, predictor: Predictor, precision: str, samples: Iterable[np.ndarray]) -> Self:
        """The runtime takes each activation's range as it comes, so no samples are needed."""
        return type(self)(self._content(predictor, precision), self.settings)

    def run(self, pixels: np.ndarray) -> Arrays:
        return self.session(**{INPUT: pixels})

    @functools.cached_property
    def session(self) -> Any:
        with stderr_to_log():  # It announces its CPU delegate.
            interpreter = Interpreter(model_content=self.content, num_threads=self.threads)
            interpreter.allocate_tensors()
            return interpreter.get_signature_runner()

    @classmethod
    def _content(cls, predictor: Predictor, precision: str) -> bytes:
        import tensorflow as tf

        from kerastrain.serving.formats.saved_model import holding_weights

        function = cls._traced(predictor).get_concrete_function()
        # With an object to save, the file gets a signature, which is what names its outputs.
        converter = tf.lite.TFLiteConverter.from_concrete_functions([function], holding_weights(function))
        converter.optimizations = [] if precision == "none" else [tf.lite.Optimize.DEFAULT]
        converter.target_spec.supported_types = [tf.float16] if precision == "float16" else []
        with stderr_to_log():
            return converter.convert()
