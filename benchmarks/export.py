"""One JPEG through our export, and through a plain Keras export of the same network and preprocessing.

Both run in TensorFlow's C++ loader, which `run_in_cpp` starts afresh.
"""

import statistics
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from benchmarks.timing import Figures
from kerastrain.config.model import ModelConfig
from kerastrain.config.pipeline import Preprocessing
from kerastrain.config.serving import ServingConfig
from kerastrain.inference.predictor import Predictor
from kerastrain.models.build import build_network
from kerastrain.models.layers import REPLACEMENTS
from kerastrain.models.network import Network
from kerastrain.serving.loader import Query, Reply, run_in_cpp
from kerastrain.tasks import Classes, task_for
from kerastrain.workflows.export import publish

_SETTINGS = Preprocessing(image_size=224, crop_fraction=0.875, interpolation="bicubic")
_WARM_UP, _REQUESTS = 3, 80


def write_both(folder: str, photo: str) -> Figures:
    network = build_network(ModelConfig(model="resnet18"), _SETTINGS.shape, 1000).model
    # A fresh network's residual branches are scaled to zero, which would hide a difference in them.
    for weight in network.trainable_weights:
        if weight.name == "gamma":
            weight.assign(np.ones(weight.shape))
    trained = Predictor(Network(network), _SETTINGS, task_for(Classes(tuple(map(str, range(1000))))))
    ours, plain = publish(trained, ServingConfig(), Path(folder, "ours")).path, Path(folder, "plain", "1")
    _write_plain(network, plain)
    one, other = (np.log(_ask(export, photo, 1)[0].outputs["probabilities"]) for export in (ours, plain))
    np.testing.assert_allclose(one, other, atol=0.05 * np.std(one))
    return {}


def latency(export: str, photo: str, onednn: bool) -> Figures:
    replies = _ask(Path(export, "1"), photo, _WARM_UP + _REQUESTS, onednn=onednn)
    return {"ms": 1000 * statistics.median(reply.seconds for reply in replies[_WARM_UP:])}


def _ask(export: Path, photo: str, times: int, *, onednn: bool = False) -> list[Reply]:
    request = Query("serving_default", {"image_bytes": np.array([Path(photo).read_bytes()], object)})
    replies = run_in_cpp(export, [request] * times, onednn=onednn)
    if replies[0].error:
        raise RuntimeError(replies[0].error)
    return replies


def _write_plain(network: keras.Model, folder: Path) -> None:
    stock_kinds = {replacement: stock for stock, replacement in REPLACEMENTS.items()}

    def stock_layer(layer: keras.Layer) -> keras.Layer:
        config = {key: value for key, value in layer.get_config().items() if key != "round_parameters"}
        return stock_kinds.get(type(layer), type(layer)).from_config(config)

    plain = keras.models.clone_model(network, clone_function=stock_layer)
    plain.set_weights(network.get_weights())

    def prepare(content: tf.Tensor) -> tf.Tensor:
        image = tf.io.decode_jpeg(content, 3, dct_method="INTEGER_ACCURATE")
        sides = tf.shape(image)[:2]
        image = tf.image.resize(image, sides * 256 // tf.reduce_min(sides), "bicubic", antialias=True)
        return tf.image.resize_with_crop_or_pad(tf.clip_by_value(image, 0, 255), 224, 224)

    def serve(image_bytes: tf.Tensor) -> dict[str, tf.Tensor]:
        images = tf.map_fn(prepare, image_bytes, fn_output_signature=tf.float32)
        images = (images / 255 - _SETTINGS.mean) / _SETTINGS.std
        return {"probabilities": tf.nn.softmax(plain(images, training=False))}

    archive = keras.export.ExportArchive()
    archive.add_endpoint("serving_default", serve, [tf.TensorSpec([None], tf.string, "image_bytes")])
    archive.write_out(str(folder), verbose=False)
