"""The files in the cache that stand for objects in a store, and what this machine knows about them.

A receipt records an object's tag and its file's state when the two last agreed. A token is kept for each
folder that this machine has claimed and not yet freed.
"""

import contextlib
import hashlib
import json
from pathlib import Path

from kerastrain.storage import claims, disk
from kerastrain.storage.location import Location, copies_folder, is_remote

JOURNAL = ".uploading"


def files(path: Path) -> list[Path]:
    return [file for file in (path, *path.rglob("*")) if file.is_file() and not is_private(file)]


def is_private(file: Path) -> bool:
    """Whether a file or object is our own bookkeeping, which is never copied."""
    is_lock = file.name.startswith(".") and (file.suffix or file.name) in (".lock", ".lease")
    is_partial = any(name.startswith(disk.PARTIAL_PREFIX) for name in file.parts)
    return is_lock or is_partial or file.name == JOURNAL or file.parent.name == claims.FOLDER


def state(file: Path) -> str:
    """Changes when the file is written or replaced."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        status = file.stat()
        return f"{status.st_size} {status.st_mtime_ns} {status.st_ino}"
    return "missing"


def is_new(file: Path) -> bool:
    return not _note("receipts", file).exists()


def is_unsent(file: Path) -> bool:
    return _receipt(file)[1] != state(file)


def is_current(file: Path, tag: str) -> bool:
    return _receipt(file) == (tag, state(file))


def write_receipt(file: Path, tag: str, agreed_state: str) -> None:
    with disk.explain_write_errors(receipt := _note("receipts", file)):
        receipt.parent.mkdir(parents=True, exist_ok=True)
        receipt.write_text(f"{tag}\n{agreed_state}")


def drop(file: Path) -> None:
    """Deletes a copy, and the folders that it leaves empty, since an empty one may read as a class."""
    file.unlink(missing_ok=True)
    _note("receipts", file).unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        for folder in filter(is_remote, file.parents):
            folder.rmdir()


def tokens() -> dict[Path, str]:
    found: dict[Path, str] = {}
    for file in (copies_folder() / "tokens").glob("*/[!.]*"):
        with contextlib.suppress(FileNotFoundError):
            folder, token = json.loads(file.read_text())
            found[Location(folder)] = token
    return found


def keep_token(folder: Path, token: str) -> None:
    with disk.publishing(_note("tokens", folder)) as partial:
        partial.write_text(json.dumps([str(folder), token]))


def forget_token(folder: Path) -> None:
    _note("tokens", folder).unlink(missing_ok=True)


def scratch(path: Path) -> Path:
    """Returns the folder for the unfinished downloads of `path`."""
    return _note("downloads", path)


def _receipt(file: Path) -> tuple[str, str]:
    try:
        tag, _, agreed_state = _note("receipts", file).read_text().rpartition("\n")
    except FileNotFoundError:
        return "", ""
    return tag, agreed_state


def _note(kind: str, path: Path) -> Path:
    digest = hashlib.sha256(bytes(path)).hexdigest()
    return copies_folder() / kind / digest[:2] / digest[:32]
