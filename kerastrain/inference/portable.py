"""A traced function as plain values, so that it runs on every GPU and on other machines."""

import contextlib
import queue
import threading
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import tensorflow as tf

from kerastrain.errors import InputError
from kerastrain.models.precision import on_cpu
from kerastrain.runs.checkpoints import Checkpoint

# One call alone leaves a device idle in its small ops, and while its images are decoded.
CALLS_PER_DEVICE = 2
_TYPES = ("float32", "float16", "bfloat16", "float64", "int32", "int64", "uint32", "int8", "bool")

Outputs = dict[str, tf.Tensor]


def calls_at_once() -> int:
    """The number of calls that keeps every device of this machine busy."""
    return CALLS_PER_DEVICE * len(_devices())


class Portable:
    """Takes one tensor to named ones. Each call runs on the first device that has room for it."""

    def __init__(self, function: tf.types.experimental.ConcreteFunction) -> None:
        self._function, self._lock = function, threading.Lock()
        self.device = "CPU" if on_cpu() else "GPU"
        self._copies: dict[int, Callable[[Any], Outputs]] = {0: function}
        self._room: queue.PriorityQueue[int] = queue.PriorityQueue()
        for call in range(calls_at_once()):
            self._room.put(call // CALLS_PER_DEVICE)

    def __call__(self, inputs: Any) -> Outputs:
        number = self._room.get()
        try:
            with tf.device(_devices()[number] if number else None):
                with self._lock:
                    if number not in self._copies:
                        self._copies[number] = _rebuilt(_described(self._function))
                return self._copies[number](tf.convert_to_tensor(inputs, self._function.inputs[0].dtype))
        finally:
            self._room.put(number)

    def to_bytes(self) -> bytes:
        return _described(self._function).to_bytes()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        return cls(_rebuilt(Checkpoint.from_bytes(content)))

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_bytes, (self.to_bytes(),)


def _devices() -> list[str]:
    return [device.name for device in tf.config.list_logical_devices("CPU" if on_cpu() else "GPU")]


def _described(function: tf.types.experimental.ConcreteFunction) -> Checkpoint:
    """The graph, and the values that it captured. Weights stay variables, since folding them changes bits."""
    graph, (first, *others) = function.graph.as_graph_def(), function.inputs
    for node in graph.node:  # Only "any CPU" holds elsewhere.
        node.device = node.device if node.device == "/device:CPU:*" else ""
    arrays, captured = {"graph": np.frombuffer(graph.SerializeToString(), np.uint8)}, []
    for placeholder, held in zip(others, function.captured_inputs, strict=True):
        value = _value_of(held) if held.dtype == tf.resource else held
        arrays[placeholder.name] = np.frombuffer(tf.io.serialize_tensor(value).numpy(), np.uint8)
        captured.append((placeholder.name, value.dtype.name, value is not held))
    names = tf.nest.pack_sequence_as(function.structured_outputs, [out.name for out in function.outputs])
    taken = first.name, first.shape.as_list(), first.dtype.name
    return Checkpoint(arrays, {"input": taken, "captured": captured, "outputs": dict(names)})


def _value_of(variable: tf.Tensor) -> tf.Tensor:
    """Reads a variable by its handle, which is all that a loaded function keeps, and which names no type."""
    for dtype in _TYPES:
        with contextlib.suppress(tf.errors.InvalidArgumentError):
            return tf.raw_ops.ReadVariableOp(resource=variable, dtype=dtype)
    raise InputError("This network holds more than weights, so it cannot be copied. Use one device.")


def _rebuilt(described: Checkpoint) -> tf.types.experimental.ConcreteFunction:
    graph = tf.compat.v1.GraphDef.FromString(described.arrays["graph"].tobytes())
    (first, *spec), outputs, held = described.state["input"], described.state["outputs"], {}
    for name, dtype, is_variable in described.state["captured"]:
        value = tf.io.parse_tensor(described.arrays[name].tobytes(), dtype)
        held[name] = tf.Variable(value) if is_variable else value

    def call(inputs: tf.Tensor) -> Outputs:
        given = {name: tf.identity(getattr(value, "handle", value)) for name, value in held.items()}
        found = tf.graph_util.import_graph_def(graph, given | {first: inputs}, list(outputs.values()))
        return dict(zip(outputs, found, strict=True))

    return tf.function(call, autograph=False).get_concrete_function(tf.TensorSpec(*spec))
