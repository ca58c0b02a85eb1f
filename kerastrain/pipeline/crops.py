"""Random crops and flips, for a whole batch at once."""

import math

import tensorflow as tf

from kerastrain.config.pipeline import CropConfig
from kerastrain.pipeline.draws import Draws

_TRIES = 10


def flips(config: CropConfig, draws: Draws, indices: tf.Tensor) -> tf.Tensor:
    """Which examples are mirrored."""
    if config.flip == "random":
        return draws.uniform("flip", 1)[:, 0] < 0.5
    if config.flip == "alternate":  # Shards are shuffled, so an index's parity is as good as a coin.
        return (indices + tf.cast(draws.epoch, indices.dtype)) % 2 == 1
    return tf.zeros_like(indices, tf.bool)


def mirror_one(image: tf.Tensor, flipped: tf.Tensor) -> tf.Tensor:
    return tf.cond(flipped, lambda: tf.reverse(image, [1]), lambda: image)


def mirror(images: tf.Tensor, flipped: tf.Tensor) -> tf.Tensor:
    # Whole images are copied; `tf.where` would decide pixel by pixel.
    size = tf.shape(images)[0]
    both = tf.concat([images, tf.reverse(images, [2])], 0)
    return tf.ensure_shape(tf.gather(both, tf.range(size) + size * tf.cast(flipped, tf.int32)), images.shape)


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


def random_windows(height: tf.Tensor, width: tf.Tensor, config: CropConfig, draws: Draws) -> tf.Tensor:
    """int32 `[N, 4]`: top, left, height and width of a random resized crop of each image."""
    height, width = (tf.reshape(tf.cast(side, tf.float32), [-1, 1]) for side in (height, width))
    narrowest, widest = config.crop_aspect
    area = height * width * _between(*config.crop_area, draws.uniform("crop area", _TRIES))
    aspect = tf.exp(_between(math.log(narrowest), math.log(widest), draws.uniform("crop aspect", _TRIES)))
    tried = tf.round(tf.sqrt(tf.stack([area / aspect, area * aspect], -1)))

    # When no try fits, take the largest window of an allowed shape.
    whole = tf.stack([height, width], -1)
    largest = tf.minimum(whole, tf.round(tf.stack([width / narrowest, height * widest], -1)))
    tried = tf.concat([tried, largest + tf.zeros_like(tried[:, :1])], 1)
    first_fit = tf.argmax(tf.cast(tf.reduce_all(tried <= whole, -1), tf.int32), 1)
    sides = tf.maximum(tf.gather(tried, first_fit, batch_dims=1), 1)
    room = whole[:, 0] - sides
    corner = tf.minimum(tf.floor(draws.uniform("crop corner", 2) * (room + 1)), room)
    return tf.cast(tf.concat([corner, sides], 1), tf.int32)


def resize_windows(images: tf.Tensor, windows: tf.Tensor, size: int) -> tf.Tensor:
    """Bilinear resized crops of a batch of small images, as uint8."""
    corner, sides = tf.split(tf.cast(windows, tf.float32), 2, 1)
    last = tf.constant(images.shape[1:3].as_list(), tf.float32) - 1
    # The op takes the centres of the first and last output pixels, as shares of the image.
    inset = tf.maximum((sides / size - 1) / 2, 0)
    boxes = tf.concat([corner + inset, corner + sides - 1 - inset], 1) / tf.tile(tf.maximum(last, 1), [2])
    boxes = tf.clip_by_value(boxes, 1e-6, 1 - 1e-6)  # Rounding past the edge would read as black.
    crops = tf.image.crop_and_resize(images, boxes, tf.range(tf.shape(images)[0]), (size, size))
    return tf.cast(crops + 0.5, tf.uint8)


def _between(least: float, most: float, uniform: tf.Tensor) -> tf.Tensor:
    return least + (most - least) * uniform
