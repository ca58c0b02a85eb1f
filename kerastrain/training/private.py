"""Every use of a private name of Keras or TensorFlow. tests/training/test_step.py fails if one moves."""

import contextlib
from collections.abc import Iterator

import keras
import tensorflow as tf
from tensorflow.python.framework import config


def ops_are_deterministic() -> bool:
    return config.is_op_determinism_enabled()


@contextlib.contextmanager
def deterministic_ops(wanted: bool) -> Iterator[None]:
    """Allows only deterministic kernels for a while, if `wanted`.

    TensorFlow's public switch only turns on, and would change the bits of every later run in the process.
    """
    if not wanted or ops_are_deterministic():
        yield
        return
    config.enable_op_determinism()
    try:
        yield
    finally:
        config.disable_op_determinism()


def index_of(variable: tf.Variable, optimizer: keras.optimizers.Optimizer) -> int:
    """The variable's place among those that the optimizer was built for, as Keras's own optimizers ask it."""
    return optimizer._get_variable_index(variable)


def skip_second_sum(optimizer: keras.optimizers.Optimizer) -> None:
    """Stops Keras from summing gradients across replicas, which the step has done to check and clip them.

    Keras has no public switch for this, and would send them over the wire and add them up again.
    """
    if not hasattr(optimizer, "_all_reduce_sum_gradients"):
        raise RuntimeError(
            "This Keras sums gradients in a way that kerastrain does not know. Use Keras 3.16."
        )
    optimizer._all_reduce_sum_gradients = list


def update_each_copy_alone(optimizer: keras.optimizers.Optimizer) -> None:
    """Lets each replica write its own copy of the update count and the rate; all compute the same values.

    Keras would broadcast the first replica's, which cannot be done inside XLA.
    """
    for variable in optimizer.variables:
        variable.value._aggregation = tf.VariableAggregation.NONE
