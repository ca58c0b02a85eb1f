"""What the objectives make of held-out answers: their skill, and their doubts about the labels."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics

from kerastrain.tasks import Classes, Numbers, Tags, task_for

CLASSES = task_for(Classes(("ok", "defect"))).objective


def test_always_ok_has_no_skill_however_accurate_it_is():
    labels = (np.arange(1000) < 40).astype(int)
    constant = np.log(np.tile([0.96, 0.04], (1000, 1)))
    assert CLASSES.merit(constant, labels).mean() == 0.96
    assert CLASSES.skill(constant, labels).mean() == pytest.approx(0, abs=1e-6)
    logits = constant + np.random.default_rng(0).normal(3 * np.eye(2)[labels])
    expected = metrics.d2_log_loss_score(labels, softmax(logits, 1))
    assert CLASSES.skill(logits, labels).mean() == pytest.approx(expected)


def test_the_skill_of_numbers_is_r2_and_that_of_a_tags_share_is_none():
    random = np.random.default_rng(0)
    values = random.normal(50, 9, (200, 1))
    numbers, logits = Numbers(("a",), (40.0,), (20.0,)), (values - 40) / 20 + random.normal(0, 0.2, (200, 1))
    expected = metrics.r2_score(values, numbers.unscaled(logits))
    assert task_for(numbers).objective.skill(logits, values).mean() == pytest.approx(expected)
    tags = np.float32(values > [50, 65])
    objective = task_for(Tags(("a", "b")).measured(tags)).objective
    assert objective.skill(np.zeros((200, 2)), tags).mean() == pytest.approx(0, abs=1e-6)


def suspects(as_tag, sight, labels, groups=None):
    """The images whose label is doubted. `sight` is the log-odds of a defect that the picture alone gives."""
    groups = np.arange(len(labels)) if groups is None else groups
    if as_tag:
        targets = np.float32(labels)[:, None]
        doubts = task_for(Tags(("defect",)).measured(targets)).objective.doubts(
            sight[:, None], targets, groups
        )
    else:
        odds = sight + np.log(labels.mean() / (1 - labels.mean()))
        doubts = CLASSES.doubts(np.stack([0 * odds, odds], 1), labels, groups)
    assert np.array_equal(doubts.suggested.ravel() != labels, doubts.suspect)
    return np.flatnonzero(doubts.suspect).tolist()


@pytest.mark.parametrize("as_tag", [False, True])
def test_only_a_model_that_knows_a_rare_class_may_call_its_labels_wrong(as_tag):
    labels = (np.arange(500) < 20).astype(int)
    sharp = np.where(labels, 9.0, -9)
    sharp[[3, 100]] *= -1
    assert suspects(as_tag, sharp, labels) == [3, 100]

    half_seen = np.where(np.arange(500) < 10, 9.0, -9)
    assert suspects(as_tag, half_seen, labels) == []
    unsure_of_some = np.where(labels, 9.0, -9)
    unsure_of_some[:3] = 0  # These are only likelier to be good because most parts are.
    assert suspects(as_tag, unsure_of_some, labels) == []


@pytest.mark.parametrize("as_tag", [False, True])
def test_a_class_that_is_one_group_is_not_doubted(as_tag):
    labels = np.arange(200) % 2
    unseen = np.where(labels & (np.arange(200) >= 100), 9.0, -9)
    assert len(suspects(as_tag, unseen, labels)) == 50
    assert suspects(as_tag, unseen, labels, np.where(labels, -1, np.arange(200))) == []


def test_a_class_that_is_one_group_is_not_doubted_by_a_model_that_knows_the_others():
    labels, objective = np.arange(400) % 10, task_for(Classes(tuple("abcdefghij"))).objective
    logits = 9 * np.eye(10)[np.maximum(labels, 1)]
    assert objective.doubts(logits, labels, np.arange(400)).suspect.sum() == 40
    assert not objective.doubts(logits, labels, np.where(labels, np.arange(400), -1)).suspect.any()


@pytest.mark.parametrize(("wrong_groups", "doubted"), [(4, 20), (22, 0)])
def test_only_a_model_that_clearly_beats_chance_calls_labels_wrong(wrong_groups, doubted):
    groups = np.arange(270) // 5
    labels = groups % 2
    odds = 3.0 * (2 * labels - 1) * np.where(groups < wrong_groups, -1, 1)
    assert CLASSES.doubts(np.stack([0 * odds, odds], 1), labels, groups).suspect.sum() == doubted
