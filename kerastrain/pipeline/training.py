"""Turns shards into augmented training batches, without end."""

import dataclasses
import math
from typing import Literal

import numpy as np
import tensorflow as tf

from kerastrain.config.pipeline import InputConfig, Preprocessing
from kerastrain.pipeline import augment as augmenting
from kerastrain.pipeline import crops, reading, tuning
from kerastrain.pipeline.order import Order, Span
from kerastrain.pipeline.preprocess import fit_to_input, match_channels, normalise, pad_to_input, size_within
from kerastrain.pipeline.reading import Fields, exact_pixels, plan_window, raw_pixels, window_pixels
from kerastrain.records.dataset import DataSet
from kerastrain.runtime import cores

Batch = tuple[tf.Tensor, tf.Tensor]
Spanned = tuple[Span, tf.Tensor, tf.Tensor]
# What memory holds: nothing, the images as they are stored, or the images at the network's size.
Held = Literal["nothing", "stored", "fitted"]

# Enough values in a span that the cost of starting each op no longer shows.
_SPAN_VALUES = 400_000


@tuning.builds_pipeline
def training_batches(
    data: DataSet,
    config: InputConfig,
    order: Order,
    cache_bytes: int,
    augment: augmenting.UserAugment | None = None,
    *,
    as_bytes: bool = False,
    targets: np.ndarray | None = None,
) -> tf.data.Dataset:
    """Yields one replica's `(float32 images, labels)` at a time. Mixed labels are `[N, classes]`.

    `augment` gets each step's images as float32 on 0..255, after the flags' augmentation and before mixing.
    With `as_bytes`, images that are whole numbers to the end stay uint8, for `preprocess.normalise_bytes`.
    `targets` has a row for each record, to take the place of its label.
    """
    augmenting.warn_if_too_strong(config)
    objective, shape = data.manifest.task.objective, data.manifest.raw_shape
    held = _what_fits(data, config, cache_bytes)
    # The spans' length affects rounding, so it must not depend on what fits in this machine's memory.
    if shape and augment is None:
        values = order.step_size * max(math.prod(shape), math.prod(config.preprocessing.shape))
        order = dataclasses.replace(order, most_steps=max(1, _SPAN_VALUES // values))

    own = None if augment is None else augmenting.seeded(augment, config.preprocessing.shape)

    def finish(span: Span, images: tf.Tensor, labels: tf.Tensor) -> Batch:
        labels = labels if targets is None else tf.gather(targets, span.indices)
        if own:
            images = normalise(own(images, order.draws(span)), config.preprocessing)
        elif images.dtype == tf.uint8 and (config.augment.mixes or not as_bytes):
            images = normalise(images, config.preprocessing)
        if config.augment.mixes:
            dense = objective.dense(labels, tf.constant(math.nan))  # What is not known stays so.
            return augmenting.mix(images, dense, config.augment, order.draws(span))
        return images, labels

    spans = _augmented(data, config, order, held, may_normalise=augment is None)
    return _by_replica(spans.map(finish, tuning.batch_workers()), order)


@tuning.builds_pipeline
def feature_batches(features: tf.Tensor, labels: tf.Tensor, order: Order) -> tf.data.Dataset:
    """Yields batches of rows that are already in memory, in the order that their images would have."""
    rows = order.spans().map(
        lambda span: (tf.gather(features, span.indices), tf.gather(labels, span.indices))
    )
    return _by_replica(rows, order)


@tuning.builds_pipeline
def augmented_samples(
    data: DataSet, config: InputConfig, count: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns uint8 images and labels as training first sees them, before normalising and mixing."""
    total = data.manifest.splits["train"].num_examples
    order = Order(num_examples=total, step_size=min(count, total), seed=seed)
    spans = _augmented(data, config, order, "nothing", may_normalise=False)
    with reading.naming_damage(data):
        _, images, labels = next(iter(tuning.finished(spans.take(1), 1)))
    return images.numpy(), labels.numpy()


def _what_fits(data: DataSet, config: InputConfig, cache_bytes: int) -> Held:
    uniform = data.manifest.raw_shape is not None
    room = cache_bytes // (2 if uniform and config.crop.mirrors else 1)
    if reading.stored_bytes(data, "train") > room:
        return "nothing"
    fitted_bytes = data.manifest.splits["train"].num_examples * math.prod(config.preprocessing.shape)
    return "fitted" if uniform and config.crop.crop == "none" and fitted_bytes <= room else "stored"


def _augmented(
    data: DataSet, config: InputConfig, order: Order, held: Held, *, may_normalise: bool
) -> tf.data.Dataset:
    """Yields `(span, images of the network's size, labels)`. Images are uint8, or normalised float32."""
    settings, crop = config.preprocessing, config.crop
    uniform = data.manifest.raw_shape is not None

    def alter(span: Span, images: tf.Tensor, labels: tf.Tensor) -> Spanned:
        draws = order.draws(span)
        if crop.crop == "pad":
            images = crops.pad_and_crop(images, crop, draws)
        if uniform and crop.crop == "resized":
            sides = images.shape[1], images.shape[2]
            windows = crops.random_windows(*sides, crop, draws, _window_aspect(*sides, settings))
            images = crops.resize_windows(images, windows, _window_size(*sides, settings))
            images = _padded(match_channels(images, settings.channels), settings)
        elif uniform and held != "fitted":
            images = _fit_quickly(images, settings)
        images = crops.flip_and_turn(tf.ensure_shape(images, [None, *settings.shape]), crop, draws)
        return span, augmenting.augment(images, config.augment, draws), labels

    if uniform:
        spans = _small_images(data, config, order, held)
    else:
        spans = _photos(data, config, order, held != "nothing", may_normalise and not config.augment.active)
    return spans.map(alter, tuning.batch_workers())


def _window_aspect(height: tf.Tensor, width: tf.Tensor, settings: Preprocessing) -> tf.Tensor | float:
    """A random window has about the input's proportions, or its image's own if it will be padded."""
    return width / height if settings.resize == "pad" else settings.size[1] / settings.size[0]


def _window_size(height: tf.Tensor, width: tf.Tensor, settings: Preprocessing) -> tf.Tensor | tuple[int, int]:
    """A random window is resized to the part of the input that its whole image would fill."""
    return size_within(height, width, settings) if settings.resize == "pad" else settings.size


def _padded(images: tf.Tensor, settings: Preprocessing) -> tf.Tensor:
    return pad_to_input(images, settings) if settings.resize == "pad" else images


def _fit_quickly(images: tf.Tensor, settings: Preprocessing) -> tf.Tensor:
    """Like `fit_to_input`, but enlarges squares with a far quicker kernel that is within one grey level."""
    _, height, width, _ = images.shape
    enlarges = height == width < settings.size[0] == settings.size[1] and settings.crop_fraction == 1
    if enlarges and settings.interpolation == "bilinear":
        images = tf.cast(tf.image.resize(images, settings.size) + 0.5, tf.uint8)
    return fit_to_input(images, settings)


def _small_images(data: DataSet, config: InputConfig, order: Order, held: Held) -> tf.data.Dataset:
    """Yields spans of raw images of one shape, mirrored, at their stored size unless they are held fitted."""
    shape = data.manifest.raw_shape
    assert shape is not None

    def flips(span: Span) -> tf.Tensor:
        return crops.flips(config.crop, order.draws(span), span.indices)

    def from_disk(span: Span, batch: Fields) -> Spanned:
        return span, crops.mirror(raw_pixels(batch.encoded, shape), flips(span)), batch.label

    def from_memory(span: Span) -> Spanned:
        rows = span.indices + order.num_examples * tf.cast(flips(span), tf.int32)
        return span, tf.gather(images, rows), tf.gather(labels, span.indices)

    def prepare(images: tf.Tensor) -> tf.Tensor:
        return _fit_quickly(images, config.preprocessing) if held == "fitted" else images

    if held == "nothing":
        return reading.read_spans(data, "train", order, in_memory=False).map(from_disk)
    # Holding each image both ways round makes a flip free.
    images, labels = reading.load_pixels(data, "train", prepare, mirrored_too=config.crop.mirrors)
    return order.spans().map(from_memory)


def _photos(
    data: DataSet, config: InputConfig, order: Order, in_memory: bool, normalised: bool
) -> tf.data.Dataset:
    """Yields spans of images of any size, decoded one by one, mirrored, and at the network's size."""
    settings, channels = config.preprocessing, data.manifest.channels

    def plan(span: Span, batch: Fields) -> tuple[tf.Tensor, ...]:
        draws = order.draws(span)
        flipped = crops.flips(config.crop, draws, span.indices)
        if config.crop.crop != "resized":
            return batch, flipped
        aspect = _window_aspect(batch.height, batch.width, settings)
        windows = crops.random_windows(batch.height, batch.width, config.crop, draws, aspect)
        return batch, flipped, windows, plan_window(windows, settings.size)

    def whole(image: Fields, flipped: tf.Tensor) -> Batch:
        return crops.mirror_one(fit_to_input(exact_pixels(image, channels), settings), flipped), image.label

    def window(
        image: Fields, flipped: tf.Tensor, box: tf.Tensor, scaled: tuple[tf.Tensor, tf.Tensor]
    ) -> Batch:
        def resized(pixels: tf.Tensor, *, antialias: bool) -> tf.Tensor:
            pixels = match_channels(crops.mirror_one(pixels, flipped), settings.channels)
            size = _window_size(image.height, image.width, settings)
            # The kernel is quicker from floats than from bytes.
            return tf.image.resize(tf.cast(pixels, tf.float32), size, antialias=antialias)

        def lossless() -> tf.Tensor:  # Its decoder cannot shrink, so it needs a filter.
            pixels = tf.slice(exact_pixels(image, channels), [box[0], box[1], 0], [box[2], box[3], channels])
            return resized(pixels, antialias=True)

        def jpeg() -> tf.Tensor:
            return resized(window_pixels(image.encoded, *scaled, channels), antialias=False)

        pixels = _padded(tf.cond(image.format == "jpeg", jpeg, lossless), settings)
        # Normalising here, while the image is in the CPU's cache, is much cheaper than for the batch.
        return normalise(pixels, settings) if normalised else tf.cast(pixels + 0.5, tf.uint8), image.label

    planned = reading.read_spans(data, "train", order, in_memory=in_memory).map(plan).prefetch(1).unbatch()
    images = planned.map(window if config.crop.crop == "resized" else whole, cores())
    batches = tf.data.Dataset.zip(order.spans(), images.batch(order.worker_size, drop_remainder=True))
    return batches.map(lambda span, batch: (span, *batch))


def _by_replica(spans: tf.data.Dataset, order: Order) -> tf.data.Dataset:
    """Cuts each span's tensors into one batch for each step and replica."""
    replicas = order.share.local_replicas

    def shaped(*leading: int) -> tf.data.Dataset:
        return spans.map(lambda *parts: tuple(tf.reshape(x, [*leading, *x.shape[1:]]) for x in parts))

    if order.stride == replicas == 1:  # `unbatch` would copy the batch for nothing.
        return tuning.finished(shaped(order.replica_size), 2)
    return tuning.finished(
        shaped(-1, order.replica_size).unbatch().skip(order.early_steps * replicas), 2 * replicas
    )
