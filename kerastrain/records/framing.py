"""How records lie in a file: TFRecord's length and checksums, and OFRecord's bare length."""

import struct
from collections.abc import Iterator
from typing import Protocol

import google_crc32c

from kerastrain.errors import InputError
from kerastrain.records import limits

HEADER_BYTES = 12


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


def frame(content: bytes) -> bytes:
    length = struct.pack("<Q", len(content))
    return b"".join((length, _checksum(length), content, _checksum(content)))


def starts_tfrecord(head: bytes) -> bool:
    return len(head) >= HEADER_BYTES and _checksum(head[:8]) == head[8:HEADER_BYTES]


def read_tfrecords(stream: Readable) -> Iterator[bytes | InputError]:
    """Yields each record, or an error in place of one whose content is damaged.

    Raises when the framing itself is damaged, since the next record cannot be found.
    """
    while header := stream.read(HEADER_BYTES):
        if len(header) < HEADER_BYTES:
            raise InputError("the file is cut short")
        if not starts_tfrecord(header):
            raise InputError("a record's length fails its checksum")
        content = _exactly(stream, _length(header))
        intact = _exactly(stream, 4) == _checksum(content)
        yield content if intact else InputError("a record fails its checksum")


def read_ofrecords(stream: Readable) -> Iterator[bytes]:
    while header := stream.read(8):
        if len(header) < 8:
            raise InputError("the file is cut short")
        yield _exactly(stream, _length(header))


def _length(header: bytes) -> int:
    length = int.from_bytes(header[:8], "little")
    if length > limits.MAX_RECORD_BYTES:
        raise InputError(f"a record claims {length:,} bytes, above the limit of {limits.MAX_RECORD_BYTES:,}")
    return length


def _exactly(stream: Readable, size: int) -> bytes:
    content = stream.read(size)
    if len(content) < size:
        raise InputError("the file is cut short")
    return content


def _checksum(content: bytes) -> bytes:
    crc = google_crc32c.value(content)
    return struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF)
