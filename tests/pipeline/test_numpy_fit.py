import platform

import numpy as np
import pytest
import tensorflow as tf

from kerastrain.config.pipeline import Preprocessing
from kerastrain.pipeline.numpy_fit import fit_in_numpy
from kerastrain.pipeline.preprocess import fit_to_input


@pytest.mark.parametrize("resize", ["crop", "squash", "pad"])
@pytest.mark.parametrize(("interpolation", "channels"), [("bilinear", 3), ("bicubic", 1), ("bicubic", 3)])
def test_it_gives_evaluations_pixels(resize, interpolation, channels):
    flags = {"resize": resize, "interpolation": interpolation, "channels": channels}
    settings, random = (
        Preprocessing(image_size=(24, 32), crop_fraction=0.875, mean=0.4, **flags),
        np.random.default_rng(0),
    )
    # Other processors fuse a product with its sum, and so may round a value that lies halfway otherwise.
    allowed = 0 if platform.machine() == "x86_64" else 2
    for sides in [
        (24, 32),
        (48, 64),
        (24, 90),
        (1, 1),
        (1, 300),
        (99, 2),
        (45, 320),
        *random.integers(3, 400, (20, 2)),
    ]:
        pixels = random.integers(0, 256, (*sides, random.choice([1, 3])), np.uint8)
        expected = fit_to_input(tf.constant(pixels), settings).numpy()
        assert np.abs(fit_in_numpy(pixels, settings).astype(int) - expected).max() <= allowed, sides
