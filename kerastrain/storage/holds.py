"""Marks the entries of the cache that a running command uses, so that `kerastrain cache` spares them.

A hold is a lock of its own in the cache's `.in_use/`, so commands can share an entry, and a kill frees it.
"""

import contextlib
import contextvars
import glob
import os
import uuid
from collections.abc import Iterator
from pathlib import Path

from kerastrain.errors import KerastrainError
from kerastrain.storage import copies, disk
from kerastrain.storage.location import cache_folder, copies_folder

# The running command's holds, and the entries that they are for.
_command = contextvars.ContextVar[tuple[contextlib.ExitStack, set[Path]] | None]("command", default=None)


@contextlib.contextmanager
def holding() -> Iterator[contextlib.ExitStack]:
    """Spans one command. Its holds end with the stack that this yields, so `pop_all` makes them last."""
    with contextlib.ExitStack() as releases:
        token = _command.set((releases, set()))
        try:
            yield releases
        finally:
            _command.reset(token)


def hold(entry: Path) -> None:
    """Notes that an entry of the cache is in use until the command ends. It need not exist yet.

    A path that is no entry of the cache is left alone.
    """
    if cache_folder().resolve() not in entry.resolve().parents[:2]:
        return
    releases, held = _command.get() or (None, set())
    if releases and entry not in held:
        held.add(entry)
        lock = _folder() / f"{entry.name}.{uuid.uuid4().hex}.lock"
        with contextlib.suppress(KerastrainError), disk.locked(_folder() / ".lock"):  # It may be read-only.
            releases.callback(disk.remove, lock)
            releases.enter_context(disk.locked(lock))
    with contextlib.suppress(OSError):
        os.utime(entry)


@contextlib.contextmanager
def if_unused(entry: Path) -> Iterator[bool]:
    """Yields whether `entry` may be deleted. No command can begin to use it meanwhile."""
    with disk.locked(_folder() / ".lock"):
        unsent = entry.resolve() == copies_folder() and copies.tokens()
        yield not unsent and all(map(_has_lapsed, _folder().glob(f"{glob.escape(entry.name)}.*.lock")))


def own_cache_entries() -> list[Path]:
    """Returns what this package keeps in the cache: the copies of stores, if there are any."""
    return [copies_folder()] if (copies_folder() / "receipts").is_dir() else []


def _has_lapsed(lock: Path) -> bool:
    def refuse() -> None:
        raise TimeoutError

    try:
        with disk.locked(lock, refuse):
            pass
    except TimeoutError:
        return False
    disk.remove(lock)
    return True


def _folder() -> Path:
    return cache_folder() / ".in_use"
