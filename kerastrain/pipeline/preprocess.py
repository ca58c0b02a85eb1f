"""The one definition of how a decoded image becomes the network's input.

Evaluation, prediction and every serving signature call `fit_to_input` and then `normalise`.
"""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from kerastrain.config.pipeline import Preprocessing
from kerastrain.pipeline.geometry import (
    LUMA,
    border_colour,
    margin,
    placement,
    scale_and_shift,
    size_to_cover,
)


def fit_to_input(images: tf.Tensor, settings: Preprocessing) -> tf.Tensor:
    """Brings uint8 `[H, W, 1 or 3]`, or a batch of them, to uint8 of the network's size and channels."""
    if settings.resize == "squash":
        images = resize(images, *settings.size, settings.interpolation)
    else:
        images = _resize_in_proportion(images, settings)
    images = match_channels(images, settings.channels)
    if settings.resize == "pad":
        images = pad_to_input(images, settings)
    return tf.ensure_shape(images, [*images.shape[:-3], *settings.shape])


def size_within(height: tf.Tensor, width: tf.Tensor, settings: Preprocessing) -> tf.Tensor:
    """Returns the largest int32 `[height, width]` of this image's proportions that fits in the input."""
    return tf.cast(placement(tf.cast(tf.stack([height, width]), tf.int64), settings, tf)[0], tf.int32)


def pad_to_input(images: tf.Tensor, settings: Preprocessing) -> tf.Tensor:
    """Centres pixels on 0..255 in the input. The border has the mean colour, which normalises to 0."""
    room = settings.size - tf.shape(images)[-3:-1]
    before = margin(room)
    unpadded = tf.zeros([images.shape.rank - 3, 2], tf.int32)
    paddings = tf.concat([unpadded, tf.stack([before, room - before], 1), [[0, 0]]], 0)
    fill = border_colour(settings)
    padded = tf.pad(tf.cast(images, tf.float32) - fill, paddings) + fill
    return tf.ensure_shape(tf.cast(padded, images.dtype), [*images.shape[:-3], *settings.shape])


def normalise(images: tf.Tensor, settings: Preprocessing) -> tf.Tensor:
    """Scales pixels on 0..255, of any type, to the network's float32 input."""
    images = tf.cast(images, tf.float32)
    scale, shift = scale_and_shift(settings)
    if len(shift) == 1 or tuple(images.shape[-3:]) != settings.shape:
        return images * scale - shift
    # Broadcasting three values is four times slower than broadcasting a row of them.
    scale, shift = (np.resize(values, 3 * settings.size[1]) for values in (scale, shift))
    rows = tf.reshape(images, [-1, len(scale)]) * scale - shift
    return tf.reshape(rows, [-1 if side is None else side for side in images.shape])


def normalise_bytes(batch: tuple[tf.Tensor, ...], settings: Preprocessing) -> tuple[tf.Tensor, ...]:
    """Finishes a batch that was sent to a GPU as uint8, at a quarter of the size. Others pass unchanged."""
    images, *rest = batch
    return (normalise(images, settings), *rest) if images.dtype == tf.uint8 else batch


def match_channels(images: tf.Tensor, channels: int) -> tf.Tensor:
    """Repeats grey as colour, or takes the luma of colour."""
    if images.shape[-1] == channels:
        return images
    colour = tf.broadcast_to(images, tf.concat([tf.shape(images)[:-1], [3]], 0))
    if channels == 3:
        return colour
    luma = tf.reduce_sum(tf.cast(colour, tf.int32) * LUMA, -1, keepdims=True)
    return tf.cast((luma + 0x8000) // 0x10000, tf.uint8)


def resize(images: tf.Tensor, height: tf.Tensor, width: tf.Tensor, interpolation: str) -> tf.Tensor:
    """Resizes with antialiasing and rounds to uint8 as Pillow does, since pretrained weights expect that."""
    if isinstance(height, int) and images.shape[-3:-1] == (height, width):
        return images
    return to_bytes(tf.image.resize(images, (height, width), interpolation, antialias=True))


def to_bytes(images: tf.Tensor) -> tf.Tensor:
    """Rounds and clips to uint8. `clip_by_value` would be slower."""
    return tf.cast(tf.minimum(tf.maximum(images + 0.5, 0), 255), tf.uint8)


def _resize_in_proportion(images: tf.Tensor, settings: Preprocessing) -> tf.Tensor:
    """Resizes until the image fits in the input, or until it covers the input and its centre can be taken."""
    if images.shape[-3:-1] == settings.size == tuple(size_to_cover(settings)):
        return images
    scaled, corner = placement(tf.shape(images, tf.int64)[-3:-1], settings, tf)
    if settings.resize == "pad":
        size = tf.unstack(tf.cast(scaled, tf.int32))
        return _resize_window(images, scaled, tf.zeros(2), size, settings.interpolation)
    return _resize_window(images, scaled, tf.cast(corner, tf.float32), settings.size, settings.interpolation)


def _resize_window(
    images: tf.Tensor,
    scaled: tf.Tensor,
    corner: tf.Tensor,
    size: Sequence[int | tf.Tensor],
    interpolation: str,
) -> tf.Tensor:
    """Resizes to the height and width `scaled`, but computes only the window of `size` from `corner`."""
    scale = tf.cast(scaled, tf.float32) / tf.cast(tf.shape(images)[-3:-1], tf.float32)
    batch = images if images.shape.rank == 4 else images[None]
    count, height, width, channels = tf.unstack(tf.shape(batch), 4)
    # Pillow resizes across, rounds to uint8, then resizes down; 1% of top-1 answers turn on that rounding.
    columns = tf.transpose(tf.reshape(batch, [count, height, width * channels]), [0, 2, 1])
    columns = tf.reshape(columns, [count, width, channels * height])
    columns = _resize_lines(columns, size[1], scale[1], corner[1], interpolation)
    rows = tf.transpose(tf.reshape(columns, [count, size[1] * channels, height]), [0, 2, 1])
    rows = _resize_lines(rows, size[0], scale[0], corner[0], interpolation)
    cropped = tf.reshape(rows, [count, *size, images.shape[-1] or channels])
    return cropped if images.shape.rank == 4 else cropped[0]


def _resize_lines(
    lines: tf.Tensor, size: int | tf.Tensor, scale: tf.Tensor, first: tf.Tensor, interpolation: str
) -> tf.Tensor:
    """Scales axis 1 of `[N, lines, values]` and keeps `size` lines. The others are never computed."""
    # The op is vectorised only over channels, so each line goes in as one pixel.
    resized = tf.raw_ops.ScaleAndTranslate(
        images=tf.expand_dims(lines, 2),
        size=[size, 1],
        scale=[scale, 1.0],
        translation=[-first, 0.0],
        kernel_type={"bilinear": "triangle", "bicubic": "keyscubic"}[interpolation],
        antialias=True,
    )
    return to_bytes(resized)
