import json
import logging
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from kerastrain.config.optimization import OPTIMIZERS, OptimizerConfig
from kerastrain.training.optimizers import build_optimizer

RATES = [0.05, 0.02, 0.1, 0.03, 0.01, 0.04, 0.02, 0.06]
NAMES = ["body/kernel", "body/bias", "norm/gamma", "norm/beta", "head/kernel", "head/bias"]


def make_network():
    inputs = keras.Input((3,))
    features = keras.layers.BatchNormalization(name="norm")(keras.layers.Dense(4, name="body")(inputs))
    network = keras.Model(inputs, keras.layers.Dense(2, name="head")(features))
    random = np.random.default_rng(0)
    for variable in network.trainable_variables:
        variable.assign(random.normal(size=variable.shape))
    return network, keras.Model(inputs, features)


def gradients(network, step):
    random = np.random.default_rng(step + 1)
    return [tf.constant(random.normal(size=v.shape), tf.float32) for v in network.trainable_variables]


def movement(make_optimizer, rates=RATES, scale=1.0, l2=0.0):
    """How far each variable, by name, goes along fixed gradients."""
    network, backbone = make_network()
    variables = network.trainable_variables
    before = [v.numpy() for v in variables]
    optimizer = make_optimizer(network, backbone)
    for step, rate in enumerate(rates):
        optimizer.learning_rate.assign(rate)
        pairs = zip(gradients(network, step), variables, strict=True)
        optimizer.apply([scale * g + l2 * v for g, v in pairs], variables)
    return {name: v.numpy() - b for name, v, b in zip(NAMES, variables, before, strict=True)}


def ours(**flags):
    return lambda network, backbone: build_optimizer(OptimizerConfig(**flags), network, backbone)


def assert_same(actual, expected, atol=2e-6):
    for name in NAMES:
        np.testing.assert_allclose(actual[name], expected[name], rtol=1e-5, atol=atol, err_msg=name)


ALL = {"weight_decay_on": "all"}
K = keras.optimizers


@pytest.mark.parametrize(
    ("flags", "stock", "l2"),
    [
        ({"optimizer": "sgd", "momentum": 0}, lambda: K.SGD(), 0),
        ({"optimizer": "momentum"}, lambda: K.SGD(momentum=0.9), 0),
        ({"optimizer": "sgd", "nesterov": True}, lambda: K.SGD(momentum=0.9, nesterov=True), 0),
        ({"optimizer": "sgd", "weight_decay": 0.1, **ALL}, lambda: K.SGD(momentum=0.9), 0.1),
        ({"optimizer": "sgdw", "weight_decay": 0.1, **ALL}, lambda: K.SGD(momentum=0.9, weight_decay=0.1), 0),
        ({"optimizer": "adam", "betas": (0.8, 0.9), "epsilon": 0.01}, lambda: K.Adam(0.1, 0.8, 0.9, 0.01), 0),
        ({"optimizer": "adam", "weight_decay": 0.1, **ALL}, lambda: K.Adam(), 0.1),
        ({"optimizer": "adamw", "weight_decay": 0.1, **ALL}, lambda: K.AdamW(weight_decay=0.1), 0),
        ({"optimizer": "rmsprop", "momentum": 0}, lambda: K.RMSprop(), 0),
        ({"optimizer": "rmsprop", "weight_decay": 0.1, **ALL}, lambda: K.RMSprop(momentum=0.9), 0.1),
        ({"optimizer": "lamb", **ALL}, lambda: K.Lamb(), 0),
    ],
)
def test_gives_the_numbers_of_keras(flags, stock, l2):
    assert_same(movement(ours(**flags)), movement(lambda *_: stock(), l2=l2), atol=5e-6)


