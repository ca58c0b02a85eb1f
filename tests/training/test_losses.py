import keras
import numpy as np
import pytest
import tensorflow as tf
from sklearn.utils.class_weight import compute_sample_weight

from kerastrain.config.optimization import LossConfig
from kerastrain.errors import InputError
from kerastrain.tasks.single_label.losses import build_loss

LABELS = np.array([0, 0, 0, 1, 2, 2], np.int32)
COUNTS = np.bincount(LABELS)
ONE_HOT = np.eye(3, dtype=np.float32)[LABELS]
LOGITS = np.random.default_rng(0).normal(0, 2, (6, 3)).astype(np.float32)
LOG_P = LOGITS - np.log(np.exp(LOGITS).sum(1, keepdims=True))
KINDS = ["cross_entropy", "focal", "sigmoid_focal"]


def loss(labels=LABELS, logits=LOGITS, counts=COUNTS, **flags):
    return build_loss(LossConfig(**flags), counts)(labels, logits)


@pytest.mark.parametrize("smoothing", [0, 0.2])
def test_cross_entropy_and_focal_are_those_of_keras(smoothing):
    stock = {"from_logits": True, "label_smoothing": smoothing}
    plain = keras.losses.categorical_crossentropy(ONE_HOT, LOGITS, **stock)
    focal = keras.losses.categorical_focal_crossentropy(ONE_HOT, LOGITS, alpha=1, gamma=1.5, **stock)
    np.testing.assert_allclose(loss(label_smoothing=smoothing), plain, 1e-5)
    np.testing.assert_allclose(loss(loss="focal", focal_gamma=1.5, label_smoothing=smoothing), focal, 1e-4)


def test_sigmoid_focal_is_that_of_keras():
    stock = keras.losses.binary_focal_crossentropy(ONE_HOT, LOGITS, True, 0.3, from_logits=True)
    np.testing.assert_allclose(loss(loss="sigmoid_focal", focal_alpha=0.3), 3 * stock, 1e-5)


def test_smoothing_over_the_other_classes_leaves_the_true_one_exactly_the_rest():
    expected = -(np.where(ONE_HOT, 0.8, 0.1) * LOG_P).sum(1)
    np.testing.assert_allclose(loss(label_smoothing=0.2, smoothing_spread="others"), expected, 1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_class_weights_scale_each_example(kind):
    flags = {"loss": kind, "label_smoothing": 0.1}
    balanced = compute_sample_weight("balanced", LABELS)
    np.testing.assert_allclose(loss(class_weights="balanced", **flags), loss(**flags) * balanced, 1e-5)
    np.testing.assert_allclose(
        loss(class_weights="2,0,0.5", **flags), loss(**flags) * (ONE_HOT @ [2, 0, 0.5])
    )


def test_balancing_passes_over_a_class_with_no_examples():
    logits = np.zeros((6, 4), np.float32)
    actual = loss(logits=logits, counts=[*COUNTS, 0], class_weights="balanced")
    np.testing.assert_allclose(actual, np.log(4) * compute_sample_weight("balanced", LABELS), 1e-6)


def test_the_gradient_carries_the_class_weight():
    logits = tf.Variable(LOGITS)
    with tf.GradientTape() as tape:
        values = loss(logits=logits, class_weights=[3, 1, 2])
    expected = (np.exp(LOG_P) - ONE_HOT) * np.array([3, 1, 2])[LABELS, None]
    np.testing.assert_allclose(tape.gradient(values, logits), expected, atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_a_mixed_label_costs_its_parts_in_proportion(kind):
    flags = {"loss": kind, "label_smoothing": 0.1, "class_weights": "balanced"}
    expected = 0.3 * loss(LABELS, **flags) + 0.7 * loss(LABELS[::-1], **flags)
    np.testing.assert_allclose(loss(0.3 * ONE_HOT + 0.7 * ONE_HOT[::-1], **flags), expected, 1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_extreme_float16_logits_give_a_finite_float32_loss_and_gradient(kind):
    logits = tf.Variable([[6e4, -6e4, 0]] * 2, dtype=tf.float16)
    with tf.GradientTape() as tape:
        values = loss([0, 1], logits, loss=kind, focal_gamma=0.5)
    assert values.dtype == tf.float32
    assert values[0] < 1 and 5e4 < values[1] < np.inf
    assert np.isfinite(tape.gradient(values, logits)).all()


def test_a_single_class_costs_nothing():
    assert loss([0], [[2.0]], [5], label_smoothing=0.1, smoothing_spread="others") == 0


def test_the_wrong_number_of_class_weights_is_refused():
    with pytest.raises(InputError, match="--class_weights has 2 values for 3 classes"):
        loss(class_weights="1,2")
