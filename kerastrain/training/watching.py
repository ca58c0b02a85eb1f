"""Debugging from inside the graph: prints layers' outputs, and finds the first that is not finite."""

import contextlib
import re
import sys
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from kerastrain.config.training import DebugConfig
from kerastrain.errors import InputError, KerastrainError, suggest
from kerastrain.models.graph import rewrite

_FAILED = re.compile(r"not finite in <<(.*?)>> : Tensor had (.*?) values")


class _Watch(keras.layers.Layer):
    """Prints or checks a layer's output, and passes it on only afterwards."""

    def __init__(self, watched: str, *, check: bool, show: bool) -> None:
        super().__init__(autocast=False, dtype="float32")
        self.watched, self.check, self.show = watched, check, show

    def call(self, values: tf.Tensor) -> tf.Tensor:
        if self.show:
            tf.print(f"{self.watched}:", tf.shape(values), values, output_stream=sys.stderr)
        if self.check and values.dtype.is_floating:
            # The op's gradient would check too, and stop at overflows that loss scaling is there to absorb.
            checked = tf.debugging.check_numerics(values, f"not finite in <<{self.watched}>>")
            with tf.control_dependencies([checked]):
                return tf.identity(values)
        return values

    def compute_output_spec(self, values: keras.KerasTensor) -> keras.KerasTensor:
        return keras.KerasTensor(values.shape, values.dtype)


def watched(network: keras.Model, config: DebugConfig) -> keras.Model:
    """Returns a network of the same layers and weights, with the checks and prints that `config` asks for."""
    if not (config.check_numerics or config.print_tensors):
        return network
    seen: list[str] = []

    def call(layer: Any, *arguments: Any, **options: Any) -> Any:
        outputs = (rewrite(layer, call) if getattr(layer, "inputs", None) else layer)(*arguments, **options)
        seen.append(layer.name)
        show = layer.name in config.print_tensors
        if not (show or config.check_numerics):
            return outputs
        return keras.tree.map_structure(_Watch(layer.name, check=config.check_numerics, show=show), outputs)

    if not getattr(network, "inputs", None):
        raise InputError(
            "--check_numerics and --print_tensors need a functional or Sequential network. For a subclassed "
            "one, use --eager."
        )
    twin = rewrite(network, call)
    for name in config.print_tensors:
        if name not in seen:
            hint = suggest(name, seen) or f" The first and last are {seen[0]} and {seen[-1]}."
            raise InputError(f"--print_tensors: the network has no layer {name!r}.{hint}")
    return twin


@contextlib.contextmanager
def naming_the_layer() -> Iterator[None]:
    try:
        yield
    except tf.errors.InvalidArgumentError as error:
        if found := _FAILED.search(error.message):
            raise KerastrainError(
                f"Layer {found[1]} is the first whose output is not finite: it has {found[2]} values. "
                "Lower --learning_rate, or use --precision=float32 if it overflows float16."
            ) from error
        raise
