"""Image files to 8-bit grey or RGB pixels, judged by content and not by extension.

Errors here state only the cause; callers know the file's name and add it.
"""

import contextlib
import io
import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError

from kerastrain.errors import InputError
from kerastrain.records import limits

# Only these decoders run. Some of Pillow's others start outside programs.
_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG",
    "GIF": rb"GIF8[79]a",
    "BMP": rb"BM.{12}[\x0c-\x7c]\x00\x00\x00",
    "WEBP": rb"RIFF....WEBP",
    "TIFF": rb"II[*+]\x00|MM\x00[*+]",
    "PPM": rb"P[1-6]\s+(#|\d+\s+\d)",
    "JPEG2000": rb"\x00\x00\x00\x0cjP  |\xff\x4f\xff\x51",
    "AVIF": rb"....ftyp(avi[fs]|m[is]f1.{4,20}avif)",
    "HEIF": rb"....ftyp(he[iv][cxms]|m[is]f1)",
}
_SIGNATURE = re.compile(
    b"|".join(b"(?P<%s>%s)" % (name.encode(), pattern) for name, pattern in _SIGNATURES.items()), re.DOTALL
)
SIGNATURE_BYTES = 32

_ORIENTATION_TAG = 0x0112
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@dataclass(frozen=True)
class Decoded:
    image: Image.Image  # upright, in mode L or RGB
    size: tuple[int, int]  # upright width and height at full scale; `image` may be smaller
    format: str
    changes: tuple[str, ...] = ()
    portable: bool = False  # TensorFlow decodes the file itself to these same pixels


def image_format(head: bytes) -> str | None:
    match = _SIGNATURE.match(head[:SIGNATURE_BYTES])
    return match.lastgroup if match else None


def read_image_file(path: Path) -> bytes:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise InputError("not a regular file")
        if status.st_size > limits.MAX_FILE_BYTES:
            raise InputError(f"{status.st_size:,} bytes, above the limit of {limits.MAX_FILE_BYTES:,}")
        with path.open("rb", buffering=0) as file:  # Half the system calls of `read_bytes`.
            return file.read()
    except FileNotFoundError as error:
        raise InputError("the file is missing") from error
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror})") from error


def decode_pixels(content: bytes) -> np.ndarray:
    """Returns uint8 `[H, W, 1 or 3]`: upright, with any transparency over white."""
    return np.atleast_3d(np.array(decode(content).image))


def decode(content: bytes, *, preview_side: int | None = None, max_side: int | None = None) -> Decoded:
    """Decodes the whole file, or its first frame.

    A JPEG is read to its end but may come back at a smaller scale, which is much faster: down to
    `preview_side` if its bytes can be kept, and to twice `max_side` if it will be shrunk to that.
    """
    if not content:
        raise InputError("the file is empty")
    format = image_format(content)
    if format is None:
        web_page = content[:256].lstrip().lower().startswith((b"<!doctype", b"<html"))
        raise InputError("a web page, not an image" if web_page else "not an image in a format that we read")
    with _explained(format):
        image = _open(content, format)
        _require_size(*image.size)
        if format == "JPEG":
            return _decode_jpeg(image, content, preview_side, max_side)
        image.load()
        turn = _turn(image)
        changes = ["turned upright"] if turn is not None else []
        if getattr(image, "is_animated", False):
            changes.append("first frame taken")
        plain = _to_8_bits(_fix_png(image, content) if format == "PNG" else image, changes)
        # Colour profiles make libpng warn on every decode.
        portable = format == "PNG" and content[24:26] in (b"\x08\x00", b"\x08\x02")
        portable = portable and not changes and "icc_profile" not in image.info
        upright = plain if turn is None else plain.transpose(turn)
        return Decoded(upright, upright.size, format, tuple(changes), portable)


def from_pixels(pixels: np.ndarray) -> Decoded:
    """Takes uint8 `[H, W, C]`; 2 and 4 channels end in alpha."""
    height, width, channels = pixels.shape
    _require_size(width, height)
    changes: list[str] = []
    image = Image.frombytes(("L", "LA", "RGB", "RGBA")[channels - 1], (width, height), pixels.tobytes())
    return Decoded(_to_8_bits(image, changes), (width, height), "pixels", tuple(changes))


def _require_size(width: int, height: int) -> None:
    if not 0 < width * height <= limits.MAX_PIXELS:
        raise InputError(f"{width} x {height} pixels, outside the limit of 1 to {limits.MAX_PIXELS:,}")


@contextlib.contextmanager
def _explained(format: str) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"more pixels than the limit of {limits.MAX_PIXELS:,}") from error
    except UnidentifiedImageError as error:
        raise InputError(
            f"a {format} file whose header is damaged or of a kind that we cannot read"
        ) from error
    except Exception as error:  # Decoders raise a dozen types on damaged input.
        raise InputError(f"a damaged or truncated {format} file ({str(error).strip()})") from error


