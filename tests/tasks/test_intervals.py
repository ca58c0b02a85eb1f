"""Every task's intervals are by group."""

import numpy as np
import pytest
from scipy.special import expit

from kerastrain.tasks import Classes, Numbers, Tags, task_for
from tests.evaluation.made_up import answered

NAMES = ("a", "b", "c")


def world(targets, count, random):
    """Logits, and targets that they partly predict."""
    logits = random.normal(0, 2, (count, 3))
    return logits, {
        Classes: (logits + random.gumbel(size=logits.shape)).argmax(1),
        Tags: np.float32(random.random(logits.shape) < expit(logits)),
        Numbers: logits + random.normal(size=logits.shape),
    }[targets]


@pytest.mark.parametrize("targets", [Classes, Tags, Numbers])
def test_repeated_shots_of_an_object_narrow_no_interval(targets):
    task, (logits, truth) = task_for(targets(NAMES)), world(targets, 20, np.random.default_rng(0))
    groups = np.arange(200) // 10
    once, repeated = (
        answered(task, logits[rows], truth[rows], rows).scores("test") for rows in (np.arange(20), groups)
    )
    intervals = {key: value for key, value in vars(once).items() if key.endswith("_interval")}
    assert once.interval in intervals.values()
    for key, interval in intervals.items():
        assert getattr(repeated, key) == pytest.approx(interval, abs=0.03), key
    ungrouped = answered(task, logits[groups], truth[groups]).scores("test")
    assert np.ptp(ungrouped.interval) < np.ptp(once.interval) / 2


@pytest.mark.slow
@pytest.mark.parametrize("count", [5, 12, 30, 100])
@pytest.mark.parametrize("targets", [Classes, Tags, Numbers])
def test_the_main_interval_holds_the_truth(targets, count):
    task, random, held = task_for(targets(NAMES)), np.random.default_rng(0), []
    true_score = answered(task, *world(targets, 50_000, random)).scores("test").score
    for _ in range(150):
        logits, truth = world(targets, count, random)
        groups = np.repeat(np.arange(count), random.integers(1, 9, count))
        low, high = answered(task, logits[groups], truth[groups], groups).scores("test").interval
        held.append(low <= true_score <= high)
    assert np.mean(held) >= 0.93
