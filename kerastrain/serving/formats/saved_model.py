"""The SavedModel with its four signatures: writing it, and loading it back."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from kerastrain.config.pipeline import Preprocessing
from kerastrain.config.serving import ServingConfig
from kerastrain.errors import InputError
from kerastrain.inference.predictor import Outputs, Predictor
from kerastrain.pipeline.preprocess import fit_to_input, normalise
from kerastrain.records.example import KEYS
from kerastrain.serving import saved_graph
from kerastrain.serving.decoding.binary import require, require_size
from kerastrain.serving.decoding.files import decoder, flatten_alpha
from kerastrain.serving.description import Description
from kerastrain.serving.paths import plain_path

# Bounds the full-size images that one request holds in memory.
_PARALLEL_DECODES = 8
_SIDES = (KEYS["height"], KEYS["width"], KEYS["channels"])


def write_saved_model(predictor: Predictor, config: ServingConfig, folder: Path) -> None:
    # Only the variables that the graph reads are tracked. Keras's wrappers would store each one twice.
    module = tf.Module()
    module.forward, module.weights = predictor.forward, list(predictor.forward.variables)
    signatures = {
        name: _traced_once(function, spec)
        for name, (function, spec) in _signatures(predictor, config).items()
    }
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, str(folder), signatures, options)
    saved_graph.remove_xla_demands(folder)


def open_saved_model(path: Path) -> Predictor:
    """Loads a version folder back into Python."""
    description = Description.read(path)
    try:
        with plain_path(path) as plain:
            module = tf.saved_model.load(str(plain))
    except (OSError, ValueError, DecodeError, tf.errors.OpError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"{path} is damaged ({cause}). Export the run again.") from error

    def forward(images: tf.Tensor) -> Outputs:
        if hasattr(module, "forward"):
            return module.forward(images)
        return description.task.outputs(_through_inference(module, description, np.asarray(images)))

    provenance = description.provenance | {"export_dir": str(path.resolve())}
    return Predictor(forward, description.preprocessing, description.task, provenance)


def _through_inference(module: Any, description: Description, images: np.ndarray) -> tf.Tensor:
    """Logits from an export of release 0.1, which holds nothing but its signatures."""
    if description.signatures["inference_channels_first"]:
        images = images.transpose(0, 3, 1, 2)
    count, size = len(images), description.signatures["inference_batch_size"] or len(images)
    images = np.concatenate([images, np.zeros((-count % size, *images.shape[1:]), np.float32)])
    infer = module.signatures["inference"]
    pieces = [infer(image=tf.constant(piece))["output"] for piece in np.split(images, len(images) // size)]
    # A probability can underflow to zero, which has no logarithm.
    return tf.math.log(np.maximum(np.concatenate(pieces)[:count], np.finfo(np.float32).tiny))


def _signatures(
    predictor: Predictor, config: ServingConfig
) -> dict[str, tuple[Callable[[tf.Tensor], Outputs], tf.TensorSpec]]:
    settings, max_pixels, answer = predictor.preprocessing, config.serving_max_pixels, predictor.answer
    prepare = _traced_once(
        lambda contents, shapes: normalise(_decode_batch(contents, shapes, settings, max_pixels), settings),
        tf.TensorSpec([None], tf.string),
        tf.TensorSpec([None, 3], tf.int64),
    )

    def from_files(image_bytes: tf.Tensor) -> Outputs:
        return answer(prepare(image_bytes, tf.zeros([tf.size(image_bytes), 3], tf.int64)))

    def from_pixels(pixels: tf.Tensor) -> Outputs:
        return answer(normalise(fit_to_input(_checked_pixels(pixels, max_pixels), settings), settings))

    def from_normalised(image: tf.Tensor) -> Outputs:
        channels_last = tf.transpose(image, [0, 2, 3, 1]) if config.inference_channels_first else image
        return {"output": predictor.forward(channels_last)["probabilities"]}

    def from_examples(inputs: tf.Tensor) -> Outputs:
        scores = predictor.forward(prepare(*_parse_examples(inputs)))["probabilities"]
        return {"classes": tf.tile([predictor.task.served_names], [tf.shape(scores)[0], 1]), "scores": scores}

    layout = (settings.channels, *settings.size) if config.inference_channels_first else settings.shape
    return {
        "serving_default": (from_files, tf.TensorSpec([None], tf.string, "image_bytes")),
        "pixels": (from_pixels, tf.TensorSpec([None] * 4, tf.uint8, "pixels")),
        "inference": (from_normalised, tf.TensorSpec([config.inference_batch_size, *layout], name="image")),
        "classify": (from_examples, tf.TensorSpec([None], tf.string, "inputs")),
    }


def _traced_once(function: Callable[..., Any], *specs: tf.TensorSpec) -> Callable[..., Any]:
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
        KEYS["encoded"]: tf.io.FixedLenFeature([], tf.string),
        KEYS["format"]: tf.io.FixedLenFeature([], tf.string, ""),
        **{side: tf.io.FixedLenFeature([], tf.int64, 0) for side in _SIDES},
    }
    parsed = tf.io.parse_example(serialised, features)
    is_raw = tf.cast(tf.equal(parsed[KEYS["format"]], "raw"), tf.int64)
    return parsed[KEYS["encoded"]], tf.stack([parsed[side] * is_raw for side in _SIDES], 1)


def _checked_pixels(pixels: tf.Tensor, max_pixels: int) -> tf.Tensor:
    _, height, width, channels = tf.unstack(tf.shape(pixels), 4)
    message = "`pixels` must be [N, H, W, C], with 1 to 4 channels last."
    pixels = require((channels >= 1) & (channels <= 4), message, pixels)
    return flatten_alpha(require_size(height, width, max_pixels, pixels))
