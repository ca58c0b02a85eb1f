"""Augments a batch at a time, with separate random choices for each image.

An augmentation is a function of `(uint8 images, config, draws)` here, and a row in
`config.pipeline.AUGMENTATIONS`. MixUp and CutMix stand apart, because they change the targets too.
"""

import logging
import math
from collections.abc import Callable

import keras
import tensorflow as tf

from kerastrain.config.pipeline import AugmentConfig, InputConfig
from kerastrain.errors import InputError
from kerastrain.pipeline.color import GREY, jitter
from kerastrain.pipeline.order import Draws
from kerastrain.pipeline.randaugment import image_sides, random_operation

log = logging.getLogger(__name__)

# A user's function or Keras layer. It takes float32 `[N, H, W, C]` on 0..255, and returns the same.
UserAugment = Callable[..., tf.Tensor]
_Extent = tuple[tf.Tensor, tf.Tensor]  # float32 `[N]` each: the first pixel, and one past the last

_ERASING_ASPECT = 3.3  # the rectangle is at most this many times longer than wide


def augment(images: tf.Tensor, config: AugmentConfig, draws: Draws) -> tf.Tensor:
    """Applies the chosen augmentations to uint8 `[N, H, W, 1 or 3]`, and returns that shape and type."""
    images = tf.convert_to_tensor(images)
    shape = images.shape
    for name in config.chosen:
        images = globals()[name](images, config, draws)
    return tf.ensure_shape(images, shape)


