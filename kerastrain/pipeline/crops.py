"""Crops, flips and turns images at random, a whole batch at once."""

import math

import tensorflow as tf

from kerastrain.config.pipeline import CropConfig
from kerastrain.pipeline.order import Draws

_TRIES = 10


def flips(config: CropConfig, draws: Draws, indices: tf.Tensor) -> tf.Tensor:
    """Returns which examples are mirrored left to right."""
    if config.flip in ("random", "both"):
        return draws.uniform("flip", 1)[:, 0] < 0.5
    if config.flip == "alternate":  # Shards are shuffled, so an index's parity is as good as a coin.
        return (indices + tf.cast(draws.epoch, indices.dtype)) % 2 == 1
    return tf.zeros_like(indices, tf.bool)


def mirror_one(image: tf.Tensor, flipped: tf.Tensor) -> tf.Tensor:
    return tf.cond(flipped, lambda: tf.reverse(image, [1]), lambda: image)


def mirror(images: tf.Tensor, flipped: tf.Tensor, axis: int = 2) -> tf.Tensor:
    """Reverses the images that `flipped` marks: left to right, or along another `axis`."""
    # Whole images are copied; `tf.where` would decide pixel by pixel.
    size = tf.shape(images)[0]
    both = tf.concat([images, tf.reverse(images, [axis])], 0)
    return tf.ensure_shape(tf.gather(both, tf.range(size) + size * tf.cast(flipped, tf.int32)), images.shape)


def flip_and_turn(images: tf.Tensor, config: CropConfig, draws: Draws) -> tf.Tensor:
    """Applies the vertical flips and the right-angle turns that `config` asks for."""
    if config.flip in ("vertical", "both"):
        images = mirror(images, draws.uniform("vertical flip", 1)[:, 0] < 0.5, axis=1)
    if not config.turns:
        return images
    quarters = (0, 1, 2, 3) if images.shape[1] == images.shape[2] else (0, 2)
    picked = tf.cast(draws.uniform("turn", 1)[:, 0] * len(quarters), tf.int32)
    groups = tf.dynamic_partition(tf.range(tf.shape(images)[0]), picked, len(quarters))
    turned = [tf.image.rot90(tf.gather(images, group), k) for k, group in zip(quarters, groups, strict=True)]
    return tf.ensure_shape(tf.dynamic_stitch(groups, turned), images.shape)


def pad_and_crop(images: tf.Tensor, config: CropConfig, draws: Draws) -> tf.Tensor:
    """Shifts each uint8 image by up to `crop_padding` pixels each way."""
    _, height, width, channels = images.shape
    reflect = config.padding_mode == "reflect"
    padding = min(config.crop_padding, height - 1, width - 1) if reflect else config.crop_padding
    choices = 2 * padding + 1
    top, left = tf.unstack(tf.cast(draws.uniform("shift", 2) * choices, tf.int32), axis=1)
    size = tf.shape(images)[0]

    # Every step copies whole rows, which is several times faster than gathering pixels.
    rows = tf.reshape(images, [-1, width * channels])
    if reflect:
        before = tf.reshape(tf.reverse(images[:, :, 1 : padding + 1], [2]), [size * height, -1])
        after = tf.reshape(tf.reverse(images[:, :, width - padding - 1 : -1], [2]), [size * height, -1])
    else:
        before = after = tf.zeros([size * height, padding * channels], images.dtype)
    rows = tf.concat([before, rows, after], 1)

    source = top[:, None] + tf.range(-padding, height - padding)
    if reflect:
        source = height - 1 - tf.abs(height - 1 - tf.abs(source))
    inside = (source >= 0) & (source < height)
    source = tf.where(inside, source + tf.range(size)[:, None] * height, size * height)
    rows = tf.gather(tf.concat([rows, tf.zeros_like(rows[:1])], 0), source)

    groups = tf.dynamic_partition(tf.range(size), left, choices)
    shifted = [
        tf.gather(rows, group)[:, :, offset * channels : (offset + width) * channels]
        for offset, group in enumerate(groups)
    ]
    restored = tf.gather(tf.concat(shifted, 0), tf.math.invert_permutation(tf.concat(groups, 0)))
    return tf.reshape(restored, [-1, height, width, channels])


def random_windows(
    height: tf.Tensor, width: tf.Tensor, config: CropConfig, draws: Draws, aspect: tf.Tensor | float = 1.0
) -> tf.Tensor:
    """Returns int32 `[N, 4]`: the top, left, height and width of a random window in each image.

    `aspect` is the width over height that the windows will be resized to, for all or for each.
    """
    usual = tf.reshape(tf.cast(aspect, tf.float32), [-1, 1])
    height, width = (tf.reshape(tf.cast(side, tf.float32), [-1, 1]) for side in (height, width))
    narrowest, widest = config.crop_aspect
    area = height * width * _between(*config.crop_area, draws.uniform("crop area", _TRIES))
    aspect = usual * tf.exp(
        _between(math.log(narrowest), math.log(widest), draws.uniform("crop aspect", _TRIES))
    )
    tried = tf.round(tf.sqrt(tf.stack([area / aspect, area * aspect], -1)))

    # When no try fits, take the largest window of an allowed shape.
    whole = tf.stack([height, width], -1)
    largest = tf.minimum(
        whole, tf.round(tf.stack([width / (usual * narrowest), height * usual * widest], -1))
    )
    tried = tf.concat([tried, largest + tf.zeros_like(tried[:, :1])], 1)
    first_fit = tf.argmax(tf.cast(tf.reduce_all(tried <= whole, -1), tf.int32), 1)
    sides = tf.maximum(tf.gather(tried, first_fit, batch_dims=1), 1)
    room = whole[:, 0] - sides
    corner = tf.minimum(tf.floor(draws.uniform("crop corner", 2) * (room + 1)), room)
    return tf.cast(tf.concat([corner, sides], 1), tf.int32)


def resize_windows(images: tf.Tensor, windows: tf.Tensor, size: tuple[int, int] | tf.Tensor) -> tf.Tensor:
    """Cuts a window from each small image and resizes it bilinearly to `size`, as uint8."""
    corner, sides = tf.split(tf.cast(windows, tf.float32), 2, 1)
    last = tf.constant(images.shape[1:3].as_list(), tf.float32) - 1
    # The op takes the centres of the first and last output pixels, as shares of the image.
    inset = tf.maximum((sides / tf.cast(size, tf.float32) - 1) / 2, 0)
    boxes = tf.concat([corner + inset, corner + sides - 1 - inset], 1) / tf.tile(tf.maximum(last, 1), [2])
    boxes = tf.clip_by_value(boxes, 1e-6, 1 - 1e-6)  # Rounding past the edge would read as black.
    crops = tf.image.crop_and_resize(images, boxes, tf.range(tf.shape(images)[0]), size)
    return tf.cast(crops + 0.5, tf.uint8)


def _between(least: float, most: float, uniform: tf.Tensor) -> tf.Tensor:
    return least + (most - least) * uniform
