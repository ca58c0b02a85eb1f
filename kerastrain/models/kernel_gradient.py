"""A convolution's kernel gradient, computed as a forward convolution with the batch for channels.

On small feature maps, oneDNN's own bfloat16 op for it takes up to three times as long.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

_LARGEST_OUTPUT = 8 * 8  # On larger maps the two ways take about as long.


def gains(input_shape: tf.TensorShape, strides: tuple[int, ...]) -> bool:
    if not input_shape.is_fully_defined() or not input_shape[0]:
        return False
    return (input_shape[1] // strides[0]) * (input_shape[2] // strides[1]) <= _LARGEST_OUTPUT


def convolve(
    convolution: Callable[[tf.Tensor, tf.Tensor], tf.Tensor],
    images: tf.Tensor,
    kernel: tf.Tensor,
    strides: tuple[int, ...],
) -> tf.Tensor:
    """Gives `convolution(images, kernel)`, which must have these strides, no dilation and one group."""
    rows, columns = kernel.shape[:2]

    def of_kernel(upstream: tf.Tensor) -> tf.Tensor:
        sides = zip(upstream.shape[1:3], strides, (rows, columns), images.shape[1:3], strict=True)
        missing = [max((outputs - 1) * stride + taps - side, 0) for outputs, stride, taps, side in sides]
        padding = [(0, 0), *((count // 2, count - count // 2) for count in missing), (0, 0)]
        padded = tf.pad(tf.transpose(images, (3, 1, 2, 0)), padding)
        sums = tf.nn.conv2d(padded, tf.transpose(upstream, (1, 2, 0, 3)), 1, "VALID", dilations=strides)
        return tf.transpose(sums[:, :rows, :columns], (1, 2, 0, 3))

    @tf.custom_gradient
    def with_gradient(outputs: tf.Tensor, _kernel: tf.Tensor) -> Any:
        return outputs, lambda upstream: (upstream, of_kernel(upstream))

    return with_gradient(convolution(images, tf.stop_gradient(kernel)), kernel)