def _open(content: bytes, format: str) -> Image.Image:
    if format == "HEIF":
        try:
            import pillow_heif
        except ImportError:
            raise InputError("a HEIC file; to read it, run: pip install pillow-heif") from None
        heif = pillow_heif.open_heif(io.BytesIO(content))
        _require_size(*heif.size)
        return heif.to_pillow()
    if format == "PNG":  # Only `verify` checks the checksums of the pixel data.
        Image.open(io.BytesIO(content), formats=[format]).verify()
    return Image.open(io.BytesIO(content), formats=[format])


def _decode_jpeg(
    image: Image.Image, content: bytes, preview_side: int | None, max_side: int | None
) -> Decoded:
    width, height = image.size
    turn = _turn(image)
    # Without Adobe's marker, Pillow and TensorFlow disagree on whether the inks are inverted.
    portable = turn is None and _is_huffman_dct(content) and (image.mode != "CMYK" or "adobe" in image.info)
    if max_side and max(width, height) > max_side:
        scale = 2 * max_side / max(width, height)
        image.draft(None, (max(1, int(width * scale)), max(1, int(height * scale))))
    elif portable and preview_side:
        image.draft(None, (preview_side, preview_side))
    image.load()
    if image.mode == "CMYK":
        image = image.convert("RGB")
    if turn is None:
        return Decoded(image, (width, height), "JPEG", (), portable)
    sideways = turn not in (_TURNS[2], _TURNS[3], _TURNS[4])
    return Decoded(
        image.transpose(turn), (height, width) if sideways else (width, height), "JPEG", ("turned upright",)
    )


def _is_huffman_dct(content: bytes) -> bool:
    """Baseline or progressive. Arithmetic and lossless coding are not decoded everywhere."""
    position = 2
    while content[position : position + 1] == b"\xff" and position + 4 <= len(content):
        marker = content[position + 1]
        if 0xC0 <= marker <= 0xCF and marker not in (0xC4, 0xCC):
            return marker <= 0xC2
        position += 1 if marker == 0xFF else 2 + int.from_bytes(content[position + 2 : position + 4], "big")
    return False


def _turn(image: Image.Image) -> Image.Transpose | None:
    """The turn that EXIF asks for. TIFF and HEIF decoders have made theirs already."""
    if not image.info.get("exif"):
        return None
    try:
        exif = Image.Exif()
        exif.load(image.info["exif"])
        return _TURNS.get(exif.get(_ORIENTATION_TAG, 1))
    except Exception:  # Damaged metadata leaves a good picture.
        return None


def _fix_png(image: Image.Image, content: bytes) -> Image.Image:
    """Pillow brings samples to 8 bits but not the transparent colour, and widens 16-bit grey with alpha."""
    depth, colour_type = content[24:26]
    key = image.info.get("transparency")
    if colour_type == 0 and depth < 8 and key is not None and key < 1 << depth:
        image.info["transparency"] = key * 255 // ((1 << depth) - 1)
    elif colour_type == 2 and depth == 16 and key is not None:
        image.info["transparency"] = tuple(sample >> 8 for sample in key)
    return image.convert("LA") if colour_type == 4 else image


def _to_8_bits(image: Image.Image, changes: list[str]) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        return _from_deep_grey(image, changes)
    grey = image.mode in ("1", "L", "LA")
    if image.has_transparency_data:
        changes.append("transparency put over white")
        pixels = np.asarray(image.convert("RGBA"))
        alpha = pixels[..., 3:].astype(np.uint16)
        blended = (pixels[..., :3] * alpha + 255 * (255 - alpha) + 127) // 255
        image = Image.fromarray(blended.astype(np.uint8))
    elif image.mode not in ("L", "RGB"):
        changes.append("converted to grey" if grey else "converted to RGB")
    mode = "L" if grey else "RGB"
    return image if image.mode == mode else image.convert(mode)


def _from_deep_grey(image: Image.Image, changes: list[str]) -> Image.Image:
    samples = np.asarray(image)
    low, high = samples.min(), samples.max()
    if image.mode == "F":
        if not 0 <= low <= high <= 1:
            raise InputError(f"floating-point samples from {low:g} to {high:g}; scale them to 0..1")
        pixels = np.rint(samples * 255).astype(np.uint8)
    elif 0 <= low <= high < 1 << 16:
        pixels = (samples >> 8).astype(np.uint8)
    else:
        raise InputError(f"samples from {low} to {high}; save the image with unsigned 8 or 16 bits")
    changes.append("rescaled to 8 bits" if pixels.max() >= 16 else "rescaled to 8 bits and nearly black")
    if (key := image.info.get("transparency")) is not None:
        changes.append("transparency put over white")
        pixels[samples == key] = 255
    return Image.fromarray(pixels)