def test_the_fused_adam_of_large_variables_gives_the_numbers_of_keras_too():
    network, _ = make_network()
    config = OptimizerConfig(weight_decay=0.1, betas=(0.8, 0.9), epsilon=0.01)
    results = []
    for optimizer in (build_optimizer(config, network), K.AdamW(0.1, 0.1, 0.8, 0.9, 0.01)):
        variable = keras.Variable(np.ones((300, 300), np.float32))
        optimizer.learning_rate.assign(0.1)
        for gradient in np.random.default_rng(0).normal(size=(4, 300, 300)).astype(np.float32):
            optimizer.apply([tf.constant(gradient)], [variable])
        results.append(variable.numpy())
    np.testing.assert_allclose(*results, atol=2e-6)


def reference_moments(network, index, beta1=0.9, beta2=0.99):
    mean = square = 0
    for count, rate in enumerate(RATES, 1):
        gradient = gradients(network, count - 1)[index].numpy().astype(np.float64)
        mean, square = beta1 * mean + (1 - beta1) * gradient, beta2 * square + (1 - beta2) * gradient**2
        yield count, rate, mean / (1 - beta1**count), np.sqrt(square / (1 - beta2**count)) + 1e-7


def test_lamb_follows_its_paper_and_leaves_biases_out_of_the_trust_ratio():
    moved = movement(ours(optimizer="lamb", weight_decay=0.3, betas=(0.9, 0.99)))
    network, _ = make_network()
    weight = kernel = network.trainable_variables[0].numpy().astype(np.float64)
    for _, rate, mean, root in reference_moments(network, 0):
        direction = mean / root + 0.3 * weight
        weight = weight - rate * np.linalg.norm(weight) / np.linalg.norm(direction) * direction
    np.testing.assert_allclose(moved["body/kernel"], weight - kernel, atol=1e-5)
    plain = sum(-rate * mean / root for _, rate, mean, root in reference_moments(network, 1))
    np.testing.assert_allclose(moved["body/bias"], plain, atol=1e-5)


def test_lamb_moves_a_kernel_that_starts_at_zero():
    network, _ = make_network()
    kernel = network.trainable_variables[0]
    kernel.assign(tf.zeros(kernel.shape))
    build_optimizer(OptimizerConfig(optimizer="lamb"), network).apply([tf.ones(kernel.shape)], [kernel])
    np.testing.assert_allclose(kernel.numpy(), -1e-3, rtol=1e-4)


def test_rectified_adam_follows_its_paper():
    moved = movement(ours(optimizer="radam", weight_decay=0.3, betas=(0.9, 0.99)))
    network, _ = make_network()
    weight = kernel = network.trainable_variables[0].numpy().astype(np.float64)
    phases = set()
    for count, rate, mean, root in reference_moments(network, 0):
        limit = 2 / 0.01 - 1
        rho = limit - 2 * count * 0.99**count / (1 - 0.99**count)
        phases.add(rho >= 5)
        if rho >= 5:
            mean = mean / root * np.sqrt((rho - 4) * (rho - 2) * limit / ((limit - 4) * (limit - 2) * rho))
        weight = weight - rate * (mean + 0.3 * weight)
    assert phases == {False, True}
    np.testing.assert_allclose(moved["body/kernel"], weight - kernel, atol=1e-5)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_rate_multipliers_scale_the_update_itself(name):
    plain = movement(ours(optimizer=name), RATES[:1])
    scaled = movement(ours(optimizer=name, backbone_rate=0.25, norm_bias_rate=64), RATES[:1])
    factors = dict(zip(NAMES, [0.25, 0.25, 0.25, 16, 1, 1], strict=True))
    assert_same({key: scaled[key] / factors[key] for key in NAMES}, plain)
    assert all(np.abs(step).min() > 0 for step in plain.values())


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_only_kernels_decay_unless_asked(name):
    for on, expected in (("kernels", ["body/kernel", "head/kernel"]), ("all", NAMES)):
        moved = movement(ours(optimizer=name, weight_decay=0.1, weight_decay_on=on), RATES[:1], scale=0)
        assert [key for key in NAMES if moved[key].any()] == expected


