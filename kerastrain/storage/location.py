"""`Location`: the address of a file or folder, and its local copy."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Self

import platformdirs

from kerastrain.errors import InputError

if TYPE_CHECKING:
    _SystemPath = Path
else:
    _SystemPath = type(Path())  # `Path` itself takes subclasses only from Python 3.12 on.

_SCHEMES = ("s3", "gs")
_COPIES = "remote"
# One slash is enough, because pathlib drops the second. One letter would be a Windows drive.
_URL = re.compile(r"(?P<scheme>[A-Za-z][A-Za-z0-9+.-]+):(?P<slashes>/+)(?P<rest>.*)", re.DOTALL)


class Location(_SystemPath):
    """A place on a disk or in an object store. To pathlib and other libraries it is the local copy.

    What people read, and what is stored, is its `address`: an f-string gives that, and so does `write_json`.

        run = Location.of("s3://bucket/run")
        f"{run / 'run.json'}"    # s3://bucket/run/run.json
        str(run / "run.json")    # CACHE/remote/s3/bucket/run/run.json

    A place on a disk is its own copy, so there the two are the same.
    """

    @classmethod
    def of(cls, place: str | os.PathLike[str]) -> Self:
        """Takes an address, a path that may start with `~`, or the path of a copy."""
        text = os.fspath(place)
        url = _URL.fullmatch(text)
        if url and (scheme := url["scheme"].lower()) in _SCHEMES:
            if not url["rest"] or ".." in Path(text).parts:
                raise InputError(f"{text} needs the name of a bucket, and may not hold '..'.")
            return cls(copies_folder(), scheme, url["rest"])
        if url and not (url["slashes"] == "/" and os.path.lexists(text)):  # A folder's name may end in ":".
            raise InputError(
                f"{url['scheme']}:// is not supported. Give a local path, s3://BUCKET/PATH or gs://BUCKET/PATH."
            )
        return cls(text).expanduser()

    @property
    def address(self) -> str:
        """The URL of a place in a store, which holds on any machine, or else the path."""
        parts = url_parts(self)
        return f"{parts[0]}://{'/'.join(parts[1:])}" if parts else str(self)

    def __format__(self, format_spec: str) -> str:
        return format(self.address, format_spec)


def cache_folder() -> Path:
    chosen = os.environ.get("KERASTRAIN_CACHE")
    return Path(chosen).expanduser().absolute() if chosen else platformdirs.user_cache_path("kerastrain")


def copies_folder() -> Location:
    """Returns the folder that holds the copies, as SCHEME/BUCKET/KEY."""
    return Location(cache_folder().resolve(), _COPIES)


def url_parts(path: Path) -> tuple[str, ...]:
    """Returns the scheme, the bucket and the parts of the key that `path` is the copy of, or nothing."""
    if _COPIES not in path.parts or not path.is_relative_to(folder := copies_folder()):
        return ()
    parts = path.relative_to(folder).parts
    return parts if len(parts) > 1 and parts[0] in _SCHEMES else ()


def is_remote(path: Path) -> bool:
    """Whether `path` is the copy of a place in a store."""
    return bool(url_parts(path))
