"""A LiteRT file as MediaPipe's `ImageClassifier` wants it: one RGB image, one output, and packed labels."""

import io
import zipfile
from dataclasses import replace
from typing import Any

import flatbuffers
import numpy as np

from kerastrain.inference.predictor import Arrays, Predictor
from kerastrain.serving.description import LABELS, labels_text
from kerastrain.serving.formats.litert_file import LiteRtFile
from kerastrain.serving.formats.model_file import INPUT

_OUTPUT = "probabilities"
# From LiteRT's metadata schema, which has no Python package of its own.
_IMAGE_CONTENT, _RGB, _LABELS_OF_AXIS = 2, 1, 2


class MediaPipeFile(LiteRtFile):
    outputs = (_OUTPUT, "class_id", "log_probabilities")

    @classmethod
    def held(cls, predictor: Predictor) -> Predictor:
        """MediaPipe takes every output for a classifier, so the file has no familiarity."""
        provenance = replace(predictor.provenance, decisions=None)
        return replace(predictor, familiarity=None, provenance=provenance)

    def run(self, pixels: np.ndarray) -> Arrays:
        images = np.broadcast_to(pixels, (*pixels.shape[:3], 3))
        found = np.concatenate([self.session(**{INPUT: image[None]})[_OUTPUT] for image in images])
        logarithms = np.log(np.maximum(found, np.finfo(np.float32).tiny))
        return dict(zip(self.outputs, (found, found.argmax(1), logarithms), strict=True))

    @classmethod
    def _content(cls, predictor: Predictor, precision: str) -> bytes:
        from ai_edge_litert import schema_py_generated as schema

        model = schema.ModelT.InitFromPackedBuf(super()._content(predictor, precision))
        model.metadata.append(schema.MetadataT(name="TFLITE_METADATA", buffer=len(model.buffers)))
        model.buffers.append(schema.BufferT(data=np.frombuffer(_metadata(), np.uint8)))
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), b"TFL3")
        content = io.BytesIO(builder.Output())
        with zipfile.ZipFile(content, "a") as archive:
            archive.writestr(zipfile.ZipInfo(LABELS), labels_text(predictor.classes))
        return content.getvalue()

    @staticmethod
    def _traced(predictor: Predictor) -> Any:
        import tensorflow as tf

        from kerastrain.pipeline.preprocess import match_channels, normalise

        settings = predictor.preprocessing

        def function(pixels: tf.Tensor) -> dict[str, tf.Tensor]:
            images = normalise(match_channels(pixels, settings.channels), settings)
            return {_OUTPUT: predictor.forward(images)[_OUTPUT]}

        spec = tf.TensorSpec([1, *settings.size, 3], tf.uint8, INPUT)
        return tf.function(function, input_signature=[spec], autograph=False)


def _metadata() -> bytes:
    """Says that the input is an RGB image, and that the labels name the output. Fields go by number."""
    builder = flatbuffers.Builder()

    def table(offsets: dict[int, int], enums: dict[int, int]) -> int:
        builder.StartObject(1 + max(offsets | enums))
        for field, offset in offsets.items():
            builder.PrependUOffsetTRelativeSlot(field, offset, 0)
        for field, value in enums.items():
            builder.PrependInt8Slot(field, value, 0)
        return builder.EndObject()

    def list_of(item: int) -> int:
        builder.StartVector(4, 1, 4)
        builder.PrependUOffsetTRelative(item)
        return builder.EndVector()

    content = table({1: table({}, {0: _RGB})}, {0: _IMAGE_CONTENT})
    image = table({0: builder.CreateString(INPUT), 3: content}, {})
    labels = table({0: builder.CreateString(LABELS)}, {2: _LABELS_OF_AXIS})
    scores = table({0: builder.CreateString(_OUTPUT), 6: list_of(labels)}, {})
    subgraph = table({2: list_of(image), 3: list_of(scores)}, {})
    least_parser = builder.CreateString("1.0.0")
    builder.Finish(table({3: list_of(subgraph), 7: least_parser}, {}), b"M001")
    return bytes(builder.Output())
