"""Image files to 8-bit grey or RGB pixels, judged by content and not by extension.

Errors here state only the cause; callers know the file's name and add it.
"""

import contextlib
import io
import math
import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, TiffImagePlugin, UnidentifiedImageError

from kerastrain.config.data import FULL_RANGE
from kerastrain.errors import InputError
from kerastrain.records import depth, dicom, limits
from kerastrain.records.depth import Range, Spread

# Only these decoders run. Some of Pillow's others start outside programs.
_SIGNATURES = {
    "DICOM": rb".{128}DICM\x02\x00",  # First, since its preamble may hold anything.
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
SIGNATURE_BYTES = 134
# What else is found under an image's name.
_NOT_READ = {
    rb"(?i)\s*<(!doctype html|html)": "a web page, not an image",
    rb"version https://git-lfs": "a Git LFS pointer, not the image; run: git lfs pull",
    rb"\xff\x0a|\0\0\0\x0cJXL ": "a JPEG XL file, which we do not read; save it as PNG",
    rb"%PDF|\s*<(\?xml|svg)": "a PDF or SVG document; save it as PNG",
    rb"(?s)....ftyp|RIFF....AVI ": "a video; save its frames as images",
}
_JPEG_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd7\xff]")
_JPEG_SEGMENTS = {0xC0, 0xC1, 0xC2, 0xC4, *range(0xDA, 0xDE), *range(0xE0, 0xF0), 0xFE}
_JPEG_END = 0xD9
_STRIP_ROWS = 512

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
    extremes: Spread | None = None  # of the samples, if `pixel_range` applies to them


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


def content_or_fault(path: Path) -> bytes | InputError:
    try:
        return read_image_file(path)
    except ValueError as error:  # an InputError, or a name that no file can have
        return InputError(str(error))


def decode_pixels(
    content: bytes, pixel_range: Range = FULL_RANGE, *, basic_dicom: bool = False
) -> np.ndarray:
    """Returns uint8 `[H, W, 1 or 3]`: upright, with any transparency over white."""
    return np.atleast_3d(np.array(decode(content, pixel_range=pixel_range, basic_dicom=basic_dicom).image))


def decode(
    content: bytes,
    *,
    preview_side: int | None = None,
    max_side: int | None = None,
    pixel_range: Range = FULL_RANGE,
    basic_dicom: bool = False,
) -> Decoded:
    """Decodes the whole file, or its first frame.

    A JPEG is read to its end but may come back at a smaller scale, which is much faster: down to
    `preview_side` if its bytes can be kept, and to twice `max_side` if it will be shrunk to that.
    For `basic_dicom`, see `dicom.read`.
    """
    if not content:
        raise InputError("the file is empty")
    format = image_format(content)
    if format is None:
        kinds = (kind for start, kind in _NOT_READ.items() if re.match(start, content[:256]))
        raise InputError(next(kinds, "not an image in a format that we read"))
    with _explained(format):
        changes: list[str] = []
        if format == "DICOM":
            image, extremes = dicom.read(content, pixel_range, changes, basic=basic_dicom)
            return Decoded(image, image.size, format, tuple(changes), extremes=extremes)
        if format == "PNG":
            content = _without_large_chunks(content, changes)
        image = _open(content, format)
        limits.require_size(*image.size)
        if format == "JPEG":
            return _decode_jpeg(image, content, preview_side, max_side)
        deep_colour, extremes = format in ("PNG", "TIFF") and depth.has_deep_colour(image), None
        image.load()
        if (turn := _turn(image)) is not None:
            changes.append("turned upright")
        if getattr(image, "is_animated", False):
            changes.append("first frame taken")
        # Colour profiles make libpng warn on every decode.
        portable = format == "PNG" and content[24:26] in (b"\x08\x00", b"\x08\x02")
        portable = portable and "icc_profile" not in image.info
        if deep_colour:
            extremes = depth.colour_spread(image)
            changes.append("rescaled to 8 bits")
        elif image.mode.startswith(("I", "F")):
            image, extremes = _from_deep_grey(image, pixel_range, changes)
        image = _fix_png(image, content) if format == "PNG" else image
        if deep_colour and pixel_range != FULL_RANGE:
            high = image.convert("RGBA") if image.mode == "LA" else image
            image = depth.narrowed_colour(high, content, pixel_range)
        image = _opaque(image, changes)
        upright = image if turn is None else image.transpose(turn)
        return Decoded(upright, upright.size, format, tuple(changes), portable and not changes, extremes)


