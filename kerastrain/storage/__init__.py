"""Durable writes and locks, and the only code that knows of object stores.

The rest of the package works on paths. A `Location` is a path that may be the copy of a place in a store.
A command pulls on entry: `require_path` and `fetch` bring the copy up to date. It pushes on commit: what is
written with `publishing`, or under `locked`, is uploaded. Every function here takes an ordinary path too.
"""

import contextlib
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from kerastrain.errors import InputError, newer_format
from kerastrain.storage import disk, mirror, store
from kerastrain.storage.disk import (
    DISK_FULL,
    PARTIAL_PREFIX,
    explain_write_errors,
    remove_partials,
    sync,
)
from kerastrain.storage.holds import hold, holding, if_unused, own_cache_entries
from kerastrain.storage.location import Location, cache_folder, copies_folder, is_remote, url_parts

__all__ = [
    "DISK_FULL",
    "PARTIAL_PREFIX",
    "Location",
    "as_address",
    "cache_folder",
    "exists",
    "explain_write_errors",
    "fetch",
    "fetch_around",
    "hold",
    "holding",
    "if_unused",
    "locate",
    "locked",
    "names",
    "own_cache_entries",
    "publishing",
    "read_versioned",
    "remove",
    "remove_partials",
    "require_path",
    "require_writable",
    "sync",
    "write_bytes",
    "write_json",
    "write_text",
]

Parsed = TypeVar("Parsed")


def locate(flag: str, text: str, *, on_disk: bool = False) -> Location:
    """Reads the value of a flag that names a place. With `on_disk`, an address in a store is refused."""
    try:
        location = Location.of(text)
    except (InputError, RuntimeError) as error:  # The second is for `~name` of no user.
        raise InputError(f"--{flag}: {error}") from None
    if on_disk and is_remote(location) and not is_remote(Path(text)):
        raise InputError(f"--{flag} cannot be in an object store. Give a local path.")
    return location


def as_address(flag: str, text: str) -> str:
    """Reads a flag that holds a place or some other name. A place in a store becomes its address."""
    location = locate(flag, text)
    return location.address if is_remote(location) else text


def require_path(flag: str, path: Path, *, fetch: bool = True) -> None:
    """Refuses a missing input. What is in a store is downloaded, unless the caller will `fetch` it later."""
    if not is_remote(path):
        disk.require_path(flag, path)
    elif not (fetch and _pull(path)):
        if not exists(path):
            raise InputError(f"--{flag}: {Location(path)} does not exist. Check the address and the rights.")
        if fetch:
            raise InputError(
                f"--{flag}: nothing whole has been uploaded to {Location(path)}. "
                "Repeat the command that writes it."
            )


def fetch(path: Path) -> bool:
    """Returns whether anything whole is at `path`, after bringing a store's copy up to date."""
    return _pull(path) if is_remote(path) else path.exists()


def fetch_around(file: Path, *places: str) -> None:
    """Fetches the `places` that may belong to `file`, given from its folder, such as "." or "../images"."""
    for place in places:
        path = Location(os.path.normpath(file.parent / place))
        if is_remote(file) and url_parts(path)[:2] == url_parts(file)[:2]:
            try:
                _pull(path)
            except store.Denied:  # The rights may end at the file's own folder.
                if path == file.parent:
                    raise


def _pull(path: Path) -> bool:
    hold(copies_folder())
    return mirror.fetch(Location(path))


def exists(path: Path) -> bool:
    """Returns whether anything is at `path`, and downloads nothing."""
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
    if is_remote(path):
        hold(copies_folder())
    with disk.locked(path, when_busy), contextlib.ExitStack() as stack:
        if is_remote(path):
            stack.enter_context(mirror.writing(Location(path.parent), when_busy, keep_unsent))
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
    write_bytes(path, text.encode("utf-8", "surrogateescape"))


def write_json(path: Path, value: Any) -> None:
    """Writes JSON, in which each path stands as its address."""
    text = json.dumps(value, indent=2, ensure_ascii=False, default=lambda place: Location(place).address)
    write_text(path, text + "\n")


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
