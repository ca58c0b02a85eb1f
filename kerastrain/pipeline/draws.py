"""Random numbers that depend only on the seed, the epoch and an example's position in it."""

import zlib
from dataclasses import dataclass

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
        """float32 `[size, count]` on [0, 1). Each purpose has its own stream."""
        blocks = -(-count // _PER_COUNTER)
        counter = tf.stack([tf.cast(self.start, tf.int64) * blocks, tf.cast(self.epoch, tf.int64)])
        numbers = tf.raw_ops.StatelessRandomUniformV2(
            shape=tf.stack([tf.cast(self.size, tf.int32), blocks * _PER_COUNTER]),
            key=tf.constant([zlib.crc32(purpose.encode()) << 32 | self.seed], tf.uint64),
            counter=tf.bitcast(counter, tf.uint64),
            alg=tf.random.Algorithm.PHILOX.value,
        )
        return numbers[:, :count]
