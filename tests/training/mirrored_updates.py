"""Run by test_optimizers.py in a new process, since devices are fixed once TensorFlow has started.

Prints, per optimizer: the gap from one device, the gap between replicas, and how far the weights moved.
"""

import json

import keras
import numpy as np
import tensorflow as tf

from kerastrain.config.optimization import AveragingConfig, OptimizerConfig
from kerastrain.training.averaging import build_averagers
from kerastrain.training.optimizers import build_optimizer

STEPS = 8
AVERAGING = AveragingConfig(ema_decay=0.9, lookahead_steps=3, lookahead_ramp=True, swa_start=0.5)


def train(strategy, name):
    with strategy.scope():
        dense = keras.layers.Dense(2, kernel_initializer="ones")
        network = keras.Sequential([keras.Input((2,)), dense, keras.layers.BatchNormalization()])
        variables = network.trainable_variables
        config = OptimizerConfig(optimizer=name, weight_decay=0.1, norm_bias_rate=4)
        optimizer = keras.optimizers.LossScaleOptimizer(build_optimizer(config, network))
        optimizer.build(variables)
        optimizer.learning_rate.assign(0.1)
        averagers = build_averagers(AVERAGING, network, STEPS, STEPS) if name == "sgd" else []

    def step(index):
        applied = index != 1
        share = tf.where(applied, 1 / strategy.num_replicas_in_sync, np.inf)
        optimizer.apply([optimizer.scale_loss(share * tf.cos(v + 1)) for v in variables], variables)
        for averager in averagers:
            averager.update(applied, index)

    run = tf.function(lambda index: strategy.run(step, (index,)))
    for index in tf.range(STEPS):
        run(index)
    state = [*variables, *(v for averager in averagers for v in averager.variables)]
    copies = zip(*(strategy.experimental_local_results(v.value) for v in state), strict=True)
    return [np.concatenate([np.ravel(v.numpy()) for v in copy]) for copy in copies]


if __name__ == "__main__":
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    mirrored = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    report = {}
    for name in ("sgd", "adamw", "lamb", "radam", "rmsprop"):
        (single,), (first, second) = train(tf.distribute.get_strategy(), name), train(mirrored, name)
        report[name] = [float(np.abs(gap).max()) for gap in (single - first, first - second, first[:4] - 1)]
    print(json.dumps(report))