def warn_if_too_strong(config: InputConfig) -> None:
    """Names a flag in pixels that is so large for the input that little of an image is left."""
    height, width = config.preprocessing.size
    cutout, crop = config.augment.cutout, config.crop
    if cutout >= max(height, width):
        log.warning(
            "--cutout=%d hides most or all of each %d x %d image. Use --cutout=%d or less.",
            *(cutout, height, width, min(height, width) // 2),
        )
    if crop.crop == "pad" and crop.padding_mode == "zeros" and crop.crop_padding >= min(height, width):
        log.warning(
            "--crop_padding=%d shifts most of each %d x %d image out of view. Use --crop_padding=%d or less.",
            *(crop.crop_padding, height, width, min(height, width) // 8),
        )


def seeded(function: UserAugment, shape: tuple[int, int, int]) -> Callable[[tf.Tensor, Draws], tf.Tensor]:
    """Makes a user's augmentation a function of `(images, draws)` that returns float32 of the same shape.

    A Keras layer's seeds are taken from the draws, so that a resumed run repeats its choices.
    """
    if isinstance(function, keras.Layer):
        function(tf.zeros([1, *shape]), training=True)  # Variables cannot be made inside a data set.
    else:
        function = tf.function(function)

    def with_seeds(layer: keras.Layer, images: tf.Tensor, draws: Draws) -> tf.Tensor:
        states = [variable for variable in layer.variables if variable.name == "seed_generator_state"]
        seeds = draws.uniform("user", 2 * len(states) + 1)[0] * 2**24
        values = [(state, tf.cast(seeds[2 * i : 2 * i + 2], state.dtype)) for i, state in enumerate(states)]
        with keras.StatelessScope(values) as scope:
            changed = layer(images, training=True)
        # Any other state that the layer changes, such as Keras's global seed, would stand still in the scope.
        return changed if len(scope.state_mapping) == len(values) else layer(images, training=True)

    def apply(images: tf.Tensor, draws: Draws) -> tf.Tensor:
        images = tf.cast(images, tf.float32)
        changed = (
            with_seeds(function, images, draws) if isinstance(function, keras.Layer) else function(images)
        )
        if not tf.is_tensor(changed) or not changed.shape.is_compatible_with(images.shape):
            raise InputError(
                f"augment is given images of shape {images.shape} and must return that shape, not "
                f"{getattr(changed, 'shape', type(changed).__name__)}. To resize them, use image_size."
            )
        return tf.ensure_shape(tf.cast(changed, tf.float32), images.shape)

    return apply


def randaugment(images: tf.Tensor, config: AugmentConfig, draws: Draws) -> tf.Tensor:
    for layer in range(config.randaugment):
        random = draws.uniform(f"randaugment {layer}", 2)
        images = random_operation(images, config.randaugment_magnitude, random)
    return images


def jitter_color(images: tf.Tensor, config: AugmentConfig, draws: Draws) -> tf.Tensor:
    signed = 2 * draws.uniform("color jitter", 4) - 1
    brightness, contrast, saturation = tf.unstack(1 + config.color_jitter * signed[:, :3], 3, axis=1)
    return jitter(images, brightness, contrast, saturation, config.hue_jitter * signed[:, 3])


def cut_out(images: tf.Tensor, config: AugmentConfig, draws: Draws) -> tf.Tensor:
    """Greys a square whose centre falls anywhere, so part of it may lie outside the image."""
    random, side = draws.uniform("cutout", 2), config.cutout
    height, width = image_sides(images)
    rows, columns = _clipped_extent(random[:, 0], side, height), _clipped_extent(random[:, 1], side, width)
    return _grey_out(images, _box_mask(images, rows, columns))


def erase(images: tf.Tensor, config: AugmentConfig, draws: Draws) -> tf.Tensor:
    """Greys a rectangle of random area and shape, wholly inside the image."""
    chance, size, shape, down, across = tf.unstack(draws.uniform("erasing", 5), 5, axis=1)
    height, width = image_sides(images)
    least, most = config.erasing_area
    area = (least + (most - least) * size) * height * width
    aspect = tf.exp((2 * shape - 1) * math.log(_ERASING_ASPECT))
    # A rectangle that would not fit is made squarer, not drawn again.
    tall = tf.minimum(tf.maximum(tf.sqrt(area * aspect), area / width), height)
    wide = tf.clip_by_value(tf.round(area / tall), 1, width)
    tall = tf.where(chance < config.erasing, tf.maximum(tf.round(tall), 1), 0.0)
    top, left = tf.floor(down * (height - tall + 1)), tf.floor(across * (width - wide + 1))
    return _grey_out(images, _box_mask(images, (top, top + tall), (left, left + wide)))


def mix(
    images: tf.Tensor, targets: tf.Tensor, config: AugmentConfig, draws: Draws
) -> tuple[tf.Tensor, tf.Tensor]:
    """MixUp and CutMix: each float32 image, and its row of float32 targets, takes a share of its partner's.

    Positions 2k and 2k + 1 of the epoch are partners, so cutting it into other even batches changes
    nothing. An image whose partner is in another batch stays as it is.
    """
    images, targets = tf.convert_to_tensor(images), tf.convert_to_tensor(targets)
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
        rows = _clipped_extent(random[:, 4], tf.round(side * height), height)
        columns = _clipped_extent(random[:, 5], tf.round(side * width), width)
        mask = _box_mask(images, rows, columns)
        by_pixel = by_pixel + mask if config.mixup else mask
        taken += (rows[1] - rows[0]) * (columns[1] - columns[0]) / (height * width)
    mixed = images + by_pixel * (tf.gather(images, partners) - images)
    # A target that is not known, NaN, must not spread to an image that takes nothing of its partner.
    shares = targets + tf.math.multiply_no_nan(tf.gather(targets, partners) - targets, taken[:, None])
    return tf.ensure_shape(mixed, images.shape), tf.ensure_shape(shares, targets.shape)


def _partners(count: tf.Tensor, start: tf.Tensor) -> tf.Tensor:
    odd = tf.cast(start % 2, tf.int32)
    return tf.clip_by_value(tf.bitwise.bitwise_xor(tf.range(count) + odd, 1) - odd, 0, count - 1)


def _symmetric_beta(alpha: float, random: tf.Tensor) -> tf.Tensor:
    """Samples Beta(alpha, alpha) from exactly two uniforms, where the usual samplers take any number.

    The polar method gives Student's t with 2 alpha degrees of freedom, which maps onto this Beta.
    """
    radius = tf.sqrt(tf.math.expm1(-tf.math.log1p(-random[:, 0]) / max(alpha, 1e-6)))
    student = radius * tf.cos(2 * math.pi * random[:, 1])
    return tf.clip_by_value((1 + tf.sin(tf.atan(student))) / 2, 0, 1)


def _grey_out(images: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    return images + mask * (GREY - images)  # uint8 wraps around, and back


def _clipped_extent(position: tf.Tensor, length: tf.Tensor | int, side: tf.Tensor) -> _Extent:
    """Returns `length` pixels centred `position` (0..1) of the way along `side`, cut off at the edges."""
    length = tf.cast(length, tf.float32)
    first = tf.floor(position * side - length / 2 + 0.5)
    return tf.maximum(first, 0), tf.minimum(first + length, side)


def _box_mask(images: tf.Tensor, rows: _Extent, columns: _Extent) -> tf.Tensor:
    """Returns 1 inside each image's rectangle and 0 outside, in the shape and type of `images`.

    It is built by copying whole rows, since `tf.where` and broadcasting are several times slower.
    """
    shape = tf.shape(images)
    crossing = tf.cast(_within(tf.range(shape[2] * shape[3]) // shape[3], columns), images.dtype)
    lines = tf.pad(crossing, [[1, 0], [0, 0]])  # an empty line, then one that crosses each rectangle
    picks = tf.cast(_within(tf.range(shape[1]), rows), tf.int32) * tf.range(1, shape[0] + 1)[:, None]
    return tf.reshape(tf.gather(lines, picks), shape)


def _within(pixels: tf.Tensor, span: _Extent) -> tf.Tensor:
    pixels = tf.cast(pixels, tf.float32)
    return (pixels >= span[0][:, None]) & (pixels < span[1][:, None])
