"""Converted data sets in the cache folder: the key of each, and how it is written once and checked."""

import contextlib
import hashlib
import json
import logging
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from kerastrain import storage
from kerastrain.errors import InputError
from kerastrain.records.dataset import DataSet, file_sha256
from kerastrain.records.manifest import MANIFEST_NAME

log = logging.getLogger(__name__)

# Raise this when the same source and settings would convert to something else.
CONVERTER_REVISION = 3
# The manifest has the checksums of the other files. Its own is kept beside it.
_CHECKSUM_NAME = ".manifest.sha256"


def listing_key(files: Iterable[Path], settings: dict[str, Any]) -> str:
    """Changes when a setting does, or when a file is added, removed, renamed or written."""
    digest = hashlib.sha256(json.dumps([CONVERTER_REVISION, settings], sort_keys=True).encode())
    for path in files:
        try:
            status = path.stat()
            # The change time also catches tools that restore the modification time.
            state = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        except (OSError, ValueError):
            state = "missing"
        digest.update(f"{path}\0{state}\0".encode("utf-8", "backslashreplace"))
    return digest.hexdigest()[:20]


def data_folder() -> Path:
    return storage.cache_folder() / "data"


def cached(name: str, write: Callable[[Path], object]) -> DataSet:
    """Opens the entry of this name. If it is missing or damaged, `write` first makes it at the given path."""
    if data := find(name):
        return data
    folder = data_folder() / name
    with contextlib.ExitStack() as held:
        try:  # Workers that start together convert once.
            held.enter_context(storage.locked(folder.with_name(f".{name}.lock")))
        except InputError as error:
            raise InputError(f"{error} The variable KERASTRAIN_CACHE names the cache folder.") from error
        if data := find(name):
            return data
        shutil.rmtree(folder, ignore_errors=True)
        write(folder)
        storage.write_bytes(folder / _CHECKSUM_NAME, file_sha256(folder / MANIFEST_NAME).encode())
        return DataSet.open(folder)


def find(name: str) -> DataSet | None:
    """Opens the entry of this name after reading every byte of it, or gives None if it is not whole."""
    folder = data_folder() / name
    storage.hold(folder)
    try:
        if (folder / _CHECKSUM_NAME).read_bytes() != file_sha256(folder / MANIFEST_NAME).encode():
            return None
        data = DataSet.open(folder)
        data.verify()
    except (InputError, OSError) as error:
        log.debug("%s", error)
        return None
    return data
