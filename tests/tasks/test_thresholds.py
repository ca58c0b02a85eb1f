"""The targets are checked against the true rates of known score distributions, not against a sample."""

import numpy as np
import pytest
from scipy.stats import binomtest, norm

from kerastrain.tasks import thresholds
from kerastrain.tasks.thresholds import examples_needed

SIMULATIONS = 200
# Held-out images, the share that is wanted, the distance between the two means, wrong labels, the target.
WORLDS = [
    (600, 0.5, 3.0, 0.0, 0.95),
    (1500, 0.15, 2.0, 0.0, 0.8),
    (3000, 0.05, 3.5, 0.0, 0.9),
    (5000, 0.9, 2.0, 0.0, 0.99),
    (2000, 0.5, 4.0, 0.03, 0.95),
]


def for_recall(scores, wanted, target, groups=None):
    return thresholds.for_recall(scores, wanted, target, np.arange(len(scores)) if groups is None else groups)


def for_precision(scores, wanted, target, groups=None):
    return thresholds.for_precision(
        scores, wanted, target, np.arange(len(scores)) if groups is None else groups
    )


def simulate(fit, count, share, distance, flipped, target):
    """Returns the true recall and precision of each seed's threshold, and whether it was assured."""
    rows = []
    for seed in range(SIMULATIONS):
        random = np.random.default_rng(seed)
        truly = random.random(count) < share
        scores = random.normal(distance * truly)
        value, assured = fit(scores, truly ^ (random.random(count) < flipped), target)
        selected = np.array([share * norm.sf(value - distance), (1 - share) * norm.sf(value)])
        hits = selected @ [1 - flipped, flipped]
        wanted = share * (1 - flipped) + (1 - share) * flipped
        rows.append((hits / wanted, hits / selected.sum(), assured))
    return np.array(rows).T


@pytest.mark.parametrize(
    "world", [WORLDS[0], *(pytest.param(w, marks=pytest.mark.thorough) for w in WORLDS[1:])]
)
@pytest.mark.parametrize("fit", [for_recall, for_precision])
def test_a_promise_is_broken_at_most_once_in_ten_and_is_not_timid(fit, world):
    *rates, assured = simulate(fit, *world)
    achieved, target = rates[fit is for_precision], world[-1]
    assert assured.mean() > 0.5
    assert (achieved[assured == 1] >= target).mean() >= 0.9
    assert np.median(achieved) < 1 - (1 - target) / 5


@pytest.mark.parametrize("fit", [for_recall, for_precision])
def test_many_photos_of_one_part_are_no_more_evidence_than_one(fit):
    random = np.random.default_rng(0)
    wanted = random.random(400) < 0.5
    scores, parts = random.normal(2.0 * wanted), np.repeat(np.arange(400), 8)
    once = fit(scores, wanted, 0.9)
    assert fit(scores[parts], wanted[parts], 0.9, parts) == once != fit(scores[parts], wanted[parts], 0.9)


def test_recall_takes_the_first_rank_whose_exact_bound_reaches_the_target():
    scores, wanted = np.arange(400.0), np.arange(400) % 2 == 1
    value, assured = for_recall(scores, wanted, 0.9)
    kept = int((scores[wanted] >= value).sum())
    bounds = [binomtest(k, 200, alternative="greater").proportion_ci().low for k in (kept - 1, kept)]
    assert assured and bounds[0] < 0.9 <= bounds[1]


@pytest.mark.parametrize("fit", [for_recall, for_precision])
def test_classes_that_lie_apart_are_cut_in_the_gap(fit):
    scores = np.concatenate([np.linspace(-9, -4, 300), np.linspace(2, 8, 300)])
    assert fit(scores, scores > 0, 0.8) == (-1, True)


@pytest.mark.parametrize("fit", [for_recall, for_precision])
def test_too_few_examples_promise_nothing(fit):
    assert examples_needed(0.95) == 59
    enough = 59 if fit is for_recall else 62  # A precision also pays for the choice among cuts.
    for count in (58, enough):
        scores = np.arange(-10, count) + 0.5
        assert fit(scores, scores > 0, 0.95) == (0, count == enough)


@pytest.mark.parametrize(("count", "target", "size"), [(300, 0.8, 1), (2000, 0.9, 1), (1200, 0.7, 6)])
def test_a_lucky_cut_among_many_is_seldom_promised(count, target, size):
    """Every cut falls just short of the target, so every promise is false."""
    random, groups = np.random.default_rng(0), np.arange(count) // size
    promised = [
        for_precision(
            -np.arange(count), (random.random(count) < target - 0.001)[groups], target, groups
        ).assured
        for _ in range(400)
    ]
    assert np.mean(promised) <= 0.06


def test_equal_scores_stay_together_and_a_target_out_of_reach_comes_nearest():
    scores, wanted = np.repeat([2.0, 1.0, 0.0], 100), np.arange(300) % 100 < np.repeat([70, 30, 5], 100)
    assert for_precision(scores, wanted, 0.9) == (1.5, False)
    assert for_precision(scores, wanted, 0.4) == (0.5, True)
    assert for_recall(scores, wanted, 0.8) == (0.5, True)
    assert not for_precision(scores, np.zeros(300, bool), 0.9).assured
