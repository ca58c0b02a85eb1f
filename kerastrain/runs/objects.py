"""Python objects that `train` takes in place of flags, and how a run keeps them.

A run keeps what Keras can rebuild without running stored code. Any other object has to be passed again.
"""

from __future__ import annotations

import collections
import dataclasses
import filecmp
import json
import logging
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from kerastrain import storage
from kerastrain.errors import InputError
from kerastrain.records.manifest import SPLITS
from kerastrain.runs.checkpoints import Checkpoint
from kerastrain.runs.code_digest import code_digest, has_changed
from kerastrain.runs.folder import RunFolder

if TYPE_CHECKING:
    import keras

log = logging.getLogger(__name__)

Builder = Callable[[tuple[int, ...], int], "keras.Model"]
_GIVEN = "object:"  # starts the value of --model for a network that was given as an object


@dataclass(frozen=True)
class Objects:
    model: Any = None
    loss: Any = None
    optimizer: Any = None
    metrics: Any = None
    augment: Any = None
    callbacks: Sequence[keras.callbacks.Callback] = ()  # A run goes on without these.

    def present(self) -> dict[str, Any]:
        return {
            name: value for name, value in vars(self).items() if value is not None and name != "callbacks"
        }

    @property
    def steer(self) -> bool:
        """Whether any object or callback is given. Each needs the training loop."""
        return bool(self.present() or self.callbacks)

    def to_json(self) -> dict[str, Any]:
        """Each object's Keras configuration, or None where it has none. A network has a file of its own."""
        return {name: _configuration(value) for name, value in self.present().items() if name != "model"}

    def digests(self) -> dict[str, str]:
        """Identifies the objects of which a run may not be able to store a configuration."""
        return {name: code_digest(value) for name, value in self.present().items()}

    def require_same(self, folder: RunFolder) -> None:
        """Refuses an object that is not the one with which the run began."""
        record = folder.read_record()
        begun_with = {*record.objects, *["model"] * record.config.model.model.startswith(_GIVEN)}
        for name, value in self.present().items():
            if name not in begun_with:
                raise InputError(
                    f"{folder.path} holds a run that began without {name}=. Drop it, or use a new run_dir."
                )
            if name == "model" and folder.network.exists():
                made = _made(value, record.config.input.preprocessing.shape, len(record.data.classes))
                changed = not _is_copy_of(Checkpoint.read(folder.network), made)
            elif stored := record.objects.get(name):
                changed = _without_names(_configuration(value)) != _without_names(stored)
            else:
                changed = has_changed(value, record.object_digests.get(name, ""))
            if changed:
                raise InputError(
                    f"{folder.path} holds a run that began with another {name}=. Use a new run_dir, or give "
                    "the same one to go on with that run."
                )

    def completed_from(self, folder: RunFolder) -> Objects:
        """These objects, and the others that a run which has begun was given."""
        stored = folder.read_record().objects
        rebuilt = {name: _rebuilt(value) for name, value in stored.items() if name not in self.present()}
        if missing := [name for name, value in rebuilt.items() if value is None]:
            raise _not_stored(folder, missing, "kerastrain.train")
        return dataclasses.replace(self, **rebuilt)


def model_flags(model: Any) -> dict[str, Any]:
    """The flags that stand for a Keras model, with the input that it was built for, or for a function."""
    import keras

    name = type(model).__name__ if isinstance(model, keras.Layer) else getattr(model, "__name__", "function")
    flags: dict[str, Any] = {"model": _GIVEN + re.sub(r"\W+", "", name)}
    shape = list(getattr(model, "input_shape", None) or ())
    if len(shape) == 4 and shape[3] in (1, 3):
        flags["channels"] = shape[3]
        if shape[1] and shape[2]:
            flags["image_size"] = shape[1] if shape[1] == shape[2] else (shape[1], shape[2])
    return flags


def store_arrays(folder: RunFolder, data: Any) -> Path:
    """Keeps the arrays as a source that the run can convert again."""
    with storage.publishing(folder.arrays) as partial:
        save_arrays(data, partial)
        if folder.has_begun() and not (folder.arrays.exists() and filecmp.cmp(partial, folder.arrays, False)):
            raise InputError(f"{folder.path} holds a run that began with other data. Use a new run_dir.")
    return folder.arrays


def save_arrays(data: Any, path: Path) -> None:
    """Writes `(images, labels)`, or such pairs by split, as an .npz file."""
    if not isinstance(data, Mapping):
        nested = isinstance(data, tuple | list) and all(isinstance(part, tuple) for part in data)
        # Two pairs are what `keras.datasets` gives: training and test.
        names = ("train", "test") if nested and len(data) == 2 else ("train", "validation", "test")
        data = dict(zip(names, data, strict=False)) if nested else {"train": data}
    arrays: dict[str, Any] = {}
    for split, pair in data.items():
        if split not in SPLITS or not isinstance(pair, tuple | list) or len(pair) != 2:
            raise InputError(
                "data= takes a path, a converted data set, (images, labels), or a dict of such pairs under "
                f"{', '.join(SPLITS)}."
            )
        try:
            labels = np.asarray(pair[1])
            arrays[f"x_{split}"] = np.asarray(pair[0])
            arrays[f"y_{split}"] = np.asarray(labels.tolist())  # Pandas holds text as objects.
        except ValueError as error:
            raise InputError(
                f"data=: the {split} images differ in size. Resize them, or give files."
            ) from error
    np.savez(path, **arrays)


