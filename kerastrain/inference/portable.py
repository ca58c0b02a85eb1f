"""A traced function as plain values, so that it runs on every GPU and on other machines."""

import contextlib
import queue
import threading
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np
import tensorflow as tf
from tensorflow.core.framework.tensor_pb2 import TensorProto

from kerastrain.errors import InputError
from kerastrain.models.precision import on_cpu

# One call alone leaves a device idle in its small ops, and while its images are decoded.
CALLS_PER_DEVICE = 2
_TYPES = ("float32", "float16", "bfloat16", "float64", "int32", "int64", "uint32", "int8", "bool")

Arrays = dict[str, np.ndarray]


class _Graph(msgspec.Struct):
    definition: bytes
    input: str
    outputs: dict[str, str]
    captured: dict[str, bytes]  # a TensorProto for each further input


def calls_at_once() -> int:
    """The number of calls that keeps every device of this machine busy."""
    return CALLS_PER_DEVICE * len(tf.config.list_logical_devices("CPU" if on_cpu() else "GPU"))


class Portable:
    """Takes one tensor to named arrays. Each call runs on the first device that has room for it."""

    def __init__(self, source: tf.types.experimental.ConcreteFunction | bytes) -> None:
        self.device = "CPU" if on_cpu() else "GPU"
        self._source, self._lock = source, threading.Lock()
        self._copies: dict[int, Callable[[Any], Any]] = {}
        if not isinstance(source, bytes):
            self._copies[0] = lambda inputs: source(tf.convert_to_tensor(inputs, source.inputs[0].dtype))
        self._room: queue.PriorityQueue[int] = queue.PriorityQueue()
        for call in range(calls_at_once()):
            self._room.put(call // CALLS_PER_DEVICE)

    def __call__(self, inputs: Any) -> Arrays:
        number = self._room.get()
        try:
            with self._lock:
                if number not in self._copies:
                    self._copies[number] = _copy(self.to_bytes(), f"/device:{self.device}:{number}")
            return {name: np.asarray(values) for name, values in self._copies[number](inputs).items()}
        finally:
            self._room.put(number)

    def to_bytes(self) -> bytes:
        if isinstance(function := self._source, bytes):
            return function
        graph, (first, *others) = function.graph.as_graph_def(), function.inputs
        for node in graph.node:  # What must be on a CPU stays there, and the rest follows the copy.
            node.device = "/device:CPU:0" if node.device == "/device:CPU:*" else ""
        captured = {
            placeholder.name: tf.io.serialize_tensor(_value_of(held)).numpy()
            for placeholder, held in zip(others, function.captured_inputs, strict=True)
        }
        names = tf.nest.pack_sequence_as(function.structured_outputs, [out.name for out in function.outputs])
        return msgspec.msgpack.encode(_Graph(graph.SerializeToString(), first.name, dict(names), captured))

    def __reduce__(self) -> tuple[Any, ...]:
        return Portable, (self.to_bytes(),)


def _value_of(held: tf.Tensor) -> tf.Tensor:
    """A loaded function keeps only its variables' handles, which do not tell their types."""
    if held.dtype != tf.resource:
        return held
    for dtype in _TYPES:
        with contextlib.suppress(tf.errors.InvalidArgumentError):
            return tf.raw_ops.ReadVariableOp(resource=held, dtype=dtype)
    raise InputError("This network holds more than weights, so it cannot be copied. Use one device.")


def _copy(content: bytes, device: str) -> Callable[[Any], Arrays]:
    """Opens a graph in a session, where the names of its inner functions meet no others."""
    stored = msgspec.msgpack.decode(content, type=_Graph)
    definition = tf.compat.v1.GraphDef.FromString(stored.definition)
    fed = {name: tf.make_ndarray(TensorProto.FromString(proto)) for name, proto in stored.captured.items()}
    inputs = (node for node in definition.node if f"{node.name}:0" in fed)
    weights = {f"{node.name}:0" for node in inputs if node.attr["dtype"].type == tf.resource}
    with tf.Graph().as_default() as graph, tf.device(device):
        # Weights stay variables, since folding them as constants would change the last bits.
        with tf.name_scope("copied_weights"):
            first = {name: tf.compat.v1.placeholder(fed[name].dtype, fed[name].shape) for name in weights}
            handles = {name: tf.Variable(value).handle for name, value in first.items()}
        tf.graph_util.import_graph_def(definition, handles, name="")
        session, start = tf.compat.v1.Session(graph=graph), tf.compat.v1.global_variables_initializer()
    session.run(start, {value: fed.pop(name) for name, value in first.items()})
    dtype = graph.get_tensor_by_name(stored.input).dtype.as_numpy_dtype
    name, outputs = stored.input, stored.outputs
    return lambda inputs: session.run(outputs, fed | {name: np.asarray(inputs, dtype)})
