"""Where 16-bit arithmetic runs in hardware, and where float32 must stand in for it."""

import tensorflow as tf

from kerastrain.models.hardware import cpu_has_bfloat16


def widen(values: tf.Tensor) -> tf.Tensor:
    """Casts 16-bit values to float32 where the hardware would only emulate their arithmetic, slowly.

    The caller rounds its result back to 16 bits, so overflow gives inf both forwards and backwards,
    as it does on a GPU, whose 16-bit kernels also sum in float32.
    """
    values = tf.convert_to_tensor(values)
    if values.dtype not in (tf.float16, tf.bfloat16) or not on_cpu():
        return values
    if values.dtype == tf.bfloat16 and cpu_has_bfloat16():
        return values
    return tf.cast(values, tf.float32)


def widen_for_sum(values: tf.Tensor) -> tf.Tensor:
    """Casts 16-bit values to float32 on every CPU, for an op whose CPU kernel may sum in 16 bits."""
    values = tf.convert_to_tensor(values)
    return tf.cast(values, tf.float32) if values.dtype in (tf.float16, tf.bfloat16) and on_cpu() else values


def on_cpu() -> bool:
    return not tf.config.get_visible_devices("GPU")
