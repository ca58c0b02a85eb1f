"""Durable writes and locks, and the only code that sees a URL.

The rest of the package works on local paths. A place in an object store is known to it by the path of its
copy in the cache (see `mirror`): `fetch` brings that copy up to date, and what is written there with these
functions is uploaded. Every function here takes an ordinary path too.
"""

import contextlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from kerastrain.errors import InputError, newer_format
from kerastrain.storage import disk, mirror, store
from kerastrain.storage.disk import (
    DISK_FULL,
    PARTIAL_PREFIX,
    cache_folder,
    explain_write_errors,
    remove_partials,
    sync,
)
from kerastrain.storage.store import is_remote, local_place, with_urls

__all__ = [
    "DISK_FULL",
    "PARTIAL_PREFIX",
    "cache_folder",
    "exists",
    "explain_write_errors",
    "fetch",
    "is_remote",
    "local_place",
    "locked",
    "names",
    "publishing",
    "read_versioned",
    "remove",
    "remove_partials",
    "require_writable",
    "sync",
    "with_urls",
    "write_bytes",
    "write_json",
    "write_text",
]

Parsed = TypeVar("Parsed")


def fetch(path: Path) -> bool:
    """Returns whether anything whole is at `path`, after bringing a store's copy up to date."""
    return mirror.fetch(path) if is_remote(path) else path.exists()


def exists(path: Path) -> bool:
    """Downloads nothing."""
    return store.kind(path) is not None if is_remote(path) else path.exists()


def names(folder: Path) -> list[str]:
    """Returns the names of what is in a folder, or none if it is missing. Downloads nothing."""
    if is_remote(folder):
        inside = (file for file in mirror.whole_objects(folder) if file != folder)
        return sorted({file.relative_to(folder).parts[0] for file in inside})
    return sorted(entry.name for entry in folder.iterdir()) if folder.is_dir() else []


def require_writable(flag: str, folder: Path) -> None:
    """Refuses, before any work is done, an output folder that could not be made or written to."""
    if is_remote(folder):
        if store.kind(folder) == "file":
            raise InputError(
                f"--{flag}: {folder} is a file. Name a folder, or a place where one can be made."
            )
        probe = folder / disk.partial_name()
        store.write(probe, b"")
        store.delete(probe)
    disk.require_writable(flag, folder)


@contextlib.contextmanager
def locked(
    path: Path, when_busy: Callable[[], None] = lambda: None, *, keep_unsent: bool = False
) -> Iterator[None]:
    """Makes this process the only writer of the folder that holds the lock file `path`.

    If another process is writing there, this calls `when_busy`, which may raise, and then waits. All that
    changes in a store's folder is uploaded by the end. Files that an earlier command on this machine could
    not upload are dropped, unless `keep_unsent` says that the caller goes on from them.
    """
    with disk.locked(path, when_busy), contextlib.ExitStack() as stack:
        if is_remote(path):
            stack.enter_context(mirror.writing(path.parent, when_busy, keep_unsent))
        yield


@contextlib.contextmanager
def publishing(path: Path) -> Iterator[Path]:
    """Yields an unused sibling name; the file or folder made there becomes `path` on success.

    A file replaces an older file. A folder replaces only an empty folder.
    """
    with disk.publishing(path) as partial:
        yield partial
    if is_remote(path):
        mirror.send(path)


def remove(path: Path) -> None:
    """Deletes a file or folder if it is there. Deleting a copy in any other way leaves the store as it is."""
    if is_remote(path):
        mirror.remove(path)
    disk.remove(path)


def write_bytes(path: Path, content: bytes) -> None:
    with publishing(path) as partial:
        partial.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    """Writes UTF-8. Places in a store are written as URLs, so that the file holds on any machine."""
    write_bytes(path, with_urls(text).encode("utf-8", "surrogateescape"))


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def read_versioned(path: Path, known: int, parse: Callable[[dict[str, Any]], Parsed], fix: str) -> Parsed:
    """Parses a JSON file of ours whose `format_version` is at most `known`. `fix` is advice for damage."""
    try:
        fields = json.loads(path.read_text("utf-8", "surrogateescape"), object_hook=_with_paths)
        version = int(fields["format_version"])
        if version <= known:
            return parse(fields)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error}). {fix}") from error
    raise newer_format(path, version, known)


def _with_paths(fields: dict[str, Any]) -> dict[str, Any]:
    return fields | {name: store.with_path(text) for name, text in fields.items() if isinstance(text, str)}
