import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from kerastrain.models import layers as ours
from kerastrain.models.folding import fold_batch_norm, fold_for_training
from kerastrain.models.graph import leaf_layers
from tests.models.networks import as_if_trained, assert_same_answers, build, images


def norms(network):
    return [layer for layer in leaf_layers(network) if isinstance(layer, layers.BatchNormalization)]


def stock():
    inner = keras.Sequential([layers.DepthwiseConv2D(3, depth_multiplier=2), layers.BatchNormalization()])
    tail = layers.Flatten(), layers.Dense(5), layers.BatchNormalization(center=False)
    return keras.Sequential(
        [keras.Input((6, 6, 3)), layers.Conv2D(4, 1), layers.BatchNormalization(), inner, *tail]
    )


@pytest.mark.parametrize(
    "make", [build, lambda: build("resnet18", 32), stock], ids=["fastnet", "resnet", "stock"]
)
def test_every_norm_folds_and_the_answers_stay(make):
    network = as_if_trained(make())
    before = network.get_weights()
    folded = fold_batch_norm(network)
    assert norms(network) and not norms(folded)
    assert_same_answers(folded, network, images(network))
    assert all(map(np.array_equal, before, network.get_weights()))


def after_an_activation(x):
    return layers.BatchNormalization()(layers.Conv2D(3, 1, activation="relu")(x))


def read_twice(x):
    x = layers.Conv2D(3, 1)(x)
    return layers.BatchNormalization()(x) + x


def shared_convolution(x):
    conv = layers.Conv2D(3, 1)
    return layers.BatchNormalization()(conv(conv(x)))


def negative_scale_after_a_pool(x):
    norm = layers.BatchNormalization(gamma_initializer=keras.initializers.Constant(-1))
    return norm(layers.MaxPooling2D()(layers.Conv2D(3, 1)(x)))


def other_axis(x):
    return layers.BatchNormalization(axis=1)(layers.Conv2D(3, 1)(x))


@pytest.mark.parametrize(
    "body", [after_an_activation, read_twice, shared_convolution, negative_scale_after_a_pool, other_axis]
)
def test_what_cannot_fold_is_returned_unchanged(body):
    x = keras.Input((4, 4, 3))
    network = keras.Model(x, body(x))
    assert fold_batch_norm(network) is network


def test_frozen_batch_norm_neither_learns_nor_costs_a_pass():
    network = build("mobilenet_v3_small", 32, variant="timm", freeze_batch_norm=True)
    assert {weight.name for weight in network.trainable_weights} == {"kernel", "bias"}
    assert norms(network) and not norms(fold_for_training(network))


@pytest.mark.parametrize(("policy", "tolerance"), [("float32", 1e-4), ("mixed_float16", 2e-2)])
def test_frozen_norms_fold_for_training_with_the_same_variables_and_gradients(policy, tolerance):
    def conv(kind, *shape):
        return kind(*shape, use_bias=False, dtype=policy), ours.batch_norm(None, dtype=policy)

    parts = *conv(ours.Conv2D, 4, 3), *conv(ours.DepthwiseConv2D, 3), *conv(ours.Conv2D, 2, 1)
    network = as_if_trained(keras.Sequential([keras.Input((8, 8, 3)), *parts]))
    parts[1].trainable = parts[3].trainable = False
    folded, results = fold_for_training(network), []
    assert norms(folded) == [parts[5]]
    assert list(map(id, folded.trainable_variables)) == list(map(id, network.trainable_variables))
    for model in (network, folded):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.cast(model(images(network), training=True), tf.float32) ** 3)
        results.append(np.concatenate([*map(np.ravel, tape.gradient(loss, network.trainable_variables))]))
    assert np.linalg.norm(results[0] - results[1]) < tolerance * np.linalg.norm(results[0])


def test_a_network_that_was_folded_for_training_can_be_given_any_weights():
    """A resumed run folds fresh weights, and only then loads its checkpoint."""
    norm = ours.batch_norm(None, trainable=False)
    parts = ours.Conv2D(4, 3, use_bias=False), ours.MaxPooling2D(), norm
    network = keras.Sequential([keras.Input((8, 8, 3)), *parts])
    folded = fold_for_training(network)
    norm.gamma.assign([1, -1, 2, -2])
    assert_same_answers(folded, network, images(network))
