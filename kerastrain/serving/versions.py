"""The folder of numbered versions that TensorFlow Serving watches."""

import contextlib
import logging
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from kerastrain import storage
from kerastrain.errors import InputError

log = logging.getLogger(__name__)

_LOCK_NAME = ".export.lock"
# Serving takes any child with such a name for a version, whatever it holds; 007 is 7.
_VERSION_NAME = re.compile(r"\s*[+-]?\d+\s*", re.ASCII)


def list_versions(base: Path) -> dict[int, Path]:
    return {int(child.name): child for child in base.iterdir() if _VERSION_NAME.fullmatch(child.name)}


def is_version(folder: Path) -> bool:
    return (folder / "saved_model.pb").is_file()


def is_complete(version: Path) -> bool:
    variables = version / "variables"
    return is_version(version) and all(any(variables.glob(f"variables.{end}")) for end in ("index", "data-*"))


def unused_version(base: Path, wanted: int | None) -> int:
    versions = list_versions(base)
    following = max([0, *versions]) + 1
    if wanted in versions:
        raise InputError(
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
    if is_version(base):
        raise InputError(f"--export_dir: {base} is itself a version. Name the folder above it.")


@contextlib.contextmanager
def locked(base: Path) -> Iterator[None]:
    """Lets one export at a time into `base`, and clears what a killed one left."""
    require_usable(base)
    with storage.locked(base / _LOCK_NAME, lambda: log.info("Waiting for another export into %s.", base)):
        # Only half-written models: the folder may be shared with other writers.
        for variables in list(base.glob(f"{storage.PARTIAL_PREFIX}*/variables")):
            shutil.rmtree(variables.parent, ignore_errors=True)
        yield
