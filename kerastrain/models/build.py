"""Builds the network that a `ModelConfig` names."""

import contextlib
import logging
import random
from collections.abc import Callable, Iterator, Sequence

import keras
import numpy as np

from kerastrain.config.model import MODELS, ModelConfig
from kerastrain.models.backbone import freeze_backbone
from kerastrain.models.batch_norm import BatchNormalization
from kerastrain.models.families.applications import application
from kerastrain.models.families.classics import alexnet, vgg16_bn
from kerastrain.models.families.custom import custom
from kerastrain.models.families.fastnet import Whitening, fastnet
from kerastrain.models.families.lenet import lenet, lenet5
from kerastrain.models.families.resnet import DEPTHS, resnet
from kerastrain.models.graph import every_layer

log = logging.getLogger(__name__)

# Each takes (images, num_classes, config) and returns logits. The rest of MODELS is keras.applications.
_OURS: dict[str, Callable[[keras.KerasTensor, int, ModelConfig], keras.KerasTensor]] = {
    "lenet": lenet,
    "lenet5": lenet5,
    "fastnet": fastnet,
    **dict.fromkeys(DEPTHS, resnet),
    "alexnet": alexnet,
    "vgg16_bn": vgg16_bn,
}


def build_network(
    config: ModelConfig,
    input_shape: Sequence[int],
    num_classes: int,
    policy: str = "float32",
    seed: int = 0,
    builder: Callable[..., keras.Model] | None = None,
) -> keras.Model:
    """A network from normalised float32 NHWC images to float32 logits, with fresh weights.

    `--freeze` is applied. `--pretrained` is not: see `load_pretrained`.
    """
    shape = tuple(input_shape)
    config.require_image_size(min(shape[:2]))
    _warn_of_unread_flags(config)
    with _building(policy, seed):
        if builder is not None:
            network = builder(shape, num_classes)
        elif config.model in _OURS:
            images = keras.Input(shape, dtype="float32", name="images")
            network = keras.Model(images, _OURS[config.model](images, num_classes, config))
        else:
            network = (application if config.facts else custom)(shape, num_classes, config)
    network.name = config.model.rpartition(":")[2].replace(".", "_")
    _configure_batch_norm(network, config)
    if config.freeze == "backbone":
        freeze_backbone(network)
    return network


def needs_calibration(network: keras.Model) -> bool:
    """Whether the network still waits for `calibrate`. One with trained weights loaded does not."""
    return bool(_uncalibrated(network))


def calibrate(network: keras.Model, images: np.ndarray) -> None:
    """Sets the weights that depend on the data, from a thousand or so normalised training images."""
    for layer in _uncalibrated(network):
        layer.calibrate(np.asarray(images))


def _uncalibrated(network: keras.Model) -> list[Whitening]:
    return [layer for layer in network.layers if isinstance(layer, Whitening) and not layer.calibrated]


@contextlib.contextmanager
def _building(policy: str, seed: int) -> Iterator[None]:
    """Layers read their policy and layout, and draw their seeds, from process-wide state."""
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
        if config.synchronized_batch_norm:
            layer.synchronized = True
        if config.batch_norm_precision == "float16" and isinstance(layer, BatchNormalization):
            layer.round_parameters = True


def _warn_of_unread_flags(config: ModelConfig) -> None:
    unread = {flag for facts in MODELS.values() for flag in facts.flags}
    unread -= set(config.facts.flags if config.facts else ())
    for flag in ModelConfig.flags():
        if flag.name in unread and getattr(config, flag.name) != flag.default:
            log.warning("--%s has no effect on --model=%s.", flag.name, config.model)
