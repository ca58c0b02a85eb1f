"""The batches of a run: images, or features computed once when the backbone is frozen."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from kerastrain.inference.embeddings import Embedder
from kerastrain.models.network import Network
from kerastrain.models.precision import on_cpu
from kerastrain.pipeline.evaluation import feature_validation_batches, validation_batches
from kerastrain.pipeline.order import Order, Share
from kerastrain.pipeline.preprocess import normalise_bytes
from kerastrain.pipeline.training import feature_batches, training_batches
from kerastrain.pipeline.tuning import cache_bytes
from kerastrain.records.dataset import DataSet
from kerastrain.runs.checkpoints import Checkpoint
from kerastrain.training.loop import Source
from kerastrain.training.strategy import Cluster
from kerastrain.workflows.train import crew
from kerastrain.workflows.train.plan import Plan

# Validation keeps no activations for a backward pass, so small images can go in larger batches.
_VALIDATION_PIXELS = 250_000


@dataclass(frozen=True)
class Feeds:
    train: Source
    validation: Source | None
    prepare: Callable[[Any], Any] | None = None  # finishes each batch on its device
    embedder: Embedder | None = None  # what made the features of a frozen backbone


def feeds(plan: Plan, network: Network, first_step: int, cluster: Cluster) -> Feeds:
    """Training batches from `first_step` on, and validation batches if there is such a split."""
    config, data = plan.config, plan.data.joined(*plan.stepped_splits)
    preprocessing, cache = config.input.preprocessing, cache_bytes(config.devices.cache_megabytes)
    own_size = config.length.batch_size // cluster.replicas
    size = max(own_size, _VALIDATION_PIXELS // math.prod(preprocessing.shape[:2]))
    validates, gpu = plan.validates, not on_cpu()
    lessons = Checkpoint.read(plan.folder.lessons).arrays["targets"] if config.choice.distil else None
    stepped, rows = plan.with_unlabelled() if plan.unlabelled.count else (data, plan.rows)

    def order(context: tf.distribute.InputContext) -> Order:
        return Order(
            num_examples=stepped.manifest.splits["train"].num_examples,
            rows=rows,
            step_size=config.length.step_size,
            seed=config.seed,
            first_step=first_step,
            share=Share.of(context),
        )

    def images(context: tf.distribute.InputContext) -> tf.data.Dataset:
        return training_batches(
            stepped, config.input, order(context), cache, plan.objects.augment, as_bytes=gpu, targets=lessons
        )

    def validation_images(context: tf.distribute.InputContext) -> tf.data.Dataset:
        return validation_batches(data, preprocessing, size, Share.of(context), cache, as_bytes=gpu)

    if config.model.freeze != "backbone":
        prepare = (lambda batch: normalise_bytes(batch, preprocessing)) if gpu else None
        return Feeds(images, validation_images if validates else None, prepare)

    embedder = Embedder(network, config.model, preprocessing)
    features, labels = _features(embedder, cluster, plan.data, *plan.stepped_splits)
    validation = _features(embedder, cluster, plan.data, "validation") if validates else None
    return Feeds(
        lambda context: feature_batches(features, labels, order(context)),
        (lambda context: feature_validation_batches(*validation, 1024, Share.of(context)))
        if validation
        else None,
        embedder=embedder,
    )


def _features(
    embedder: Embedder, cluster: Cluster, data: DataSet, *splits: str
) -> tuple[tf.Tensor, tf.Tensor]:
    features = crew.from_chief(
        cluster, lambda: np.concatenate([embedder.head_inputs(data, x) for x in splits])
    )
    targets = data.catalog(*splits).labels
    with tf.device("CPU"):
        return tf.constant(features), tf.constant(targets, data.manifest.task.targets.dtype)
