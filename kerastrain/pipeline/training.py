"""Shards to endless, augmented training batches."""

import dataclasses
import math

import numpy as np
import tensorflow as tf

from kerastrain.config.pipeline import InputConfig
from kerastrain.pipeline import crops, reading, tuning
from kerastrain.pipeline.augment import augment, mix
from kerastrain.pipeline.decode import Stored, decode, decode_raw, decode_window, plan_window
from kerastrain.pipeline.draws import Draws
from kerastrain.pipeline.order import Order, Span
from kerastrain.pipeline.preprocess import fit_to_input, match_channels, normalise
from kerastrain.records.dataset import DataSet

Batch = tuple[tf.Tensor, tf.Tensor]

# Enough values in a span that the cost of starting each op no longer shows.
_SPAN_VALUES = 500_000


@tuning.without_autograph
def training_batches(data: DataSet, config: InputConfig, order: Order, cache_bytes: int) -> tf.data.Dataset:
    """One replica's `(float32 images, labels)` at a time. Mixed labels are `[N, classes]`."""
    classes, shape = len(data.manifest.classes), data.manifest.raw_shape
    in_memory = reading.stored_bytes(data, "train") <= cache_bytes
    if shape and in_memory:
        values = order.step_size * max(math.prod(shape), math.prod(config.preprocessing.shape))
        order = dataclasses.replace(order, most_steps=max(1, _SPAN_VALUES // values))

    def finish(span: Span, images: tf.Tensor, labels: tf.Tensor) -> Batch:
        batch = normalise(images, config.preprocessing), labels
        if config.augment.mixes:
            batch = mix(*batch, classes, config.augment, _draws(order, span))
        return _by_replica(batch, order)

    spans = _augmented(data, config, order, in_memory).map(finish, tuning.batch_workers())
    replicas = order.share.local_replicas
    return tuning.finished(spans.unbatch().skip(order.early_steps * replicas), 2 * replicas)


@tuning.without_autograph
def feature_batches(features: tf.Tensor, labels: tf.Tensor, order: Order) -> tf.data.Dataset:
    """The same order over rows that are already in memory."""

    def take(span: Span) -> Batch:
        return _by_replica((tf.gather(features, span.indices), tf.gather(labels, span.indices)), order)

    return tuning.finished(order.spans().map(take).unbatch(), 2 * order.share.local_replicas)


@tuning.without_autograph
def augmented_samples(
    data: DataSet, config: InputConfig, count: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """uint8 images and labels as training first sees them, before normalising and mixing."""
    total = data.manifest.splits["train"].num_examples
    order = Order(num_examples=total, step_size=min(count, total), seed=seed)
    with reading.naming_damage(data):
        _, images, labels = next(iter(tuning.finished(_augmented(data, config, order, False).take(1), 1)))
    return images.numpy(), labels.numpy()


def _augmented(data: DataSet, config: InputConfig, order: Order, in_memory: bool) -> tf.data.Dataset:
    """`(span, uint8 images of the network's size, labels)`."""
    settings, crop = config.preprocessing, config.crop
    uniform = data.manifest.raw_shape is not None

    def alter(span: Span, images: tf.Tensor, labels: tf.Tensor) -> tuple[Span, tf.Tensor, tf.Tensor]:
        draws = _draws(order, span)
        if crop.crop == "pad":
            images = crops.pad_and_crop(images, crop, draws)
        if crop.crop == "resized" and uniform:
            windows = crops.random_windows(*images.shape[1:3], crop, draws)
            images = crops.resize_windows(images, windows, settings.image_size)
        elif crop.crop != "resized" and uniform:
            images = fit_to_input(images, settings)
        images = match_channels(
            crops.mirror(images, crops.flips(crop, draws, span.indices)), settings.channels
        )
        if config.augment.active:
            images = augment(images, config.augment, draws)
        return span, tf.ensure_shape(images, [None, *settings.shape]), labels

    source = _small_images if uniform else _photos
    return source(data, config, order, in_memory).map(alter, tuning.batch_workers())


def _small_images(data: DataSet, config: InputConfig, order: Order, in_memory: bool) -> tf.data.Dataset:
    """Raw images of one shape, still at their stored size."""
    shape = data.manifest.raw_shape
    assert shape is not None
    if not in_memory:
        size = order.step_size // order.share.workers
        stored = reading.read_spans(data, "train", order.spans(), size, in_memory=False)
        return stored.map(lambda span, batch: (span, decode_raw(batch.encoded, shape), batch.label))
    images, labels = reading.load_pixels(data, "train")
    spans = order.spans()
    return spans.map(lambda span: (span, tf.gather(images, span.indices), tf.gather(labels, span.indices)))


def _photos(data: DataSet, config: InputConfig, order: Order, in_memory: bool) -> tf.data.Dataset:
    """Images of any size, decoded one by one and brought to the network's."""
    settings, channels = config.preprocessing, data.manifest.channels
    size = order.step_size // order.share.workers

    def plan(span: Span, batch: Stored) -> tuple[tf.Tensor, ...]:
        windows = crops.random_windows(batch.height, batch.width, config.crop, _draws(order, span))
        return batch, windows, *plan_window(windows, settings.image_size)

    def crop(image: Stored, window: tf.Tensor, halvings: tf.Tensor, scaled: tf.Tensor) -> Batch:
        def shrunk() -> tf.Tensor:  # Lossless images are not shrunk by their decoder, so they need a filter.
            pixels = decode(image, channels)
            pixels = tf.slice(pixels, [window[0], window[1], 0], [window[2], window[3], channels])
            return tf.image.resize(pixels, settings.shape[:2], antialias=True)

        def from_jpeg() -> tf.Tensor:
            return tf.image.resize(
                decode_window(image.encoded, halvings, scaled, channels), settings.shape[:2]
            )

        return tf.cast(tf.cond(image.format == "jpeg", from_jpeg, shrunk) + 0.5, tf.uint8), image.label

    def whole(image: Stored) -> Batch:
        return fit_to_input(decode(image, channels), settings), image.label

    spans = order.spans()
    stored = reading.read_spans(data, "train", spans, size, in_memory=in_memory)
    if config.crop.crop == "resized":
        images = stored.map(plan).prefetch(1).unbatch().map(crop, tuning.cores())
    else:
        images = stored.map(lambda span, batch: (batch,)).prefetch(1).unbatch().map(whole, tuning.cores())
    batches = tf.data.Dataset.zip(spans, images.batch(size, drop_remainder=True))
    return batches.map(lambda span, batch: (span, *batch))


def _draws(order: Order, span: Span) -> Draws:
    return Draws(order.seed, span.epoch, span.start, tf.size(span.indices))


def _by_replica(batch: Batch, order: Order) -> Batch:
    return tf.nest.map_structure(
        lambda part: tf.reshape(part, [-1, order.replica_size, *part.shape[1:]]), batch
    )
