import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageEnhance, ImageOps

from kerastrain.pipeline.color import jitter
from kerastrain.pipeline.randaugment import OPERATIONS, random_operation

HEIGHT, WIDTH = 40, 60


def affine(image, *coefficients):
    return image.transform(image.size, Image.AFFINE, coefficients, fillcolor="#808080")


# Each operation at magnitude 22, for a sign of -1 or 1.
PILLOW = {
    "identity": lambda image, sign: image,
    "shear_x": lambda image, sign: affine(image, 1, 0.22 * sign, -0.11 * sign * HEIGHT, 0, 1, 0),
    "shear_y": lambda image, sign: affine(image, 1, 0, 0, 0.22 * sign, 1, -0.11 * sign * WIDTH),
    "translate_x": lambda image, sign: affine(image, 1, 0, 0.33 * sign * WIDTH, 0, 1, 0),
    "translate_y": lambda image, sign: affine(image, 1, 0, 0, 0, 1, 0.33 * sign * HEIGHT),
    "rotate": lambda image, sign: image.rotate(22 * sign, fillcolor="#808080"),
    "brightness": lambda image, sign: ImageEnhance.Brightness(image).enhance(1 + 0.66 * sign),
    "contrast": lambda image, sign: ImageEnhance.Contrast(image).enhance(1 + 0.66 * sign),
    "saturation": lambda image, sign: ImageEnhance.Color(image).enhance(1 + 0.66 * sign),
    "sharpness": lambda image, sign: ImageEnhance.Sharpness(image).enhance(1 + 0.66 * sign),
    "posterize": lambda image, sign: ImageOps.posterize(image, 5),
    "solarize": lambda image, sign: ImageOps.solarize(image, 69),
    "autocontrast": lambda image, sign: ImageOps.autocontrast(image),
    "equalize": lambda image, sign: ImageOps.equalize(image),
}
ROUNDED_OTHERWISE = {"brightness", "contrast", "saturation", "sharpness", "autocontrast"}


def choices(names, signs):
    places = [(OPERATIONS.index(name) + 0.5) / len(OPERATIONS) for name in names]
    return tf.constant(np.stack([places, np.array(signs) / 4 + 0.5], 1), tf.float32)


@pytest.mark.parametrize("channels", [1, 3])
def test_a_batch_of_every_operation_matches_pillow(channels):
    assert sorted(OPERATIONS) == sorted(PILLOW)
    cases = [(name, sign) for sign in (-1, 1) for name in PILLOW]
    random = np.random.default_rng(0)
    shades = random.uniform(100, 230, (len(cases), 1, 1, channels))
    images = (20 + shades * random.random((len(cases), HEIGHT, WIDTH, channels)) ** 2).astype(np.uint8)
    results = random_operation(tf.constant(images), 22, choices(*zip(*cases, strict=True))).numpy()
    for (name, sign), image, result in zip(cases, images, results, strict=True):
        expected = np.asarray(PILLOW[name](Image.fromarray(image.squeeze()), sign))
        gap = np.abs(result.squeeze().astype(int) - expected)
        if name == "rotate":  # a few pixels fall midway between two
            assert np.mean(gap > 0) < 0.01
        else:  # Pillow does not sharpen the border
            inside = gap[1:-1, 1:-1] if name == "sharpness" else gap
            assert inside.max() <= (name in ROUNDED_OTHERWISE), (name, sign)


def test_magnitude_zero_leaves_all_but_the_histogram_operations_without_effect():
    names = [name for name in OPERATIONS if name not in ("autocontrast", "equalize")]
    images = np.random.default_rng(0).integers(0, 256, (len(names), 30, 30, 3), np.uint8)
    np.testing.assert_array_equal(random_operation(tf.constant(images), 0, choices(names, [1] * 12)), images)


def test_a_flat_image_has_no_histogram_to_stretch():
    images = np.full((2, 30, 30, 3), 77, np.uint8)
    result = random_operation(tf.constant(images), 9, choices(["autocontrast", "equalize"], [1, 1]))
    np.testing.assert_array_equal(result, images)


def test_a_third_of_a_hue_turn_takes_red_to_green_and_leaves_grey():
    images = tf.constant([[[[200, 10, 10], [90, 90, 90]]]] * 2, tf.uint8)
    result = jitter(images, tf.ones(2), tf.ones(2), tf.ones(2), tf.constant([1 / 3, -1 / 3]))
    assert result.numpy()[:, 0].tolist() == [[[10, 200, 10], [90] * 3], [[10, 10, 200], [90] * 3]]
