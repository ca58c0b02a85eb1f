"""Decodes BMP inside the graph.

TensorFlow's own decoder shows palette indices as grey, takes 32-bit padding for alpha, and refuses the
trailing bytes that some editors write.
"""

import tensorflow as tf

from kerastrain.serving.decoding.binary import byte_values, length, numbers, part, require, require_size

_FILE_HEADER = 14
_UNCOMPRESSED, _BIT_FIELDS = 0, 3
_HEADER_WITH_ALPHA = 56
_REFUSAL = "Run-length, compressed and OS/2 BMP files cannot be served. Save the image as PNG."


def decode_bmp(content: tf.Tensor, max_pixels: int) -> tf.Tensor:
    """Returns uint8 `[H, W, 3 or 4]`."""
    head = byte_values(content, 0, 70)
    fields = [(10, 4), (14, 4), (18, 4), (22, 4), (28, 2), (30, 4), (46, 4)]
    start, header, width, height, bits, compression, colours = tf.unstack(numbers(head, fields))
    top_down = height >= 2**31
    height = tf.where(top_down, 2**32 - height, height)
    has_masks = tf.equal(compression, _BIT_FIELDS)
    known_depth = tf.reduce_any(tf.equal(bits, tf.constant([1, 4, 8, 16, 24, 32], tf.int64)))
    supported = (header >= 40) & known_depth & (has_masks | tf.equal(compression, _UNCOMPRESSED))
    width = require_size(height, require(supported, _REFUSAL, width), max_pixels, width)

    palette = _FILE_HEADER + header
    least_start = palette + tf.cast(bits <= 8, tf.int64)
    start = require(start >= least_start, "The BMP file's header is damaged. Save the image as PNG.", start)
    stride = (width * bits + 31) // 32 * 4
    body = part(content, start, stride * height)
    body = require(tf.equal(length(body), stride * height), "The BMP file is cut short.", body)
    rows = tf.reshape(tf.io.decode_raw(body, tf.uint8), [height, stride])

    def paletted() -> tf.Tensor:
        stored = part(content, palette, 4 * tf.where(colours > 0, colours, 256))
        table = tf.cast(tf.reshape(byte_values(stored, 0, 1024), [256, 4]), tf.uint8)
        shifts = tf.cast(tf.range(8 - bits, -1, -bits), tf.uint8)
        shifted = tf.bitwise.right_shift(tf.expand_dims(rows, -1), shifts)
        indices = tf.bitwise.bitwise_and(shifted, tf.cast(2**bits - 1, tf.uint8))
        return _look_up(tf.gather(table, [2, 1, 0], axis=1), tf.reshape(indices, [height, -1]), width)

    def packed() -> tf.Tensor:
        five_bits_each = tf.constant([0x7C00, 0x03E0, 0x001F], tf.int64)
        masks = tf.where(has_masks, numbers(head, [(54, 2), (58, 2), (62, 2)]), five_bits_each)
        every_value = tf.expand_dims(tf.range(2**16, dtype=tf.int64), -1)
        table = tf.bitwise.bitwise_and(every_value, masks) * 255 // tf.maximum(masks, 1)
        return _look_up(
            tf.cast(table, tf.uint8), tf.bitcast(tf.reshape(rows, [height, -1, 2]), tf.uint16), width
        )

    def whole_bytes() -> tf.Tensor:
        masks = tf.reshape(head[54:], [4, 4])
        is_mask = tf.equal(tf.reduce_sum(masks, 1), 255) & tf.equal(tf.reduce_max(masks, 1), 255)
        usable = tf.reduce_all(is_mask[:3]) | ~has_masks
        order = tf.where(has_masks, tf.argmax(masks, 1), tf.constant([2, 1, 0, 3], tf.int64))
        has_alpha = has_masks & is_mask[3] & (header >= _HEADER_WITH_ALPHA) & tf.equal(bits, 32)
        order = require(usable, "This BMP's channels are not whole bytes. Save the image as PNG.", order)
        pixels = tf.reshape(rows[:, : width * bits // 8], [height, width, -1])
        return tf.gather(pixels, order[: 3 + tf.cast(has_alpha, tf.int32)], axis=2)

    depth_class = tf.cast(bits > 8, tf.int32) + tf.cast(bits > 16, tf.int32)
    pixels = tf.switch_case(depth_class, [paletted, packed, whole_bytes])
    return tf.reverse(pixels, tf.zeros([tf.cast(~top_down, tf.int32)], tf.int32))


def _look_up(table: tf.Tensor, indices: tf.Tensor, width: tf.Tensor) -> tf.Tensor:
    return tf.gather(table, tf.cast(indices[:, :width], tf.int32))
