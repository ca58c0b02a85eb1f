import numpy as np
import pytest
from scipy import stats

from kerastrain.evaluation.achieved import Unfamiliar
from kerastrain.evidence import Evidence
from kerastrain.inference.provenance import FamiliarityBar


@pytest.mark.parametrize(("ordinary", "count"), [(19, 2000), (399, 10), (399, 500)])
def test_ordinary_pictures_are_seldom_called_a_drift(ordinary, count):
    random, bar, drifts = np.random.default_rng(0), FamiliarityBar(0.05, 100, ordinary, True), []
    for _ in range(200):
        least = np.sort(random.random(ordinary))[round(0.05 * (ordinary + 1)) - 1]
        drifts.append(Unfamiliar.of(bar, Evidence(random.random(count) < least)).drift)
    assert np.mean(drifts) <= 0.025


def test_a_drift_begins_where_scipys_beta_binomial_tail_falls_below_a_hundredth():
    bar = FamiliarityBar(0.05, 100, 199, True)
    drifts = [Unfamiliar.of(bar, Evidence(np.arange(300) < count)).drift for count in range(60)]
    assert drifts == (stats.betabinom(300, 10, 190).sf(np.arange(60) - 1) < 0.01).tolist() and any(drifts)


def test_a_drift_needs_several_objects_and_a_bar_that_new_images_set():
    marked, bar = np.arange(100) < 20, FamiliarityBar(0.05, 100, 399, True)
    assert Unfamiliar.of(bar, Evidence(marked)).drift
    assert not Unfamiliar.of(bar, Evidence(marked, np.arange(100) // 20)).drift
    assert not Unfamiliar.of(FamiliarityBar(0.05, 100, 399, False), Evidence(marked)).drift
