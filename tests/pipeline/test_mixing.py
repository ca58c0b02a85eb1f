import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

from kerastrain.config.pipeline import AugmentConfig
from kerastrain.pipeline.augment import mix
from kerastrain.pipeline.order import Draws

BOTH = {"mixup": 1, "cutmix": 1}


def run(count, start=0, shape=(10, 12, 3), **flags):
    """Mixes flat images of value 0 and 1 in turn, whose labels are the same numbers."""
    labels = np.arange(start, start + count, dtype=np.int32) % 2
    images = np.ones((count, *shape), np.float32) * labels[:, None, None, None].astype(np.float32)
    draws = Draws(0, tf.constant(0), tf.constant(start, tf.int64), tf.constant(count))
    return [each.numpy() for each in mix(images, tf.one_hot(labels, 3), AugmentConfig(**flags), draws)]


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("flags", [{}, {"mixup": 0.5}, {"cutmix": 1}, BOTH])
def test_labels_are_in_proportion_to_the_pixels(flags, channels):
    images, targets = run(100, shape=(10, 12, channels), **flags)
    share = images.mean((1, 2, 3))
    np.testing.assert_allclose(targets, np.stack([1 - share, share, 0 * share], 1), atol=1e-6)
    assert (len(set(share)) > 30) == bool(flags)


@pytest.mark.parametrize("alpha", [0.2, 1, 8])
def test_mixup_shares_follow_the_beta_distribution(alpha):
    shares = run(20000, shape=(1, 1, 1), mixup=alpha)[1][::2, 1]
    points = np.linspace(0.001, 0.999, 50)
    np.testing.assert_allclose(
        (shares[:, None] <= points).mean(0), stats.beta.cdf(points, alpha, alpha), 0, 0.02
    )


def test_a_tiny_alpha_gives_one_image_or_the_other():
    assert set(run(200, mixup=1e-30)[1].ravel().round(5)) == {0, 1}


def test_cutmix_pastes_one_rectangle():
    images = run(200, cutmix=1)[0][::2]
    rows, columns = images.any((2, 3)), images.any((1, 3))
    np.testing.assert_array_equal(images, np.repeat((rows[:, :, None] & columns[:, None])[..., None], 3, 3))
    assert np.abs(np.diff(rows.astype(int), prepend=0, append=0)).sum(1).max() == 2


def test_the_chance_is_shared_between_the_two_kinds():
    images = run(4000, shape=(32, 32, 1), mix_probability=0.6, **BOTH)[0][::2]
    cut = np.ptp(images, (1, 2, 3)) > 0
    blended = ~cut & images.any((1, 2, 3))
    np.testing.assert_allclose([cut.mean(), blended.mean()], 0.3, atol=0.04)


def test_even_batches_of_any_size_give_the_same_result():
    parts = [run(count, start, **BOTH) for start, count in ((0, 2), (2, 6), (8, 4))]
    for whole, pieces in zip(run(12, **BOTH), zip(*parts, strict=True), strict=True):
        np.testing.assert_allclose(whole, np.concatenate(pieces), atol=1e-7)


def test_an_image_whose_partner_is_in_another_batch_is_left_alone():
    images, targets = run(4, start=1, mixup=8)
    np.testing.assert_allclose(targets[1:3], run(6, mixup=8)[1][2:4], atol=1e-7)
    assert targets[[0, 3]].tolist() == [[0, 1, 0], [1, 0, 0]]
    assert (images[0] == 1).all() and (images[3] == 0).all()


def test_shapes_stay_known_in_a_data_set():
    def step(images, labels):
        draws = Draws(0, tf.constant(0), tf.constant(0), tf.size(labels))
        return mix(images, tf.one_hot(labels, 5), AugmentConfig(**BOTH), draws)

    batches = tf.data.Dataset.from_tensor_slices((tf.zeros((3, 4, 6, 1)), [0, 1, 2])).batch(2).map(step)
    assert batches.element_spec == (tf.TensorSpec((None, 4, 6, 1)), tf.TensorSpec((None, 5)))
    assert [len(targets) for _, targets in batches] == [2, 1]