def from_pixels(pixels: np.ndarray, pixel_range: Range = FULL_RANGE) -> Decoded:
    """Takes uint8 or uint16 `[H, W, C]`; 2 and 4 channels end in alpha."""
    height, width, channels = pixels.shape
    limits.require_size(width, height)
    changes, extremes = [], None
    if pixels.dtype == np.uint16:
        colour, alpha = np.split(pixels, [1 if channels < 3 else 3], 2)
        pixels = np.dstack([depth.narrowed(colour, pixel_range), depth.narrowed(alpha, FULL_RANGE)])
        changes, extremes = ["rescaled to 8 bits"], depth.spread_of(colour)
    image = Image.frombytes(("L", "LA", "RGB", "RGBA")[channels - 1], (width, height), pixels.tobytes())
    return Decoded(_opaque(image, changes), (width, height), "pixels", tuple(changes), extremes=extremes)


def declared_pixels(content: bytes) -> int:
    """Counts the pixels that decoding will hold, or returns 0 if the header does not tell."""
    format = image_format(content)
    if format == "PNG":
        return int.from_bytes(content[16:20]) * int.from_bytes(content[20:24])
    if format in ("TIFF", "WEBP", "GIF", "BMP", "JPEG2000", "AVIF"):
        with contextlib.suppress(Exception):  # Decoding will name the fault.
            return math.prod(Image.open(io.BytesIO(content), formats=[format]).size)
    return 0


def reaches_end_marker(jpeg: bytes) -> bool:
    """Whether a JPEG has its end marker. Pillow stops at the last pixel, but TensorFlow fails without it."""
    position = 2
    while (marker := _JPEG_MARKER.search(jpeg, position)) and marker[0][1] in _JPEG_SEGMENTS:
        position = marker.end() + int.from_bytes(jpeg[marker.end() : marker.end() + 2])
    return marker is not None and marker[0][1] == _JPEG_END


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
        limits.require_size(*heif.size)
        return heif.to_pillow()
    if format == "TIFF":
        return _open_tiff(content)
    if format == "JPEG" and (bits := _jpeg_frame(content)[1]) > 8:
        raise InputError(f"a {bits}-bit JPEG, which we do not read; save it as a 16-bit PNG or TIFF")
    return Image.open(io.BytesIO(content), formats=[format])


def _open_tiff(content: bytes) -> Image.Image:
    """Opens a TIFF. One whose bands are no grey or colour picture is refused for that, not as damaged."""
    file = io.BytesIO(content)
    tags = TiffImagePlugin.ImageFileDirectory_v2(file.read(16 if content[2] == ord("+") else 8))
    file.seek(tags.next)
    tags.load(file)
    bands, grey = tags.get(TiffImagePlugin.SAMPLESPERPIXEL, 1), tags.get(262) in (0, 1)
    bits = max(np.ravel(tags.get(TiffImagePlugin.BITSPERSAMPLE, 1)))
    if bands <= (2 if grey else 6):
        try:
            return Image.open(io.BytesIO(content), formats=["TIFF"])
        except UnidentifiedImageError:
            if TiffImagePlugin.IMAGEWIDTH not in tags or (bands == 1 and bits <= 16):
                raise
    raise InputError(
        f"a TIFF of {bands} band(s) of {bits} bits, which we do not read; save one band, or three as RGB, "
        "with 8 or 16 bits"
    )


def _without_large_chunks(png: bytes, changes: list[str]) -> bytes:
    """Verifies a PNG. Drops its colour profile and texts if one unpacks to over Pillow's limit of 1 MiB."""
    try:
        # Only `verify` checks the checksums of the pixel data.
        Image.open(io.BytesIO(png), formats=["PNG"]).verify()
        return png
    except ValueError as error:
        if "MAX_TEXT" not in str(error) or changes:
            raise
    kept, start = [png[:8]], 8
    while start < len(png):
        end = start + 12 + int.from_bytes(png[start : start + 4])
        if png[start + 4 : start + 8] not in (b"iCCP", b"zTXt", b"iTXt", b"tEXt"):
            kept.append(png[start:end])
        start = end
    changes.append("large metadata dropped")
    return _without_large_chunks(b"".join(kept), changes)


