"""Durable writes and locks. A file is written under a temporary name, synced, then renamed."""

import contextlib
import errno
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import filelock

from kerastrain.errors import InputError, KerastrainError, newer_format

PARTIAL_PREFIX = ".partial-"
Parsed = TypeVar("Parsed")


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


def require_writable(flag: str, folder: Path) -> None:
    """Refuses, before any work is done, an output folder that could not be made or written to."""
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not os.path.isdir(nearest):  # noqa: PTH112 (it never raises)
        cause = "is a file" if os.path.exists(nearest) else "is a broken link"  # noqa: PTH110
        raise InputError(f"--{flag}: {nearest} {cause}. Name a folder, or a place where one can be made.")
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(
            f"--{flag}: cannot write in {nearest}: {error.strerror}. Choose another place."
        ) from error


@contextlib.contextmanager
def locked(path: Path, when_busy: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Holds the lock file `path`, which the system frees when a process dies.

    If another process holds it, this calls `when_busy`, which may raise, and then waits.
    """
    lock = filelock.FileLock(path)
    with explain_write_errors(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=0)
        except filelock.Timeout:
            when_busy()
            lock.acquire()
    try:
        yield
    finally:
        lock.release()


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


def read_versioned(path: Path, known: int, parse: Callable[[dict[str, Any]], Parsed], fix: str) -> Parsed:
    """Parses a JSON file of ours whose `format_version` is at most `known`. `fix` is advice for damage."""
    try:
        fields = json.loads(path.read_text("utf-8", "surrogateescape"))
        version = int(fields["format_version"])
        if version <= known:
            return parse(fields)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error}). {fix}") from error
    raise newer_format(path, version, known)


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
