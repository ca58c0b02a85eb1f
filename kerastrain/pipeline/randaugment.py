"""RandAugment (Cubuk et al., 2020): each image gets one of 14 operations, picked at random.

Images that picked the same kind of operation go through it together.
"""

import math
from collections.abc import Callable

import tensorflow as tf

from kerastrain.pipeline import color

_FULL_MAGNITUDE = 30
# What that magnitude means.
_SHEAR, _SHIFT, _DEGREES, _ENHANCE, _BITS_DROPPED = 0.3, 0.45, 30, 0.9, 4

# Takes the images, their signed strengths `[N, operations]` (0 but for the one picked), and the strength.
_Kind = Callable[[tf.Tensor, tf.Tensor, float], tf.Tensor]


def random_operation(images: tf.Tensor, magnitude: float, random: tf.Tensor) -> tf.Tensor:
    """Applies one operation to each uint8 image. `random`, `[N, 2]` on [0, 1), picks it and its sign."""
    strength = magnitude / _FULL_MAGNITUDE
    picked = tf.cast(random[:, 0] * len(OPERATIONS), tf.int32)
    signed = tf.one_hot(picked, len(OPERATIONS)) * tf.where(random[:, 1:] < 0.5, -strength, strength)
    kinds = tf.gather([index for index, (names, _) in enumerate(_KINDS) for _ in names], picked)
    places = tf.dynamic_partition(tf.range(tf.shape(images)[0]), kinds, len(_KINDS))
    results = []
    for (names, kind), chosen in zip(_KINDS, places, strict=True):
        first = OPERATIONS.index(names[0])
        amounts = tf.gather(signed, chosen)[:, first : first + len(names)]
        results.append(kind(tf.gather(images, chosen), amounts, strength))
    return tf.ensure_shape(tf.dynamic_stitch(places, results), images.shape)


def image_sides(images: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns a batch's height and width as float32."""
    shape = tf.cast(tf.shape(images), tf.float32)
    return shape[1], shape[2]


def _warp(images: tf.Tensor, amounts: tf.Tensor, strength: float) -> tf.Tensor:
    shear_x, shear_y, shift_x, shift_y, turn = tf.unstack(amounts, 5, axis=1)
    height, width = image_sides(images)
    angle = turn * math.radians(_DEGREES)
    # The output pixel (x, y) shows the input at (a x + b y + c, d x + e y + f), turning about the centre.
    a = e = tf.cos(angle)
    b, d = shear_x * _SHEAR - tf.sin(angle), shear_y * _SHEAR + tf.sin(angle)
    x, y = (width - 1) / 2, (height - 1) / 2
    c = x - a * x - b * y + tf.round(shift_x * _SHIFT * width)
    f = y - d * x - e * y + tf.round(shift_y * _SHIFT * height)
    return tf.raw_ops.ImageProjectiveTransformV3(
        images=images,
        transforms=tf.stack([a, b, c, d, e, f, tf.zeros_like(a), tf.zeros_like(a)], 1),
        output_shape=tf.shape(images)[1:3],
        fill_value=float(color.GREY),
        interpolation="NEAREST",
    )


def _enhance(images: tf.Tensor, amounts: tf.Tensor, strength: float) -> tf.Tensor:
    brightness, contrast, saturation = tf.unstack(1 + _ENHANCE * amounts, 3, axis=1)
    return color.jitter(images, brightness, contrast, saturation, tf.zeros_like(brightness))


_KINDS: list[tuple[tuple[str, ...], _Kind]] = [
    (("identity",), lambda images, amounts, strength: images),
    (("shear_x", "shear_y", "translate_x", "translate_y", "rotate"), _warp),
    (("brightness", "contrast", "saturation"), _enhance),
    (("sharpness",), lambda images, amounts, _: color.sharpen(images, 1 + _ENHANCE * amounts[:, 0])),
    (
        ("posterize",),
        lambda images, _, strength: color.posterize(images, 8 - round(_BITS_DROPPED * strength)),
    ),
    (("solarize",), lambda images, _, strength: color.solarize(images, 256 - round(255 * strength))),
    (("autocontrast",), lambda images, amounts, strength: color.autocontrast(images)),
    (("equalize",), lambda images, amounts, strength: color.equalize(images)),
]
OPERATIONS = [name for names, _ in _KINDS for name in names]
