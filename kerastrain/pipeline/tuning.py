"""Speed settings that all the pipelines share."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import tensorflow as tf

from kerastrain.runtime import cores, memory_bytes

Builder = TypeVar("Builder", bound=Callable[..., Any])


def builds_pipeline(build: Builder) -> Builder:
    """Keeps a data set's constants off the GPU, and its stages from AutoGraph, which takes seconds."""

    @functools.wraps(build)
    def on_host(*arguments: Any, **options: Any) -> Any:
        with tf.device("CPU"):
            return build(*arguments, **options)

    return tf.autograph.experimental.do_not_convert(on_host)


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
