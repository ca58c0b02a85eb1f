"""One rectangle per image, for cutout, erasing and CutMix."""

import tensorflow as tf

Span = tuple[tf.Tensor, tf.Tensor]  # float32 `[N]` each: the first pixel, and one past the last


def image_sides(images: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Height and width as float32."""
    shape = tf.cast(tf.shape(images), tf.float32)
    return shape[1], shape[2]


def clipped_span(position: tf.Tensor, length: tf.Tensor | int, side: tf.Tensor) -> Span:
    """`length` pixels centred `position` (on 0..1) of the way along `side`, less what lies outside."""
    length = tf.cast(length, tf.float32)
    first = tf.floor(position * side - length / 2 + 0.5)
    return tf.maximum(first, 0), tf.minimum(first + length, side)


def box_mask(images: tf.Tensor, rows: Span, columns: Span) -> tf.Tensor:
    """Of the shape and type of `images`: 1 inside each image's rectangle, 0 outside.

    A mask to multiply by, built by copying whole rows: `tf.where` and broadcasting are several times slower.
    """
    shape = tf.shape(images)
    crossing = tf.cast(_within(tf.range(shape[2] * shape[3]) // shape[3], columns), images.dtype)
    lines = tf.pad(crossing, [[1, 0], [0, 0]])  # an empty line, then one that crosses each rectangle
    picks = tf.cast(_within(tf.range(shape[1]), rows), tf.int32) * tf.range(1, shape[0] + 1)[:, None]
    return tf.reshape(tf.gather(lines, picks), shape)


def _within(pixels: tf.Tensor, span: Span) -> tf.Tensor:
    pixels = tf.cast(pixels, tf.float32)
    return (pixels >= span[0][:, None]) & (pixels < span[1][:, None])
