import dataclasses

import numpy as np
import pytest
from scipy.special import expit, log_expit

from benchmarks.coverage import Sample
from kerastrain.evaluation.expected import Expected, best_founded
from kerastrain.inference.decisions import CrossValidation
from kerastrain.tasks import Classes, Numbers, Tags, task_for

FOLDED = CrossValidation(5, ("train",), 270, 270, "Accuracy 80.4%", 0.804, (0.752, 0.847), {})


@pytest.mark.parametrize(
    ("scored", "basis"),
    [
        (Expected(0.933, (0.779, 0.992), 30, "validation", 30), "cross_validation"),
        (Expected(1.0, (0.884, 1.0), 30, "validation", 30), "cross_validation"),
        (Expected(0.9, (0.55, 0.99), 10, "test", 400), "cross_validation"),
        (Expected(0.85, (0.73, 0.93), 60, "test", 60), "test"),
        (Expected(0.4, (0.19, 0.64), 20, "test", 20), "test"),
        (Expected(0.82, (0.78, 0.86), 300, "validation", 300), "validation"),
        (None, "cross_validation"),
    ],
)
def test_the_score_to_quote_is_the_best_founded_one(scored, basis):
    found = best_founded(scored, FOLDED)
    assert (found.basis, found.score) == (basis, 0.804 if basis == "cross_validation" else scored.score)


def test_folds_that_may_divide_twins_are_never_quoted():
    assert best_founded(None, dataclasses.replace(FOLDED, num_groups=None)) is None


def classes(sample):
    labels = (sample.normal() > 0.5).astype(int)
    odds = (2 * labels - 1) + sample.normal()
    outputs = {"log_probabilities": log_expit(np.column_stack([-odds, odds])), "class_id": 1 * (odds > 0)}
    return Classes(("a", "b")), outputs, labels


def tags(sample):
    present, odds = sample.tags(0.8)
    outputs = {"log_odds": odds, "probabilities": expit(odds), "selected": odds > 0}
    return Tags(("a", "b", "c")), outputs, present.astype(np.float32)


def numbers(sample):
    truth = sample.normal(1)
    return Numbers(("a",)), {"value": truth + sample.normal(1) / 2}, truth


def scores_of(kind, sample):
    targets, outputs, labels = kind(sample)
    outcomes = task_for(targets).decision.collect([(outputs, labels, [""] * len(labels))])
    return dataclasses.replace(outcomes, groups=sample.groups).scores("test")


@pytest.mark.parametrize("kind", [classes, tags, numbers])
def test_every_interval_of_a_task_holds_the_truth_with_few_groups(kind):
    random = np.random.default_rng(0)
    truth = scores_of(kind, Sample.draw(random, 20_000, "single", 0))
    found = [scores_of(kind, Sample.draw(random, 8, "unequal", 0.7)) for _ in range(60)]
    names = [name for name in vars(truth) if name.endswith("_interval")]
    assert f"{truth.metrics[0].key}_interval" in names
    for name in names:
        low, high = np.transpose([getattr(scores, name) for scores in found])
        true = getattr(truth, name.removesuffix("_interval"))
        assert np.mean((low <= true) & (true <= high)) >= 0.93, name
