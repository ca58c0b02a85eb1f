"""Reads a split's records, in stored order or in the order of training, and decodes their pixels."""

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from kerastrain.errors import InputError
from kerastrain.pipeline import tuning
from kerastrain.pipeline.order import Order, Span
from kerastrain.records.dataset import DataSet
from kerastrain.records.example import KEYS, Record
from kerastrain.runtime import cores

_LOAD_BATCH = 1024
# Readers mostly wait: a network mount takes some 20 ms to open a shard and fetch a record.
_MOST_READERS = 128
_BYTES_IN_FLIGHT = 2**26
_JPEG_RATIOS = (1, 2, 4, 8)


class Fields(NamedTuple):
    """One record's fields, or a batch of them."""

    encoded: tf.Tensor
    format: tf.Tensor
    height: tf.Tensor
    width: tf.Tensor
    channels: tf.Tensor
    label: tf.Tensor
    filename: tf.Tensor


def parse(records: tf.Tensor, data: DataSet) -> Fields:
    texts = (str, bytes)
    features: dict[str, tuple[str, tuple[int, ...], tf.DType]] = {
        name: (KEYS[name], (), tf.string if Record.__annotations__[name] in texts else tf.int64)
        for name in Fields._fields
    }
    targets = data.manifest.task.targets
    stored = tf.int64 if tf.as_dtype(targets.dtype).is_integer else tf.float32  # An Example has no int32.
    features["label"] = (targets.record_key, targets.shape, stored)
    parsed = tf.io.parse_example(
        records, {key: tf.io.FixedLenFeature(*spec) for key, *spec in features.values()}
    )
    values = (parsed[key] for key, *_ in features.values())
    return Fields(*(tf.cast(value, tf.int32) if value.dtype.is_integer else value for value in values))


def raw_pixels(encoded: tf.Tensor, shape: tuple[int, int, int]) -> tf.Tensor:
    """Returns the uint8 images of a batch of raw records that share one shape."""
    return tf.reshape(tf.io.decode_raw(encoded, tf.uint8), [-1, *shape])


def exact_pixels(image: Fields, channels: int) -> tf.Tensor:
    """Decodes one record to uint8 `[H, W, channels]`, as Pillow would. `channels` is the data set's."""

    def jpeg() -> tf.Tensor:
        return tf.io.decode_jpeg(image.encoded, channels, dct_method="INTEGER_ACCURATE")

    pixels = tf.cond(image.format == "jpeg", jpeg, lambda: _lossless(image, channels))
    return tf.ensure_shape(pixels, [None, None, channels])


def plan_window(window: tf.Tensor, size: tuple[int, int]) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns how often each window can be halved and still cover `size`, and the windows so halved."""
    spare = tf.reduce_min(window[:, 2:] // size, 1, keepdims=True)
    halvings = tf.reduce_sum(tf.cast(spare >= _JPEG_RATIOS[1:], tf.int32), 1)
    return halvings, tf.bitwise.right_shift(window, halvings[:, None])


def window_pixels(
    encoded: tf.Tensor, halvings: tf.Tensor, scaled_window: tf.Tensor, channels: int
) -> tf.Tensor:
    """Decodes only a part of a JPEG, shrunk inside the decoder. Not exact, so for training only."""

    def at(ratio: int) -> tf.Tensor:
        return tf.io.decode_and_crop_jpeg(
            encoded, scaled_window, channels, ratio=ratio, fancy_upscaling=False, dct_method="INTEGER_FAST"
        )

    branches = [lambda ratio=ratio: at(ratio) for ratio in _JPEG_RATIOS]
    return tf.ensure_shape(tf.switch_case(halvings, branches), [None, None, channels])


def _lossless(image: Fields, channels: int) -> tf.Tensor:
    def raw() -> tf.Tensor:
        pixels = tf.io.decode_raw(image.encoded, tf.uint8)
        pixels = tf.reshape(pixels, [image.height, image.width, image.channels])
        return tf.broadcast_to(pixels, [image.height, image.width, channels])

    return tf.cond(image.format == "raw", raw, lambda: tf.io.decode_png(image.encoded, channels))


def stored_order(data: DataSet, split: str) -> tf.data.Dataset:
    """Yields every serialised record once."""
    records = tf.data.TFRecordDataset([str(path) for path in data.shard_paths(split)])
    # A shard cut between two records would otherwise just end early.
    return records.apply(tf.data.experimental.assert_cardinality(data.manifest.splits[split].num_examples))


def stored_bytes(data: DataSet, split: str) -> int:
    return sum(shard.num_bytes for shard in data.manifest.splits[split].shards)


@contextlib.contextmanager
def naming_damage(data: DataSet) -> Iterator[None]:
    """Turns TensorFlow's read errors, which name nothing, into one that names the shard or the image."""
    errors = tf.errors
    try:
        yield
    except (errors.DataLossError, errors.NotFoundError, errors.FailedPreconditionError) as error:
        data.verify()
        if isinstance(error, errors.DataLossError):
            raise InputError(f"A shard in {data.folder} could not be read. Check the disk.") from error
        raise
    except (errors.InvalidArgumentError, errors.OutOfRangeError) as error:
        if re.search("IteratorGetNext|MultiDeviceIterator|DatasetToSingleElement", error.message):
            data.verify()
            if re.search("(?i)decode|jpeg|png", error.message):
                _require_decodable(data)
        raise


