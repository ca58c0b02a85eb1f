"""Augments a batch at a time, with separate random choices for each image."""

import math

import tensorflow as tf

from kerastrain.config.pipeline import AugmentConfig
from kerastrain.pipeline.augment_boxes import box_mask, clipped_span, image_sides
from kerastrain.pipeline.augment_color import GREY, jitter
from kerastrain.pipeline.draws import Draws
from kerastrain.pipeline.mixing import mix
from kerastrain.pipeline.randaugment import randaugment

__all__ = ["augment", "mix"]

_ERASING_ASPECT = 3.3  # the rectangle is at most this many times longer than wide


def augment(images: tf.Tensor, config: AugmentConfig, draws: Draws) -> tf.Tensor:
    """uint8 `[N, H, W, 1 or 3]` to the same: RandAugment, colour jitter, cutout, then erasing."""
    images = tf.convert_to_tensor(images)
    shape = images.shape
    for layer in range(config.randaugment):
        images = randaugment(images, config.randaugment_magnitude, draws.uniform(f"randaugment {layer}", 2))
    if config.color_jitter or config.hue_jitter:
        signed = 2 * draws.uniform("color jitter", 4) - 1
        brightness, contrast, saturation = tf.unstack(1 + config.color_jitter * signed[:, :3], 3, axis=1)
        images = jitter(images, brightness, contrast, saturation, config.hue_jitter * signed[:, 3])
    if config.cutout:
        images = _cutout(images, config.cutout, draws.uniform("cutout", 2))
    if config.erasing:
        images = _erase(images, config, draws.uniform("erasing", 5))
    return tf.ensure_shape(images, shape)


def _cutout(images: tf.Tensor, side: int, random: tf.Tensor) -> tf.Tensor:
    """The square's centre falls anywhere, so part of it may lie outside the image."""
    height, width = image_sides(images)
    rows, columns = clipped_span(random[:, 0], side, height), clipped_span(random[:, 1], side, width)
    return _grey_out(images, box_mask(images, rows, columns))


def _erase(images: tf.Tensor, config: AugmentConfig, random: tf.Tensor) -> tf.Tensor:
    chance, size, shape, down, across = tf.unstack(random, 5, axis=1)
    height, width = image_sides(images)
    least, most = config.erasing_area
    area = (least + (most - least) * size) * height * width
    aspect = tf.exp((2 * shape - 1) * math.log(_ERASING_ASPECT))
    # A rectangle that would not fit is made squarer, not drawn again.
    tall = tf.minimum(tf.maximum(tf.sqrt(area * aspect), area / width), height)
    wide = tf.clip_by_value(tf.round(area / tall), 1, width)
    tall = tf.where(chance < config.erasing, tf.maximum(tf.round(tall), 1), 0.0)
    top, left = tf.floor(down * (height - tall + 1)), tf.floor(across * (width - wide + 1))
    return _grey_out(images, box_mask(images, (top, top + tall), (left, left + wide)))


def _grey_out(images: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    return images + mask * (GREY - images)  # uint8 wraps around, and back
