"""The bar, the scores and the head of an anomaly detector, on made-up numbers."""

import numpy as np
import pytest

from kerastrain.config.decisions import DecisionConfig
from kerastrain.config.model import PATCHES
from kerastrain.models.good_patches import GoodPatches
from kerastrain.tasks import Classes, Parts, read_task, task_for, to_learn

TASK = task_for(Parts(("crack", "good"), "good"))


def fitted(scores, groups, rate):
    labels = np.ones(len(scores), int)
    return TASK.fitted(scores[:, None], labels, DecisionConfig(false_alarm_rate=rate), groups)


@pytest.mark.parametrize(
    ("parts", "shots", "rate", "least"), [(99, 1, 0.05, 0.046), (400, 1, 0.01, 0.009), (39, 5, 0.1, 0.075)]
)
def test_new_good_parts_are_rejected_at_the_rate_that_was_asked_for(parts, shots, rate, least):
    from scipy.stats import norm

    random, groups, found = np.random.default_rng(0), np.repeat(range(parts), shots), []
    for _ in range(400):
        scores = 10 + 0.96 * random.normal(size=parts)[groups] + 0.28 * random.normal(size=len(groups))
        found.append(norm.sf(fitted(scores, groups, rate).decision.bar.threshold - 10))
    assert least < np.mean(found) < 1.06 * rate


def test_with_too_few_parts_it_states_the_rate_that_they_allow():
    random = np.random.default_rng(0)
    bars = [fitted(random.random(9), np.arange(9), 0.01).decision.bar for _ in range(1000)]
    assert bars[0].false_alarm_rate == pytest.approx(0.1)
    assert np.mean([1 - bar.threshold for bar in bars]) == pytest.approx(0.1, abs=0.01)


def test_defects_do_not_move_the_bar_and_it_is_stored():
    scores, labels = np.arange(1.0, 41)[:, None], np.repeat([1, 0], [19, 21])
    task = TASK.fitted(scores, labels, DecisionConfig())
    assert task.decision.outputs(scores)["anomalous"].tolist() == (labels == 0).tolist()
    assert read_task(task.classes, task.to_json()) == task


@pytest.mark.parametrize(
    ("classes", "training", "flags", "good"),
    [
        ("a b", [1, 1], ("auto",), "b"),
        ("OK scratch", [0, 1, 1], ("anomaly",), "OK"),
        ("a b", [0, 0, 0, 1], ("anomaly",), None),
        ("good ok", [0, 1], ("anomaly",), None),
        ("good b", [0, 1], ("anomaly", "b"), "b"),
    ],
)
def test_the_good_class_is_never_guessed_from_counts(classes, training, flags, good):
    targets = Classes(tuple(classes.split()))
    assert to_learn(targets, np.array(training), *flags) == Parts(targets.classes, good)
    assert to_learn(targets, np.array(training), "single_label") == targets


def test_a_peak_counts_within_one_patch_of_its_mask():
    maps, mask = np.zeros((4, 4, 8)), np.zeros((40, 80), bool)
    maps[range(4), [1, 0, 3, 1], [6, 5, 6, 4]], mask[12:14, 62:64] = 1, True
    outputs = {"anomaly_score": np.ones(4), "anomalous": np.ones(4, bool), "heat_map": maps}
    outcomes = TASK.decision.collect([(outputs, np.zeros(4, int), list("abcd"))])
    assert outcomes.with_masks(lambda name: mask).on_mask.tolist() == [1, 1, 0, 0]


@pytest.mark.parametrize("parts", [10, 200])
def test_the_head_has_one_size_and_keeps_nothing_that_one_part_alone_shows(parts):
    random, groups = np.random.default_rng(0), np.repeat(range(parts), 100)
    patches = 10 * np.eye(8, dtype=np.float32)[random.integers(4, size=len(groups))]
    patches[groups == 0] = 10 * np.eye(8)[7]  # a hundred patches, all of one picture
    patches += random.normal(size=patches.shape)
    head, order = GoodPatches(2), random.permutation(len(groups))
    probe = dict(
        zip(PATCHES, np.split(10 * np.eye(8, dtype=np.float32)[None, None, [0, 7]], 2, 3), strict=True)
    )
    head(probe)
    head.fit(patches[order], groups[order])
    ordinary, private = head(probe)[0][0]
    assert private > 3 * ordinary
    mean, whitening, centres = head.get_weights()
    assert centres.shape == (8, 1024)
    assert (centres.T @ np.linalg.inv(whitening) + mean)[:, 7].max() < 5  # nearer to 0 than to its 10
