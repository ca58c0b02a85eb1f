import dataclasses

import numpy as np

from kerastrain.evaluation.findings import findings
from kerastrain.tasks.single_label.scores import score
from tests.evaluation.made_up import outcomes_of


def told(labels, predicted, confidence=0.9, classes=("cat", "dog"), **data):
    probabilities = np.full((len(labels), len(classes)), 1e-3)
    probabilities[np.arange(len(labels)), predicted] = confidence
    scores = score(outcomes_of(np.log(probabilities), np.array(labels)), classes, "test")
    found = findings(dataclasses.replace(scores, data=data))
    return [" ".join(one.text for one in found if one.warning == kind) for kind in (True, False)]


LABELS = [0] * 500 + [1] * 500
PREDICTED = [0] * 600 + [1] * 400


def test_a_sound_result_has_no_warning():
    warnings, notes = told(LABELS, PREDICTED)
    assert not warnings
    assert "weakest class is 'dog': 80%" in notes
    assert "'dog' taken for 'cat': 100 of 100" in notes


def test_each_reason_for_doubt_is_given():
    assert "always answering 'cat' (90.0%)" in told([0] * 900 + [1] * 100, [0] * 1000)[0]
    assert "only 20," in told(LABELS[::50], PREDICTED[::50])[0]
    assert "overconfident" in told(LABELS, PREDICTED, confidence=0.999)[0]
    assert "no images of 'fox'" in told(LABELS, PREDICTED, classes=("cat", "dog", "fox"))[0]
    assert "trained on" in told(LABELS, PREDICTED, trained_on=True, splits=["train"])[0]
    assert not told(LABELS, PREDICTED, trained_on=False, splits=["train"])[0]


def test_the_lowest_threshold_that_reaches_the_next_target_is_suggested():
    confidence = np.where(np.equal(LABELS, PREDICTED), 0.95, 0.615)
    assert "0.62 or more covers 90% of these images at 100.0%" in told(LABELS, PREDICTED, confidence)[1]
