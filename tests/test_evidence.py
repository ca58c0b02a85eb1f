import math

import numpy as np
import pytest
from scipy import stats

from benchmarks import coverage
from kerastrain.evidence import Evidence


def coins(successes, trials):
    return np.arange(trials) < successes


@pytest.mark.parametrize(
    ("successes", "trials", "method"),
    [(0, 1, "exact"), (7, 10, "exact"), (60, 60, "exact"), (70, 100, "wilson"), (45_123, 50_000, "wilson")],
)
def test_independent_answers_get_scipys_interval(successes, trials, method):
    found = Evidence(coins(successes, trials)).share()
    assert found.interval == pytest.approx(
        tuple(stats.binomtest(successes, trials).proportion_ci(method=method))
    )
    assert (found.value, found.num_examples, found.num_groups) == (successes / trials, trials, trials)


@pytest.mark.parametrize("trials", [5, 16, 33, 100])
def test_independent_answers_are_covered_at_every_accuracy(trials):
    low, high = np.transpose([Evidence(coins(hits, trials)).share().interval for hits in range(trials + 1)])
    truths = np.linspace(0.01, 0.99, 197)[:, None]
    chances = stats.binom.pmf(np.arange(trials + 1), trials, truths)
    assert (chances * ((low <= truths) & (truths <= high))).sum(1).min() >= 0.93


def test_copies_add_no_evidence():
    found = Evidence(np.repeat(coins(7, 10), 50), np.repeat(list("abcdefghij"), 50)).share()
    assert found.interval == pytest.approx(tuple(stats.binomtest(7, 10).proportion_ci()))
    assert (found.num_examples, found.num_groups) == (500, 10)


def test_a_shares_lower_end_is_near_gaffkes_bound():
    hits = np.array([20, 19, 20, 17, 12, 20, 18, 20])
    weights = np.random.default_rng(0).dirichlet(np.ones(9), 200_000)
    found = Evidence(np.concatenate([coins(x, 20) for x in hits]), np.repeat(np.arange(8), 20)).share()
    assert found.interval[0] == pytest.approx(np.quantile(weights @ [*hits / 20, 0], 0.025), abs=0.02)


def test_little_evidence_bounds_nothing():
    one_group = Evidence(np.linspace(0, 1, 50), np.zeros(50))
    assert Evidence(np.zeros(0)).share().interval == one_group.score(np.mean).interval == (0, 1)
    assert one_group.skill(np.mean).interval == (-math.inf, 1)
    assert one_group.mean().interval == (0, math.inf)
    assert not one_group.change_from(np.zeros(50)).significant
    assert not one_group.clearly_positive()


@pytest.mark.parametrize(("gained", "lost"), [(0, 1), (6, 0), (5, 5), (30, 12), (4_000, 4_300)])
def test_independent_answers_get_mcnemars_test(gained, lost):
    after, before = np.repeat([[1, 0], [0, 1], [1, 1]], [gained, lost, 40], 0).T
    assert Evidence(after).change_from(before).p_value == pytest.approx(
        stats.binomtest(gained, gained + lost).pvalue
    )


def test_many_independent_errors_get_the_paired_t_test():
    before, after = np.random.default_rng(0).normal([[0], [0.05]], size=(2, 3000))
    found, expected = Evidence(after).change_from(before), stats.ttest_rel(after, before)
    assert found.p_value == pytest.approx(expected.pvalue, rel=0.02)
    assert found.interval == pytest.approx(tuple(expected.confidence_interval()), abs=1e-4)


def test_identical_answers_do_not_differ():
    found = Evidence(coins(90, 100)).change_from(coins(90, 100))
    assert (found.value, found.p_value) == (0, 1)
    assert found.interval[0] < 0 < found.interval[1]


def test_a_steady_gain_in_ten_groups_is_found():
    groups = np.repeat(np.arange(10), 20)
    assert Evidence(np.tile(coins(17, 20), 10), groups).change_from(np.tile(coins(15, 20), 10)).significant


def test_a_gain_in_one_group_is_not_clear():
    gains, groups = np.repeat([1.0, -0.1, -0.1, 0, 0], 40), np.repeat(np.arange(5), 40)
    assert Evidence(gains).clearly_positive()
    assert not Evidence(gains, groups).clearly_positive()


def test_examples_in_the_order_of_their_errors_do_not_narrow_the_interval():
    errors = np.repeat([1.0, 5.0], [80, 20])
    assert np.ptp(Evidence(errors).mean().interval) > 3 * stats.sem(errors)


def test_cross_validation_of_coin_tosses_needs_its_wider_interval():
    plain, widened = coverage.cross_validated(60, 0, 400)
    assert plain < 0.93 <= widened


@pytest.mark.parametrize("figure", coverage.FIGURES)
def test_intervals_cover_with_few_and_unequal_groups(figure):
    assert coverage.covered(figure, 5, "unequal", 0.7, 0.8, 150) >= 0.93
    assert coverage.covered(figure, 12, "unequal", 0.3, 0.8, 150) >= 0.93


@pytest.mark.parametrize("figure", coverage.FIGURES)
def test_intervals_are_narrow_with_many_groups(figure):
    (found,) = coverage.estimates(figure, 1000, "equal", 0.3, 0.8, 1)
    assert np.ptp(found.interval) < 0.06


@pytest.mark.parametrize("change", [coverage.change_in_accuracy, coverage.change_in_error])
@pytest.mark.parametrize("count", [5, 30])
def test_equal_models_seldom_have_a_winner(change, count):
    assert coverage.undecided(change, count, "unequal", 0.7, 0.5, 400) >= 0.93
