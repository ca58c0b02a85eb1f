"""The folders of numbered versions: the one that TensorFlow Serving watches, and one for each model file."""

import contextlib
import logging
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from kerastrain import storage
from kerastrain.config.serving import FILE_FORMATS, SAVED_MODEL
from kerastrain.errors import InputError

log = logging.getLogger(__name__)

WITHDRAWN = ".withdrawn"  # Serving passes over a version with this ending, and its number stays taken.
_LOCK_NAME = ".export.lock"
_MODEL_FILES = {SAVED_MODEL: "saved_model.pb"} | {name: x.file_name for name, x in FILE_FORMATS.items()}
# Serving takes any child with such a name for a version, whatever it holds; 007 is 7.
_VERSION_NAME = re.compile(r"\s*[+-]?\d+\s*", re.ASCII)


class VersionTaken(InputError):
    """--model_version names a version that exists."""


def folder_of(base: Path, format_name: str) -> Path:
    """Returns the folder of a format's versions. A model file has its own, or Serving would load them."""
    return base if format_name == SAVED_MODEL else base / format_name


def list_versions(folder: Path, ending: str = "") -> dict[int, Path]:
    names = {
        name.removesuffix(ending): folder / name for name in storage.names(folder) if name.endswith(ending)
    }
    return {int(name): child for name, child in names.items() if _VERSION_NAME.fullmatch(name)}


def taken_versions(folders: Iterable[Path]) -> dict[int, Path]:
    listed = (list_versions(folder, ending) for folder in folders for ending in (WITHDRAWN, ""))
    return {number: path for found in listed for number, path in found.items()}


def format_of(version: Path) -> str | None:
    """Returns the format of the model in this folder, if it holds one."""
    return next((name for name, file in _MODEL_FILES.items() if storage.exists(version / file)), None)


def is_complete(version: Path) -> bool:
    """Fetches the version, and tells whether it holds a whole model."""
    storage.fetch(version)
    if format_of(version) != SAVED_MODEL:
        return format_of(version) is not None
    return all(any((version / "variables").glob(f"variables.{end}")) for end in ("index", "data-*"))


def unused_version(folders: Iterable[Path], wanted: int | None) -> int:
    """Returns a number that is free in all the folders, so that the formats of one export share it."""
    versions = taken_versions(folders)
    following = max([0, *versions]) + 1
    if wanted in versions:
        raise VersionTaken(
            f"--model_version={wanted}: {versions[wanted]} exists, and a version is never overwritten. "
            f"Export with --model_version={following}, or without the flag."
        )
    if wanted is not None and wanted < following:
        log.warning(
            "Serving loads the highest version by default, which is %d, not %d.", following - 1, wanted
        )
    return wanted or following


def require_usable(base: Path) -> None:
    """Refuses a place that cannot take a new version."""
    storage.require_writable("export_dir", base)
    if format_of(base):
        raise InputError(f"--export_dir: {base} is itself a version. Name the folder above it.")
    if base.name in FILE_FORMATS and any(
        storage.exists(version / _MODEL_FILES[base.name]) for version in list_versions(base).values()
    ):
        raise InputError(f"--export_dir: {base} holds one format's versions. Name the folder above it.")


@contextlib.contextmanager
def locked(base: Path) -> Iterator[None]:
    """Lets one export at a time into `base`, and clears what a killed one left."""
    require_usable(base)
    with storage.locked(base / _LOCK_NAME, lambda: log.info("Waiting for another export into %s.", base)):
        # Only half-written models: the folder may be shared with other writers.
        partial = f"{storage.PARTIAL_PREFIX}*"
        files = (f"{name}/{partial}/{x.file_name}" for name, x in FILE_FORMATS.items())
        for left in [path for pattern in (f"{partial}/variables", *files) for path in base.glob(pattern)]:
            shutil.rmtree(left.parent, ignore_errors=True)
        yield
