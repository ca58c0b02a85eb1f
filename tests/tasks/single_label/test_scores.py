import dataclasses
import tracemalloc

import numpy as np
import pytest
from sklearn import calibration, metrics

from kerastrain.tasks import Classes, task_for
from tests.evaluation.made_up import answers, outcomes_of


@pytest.fixture(scope="module")
def case():
    """Class 5 has no examples, 6 is never predicted, and 7 is neither a label nor an answer."""
    log_probabilities, labels = answers(8, 700)
    probabilities = np.exp(log_probabilities) * [1, 1, 1, 1, 1, 1, 1e-9, 1e-9]
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    kept = ~np.isin(labels, (5, 7))
    probabilities, labels = probabilities[kept], labels[kept]
    return outcomes_of(np.log(probabilities), labels).scores("test"), probabilities, labels


def test_totals_equal_scikit_learns(case):
    scores, probabilities, labels = case
    predicted, every = probabilities.argmax(axis=1), range(8)
    assert scores.num_examples == len(labels)
    assert scores.accuracy == pytest.approx(metrics.accuracy_score(labels, predicted))
    assert scores.loss == pytest.approx(metrics.log_loss(labels, probabilities, labels=every))
    top5 = metrics.top_k_accuracy_score(labels, probabilities, k=5, labels=every)
    assert scores.top5_accuracy == pytest.approx(top5)
    assert (scores.confusion_matrix == metrics.confusion_matrix(labels, predicted, labels=every)).all()


def test_classes_and_averages_equal_scikit_learns(case):
    scores, probabilities, labels = case
    predicted = probabilities.argmax(axis=1)
    assert [(bool(row.support), bool(row.predicted)) for row in scores.per_class[5:]] == [
        (0, 1),
        (1, 0),
        (0, 0),
    ]
    expected = metrics.precision_recall_fscore_support(labels, predicted, labels=range(8), zero_division=0)
    ours = [(row.precision, row.recall, row.f1, row.support) for row in scores.per_class]
    np.testing.assert_allclose(ours, np.transpose(expected))
    for kind in ("macro", "weighted"):
        expected = metrics.precision_recall_fscore_support(labels, predicted, average=kind, zero_division=0)
        assert dataclasses.astuple(getattr(scores, kind)) == pytest.approx(expected[:3])


def test_reliability_equals_scikit_learns(case):
    scores, probabilities, labels = case
    correct = probabilities.argmax(axis=1) == labels
    accuracy, confidence = calibration.calibration_curve(correct, probabilities.max(axis=1), n_bins=15)
    assert [row.accuracy for row in scores.reliability] == pytest.approx(accuracy)
    assert [row.confidence for row in scores.reliability] == pytest.approx(confidence)


def test_calibration_error_and_coverage_by_hand():
    first = np.array([0.955, 0.955, 0.955, 0.625])
    outcomes = outcomes_of(np.log(np.stack([first, 1 - first], axis=1)), np.array([0, 0, 1, 0]))
    scores = outcomes.scores("test")
    assert scores.calibration_error == pytest.approx(0.75 * (0.955 - 2 / 3) + 0.25 * 0.375)
    rows = {row.threshold: (row.coverage, row.accuracy) for row in scores.coverage}
    assert (rows[0.62], rows[0.63], rows[0.96]) == ((1, 0.75), (0.75, 2 / 3), (0, None))


def test_a_model_that_cannot_choose_gets_no_credit_for_ties():
    scores = outcomes_of(np.full((10, 10), np.log(0.1)), np.arange(10)).scores("test")
    assert (scores.accuracy, scores.top5_accuracy) == (0.1, 0.5)


def test_probabilities_are_not_kept():
    log_probabilities, labels = answers(1000, 100)
    decision = task_for(Classes(tuple(map(str, range(1000))))).decision
    outcomes_of(*answers(2, 100)).scores("test")  # Its imports are not to be counted.
    tracemalloc.start()
    try:
        outputs = ({"log_probabilities": log_probabilities.copy(), "class_id": labels} for _ in range(100))
        decision.collect((batch, labels, ["name"] * 100) for batch in outputs).scores("test")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 100 * log_probabilities.nbytes / 10
