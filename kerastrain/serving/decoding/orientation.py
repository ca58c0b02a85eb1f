"""Finds and applies EXIF orientation inside the graph; TensorFlow's decoders ignore it."""

from collections.abc import Callable

import tensorflow as tf

from kerastrain.serving.decoding import chunks
from kerastrain.serving.decoding.binary import byte_values, length, numbers, part

_JPEG_PREFIX = b"Exif\0\0"
# The EXIF chunk's name; and where the first chunk starts, a chunk's name is, and the EXIF block starts.
_CONTAINERS: list[tuple[bytes, tuple[int, int, int], Callable[[tf.Tensor], tf.Tensor]]] = [
    (_JPEG_PREFIX, (2, 4, 10), chunks.jpeg_chunk_size),
    (b"eXIf", (8, 4, 8), chunks.png_chunk_size),
    (b"EXIF", (12, 0, 8), chunks.webp_chunk_size),
    (b"", (chunks.PAST_THE_END, 0, 0), chunks.webp_chunk_size),  # any other format
]
_WEBP, _WEBP_EXIF = 2, 0x08
_ORIENTATION_TAG = 0x0112
_TIFF_LONG = 4


def find_exif(content: tf.Tensor, container: tf.Tensor) -> tf.Tensor:
    """Returns the EXIF block of a JPEG (`container` 0), PNG (1) or WebP (2), or an empty string."""
    names, offsets, sizes = zip(*_CONTAINERS, strict=True)
    row = tf.minimum(container, len(_CONTAINERS) - 1)
    first, name_offset, block_offset = tf.unstack(tf.gather(tf.constant(offsets, tf.int64), row))

    # One loop serves all three, since every loop in the graph adds to the time that loading takes.
    def chunk_size(head: tf.Tensor) -> tf.Tensor:
        return tf.gather([size(head) for size in sizes[:-1]], row)

    start = chunks.find_chunk(content, first, tf.gather(names, row), name_offset, chunk_size)
    # A WebP's block counts only where the file's flags declare it.
    flag = tf.bitwise.bitwise_and(byte_values(content, 20, 1)[0], _WEBP_EXIF)
    counts = tf.not_equal(container, _WEBP) | (tf.equal(part(content, 12, 4), "VP8X") & (flag > 0))
    return tf.where(counts, part(content, start + block_offset, -1), "")


def read_orientation(exif: tf.Tensor) -> tf.Tensor:
    """Returns the tag's value in the block's first directory, or less than 1 without one."""
    # Some writers repeat JPEG's prefix in a PNG or WebP.
    tiff = part(exif, 6 * tf.cast(tf.equal(part(exif, 0, 6), _JPEG_PREFIX), tf.int64), -1)
    order = part(tiff, 0, 2)
    big_endian = tf.equal(order, "MM")

    def read(values: tf.Tensor, *fields: tuple[int, int]) -> list[tf.Tensor]:
        either = tf.where(big_endian, numbers(values, fields, big_endian=True), numbers(values, fields))
        return tf.unstack(either, len(fields), axis=-1)

    (directory,) = read(byte_values(tiff, 4, 4), (0, 4))
    (count,) = read(byte_values(tiff, directory, 2), (0, 2))
    count = tf.minimum(tf.maximum((length(tiff) - directory - 2) // 12, 0), count)
    entries = tf.reshape(tf.io.decode_raw(part(tiff, directory + 2, 12 * count), tf.uint8), [-1, 12])
    tag, kind, short, long = read(tf.cast(entries, tf.int64), (0, 2), (2, 2), (8, 2), (8, 4))
    wanted = tf.equal(tag, _ORIENTATION_TAG) & (big_endian | tf.equal(order, "II"))
    return tf.reduce_max(tf.where(wanted, tf.where(tf.equal(kind, _TIFF_LONG), long, short), 0))


def turn_upright(pixels: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    """Each of the orientations 2 to 8 is some flips, and from 5 on a transposition after them."""
    flips = tf.reduce_any(tf.equal(orientation, tf.constant([[3, 4, 6, 7], [2, 3, 7, 8]], tf.int64)), 1)
    axes = tf.where((orientation >= 5) & (orientation <= 8), [1, 0, 2], [0, 1, 2])
    # A transposition that moves nothing is free, but a reversal of no axis copies.
    flipped = tf.cond(tf.reduce_any(flips), lambda: tf.reverse(pixels, tf.where(flips)[:, 0]), lambda: pixels)
    return tf.ensure_shape(tf.transpose(flipped, axes), [None, None, None])
