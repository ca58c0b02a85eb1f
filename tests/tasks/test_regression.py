import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from sklearn import linear_model, metrics

from kerastrain.config.decisions import DecisionConfig
from kerastrain.config.optimization import LossConfig
from kerastrain.tasks import Numbers, read_task, task_for
from kerastrain.training.heads.logistic import fit_head
from kerastrain.training.user_objectives import for_logits
from tests.evaluation.made_up import answered, report_of


def made_up(count, seed=0):
    """A task in two very different units, its logits, and targets near them."""
    random = np.random.default_rng(seed)
    task = task_for(Numbers(("grams", "km"), (5000.0, -0.01), (800.0, 0.002)))
    logits = random.normal(size=(count, 2)).astype(np.float32)
    return (
        task,
        logits,
        task.targets.unscaled(logits + random.normal(0.1, 0.5, (count, 2))).astype(np.float32),
    )


def scores_of(task, logits, targets):
    return answered(task, logits, targets).scores("test")


@pytest.mark.parametrize("constant", [False, True])
def test_metrics_equal_scikit_learns(constant):
    task, logits, targets = made_up(200)
    if constant:
        targets[:, 1] = 0.25
    scores, values = scores_of(task, logits, targets), task.targets.unscaled(logits)
    references = {"mae": metrics.mean_absolute_error, "rmse": metrics.root_mean_squared_error}
    for name, reference in (references | {"r2": metrics.r2_score}).items():
        assert getattr(scores, name) == pytest.approx(reference(targets, values), 1e-5)
        each = reference(targets, values, multioutput="raw_values")
        assert [getattr(row, name) for row in scores.per_target] == pytest.approx(each, 1e-5)


def test_values_that_are_not_known_count_nowhere():
    task, logits, targets = made_up(100)
    targets[::3, 0] = np.nan
    known = ~np.isnan(targets)
    grams = scores_of(task, logits, targets).per_target[0]
    expected = metrics.r2_score(targets[known[:, 0], 0], task.targets.unscaled(logits)[known[:, 0], 0])
    assert (grams.support, grams.r2) == (66, pytest.approx(expected, 1e-5))
    variable = tf.Variable(logits)
    with tf.GradientTape() as tape:
        losses = task.objective.loss(LossConfig(), ())(tf.constant(targets), variable)
    errors = np.nan_to_num(logits - (targets - task.targets.means) / task.targets.deviations)
    np.testing.assert_allclose(tape.gradient(losses, variable), errors / 2, atol=1e-5)
    assert np.mean(losses) == pytest.approx(scores_of(task, logits, targets).loss, 1e-4)


def test_a_keras_loss_gets_the_users_units_and_no_gradient_from_what_is_not_known():
    task, logits, targets = made_up(6)
    targets[0, 0], variable = np.nan, tf.Variable(logits)
    with tf.GradientTape() as tape:
        losses = for_logits(keras.losses.MeanSquaredError(), task)(tf.constant(targets), variable)
    np.testing.assert_allclose(
        losses, np.nan_to_num((task.targets.unscaled(logits) - targets) ** 2).mean(1), 1e-4
    )
    np.testing.assert_array_equal(tape.gradient(losses, variable) == 0, np.isnan(targets))


def test_a_fitted_head_is_ridge_regression_in_the_users_units():
    random = np.random.default_rng(0)
    features = random.normal(size=(120, 8)).astype(np.float32)
    targets = (9000 + 300 * (features[:, :1] + random.normal(size=(120, 1)))).astype(np.float32)
    task = task_for(Numbers(("grams",)).measured(targets))
    head = fit_head(features, targets, task, np.arange(120) % 4)
    ridge = linear_model.Ridge(10 * head.penalty).fit(features, targets)
    found = task.targets.unscaled(features @ head.kernel + head.bias)
    np.testing.assert_allclose(found.ravel(), ridge.predict(features).ravel(), atol=1)


