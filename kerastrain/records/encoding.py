"""Chooses how an image is stored in a record."""

import contextlib
import io
import threading
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from kerastrain.config.data import FULL_RANGE
from kerastrain.errors import InputError
from kerastrain.records.depth import Range, Spread
from kerastrain.records.example import Record
from kerastrain.records.images import Decoded, declared_pixels, decode, from_pixels, reaches_end_marker

RAW_SIDE = 64
# Above this, an image that was lossy already stays so: as PNG a photo is large and slow to decode.
LOSSLESS_PIXELS = 1 << 20
MAX_JPEG_SIDE = 65_500
PREVIEW_SIDE = 40
_LOSSY = ("JPEG", "HEIF", "AVIF")
# Images above this are stored one at a time, so that memory does not grow with the number of threads.
_LARGE_PIXELS = 1 << 25
_LARGE_IMAGE = threading.Lock()


@dataclass(frozen=True)
class Encoded:
    encoded: bytes
    format: str
    height: int
    width: int
    preview: Image.Image  # the picture, at full scale or for a large JPEG at a smaller one
    changes: tuple[str, ...]
    extremes: Spread | None = None  # of the samples, if `pixel_range` applied to them

    @property
    def channels(self) -> int:
        return 1 if self.preview.mode == "L" else 3


def store(
    content: bytes | np.ndarray,
    max_side: int | None = None,
    pixel_range: Range = FULL_RANGE,
    *,
    mend: bool = True,
    basic_dicom: bool = False,
) -> Encoded:
    """Encodes an image file's bytes, or `[H, W, C]`. Unless `mend`, a JPEG keeps a faulty ending."""
    large = isinstance(content, bytes) and declared_pixels(content) > _LARGE_PIXELS
    try:
        with _LARGE_IMAGE if large else contextlib.nullcontext():
            if not isinstance(content, bytes):
                decoded = from_pixels(content, pixel_range)
            else:
                decoded = decode(
                    content,
                    preview_side=PREVIEW_SIDE,
                    max_side=max_side,
                    pixel_range=pixel_range,
                    basic_dicom=basic_dicom,
                )
                if mend and decoded.format == "JPEG" and decoded.portable and not reaches_end_marker(content):
                    decoded = _mended(content, max_side)
            stored = _stored(content, decoded, max_side)
    except MemoryError:
        raise InputError("there is too little memory to decode it; shrink it, or free some") from None
    return replace(stored, extremes=decoded.extremes) if decoded.extremes else stored


def _mended(jpeg: bytes, max_side: int | None) -> Decoded:
    # Zeros decode as picture, so a download that stopped halfway through its file would pass for whole.
    decoded = decode(jpeg.rstrip(b"\0") + bytes(32), max_side=max_side)
    return replace(decoded, changes=("end marker was missing",), portable=False)


def _stored(content: bytes | np.ndarray, decoded: Decoded, max_side: int | None) -> Encoded:
    width, height = decoded.size
    longer = max(width, height)
    if max_side and longer > max_side:
        size = max(1, round(width * max_side / longer)), max(1, round(height * max_side / longer))
        image = decoded.image.resize(size, Image.Resampling.LANCZOS, reducing_gap=3)
        return _encode(image, decoded.format in _LOSSY, (*decoded.changes, "shrunk"))
    if isinstance(content, bytes) and _keeps_bytes(decoded):
        return Encoded(content, decoded.format.lower(), height, width, decoded.image, ())
    return _encode(
        decoded.image, decoded.format in _LOSSY and width * height > LOSSLESS_PIXELS, decoded.changes
    )


def record_image(record: Record, preview_side: int | None = None) -> Image.Image:
    """Decodes a stored image. With `preview_side`, a large JPEG comes at a smaller scale."""
    if record.format == "raw":
        return Image.frombytes(
            "L" if record.channels == 1 else "RGB", (record.width, record.height), record.encoded
        )
    return decode(record.encoded, preview_side=preview_side).image


def _keeps_bytes(decoded: Decoded) -> bool:
    return decoded.portable and (decoded.format == "JPEG" or max(decoded.size) > RAW_SIDE)


def _encode(image: Image.Image, lossy: bool, changes: tuple[str, ...]) -> Encoded:
    if max(image.size) <= RAW_SIDE:
        return Encoded(image.tobytes(), "raw", image.height, image.width, image, changes)
    image.info = {}  # Pillow would carry over profiles and transparent colours.
    file = io.BytesIO()
    if lossy and max(image.size) <= MAX_JPEG_SIDE:
        format = "jpeg"
        image.save(file, "JPEG", quality=95, subsampling="4:4:4")
    else:
        format = "png"
        image.save(file, "PNG", compress_level=2)
    return Encoded(
        file.getvalue(), format, image.height, image.width, image, (*changes, f"saved as {format.upper()}")
    )
