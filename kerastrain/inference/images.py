"""Brings paths, bytes, PIL images and arrays to the pixels that conversion would have stored."""

import contextlib
import io
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from PIL import Image, ImageOps

from kerastrain.config.data import FULL_RANGE
from kerastrain.config.pipeline import Preprocessing
from kerastrain.errors import InputError
from kerastrain.parallel import ordered_map
from kerastrain.pipeline.numpy_fit import fit_in_numpy
from kerastrain.records import images as image_files
from kerastrain.records.depth import Range
from kerastrain.runtime import cores, load_tensorflow
from kerastrain.sources import arrays
from kerastrain.storage import Location

ImageLike: TypeAlias = str | os.PathLike[str] | bytes | Image.Image | np.ndarray


def as_images(given: Any, pixel_range: Range, channels: int) -> list[ImageLike]:
    """A list of the one or many images in `given`, with arrays as uint8 or uint16."""
    if _is_array(given):
        given = np.asarray(given)
        if given.ndim == 3 and len(given) == channels == 3 and given.shape[2] > 4:
            raise InputError(
                f"An array of shape {given.shape} may have its channels first. Give array.transpose(1, 2, 0) "
                "or, for three grey images, list(array)."
            )
        # Three sides that end in a channel count are one image; any other three are grey images.
        is_one = given.dtype.kind in "biuf" and (given.ndim < 3 or (given.ndim == 3 and given.shape[2] <= 4))
    else:
        is_one = isinstance(given, str | bytes) or not isinstance(given, Iterable)
    images = [np.asarray(image) if _is_array(image) else image for image in ([given] if is_one else given)]
    if not images:
        raise InputError(
            "No images were given. Pass a path, bytes, a PIL image, an array, or a list of them."
        )
    # One dark image could not tell 0..1 from 0..255, so all of them set the scale, as in conversion.
    ready = (np.uint8,) if pixel_range == FULL_RANGE else (np.uint8, np.uint16)
    scaled = [index for index, x in enumerate(images) if isinstance(x, np.ndarray) and x.dtype not in ready]
    values = arrays.ValueRange()
    for index in scaled:
        images[index] = images[index] * np.uint8(255) if images[index].dtype == bool else images[index]
        values.add(images[index])
    if values.low < 0:
        raise InputError(
            f"The arrays hold values down to {values.low:g}, as if normalised. Give pixels on 0..255 or "
            "0..1; the model normalises them itself."
        )
    if 1.001 < values.high < 2:
        raise InputError(
            f"The arrays hold values up to {values.high:g}, so they are neither on 0..1 nor plainly on "
            "0..255. Clip them to 0..1, or give uint8."
        )
    for index in scaled:
        images[index] = values.to_bytes(images[index], "the arrays")
        if isinstance(images[index], InputError):
            raise InputError(f"Cannot read image {index}: {images[index]}.")
    return images


def read_pixels(
    image: ImageLike, pixel_range: Range = FULL_RANGE, *, basic_dicom: bool = False
) -> np.ndarray:
    """Returns uint8 `[H, W, 1 or 3]`, upright and opaque. An error states only the cause."""
    if isinstance(image, InputError):  # from the machine that tried to read the file
        raise image
    if isinstance(image, np.ndarray):
        if image.ndim not in (2, 3) or np.atleast_3d(image).shape[2] > 4:
            raise InputError(f"its shape is {image.shape}, not [H, W] or [H, W, C] with 1 to 4 channels last")
        return np.atleast_3d(np.asarray(image_files.from_pixels(np.atleast_3d(image), pixel_range).image))
    if isinstance(image, Image.Image):
        return image_files.decode_pixels(_as_file(image), pixel_range)
    if isinstance(image, str | os.PathLike):
        image = image_files.read_image_file(Location.of(os.fspath(image)))
    if not isinstance(image, bytes):
        raise InputError(f"it is a {type(image).__name__}, not a path, bytes, a PIL image or an array")
    pixels = image_files.decode_pixels(image, pixel_range, basic_dicom=basic_dicom)
    # Shards keep a CMYK JPEG's bytes, and TensorFlow rounds its colours one level apart from Pillow.
    cmyk = image_files.image_format(image) == "JPEG" and Image.open(io.BytesIO(image)).mode == "CMYK"
    if cmyk and image_files.decode(image, preview_side=1).portable:
        load_tensorflow()
        import tensorflow as tf

        with contextlib.suppress(tf.errors.InvalidArgumentError):
            return tf.io.decode_jpeg(image, 3, dct_method="INTEGER_ACCURATE").numpy()
    return pixels


def read_batches(
    images: Sequence[ImageLike],
    preprocessing: Preprocessing,
    pixel_range: Range,
    size: int,
    *,
    basic_dicom: bool = False,
) -> Iterator[list[np.ndarray | str]]:
    """Yields `size` images at a time: each one's pixels at the input's size, or why it cannot be read."""

    def load(image: ImageLike) -> np.ndarray | str:
        try:
            pixels = read_pixels(image, pixel_range, basic_dicom=basic_dicom)
        except ValueError as error:  # an InputError, or a name that no file can have
            return str(error)
        return fit_in_numpy(pixels, preprocessing)

    # The next batch is decoded while the network runs.
    loaded = ordered_map(load, images, threads=min(cores(), 8), ahead=size)
    while batch := list(itertools.islice(loaded, size)):
        yield batch


def describe(image: ImageLike, index: int) -> str:
    """What a message calls the image."""
    return os.fspath(image) if isinstance(image, str | os.PathLike) else f"image {index}"


def _is_array(value: Any) -> bool:
    return hasattr(value, "__array__") and not isinstance(value, Image.Image | np.generic)


def _as_file(image: Image.Image) -> bytes:
    """Lossless bytes, so that every mode follows the rules for files. PNG lacks CMYK and floats."""
    file = io.BytesIO()
    try:
        # Pillow would otherwise reuse the compression of the file that the image came from.
        format = "PNG" if image.has_transparency_data else "TIFF"
        ImageOps.exif_transpose(image).save(file, format, compression="raw")
    except OSError as error:
        raise InputError(str(error)) from error
    return file.getvalue()
