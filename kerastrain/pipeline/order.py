"""Decides which examples each step takes, and the random numbers that augment them.

Both depend only on the seed, the epoch and the position in it, so a checkpoint stores just a count.
"""

import zlib
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import tensorflow as tf

_PER_COUNTER = 4  # Philox gives four numbers for each value of its counter.


@dataclass(frozen=True)
class Draws:
    """The randomness of `size` consecutive examples, from position `start`.

    Philox is addressed by position, so batch size and replica count do not change what an example gets.
    """

    seed: int
    epoch: tf.Tensor
    start: tf.Tensor
    size: tf.Tensor

    def uniform(self, purpose: str, count: int) -> tf.Tensor:
        """Returns float32 `[size, count]` on [0, 1). Each purpose has its own stream."""
        blocks = -(-count // _PER_COUNTER)
        counter = tf.stack([tf.cast(self.start, tf.int64) * blocks, tf.cast(self.epoch, tf.int64)])
        numbers = tf.raw_ops.StatelessRandomUniformV2(
            shape=tf.stack([tf.cast(self.size, tf.int32), blocks * _PER_COUNTER]),
            key=tf.constant([zlib.crc32(purpose.encode()) << 32 | self.seed], tf.uint64),
            counter=tf.bitcast(counter, tf.uint64),
            alg=tf.random.Algorithm.PHILOX.value,
        )
        return numbers[:, :count]


class Span(NamedTuple):
    """Consecutive positions of one epoch's order."""

    epoch: tf.Tensor
    start: tf.Tensor
    indices: tf.Tensor  # the examples at those positions


@dataclass(frozen=True)
class Share:
    """This process's part of every batch."""

    worker: int = 0
    workers: int = 1
    local_replicas: int = 1

    @classmethod
    def of(cls, context: tf.distribute.InputContext) -> "Share":
        workers = context.num_input_pipelines
        return cls(context.input_pipeline_id, workers, context.num_replicas_in_sync // workers)

    @property
    def replicas(self) -> int:
        return self.workers * self.local_replicas


@dataclass(frozen=True, kw_only=True)
class Order:
    """The shuffled order of a run's examples, cut into spans of whole steps."""

    num_examples: int
    step_size: int  # examples in one step, over all replicas
    seed: int
    first_step: int = 0
    share: Share = Share()
    most_steps: int = 1  # in one span; small images are cheaper in bulk
    fills_last_step: bool = False  # An epoch's remainder is then kept, and its first examples follow it.
    rows: np.ndarray | None = field(default=None, compare=False)  # the only examples to take, if not all

    @property
    def steps_per_epoch(self) -> int:
        """Counts an epoch's steps. If the remainder is dropped, each epoch drops different examples."""
        whole, remainder = divmod(self.num_examples if self.rows is None else len(self.rows), self.step_size)
        return whole + bool(remainder and self.fills_last_step)

    @property
    def worker_size(self) -> int:
        return self.step_size // self.share.workers

    @property
    def replica_size(self) -> int:
        return self.step_size // self.share.replicas

    @property
    def stride(self) -> int:
        """Steps in a full span. With several workers it is 1, since each one's parts are not adjacent."""
        return self.most_steps if self.share.workers == 1 else 1

    @property
    def early_steps(self) -> int:
        """Steps of the first span that lie before `first_step`, for the reader to skip.

        A resumed run keeps the spans' edges, because vectorised maths rounds by place in the array.
        """
        return self.first_step % self.steps_per_epoch % self.stride

    def draws(self, span: Span) -> Draws:
        return Draws(self.seed, span.epoch, span.start, tf.size(span.indices))

    def spans(self) -> tf.data.Dataset:
        """Yields this worker's spans without end, from the one that holds `first_step`."""
        share, size, stride = self.share, self.step_size, self.stride
        first_epoch, first_in_epoch = divmod(self.first_step - self.early_steps, self.steps_per_epoch)

        def of_epoch(epoch: tf.Tensor) -> tf.data.Dataset:
            key = tf.stack([tf.constant(self.seed, tf.int64), epoch])
            examples = tf.range(self.num_examples) if self.rows is None else tf.constant(self.rows, tf.int32)
            order = tf.random.experimental.stateless_shuffle(examples, key)
            if self.fills_last_step:
                order = tf.concat([order, order[:size]], 0)

            def span(step: tf.Tensor) -> Span:
                start = step * size + share.worker * self.worker_size
                length = tf.minimum(self.steps_per_epoch - step, stride) * self.worker_size
                return Span(epoch, start, order[start : start + length])

            first = tf.cast(epoch == first_epoch, tf.int64) * first_in_epoch
            return tf.data.Dataset.range(first, self.steps_per_epoch, stride).map(span)

        return tf.data.Dataset.counter(first_epoch).flat_map(of_epoch)
