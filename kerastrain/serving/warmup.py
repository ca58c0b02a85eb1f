"""The requests that TensorFlow Serving replays before it puts a version into service."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

from kerastrain.serving.description import EXTRAS
from kerastrain.serving.loader import Query

WARMUP = EXTRAS / "tf_serving_warmup_requests"


def write_warmup(version: Path, requests: Iterable[Query]) -> None:
    with tf.io.TFRecordWriter(str(version / WARMUP)) as writer:
        for request in requests:
            writer.write(_to_log(request).SerializeToString())


def read_warmup(version: Path) -> list[Query]:
    records = tf.data.TFRecordDataset(str(version / WARMUP))
    return [_from_log(PredictionLog.FromString(record.numpy())) for record in records]


def _to_log(request: Query) -> PredictionLog:
    entry = PredictionLog()
    if request.signature == "classify":
        message = entry.classify_log.request
        message.input.example_list.examples.extend(map(tf.train.Example.FromString, request.inputs["inputs"]))
    else:
        message = entry.predict_log.request
        for key, value in request.inputs.items():
            message.inputs[key].CopyFrom(tf.make_tensor_proto(value))
    message.model_spec.signature_name = request.signature
    return entry


def _from_log(entry: PredictionLog) -> Query:
    if entry.HasField("classify_log"):
        message = entry.classify_log.request
        examples = [example.SerializeToString() for example in message.input.example_list.examples]
        inputs = {"inputs": np.array(examples, object)}
    else:
        message = entry.predict_log.request
        inputs = {key: tf.make_ndarray(value) for key, value in message.inputs.items()}
    return Query(message.model_spec.signature_name, inputs)
