import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from kerastrain.config.pipeline import CropConfig
from kerastrain.pipeline import crops
from kerastrain.pipeline.order import Draws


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
    np.testing.assert_array_equal(crops.resize_windows(images, windows, (28, 28))[0, ..., 0], ramp)
    expected = Image.fromarray(ramp).resize((10, 10), Image.BILINEAR, box=(6, 4, 22, 24))
    np.testing.assert_allclose(crops.resize_windows(images, windows, (10, 10))[1, ..., 0], expected, atol=1)


def test_alternate_flips_show_each_image_both_ways():
    config, indices = CropConfig(flip="alternate"), tf.constant([4, 7, 2])
    first, second = (crops.flips(config, draws(3, epoch), indices).numpy() for epoch in (0, 1))
    assert (first != second).all()
    images = np.arange(12, dtype=np.uint8).reshape(3, 1, 4, 1)
    mirrored = crops.mirror(tf.constant(images), first).numpy()[:, 0, :, 0]
    assert mirrored.tolist() == [[0, 1, 2, 3], [7, 6, 5, 4], [8, 9, 10, 11]]


def test_windows_take_the_proportions_of_an_oblong_input():
    config = CropConfig(crop="resized", crop_area=(0.1, 0.3))
    _, _, height, width = crops.random_windows(300, 400, config, draws(1000), aspect=2.0).numpy().T
    np.testing.assert_allclose([(width / height).min(), (width / height).max()], [3 / 2, 8 / 3], atol=0.04)


@pytest.mark.parametrize(
    ("width", "flags", "changes"),
    [
        (3, {"flip": "vertical"}, [lambda x: x, np.flipud]),
        (3, {"turns": True}, [lambda x, k=k: np.rot90(x, k) for k in range(4)]),
        (4, {"turns": True}, [lambda x: x, lambda x: np.rot90(x, 2)]),
    ],
)
def test_vertical_flips_and_turns_are_numpys_and_equally_likely(width, flags, changes):
    images = np.random.default_rng(0).integers(0, 256, (400, 3, width, 3), np.uint8)
    results = crops.flip_and_turn(tf.constant(images), CropConfig(**flags), draws(400)).numpy()
    found = [[(change(x) == y).all() for change in changes] for x, y in zip(images, results, strict=True)]
    assert (np.sum(found, 1) == 1).all()
    np.testing.assert_allclose(np.mean(found, 0), 1 / len(changes), atol=0.07)


def test_flipping_both_ways_mirrors_too_and_flipping_vertically_does_not():
    both, vertical = (crops.flips(CropConfig(flip=x), draws(50), tf.range(50)) for x in ("both", "vertical"))
    assert 10 < np.sum(both) < 40 and not np.any(vertical)
