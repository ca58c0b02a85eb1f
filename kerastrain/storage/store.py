"""Requests to S3 and Google Cloud Storage, through fsspec. An object is named by the path of its copy."""

import contextlib
import logging
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

from kerastrain.errors import InputError, KerastrainError, require_extra
from kerastrain.storage import disk
from kerastrain.storage.location import Location, copies_folder, url_parts

log = logging.getLogger(__name__)

RETRY_SECONDS = 120.0
Answer = TypeVar("Answer")


# For each scheme, its client's module and the extra that installs it.
_CLIENTS = {"s3": ("s3fs", "s3"), "gs": ("gcsfs", "gcs")}
# Errors that tell the caller something, and are no fault of the store.
_ANSWERS = (KerastrainError, FileExistsError, FileNotFoundError)
# Faults that waiting does not cure, as the clients name them.
_REFUSAL = re.compile("Credentials|ParamValidation|ProfileNotFound|Forbidden|Anonymous caller")


class StoreError(KerastrainError):
    """A store kept failing."""


class Denied(InputError):
    """A store refused a request, and would again."""


class StoredObject(NamedTuple):
    size: int
    tag: str  # changes whenever the content does


def kind(path: Path) -> Literal["file", "directory"] | None:
    """Returns "file" for an object, "directory" for a prefix of some, and otherwise None."""
    try:
        return _request(path, "read", lambda system, url: system.info(url))["type"]
    except FileNotFoundError:
        return None
    except Denied:  # Rights to what is under a prefix do not cover an object of the prefix's own name.
        return "directory" if listing(path) else None


def listing(path: Path) -> dict[Path, StoredObject]:
    """Returns the object `path`, or all those under it."""

    def find(system: Any, url: str) -> dict[str, Any]:
        try:
            return system.find(url, detail=True)
        except PermissionError as error:
            # Once s3fs has listed an empty prefix, it asks for an object of that name.
            if getattr(error.__cause__, "operation_name", None) == "HeadObject":
                return {}
            raise

    try:
        found = _request(path, "list", find)
    except FileNotFoundError:
        return {}
    scheme = copies_folder() / url_parts(path)[0]
    # What is listed may be deleted, so a client that also gives the neighbours of `path` is not believed.
    # A listing that races with a first write gives a folder. A key may hold what no file's name can.
    entries = {
        scheme / key: _entry(details)
        for key, details in found.items()
        if details["type"] == "file"
        and not {"", ".", ".."} & set(key.split("/"))
        and (scheme / key).is_relative_to(path)
    }
    # Other tools mark a folder with an empty object.
    folders = {folder for file in entries for folder in file.parents}
    return {file: entry for file, entry in entries.items() if file not in folders}


def read(path: Path) -> bytes:
    return _request(path, "read", lambda system, url: system.cat_file(url))


def download(path: Path, file: Path) -> None:
    _request(path, "read", lambda system, url: system.get_file(url, str(file)))


def write(path: Path, content: bytes, *, exclusive: bool = False) -> None:
    """With `exclusive`, raises `FileExistsError` instead of replacing an object."""

    def attempt(system: Any, url: str) -> None:
        try:
            system.pipe_file(url, content, mode="create" if exclusive else "overwrite")
        except OSError as error:  # s3fs knows this refusal only by a detail that MinIO leaves out.
            answer = getattr(error.__cause__, "response", None)
            if isinstance(answer, dict) and answer["ResponseMetadata"]["HTTPStatusCode"] == 412:
                raise FileExistsError(url) from error
            raise

    _request(path, "write", attempt)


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
    url, (module, extra) = Location(path).address, _CLIENTS[name]
    require_extra(url, extra, module)
    import fsspec
    import tenacity

    def warn(state: tenacity.RetryCallState) -> None:
        cause = _cause(state.outcome.exception() if state.outcome else None)
        log.warning("Cannot %s %s: %s. Trying again in %.0f s.", verb, url, cause, state.upcoming_sleep)

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(_may_pass),
        wait=tenacity.wait_exponential(RETRY_SECONDS / 120, max=RETRY_SECONDS / 4),
        stop=tenacity.stop_before_delay(RETRY_SECONDS),
        before_sleep=warn,
        reraise=True,
    )
    try:
        return retrying(lambda: attempt(fsspec.filesystem(name, use_listings_cache=False), url))
    except Exception as error:  # The clients' errors have no other base in common.
        failed = f"Cannot {verb} {url}: {_cause(error)}."
        if _may_pass(error):
            raise StoreError(
                f"{failed} What was saved earlier is intact. Repeat the command when the store answers again."
            ) from error
        if _is_refusal(error):
            raise Denied(f"{failed} Check the address, the credentials and their rights.") from error
        if isinstance(error, FileNotFoundError) and verb == "write":
            raise InputError(f"{failed} Check the bucket's name.") from error
        raise


def _may_pass(error: BaseException) -> bool:
    """Whether waiting may cure a fault, as it does a timeout or a server's error."""
    return (
        isinstance(error, Exception)
        and not isinstance(error, _ANSWERS)
        and getattr(error, "errno", None) not in disk.DISK_FULL
        and not _is_refusal(error)
    )


def _is_refusal(error: Exception) -> bool:
    named = not isinstance(error, _ANSWERS) and _REFUSAL.search(repr(error))
    return bool(named) or isinstance(error, PermissionError)


def _cause(error: BaseException | None) -> str:
    return str(error).rstrip(".") or type(error).__name__
