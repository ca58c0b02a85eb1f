"""Fields records to pixels."""

from typing import NamedTuple

import tensorflow as tf

_JPEG_RATIOS = (1, 2, 4, 8)


class Fields(NamedTuple):
    """One record's fields, or a batch of them."""

    encoded: tf.Tensor
    format: tf.Tensor
    height: tf.Tensor
    width: tf.Tensor
    channels: tf.Tensor
    label: tf.Tensor
    filename: tf.Tensor


def parse(records: tf.Tensor) -> Fields:
    text, number = tf.io.FixedLenFeature((), tf.string), tf.io.FixedLenFeature((), tf.int64)
    features = {
        "image/encoded": text,
        "image/format": text,
        "image/height": number,
        "image/width": number,
        "image/channels": number,
        "image/class/label": number,
        "image/filename": text,
    }
    fields = tf.io.parse_example(records, features)
    return Fields(
        *(fields[key] if kind is text else tf.cast(fields[key], tf.int32) for key, kind in features.items())
    )


def decode_raw(encoded: tf.Tensor, shape: tuple[int, int, int]) -> tf.Tensor:
    """A batch of raw records that share one shape."""
    return tf.reshape(tf.io.decode_raw(encoded, tf.uint8), [-1, *shape])


def decode(image: Fields, channels: int) -> tf.Tensor:
    """uint8 `[H, W, channels]`, exactly as Pillow reads it. `channels` is the data set's."""

    def jpeg() -> tf.Tensor:
        return tf.io.decode_jpeg(image.encoded, channels, dct_method="INTEGER_ACCURATE")

    return _with_rank(tf.cond(image.format == "jpeg", jpeg, lambda: _lossless(image, channels)), channels)


def plan_window(window: tf.Tensor, size: int) -> tuple[tf.Tensor, tf.Tensor]:
    """For a batch of windows: the most halvings that leave `size` pixels a side, and the scaled windows."""
    short_side = tf.reduce_min(window[:, 2:], 1, keepdims=True)
    halvings = tf.reduce_sum(tf.cast(short_side >= [size * ratio for ratio in _JPEG_RATIOS[1:]], tf.int32), 1)
    return halvings, tf.bitwise.right_shift(window, halvings[:, None])


def decode_window(
    encoded: tf.Tensor, halvings: tf.Tensor, scaled_window: tf.Tensor, channels: int
) -> tf.Tensor:
    """Decodes only a part of a JPEG, shrunk inside the decoder. Not exact, so for training only."""

    def at(ratio: int) -> tf.Tensor:
        return tf.io.decode_and_crop_jpeg(
            encoded, scaled_window, channels, ratio=ratio, fancy_upscaling=False, dct_method="INTEGER_FAST"
        )

    branches = [lambda ratio=ratio: at(ratio) for ratio in _JPEG_RATIOS]
    return _with_rank(tf.switch_case(halvings, branches), channels)


def _lossless(image: Fields, channels: int) -> tf.Tensor:
    def raw() -> tf.Tensor:
        pixels = tf.io.decode_raw(image.encoded, tf.uint8)
        pixels = tf.reshape(pixels, [image.height, image.width, image.channels])
        return tf.broadcast_to(pixels, [image.height, image.width, channels])

    return tf.cond(image.format == "raw", raw, lambda: tf.io.decode_png(image.encoded, channels))


def _with_rank(pixels: tf.Tensor, channels: int) -> tf.Tensor:
    pixels.set_shape([None, None, channels])
    return pixels