def test_the_interval_covers_nine_in_ten_new_images_and_needs_enough_old_ones():
    task, logits, targets = made_up(2000)
    fitted = task.fitted(logits, targets, DecisionConfig())
    for row in scores_of(fitted, *made_up(2000, 1)[1:]).per_target:
        assert row.coverage == pytest.approx(0.9, abs=0.025)
    shifted = report_of(fitted, answered(fitted, logits + 1, targets)).findings
    assert [finding.warning for finding in shifted if "clearly fewer than 90%" in finding.text] == [True]
    assert task.fitted(logits[:8], targets[:8], DecisionConfig()).decision.margins == (None, None)
    largest = np.abs(task.targets.unscaled(logits[:9]) - targets[:9]).max(0)
    assert task.fitted(logits[:9], targets[:9], DecisionConfig()).decision.margins == tuple(largest)
    groups = np.arange(2000) // 250
    assert task.fitted(logits, targets, DecisionConfig(), groups).decision.margins == (None, None)


def test_low_and_high_are_served_only_where_every_target_has_a_margin():
    task, logits, _ = made_up(5)
    for margins, served in (([100, 0.5], ("value", "low", "high")), ([100, None], ("value",))):
        decision = read_task(task.classes, task.to_json() | {"margins": margins}).decision
        assert decision.served == tuple(decision.outputs(logits)) == served
    outputs = read_task(task.classes, task.to_json() | {"margins": [100, 0.5]}).decision.outputs(logits)
    np.testing.assert_allclose(outputs["high"] - outputs["low"], [[200, 1]] * 5, 1e-4)


def weighed(mistyped):
    """Fits a head to 240 of 300 weights. Returns the task, its head, and the outcomes of the other 60."""
    random = np.random.default_rng(0)
    features = random.normal(size=(300, 8)).astype(np.float32)
    weights = (500 + 100 * features[:, :1] + random.normal(0, 10, (300, 1))).astype(np.float32)
    weights[mistyped] = 99999
    task = task_for(Numbers(("grams",)).measured(weights[:240]))
    head = fit_head(features[:240], weights[:240], task, np.arange(240) % 5)
    logits = features @ head.kernel + head.bias
    task = task.fitted(logits[:240], weights[:240], DecisionConfig())
    assert np.flatnonzero(task.targets.wild(weights)).tolist() == mistyped
    assert read_task(task.classes, json.loads(json.dumps(task.to_json()))) == task
    losses = task.objective.loss(LossConfig(), ())(tf.constant(weights), logits)
    assert np.max(losses) < 0.1 and np.max(task.objective.measures()["mae"](weights, logits)) < 50
    assert (
        min(measure(logits, weights).mean() for measure in (task.objective.merit, task.objective.skill))
        > 0.98
    )
    return task, answered(task, logits[240:], weights[240:])


@pytest.mark.parametrize("mistyped", [[7], [250], [7, 8, 250]])
def test_a_mistyped_weight_changes_nothing_and_is_named(mistyped):
    (clean, _), (task, outcomes) = weighed([]), weighed(mistyped)
    assert task.targets.deviations == pytest.approx(clean.targets.deviations, 0.01)
    assert task.decision.margins == pytest.approx(clean.decision.margins, 0.05)
    assert outcomes.scores("test").r2 > 0.98 and outcomes.scores("test").interval[0] > 0.95
    assert outcomes.scores("test").image_error == outcomes.per_image.mean()  # `compare` checks this.
    warnings = [finding.text for finding in report_of(task, outcomes).findings if finding.warning]
    assert ["10.png has grams 99999" in text for text in warnings] == [True] * (250 in mistyped)


def test_long_tails_rare_counts_and_shifted_data_are_not_wild():
    random = np.random.default_rng(0)
    ordinary = {
        "prices": random.lognormal(0, 1.5, 500),
        "mostly none": np.where(random.random(500) < 0.97, 0, random.integers(1, 9, 500)),
        "one in a hundred": np.arange(500) % 100 == 0,
        "two kinds": random.normal(np.where(np.arange(500) < 50, 9000, 10), 1),
    }
    for name, values in ordinary.items():
        values = np.float32(values)[:, None]
        assert not Numbers((name,)).measured(values).wild(values).any(), name
    task, outcomes = weighed([])
    in_other_units = answered(task, np.zeros((60, 1)), 1000 * outcomes.targets).scores("test")
    assert in_other_units.num_wild == 0 and in_other_units.r2 < 0