def test_layer_decay_slows_each_block_by_its_depth(caplog):
    def layered(network, backbone):
        depths = zip(network.trainable_variables, [2, 2, 1, 1], strict=False)
        return build_optimizer(OptimizerConfig(layer_decay=0.5, backbone_rate=0.8), network, backbone, depths)

    plain, slowed = movement(ours(), RATES[:1]), movement(layered, RATES[:1])
    factors = dict(zip(NAMES, [0.2, 0.2, 0.4, 0.4, 1, 1], strict=True))
    assert_same({key: slowed[key] / factors[key] for key in NAMES}, plain)
    assert not caplog.text
    movement(ours(layer_decay=0.5), [])
    assert "--layer_decay does nothing" in caplog.text


def test_a_boosted_norm_bias_decays_no_faster_and_a_slowed_backbone_decays_slower():
    flags = {"optimizer": "sgdw", "weight_decay": 0.5, "norm_bias_rate": 64, "backbone_rate": 0.1, **ALL}
    moved = movement(ours(**flags), [0.2], scale=0)
    first = [v.numpy() for v in make_network()[0].trainable_variables]
    shrink = [0.01, 0.01, 0.01, 0.01, 0.1, 0.1]
    assert_same(moved, {name: -s * value for name, s, value in zip(NAMES, shrink, first, strict=True)})


@pytest.mark.parametrize("name", ["sgd", "adamw", "lamb", "radam", "rmsprop"])
def test_loss_scaling_in_a_graph_changes_nothing_and_an_overflow_leaves_no_trace(name):
    flags = {"optimizer": name, "weight_decay": 0.1, "backbone_rate": 0.5}
    network, backbone = make_network()
    variables = network.trainable_variables
    before = [v.numpy() for v in variables]
    optimizer = K.LossScaleOptimizer(ours(**flags)(network, backbone), initial_scale=1024.0)
    optimizer.build(variables)
    apply = tf.function(lambda grads: optimizer.apply([optimizer.scale_loss(g) for g in grads], variables))
    for step, rate in enumerate(RATES):
        optimizer.learning_rate.assign(rate)
        if step == 2:
            apply([g * np.inf for g in gradients(network, step)])
        apply(gradients(network, step))
    moved = {key: v.numpy() - b for key, v, b in zip(NAMES, variables, before, strict=True)}
    assert_same(moved, movement(ours(**flags)))
    assert optimizer.dynamic_scale.numpy() == 512


def test_state_has_the_same_distinct_names_every_time():
    def paths():
        network, _ = make_network()
        optimizer = build_optimizer(OptimizerConfig(), network)
        optimizer.build(network.trainable_variables)
        optimizer.build(network.trainable_variables)
        return [variable.path for variable in optimizer.variables]

    first = paths()
    assert first == paths()
    assert len(set(first)) == len(first) == 2 + 2 * len(NAMES)


def test_trains_sparse_gradients_and_constrained_weights_under_plain_fit():
    head = keras.layers.Dense(1, kernel_constraint="non_neg")
    network = keras.Sequential([keras.Input((), dtype="int32"), keras.layers.Embedding(4, 3), head])
    network.compile(build_optimizer(OptimizerConfig(), network), "mse")
    network.optimizer.learning_rate = 0.05
    head.kernel.assign(tf.ones((3, 1)))
    words = np.tile(np.arange(4), 100)
    network.fit(words, words - 1.0, batch_size=4, shuffle=False, verbose=0)
    np.testing.assert_allclose(network(np.arange(4))[:, 0], [-1, 0, 1, 2], atol=0.1)


def test_a_norm_bias_rate_with_nothing_to_act_on_is_reported(caplog):
    with caplog.at_level(logging.WARNING):
        build_optimizer(OptimizerConfig(norm_bias_rate=64), make_network()[0])
        assert not caplog.text
        build_optimizer(OptimizerConfig(norm_bias_rate=64), keras.Sequential([keras.Input((2,))]))
    assert "--norm_bias_rate does nothing" in caplog.text


def test_two_replicas_update_and_average_as_one_device_does():
    script = Path(__file__).with_name("mirrored_updates.py")
    result = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    assert len(report) == 5
    for name, (from_single, between_replicas, moved) in report.items():
        assert from_single < 1e-6 and between_replicas == 0 and moved > 0.01, name
