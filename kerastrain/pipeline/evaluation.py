"""Shards to batches that hold every example exactly once, prepared as the export prepares them."""

import math

import numpy as np
import tensorflow as tf

from kerastrain.config.pipeline import Preprocessing
from kerastrain.pipeline import reading, tuning
from kerastrain.pipeline.order import Share
from kerastrain.pipeline.preprocess import fit_to_input, normalise
from kerastrain.pipeline.reading import Fields, exact_pixels, parse, raw_pixels
from kerastrain.records.dataset import DataSet
from kerastrain.runtime import cores

Triple = tuple[tf.Tensor, tf.Tensor, tf.Tensor]


@tuning.builds_pipeline
def evaluation_batches(
    data: DataSet, split: str, preprocessing: Preprocessing, batch_size: int, wanted: np.ndarray | None = None
) -> tf.data.Dataset:
    """Yields `(float32 images, targets, file names)` in stored order. The last batch may be short.

    `wanted` has a boolean for each record. Those that it leaves out are not decoded.
    """
    records = reading.stored_order(data, split)
    if wanted is not None:
        marked = tf.data.Dataset.zip(records, tf.data.Dataset.from_tensor_slices(wanted))
        records = marked.filter(lambda _, keep: keep).map(lambda record, _: record)
    batches = _fitted(data, records, preprocessing, batch_size)
    return tuning.finished(batches.map(lambda images, *rest: (normalise(images, preprocessing), *rest)), 2)


def batch_decoder(data: DataSet, preprocessing: Preprocessing) -> tf.types.experimental.ConcreteFunction:
    """Takes some serialised records to the `images` that `evaluation_batches` gives for them."""

    @tuning.builds_pipeline
    def decode(records: tf.Tensor) -> dict[str, tf.Tensor]:
        each = tf.data.Dataset.from_tensor_slices(records)
        images, *_ = _fitted(data, each, preprocessing, tf.size(records, tf.int64)).get_single_element()
        return {"images": normalise(images, preprocessing)}

    return tf.function(decode, autograph=False).get_concrete_function(tf.TensorSpec([None], tf.string))


@tuning.builds_pipeline
def validation_batches(
    data: DataSet,
    preprocessing: Preprocessing,
    replica_size: int,
    share: Share,
    cache_bytes: int,
    *,
    as_bytes: bool = False,
) -> tf.data.Dataset:
    """Yields one replica's `(images, labels, weights)` at a time. A weight of 0 marks padding.

    With `as_bytes`, the images stay uint8, for `preprocess.normalise_bytes`.
    """
    count = data.manifest.splits["validation"].num_examples
    records = reading.stored_order(data, "validation").shard(share.workers, share.worker)
    batches = _fitted(data, records, preprocessing, replica_size).map(
        lambda images, labels, _: (images, labels)
    )
    if count * math.prod(preprocessing.shape) <= cache_bytes:
        batches = batches.cache()
    if not as_bytes:
        batches = batches.map(lambda images, labels: (normalise(images, preprocessing), labels))
    return tuning.finished(_padded(batches, count, replica_size, share), 2 * share.local_replicas)


@tuning.builds_pipeline
def feature_validation_batches(
    features: tf.Tensor, labels: tf.Tensor, replica_size: int, share: Share
) -> tf.data.Dataset:
    rows = tf.data.Dataset.from_tensor_slices((features, labels)).shard(share.workers, share.worker)
    return tuning.finished(_padded(rows.batch(replica_size), len(labels), replica_size, share), 2)


def _padded(batches: tf.data.Dataset, count: int, replica_size: int, share: Share) -> tf.data.Dataset:
    """Gives each example a weight of 1, and adds batches of weight 0 until all replicas have as many."""
    steps = math.ceil(math.ceil(count / share.workers) / (replica_size * share.local_replicas))
    own = math.ceil(len(range(share.worker, count, share.workers)) / replica_size)
    filler = *(tf.zeros([1, *spec.shape[1:]], spec.dtype) for spec in batches.element_spec), tf.zeros([1])
    weighted = batches.map(lambda inputs, labels: (inputs, labels, tf.ones(tf.shape(labels)[:1])))
    return weighted.concatenate(
        tf.data.Dataset.from_tensors(filler).repeat(steps * share.local_replicas - own)
    )


def _fitted(data: DataSet, records: tf.data.Dataset, settings: Preprocessing, size: int) -> tf.data.Dataset:
    shape, channels = data.manifest.raw_shape, data.manifest.channels

    def fit(stored: Fields) -> Triple:
        pixels = raw_pixels(stored.encoded, shape) if shape else exact_pixels(stored, channels)
        return fit_to_input(pixels, settings), stored.label, stored.filename

    if shape:
        return records.batch(size).map(lambda batch: fit(parse(batch, data)), tuning.batch_workers())
    return records.map(lambda record: fit(parse(record, data)), cores()).batch(size)