def _decode_jpeg(
    image: Image.Image, content: bytes, preview_side: int | None, max_side: int | None
) -> Decoded:
    width, height = image.size
    turn = _turn(image)
    # Not every decoder reads arithmetic or lossless coding.
    is_huffman_dct = _jpeg_frame(content)[0] in (0xC0, 0xC1, 0xC2)
    # Without Adobe's marker, Pillow and TensorFlow disagree on whether the inks are inverted.
    portable = turn is None and is_huffman_dct and (image.mode != "CMYK" or "adobe" in image.info)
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


def _jpeg_frame(content: bytes) -> tuple[int, int]:
    """Returns the marker that says how a JPEG is coded and the bits of a sample, or zeros if it has none."""
    position = 2
    while content[position : position + 1] == b"\xff" and position + 4 <= len(content):
        marker = content[position + 1]
        if 0xC0 <= marker <= 0xCF and marker not in (0xC4, 0xCC):
            return marker, int.from_bytes(content[position + 4 : position + 5])
        position += 1 if marker == 0xFF else 2 + int.from_bytes(content[position + 2 : position + 4], "big")
    return 0, 0


def _turn(image: Image.Image) -> Image.Transpose | None:
    """Returns the turn that EXIF asks for. TIFF and HEIF decoders have made theirs already."""
    if not image.info.get("exif"):
        return None
    try:
        exif = Image.Exif()
        exif.load(image.info["exif"])
        return _TURNS.get(exif.get(_ORIENTATION_TAG, 1))
    except Exception:  # Damaged metadata leaves a good picture.
        return None


def _fix_png(image: Image.Image, content: bytes) -> Image.Image:
    """Scales the transparent colour to 8 bits, and undoes Pillow's widening of 16-bit grey with alpha."""
    bits, colour_type = content[24:26]
    key = image.info.get("transparency")
    if colour_type == 0 and bits < 8 and key is not None and key < 1 << bits:
        image.info["transparency"] = key * 255 // ((1 << bits) - 1)
    elif colour_type == 2 and bits == 16 and key is not None:
        image.info["transparency"] = tuple(sample >> 8 for sample in key)
    return image.convert("LA") if colour_type == 4 else image


def _opaque(image: Image.Image, changes: list[str]) -> Image.Image:
    """Returns grey or RGB, over white. Pasting holds one more copy; arithmetic on arrays would hold five."""
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        changes.append("transparency put over white")
        front = image if image.mode == f"{mode}A" else image.convert(f"{mode}A")
        image = Image.new(mode, image.size, "white")
        for top in range(0, image.height, _STRIP_ROWS):
            strip = front.crop((0, top, image.width, min(top + _STRIP_ROWS, image.height)))
            image.paste(strip.convert(mode), (0, top), strip)
    elif image.mode != mode:
        changes.append("converted to grey" if mode == "L" else "converted to RGB")
    return image if image.mode == mode else image.convert(mode)


def _from_deep_grey(
    image: Image.Image, pixel_range: Range, changes: list[str]
) -> tuple[Image.Image, Spread | None]:
    samples = np.asarray(image)
    low, high = samples.min(), samples.max()
    if image.mode == "F":
        if not 0 <= low <= high <= 1:
            raise InputError(f"floating-point samples from {low:g} to {high:g}; scale them to 0..1")
        pixels = np.rint(samples * 255).astype(np.uint8)
    elif pixel_range != FULL_RANGE or 0 <= low <= high < 1 << 16:
        pixels = depth.narrowed(samples, pixel_range)
    else:
        raise InputError(f"samples from {low} to {high}; give those for black and white as --pixel_range")
    # Conversion looks into whole numbers that come out dark, but no range applies to floats.
    dark = image.mode == "F" and pixels.max() < 16
    changes.append("rescaled to 8 bits and nearly black" if dark else "rescaled to 8 bits")
    if (key := image.info.get("transparency")) is not None:
        changes.append("transparency put over white")
        pixels[samples == key] = 255
    return Image.fromarray(pixels), None if image.mode == "F" else depth.spread_of(samples)
