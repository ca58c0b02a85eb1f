"""Finds copies of an image: the same bytes, or the same picture resized or saved again.

A perceptual hash proposes pairs and their thumbnails decide, since the hash alone gives false matches.
Thumbnails stay on disk, and each image is compared with a fixed number of others.
Older runs find their split again through these rules, so what they compute must never change.
"""

import zlib
from collections.abc import Callable, Iterator
from typing import IO

import google_crc32c
import numpy as np
from PIL import Image

from kerastrain.records import groups

SIDE = 16
THUMBNAIL_BYTES = SIDE * SIDE * 3
_BLOCK = 256
_NEIGHBOURS = 4
_MAX_HASH_BITS = 10
# Thumbnails of copies differ by little on average, little for their contrast, and nowhere by much.
_MAX_RMS, _MAX_RMS_SHARE, _MAX_DIFFERENCE = 4.0, 0.08, 20
_COSINES = np.cos(np.pi * np.arange(1, 9)[:, None] * (np.arange(SIDE) + 0.5) / SIDE).astype(np.float32)


def checksum(encoded: bytes, thumbnail: bytes) -> int:
    """64 bits that equal images share. Checksums are enough, and many times faster than SHA-256."""
    return google_crc32c.value(encoded) << 32 | zlib.crc32(thumbnail, len(encoded))


def thumbnail(image: Image.Image, width: int, height: int) -> bytes:
    """The RGB bytes of a 16 x 16 copy. `image` may be a JPEG decoded at a fraction of `width` x `height`."""
    scale = round(max(width, height) / max(image.size))
    small = image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, (0, 0, width / scale, height / scale))
    return (small if small.mode == "RGB" else small.convert("RGB")).tobytes()


def near_groups(
    exact: np.ndarray, thumbnails: IO[bytes], confirm: Callable[[np.ndarray], np.ndarray] | None = None
) -> np.ndarray:
    """Joins the groups of the partition `exact` that look the same. `thumbnails` holds each image's.

    `confirm` takes pairs whose thumbnails match, and marks those that are to be joined.
    """
    partition = exact
    distinct = np.flatnonzero(exact == np.arange(len(exact)))
    for left, right in _candidates(_hashes(thumbnails)[distinct]):
        pairs = np.stack([distinct[left], distinct[right]], 1)
        pairs = pairs[partition[pairs[:, 0]] != partition[pairs[:, 1]]]
        alike = np.zeros(len(pairs), bool)
        for start in range(0, len(pairs), _BLOCK):
            ones, others = pairs[start : start + _BLOCK].T
            alike[start : start + _BLOCK] = _alike(_read(thumbnails, ones), _read(thumbnails, others))
        if confirm and alike.any():
            alike[alike] = confirm(pairs[alike])
        if alike.any():
            partition = groups.connected(partition[pairs[alike]], len(exact))[partition]
    return partition


def _hashes(thumbnails: IO[bytes]) -> np.ndarray:
    """The signs of 64 low frequencies of each thumbnail."""
    hashes = bytearray()
    thumbnails.seek(0)
    while block := thumbnails.read(_BLOCK * THUMBNAIL_BYTES):
        pixels = np.frombuffer(block, np.uint8).reshape(-1, SIDE, SIDE, 3)
        grey = pixels[..., 0].astype(np.float32) + pixels[..., 1] + pixels[..., 2]
        # The margin keeps rounding from deciding the frequencies that a symmetric picture lacks.
        hashes += np.packbits(_COSINES @ grey @ _COSINES.T > 16.5).tobytes()
    return np.frombuffer(hashes, "<u8")


def _candidates(hashes: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Neighbours in sorted order, with each byte of the hash leading in turn."""
    for _ in range(8):
        hashes = (hashes << np.uint64(8)) | (hashes >> np.uint64(56))
        order = np.argsort(hashes, kind="stable")
        ordered = hashes[order]
        for gap in range(1, _NEIGHBOURS + 1):
            close = np.flatnonzero(np.bitwise_count(ordered[:-gap] ^ ordered[gap:]) <= _MAX_HASH_BITS)
            yield order[close], order[close + gap]


def _read(thumbnails: IO[bytes], indices: np.ndarray) -> np.ndarray:
    content = bytearray()
    for index in indices.tolist():
        thumbnails.seek(index * THUMBNAIL_BYTES)
        content += thumbnails.read(THUMBNAIL_BYTES)
    return np.frombuffer(content, np.uint8).reshape(-1, SIDE * SIDE, 3).astype(np.int16)


def _alike(ones: np.ndarray, others: np.ndarray) -> np.ndarray:
    difference = np.abs(ones - others)
    alike = difference.max((1, 2)) <= _MAX_DIFFERENCE
    rms = np.sqrt(np.square(difference[alike]).mean((1, 2)))
    contrast = ones[alike].std(1).mean(1)
    alike[alike] = rms <= np.minimum(_MAX_RMS, _MAX_RMS_SHARE * contrast)
    return alike
