import numpy as np
import pytest
import tensorflow as tf
from sklearn.metrics.pairwise import cosine_similarity

from kerastrain.evidence import taking_turns
from kerastrain.inference.familiarity import MOST_IMAGES, Familiarity


def features(count, seed, centre=2.0):
    return np.random.default_rng(seed).normal([centre] * 4 + [0] * 12, 1, (count, 16)).astype(np.float32)


def familiarity(count, rate=0.05, seed=1):
    return Familiarity.fit(features(200, 0), None, rate, (features(count, seed), np.arange(count) + 200))


def test_it_is_the_share_of_ordinary_images_that_are_further_from_the_centres():
    model, images = familiarity(400), np.concatenate([features(300, 2), features(20, 3, -2), [[0] * 16]])
    alike, ordinary = (cosine_similarity(x, model.centres).max(1) for x in (images, features(400, 1)))
    shares, accepted = model.outputs(tf.constant(images, tf.float32))
    assert shares.numpy() == pytest.approx((ordinary < alike[:, None]).mean(1), abs=0.012)
    assert np.array_equal(accepted, alike >= np.sort(ordinary)[19])
    assert not accepted.numpy()[300:].any()


@pytest.mark.parametrize(
    ("count", "rate", "stated"), [(99, 0.05, 0.05), (9, 0.05, 0.1), (8, 0.05, 0), (99, 0, 0)]
)
def test_false_alarms_come_at_the_stated_rate(count, rate, stated):
    models, fresh = [familiarity(count, rate, seed) for seed in range(10, 70)], tf.constant(features(3000, 2))
    assert models[0].false_alarm_rate == pytest.approx(stated)
    assert 1 - np.mean([model.outputs(fresh)[1] for model in models]) == pytest.approx(stated, rel=0.3)


def test_training_images_set_a_bar_that_holds_for_new_objects():
    groups, refused = np.arange(300) // 3, []
    for seed in range(20):
        model = Familiarity.fit(features(100, seed)[groups], groups, 0.1)
        refused.append(1 - np.mean(model.outputs(tf.constant(features(300, 99)))[1]))
    assert np.mean(refused) == pytest.approx(0.1, abs=0.04)


@pytest.mark.parametrize("sizes", [[1] * 10, [1] * 57, [5] * 12, [300] + [1] * 30, [40] * 9 + [2]])
def test_each_centre_is_an_even_mean_of_ten_images_of_ten_groups(sizes):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    # Each image has a direction of its own, so a centre shows which images are in it.
    images = np.hstack([np.eye(len(groups)), 3 * np.eye(len(sizes))[groups]])
    weights = Familiarity.fit(images, groups).centres[:, : len(groups)]
    assert len(weights) and (weights > 0).sum(0).max() == 1
    for row in weights:
        assert len(set(groups[row > 0])) == np.count_nonzero(row) == 10
        assert np.ptp(row[row > 0]) < 1e-6


@pytest.mark.parametrize("groups", [np.arange(9), np.arange(90) // 10])
def test_fewer_than_ten_groups_give_no_familiarity(groups):
    assert Familiarity.fit(features(len(groups), 0), groups) is None


def test_the_reference_is_bounded_and_keeps_a_rare_class_whole():
    strata = np.zeros(100_000, int)
    strata[-30:] = 1
    rows = taking_turns(strata, MOST_IMAGES)
    assert (len(set(rows)), strata[rows].sum()) == (2000, 30)
    assert taking_turns(strata[:7], MOST_IMAGES).tolist() == list(range(7))
