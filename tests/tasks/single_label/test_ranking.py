import numpy as np
import pytest
from scipy.special import log_softmax
from sklearn import metrics

from kerastrain.tasks import read_task
from kerastrain.tasks.single_label.scores import MAX_RANKED_CLASSES
from tests.evaluation.made_up import answered


def scored(logits, labels, positive=None):
    task = read_task(list(map(str, range(logits.shape[1]))), {"positive_class": positive})
    return answered(task, logits, labels).scores("test")


@pytest.mark.parametrize("classes", [2, 4])
def test_areas_and_balanced_accuracy_equal_scikit_learns_with_ties(classes):
    random = np.random.default_rng(0)
    labels = np.minimum(random.integers(0, classes + 3, 500), classes - 1)
    logits = (random.normal(size=(40, classes))[random.integers(0, 10, 500) + 10 * labels]).round(3)
    logits += 1.5 * np.eye(classes)[labels]
    scores, probabilities = scored(logits, labels), np.exp(log_softmax(logits, 1))
    area = metrics.roc_auc_score(
        labels, probabilities[:, 1] if classes == 2 else probabilities, multi_class="ovr"
    )
    assert scores.roc_auc == pytest.approx(area)
    assert scores.balanced_accuracy == pytest.approx(
        metrics.balanced_accuracy_score(labels, logits.argmax(1))
    )
    wanted = [metrics.average_precision_score(labels == k, probabilities[:, k]) for k in range(classes)]
    assert [row.average_precision for row in scores.per_class] == pytest.approx(wanted)
    assert scores.ranking[0].name == ("0" if classes == 2 else None)

    (curve,) = scored(logits, labels, positive="1").ranking
    precisions, recalls, _ = metrics.precision_recall_curve(labels == 1, probabilities[:, 1])
    alarms, found, _ = metrics.roc_curve(labels == 1, probabilities[:, 1], drop_intermediate=False)
    assert curve.precision[80] == pytest.approx(precisions[recalls >= 0.8][-1], abs=1e-6)
    assert curve.false_positive_rate[80] == pytest.approx(alarms[found >= 0.8][0], abs=1e-6)


def test_answers_that_round_to_certainty_keep_their_order():
    logits = np.array([[0, 30.0], [0, 40], [0, 50], [0, 60]])
    assert scored(logits, np.array([0, 0, 1, 1])).roc_auc == 1


def test_one_class_or_too_many_have_no_area():
    assert scored(np.eye(4), np.zeros(4, int)).roc_auc is None
    scores = scored(np.eye(MAX_RANKED_CLASSES + 1), np.arange(MAX_RANKED_CLASSES + 1))
    assert (scores.roc_auc, scores.ranking, scores.balanced_accuracy) == (None, (), 1)
