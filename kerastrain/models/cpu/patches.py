"""Convolution as one matrix product over gathered patches.

oneDNN reorders a kernel for each use, and works along the image's rows. On a small, deep feature map the
kernel is large and the rows are short, so a plain matrix product is faster.
"""

import numpy as np
import tensorflow as tf

_LEAST_CHANNELS = 256
_MOST_OUTPUT_PIXELS = 14 * 14


def pays(input_shape: tf.TensorShape, strides: tuple[int, int]) -> bool:
    _, height, width, channels = input_shape
    if height is None or width is None or channels < _LEAST_CHANNELS:
        return False
    return (height // strides[0] - 1) * (width // strides[1] - 1) <= _MOST_OUTPUT_PIXELS


def convolve(images: tf.Tensor, kernel: tf.Tensor, strides: tuple[int, int]) -> tf.Tensor:
    """What `tf.nn.conv2d(images, kernel, strides, "VALID")` gives."""
    _, height, width, channels = images.shape
    places = np.arange(height * width, dtype=np.int32).reshape(height, width)
    windows = np.lib.stride_tricks.sliding_window_view(places, kernel.shape[:2])[:: strides[0], :: strides[1]]
    pixels = tf.reshape(images, (-1, channels))
    if not np.array_equal(windows.ravel(), places.ravel()):
        # Whole rows of a matrix: this gather and its gradient are plain copies, unlike a strided slice's.
        starts = tf.range(tf.shape(images)[0]) * places.size
        pixels = tf.gather(pixels, tf.reshape(starts[:, None] + windows.ravel(), (-1,)))
    weights = tf.reshape(kernel, (-1, kernel.shape[-1]))
    outputs = tf.matmul(tf.reshape(pixels, (-1, weights.shape[0])), weights)
    return tf.reshape(outputs, (-1, *windows.shape[:2], kernel.shape[-1]))
