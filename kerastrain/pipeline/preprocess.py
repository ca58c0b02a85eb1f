"""The one definition of how a decoded image becomes the network's input.

Evaluation, prediction and every serving signature call `fit_to_input` and then `normalise`.
"""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from kerastrain.config.pipeline import Preprocessing

# ITU-R 601 luma in 16-bit fixed point, which is how Pillow converts to grey.
LUMA = (19595, 38470, 7471)


def fit_to_input(images: tf.Tensor, settings: Preprocessing) -> tf.Tensor:
    """Brings uint8 `[H, W, 1 or 3]`, or a batch of them, to uint8 of the network's size and channels."""
    if settings.resize == "squash":
        images = resize(images, *settings.size, settings.interpolation)
    elif settings.resize == "pad":
        images = _resize_to_fit(images, settings)
    else:
        images = _resize_and_crop(images, settings)
    images = match_channels(images, settings.channels)
    if settings.resize == "pad":
        images = pad_to_input(images, settings)
    return tf.ensure_shape(images, [*images.shape[:-3], *settings.shape])


def size_within(height: tf.Tensor, width: tf.Tensor, settings: Preprocessing) -> tf.Tensor:
    """Returns the largest int32 `[height, width]` of this image's proportions that fits in the input."""
    sides = tf.cast(tf.stack([height, width]), tf.float64)
    scaled = sides[:, None] * settings.size / sides  # Multiplying first keeps a tie, such as 150.5, exact.
    return tf.maximum(tf.cast(tf.round(tf.reduce_min(scaled, 1)), tf.int32), 1)


def pad_to_input(images: tf.Tensor, settings: Preprocessing) -> tf.Tensor:
    """Centres pixels on 0..255 in the input. The border has the mean colour, which normalises to 0."""
    room = settings.size - tf.shape(images)[-3:-1]
    before = tf.cast(tf.round(room / 2), tf.int32)
    unpadded = tf.zeros([images.shape.rank - 3, 2], tf.int32)
    paddings = tf.concat([unpadded, tf.stack([before, room - before], 1), [[0, 0]]], 0)
    fill = tf.constant(np.clip(np.round(np.multiply(settings.mean, 255)), 0, 255), tf.float32)
    padded = tf.pad(tf.cast(images, tf.float32) - fill, paddings) + fill
    return tf.ensure_shape(tf.cast(padded, images.dtype), [*images.shape[:-3], *settings.shape])


def normalise(images: tf.Tensor, settings: Preprocessing) -> tf.Tensor:
    """Scales pixels on 0..255, of any type, to the network's float32 input."""
    images = tf.cast(images, tf.float32)
    scale = np.array([1 / (255 * std) for std in settings.std], np.float32)
    shift = np.divide(settings.mean, settings.std, dtype=np.float32)
    if len(shift) == 1 or tuple(images.shape[-3:]) != settings.shape:
        return images * scale - shift
    # Broadcasting three values is four times slower than broadcasting a row of them.
    scale, shift = (np.resize(values, 3 * settings.size[1]) for values in (scale, shift))
    return tf.reshape(tf.reshape(images, [-1, len(scale)]) * scale - shift, _shape_of(images))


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


def _shape_of(images: tf.Tensor) -> list[int]:
    return [-1 if side is None else side for side in images.shape]


def _resize_to_fit(images: tf.Tensor, settings: Preprocessing) -> tf.Tensor:
    if images.shape[-3:-1] == settings.size:
        return images
    size = size_within(tf.shape(images)[-3], tf.shape(images)[-2], settings)
    return _resize_window(images, size, tf.zeros(2), tf.unstack(size), settings.interpolation)


def _resize_and_crop(images: tf.Tensor, settings: Preprocessing) -> tf.Tensor:
    """Resizes until the image covers the input, enlarged by the crop fraction, and takes the centre."""
    cover = tuple(int(side / settings.crop_fraction) for side in settings.size)
    if images.shape[-3:-1] == settings.size == cover:
        return images
    shape = tf.cast(tf.shape(images)[-3:-1], tf.int64)
    scaled = tf.maximum(shape * cover[0] // shape[0], shape * cover[1] // shape[1])
    corner = tf.round(tf.cast(scaled - settings.size, tf.float32) / 2)
    return _resize_window(images, scaled, corner, settings.size, settings.interpolation)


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
