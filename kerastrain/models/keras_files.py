"""Reads the arrays in .keras and .weights.h5 files. Nothing in them is deserialised, so no code runs."""

from __future__ import annotations

import contextlib
import io
import json
import posixpath
import re
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py
import numpy as np

from kerastrain.config.model import MODELS
from kerastrain.errors import InputError
from kerastrain.models.transfer import names_to_load, shapes

if TYPE_CHECKING:
    import keras

    from kerastrain.models.network import Network

_NOT_THE_NETWORK = re.compile(r"(^|/)\w*(optimizer|metrics|tracker)/")
_INPUT_SCALING = re.compile(r"normalization(_\d+)?/vars/")


def read_settings(path: Path, source: str) -> dict[str, Any]:
    """Reads the model and input size that a .keras file names. A .weights.h5 file names nothing."""
    with _reading(path, source):
        if not zipfile.is_zipfile(path):
            h5py.File(path, "r").close()
            return {}
        with zipfile.ZipFile(path) as archive:
            saved = json.loads(archive.read("config.json"))
    try:
        name = saved["config"]["name"]
        _, height, width, channels = saved["config"]["layers"][0]["config"]["batch_shape"]
        # keras.applications spells them mobilenetv2_1.00_224, efficientnetv2-b0, MobileNetV3Small.
        squeezed = re.sub(r"_1\.00_\w+|[-_]", "", name).lower()
    except (LookupError, TypeError, ValueError):
        return {}
    settings: dict[str, Any] = {"channels": channels} if channels in (1, 3) else {}
    if height is not None and height == width:
        settings["image_size"] = height
    for facts in MODELS.values():
        if facts.name.replace("_", "") == squeezed:
            settings["model"] = facts.name
            if facts.mean and facts.std and len(facts.mean) in (1, channels):
                settings.update(mean=facts.mean, std=facts.std)
    return settings


def load(network: Network, path: Path, source: str) -> bool:
    """Loads the file's arrays. Returns whether the head was left fresh."""
    model = network.model
    with _reading(path, source), _open_weights(path) as file:
        offered = {name: dataset[()] for name, dataset in _datasets(file).items()}
    if not offered:
        raise InputError(
            f"--pretrained={source} is not a Keras 3 weights file. If it is an older .h5 file, load it in "
            "Keras and save it again with model.save_weights('name.weights.h5')."
        )
    # Keras alone knows which key belongs to which variable. So it writes the network's own file, which
    # gets the new values and is read back.
    with tempfile.TemporaryDirectory() as folder:
        own_path = Path(folder) / "own.weights.h5"
        model.save_weights(own_path)
        with h5py.File(own_path, "r+") as own:
            wanted = _datasets(own)
            # keras.applications scales the input in a layer, and the adapter leaves that to preprocessing.
            offered = {k: v for k, v in offered.items() if k in wanted or not _INPUT_SCALING.match(k)}
            head = _names_of(network.head_layer, wanted)
            names = names_to_load(shapes(wanted), shapes(offered), head, source, model.name)
            for name in names:
                wanted[name][()] = offered[name]
        model.load_weights(own_path)
    return len(names) < len(wanted)


def _open_weights(path: Path) -> h5py.File:
    if not zipfile.is_zipfile(path):
        return h5py.File(path, "r")
    with zipfile.ZipFile(path) as archive:
        return h5py.File(io.BytesIO(archive.read("model.weights.h5")), "r")


def _datasets(file: h5py.File) -> dict[str, h5py.Dataset]:
    """Finds the network's arrays. Names start at the group that holds them all, so wrappers do not count."""
    found = {}

    def visit(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and "vars/" in name and not _NOT_THE_NETWORK.search(name):
            if item.external or item.is_virtual:
                raise ValueError(f"{name} points to another file")
            found[name] = item

    file.visititems(visit)
    root = posixpath.commonpath([posixpath.dirname(name) for name in found]) if found else ""
    return {name.removeprefix(f"{root}/"): item for name, item in found.items()}


def _names_of(layer: keras.Layer | None, datasets: dict[str, h5py.Dataset]) -> list[str]:
    """Finds a layer's arrays in the network's own file, by the values of its first weight."""
    if layer is None:
        return []
    kernel = np.asarray(layer.weights[0])
    groups = [
        posixpath.dirname(name)
        for name, dataset in datasets.items()
        if dataset.shape == kernel.shape and np.array_equal(dataset[()], kernel)
    ]
    return [name for name in datasets if posixpath.dirname(name) in groups[-1:]]


@contextlib.contextmanager
def _reading(path: Path, source: str) -> Iterator[None]:
    try:
        yield
    except (OSError, KeyError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"--pretrained={source}: {path.name} is damaged, or is not a Keras file ({error}). "
            "Give a complete .keras or .weights.h5 file."
        ) from error
