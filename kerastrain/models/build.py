"""Builds the network that a `ModelConfig` names."""

import contextlib
import importlib
import logging
import random
from collections.abc import Iterator, Sequence

import keras
import numpy as np

from kerastrain.config.model import MODELS, ModelConfig, ModelFacts
from kerastrain.models.batch_norm import BatchNormalization
from kerastrain.models.families.custom import Builder, custom
from kerastrain.models.graph import every_layer
from kerastrain.models.network import Network

log = logging.getLogger(__name__)


def build_network(
    config: ModelConfig,
    input_shape: Sequence[int],
    outputs: int,
    policy: str = "float32",
    seed: int = 0,
    builder: Builder | None = None,
) -> Network:
    """Builds a network with fresh weights, frozen as `config` says. See also `load_pretrained`.

    `builder` takes the place of `config.model`. It is a function like those that --model may name, or a
    ready Keras model, which keeps its weights and its precision.
    """
    shape, facts = tuple(input_shape), config.facts if builder is None else None
    for flag in ModelConfig.flags():
        if flag.name in unread_flags(facts) and getattr(config, flag.name) != flag.default:
            log.warning("--%s has no effect on --model=%s.", flag.name, config.model)
    with _building(policy, seed):
        if facts is None:
            network = custom(shape, outputs, config.model if builder is None else builder)
        else:
            config.require_image_size(min(shape[:2]))
            module, function = facts.builder.split(":")
            build = getattr(importlib.import_module(f"kerastrain.models.families.{module}"), function)
            images = keras.Input(shape, dtype="float32", name="images")
            network = build(images, outputs, config, **facts.arguments)
    network.model.name = config.model.rpartition(":")[2].replace(".", "_")
    _configure_batch_norm(network.model, config)
    if config.freeze == "backbone":
        network.freeze()
    elif config.train_blocks is not None:
        network.freeze(config.train_blocks)
    return network.with_heads(config.heads)


@contextlib.contextmanager
def _building(policy: str, seed: int) -> Iterator[None]:
    """Sets the process-wide policy, layout and seeds that new layers read, and then restores them."""
    with contextlib.ExitStack() as undo:
        undo.callback(keras.config.set_dtype_policy, keras.config.dtype_policy())
        undo.callback(keras.config.set_image_data_format, keras.config.image_data_format())
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        keras.config.set_dtype_policy(policy)
        keras.config.set_image_data_format("channels_last")
        random.seed(seed)
        np.random.seed(seed % 2**32)
        yield


def _configure_batch_norm(network: keras.Model, config: ModelConfig) -> None:
    for layer in every_layer(network):
        if not isinstance(layer, keras.layers.BatchNormalization):
            continue
        if config.batch_norm_epsilon is not None:
            layer.epsilon = config.batch_norm_epsilon
        if config.batch_norm_momentum is not None:
            layer.momentum = config.batch_norm_momentum
        if config.freeze_batch_norm:
            layer.trainable = False
        if config.synchronized_batch_norm:
            layer.synchronized = True
        if config.batch_norm_precision == "float16" and isinstance(layer, BatchNormalization):
            layer.round_parameters = True


def unread_flags(facts: ModelFacts | None) -> set[str]:
    """Returns the flags that only other models read. A user's own network has no `facts`, and reads none."""
    return {flag for row in MODELS.values() for flag in row.flags} - set(facts.flags if facts else ())
