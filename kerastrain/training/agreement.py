"""Compares one update in mixed precision, on the devices in use, with the same in float32 on the CPU."""

from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf

from kerastrain.config.model import ModelConfig
from kerastrain.models.build import build_network
from kerastrain.training.runner import Runner, naming_xla
from kerastrain.training.step import TrainStep

_IMAGES, _CLASSES = 16, 4
_LOSS_SCALE = 256.0  # low enough that the first step does not overflow


@dataclass(frozen=True)
class Agreement:
    difference: float  # the norm of the updates' difference, as a share of the float32 update's
    skips_overflow: bool  # A step on infinite inputs left the weights alone and halved the loss scale.
    compiled: bool


def compare_with_float32(
    config: ModelConfig, size: int, strategy: tf.distribute.Strategy, xla: bool | str = "auto"
) -> Agreement:
    """Gives every replica the same batch, so that BatchNorm sees what it does on one device."""
    images = np.random.default_rng(0).normal(size=(_IMAGES, size, size, 3)).astype(np.float32)
    labels = np.arange(_IMAGES, dtype=np.int32) % _CLASSES

    def build(policy: str, xla: bool | str) -> TrainStep:
        network = build_network(config, images.shape[1:], _CLASSES, policy)
        network.fit_whitening(images)
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        return TrainStep(
            network.model, loss, keras.optimizers.SGD(1.0), initial_loss_scale=_LOSS_SCALE, xla=xla
        )

    with tf.device("CPU"):
        reference = build("float32", xla=False)
        first_weights, before = reference.network.get_weights(), _trained_values(reference)
        Runner(reference, eager=False, prepare=None).train_on((tf.constant(images), tf.constant(labels)))
    expected = _trained_values(reference) - before

    with strategy.scope():
        mixed = build("mixed_float16", xla)
    mixed.network.set_weights(first_weights)
    runner = Runner(mixed, eager=False, prepare=None)
    with naming_xla(mixed):
        logs = runner.train_on((tf.constant(images * np.inf), tf.constant(labels)))
        skipped = logs["loss_scale"] == _LOSS_SCALE / 2 and np.array_equal(_trained_values(mixed), before)
        runner.train_on((tf.constant(images), tf.constant(labels)))
    difference = np.linalg.norm(_trained_values(mixed) - before - expected) / np.linalg.norm(expected)
    return Agreement(float(difference), skipped, mixed.xla)


def _trained_values(step: TrainStep) -> np.ndarray:
    return np.concatenate([np.ravel(v.numpy()) for v in step.network.trainable_variables], dtype=np.float64)
