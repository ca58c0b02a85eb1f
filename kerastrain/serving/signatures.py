"""The SavedModel's signatures. Each checks its own input, since the server enforces no shape."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from kerastrain.config.serving import ServingConfig
from kerastrain.inference.predictor import Outputs, Predictor
from kerastrain.pipeline.preprocess import fit_to_input, normalise
from kerastrain.records.example import KEYS
from kerastrain.serving.decoding.binary import require, require_size
from kerastrain.serving.decoding.files import decoder, flatten_alpha

WRONG_SHAPE = "must have the shape"
# Bounds the full-size images that one request holds in memory.
_PARALLEL_DECODES = 8
_PARALLEL_BATCHES = 4
_SIDES = (KEYS["height"], KEYS["width"], KEYS["channels"])


def input_specs(predictor: Predictor, config: ServingConfig) -> dict[str, tf.TensorSpec]:
    """Returns the one input of each signature that this model has."""
    settings = predictor.preprocessing
    layout = (settings.channels, *settings.size) if config.inference_channels_first else settings.shape
    specs = {
        "serving_default": tf.TensorSpec([None], tf.string, "image_bytes"),
        "pixels": tf.TensorSpec([None] * 4, tf.uint8, "pixels"),
        "inference": tf.TensorSpec([config.inference_batch_size, *layout], name="image"),
    }
    if predictor.task.decision.classifies:
        specs["classify"] = tf.TensorSpec([None], tf.string, "inputs")
    return specs


def trace_signatures(predictor: Predictor, config: ServingConfig) -> dict[str, Any]:
    """Returns the concrete function of each signature."""
    settings, max_pixels, task = predictor.preprocessing, config.serving_max_pixels, predictor.task
    prepare = _traced_once(
        lambda contents, shapes: normalise(
            _never_empty(_decode_batch(contents, shapes, predictor, max_pixels)), settings
        ),
        tf.TensorSpec([None], tf.string),
        tf.TensorSpec([None, 3], tf.int64),
    )

    batched = _batching(predictor.forward)  # Any wrapper would be another copy for the server to optimise.

    def answer(images: tf.Tensor) -> Outputs:
        return predictor.answers_of(batched(images), tf.gather)

    def from_files(image_bytes: tf.Tensor) -> Outputs:
        return answer(prepare(image_bytes, tf.zeros([tf.size(image_bytes), 3], tf.int64)))

    def from_pixels(pixels: tf.Tensor) -> Outputs:
        return answer(normalise(fit_to_input(_checked_pixels(pixels, max_pixels), settings), settings))

    def from_normalised(image: tf.Tensor) -> Outputs:
        channels_last = tf.transpose(image, [0, 2, 3, 1]) if config.inference_channels_first else image
        return {"output": predictor.forward(_never_empty(channels_last))[task.decision.served[0]]}

    def from_examples(inputs: tf.Tensor) -> Outputs:
        scores = answer(prepare(*_parse_examples(inputs)))[task.decision.served[0]]
        return {"classes": tf.tile([task.decision.served_names], [tf.shape(scores)[0], 1]), "scores": scores}

    functions = {
        "serving_default": (from_files, "[N]: a list of image files, even for one"),
        "pixels": (from_pixels, "[N, H, W, C]: a list of images, even for one"),
        "inference": (from_normalised, None),
        "classify": (from_examples, "[N]: a list of serialised Examples, even for one"),
    }
    return {name: _guarded(*functions[name], spec) for name, spec in input_specs(predictor, config).items()}


def _guarded(function: Callable[[tf.Tensor], Outputs], wanted: str | None, spec: tf.TensorSpec) -> Any:
    """Traces `function` behind a check of its input's shape, which `wanted` may put in words."""
    # The batch stays open even where the signature fixes it, since the network takes any.
    sides = [None, *spec.shape[1:]]
    wanted = wanted or f"[{', '.join(str(side or 'N') for side in sides)}]"

    def guarded(values: tf.Tensor) -> Outputs:
        shape = tf.raw_ops.Shape(input=values)  # `tf.shape` would take the declared shape on trust.
        padded = tf.concat([shape, [-1] * (len(sides) + 1)], 0)[: len(sides) + 1]
        least, most = [side or 0 for side in sides], [side or tf.int32.max for side in sides]
        fits = tf.reduce_all((padded >= [*least, -1]) & (padded <= [*most, -1]))
        template = f"`{spec.name}` {WRONG_SHAPE} {wanted}. The request's has the shape {{}}."
        outputs = function(require(fits, tf.strings.format(template, [shape]), values))
        return {key: output[: padded[0]] for key, output in outputs.items()}

    return _traced_once(guarded, spec)


def _batching(function: Any) -> Callable[[tf.Tensor], Outputs]:
    """Runs a concrete function once for all the requests that are waiting for it.

    Each has been checked and decoded by then, so none can fail another. A request never waits for company.
    """
    outputs = function.structured_outputs

    def batched(images: tf.Tensor) -> Outputs:
        answers = tf.raw_ops.BatchFunction(
            in_tensors=[images],
            captured_tensors=function.captured_inputs,
            f=function,
            num_batch_threads=_PARALLEL_BATCHES,
            max_batch_size=tf.int32.max,  # A larger request would be refused.
            batch_timeout_micros=0,
            shared_name="network",
            Tout=[output.dtype for output in tf.nest.flatten(outputs)],
        )
        shaped = map(tf.ensure_shape, answers, (output.shape for output in tf.nest.flatten(outputs)))
        return tf.nest.pack_sequence_as(outputs, list(shaped))

    return batched


def _never_empty(images: tf.Tensor) -> tf.Tensor:
    """Adds a blank image to an empty batch, which some kernels fail on. `_guarded` drops its answer."""
    missing = tf.maximum(1 - tf.raw_ops.Shape(input=images)[0], 0)
    padded = tf.pad(images, [[0, missing], [0, 0], [0, 0], [0, 0]])
    return tf.ensure_shape(padded, [None, *images.shape[1:]])


def _traced_once(function: Callable[..., Any], *specs: tf.TensorSpec) -> Callable[..., Any]:
    """Returns a concrete function. A plain `tf.function` would be traced anew while it is saved."""
    return tf.function(function, autograph=False).get_concrete_function(*specs)


def _decode_batch(
    contents: tf.Tensor, raw_shapes: tf.Tensor, predictor: Predictor, max_pixels: int
) -> tf.Tensor:
    """Decodes files of any sizes to one uint8 batch. An item with a shape is unencoded pixels."""
    settings, decode = predictor.preprocessing, decoder(max_pixels, predictor.pixel_range)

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
    return flatten_alpha(_never_empty(require_size(height, width, max_pixels, pixels)))
