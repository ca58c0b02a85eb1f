import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import expit
from sklearn import metrics

from kerastrain.config.decisions import DecisionConfig
from kerastrain.config.optimization import LossConfig
from kerastrain.config.pipeline import AugmentConfig
from kerastrain.pipeline.augment import mix
from kerastrain.pipeline.order import Draws
from kerastrain.tasks import Tags, read_task, task_for
from tests.evaluation.made_up import answered, report_of

TASK = task_for(Tags(("a", "b", "c", "d")))


def made_up(count, seed=0):
    """True log-odds, and targets drawn from them."""
    random = np.random.default_rng(seed)
    log_odds = random.normal([0, -2, -4, 1], 2.5, (count, 4)).astype(np.float32)
    return log_odds, (random.random((count, 4)) < expit(log_odds)).astype(np.float32)


@pytest.mark.filterwarnings("ignore:No positive class")
def test_metrics_equal_scikit_learns_also_for_a_tag_with_no_example():
    logits, targets = made_up(300)
    logits, targets[:, 2] = logits.round(1), 0  # with ties
    scores = answered(TASK, logits, targets).scores("test")
    selected, probabilities = logits >= 0, expit(logits)
    assert [row.average_precision for row in scores.per_class] == pytest.approx(
        metrics.average_precision_score(targets, probabilities, average=None)
    )
    assert scores.mean_average_precision == pytest.approx(
        metrics.average_precision_score(targets[:, [0, 1, 3]], probabilities[:, [0, 1, 3]])
    )
    expected = metrics.precision_recall_fscore_support(targets, selected, zero_division=0)
    found = [(row.precision, row.recall, row.f1, row.support) for row in scores.per_class]
    np.testing.assert_allclose(np.transpose(found), expected)
    micro = metrics.precision_recall_fscore_support(targets, selected, average="micro")[:3]
    assert (scores.micro_precision, scores.micro_recall, scores.micro_f1) == pytest.approx(micro)
    assert scores.macro_f1 == pytest.approx(metrics.f1_score(targets, selected, average="macro"))
    samples = metrics.f1_score(targets, selected, average="samples", zero_division=1)
    assert scores.image_f1 == pytest.approx(samples)
    assert scores.exact_match == pytest.approx(metrics.accuracy_score(targets, selected))
    assert scores.loss == pytest.approx(4 * metrics.log_loss(targets.ravel(), probabilities.ravel()), 1e-5)
    assert "to have them: 'c'" in report_of(TASK, answered(TASK, logits, targets)).findings[0].text


