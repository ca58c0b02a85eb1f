"""The batches of a run: images, or features computed once when the backbone is frozen."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf

from kerastrain.models.network import Network
from kerastrain.models.precision import on_cpu
from kerastrain.pipeline.evaluation import evaluation_batches, feature_validation_batches, validation_batches
from kerastrain.pipeline.order import Order, Share
from kerastrain.pipeline.preprocess import normalise_bytes
from kerastrain.pipeline.training import feature_batches, training_batches
from kerastrain.pipeline.tuning import cache_bytes
from kerastrain.progress import progress
from kerastrain.training.loop import Source
from kerastrain.workflows.train.plan import Plan

log = logging.getLogger(__name__)

# Validation keeps no activations for a backward pass, so small images can go in larger batches.
_VALIDATION_PIXELS = 250_000


@dataclass(frozen=True)
class FeatureTimes:
    seconds: float
    wait: float  # the share of them that went on waiting for images


@dataclass(frozen=True)
class Feeds:
    train: Source
    validation: Source | None
    features: FeatureTimes | None = None
    prepare: Callable[[Any], Any] | None = None  # finishes each batch on its device


def feeds(plan: Plan, network: Network, first_step: int, replicas: int) -> Feeds:
    """Training batches from `first_step` on, and validation batches if there is such a split."""
    config, data = plan.config, plan.data
    preprocessing, cache = config.input.preprocessing, cache_bytes(config.devices.cache_megabytes)
    size = max(config.length.batch_size // replicas, _VALIDATION_PIXELS // math.prod(preprocessing.shape[:2]))
    validates = "validation" in data.manifest.splits

    def order(context: tf.distribute.InputContext) -> Order:
        return Order(
            num_examples=plan.examples,
            step_size=config.length.step_size,
            seed=config.seed,
            first_step=first_step,
            share=Share.of(context),
        )

    if config.model.freeze != "backbone":
        gpu = not on_cpu()
        return Feeds(
            lambda context: training_batches(
                data, config.input, order(context), cache, plan.objects.augment, as_bytes=gpu
            ),
            (
                lambda context: validation_batches(
                    data, preprocessing, size, Share.of(context), cache, as_bytes=gpu
                )
            )
            if validates
            else None,
            prepare=(lambda batch: normalise_bytes(batch, preprocessing)) if gpu else None,
        )

    if config.input != config.input_in_effect or plan.objects.augment is not None:
        log.warning("--freeze=backbone computes features once, so the augmentation flags have no effect.")
    backbone = network.backbone
    started = time.perf_counter()
    features, labels, wait = _features(backbone, plan, "train", size)
    validation = _features(backbone, plan, "validation", size)[:2] if validates else None
    return Feeds(
        lambda context: feature_batches(features, labels, order(context)),
        (lambda context: feature_validation_batches(*validation, 1024, Share.of(context)))
        if validation
        else None,
        FeatureTimes(time.perf_counter() - started, wait),
    )


def _features(backbone: keras.Model, plan: Plan, split: str, size: int) -> tuple[tf.Tensor, tf.Tensor, float]:
    """Features, labels, and the share of the time spent waiting for images."""
    batches = evaluation_batches(plan.data, split, plan.config.input.preprocessing, size)
    compute = tf.function(
        lambda images: backbone(images, training=False), batches.element_spec[:1], autograph=False
    )
    features, labels = [], []
    started, computing = time.perf_counter(), 0.0
    with progress(f"Features of the {split} split", plan.data.manifest.splits[split].num_examples) as advance:
        for images, batch_labels, _ in batches:
            received = time.perf_counter()
            features.append(compute(images).numpy())
            computing += time.perf_counter() - received
            labels.append(batch_labels)
            advance(len(batch_labels))
    wait = 1 - computing / (time.perf_counter() - started)
    with tf.device("CPU"):
        return tf.concat(features, 0), tf.concat(labels, 0), wait
