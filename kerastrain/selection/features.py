"""A candidate's starting weights, its frozen features, and what those cost."""

import dataclasses
import timeit
from collections.abc import Sequence

import tensorflow as tf

from kerastrain.config.model import DEFAULT_WEIGHTS
from kerastrain.inference.embeddings import Embedder
from kerastrain.inference.predictor import Predictor
from kerastrain.models.build import build_network
from kerastrain.models.network import Network
from kerastrain.models.precision import on_cpu
from kerastrain.models.pretrained import load_pretrained
from kerastrain.models.transfer import transfer_weights
from kerastrain.records.dataset import DataSet
from kerastrain.selection.candidates import Backbone, Job
from kerastrain.selection.settings import settings_for
from kerastrain.selection.table import first_candidate
from kerastrain.text import duration

_TIMED_SIDE, _SHARE_OF_PEAK = 1024, 0.7


def load_weights(network: Network, weights: str, classes: Sequence[str]) -> None:
    """Loads what a value of --pretrained names. From a run, each class keeps its part of the head."""
    if run := Backbone(weights).run:
        earlier = Predictor.of_run(run)
        transfer_weights(Network(earlier.network.model), network, weights, earlier.classes, classes)
    else:
        load_pretrained(network, weights)


def first_embedder(
    data: DataSet,
    pretrained: str | None = None,
    model: str | None = None,
    image_size: int | tuple[int, int] | None = None,
) -> Embedder:
    """The frozen backbone that `train` tries first with these flags, so that the two share their features."""
    weights = pretrained or (model and DEFAULT_WEIGHTS)
    given = {"pretrained": weights, "model": model, "image_size": image_size, "freeze": "backbone"}
    job = Job(data, {flag: value for flag, value in given.items() if value}, gpu=not on_cpu())
    settings, classes = settings_for(first_candidate(job), job), data.manifest.classes
    architecture, preprocessing = dataclasses.replace(settings.model, heads=()), settings.preprocessing
    network = build_network(architecture, preprocessing.shape, len(classes), settings.values["precision"])
    load_weights(network, str(architecture.pretrained), classes)
    return Embedder(network, architecture, preprocessing)


def estimate(flops: float) -> str:
    """Puts `flops` in words, with their time at this device's speed for large products."""
    matrix = tf.ones((_TIMED_SIDE, _TIMED_SIDE))
    seconds = min(timeit.repeat(lambda: tf.matmul(matrix, matrix)[0, 0].numpy(), repeat=4, number=1))
    speed = _SHARE_OF_PEAK * 2 * _TIMED_SIDE**3 / seconds
    return f"{flops / 1e12:.3g} TFLOP, or about {duration(flops / speed)} here"
