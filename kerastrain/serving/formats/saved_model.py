"""The SavedModel: writing it, and loading it back."""

from pathlib import Path
from typing import Any

import tensorflow as tf
from google.protobuf.message import DecodeError

from kerastrain.config.serving import ServingConfig
from kerastrain.errors import InputError
from kerastrain.inference.predictor import Predictor
from kerastrain.runs import upgrade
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
    return description.predictor(
        upgrade.export_forward(module, description.signatures, description.task), path
    )
