"""Speed settings that all the pipelines share."""

import tensorflow as tf

from kerastrain.runtime import cores, memory_bytes

# Decorates a function that builds a data set. No stage needs AutoGraph, which takes seconds to rewrite them.
without_autograph = tf.autograph.experimental.do_not_convert


def cache_bytes(megabytes: int | None) -> int:
    """Returns the room for one split in memory. Loading it takes up to three times that for a moment."""
    return memory_bytes() // 8 if megabytes is None else megabytes * 2**20


def batch_workers() -> int:
    """Returns the threads for a stage that works on whole batches, where more would only cost memory."""
    return min(cores(), 8)


def finished(dataset: tf.data.Dataset, prefetch: int) -> tf.data.Dataset:
    """Adds prefetching and the options that every pipeline ends with."""
    options = tf.data.Options()
    # The autotuner sleeps in growing intervals, and dropping an iterator waits seconds for it to wake.
    options.autotune.enabled = False
    options.deterministic = True
    # Images are already spread over threads; splitting each op again only adds hand-overs.
    options.threading.max_intra_op_parallelism = 1
    return dataset.prefetch(prefetch).with_options(options)