def builder_for(folder: RunFolder, flag: str, model: Any) -> Builder | None:
    """Rebuilds a run's network from its stored copy, else from `model`. None if --model names it."""
    if not flag.startswith(_GIVEN):
        if model is not None:
            raise InputError(
                f"{folder.path} was trained with --model={flag}, so it takes no model=. Drop it."
            )
        return None

    def build(shape: tuple[int, ...], num_classes: int) -> keras.Model:
        if folder.network.exists() and (copy := _from_copy(Checkpoint.read(folder.network))) is not None:
            return copy
        if model is None:
            raise _not_stored(folder, ["model"], "kerastrain.train, load, evaluate, predict or export")
        return _made(model, shape, num_classes)

    return build


def first_builder(model: Any, copy_path: Path | None) -> Builder:
    """Builds a new run's network. Where Keras can, that is a copy, which is also written to `copy_path`."""

    def build(shape: tuple[int, ...], num_classes: int) -> keras.Model:
        made = _made(model, shape, num_classes)
        copy = _copy_of(made)
        if copy is None:
            log.warning(
                "The run cannot keep a copy of model=, since Keras cannot rebuild it from its configuration. "
                "Pass it again to resume, evaluate or load the run. Its exports need nothing."
            )
        if copy_path is not None:
            storage.remove(copy_path)
            if copy is not None:
                copy.write(copy_path)
        return made if copy is None else _from_copy(copy)

    return build


def _made(model: Any, shape: tuple[int, ...], num_classes: int) -> keras.Model:
    import keras

    return model if isinstance(model, keras.Layer) else model(shape, num_classes)


def _copy_of(model: keras.Model) -> Checkpoint | None:
    """The layers and the weights, in a form that is rebuilt at any precision."""
    configuration = _configuration(model)
    if configuration is None or not getattr(_rebuilt(configuration), "built", False):
        return None
    # The usual policy is dropped, so that --precision sets it. A layer that differs does so on purpose.
    layers = [entry for entry in _dictionaries(configuration) if isinstance(entry.get("dtype"), dict)]
    policies = collections.Counter(layer["dtype"]["config"]["name"] for layer in layers)
    for layer in layers:
        if layer["dtype"]["config"]["name"] == policies.most_common(1)[0][0]:
            del layer["dtype"]
    return Checkpoint(
        {f"{index:06d}": array for index, array in enumerate(model.get_weights())}, configuration
    )


def _is_copy_of(copy: Checkpoint, model: keras.Model) -> bool:
    """Whether the layers are the same, and so are the weights, apart from their random initial values.

    Weights that start constant, such as biases, tell a model that was trained elsewhere from a new one.
    """
    other = _copy_of(model)
    if other is None or _without_names(other.state) != _without_names(copy.state):
        return False
    fresh = zip(sorted(copy.arrays), _rebuilt(copy.state).get_weights(), strict=True)
    constant = [name for name, array in fresh if array.size > 1 and not np.ptp(array)]
    return all(np.array_equal(copy.arrays[name], other.arrays[name]) for name in constant)


def _from_copy(copy: Checkpoint) -> keras.Model | None:
    if (model := _rebuilt(copy.state)) is not None:
        model.set_weights([copy.arrays[name] for name in sorted(copy.arrays)])
    return model


def _configuration(value: Any) -> Any:
    import keras

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Keras warns of a lambda, which is then not kept.
            configuration = json.loads(json.dumps(keras.saving.serialize_keras_object(value)))
    except (TypeError, ValueError, NotImplementedError):
        return None
    for entry in list(_dictionaries(configuration)):
        entry.pop("compile_config", None)
        entry.pop("shared_object_id", None)
    return None if _rebuilt(configuration) is None else configuration


def _rebuilt(configuration: Any) -> Any:
    import keras

    try:
        return keras.saving.deserialize_keras_object(json.loads(json.dumps(configuration)), safe_mode=True)
    except Exception as error:  # Keras raises many types for a class or function that it cannot find.
        log.debug("%s", error)
        return None


def _without_names(configuration: Any) -> Any:
    """Numbers the names, which Keras makes anew in each process, and drops the shapes that it has seen."""
    configuration = json.loads(json.dumps(configuration))
    names: dict[str, int] = {}
    for entry in list(_dictionaries(configuration)):
        if "inbound_nodes" in entry:
            names.setdefault(entry["name"], len(names))
        for key in ("name", "build_config", "build_input_shape"):
            entry.pop(key, None)
    # A functional network refers to a layer's output as [name, call, output].
    return re.sub(
        r'\["([^"]*)"(?=, \d+, \d+\])', lambda match: f"[{names.get(match[1])}", json.dumps(configuration)
    )


def _dictionaries(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
    for child in tree.values() if isinstance(tree, Mapping) else tree if isinstance(tree, list) else ():
        yield from _dictionaries(child)


def _not_stored(folder: RunFolder, names: list[str], functions: str) -> InputError:
    arguments = " and ".join(f"{name}=" for name in names)
    return InputError(
        f"{folder.path} needs the {arguments} that it was given in Python, which a run cannot store. "
        f"Pass {arguments} to {functions} again."
    )
