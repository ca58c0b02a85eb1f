"""Reads a split: in stored order, or any record by its index."""

import contextlib
from collections.abc import Callable, Iterator

import numpy as np
import tensorflow as tf

from kerastrain.errors import InputError
from kerastrain.pipeline import tuning
from kerastrain.pipeline.decode import Fields, decode_raw, parse
from kerastrain.pipeline.order import Order, Span
from kerastrain.records.dataset import DataSet
from kerastrain.runtime import cores

_LOAD_BATCH = 1024


def stored_order(data: DataSet, split: str) -> tf.data.Dataset:
    """Every serialised record once."""
    records = tf.data.TFRecordDataset([str(path) for path in data.shard_paths(split)])
    # A shard cut between two records would otherwise just end early.
    return records.apply(tf.data.experimental.assert_cardinality(data.manifest.splits[split].num_examples))


def stored_bytes(data: DataSet, split: str) -> int:
    return sum(shard.num_bytes for shard in data.manifest.splits[split].shards)


@contextlib.contextmanager
def naming_damage(data: DataSet) -> Iterator[None]:
    """TensorFlow's read errors do not say which shard is at fault; the checksums do."""
    errors = tf.errors
    try:
        yield
    except (errors.DataLossError, errors.NotFoundError, errors.FailedPreconditionError) as error:
        data.verify()
        if isinstance(error, errors.DataLossError):
            raise InputError(f"A shard in {data.folder} could not be read. Check the disk.") from error
        raise
    except (errors.InvalidArgumentError, errors.OutOfRangeError) as error:
        if "IteratorGetNext" in error.message or "MultiDeviceIterator" in error.message:
            data.verify()
        raise


def load_pixels(
    data: DataSet, split: str, prepare: Callable[[tf.Tensor], tf.Tensor], *, mirrored_too: bool
) -> tuple[tf.Tensor, tf.Tensor]:
    """Prepared images and labels of a split of raw records of one shape. Mirrored ones follow the others."""
    shape = data.manifest.raw_shape
    assert shape is not None
    images, labels = [], []
    with tf.device("CPU"):
        for batch in tuning.finished(stored_order(data, split).batch(_LOAD_BATCH).map(parse), 1):
            images.append(decode_raw(batch.encoded, shape))
            labels.append(batch.label)
        images += [tf.reverse(batch, [2]) for batch in images if mirrored_too]
        return tf.concat(list(map(prepare, images)), 0), tf.concat(labels, 0)


def read_spans(data: DataSet, split: str, order: Order, *, in_memory: bool) -> tf.data.Dataset:
    """`(span, Fields batch)` for an order whose spans are one step each."""
    spans = order.spans()
    if in_memory:
        held = tf.concat(list(tuning.finished(stored_order(data, split).batch(_LOAD_BATCH), 1)), 0)
        return spans.map(lambda span: (span, parse(tf.gather(held, span.indices))))
    records = _by_offset(data, split, spans.flat_map(_indices))
    return tf.data.Dataset.zip(spans, records.batch(order.worker_size, drop_remainder=True)).map(_parsed)


def _indices(span: Span) -> tf.data.Dataset:
    return tf.data.Dataset.from_tensor_slices(span.indices)


def _parsed(span: Span, records: tf.Tensor) -> tuple[Span, Fields]:
    return span, parse(records)


def _by_offset(data: DataSet, split: str, indices: tf.data.Dataset) -> tf.data.Dataset:
    offsets = data.offsets(split)
    paths = tf.constant([str(path) for path in data.shard_paths(split)])
    shard_of = tf.constant(np.repeat(np.arange(len(offsets), dtype=np.int32), [len(of) for of in offsets]))
    offset_of = tf.constant(np.concatenate(offsets), tf.int64)
    typical_size = stored_bytes(data, split) // data.manifest.splits[split].num_examples

    def read(index: tf.Tensor) -> tf.Tensor:
        # The op checks the record's checksum, so a wrong offset or a flipped byte raises.
        reader = tf.raw_ops.TFRecordDatasetV2(
            filenames=tf.gather(paths, tf.gather(shard_of, [index])),
            compression_type="",
            buffer_size=typical_size + 64,
            byte_offsets=tf.gather(offset_of, [index]),
        )
        records = tf.data.experimental.from_variant(reader, tf.TensorSpec((), tf.string))
        return records.take(1).get_single_element()

    # More readers than cores, since they mostly wait for the disk.
    return indices.map(read, num_parallel_calls=max(8, cores()))
