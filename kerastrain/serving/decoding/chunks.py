"""Walks, inside the graph, the formats that are a row of named chunks: JPEG, PNG and WebP."""

from collections.abc import Callable

import tensorflow as tf

from kerastrain.serving.decoding.binary import byte_values, length, numbers, part

PAST_THE_END = 2**40
_START_OF_SCAN = 0xDA
# Bounds the time spent on a file made of empty chunks. A 160 MB PNG has about this many.
_MOST_CHUNKS = 20_000


def find_chunk(
    content: tf.Tensor,
    first: tf.Tensor,
    names: tf.Tensor,
    name_offset: tf.Tensor | int,
    chunk_size: Callable[[tf.Tensor], tf.Tensor],
) -> tf.Tensor:
    """Returns where the first chunk with one of the equally long `names` starts, or else the file's end.

    `chunk_size` gets a chunk's first 8 bytes.
    """
    end, name_length = length(content), tf.reduce_max(length(names))

    def is_other(start: tf.Tensor) -> tf.Tensor:
        return tf.reduce_all(tf.not_equal(part(content, start + name_offset, name_length), names))

    (start,) = tf.while_loop(
        lambda start: (start < end) & is_other(start),
        lambda start: [start + chunk_size(byte_values(content, start, 8))],
        [first],
        maximum_iterations=_MOST_CHUNKS,
    )
    return start


def jpeg_chunk_size(head: tf.Tensor) -> tf.Tensor:
    lead, marker, size = tf.unstack(numbers(head, [(0, 1), (1, 1), (2, 2)], big_endian=True))
    # No metadata follows the start of the scan. Fill and stray bytes are passed one at a time.
    size = tf.where(tf.equal(marker, _START_OF_SCAN), tf.constant(PAST_THE_END, tf.int64), size + 2)
    return tf.where(tf.equal(lead, 0xFF) & (marker % 0xFF > 0), size, 1)


def png_chunk_size(head: tf.Tensor) -> tf.Tensor:
    return tf.squeeze(numbers(head, [(0, 4)], big_endian=True)) + 12


def webp_chunk_size(head: tf.Tensor) -> tf.Tensor:
    size = tf.squeeze(numbers(head, [(4, 4)]))
    return size + size % 2 + 8
