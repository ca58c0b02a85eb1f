import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageOps

from kerastrain.config.pipeline import Preprocessing
from kerastrain.errors import InputError
from kerastrain.pipeline.preprocess import fit_to_input, normalise

MEAN = (0.2, 0.4, 0.6)
FILTERS = {"bilinear": Image.BILINEAR, "bicubic": Image.BICUBIC}


def picture(height, width):
    coarse = np.random.default_rng(0).integers(60, 200, (6, 6, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.BICUBIC)


def with_pillow(image, resize, method):
    if resize == "squash":
        return image.resize((36, 20), method)
    if resize == "pad":
        return ImageOps.pad(image, (36, 20), method, color=(51, 102, 153))
    scale = max(36 / image.width, 20 / image.height)
    image = image.resize((int(image.width * scale + 1e-9), int(image.height * scale + 1e-9)), method)
    left, top = round((image.width - 36) / 2), round((image.height - 20) / 2)
    return image.crop((left, top, left + 36, top + 20))


@pytest.mark.parametrize("interpolation", FILTERS)
@pytest.mark.parametrize("resize", ["crop", "squash", "pad"])
def test_an_oblong_input_is_filled_as_pillow_would(resize, interpolation):
    settings = Preprocessing(image_size="20,36", resize=resize, interpolation=interpolation, mean=MEAN)
    any_size = tf.function(
        lambda image: fit_to_input(image, settings), [tf.TensorSpec([None] * 3, tf.uint8)], autograph=False
    )
    for height, width in [(50, 50), (31, 200), (90, 17), (20, 36), (7, 9)]:
        image = picture(height, width)
        expected = np.asarray(with_pillow(image, resize, FILTERS[interpolation]), int)
        np.testing.assert_allclose(any_size(np.asarray(image)), expected, atol=1)
        np.testing.assert_allclose(
            fit_to_input(tf.constant([np.asarray(image)]), settings)[0], expected, atol=1
        )


@pytest.mark.parametrize("channels", [1, 3])
def test_padding_keeps_a_thin_strip_and_normalises_to_zero(channels):
    settings = Preprocessing(image_size=(8, 12), resize="pad", channels=channels, mean=MEAN[:channels])
    strip = tf.fill([1, 500, 1], tf.constant(255, tf.uint8))
    rows = np.abs(normalise(fit_to_input(strip, settings), settings)).max((1, 2))
    assert np.flatnonzero(rows > 1e-6).tolist() == [4]


@pytest.mark.parametrize(
    ("given", "stored"), [(64, 64), ("64", 64), ("64,64", 64), ("48, 64", [48, 64]), ([48, 64], [48, 64])]
)
def test_a_square_size_is_stored_as_one_number_and_any_size_reads_back(given, stored):
    settings = Preprocessing(image_size=given)
    assert settings.values()["image_size"] == stored
    assert Preprocessing.of(settings.values()) == settings


@pytest.mark.parametrize("given", ["1,2,3", "64,", "0,5", "", None, "64x48"])
def test_a_bad_size_is_refused_by_name(given):
    with pytest.raises(InputError, match="--image_size"):
        Preprocessing(image_size=given)
