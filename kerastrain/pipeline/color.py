"""Changes to the colours of uint8 `[N, H, W, 1 or 3]` images, by a float32 `[N]` amount each.

Factors mean what they do in Pillow's `ImageEnhance`: 1 changes nothing.
"""

import math

import numpy as np
import tensorflow as tf

from kerastrain.pipeline.preprocess import to_bytes

GREY = 128

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
# With a pixel as a row vector: its luma, its part along the grey axis, and a quarter turn about that axis.
_TO_LUMA = np.repeat(_LUMA[:, None], 3, axis=1)
_TO_AXIS = np.full((3, 3), 1 / 3, np.float32)
_QUARTER_TURN = np.array([[0, 1, -1], [-1, 0, 1], [1, -1, 0]], np.float32) / np.float32(math.sqrt(3))
_SAME = np.eye(3, dtype=np.float32)


def jitter(
    images: tf.Tensor, brightness: tf.Tensor, contrast: tf.Tensor, saturation: tf.Tensor, hue: tf.Tensor
) -> tf.Tensor:
    """Makes all four changes in one pass, with one rounding. `hue` is a share of a full turn."""
    shape, channels = tf.shape(images), images.shape[-1]
    floats = tf.cast(images, tf.float32)
    pixels = tf.reshape(floats, [shape[0], shape[1] * shape[2], channels])
    gain = (brightness * contrast)[:, None, None]
    offset = (brightness * (1 - contrast) * _mean_luma(floats))[:, None, None]
    if channels == 1:
        return tf.reshape(to_bytes(pixels * gain + offset), shape)
    angle = 2 * math.pi * hue[:, None, None]
    turn = tf.cos(angle) * (_SAME - _TO_AXIS) + tf.sin(angle) * _QUARTER_TURN + _TO_AXIS
    saturate = saturation[:, None, None] * (_SAME - _TO_LUMA) + _TO_LUMA
    return tf.reshape(to_bytes(pixels @ (gain * saturate @ turn) + offset), shape)


def sharpen(images: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
    pixels = tf.cast(images, tf.float32)
    padded = tf.pad(pixels, [[0, 0], [1, 1], [1, 1], [0, 0]], "SYMMETRIC")
    # Pillow's 3x3 blur, as sums: oneDNN's convolution returns the wrong shape for an empty batch.
    rows = padded[:, :-2] + padded[:, 1:-1] + padded[:, 2:]
    smooth = (rows[:, :, :-2] + rows[:, :, 1:-1] + rows[:, :, 2:] + 4 * pixels) / 13
    return to_bytes(smooth + factor[:, None, None, None] * (pixels - smooth))


def posterize(images: tf.Tensor, bits: int) -> tf.Tensor:
    return tf.bitwise.bitwise_and(images, 256 - (1 << (8 - bits)))


def solarize(images: tf.Tensor, threshold: int) -> tf.Tensor:
    """Inverts values from `threshold`, which is 1 to 256, upwards."""
    return tf.bitwise.bitwise_xor(images, tf.cast(images > threshold - 1, tf.uint8) * 255)


def autocontrast(images: tf.Tensor) -> tf.Tensor:
    """Stretches each channel to 0..255."""
    places, counts = _histograms(images)
    levels = tf.range(256)
    low = tf.reduce_min(tf.where(counts > 0, levels, 255), 1, keepdims=True)
    high = tf.reduce_max(tf.where(counts > 0, levels, 0), 1, keepdims=True)
    stretched = (levels - low) * 255 // tf.maximum(high - low, 1)
    return _look_up(places, tf.where(high > low, stretched, levels))


def equalize(images: tf.Tensor) -> tf.Tensor:
    """Flattens each channel's histogram."""
    places, counts = _histograms(images)
    below = tf.cumsum(counts, 1, exclusive=True)
    step = tf.reduce_max(tf.where(counts > 0, below, 0), 1, keepdims=True) // 255
    return _look_up(places, tf.where(step > 0, (below + step // 2) // tf.maximum(step, 1), tf.range(256)))


def _histograms(images: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns each value's place in a `[N * C, 256]` table, and how often each place is taken."""
    count, channels = tf.shape(images)[0], images.shape[-1]
    rows = tf.reshape(tf.range(count * channels) * 256, [count, 1, 1, channels])
    places = tf.cast(images, tf.int32) + tf.tile(rows, [1, 1, tf.shape(images)[2], 1])
    counts = tf.raw_ops.Bincount(arr=places, size=count * channels * 256, weights=tf.zeros([0], tf.int32))
    return places, tf.reshape(counts, [count * channels, 256])


def _look_up(places: tf.Tensor, table: tf.Tensor) -> tf.Tensor:
    return tf.gather(tf.reshape(tf.cast(tf.clip_by_value(table, 0, 255), tf.uint8), [-1]), places)


def _mean_luma(images: tf.Tensor) -> tf.Tensor:
    means = tf.reduce_mean(tf.reduce_mean(images, 1), 1)  # adding whole rows first is twice as fast
    return means[:, 0] if images.shape[-1] == 1 else tf.reduce_sum(means * _LUMA, 1)
