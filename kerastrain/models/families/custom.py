"""A user's own network: a function, the name of one as package.module:function, or a Keras model."""

import contextlib
import importlib
import inspect
import logging
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from kerastrain.errors import InputError, suggest
from kerastrain.models import layers
from kerastrain.models.graph import is_functional, rewrite, trace, with_fast_layers
from kerastrain.models.network import Network
from kerastrain.runtime import current_folder_importable, import_named

log = logging.getLogger(__name__)

Builder: TypeAlias = Callable[[tuple[int, ...], int], keras.Model] | keras.Model

_SQUASHING = (keras.activations.softmax, keras.activations.sigmoid)
_CONTRACT = "It must take (input_shape, num_classes) and return a keras.Model with one score per class."


def custom(shape: tuple[int, ...], num_classes: int, source: Builder | str) -> Network:
    """Builds the user's network, and makes it give float32 logits."""
    flag = f"--model={source}" if isinstance(source, str) else "The `model` argument"
    with current_folder_importable():
        function = _find(source, flag) if isinstance(source, str) else source
        if not (ready := isinstance(source, keras.Model)):
            _require_builder(function, flag)
        with _blamed_on(f"{flag} failed on images of shape {shape}", "Fix it, or try another --image_size."):
            network = source if ready else function(shape, num_classes)
            if not isinstance(network, keras.Model):
                raise InputError(f"{flag} returned {type(network).__name__}. {_CONTRACT}")
            if len(getattr(network, "inputs", None) or []) > 1:
                raise InputError(
                    f"{flag} has {len(network.inputs)} inputs, and only images can be fed to it."
                )
            probe = np.random.default_rng(0).normal(size=(2, *shape)).astype("float32")
            if isinstance(network, keras.Function):  # it may want its one input in a list or a dict
                probe = keras.tree.pack_sequence_as(network.input, [probe])
            scores = network(probe, training=False)
    shapes = [tuple(part.shape[1:]) for part in keras.tree.flatten(scores)]
    if shapes != [(num_classes,)]:
        raise InputError(
            f"{flag} gives scores of shape {', '.join(map(str, shapes))} for each image, and the data has "
            f"{num_classes} classes. {_CONTRACT}"
        )
    scores = keras.ops.convert_to_numpy(keras.tree.flatten(scores)[0])
    return Network(_as_logits(network, shape, scores, flag))


def _as_logits(network: keras.Model, shape: tuple[int, ...], scores: np.ndarray, flag: str) -> keras.Model:
    images = keras.Input(shape, dtype="float32", name="images")
    squashing = None
    if is_functional(network):
        last = trace(network)[1][-1].operation
        if isinstance(last, keras.layers.Softmax) or (
            type(last) in layers.REPLACEMENTS and getattr(last, "activation", None) in _SQUASHING
        ):
            squashing = last

        def edit(layer: keras.Layer, settings: dict[str, Any]) -> keras.Layer | None:
            if layer is not squashing:
                return None
            if isinstance(layer, keras.layers.Softmax):
                return keras.layers.Identity(name=layer.name)
            settings["activation"] = "linear"
            return None

        graph = rewrite(
            with_fast_layers(network, edit), lambda operation, *a, **k: operation(*a, **k), images
        )
        outputs = graph.outputs[0]
    else:
        outputs = keras.tree.flatten(network(images))[0]

    scores = scores.astype(np.float32)
    if squashing is not None:
        log.info("%s ends in softmax or sigmoid. It is left out, as the loss and export add softmax.", flag)
    elif scores.shape[1] > 1 and scores.min() >= 0 and np.allclose(scores.sum(1), 1, atol=0.01):
        log.warning("%s returns probabilities, so their logarithm is used. Logits would train better.", flag)
        outputs = keras.ops.log(keras.ops.cast(outputs, "float32") + 1e-12)
    elif 0 <= scores.min() <= scores.max() <= 1 and _ends_in_sigmoid(keras.Model(images, outputs)):
        log.warning("%s ends in a sigmoid, so its inverse is used. Logits would train better.", flag)
        outputs = keras.ops.cast(outputs, "float32")
        outputs = keras.ops.log(outputs + 1e-12) - keras.ops.log(1 - outputs + 1e-12)
    if outputs.dtype != "float32":
        outputs = layers.Activation("linear", dtype="float32", name="float32_logits")(outputs)
    return keras.Model(images, outputs)


def _ends_in_sigmoid(network: keras.Model) -> bool:
    """Reads the graph, since a few logits can also lie between 0 and 1."""
    call = tf.function(lambda images: network(images, training=False))
    op = call.get_concrete_function(tf.TensorSpec(network.input_shape)).outputs[0].op
    while op.type in ("Identity", "Cast"):
        op = op.inputs[0].op
    return op.type == "Sigmoid"


def _find(target: str, flag: str) -> Callable[..., Any]:
    module = target.partition(":")[0]
    importlib.invalidate_caches()
    with _blamed_on(f"{flag}: importing {module} failed", "Fix that module."):
        try:
            return import_named("model", target)
        except InputError as error:
            cause = error.__cause__ or error
        if isinstance(cause, ModuleNotFoundError) and f"{module}.".startswith(f"{cause.name}."):
            hint = " Leave out the .py." if module.endswith(".py") else ""
            raise InputError(
                f"{flag}: there is no module {module} in {Path.cwd()} or among the installed packages.{hint} "
                "Run the command from the folder that holds it, or add that folder to PYTHONPATH."
            )
        if isinstance(cause, AttributeError) and module in sys.modules:
            name = target.partition(":")[2]
            raise InputError(f"{flag}: {module} has no {name}.{suggest(cause.name or name, dir(cause.obj))}")
        raise cause


def _require_builder(found: Any, flag: str) -> None:
    try:
        if isinstance(found, keras.Layer):
            raise TypeError("it is a network, not a function that builds one")
        inspect.signature(found).bind((), 0)
    except TypeError as error:
        raise InputError(f"{flag} cannot be called: {error}. {_CONTRACT}") from None


@contextlib.contextmanager
def _blamed_on(what: str, fix: str) -> Iterator[None]:
    """Reports a fault in the user's code as one message, with the last line of theirs that ran."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        libraries = {"keras", "tensorflow", "numpy", "kerastrain", "importlib", "pkgutil"}
        places = [
            f" at {frame.f_code.co_filename}, line {line}"
            for frame, line in traceback.walk_tb(error.__traceback__)
            if frame.f_globals.get("__name__", "").partition(".")[0] not in libraries
            and frame.f_globals is not vars(contextlib)
        ]
        cause = str(error).replace("\x1b[1m", "").replace("\x1b[0m", "").strip()
        raise InputError(f"{what}{''.join(places[-1:])}: {type(error).__name__}: {cause}\n{fix}") from error
