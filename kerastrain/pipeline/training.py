"""Shards to endless, augmented training batches."""

import dataclasses
import math
from typing import Literal

import numpy as np
import tensorflow as tf

from kerastrain.config.pipeline import InputConfig, Preprocessing
from kerastrain.pipeline import crops, reading, tuning
from kerastrain.pipeline.augment import augment, mix
from kerastrain.pipeline.decode import Fields, decode, decode_raw, decode_window, plan_window
from kerastrain.pipeline.order import Order, Span
from kerastrain.pipeline.preprocess import fit_to_input, match_channels, normalise
from kerastrain.records.dataset import DataSet
from kerastrain.runtime import cores

Batch = tuple[tf.Tensor, tf.Tensor]
Spanned = tuple[Span, tf.Tensor, tf.Tensor]
# What memory holds: nothing, the images as they are stored, or the images at the network's size.
Held = Literal["nothing", "stored", "fitted"]

# Enough values in a span that the cost of starting each op no longer shows.
_SPAN_VALUES = 400_000


@tuning.without_autograph
def training_batches(data: DataSet, config: InputConfig, order: Order, cache_bytes: int) -> tf.data.Dataset:
    """One replica's `(float32 images, labels)` at a time. Mixed labels are `[N, classes]`."""
    classes, shape = len(data.manifest.classes), data.manifest.raw_shape
    held = _what_fits(data, config, cache_bytes)
    if shape and held != "nothing":
        values = order.step_size * max(math.prod(shape), math.prod(config.preprocessing.shape))
        order = dataclasses.replace(order, most_steps=max(1, _SPAN_VALUES // values))

    def finish(span: Span, images: tf.Tensor, labels: tf.Tensor) -> Batch:
        if images.dtype == tf.uint8:
            images = normalise(images, config.preprocessing)
        if config.augment.mixes:
            return mix(images, labels, classes, config.augment, order.draws(span))
        return images, labels

    spans = _augmented(data, config, order, held, may_normalise=True)
    return _by_replica(spans.map(finish, tuning.batch_workers()), order)


@tuning.without_autograph
def feature_batches(features: tf.Tensor, labels: tf.Tensor, order: Order) -> tf.data.Dataset:
    """The same order over rows that are already in memory."""
    rows = order.spans().map(
        lambda span: (tf.gather(features, span.indices), tf.gather(labels, span.indices))
    )
    return _by_replica(rows, order)


@tuning.without_autograph
def augmented_samples(
    data: DataSet, config: InputConfig, count: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """uint8 images and labels as training first sees them, before normalising and mixing."""
    total = data.manifest.splits["train"].num_examples
    order = Order(num_examples=total, step_size=min(count, total), seed=seed)
    spans = _augmented(data, config, order, "nothing", may_normalise=False)
    with reading.naming_damage(data):
        _, images, labels = next(iter(tuning.finished(spans.take(1), 1)))
    return images.numpy(), labels.numpy()


def _what_fits(data: DataSet, config: InputConfig, cache_bytes: int) -> Held:
    uniform = data.manifest.raw_shape is not None
    room = cache_bytes // (2 if uniform and config.crop.flip != "none" else 1)
    if reading.stored_bytes(data, "train") > room:
        return "nothing"
    fitted_bytes = data.manifest.splits["train"].num_examples * math.prod(config.preprocessing.shape)
    return "fitted" if uniform and config.crop.crop == "none" and fitted_bytes <= room else "stored"


def _augmented(
    data: DataSet, config: InputConfig, order: Order, held: Held, *, may_normalise: bool
) -> tf.data.Dataset:
    """`(span, images of the network's size, labels)`: uint8, or float32 if already normalised."""
    settings, crop = config.preprocessing, config.crop
    uniform = data.manifest.raw_shape is not None

    def alter(span: Span, images: tf.Tensor, labels: tf.Tensor) -> Spanned:
        draws = order.draws(span)
        if crop.crop == "pad":
            images = crops.pad_and_crop(images, crop, draws)
        if uniform and crop.crop == "resized":
            windows = crops.random_windows(images.shape[1], images.shape[2], crop, draws)
            images = match_channels(
                crops.resize_windows(images, windows, settings.image_size), settings.channels
            )
        elif uniform and held != "fitted":
            images = _fit_quickly(images, settings)
        if config.augment.active:
            images = augment(images, config.augment, draws)
        return span, tf.ensure_shape(images, [None, *settings.shape]), labels

    if uniform:
        spans = _small_images(data, config, order, held)
    else:
        spans = _photos(data, config, order, held != "nothing", may_normalise and not config.augment.active)
    return spans.map(alter, tuning.batch_workers())


def _fit_quickly(images: tf.Tensor, settings: Preprocessing) -> tf.Tensor:
    """Plain enlarging needs no antialiasing. This kernel is far quicker, and within one grey level."""
    _, height, width, _ = images.shape
    enlarges = height == width < settings.image_size and settings.crop_fraction == 1
    if enlarges and settings.interpolation == "bilinear":
        images = tf.cast(tf.image.resize(images, settings.shape[:2]) + 0.5, tf.uint8)
    return fit_to_input(images, settings)


def _small_images(data: DataSet, config: InputConfig, order: Order, held: Held) -> tf.data.Dataset:
    """Raw images of one shape, flipped, and at their stored size unless they are held fitted."""
    shape = data.manifest.raw_shape
    assert shape is not None

    def flips(span: Span) -> tf.Tensor:
        return crops.flips(config.crop, order.draws(span), span.indices)

    def from_disk(span: Span, batch: Fields) -> Spanned:
        return span, crops.mirror(decode_raw(batch.encoded, shape), flips(span)), batch.label

    def from_memory(span: Span) -> Spanned:
        rows = span.indices + order.num_examples * tf.cast(flips(span), tf.int32)
        return span, tf.gather(images, rows), tf.gather(labels, span.indices)

    def prepare(images: tf.Tensor) -> tf.Tensor:
        return _fit_quickly(images, config.preprocessing) if held == "fitted" else images

    if held == "nothing":
        return reading.read_spans(data, "train", order, in_memory=False).map(from_disk)
    # Holding each image both ways round makes a flip free.
    images, labels = reading.load_pixels(data, "train", prepare, mirrored_too=config.crop.flip != "none")
    return order.spans().map(from_memory)


def _photos(
    data: DataSet, config: InputConfig, order: Order, in_memory: bool, normalised: bool
) -> tf.data.Dataset:
    """Images of any size, decoded one by one, flipped, and brought to the network's size."""
    settings, channels = config.preprocessing, data.manifest.channels

    def plan(span: Span, batch: Fields) -> tuple[tf.Tensor, ...]:
        draws = order.draws(span)
        flipped = crops.flips(config.crop, draws, span.indices)
        if config.crop.crop != "resized":
            return batch, flipped
        windows = crops.random_windows(batch.height, batch.width, config.crop, draws)
        return batch, flipped, windows, plan_window(windows, settings.image_size)

    def whole(image: Fields, flipped: tf.Tensor) -> Batch:
        return crops.mirror_one(fit_to_input(decode(image, channels), settings), flipped), image.label

    def window(
        image: Fields, flipped: tf.Tensor, box: tf.Tensor, scaled: tuple[tf.Tensor, tf.Tensor]
    ) -> Batch:
        def resized(pixels: tf.Tensor, *, antialias: bool) -> tf.Tensor:
            pixels = match_channels(crops.mirror_one(pixels, flipped), settings.channels)
            # The kernel is quicker from floats than from bytes.
            return tf.image.resize(tf.cast(pixels, tf.float32), settings.shape[:2], antialias=antialias)

        def lossless() -> tf.Tensor:  # Its decoder cannot shrink, so it needs a filter.
            pixels = tf.slice(decode(image, channels), [box[0], box[1], 0], [box[2], box[3], channels])
            return resized(pixels, antialias=True)

        def jpeg() -> tf.Tensor:
            return resized(decode_window(image.encoded, *scaled, channels), antialias=False)

        pixels = tf.cond(image.format == "jpeg", jpeg, lossless)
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
