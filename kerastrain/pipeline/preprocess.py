"""The one definition of how a decoded image becomes the network's input.

Evaluation, prediction and every serving signature call `fit_to_input` and then `normalise`.
"""

import numpy as np
import tensorflow as tf

from kerastrain.config.pipeline import Preprocessing

# ITU-R 601 luma in 16-bit fixed point, which is how Pillow converts to grey.
_LUMA = (19595, 38470, 7471)


def fit_to_input(images: tf.Tensor, settings: Preprocessing) -> tf.Tensor:
    """uint8 `[H, W, 1 or 3]`, or a batch of them, to uint8 of the network's size and channels."""
    size = settings.image_size
    if settings.resize == "squash":
        images = resize(images, size, size, settings.interpolation)
    else:
        images = _resize_and_crop(images, size, int(size / settings.crop_fraction), settings.interpolation)
    images = match_channels(images, settings.channels)
    return tf.ensure_shape(images, [*images.shape[:-3], *settings.shape])


def normalise(images: tf.Tensor, settings: Preprocessing) -> tf.Tensor:
    """Pixels on 0..255, of any type, to float32 network input."""
    images = tf.cast(images, tf.float32)
    scale = np.array([1 / (255 * std) for std in settings.std], np.float32)
    shift = np.divide(settings.mean, settings.std, dtype=np.float32)
    if len(shift) == 1 or tuple(images.shape[-3:]) != settings.shape:
        return images * scale - shift
    # Broadcasting three values is four times slower than broadcasting a row of them.
    scale, shift = (np.resize(values, 3 * settings.image_size) for values in (scale, shift))
    return tf.reshape(tf.reshape(images, [-1, len(scale)]) * scale - shift, _shape_of(images))


def match_channels(images: tf.Tensor, channels: int) -> tf.Tensor:
    """Repeats grey as colour, or takes the luma of colour."""
    if images.shape[-1] == channels:
        return images
    colour = tf.broadcast_to(images, tf.concat([tf.shape(images)[:-1], [3]], 0))
    if channels == 3:
        return colour
    luma = tf.reduce_sum(tf.cast(colour, tf.int32) * _LUMA, -1, keepdims=True)
    return tf.cast((luma + 0x8000) // 0x10000, tf.uint8)


def resize(images: tf.Tensor, height: tf.Tensor, width: tf.Tensor, interpolation: str) -> tf.Tensor:
    """Antialiased, and rounded to uint8 as Pillow does, since pretrained weights expect that."""
    if isinstance(height, int) and images.shape[-3:-1] == (height, width):
        return images
    return to_bytes(tf.image.resize(images, (height, width), interpolation, antialias=True))


def to_bytes(images: tf.Tensor) -> tf.Tensor:
    """Rounds and clips to uint8. `clip_by_value` would be slower."""
    return tf.cast(tf.minimum(tf.maximum(images + 0.5, 0), 255), tf.uint8)


def _shape_of(images: tf.Tensor) -> list[int]:
    return [-1 if side is None else side for side in images.shape]


def _resize_and_crop(images: tf.Tensor, size: int, short_side: int, interpolation: str) -> tf.Tensor:
    if images.shape[-3:-1] == (size, size) and short_side == size:
        return images
    shape = tf.cast(tf.shape(images)[-3:-1], tf.int64)
    scaled = shape * short_side // tf.reduce_min(shape)
    corner = tf.round(tf.cast(scaled - size, tf.float32) / 2)
    scale = tf.cast(scaled, tf.float32) / tf.cast(shape, tf.float32)
    batch = images if images.shape.rank == 4 else images[None]
    count, height, width, channels = tf.unstack(tf.shape(batch), 4)
    # Pillow resizes across, rounds to uint8, then resizes down; 1% of top-1 answers turn on that rounding.
    columns = tf.transpose(tf.reshape(batch, [count, height, width * channels]), [0, 2, 1])
    columns = tf.reshape(columns, [count, width, channels * height])
    columns = _resize_lines(columns, size, scale[1], corner[1], interpolation)
    rows = tf.transpose(tf.reshape(columns, [count, size * channels, height]), [0, 2, 1])
    rows = _resize_lines(rows, size, scale[0], corner[0], interpolation)
    cropped = tf.reshape(rows, [count, size, size, images.shape[-1] or channels])
    return cropped if images.shape.rank == 4 else cropped[0]


def _resize_lines(
    lines: tf.Tensor, size: int, scale: tf.Tensor, first: tf.Tensor, interpolation: str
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
