"""Speed settings that all the pipelines share."""

import os

import tensorflow as tf

# Decorates a function that builds a data set. No stage needs AutoGraph, which takes seconds to rewrite them.
without_autograph = tf.autograph.experimental.do_not_convert


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def batch_workers() -> int:
    """For stages that hold a whole batch each, where more would only cost memory."""
    return min(cores(), 8)


def finished(dataset: tf.data.Dataset, prefetch: int) -> tf.data.Dataset:
    options = tf.data.Options()
    # The autotuner sleeps in growing intervals, and dropping an iterator waits seconds for it to wake.
    options.autotune.enabled = False
    options.deterministic = True
    # Images are already spread over threads; splitting each op again only adds hand-overs.
    options.threading.max_intra_op_parallelism = 1
    return dataset.prefetch(prefetch).with_options(options)
