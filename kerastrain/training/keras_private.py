"""The one use of a private Keras name. tests/training/test_step.py fails if it moves."""

import keras


def skip_second_sum(optimizer: keras.optimizers.Optimizer) -> None:
    """The step has already summed the gradients across replicas, to check and clip the total.

    Keras has no public way to say so, and would send them over the wire and add them up again.
    """
    if not hasattr(optimizer, "_all_reduce_sum_gradients"):
        raise RuntimeError(
            "This Keras sums gradients in a way that kerastrain does not know. Use Keras 3.16."
        )
    optimizer._all_reduce_sum_gradients = list
