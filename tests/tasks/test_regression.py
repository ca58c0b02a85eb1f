import keras
import numpy as np
import pytest
import tensorflow as tf
from sklearn import linear_model, metrics

from kerastrain.config.decisions import DecisionConfig
from kerastrain.config.optimization import LossConfig
from kerastrain.tasks.regression import Regression
from kerastrain.training.head import fit_head
from kerastrain.training.user_objectives import for_logits


def made_up(count, seed=0):
    """A task in two very different units, its logits, and targets near them."""
    random = np.random.default_rng(seed)
    task = Regression(("grams", "km"), (5000.0, -0.01), (800.0, 0.002))
    logits = random.normal(size=(count, 2)).astype(np.float32)
    return task, logits, task.unscaled(logits + random.normal(0.1, 0.5, (count, 2))).astype(np.float32)


def scores_of(task, logits, targets):
    outputs = {"value": task.outputs(tf.constant(logits))["value"].numpy()}
    return task.score(task.collect([(outputs, targets, [f"{n}.png" for n in range(len(logits))])]), "test")


@pytest.mark.parametrize("constant", [False, True])
def test_metrics_equal_scikit_learns(constant):
    task, logits, targets = made_up(200)
    if constant:
        targets[:, 1] = 0.25
    scores, values = scores_of(task, logits, targets), task.unscaled(logits)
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
    expected = metrics.r2_score(targets[known[:, 0], 0], task.unscaled(logits)[known[:, 0], 0])
    assert (grams.support, grams.r2) == (66, pytest.approx(expected, 1e-5))
    variable = tf.Variable(logits)
    with tf.GradientTape() as tape:
        losses = task.loss(LossConfig(), ())(tf.constant(targets), variable)
    errors = np.nan_to_num(logits - (targets - task.means) / task.deviations)
    np.testing.assert_allclose(tape.gradient(losses, variable), errors / 2, atol=1e-5)
    assert np.mean(losses) == pytest.approx(scores_of(task, logits, targets).loss, 1e-4)


def test_a_keras_loss_gets_the_users_units_and_no_gradient_from_what_is_not_known():
    task, logits, targets = made_up(6)
    targets[0, 0], variable = np.nan, tf.Variable(logits)
    with tf.GradientTape() as tape:
        losses = for_logits(keras.losses.MeanSquaredError(), task)(tf.constant(targets), variable)
    np.testing.assert_allclose(losses, np.nan_to_num((task.unscaled(logits) - targets) ** 2).mean(1), 1e-4)
    np.testing.assert_array_equal(tape.gradient(losses, variable) == 0, np.isnan(targets))


def test_a_fitted_head_is_ridge_regression_in_the_users_units():
    random = np.random.default_rng(0)
    features = random.normal(size=(120, 8)).astype(np.float32)
    targets = (9000 + 300 * (features[:, :1] + random.normal(size=(120, 1)))).astype(np.float32)
    task = Regression(("grams",)).measured(targets)
    head = fit_head(features, targets, task, np.arange(120) % 4)
    ridge = linear_model.Ridge(10 * head.penalty).fit(features, targets)
    found = task.unscaled(features @ head.kernel + head.bias)
    np.testing.assert_allclose(found.ravel(), ridge.predict(features).ravel(), atol=1)


def test_the_interval_covers_nine_in_ten_new_images_and_needs_enough_old_ones():
    task, logits, targets = made_up(2000)
    fitted = task.fitted(logits, targets, DecisionConfig())
    for row in scores_of(fitted, *made_up(2000, 1)[1:]).per_target:
        assert row.coverage == pytest.approx(0.9, abs=0.025)
    shifted = scores_of(fitted, logits + 1, targets).findings()
    assert [finding.warning for finding in shifted if "aims for" in finding.text] == [True]
    assert any("too high" in finding.text for finding in shifted)
    assert task.fitted(logits[:8], targets[:8], DecisionConfig()).margins == (None, None)
    largest = np.abs(task.unscaled(logits[:9]) - targets[:9]).max(0)
    assert task.fitted(logits[:9], targets[:9], DecisionConfig()).margins == tuple(largest)
