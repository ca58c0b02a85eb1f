import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

from kerastrain.models.batch_norm import BatchNormalization


def step(layer, x, training):
    x = tf.constant(x)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.cast(layer(x, training=training), tf.float32)
        loss = tf.reduce_sum(y * np.random.default_rng(1).normal(size=y.shape).astype("float32"))
    return [y, *tape.gradient(loss, [x, *layer.trainable_variables]), *layer.get_weights()]


@pytest.mark.parametrize(("policy", "tolerance"), [("float32", 1e-5), ("mixed_float16", 5e-3)])
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((2, 3, 2, 4), {}),
        ((5, 4), {}),
        ((2, 3, 2, 4), {"scale": False, "center": False}),
        ((2, 3, 2, 4), {"axis": 1}),
        ((2, 3, 2, 4), {"trainable": False}),
    ],
)
def test_matches_keras(shape, options, training, policy, tolerance):
    rng = np.random.default_rng(0)
    stock = keras.layers.BatchNormalization(momentum=0.6, **options)
    ours = BatchNormalization(momentum=0.6, dtype=policy, **options)
    stock.build(shape), ours.build(shape)
    weights = [rng.uniform(0.5, 2, w.shape) for w in stock.weights]
    stock.set_weights(weights), ours.set_weights(weights)
    x = rng.normal(1, 2, shape).astype("float32")
    for got, expected in zip(step(ours, x, training), step(stock, x, training), strict=True):
        np.testing.assert_allclose(got, expected, atol=tolerance * max(1, np.abs(expected).max()))


def test_is_one_op_and_an_empty_batch_leaves_the_statistics():
    layer = BatchNormalization(momentum=0.5)
    layer.build((None, 1, 1, 1))
    train = tf.function(lambda x: layer(x, training=True)).get_concrete_function(
        tf.TensorSpec((None, 1, 1, 1))
    )
    assert "FusedBatchNormV3" in {op.type for op in train.graph.get_operations()}
    train(tf.reshape([1.0, 5.0], (2, 1, 1, 1)))
    train(tf.zeros((0, 1, 1, 1)))
    np.testing.assert_allclose(np.ravel(layer.get_weights()[2:]), [(0 + 3) / 2, (1 + 4) / 2], rtol=1e-6)


@pytest.mark.parametrize(("rounded", "expected"), [(False, -0.25), (True, 0.0)])
def test_o3_rounds_the_statistics_to_float16(rounded, expected):
    layer = BatchNormalization(epsilon=1e-9, round_parameters=rounded, dtype="mixed_float16")
    layer.build((1, 1))
    layer.moving_mean.assign([1024.25])  # float16 has no fractions from 1024 up
    assert layer(tf.constant([[1024.0]])).numpy().item() == expected


TWO_REPLICAS = """
from kerastrain.runtime import load_tensorflow
load_tensorflow()
import keras, numpy as np, tensorflow as tf
from kerastrain.models.batch_norm import BatchNormalization

tf.config.set_visible_devices([], "GPU")
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
x, pull = np.random.default_rng(0).normal(size=(2, 5, 2, 2, 3)).astype("float32")
x[2:] += 5

def step(layer, x, pull):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = layer(x, training=True)
        loss = tf.reduce_sum(y * pull)
    gradients = tape.gradient(loss, [x, layer.gamma, layer.beta])
    return y, *gradients, layer.moving_mean.value + 0, layer.moving_variance.value + 0

expected = step(keras.layers.BatchNormalization(momentum=0.5), tf.constant(x), pull)
with strategy.scope():
    layer = BatchNormalization(momentum=0.5, synchronized=True)
    layer.build(x.shape)
shares = strategy.experimental_distribute_values_from_function(
    lambda at: [tf.constant(np.split(a, [2])[at.replica_id_in_sync_group]) for a in (x, pull)]
)
results = tf.function(lambda shares: strategy.run(lambda pair: step(layer, *pair), (shares,)))(shares)
y, dx, dgamma, dbeta, means, variances = map(strategy.experimental_local_results, results)
for mean, variance in zip(means, variances, strict=True):
    joined = np.concatenate(y), np.concatenate(dx), sum(dgamma), sum(dbeta), mean, variance
    for got, wanted in zip(joined, expected, strict=True):
        np.testing.assert_allclose(got, wanted, atol=2e-5)
"""


def test_two_synchronized_replicas_with_unequal_shares_act_as_one():
    result = subprocess.run([sys.executable, "-c", TWO_REPLICAS], capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
