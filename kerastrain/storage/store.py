"""Requests to S3 and Google Cloud Storage, through fsspec. An object is named by the path of its copy."""

import contextlib
import importlib.util
import logging
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from kerastrain.errors import InputError, KerastrainError
from kerastrain.storage import disk
from kerastrain.storage.location import Location, copies_folder, url_parts

log = logging.getLogger(__name__)

RETRY_SECONDS = 120.0
Answer = TypeVar("Answer")


class _Scheme(NamedTuple):
    module: str
    extra: str


_SCHEMES = {"s3": _Scheme("s3fs", "s3"), "gs": _Scheme("gcsfs", "gcs")}
# Faults that waiting does not cure, as the clients name them.
_REFUSAL = re.compile("Credentials|ParamValidation|ProfileNotFound|Forbidden|Anonymous caller")


class StoreError(KerastrainError):
    """A store kept failing."""


class Denied(InputError):
    """A store refused a request, and would again."""


class StoredObject(NamedTuple):
    size: int
    tag: str  # changes whenever the content does


def kind(path: Path) -> str | None:
    """Returns "file" for an object, "directory" for a prefix of some, and otherwise None."""
    try:
        return _request(path, "read", lambda system, url: system.info(url))["type"]
    except FileNotFoundError:
        return None


def listing(path: Path) -> dict[Path, StoredObject]:
    """Returns the object `path`, or all those under it."""
    try:
        found = _request(path, "list", lambda system, url: system.find(url, detail=True))
    except FileNotFoundError:
        return {}
    scheme = copies_folder() / url_parts(path)[0]
    # Other tools mark a folder with an empty object, and a key may hold what no file's name can.
    entries = {
        scheme / key: _entry(details)
        for key, details in found.items()
        if not {"", ".", ".."} & set(key.split("/"))
    }
    folders = {folder for file in entries for folder in file.parents}
    return {file: entry for file, entry in entries.items() if file not in folders}


def read(path: Path) -> bytes:
    return _request(path, "read", lambda system, url: system.cat_file(url))


def download(path: Path, file: Path) -> None:
    _request(path, "read", lambda system, url: system.get_file(url, str(file)))


def write(path: Path, content: bytes, *, exclusive: bool = False) -> None:
    """With `exclusive`, raises `FileExistsError` instead of replacing an object."""
    mode = "create" if exclusive else "overwrite"
    _request(path, "write", lambda system, url: system.pipe_file(url, content, mode=mode))


def upload(path: Path, check: Callable[[], None]) -> StoredObject:
    """Makes the object equal its copy, whole or not at all. `check` runs before each attempt."""

    def attempt(system: Any, url: str) -> StoredObject:
        check()
        system.put_file(str(path), url)
        return _entry(system.info(url))

    return _request(path, "write", attempt)


def delete(path: Path) -> None:
    with contextlib.suppress(FileNotFoundError):
        _request(path, "delete", lambda system, url: system.rm_file(url))


def _entry(details: dict[str, Any]) -> StoredObject:
    return StoredObject(details["size"], str(details.get("ETag") or details["generation"]))


def _request(path: Path, verb: str, attempt: Callable[[Any, str], Answer]) -> Answer:
    """Repeats an attempt, with growing pauses, until it succeeds or the fault is seen to last."""
    name = url_parts(path)[0]
    url, scheme = Location(path).address, _SCHEMES[name]
    if importlib.util.find_spec(scheme.module) is None:
        raise InputError(
            f"{url} needs {scheme.module}. Install it with: pip install 'kerastrain[{scheme.extra}]'"
        )
    import fsspec

    deadline, pause = time.monotonic() + RETRY_SECONDS, RETRY_SECONDS / 120
    while True:
        try:
            return attempt(fsspec.filesystem(name, use_listings_cache=False), url)
        except (KerastrainError, FileExistsError):
            raise
        except FileNotFoundError as error:
            if verb == "write":
                raise InputError(f"Cannot write {url}: {error}. Check the bucket's name.") from error
            raise
        except Exception as error:  # The clients' errors have no other base in common.
            if getattr(error, "errno", None) in disk.DISK_FULL:
                raise
            cause = str(error).rstrip(".") or type(error).__name__
            if isinstance(error, PermissionError) or _REFUSAL.search(repr(error)):
                raise Denied(
                    f"Cannot {verb} {url}: {cause}. Check the address, the credentials and their rights."
                ) from error
            if time.monotonic() + pause > deadline:
                raise StoreError(
                    f"Cannot {verb} {url}: {cause}. What was saved earlier is intact. "
                    "Repeat the command when the store answers again."
                ) from error
            log.warning("Cannot %s %s: %s. Trying again in %.0f s.", verb, url, cause, pause)
            time.sleep(pause)
            pause = min(2 * pause, RETRY_SECONDS / 4)
