"""3x3 convolution with up to four times fewer multiplications (Lavin and Gray, arXiv:1509.09308).

The image is cut into overlapping tiles. In a transformed space, convolving them is one matrix product for
each position in the tile. cuDNN does this on a GPU; TensorFlow's oneDNN kernels do not, and they are at their
slowest on the small, deep feature maps where it gains most. All steps are linear, so TensorFlow derives
the gradients, which gain as much.
"""

import functools

import numpy as np
import tensorflow as tf

# Interpolation points by the side of a tile's output. Larger tiles would lose more than a digit of float32.
_POINTS = {2: (0, 1, -1), 3: (0, 1, -1, 2), 4: (0, 1, -1, 0.5, -2)}
_LARGEST_SIDE = 64  # the transforms are dense matrices, so their cost grows with the side
# What the transforms cost beside the product, fitted to timings: multiply-adds for each value that goes in or
# comes out, and rows of the product for the kernel.
_VALUE_COST = 260
_KERNEL_COST = 48


def best_tile(input_shape: tf.TensorShape, filters: int) -> int | None:
    """The tile side that should be fastest for a training step, or None where the direct way should be."""
    batch, height, width, channels = input_shape
    if height is None or width is None or max(height, width) > _LARGEST_SIDE:
        return None
    batch = 32 if batch is None else batch
    pixels = batch * height * width

    def cost(tile: int) -> int:
        rows = batch * -(-height // tile) * -(-width // tile) + _KERNEL_COST
        return (tile + 2) ** 2 * rows * channels * filters + _VALUE_COST * pixels * (channels + filters)

    tile = min(_POINTS, key=cost)
    return tile if cost(tile) < 9 * pixels * channels * filters else None


def convolve(images: tf.Tensor, kernel: tf.Tensor, tile: int) -> tf.Tensor:
    """What `tf.nn.conv2d(images, kernel, 1, "SAME")` gives for a 3x3 float32 kernel."""
    _, height, width, channels = images.shape
    filters = kernel.shape[-1]
    span, down, across = tile + 2, -(-height // tile), -(-width // tile)
    rows_in, rows_out = _along_axis(height, tile)
    columns_in, columns_out = _along_axis(width, tile)

    taps = _vandermonde(tile, 3).astype(np.float32)
    weights = tf.matmul(np.kron(taps, taps), tf.reshape(kernel, (9, -1)))

    x = tf.matmul(rows_in, tf.reshape(images, (-1, height, width * channels)))
    x = tf.matmul(columns_in, tf.reshape(x, (-1, width, channels)))
    x = tf.transpose(tf.reshape(x, (-1, span, down, span, across * channels)), (1, 3, 0, 2, 4))
    x = tf.matmul(tf.reshape(x, (span**2, -1, channels)), tf.reshape(weights, (span**2, channels, filters)))
    x = tf.transpose(tf.reshape(x, (span, span, -1, down, across * filters)), (2, 0, 3, 1, 4))
    x = tf.matmul(columns_out, tf.reshape(x, (-1, span * across, filters)))
    x = tf.matmul(rows_out, tf.reshape(x, (-1, span * down, width * filters)))
    return tf.reshape(x, (-1, height, width, filters))


@functools.cache
def _along_axis(length: int, tile: int) -> tuple[np.ndarray, np.ndarray]:
    """Two matrices: one pads an axis, cuts it into tiles and transforms them; one puts the results back."""
    span, count = tile + 2, -(-length // tile)
    into = np.zeros((span, count, count * tile + 2), np.float32)
    back = np.zeros((count * tile, span, count), np.float32)
    for index in range(count):
        start = index * tile
        into[:, index, start : start + span] = np.linalg.inv(_vandermonde(tile, span)).T
        back[start : start + tile, :, index] = _vandermonde(tile, tile).T
    return into[..., 1 : length + 1].reshape(-1, length), back[:length].reshape(length, -1)


def _vandermonde(tile: int, terms: int) -> np.ndarray:
    """Evaluates a polynomial of this many terms at the tile's points and at infinity."""
    return np.vstack([np.vander(np.array(_POINTS[tile], float), terms, increasing=True), np.eye(terms)[-1]])