def _require_decodable(data: DataSet) -> None:
    @tuning.builds_pipeline
    def decoded(position: tf.Tensor, record: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return position, exact_pixels(parse(record, data), data.manifest.channels)[:1, :1]

    faulty = []
    for split, entry in data.manifest.splits.items():
        images = stored_order(data, split).enumerate().map(decoded, cores()).ignore_errors()
        good = [position for position, _ in tuning.finished(images, 1).as_numpy_iterator()]
        records = data.read_records(split, np.setdiff1d(np.arange(entry.num_examples), good).astype(int))
        faulty += [f"\n  {record.filename}" for record in records]
    if faulty:
        raise InputError(
            f"TensorFlow cannot decode {len(faulty):,} image(s) of {data.folder}:{''.join(faulty)}\n"
            "Save them again, or list them in a file for --exclude, and use a new --run_dir."
        )


def load_pixels(
    data: DataSet, split: str, prepare: Callable[[tf.Tensor], tf.Tensor], *, mirrored_too: bool
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns all prepared images and labels of a split whose records are raw and of one shape.

    With `mirrored_too`, a mirrored copy of every image follows the originals.
    """
    shape = data.manifest.raw_shape
    assert shape is not None
    images, labels = [], []
    with tf.device("CPU"):
        for records in tuning.finished(stored_order(data, split).batch(_LOAD_BATCH), 1):
            batch = parse(records, data)
            images.append(raw_pixels(batch.encoded, shape))
            labels.append(batch.label)
        images += [tf.reverse(batch, [2]) for batch in images if mirrored_too]
        return tf.concat(list(map(prepare, images)), 0), tf.concat(labels, 0)


def read_spans(data: DataSet, split: str, order: Order, *, in_memory: bool) -> tf.data.Dataset:
    """Yields each span of the order with its records' `Fields`."""
    spans = order.spans()
    if in_memory:
        held = tf.concat(list(tuning.finished(stored_order(data, split).batch(_LOAD_BATCH), 1)), 0)
        return spans.map(lambda span: (span, parse(tf.gather(held, span.indices), data)))
    longest = min(order.stride, order.steps_per_epoch) * order.worker_size

    def indices(span: Span) -> tf.data.Dataset:
        # An epoch's last span may be shorter. It is filled up, so that all are read in batches of one size.
        return tf.data.Dataset.from_tensor_slices(
            tf.pad(span.indices, [[0, longest - tf.size(span.indices)]])
        )

    batches = _by_offset(data, split, spans.flat_map(indices)).batch(longest, drop_remainder=True)
    return tf.data.Dataset.zip(spans, batches).map(
        lambda span, records: (span, parse(records[: tf.size(span.indices)], data))
    )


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

    readers = min(_MOST_READERS, _BYTES_IN_FLIGHT // typical_size)
    return indices.map(read, num_parallel_calls=max(8, cores(), readers))
