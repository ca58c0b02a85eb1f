"""The one definition of how a decoded image becomes the network's input.

Evaluation, prediction and every serving signature call `fit_to_input` and then `normalise`.
"""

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
    scale = tf.constant([1 / (255 * std) for std in settings.std])
    shift = tf.constant(settings.mean) / tf.constant(settings.std)
    return tf.cast(images, tf.float32) * scale - shift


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
    resized = tf.image.resize(images, (height, width), interpolation, antialias=True)
    return tf.cast(tf.clip_by_value(resized + 0.5, 0, 255), tf.uint8)


def _resize_and_crop(images: tf.Tensor, size: int, short_side: int, interpolation: str) -> tf.Tensor:
    if images.shape[-3:-1] == (size, size) and short_side == size:
        return images
    shape = tf.cast(tf.shape(images)[-3:-1], tf.int64)
    scaled = shape * short_side // tf.reduce_min(shape)
    corner = tf.round(tf.cast(scaled - size, tf.float32) / 2)
    batch = images if images.shape.rank == 4 else images[None]
    # One op resizes and crops, so a long thin image never exists at its scaled size.
    cropped = tf.raw_ops.ScaleAndTranslate(
        images=batch,
        size=[size, size],
        scale=tf.cast(scaled, tf.float32) / tf.cast(shape, tf.float32),
        translation=-corner,
        kernel_type={"bilinear": "triangle", "bicubic": "keyscubic"}[interpolation],
        antialias=True,
    )
    cropped = tf.cast(tf.clip_by_value(cropped + 0.5, 0, 255), tf.uint8)
    return cropped if images.shape.rank == 4 else cropped[0]
