import numpy as np

from kerastrain.report import Matrix
from kerastrain.tasks import Classes, task_for
from tests.evaluation.made_up import outcomes_of, report_of

LABELS = [0] * 500 + [1] * 500
PREDICTED = [0] * 600 + [1] * 400


def outcomes(labels, predicted, classes, confidence=0.9):
    probabilities = np.full((len(labels), len(classes)), 1e-3)
    probabilities[np.arange(len(labels)), predicted] = confidence
    return outcomes_of(np.log(probabilities), np.array(labels), classes)


def told(labels, predicted, confidence=0.9, classes=("cat", "dog")):
    """The report's warnings, and its other findings."""
    found = report_of(task_for(Classes(classes)), outcomes(labels, predicted, classes, confidence)).findings
    return [" ".join(one.text for one in found if one.warning == kind) for kind in (True, False)]


def test_a_sound_result_has_no_warning():
    warnings, notes = told(LABELS, PREDICTED)
    assert not warnings
    assert "weakest class is 'dog': 80%" in notes


def test_each_reason_for_doubt_is_given():
    assert "always answering 'cat' (90.0%)" in told([0] * 900 + [1] * 100, [0] * 1000)[0]
    assert "overconfident" in told(LABELS, PREDICTED, confidence=0.999)[0]
    assert "has them: 'fox'" in told(LABELS, PREDICTED, classes=("cat", "dog", "fox"))[0]


def test_finding_a_rare_class_at_the_cost_of_accuracy_is_no_fault():
    warnings, notes = told([0] * 960 + [1] * 40, [0] * 800 + [1] * 200, confidence=0.84)
    assert not warnings and "Always answering 'cat' would score 96.0%" in notes


def test_mistakes_come_surest_first_even_when_both_round_to_certainty():
    log_probabilities = np.array([[0, -30], np.log([0.6, 0.4]), [0, -50], [-9, 0]])
    report = report_of(task_for(Classes(("0", "1"))), outcomes_of(log_probabilities, np.ones(4, int)))
    assert [mistake.index for mistake in report.mistakes] == [2, 0, 1]


def parts(title, labels, predicted, classes):
    report = report_of(task_for(Classes(classes)), outcomes(labels, predicted, classes))
    return next(section.parts for section in report.sections if section.title == title)


def test_a_small_matrix_is_shown_whole_and_each_class_has_its_commonest_mistake():
    case = [0, 0, 0, 0, 1], [0, 1, 2, 2, 1], "abc"
    assert parts("Confusion", *case) == [Matrix(["a", "b", "c"], [[1, 1, 2], [0, 1, 0], [0, 0, 0]])]
    assert [row["Most often taken for"] for row in parts("Classes", *case)[0].rows] == ["c (2)", None, None]


def test_one_confused_pair_stands_out_among_a_thousand_classes():
    classes = tuple(map(str, range(1000)))
    overview, matrix = parts("Confusion", [*range(1000), 700, 700, 700], [*range(1000), 40, 40, 40], classes)
    assert (matrix.names, matrix.counts) == (["700", "40"], [[1, 3, 0], [0, 1, 0]])
    pixels = np.array(overview.picture, int)
    assert np.argwhere(pixels[..., 0] - pixels[..., 2] > 100).tolist() == [[700 // 4, 40 // 4]]
