"""Reads a file whether it is plain or packed with gzip, xz or bzip2."""

import bz2
import contextlib
import gzip
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from kerastrain.errors import InputError
from kerastrain.records import limits
from kerastrain.records.framing import starts_tfrecord
from kerastrain.records.listing import head_of

_OPENERS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b\x08": gzip.open,
    b"\xfd7zXZ\x00": lzma.open,
    b"BZh": bz2.open,
}
_BLOCK = 1 << 20
STREAM_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError)


class ExpansionError(InputError):
    """Past the limit on unpacking. `--on_error=skip` does not pass over it."""


class Unpacked:
    """A stream that stays within the limit on expansion, and raises only `InputError` with the cause."""

    def __init__(self, stream: IO[bytes], name: str, packed_bytes: int) -> None:
        self._stream, self._name, self._packed_bytes = stream, name, packed_bytes
        self._limit = limits.unpacked_limit(packed_bytes)
        self.position = 0

    def read(self, size: int, /) -> bytes:
        # In blocks, so that a false length costs no more memory than the file really holds.
        blocks = []
        while size > 0 and (block := self._read_block(min(size, _BLOCK))):
            blocks.append(block)
            size -= len(block)
        return b"".join(blocks)

    def _read_block(self, size: int) -> bytes:
        try:
            block = self._stream.read(size)
        except STREAM_ERRORS as error:
            raise InputError(f"the file is damaged or cut short ({error})") from error
        self.position += len(block)
        if self.position > self._limit:
            raise ExpansionError(limits.expansion_message(self._name, self._packed_bytes))
        return block


@contextlib.contextmanager
def open_packed(path: Path) -> Iterator[Unpacked]:
    head = head_of(path)
    opener = next((opener for mark, opener in _OPENERS.items() if head.startswith(mark)), open)
    if starts_tfrecord(head):  # Its first length can look like gzip's mark.
        opener = open
    try:
        if not path.is_file():
            raise InputError("the file is missing")
        size, stream = path.stat().st_size, opener(path, "rb")
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror})") from error
    with stream:
        yield Unpacked(stream, path.name, size)


def unpacked_head(path: Path, size: int = 32) -> bytes:
    """The first bytes, or none when the file cannot be read."""
    try:
        with open_packed(path) as stream:
            return stream.read(size)
    except InputError:
        return b""


def without_packing_suffix(name: str) -> str:
    return re.sub(r"\.(gz|xz|bz2)$", "", name, flags=re.IGNORECASE)


def one_of_each(names: list[str]) -> list[str]:
    """Drops `x.gz` where `x` lies beside it, as it does after unpacking."""
    kept: dict[str, str] = {}
    for name in sorted(names):
        kept.setdefault(without_packing_suffix(name), name)
    return list(kept.values())


@contextlib.contextmanager
def naming(name: str) -> Iterator[None]:
    """For files that are used whole or not at all: adds the name and the fix to a cause."""
    try:
        yield
    except ExpansionError:
        raise
    except InputError as error:
        raise InputError(f"{name}: {error}. Download or copy it again.") from error
