"""Chooses how an image is stored in a record."""

import io
from dataclasses import dataclass

import numpy as np
from PIL import Image

from kerastrain.records.example import Record
from kerastrain.records.images import Decoded, decode, from_pixels

RAW_SIDE = 64
# Above this, an image that was lossy already stays so: as PNG a photo is large and slow to decode.
LOSSLESS_PIXELS = 1 << 20
MAX_JPEG_SIDE = 65_500
PREVIEW_SIDE = 40
_LOSSY = ("JPEG", "HEIF", "AVIF")


@dataclass(frozen=True)
class Encoded:
    encoded: bytes
    format: str
    height: int
    width: int
    preview: Image.Image  # the picture, at full scale or for a large JPEG at a smaller one
    changes: tuple[str, ...]

    @property
    def channels(self) -> int:
        return 1 if self.preview.mode == "L" else 3


def store(content: bytes | np.ndarray, max_side: int | None = None) -> Encoded:
    """Takes an image file's bytes, or uint8 `[H, W, C]`."""
    if isinstance(content, bytes):
        decoded = decode(content, preview_side=PREVIEW_SIDE, max_side=max_side)
    else:
        decoded = from_pixels(content)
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
    """A stored image. With `preview_side`, a large JPEG comes at a smaller scale."""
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
