"""Weights and images that the recording script and the tests both make, so that neither is stored."""

import zlib

import numpy as np


def tensor(name, shape):
    """Values that depend only on the name and shape, of a size that keeps every layer's signal alive."""
    # NumPy promises that RandomState's numbers never change.
    values = np.random.RandomState(zlib.crc32(name.encode())).random_sample(shape).astype(np.float32) * 2 - 1
    if name.endswith("weight") and len(shape) > 1:
        gain = 6 if "conv_" in name else 3  # A MobileNet's gates halve the signal.
        return values * np.float32(np.sqrt(gain / np.prod(shape[1:])))
    is_scale = name.endswith(("weight", "running_var", "lambda1", "gamma"))
    return 1 + values / 2 if is_scale else values / 2


def images(height, width):
    return 4 * tensor("images", (2, height, width, 3))
