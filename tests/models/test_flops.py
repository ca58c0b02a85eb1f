import keras
import pytest

from kerastrain.models.flops import forward_flops
from tests.models.networks import build


def test_lenet5_by_hand():
    multiply_adds = 28 * 28 * 6 * 25 + 10 * 10 * 16 * 150 + 400 * 120 + 120 * 84 + 84 * 10
    assert forward_flops(build("lenet5", 32, 10, channels=1)) == 2 * multiply_adds


def test_resnet18_has_torchvisions_count():
    assert forward_flops(build("resnet18", 224, 1000, policy="mixed_float16")) / 2e9 == pytest.approx(
        1.814, abs=1e-3
    )


@pytest.mark.parametrize(
    ("layer", "multiply_adds"),
    [
        (lambda: keras.layers.DepthwiseConv2D(3, depth_multiplier=2), 3 * 3 * 8 * 9),
        (lambda: keras.layers.Conv2D(6, 3, groups=2), 3 * 3 * 6 * 9 * 2),
        (lambda: keras.layers.Dense(7), 25 * 4 * 7),
        (lambda: keras.layers.EinsumDense("...c,cd->...d", 7), 25 * 4 * 7),
    ],
)
def test_other_products_are_counted(layer, multiply_adds):
    assert forward_flops(keras.Sequential([keras.Input((5, 5, 4)), layer()])) == 2 * multiply_adds
