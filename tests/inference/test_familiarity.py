import numpy as np
import pytest
import tensorflow as tf
from sklearn.neighbors import NearestNeighbors

from kerastrain.inference.familiarity import Familiarity, likeness, reference_rows, unit_length


def features(count, seed, centre=2.0):
    return np.random.default_rng(seed).normal([centre] * 4 + [0] * 12, 1, (count, 16)).astype(np.float32)


def familiarity(count, rate=0.05, seed=1):
    reference = unit_length(features(200, 0))
    return Familiarity(reference, likeness(features(count, seed), reference), rate)


def test_it_is_the_share_of_held_out_images_that_are_further_from_the_training_set():
    model, images = familiarity(400), np.concatenate([features(300, 2), features(20, 3, -2), [[0] * 16]])
    search = NearestNeighbors(n_neighbors=5, metric="cosine").fit(features(200, 0))
    far, held_out = (search.kneighbors(x)[0].mean(1) for x in (images, features(400, 1)))
    shares, accepted = model.outputs(tf.constant(images, tf.float32))
    assert shares.numpy() == pytest.approx((held_out > far[:, None]).mean(1), abs=0.012)
    assert np.array_equal(accepted, far <= np.sort(held_out)[-20])
    assert not accepted.numpy()[300:].any()


@pytest.mark.parametrize(
    ("count", "rate", "stated"), [(99, 0.05, 0.05), (9, 0.05, 0.1), (8, 0.05, 0), (99, 0, 0)]
)
def test_false_alarms_come_at_the_stated_rate(count, rate, stated):
    models, fresh = [familiarity(count, rate, seed) for seed in range(10, 70)], tf.constant(features(300, 2))
    assert models[0].false_alarm_rate == pytest.approx(stated)
    assert 1 - np.mean([model.outputs(fresh)[1] for model in models]) == pytest.approx(stated, rel=0.3)


def test_an_image_is_not_compared_with_its_own_group():
    own, groups = features(40, 0), np.arange(40) // 4
    found = likeness(own, unit_length(own), groups[:, None] == groups)
    assert found[:4] == pytest.approx(likeness(own[:4], unit_length(own[4:])))
    assert len(likeness(own, unit_length(own), np.ones((40, 40), bool))) == 0


def test_the_reference_is_bounded_and_keeps_a_rare_class_whole():
    strata = np.zeros(100_000, int)
    strata[-30:] = 1
    rows = reference_rows(strata, 768)
    assert (len(set(rows)), strata[rows].sum()) == (2000, 30)
    assert len(reference_rows(strata, 8192)) == 256
    assert reference_rows(strata[:7], 768).tolist() == list(range(7))
