import numpy as np
import pytest
from scipy import stats

from kerastrain.significance import holm, mcnemar_p_value, paired_interval, wilson_interval


@pytest.mark.parametrize(("successes", "trials"), [(0, 1), (1, 1), (7, 10), (60, 60), (45_123, 50_000)])
def test_accuracy_interval_equals_scipys(successes, trials):
    expected = stats.binomtest(successes, trials).proportion_ci(method="wilson")
    assert wilson_interval(successes, trials) == pytest.approx(tuple(expected))


@pytest.mark.parametrize(("gained", "lost"), [(0, 1), (6, 0), (5, 5), (30, 12), (4_000, 4_300)])
def test_mcnemar_is_the_exact_binomial_test(gained, lost):
    assert mcnemar_p_value(gained, lost) == pytest.approx(stats.binomtest(gained, gained + lost).pvalue)


def test_identical_answers_do_not_differ():
    assert mcnemar_p_value(0, 0) == 1


def test_paired_interval_holds_the_true_change_95_times_in_100():
    draws = np.random.default_rng(0).multinomial(300, [0.08, 0.03, 0.89], size=4000)
    intervals = np.array([paired_interval(gained, lost, 300) for gained, lost, _ in draws])
    assert 0.94 < np.mean((intervals[:, 0] <= 0.05) & (intervals[:, 1] >= 0.05)) < 0.97


def test_holm_by_hand():
    assert holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])
