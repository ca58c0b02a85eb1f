"""Reads file headers inside the graph, and refuses what cannot be served."""

from collections.abc import Sequence

import tensorflow as tf


def length(content: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.strings.length(content), tf.int64)


def part(content: tf.Tensor, start: tf.Tensor | int, count: tf.Tensor | int) -> tf.Tensor:
    """Returns `content[start : start + count]`, which like a Python slice may run past the end."""
    if not (isinstance(start, int) and start == 0):
        start = tf.minimum(tf.convert_to_tensor(start, tf.int64), length(content))
    return tf.strings.substr(
        content, tf.convert_to_tensor(start, tf.int64), tf.convert_to_tensor(count, tf.int64)
    )


def byte_values(content: tf.Tensor, start: tf.Tensor | int, count: int) -> tf.Tensor:
    """Returns int64 `[count]`, with zeros past the end, so that a short file is the decoder's to refuse."""
    return tf.cast(tf.io.decode_raw(part(content, start, count), tf.uint8, fixed_length=count), tf.int64)


def numbers(values: tf.Tensor, fields: Sequence[tuple[int, int]], *, big_endian: bool = False) -> tf.Tensor:
    """Reads the unsigned numbers at each (offset, size) of `byte_values`, or of every row of them."""
    weights = [[0] * values.shape[-1] for _ in fields]
    for row, (offset, size) in zip(weights, fields, strict=True):
        places = [256**place for place in range(size)]
        row[offset : offset + size] = reversed(places) if big_endian else places
    return tf.reduce_sum(tf.expand_dims(values, -2) * tf.constant(weights, tf.int64), -1)


def require(condition: tf.Tensor, message: tf.Tensor | str, value: tf.Tensor) -> tf.Tensor:
    """Gives `value` once `condition` holds. Otherwise the request fails with INVALID_ARGUMENT."""
    with tf.control_dependencies([tf.raw_ops.Assert(condition=condition, data=[message])]):
        return tf.identity(value)


def require_size(height: tf.Tensor, width: tf.Tensor, max_pixels: int, value: tf.Tensor) -> tf.Tensor:
    pixels = tf.cast(height, tf.float64) * tf.cast(width, tf.float64)  # Two 32-bit sides overflow an int64.
    template = (
        f"The image is {{}} x {{}} pixels, and this model takes 1 to {max_pixels} in all. "
        "Shrink the image, or export with a higher --serving_max_pixels."
    )
    return require((pixels > 0) & (pixels <= max_pixels), tf.strings.format(template, [width, height]), value)
