"""Stores an ONNX network's weights in 16 or 8 bits, and computes in 8 bits where that keeps the answers."""

import tempfile
from collections.abc import Iterable
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization

from kerastrain.serving.formats.model_file import INPUT
from kerastrain.serving.formats.onnx_graph import quietly

_LEAST_WEIGHTS = 1024  # Smaller tensors save nothing. LiteRT's converter has the same limit.


def to_float16(content: bytes) -> bytes:
    """Runtimes widen the weights as they load, and then compute in float32."""
    model = onnx.load_from_string(content)
    for weight in _large_weights(model).values():
        name, values = weight.name, numpy_helper.to_array(weight)
        if np.abs(values).max() <= np.finfo(np.float16).max:
            weight.CopyFrom(numpy_helper.from_array(values.astype(np.float16), f"{name}/float16"))
            model.graph.node.insert(0, helper.make_node("Cast", [weight.name], [name], to=TensorProto.FLOAT))
    return model.SerializeToString()


@quietly()
def to_int8(content: bytes, samples: Iterable[np.ndarray]) -> bytes:
    """`samples` are batches of pixels that set the activations' ranges."""
    model = onnx.load_from_string(content)
    weights = _large_weights(model)
    convolutions, products = (
        [node for node in model.graph.node if node.op_type == kind and node.input[1] in weights]
        for kind in ("Conv", "MatMul")
    )
    # One range for all channels ruins the activations of depthwise networks, and a lone convolution is a
    # transformer's first layer, which costs little.
    grouped = any(x.name == "group" and x.i > 1 for node in model.graph.node for x in node.attribute)
    if grouped or len(convolutions) == 1:
        _store_as_int8(model.graph, [weights[name] for name in {node.input[1]: 0 for node in convolutions}])
        convolutions = []
    # Weights of a full 8 bits overflow on CPUs without VNNI, which would then give other answers.
    options = {"per_channel": True, "reduce_range": True}
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "model.onnx")
        onnx.save(model, path)
        if convolutions:
            inputs = ({INPUT: pixels} for pixels in samples)
            others = [node for node in model.graph.node if node.op_type in ("Relu", "MaxPool")]
            quantization.quantize_static(
                path,
                path,
                SimpleNamespace(get_next=lambda: next(inputs, None)),
                nodes_to_quantize=[node.name for node in convolutions + others],
                activation_type=quantization.QuantType.QUInt8,
                **options,
            )
        if products:  # Their ranges are taken from each input as it comes.
            names = [node.name for node in products]
            quantization.quantize_dynamic(path, path, ["MatMul"], nodes_to_quantize=names, **options)
        return path.read_bytes()


def _large_weights(model: onnx.ModelProto) -> dict[str, TensorProto]:
    floats = (x for x in model.graph.initializer if x.data_type == TensorProto.FLOAT)
    return {x.name: x for x in floats if np.prod(x.dims) >= _LEAST_WEIGHTS}


def _store_as_int8(graph: onnx.GraphProto, kernels: list[TensorProto]) -> None:
    """Runtimes fold the cast and the product as they load, and then compute in float32."""
    for kernel in kernels:
        name, values = kernel.name, numpy_helper.to_array(kernel)
        scale = np.maximum(np.abs(values).max(tuple(range(1, values.ndim)), keepdims=True), 1e-30) / 127
        kernel.CopyFrom(numpy_helper.from_array(np.rint(values / scale).astype(np.int8), f"{name}/int8"))
        graph.initializer.append(numpy_helper.from_array(scale, f"{name}/scale"))
        graph.node.insert(0, helper.make_node("Mul", [f"{name}/steps", f"{name}/scale"], [name]))
        graph.node.insert(0, helper.make_node("Cast", [kernel.name], [f"{name}/steps"], to=TensorProto.FLOAT))
