"""Convolution with very few filters, for several neighbouring outputs at once.

oneDNN fills a vector with one pixel's filters, so with few of them most of it idles. Reading each run of
pixels as one pixel with more channels is free, and gives a layer with as many times the filters.
"""

import math

import numpy as np
import tensorflow as tf

_MOST_FILTERS = 7


def best_run(input_shape: tf.TensorShape, kernel_shape: tf.TensorShape) -> int | None:
    """The pixels in a run, or None where the direct way should be faster. Measured on grey images."""
    _, height, width, channels = input_shape
    _, taps, _, filters = kernel_shape
    if height is None or width is None or channels > 1 or filters > _MOST_FILTERS:
        return None
    run = math.gcd(width, taps - 1, 4)
    return run if run > 1 else None


def convolve(images: tf.Tensor, kernel: tf.Tensor, run: int) -> tf.Tensor:
    """What `tf.nn.conv2d(images, kernel, 1, "VALID")` gives for one channel."""
    _, height, width, _ = images.shape
    rows, taps, _, filters = kernel.shape
    # For each pixel in reach and each output of the run, the tap that joins them.
    shifts = np.stack([np.eye(taps + run - 1, taps, -output, np.float32) for output in range(run)], 1)
    wide = tf.matmul(shifts.reshape(-1, taps), tf.reshape(kernel, (rows, taps, filters)))
    wide = tf.reshape(wide, (rows, -1, run, run * filters))
    outputs = tf.nn.conv2d(tf.reshape(images, (-1, height, width // run, run)), wide, 1, "VALID")
    return tf.reshape(outputs, (-1, height - rows + 1, width - taps + 1, filters))
