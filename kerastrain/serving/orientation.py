"""Finds and applies an image's orientation inside the graph; TensorFlow's decoders ignore it."""

from collections.abc import Callable
from dataclasses import dataclass

import tensorflow as tf

from kerastrain.serving.binary import byte_values, length, numbers, part

_ORIENTATION_TAG = 0x0112
_TIFF_LONG = 4
_START_OF_SCAN = 0xDA
# Bounds the time spent on a file made of empty chunks. A 160 MB PNG has about this many.
_MOST_CHUNKS = 20_000


@dataclass(frozen=True)
class Container:
    """A file format that is a row of chunks, of which one may hold EXIF and one XMP."""

    first_chunk: int
    chunk_size: Callable[[tf.Tensor], tf.Tensor]  # from the chunk's first eight bytes
    name_offset: int
    exif_name: bytes
    xmp_name: bytes
    exif_offset: int


def _jpeg_segment_size(head: tf.Tensor) -> tf.Tensor:
    lead, marker, size = tf.unstack(numbers(head, [(0, 1), (1, 1), (2, 2)], big_endian=True))
    # No metadata follows the start of the scan. Fill and stray bytes are passed one at a time.
    size = tf.where(tf.equal(marker, _START_OF_SCAN), tf.constant(tf.int32.max, tf.int64), size + 2)
    return tf.where(tf.equal(lead, 0xFF) & (marker > 0) & (marker < 0xFF), size, 1)


def _png_chunk_size(head: tf.Tensor) -> tf.Tensor:
    return tf.squeeze(numbers(head, [(0, 4)], big_endian=True)) + 12


def _webp_chunk_size(head: tf.Tensor) -> tf.Tensor:
    size = tf.squeeze(numbers(head, [(4, 4)]))
    return size + size % 2 + 8


JPEG = Container(2, _jpeg_segment_size, 4, b"Exif\0\0", b"http://ns.adobe.com/xap/1.0/\0", 10)
PNG = Container(8, _png_chunk_size, 4, b"eXIf", b"iTXtXML:com.adobe.xmp\0", 8)
WEBP = Container(12, _webp_chunk_size, 0, b"EXIF", b"XMP ", 8)


def find_metadata(content: tf.Tensor, container: Container) -> tuple[tf.Tensor, tf.Tensor]:
    """The file's EXIF block and its XMP chunk; each is empty when absent."""
    names = [container.exif_name, container.xmp_name]
    name_lengths = tf.constant([len(name) for name in names], tf.int64)
    last_start = length(content) - 8

    def visit(start: tf.Tensor, found: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        size = container.chunk_size(byte_values(content, start, 8))
        here = tf.strings.substr(content, tf.fill([2], start + container.name_offset), name_lengths)
        wanted = tf.equal(here, names) & tf.equal(found, "")
        chunks = tf.strings.substr(content, tf.fill([2], start), size * tf.cast(wanted, tf.int64))
        return start + size, tf.ensure_shape(tf.strings.join([found, chunks]), [2])

    _, found = tf.while_loop(
        lambda start, found: start <= last_start,
        visit,
        (tf.constant(container.first_chunk, tf.int64), tf.constant(["", ""])),
        maximum_iterations=_MOST_CHUNKS,
    )
    exif, xmp = tf.unstack(found)
    return part(exif, container.exif_offset, -1), xmp


def read_orientation(exif: tf.Tensor, xmp: tf.Tensor) -> tf.Tensor:
    """EXIF's orientation, else XMP's as in Pillow, else 0."""
    in_exif = _exif_orientation(exif)
    # \C is any byte: the chunk is not valid UTF-8.
    digit = tf.strings.regex_replace(xmp, r'^(?:\C*?tiff:Orientation(?:="|>)(\d))?\C*', r"\1", False)
    in_xmp = tf.strings.to_number("0" + digit, tf.int64)
    return tf.where(in_exif >= 0, in_exif, in_xmp)


def _exif_orientation(exif: tf.Tensor) -> tf.Tensor:
    """The tag's value in the first directory, or a negative number without one."""
    # Some writers repeat JPEG's prefix in a PNG or WebP.
    tiff = tf.where(tf.equal(part(exif, 0, 6), JPEG.exif_name), part(exif, 6, -1), exif)
    big_endian = tf.equal(part(tiff, 0, 2), "MM")

    def read(values: tf.Tensor, *fields: tuple[int, int]) -> list[tf.Tensor]:
        either = tf.where(big_endian, numbers(values, fields, big_endian=True), numbers(values, fields))
        return tf.unstack(either, len(fields), axis=-1)

    (directory,) = read(byte_values(tiff, 4, 4), (0, 4))
    (count,) = read(byte_values(tiff, directory, 2), (0, 2))
    count = tf.clip_by_value((length(tiff) - directory - 2) // 12, 0, count)
    entries = tf.reshape(tf.io.decode_raw(part(tiff, directory + 2, 12 * count), tf.uint8), [-1, 12])
    tag, kind, short, long = read(tf.cast(entries, tf.int64), (0, 2), (2, 2), (8, 2), (8, 4))
    values = tf.where(tf.equal(kind, _TIFF_LONG), long, short)
    return tf.reduce_max(tf.where(tf.equal(tag, _ORIENTATION_TAG), values, -1))


def turn_upright(pixels: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    """Each of the orientations 2 to 8 is some flips, and from 5 on a transposition after them."""

    def turn() -> tf.Tensor:
        is_one_of = tf.equal(orientation, tf.constant([[3, 4, 6, 7], [2, 3, 7, 8]], tf.int64))
        flipped = tf.reverse(pixels, tf.reshape(tf.where(tf.reduce_any(is_one_of, 1)), [-1]))
        return tf.transpose(flipped, tf.where(orientation >= 5, [1, 0, 2], [0, 1, 2]))

    upright = tf.cond((orientation >= 2) & (orientation <= 8), turn, lambda: pixels)
    return tf.ensure_shape(upright, [None, None, None])
