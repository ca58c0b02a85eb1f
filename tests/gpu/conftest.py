"""`make test-gpu` runs this folder on the visible GPUs, which may be those of a stand-in driver."""

import pytest
import tensorflow as tf

from tests.gpu import stub


def pytest_runtest_setup(item):
    if not tf.config.get_visible_devices("GPU"):
        pytest.fail("TensorFlow sees no GPU. `kerastrain doctor` says why.", pytrace=False)
    if item.get_closest_marker("card") and stub.IN_USE:
        pytest.skip("the stand-in driver computes nothing")
    if item.get_closest_marker("stub") and not stub.IN_USE:
        pytest.skip("only the stand-in driver counts calls")
    if item.get_closest_marker("two_gpus") and len(tf.config.get_visible_devices("GPU")) < 2:
        pytest.skip("there is only one GPU")


@pytest.fixture(autouse=True)
def any_values():
    with stub.allowing_nan():
        yield