def test_targets_that_are_not_known_count_nowhere():
    logits, targets = made_up(200)
    targets[::2, 0] = targets[:, 3] = np.nan
    scores = answered(TASK, logits, targets).scores("test")
    known = ~np.isnan(targets)
    each = [
        metrics.average_precision_score(targets[known[:, n], n], logits[known[:, n], n]) for n in range(3)
    ]
    assert scores.mean_average_precision == pytest.approx(np.mean(each))
    assert scores.micro_f1 == pytest.approx(metrics.f1_score(targets[known], logits[known] >= 0))

    variable = tf.Variable(logits)
    with tf.GradientTape() as tape:
        losses = TASK.objective.loss(LossConfig(), ())(targets, variable)
    slopes = tape.gradient(losses, variable).numpy()
    np.testing.assert_array_equal(slopes != 0, known)
    for ours, theirs in zip(TASK.objective.head_loss(logits, targets), (losses, slopes), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
    np.testing.assert_allclose(
        TASK.objective.measures()["f1"](targets, logits), TASK.objective.merit(logits, targets), 1e-6
    )


def test_the_validation_tally_adds_up_to_the_mean_average_precision():
    logits, targets = made_up(600)
    targets[::2, 0], targets[:, 2] = np.nan, 0
    tally, weights = TASK.objective.tally("mean_average_precision"), np.float32(np.arange(600) < 500)
    counts = sum(
        tally.count(targets[rows], logits[rows], weights[rows]) for rows in np.split(np.arange(600), 3)
    )
    rows = answered(TASK, logits[:500], targets[:500]).scores("validation").per_class
    expected = np.mean([row.average_precision for row in rows if row.support])
    assert float(tally.read(counts)["mean_average_precision"]) == pytest.approx(expected, abs=0.003)


def test_losses_equal_keras_and_weights_make_a_rare_tag_count_like_its_absence():
    logits, targets = made_up(400)
    references = {
        LossConfig(label_smoothing=0.1): keras.losses.BinaryCrossentropy(True, 0.1, reduction=None),
        LossConfig(loss="sigmoid_focal"): keras.losses.BinaryFocalCrossentropy(
            True, from_logits=True, reduction=None
        ),
    }
    for config, reference in references.items():
        ours = TASK.objective.loss(config, ())(targets, logits)
        np.testing.assert_allclose(ours, 4 * reference(targets, logits), 1e-4, 1e-6)
    weighted = tf.nn.weighted_cross_entropy_with_logits(targets, logits, tf.constant([1.0, 2, 9, 0]))
    listed = TASK.objective.loss(LossConfig(class_weights=("1", "2", "9", "0")), ())(targets, logits)
    np.testing.assert_allclose(listed, np.sum(weighted, 1), 1e-4, 1e-6)

    task = task_for(TASK.targets.measured(targets))
    even = tf.Variable(-task.targets.unscaled(np.zeros_like(logits)))  # a probability of one half
    with tf.GradientTape() as tape:
        losses = task.objective.loss(LossConfig(class_weights=("balanced",)), ())(targets, even)
    np.testing.assert_allclose(np.mean(tape.gradient(losses, even), 0)[1:3], 0, atol=0.005)


def test_mixing_shares_tags_and_spreads_an_unknown_one_only_to_a_mixed_image():
    targets = np.tile(np.float32([[1, 0], [0, np.nan]]), (32, 1))
    images = np.tile(np.float32([1, 0]), 32).reshape(64, 1, 1, 1)
    draws = Draws(0, *map(tf.constant, (0, 0, 64)))
    mixed, shares = map(np.array, mix(images, targets, AugmentConfig(mixup=1, mix_probability=0.5), draws))
    np.testing.assert_allclose(shares[:, 0], mixed.ravel(), atol=1e-6)
    assert 0 < (mixed.ravel()[::2] == 1).sum() < 32
    np.testing.assert_array_equal(np.isnan(shares[::2, 1]), mixed.ravel()[::2] != 1)


def test_fitting_undoes_a_distortion_and_gains_f1_on_new_images():
    (seen, seen_targets), (new, new_targets) = made_up(3000), made_up(3000, 1)
    slopes, shifts = np.float32([3, 2, 0.5, 1]), np.float32([0, 3, -2, 1])
    task = TASK.fitted(seen * slopes + shifts, seen_targets, DecisionConfig())
    assert read_task(task.classes, json.loads(json.dumps(task.to_json()))) == task
    outcomes = answered(task, new * slopes + shifts, new_targets)
    assert np.abs(outcomes.probabilities - expit(new)).mean() < 0.015
    np.testing.assert_array_equal(outcomes.selected, outcomes.probabilities >= task.decision.thresholds)
    at_half = read_task(task.classes, task.to_json() | {"thresholds": ()})
    assert (
        outcomes.scores("test").macro_f1
        > answered(at_half, new * slopes + shifts, new_targets).scores("test").macro_f1
    )
    assert TASK.fitted(seen, seen_targets, DecisionConfig(calibrate=False)) == TASK


@pytest.mark.parametrize("rate", ["recall", "precision"])
def test_a_target_holds_for_nineteen_tags_in_twenty_and_a_tag_without_examples_is_named(rate):
    random, tags = np.random.default_rng(0), 300
    log_odds = random.normal(0, 2.5, (400, tags))
    targets = (random.random(log_odds.shape) < expit(log_odds)).astype(np.float32)
    targets[:, 0] = 0
    config = DecisionConfig(calibrate=False, **{f"target_{rate}": 0.8})
    task = task_for(Tags(tuple(map(str, range(tags))))).fitted(log_odds, targets, config)
    chances = expit(random.normal(0, 2.5, (20_000, 1)))  # of all new images
    selected = chances >= task.decision.thresholds[1:]
    reached = (chances * selected).sum(0) / (chances.sum() if rate == "recall" else selected.sum(0))
    # A precision is picked among many cuts, and needs the wider margin.
    assert np.mean(reached >= 0.8) > 0.9 and reached.mean() < (0.87 if rate == "recall" else 0.88)
    assert task.decision.unassured == ("0",)


def test_the_galleries_give_each_tag_a_turn():
    logits, targets = np.float32([[-9, -1, 5, -5]] * 5 + [[-8, 1, -5, -5]]), np.float32([[1, 1, 0, 0]] * 6)
    galleries = report_of(TASK, answered(TASK, logits, targets)).galleries
    assert [{one.predicted for one in gallery.mistakes} for gallery in galleries] == [{"no a", "no b"}, {"c"}]
    assert [gallery.total for gallery in galleries] == [11, 5]


def test_a_threshold_holds_for_every_tag_and_needs_no_held_out_image():
    logits, targets = made_up(50)
    task = TASK.fitted(logits[:0], targets[:0], DecisionConfig(threshold=0.2))
    np.testing.assert_array_equal(answered(task, logits, targets).selected, expit(logits) >= 0.2)


def test_the_verdict_is_that_of_the_tag_that_does_worst():
    task = read_task(("a", "b"), {"name": "multi_label", "target": ["recall", 0.9]})
    logits = np.where(np.arange(1000)[:, None] < [1000, 850], 1, -1)
    verdict = report_of(task, answered(task, logits, np.ones((1000, 2)))).verdict
    assert verdict.warning and verdict.text.startswith("Caught 1,850 of 2,000 tags; 850 of 1,000 for 'b'")
    assert verdict.text.endswith("misses a recall of 90%.")


def test_the_rate_of_all_tags_together_is_enough_for_a_verdict():
    """Earlier releases stored no other."""
    task = read_task(("a", "b"), {"name": "multi_label", "target": ["recall", 0.9]})
    outcomes = answered(task, np.ones((100, 2)), np.ones((100, 2)))
    report = task.report(outcomes, outcomes.scores("test"), {"target": outcomes.rates()["target"]})
    assert report.verdict.text == "Caught 200 of 200 tags; that confirms a recall of 90%."
