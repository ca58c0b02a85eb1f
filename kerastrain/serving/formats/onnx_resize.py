"""`fit_to_input` as two matrix products, which every ONNX runtime computes alike.

`Resize` will not do: some runtimes refuse its antialiasing, and others pass over it in silence. Sizes and
distances are whole numbers here, so a runtime that lowers the precision of floats moves no pixel.
"""

from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from kerastrain.config.pipeline import Preprocessing
from kerastrain.pipeline.preprocess import LUMA


class _Graph:
    """Collects nodes. An input is a tensor's name, or the value of a constant."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []

    def __call__(self, operator: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        names = [
            x if isinstance(x, str) else self("Constant", value=numpy_helper.from_array(np.asarray(x)))
            for x in inputs
        ]
        name = f"resize/{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output or name], name, **attributes))
        return output or name


def resizing_nodes(pixels: str, fitted: str, settings: Preprocessing) -> list[NodeProto]:
    """Takes uint8 `[N, H, W, 1 or 3]` to uint8 of the network's size and channels."""
    op = _Graph()
    sides = op("Slice", op("Shape", pixels), [1], [3])
    scaled, first = _placement(op, sides, settings)
    (down, inside_rows), (across, inside_columns) = (
        _weights(op, axis, (sides, scaled, first), settings) for axis in (0, 1)
    )
    x = op("Transpose", op("Cast", pixels, to=TensorProto.FLOAT), perm=[0, 3, 1, 2])
    x = op("MatMul", x, op("Transpose", across))
    # Evaluation rounds between the two passes as Pillow does, except where it squashes.
    x = _grey_levels(op, op("MatMul", down, x if settings.resize == "squash" else _grey_levels(op, x)))
    x = op("Expand", x, [1, 3, 1, 1])  # Repeats grey, and fails on two or four channels.
    if settings.channels == 1:
        luma = np.reshape(LUMA, (3, 1, 1)).astype(np.float32) / 2**16
        x = _grey_levels(op, op("ReduceSum", op("Mul", x, luma), [1]))
    if settings.resize == "pad":
        fill = np.clip(np.round(np.multiply(settings.mean, 255)), 0, 255).astype(np.float32)[:, None, None]
        x = op("Where", op("And", inside_rows, op("Transpose", inside_columns)), x, fill)
    op("Cast", op("Transpose", x, perm=[0, 2, 3, 1]), to=TensorProto.UINT8, output=fitted)
    return op.nodes


def _placement(op: _Graph, sides: str, settings: Preprocessing) -> tuple[Any, Any]:
    """Returns the resized image's height and width, and its row and column at the input's top left."""
    size = np.array(settings.size, np.int64)
    if settings.resize == "squash":
        return size, 0 * size
    column = op("Unsqueeze", sides, [1])
    if settings.resize == "pad":
        candidates = _nearest_quotient(op, op("Mul", column, size), sides)
        scaled = op("Max", op("ReduceMin", candidates, [1], keepdims=0), 1)
        return scaled, op("Neg", _nearest_quotient(op, op("Sub", size, scaled), 2))
    cover = np.array([int(side / settings.crop_fraction) for side in settings.size], np.int64)
    scaled = op("ReduceMax", op("Div", op("Mul", column, cover), sides), [1], keepdims=0)
    return scaled, _nearest_quotient(op, op("Sub", scaled, size), 2)


def _weights(op: _Graph, axis: int, geometry: tuple[Any, ...], settings: Preprocessing) -> tuple[str, str]:
    """Returns the `[size, side]` matrix that resizes one axis, and which of its rows lie within the image."""
    side, scaled, first = (op("Gather", pair, axis) for pair in geometry)
    lines = op("Add", np.arange(settings.size[axis], dtype=np.int64)[:, None], first)
    # Each pixel's centre, in units of which the image has 2 * side * scaled.
    sources = op("Mul", op("Range", 1, op("Mul", side, 2), 2), scaled)
    targets = op("Mul", op("Add", op("Mul", lines, 2), 1), side)
    gaps = op("Cast", op("Abs", op("Sub", sources, targets)), to=TensorProto.FLOAT)
    # The filter is as wide as the larger of the two kinds of pixel, which is what antialiases.
    distances = op("Div", gaps, op("Cast", op("Mul", op("Max", side, scaled), 2), to=TensorProto.FLOAT))
    weights = _FILTERS[settings.interpolation](op, distances)
    totals = op("Max", op("ReduceSum", weights, [1]), np.float32(1e-3))
    return op("Div", weights, totals), op("And", op("Greater", lines, -1), op("Less", lines, scaled))


def _triangle(op: _Graph, distances: str) -> str:
    return op("Max", op("Sub", np.float32(1), distances), np.float32(0))


def _cubic(op: _Graph, distances: str) -> str:
    """Keys's filter with a = -0.5, which is Pillow's. Each of its two pieces is 0 from its outer end on."""
    near, far = op("Min", distances, np.float32(1)), op("Clip", distances, np.float32(1), np.float32(2))
    return op("Add", _polynomial(op, near, 1.5, -2.5, 0, 1), _polynomial(op, far, -0.5, 2.5, -4, 2))


_FILTERS = {"bilinear": _triangle, "bicubic": _cubic}


def _polynomial(op: _Graph, x: str, *coefficients: float) -> str:
    value: Any = np.float32(coefficients[0])
    for coefficient in coefficients[1:]:
        value = op("Add", op("Mul", value, x), np.float32(coefficient))
    return value


def _grey_levels(op: _Graph, x: str) -> str:
    return op("Clip", op("Floor", op("Add", x, np.float32(0.5))), np.float32(0), np.float32(255))


def _nearest_quotient(op: _Graph, dividend: str, divisor: str | int) -> str:
    """Divides whole numbers that are not negative, and rounds a tie to even as `tf.round` does."""
    twice, raised = op("Mul", divisor, 2), op("Add", op("Mul", dividend, 2), divisor)
    is_tie_at_odd = op("Equal", op("Mod", raised, op("Mul", twice, 2)), twice)
    return op("Sub", op("Div", raised, twice), op("Cast", is_tie_at_odd, to=TensorProto.INT64))
