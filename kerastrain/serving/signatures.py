"""The four signatures, and writing them as a SavedModel."""

from collections.abc import Callable
from pathlib import Path

import keras
import tensorflow as tf

from kerastrain.config.pipeline import Preprocessing
from kerastrain.config.serving import ServingConfig
from kerastrain.models.trained import TrainedModel
from kerastrain.pipeline.preprocess import fit_to_input, normalise
from kerastrain.serving import saved_graph
from kerastrain.serving.decoding.binary import require, require_size
from kerastrain.serving.decoding.files import decoder, flatten_alpha

Outputs = dict[str, tf.Tensor]

# Bounds the full-size images that one request holds in memory.
_PARALLEL_DECODES = 8
_SIDES = ("image/height", "image/width", "image/channels")


def write_saved_model(trained: TrainedModel, config: ServingConfig, folder: Path) -> None:
    # The network is not tracked: the archive finds the variables that it reads, and stores each once.
    archive = keras.export.ExportArchive()
    for name, (function, spec) in _signatures(trained, config).items():
        archive.add_endpoint(name, function, [spec])
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    archive.write_out(str(folder), options=options, verbose=False)
    saved_graph.remove_xla_demands(folder)


def served_names(classes: tuple[str, ...]) -> list[bytes]:
    """Valid UTF-8, whatever a folder was called, since REST replies are JSON."""
    return [name.encode("utf-8", "backslashreplace") for name in classes]


def _signatures(
    trained: TrainedModel, config: ServingConfig
) -> dict[str, tuple[Callable[[tf.Tensor], Outputs], tf.TensorSpec]]:
    settings, max_pixels, names = (
        trained.preprocessing,
        config.serving_max_pixels,
        served_names(trained.classes),
    )

    probabilities = _traced_once(
        lambda images: tf.nn.softmax(trained.network(images, training=False)),
        tf.TensorSpec([None, *settings.shape]),
    )
    prepare = _traced_once(
        lambda contents, shapes: normalise(_decode_batch(contents, shapes, settings, max_pixels), settings),
        tf.TensorSpec([None], tf.string),
        tf.TensorSpec([None, 3], tf.int64),
    )

    def answer(images: tf.Tensor) -> Outputs:
        scores = probabilities(images)
        class_id = tf.argmax(scores, -1)
        return {"probabilities": scores, "class_id": class_id, "class_name": tf.gather(names, class_id)}

    def from_files(image_bytes: tf.Tensor) -> Outputs:
        return answer(prepare(image_bytes, tf.zeros([tf.size(image_bytes), 3], tf.int64)))

    def from_pixels(pixels: tf.Tensor) -> Outputs:
        return answer(normalise(fit_to_input(_checked_pixels(pixels, max_pixels), settings), settings))

    def from_normalised(image: tf.Tensor) -> Outputs:
        channels_last = tf.transpose(image, [0, 2, 3, 1]) if config.inference_channels_first else image
        return {"output": probabilities(channels_last)}

    def from_examples(inputs: tf.Tensor) -> Outputs:
        scores = probabilities(prepare(*_parse_examples(inputs)))
        return {"classes": tf.tile([names], [tf.shape(scores)[0], 1]), "scores": scores}

    size, _, channels = settings.shape
    layout = (channels, size, size) if config.inference_channels_first else settings.shape
    return {
        "serving_default": (from_files, tf.TensorSpec([None], tf.string, "image_bytes")),
        "pixels": (from_pixels, tf.TensorSpec([None] * 4, tf.uint8, "pixels")),
        "inference": (from_normalised, tf.TensorSpec([config.inference_batch_size, *layout], name="image")),
        "classify": (from_examples, tf.TensorSpec([None], tf.string, "inputs")),
    }


def _traced_once(function: Callable[..., tf.Tensor], *specs: tf.TensorSpec) -> Callable[..., tf.Tensor]:
    """Signatures share the result. A plain `tf.function` would be traced anew while it is saved."""
    return tf.function(function, autograph=False).get_concrete_function(*specs)


def _decode_batch(
    contents: tf.Tensor, raw_shapes: tf.Tensor, settings: Preprocessing, max_pixels: int
) -> tf.Tensor:
    """Files of any sizes to one uint8 batch. An item with a shape is unencoded pixels."""
    decode = decoder(max_pixels)

    def one(item: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
        content, shape = item

        def unencoded() -> tf.Tensor:
            values = require_size(shape[0], shape[1], max_pixels, tf.io.decode_raw(content, tf.uint8))
            return tf.reshape(values, shape)

        pixels = tf.cond(tf.reduce_any(shape > 0), unencoded, lambda: decode(content))
        return fit_to_input(pixels, settings)

    with tf.device("/CPU:0"):  # Header parsing is many tiny steps, which a GPU would only slow.
        return tf.map_fn(
            one,
            (contents, raw_shapes),
            fn_output_signature=tf.TensorSpec(settings.shape, tf.uint8),
            parallel_iterations=_PARALLEL_DECODES,
        )


def _parse_examples(serialised: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Takes the converter's own records too, which store small images unencoded."""
    features = {
        "image/encoded": tf.io.FixedLenFeature([], tf.string),
        "image/format": tf.io.FixedLenFeature([], tf.string, ""),
        **{side: tf.io.FixedLenFeature([], tf.int64, 0) for side in _SIDES},
    }
    parsed = tf.io.parse_example(serialised, features)
    is_raw = tf.cast(tf.equal(parsed["image/format"], "raw"), tf.int64)
    return parsed["image/encoded"], tf.stack([parsed[side] * is_raw for side in _SIDES], 1)


def _checked_pixels(pixels: tf.Tensor, max_pixels: int) -> tf.Tensor:
    _, height, width, channels = tf.unstack(tf.shape(pixels), 4)
    message = "`pixels` must be [N, H, W, C], with 1 to 4 channels last."
    pixels = require((channels >= 1) & (channels <= 4), message, pixels)
    return flatten_alpha(require_size(height, width, max_pixels, pixels))
