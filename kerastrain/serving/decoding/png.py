"""Decodes PNG inside the graph. TensorFlow's own decoder passes over a colour that is marked transparent."""

import tensorflow as tf

from kerastrain.records.depth import Range
from kerastrain.serving.decoding.binary import byte_values, numbers, part, require, require_size
from kerastrain.serving.decoding.chunks import find_chunk, png_chunk_size

_GREY, _RGB = 0, 2  # the colour types that have neither alpha nor a palette


def decode_png(content: tf.Tensor, max_pixels: int, pixel_range: Range) -> tf.Tensor:
    """Returns uint8 `[H, W, 1 to 4]`."""
    header = numbers(byte_values(content, 16, 10), [(0, 4), (4, 4), (8, 1), (9, 1)], big_endian=True)
    width, height, bits, colour_type = tf.unstack(header)
    content = require(tf.equal(part(content, 12, 4), "IHDR"), "The PNG file has no header.", content)
    content = require_size(height, width, max_pixels, content)
    # Asking for a channel count would change colours, or erase images of fewer than 8 bits.
    pixels = tf.cond(
        tf.equal(bits, 16),
        lambda: _narrowed(_samples(content), pixel_range),
        lambda: tf.io.decode_png(content, channels=0),
    )
    chunk = find_chunk(content, tf.constant(8, tf.int64), tf.constant(["tRNS", "IDAT"]), 4, png_chunk_size)

    def keyed_as_white() -> tf.Tensor:
        key = numbers(byte_values(content, chunk + 8, 6), [(0, 2), (2, 2), (4, 2)], big_endian=True)
        key = tf.cast(key * 65535 // (2**bits - 1), tf.int32)[: tf.shape(pixels)[-1]]
        step = tf.where(tf.equal(colour_type, _RGB), 256, 1)  # Pillow compares only a colour's high bytes.
        is_key = tf.reduce_all(tf.equal(_samples(content) // step, key // step), -1, keepdims=True)
        return tf.where(is_key, tf.constant(255, tf.uint8), pixels)

    may_have_key = tf.equal(colour_type, _GREY) | tf.equal(colour_type, _RGB)
    has_key = may_have_key & tf.equal(part(content, chunk + 4, 4), "tRNS")
    return tf.ensure_shape(tf.cond(has_key, keyed_as_white, lambda: pixels), [None, None, None])


def _samples(content: tf.Tensor) -> tf.Tensor:
    """Returns int32 samples on 0..65535, whatever the file's depth."""
    return tf.cast(tf.io.decode_png(content, channels=0, dtype=tf.uint16), tf.int32)


def _narrowed(samples: tf.Tensor, pixel_range: Range) -> tf.Tensor:
    """Does what `records.depth.narrowed` does. Alpha always has all 16 bits."""
    (low, high), colours = pixel_range, tf.where(tf.shape(samples)[-1] < 3, 1, 3)
    colour, alpha = tf.split(samples, [colours, -1], -1, num=2)
    steps = (tf.clip_by_value(colour, low, high) - low) * 256 // (high - low + 1)
    return tf.cast(tf.concat([steps, alpha // 256], -1), tf.uint8)
