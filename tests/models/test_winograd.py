import numpy as np
import pytest
import tensorflow as tf

from kerastrain.models import winograd


@pytest.mark.parametrize("tile", [2, 3, 4])
@pytest.mark.parametrize(("height", "width"), [(1, 1), (3, 8), (7, 7), (12, 5)])
def test_matches_the_sum_in_float64(tile, height, width):
    rng = np.random.default_rng(0)
    images, kernel = rng.normal(size=(2, height, width, 6)), rng.normal(size=(3, 3, 6, 5))
    padded = np.pad(images, [(0, 0), (1, 1), (1, 1), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(1, 2))
    expected = np.einsum("nhwcij,ijck->nhwk", windows, kernel)

    actual = winograd.convolve(tf.constant(images, tf.float32), tf.constant(kernel, tf.float32), tile)
    np.testing.assert_allclose(actual, expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("shape", "filters", "used"),
    [
        ((16, 14, 14, 256), 256, True),
        ((128, 3, 3, 256), 256, True),
        ((128, 31, 31, 24), 32, False),  # too few channels to repay the transforms
        ((1, 4, 4, 512), 512, False),  # too few tiles to repay the kernel's
        ((16, 112, 112, 512), 512, False),
        ((16, None, None, 256), 256, False),
    ],
)
def test_is_chosen_only_where_it_gains(shape, filters, used):
    assert (winograd.best_tile(tf.TensorShape(shape), filters) is not None) == used
