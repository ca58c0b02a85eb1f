"""Durable writes: under a temporary name, synced, then renamed."""

import contextlib
import errno
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kerastrain.errors import InputError, KerastrainError

PARTIAL_PREFIX = ".partial-"


@contextlib.contextmanager
def explain_write_errors(path: Path) -> Iterator[None]:
    """Turns a full disk or an unwritable place into a message about `path`."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise KerastrainError(
                f"Cannot write {path}: the disk is full ({error.strerror}). "
                "What was saved earlier is intact. Free some space and repeat the command."
            ) from error
        if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EISDIR, errno.EEXIST):
            raise InputError(f"Cannot write {path}: {error.strerror}. Choose another place.") from error
        raise


@contextlib.contextmanager
def publishing(path: Path) -> Iterator[Path]:
    """Yields an unused sibling name; the file or folder made there becomes `path` on success.

    A file replaces an older file. A folder replaces only an empty folder.
    """
    partial = path.with_name(f"{PARTIAL_PREFIX}{uuid.uuid4().hex[:12]}{path.suffix}")
    try:
        with explain_write_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield partial
            for written in [*partial.rglob("*"), partial]:
                sync(written)
            partial.replace(path)
            sync(path.parent)
    finally:
        _remove(partial)


def write_bytes(path: Path, content: bytes) -> None:
    with publishing(path) as partial:
        partial.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode("utf-8", "surrogateescape"))


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def remove_partials(folder: Path) -> None:
    """Clears what a killed writer left. The caller must be the folder's only writer."""
    for partial in folder.glob(f"{PARTIAL_PREFIX}*"):
        _remove(partial)


def sync(path: Path) -> None:
    if os.name == "nt" and path.is_dir():  # Windows cannot open a folder.
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
