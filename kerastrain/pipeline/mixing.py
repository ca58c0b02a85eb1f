"""MixUp and CutMix: each image takes a share of its neighbour, and of its neighbour's label."""

import math

import tensorflow as tf

from kerastrain.config.pipeline import AugmentConfig
from kerastrain.pipeline.augment_boxes import box_mask, clipped_span, image_sides
from kerastrain.pipeline.draws import Draws


def mix(
    images: tf.Tensor, labels: tf.Tensor, num_classes: int, config: AugmentConfig, draws: Draws
) -> tuple[tf.Tensor, tf.Tensor]:
    """float32 images and int labels `[N]` to images and float32 shares `[N, num_classes]`.

    Positions 2k and 2k + 1 of the epoch are partners, so cutting it into other even batches changes
    nothing. An image whose partner is in another batch stays as it is.
    """
    images, targets = tf.convert_to_tensor(images), tf.one_hot(labels, num_classes)
    if not config.mixes:
        return images, targets
    partners = _partners(tf.shape(images)[0], draws.start)
    random = draws.uniform("mix", 6)
    chosen = random[:, 0] < config.mix_probability
    cuts = random[:, 1] < (0.5 if config.mixup and config.cutmix else float(bool(config.cutmix)))
    taken = tf.zeros_like(random[:, 0])
    if config.mixup:
        taken = tf.where(chosen & ~cuts, _symmetric_beta(config.mixup, random[:, 2:4]), 0.0)
    by_pixel = taken[:, None, None, None]
    if config.cutmix:
        side = tf.sqrt(tf.where(chosen & cuts, _symmetric_beta(config.cutmix, random[:, 2:4]), 0.0))
        height, width = image_sides(images)
        rows = clipped_span(random[:, 4], tf.round(side * height), height)
        columns = clipped_span(random[:, 5], tf.round(side * width), width)
        mask = box_mask(images, rows, columns)
        by_pixel = by_pixel + mask if config.mixup else mask
        taken += (rows[1] - rows[0]) * (columns[1] - columns[0]) / (height * width)
    mixed = images + by_pixel * (tf.gather(images, partners) - images)
    targets += taken[:, None] * (tf.gather(targets, partners) - targets)
    return tf.ensure_shape(mixed, images.shape), tf.ensure_shape(targets, [images.shape[0], num_classes])


def _partners(count: tf.Tensor, start: tf.Tensor) -> tf.Tensor:
    odd = tf.cast(start % 2, tf.int32)
    return tf.clip_by_value(tf.bitwise.bitwise_xor(tf.range(count) + odd, 1) - odd, 0, count - 1)


def _symmetric_beta(alpha: float, random: tf.Tensor) -> tf.Tensor:
    """Beta(alpha, alpha) from exactly two uniforms, where the usual samplers reject an unknown number.

    The polar method gives Student's t with 2 alpha degrees of freedom, which maps onto this Beta.
    """
    radius = tf.sqrt(tf.math.expm1(-tf.math.log1p(-random[:, 0]) / max(alpha, 1e-6)))
    student = radius * tf.cos(2 * math.pi * random[:, 1])
    return tf.clip_by_value((1 + tf.sin(tf.atan(student))) / 2, 0, 1)
