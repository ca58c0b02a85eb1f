import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from kerastrain.config.pipeline import CropConfig
from kerastrain.pipeline import crops
from kerastrain.pipeline.draws import Draws


def draws(size, epoch=0, start=0):
    return Draws(1, tf.constant(epoch), tf.constant(start), tf.constant(size))


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(("mode", "numpy_mode"), [("zeros", "constant"), ("reflect", "reflect")])
def test_pad_and_crop_is_a_window_of_numpys_padding_at_every_offset(channels, mode, numpy_mode):
    images = np.random.default_rng(0).integers(1, 256, (300, 6, 7, channels), np.uint8)
    config = CropConfig(crop="pad", crop_padding=2, padding_mode=mode)
    cropped = crops.pad_and_crop(tf.constant(images), config, draws(300)).numpy()
    padded = np.pad(images, [(0, 0), (2, 2), (2, 2), (0, 0)], numpy_mode)
    offsets = [
        [(y, x) for y in range(5) for x in range(5) if (whole[y : y + 6, x : x + 7] == crop).all()]
        for whole, crop in zip(padded, cropped, strict=True)
    ]
    assert all(len(found) == 1 for found in offsets)
    assert len({found[0] for found in offsets}) == 25


def test_windows_fit_and_have_the_asked_area_and_shape():
    config = CropConfig(crop="resized", crop_area=(0.2, 0.6))
    top, left, height, width = crops.random_windows(300, 400, config, draws(2000)).numpy().T
    assert (top >= 0).all() and (top + height <= 300).all() and (left + width <= 400).all()
    area, aspect = height * width / 120_000, width / height
    np.testing.assert_allclose([area.min(), area.max()], [0.2, 0.6], atol=0.01)
    np.testing.assert_allclose([aspect.min(), aspect.max()], [3 / 4, 4 / 3], atol=0.01)


def test_a_strip_or_a_dot_still_gets_a_window():
    windows = crops.random_windows([3, 1], [900, 1], CropConfig(crop="resized"), draws(2)).numpy()
    assert windows[:, 2:].tolist() == [[3, 4], [1, 1]]


def test_a_window_is_resized_as_pillow_would():
    ramp = np.add.outer(np.arange(28) * 5, np.arange(28) * 3).astype(np.uint8)
    windows = tf.constant([[0, 0, 28, 28], [4, 6, 20, 16]])
    images = tf.constant(np.stack([ramp, ramp])[..., None])
    np.testing.assert_array_equal(crops.resize_windows(images, windows, 28)[0, ..., 0], ramp)
    expected = Image.fromarray(ramp).resize((10, 10), Image.BILINEAR, box=(6, 4, 22, 24))
    np.testing.assert_allclose(crops.resize_windows(images, windows, 10)[1, ..., 0], expected, atol=1)


def test_alternate_flips_show_each_image_both_ways():
    config, indices = CropConfig(flip="alternate"), tf.constant([4, 7, 2])
    first, second = (crops.flips(config, draws(3, epoch), indices).numpy() for epoch in (0, 1))
    assert (first != second).all()
    images = np.arange(12, dtype=np.uint8).reshape(3, 1, 4, 1)
    mirrored = crops.mirror(tf.constant(images), first).numpy()[:, 0, :, 0]
    assert mirrored.tolist() == [[0, 1, 2, 3], [7, 6, 5, 4], [8, 9, 10, 11]]
