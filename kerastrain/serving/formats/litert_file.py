"""LiteRT (TensorFlow Lite): converted by TensorFlow, and run by the `ai-edge-litert` package."""

import functools
from collections.abc import Iterable
from importlib import metadata
from typing import Any, Self

import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

from kerastrain.inference.predictor import Arrays, Predictor
from kerastrain.runtime import cores, stderr_to_log
from kerastrain.serving.formats.model_file import INPUT, ModelFile, from_pixels
from kerastrain.serving.formats.saved_model import holding_weights


class LiteRtFile(ModelFile):
    @property
    def runtime(self) -> str:
        return f"LiteRT {metadata.version('ai-edge-litert')}"

    @classmethod
    def convert(cls, predictor: Predictor) -> Self:
        return cls(_convert(predictor, []), predictor.preprocessing)

    def quantized(self, predictor: Predictor, samples: Iterable[np.ndarray]) -> Self:
        """The runtime takes each activation's range as it comes, so no samples are needed."""
        return type(self)(_convert(predictor, [tf.lite.Optimize.DEFAULT]), self.settings)

    def run(self, pixels: np.ndarray) -> Arrays:
        return self._signature(**{INPUT: pixels})

    @functools.cached_property
    def _signature(self) -> Any:
        with stderr_to_log():  # It announces its CPU delegate.
            interpreter = Interpreter(model_content=self.content, num_threads=cores())
            interpreter.allocate_tensors()
            return interpreter.get_signature_runner()


def _convert(predictor: Predictor, optimizations: list[tf.lite.Optimize]) -> bytes:
    function = from_pixels(predictor).get_concrete_function()
    # With an object to save, the file gets a signature, which is what names its outputs.
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function], holding_weights(function))
    converter.optimizations = optimizations
    with stderr_to_log():
        return converter.convert()
