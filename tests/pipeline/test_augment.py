import numpy as np
import pytest
import tensorflow as tf

from kerastrain.config.pipeline import AugmentConfig, InputConfig
from kerastrain.pipeline.augment import augment, warn_if_too_strong
from kerastrain.pipeline.order import Draws

EACH = [{"color_jitter": 0.4}, {"randaugment": 2}, {"cutout": 4}, {"erasing": 1}]
EVERYTHING = {"hue_jitter": 0.1, **{name: value for flags in EACH for name, value in flags.items()}}


def run(images, *, seed=0, epoch=0, start=0, **flags):
    draws = Draws(seed, tf.constant(epoch), tf.constant(start), tf.constant(len(images)))
    return augment(images, AugmentConfig(**flags), draws).numpy()


def noise(*shape):
    return np.random.default_rng(0).integers(20, 236, shape, np.uint8)


def boxes(images):
    """Top, left, height and width of what is grey in each black image."""
    found = []
    for image in images:
        rows, columns = np.nonzero(image[..., 0])
        box = (rows.min(), columns.min(), np.ptp(rows) + 1, np.ptp(columns) + 1)
        assert np.sum(image == 128) == np.count_nonzero(image) == box[2] * box[3] * image.shape[-1]
        found.append(box)
    return np.array(found).T


def test_by_default_nothing_changes():
    np.testing.assert_array_equal(run(noise(2, 8, 8, 3)), noise(2, 8, 8, 3))


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("flags", EACH)
def test_each_copy_seed_and_epoch_differs(flags, channels):
    images = np.repeat(noise(1, 20, 24, channels), 16, 0)
    first = run(images, **flags)
    assert len({image.tobytes() for image in first}) > 12
    np.testing.assert_array_equal(first, run(images, **flags))
    assert (first != run(images, seed=1, **flags)).any() and (first != run(images, epoch=1, **flags)).any()


@pytest.mark.parametrize("channels", [1, 3])
def test_in_a_data_set_the_batch_size_changes_nothing(channels):
    images = noise(45, 20, 24, channels)

    def step(positions, batch):
        draws = Draws(0, tf.constant(0), positions[0], tf.size(positions))
        return augment(batch, AugmentConfig(**EVERYTHING), draws)

    batches = tf.data.Dataset.from_tensor_slices(images).enumerate().batch(4).map(step)
    assert batches.element_spec == tf.TensorSpec((None, 20, 24, channels), tf.uint8)
    np.testing.assert_array_equal(np.concatenate(list(batches)), run(images, **EVERYTHING))


@pytest.mark.parametrize("shape", [(0, 4, 4, 3), (60, 1, 1, 1), (60, 1, 7, 3)])
def test_the_smallest_batches_and_images_pass(shape):
    assert run(noise(*shape), **EVERYTHING).shape == shape


def test_color_jitter_spans_the_range_asked_for():
    levels = run(np.full((2000, 1, 1, 3), 100, np.uint8), color_jitter=0.4)
    assert (levels.min(), levels.max()) == (60, 140)
    assert abs(levels.mean() - 100) < 2


def test_cutout_greys_bright_pixels_too():
    images = run(np.full((4, 8, 8, 3), 250, np.uint8), cutout=3)
    assert set(images.ravel()) == {128, 250}


def test_cutout_is_one_square_clipped_at_the_edges():
    top, left, height, width = boxes(run(np.zeros((600, 12, 16, 3), np.uint8), cutout=5))
    assert set(height) == set(width) == {3, 4, 5}
    assert set(height[(top > 0) & (top + height < 12)]) == set(width[(left > 0) & (left + width < 16)]) == {5}
    assert abs(np.mean(top + height / 2) - 6) < 0.4 and abs(np.mean(left + width / 2) - 8) < 0.5


@pytest.mark.parametrize("area", [(0.1, 0.3), (0.8, 1.0)])
def test_erasing_keeps_to_its_chance_and_area(area):
    images = run(np.zeros((800, 40, 50, 1), np.uint8), erasing=0.25, erasing_area=area)
    erased = images[images.any((1, 2, 3))]
    assert 160 < len(erased) < 240
    _, _, height, width = boxes(erased)
    shares = height * width / 2000
    np.testing.assert_allclose([shares.min(), shares.max()], area, atol=0.025)
    assert 0.28 < (height / width).min() < (height / width).max() < 3.6


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ({"cutout": 16, "crop": "pad", "crop_padding": 4}, []),
        ({"cutout": 40}, ["--cutout=40"]),
        ({"crop": "pad", "crop_padding": 28}, ["--crop_padding=28"]),
    ],
)
def test_a_size_that_wipes_out_the_image_is_named(caplog, flags, named):
    warn_if_too_strong(InputConfig.of({"image_size": 28, **flags}))
    assert [message.split()[0] for message in caplog.messages] == named
