"""Durable writes and locks on a file system."""

import contextlib
import errno
import logging
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

import filelock

from kerastrain.errors import InputError, KerastrainError, suggest

log = logging.getLogger(__name__)

PARTIAL_PREFIX = ".partial-"
DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# A holder that cannot be seen to die counts as dead after this long without a sign of life.
LEASE_SECONDS = 40.0
_ENOTSUPP = 524  # Linux's own code, which some network file systems let out. `errno` has no name for it.
_UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, _ENOTSUPP)
# The locks whose lease another process took while this one believed that it held it.
_lost: set[Path] = set()


@contextlib.contextmanager
def explain_write_errors(path: Path) -> Iterator[None]:
    """Turns a full disk or an unwritable place into a message about `path`."""
    try:
        yield
    except OSError as error:
        if error.errno in DISK_FULL:
            raise KerastrainError(
                f"Cannot write {path}: the disk is full ({error.strerror}). "
                "What was saved earlier is intact. Free some space and repeat the command."
            ) from error
        if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EISDIR, errno.EEXIST):
            raise InputError(f"Cannot write {path}: {error.strerror}. Choose another place.") from error
        raise


def require_path(flag: str, path: Path) -> None:
    """Refuses a missing path, and suggests the neighbour with the nearest name."""
    try:
        if path.exists():
            return
        siblings = [entry.name for entry in path.parent.iterdir()] if path.parent.is_dir() else []
    except OSError as error:
        raise InputError(f"--{flag}: cannot open {path}: {error.strerror}. Check the path.") from error
    hint = suggest(path.name, siblings, f"{path.parent}{os.sep}") or " Check the path."
    raise InputError(f"--{flag}: {path} does not exist.{hint}")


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
    """Holds the lock file `path`, and beside it a lease: a file that its holder keeps touching.

    The lock also protects a holder that is suspended. But a network mount may have no locks, or grant them on
    each host separately with no sign of it, and then only the lease keeps another host out.
    """
    # The library's own fallback is a marker that a holder killed on another host would leave for ever.
    lock = filelock.FileLock(path, fallback_to_soft=False, thread_local=False)
    marker = path.with_name(f"{path.name}.lease")
    lease = filelock.SoftFileLease(
        marker,
        lease_duration=LEASE_SECONDS,
        on_compromise=lambda _: _lost.add(path),
        thread_local=False,
    )
    try:
        with explain_write_errors(path.parent):
            path.parent.mkdir(parents=True, exist_ok=True)
            if not _acquire(lock, 0):
                when_busy()
                lock.acquire()
            if not _acquire(lease, 0):
                log_waiting(path.parent)
                if not _acquire(lease, LEASE_SECONDS + 1):
                    if not _remove_if_empty(marker):
                        when_busy()
                    lease.acquire()
        yield
    finally:
        lease.release()
        lock.release()
        _lost.discard(path)


def _acquire(lock: filelock.BaseFileLock, seconds: float) -> bool:
    """Returns False if another process holds the lock. Where there are no locks, none does."""
    try:
        lock.acquire(timeout=seconds)
    except filelock.Timeout:
        return False
    except OSError as error:
        if not isinstance(lock, filelock.FileLock) or error.errno not in (*_UNSUPPORTED, errno.ENOLCK):
            raise
    return True


def _remove_if_empty(marker: Path) -> bool:
    """A power cut can leave a lease with no content, which the library would honour for ever."""
    with contextlib.suppress(FileNotFoundError):
        if marker.stat().st_size:
            return False
        marker.unlink()
    return True


def log_waiting(folder: Path) -> None:
    log.info("Waiting up to %.0f s to see whether the last writer of %s is alive.", LEASE_SECONDS, folder)


def taken_over(folder: Path) -> KerastrainError:
    return KerastrainError(
        f"Another process has taken over {folder}, because this one gave no sign of life for "
        f"{LEASE_SECONDS:.0f} s. This one stops, so that the two do not mix their files."
    )


@contextlib.contextmanager
def publishing(path: Path) -> Iterator[Path]:
    """Yields an unused sibling name; the file or folder made there is synced and renamed to `path`."""
    partial = path.with_name(partial_name() + path.suffix)
    try:
        with explain_write_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield partial
            for written in [*partial.rglob("*"), partial]:
                sync(written)
            for folder in {lock.parent for lock in _lost.copy()}.intersection(path.parents):
                raise taken_over(folder)
            partial.replace(path)
            sync(path.parent)
    finally:
        remove(partial)


def partial_name() -> str:
    return PARTIAL_PREFIX + uuid.uuid4().hex[:12]


def remove_partials(folder: Path) -> None:
    """Clears what a killed writer left. The caller must be the folder's only writer."""
    for partial in folder.glob(f"{PARTIAL_PREFIX}*"):
        remove(partial)


def sync(path: Path) -> None:
    if os.name == "nt" and path.is_dir():  # Windows cannot open a folder.
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:  # Some network mounts cannot sync a folder, or at all.
            raise
    finally:
        os.close(descriptor)


def remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
