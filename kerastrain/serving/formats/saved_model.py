"""The SavedModel: writing it, and loading it back."""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from kerastrain.config.serving import ServingConfig
from kerastrain.errors import InputError
from kerastrain.inference.predictor import Outputs, Predictor
from kerastrain.serving import saved_graph
from kerastrain.serving.description import Description
from kerastrain.serving.paths import plain_path
from kerastrain.serving.signatures import trace_signatures


def write_saved_model(predictor: Predictor, config: ServingConfig, folder: Path) -> None:
    module = holding_weights(predictor.forward)
    module.forward = predictor.forward
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, str(folder), trace_signatures(predictor, config), options)
    saved_graph.amend_for_server(folder)


def holding_weights(function: Any) -> tf.Module:
    """Tracks only the variables that a concrete function reads. Keras's wrappers would store each twice."""
    # `variables` comes from a set, so they are put in the order in which the graph first reads them.
    order = {id(handle): index for index, handle in enumerate(function.captured_inputs)}
    module = tf.Module()
    module.weights = sorted(function.variables, key=lambda variable: order[id(variable.handle)])
    return module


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
        return description.task.decision.outputs(_through_inference(module, description, np.asarray(images)))

    return description.predictor(forward, path)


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
