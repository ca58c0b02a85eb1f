"""`fit_to_input` as two matrix products, which every ONNX runtime computes alike.

`Resize` will not do: some runtimes refuse its antialiasing, and others pass over it in silence. Sizes and
distances are whole numbers here, so a runtime that lowers the precision of floats moves no pixel.
"""

import functools
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from kerastrain.config.pipeline import Preprocessing
from kerastrain.pipeline.geometry import LUMA, border_colour, filter_weights, placement


class _Graph:
    """Collects nodes. An input is a `_Tensor`, or the value of a constant."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.maximum, self.minimum = functools.partial(self, "Max"), functools.partial(self, "Min")

    def __call__(self, operator: str, *inputs: Any, output: str = "", **attributes: Any) -> Any:
        names = [(x if isinstance(x, _Tensor) else self._constant(x)).name for x in inputs]
        name = f"resize/{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output or name], name, **attributes))
        return _Tensor(self, output or name)

    def _constant(self, value: Any) -> Any:
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        return self("Constant", value=numpy_helper.from_array(array))


def _operator(name: str) -> Any:
    return lambda tensor, *others: tensor.graph(name, tensor, *others)


class _Tensor:
    """A node's output, on which arithmetic adds nodes. Only a pair can be indexed."""

    __array_ufunc__ = None  # NumPy then leaves `array - tensor` to this class.
    __add__, __sub__, __mul__, __neg__ = map(_operator, ("Add", "Sub", "Mul", "Neg"))
    __truediv__, __floordiv__, __mod__ = map(_operator, ("Div", "Div", "Mod"))

    def __init__(self, graph: _Graph, name: str) -> None:
        self.graph, self.name = graph, name

    def __rsub__(self, other: Any) -> Any:
        return self.graph("Sub", other, self)

    def __getitem__(self, index: int | slice) -> Any:
        return self.graph("Gather", self, np.arange(2)[index])


def resizing_nodes(source: str, fitted: str, settings: Preprocessing) -> list[NodeProto]:
    """Takes uint8 `[N, H, W, 1 or 3]` to uint8 of the network's size and channels."""
    op = _Graph()
    pixels = _Tensor(op, source)
    sides = op("Slice", op("Shape", pixels), [1], [3])
    scaled, first = placement(sides, settings, op)
    (down, inside_rows), (across, inside_columns) = (
        _weights(op, sides[axis], scaled[axis], first[axis], settings.size[axis], settings.interpolation)
        for axis in (0, 1)
    )
    x = op("Transpose", op("Cast", pixels, to=TensorProto.FLOAT), perm=[0, 3, 1, 2])
    x = op("MatMul", x, op("Transpose", across))
    # Evaluation rounds between the two passes as Pillow does, except where it squashes.
    x = _grey_levels(op, op("MatMul", down, x if settings.resize == "squash" else _grey_levels(op, x)))
    x = op("Expand", x, [1, 3, 1, 1])  # Repeats grey, and fails on two or four channels.
    if settings.channels == 1:
        luma = np.reshape(LUMA, (3, 1, 1)).astype(np.float32) / 2**16
        x = _grey_levels(op, op("ReduceSum", x * luma, [1]))
    if settings.resize == "pad":
        inside = op("And", inside_rows, op("Transpose", inside_columns))
        x = op("Where", inside, x, border_colour(settings)[:, None, None])
    op("Cast", op("Transpose", x, perm=[0, 2, 3, 1]), to=TensorProto.UINT8, output=fitted)
    return op.nodes


def _weights(op: _Graph, side: Any, scaled: Any, first: Any, size: int, kernel: str) -> tuple[Any, Any]:
    """Returns the `[size, side]` matrix that resizes one axis, and which of its rows lie within the image."""
    lines = op("Add", np.arange(size, dtype=np.int64)[:, None], first)
    # Each pixel's centre, in units of which the image has 2 * side * scaled.
    sources, targets = op("Range", 1, side * 2, 2) * scaled, (lines * 2 + 1) * side
    gaps = op("Cast", op("Abs", sources - targets), to=TensorProto.FLOAT)
    # The filter is as wide as the larger of the two kinds of pixel, which is what antialiases.
    weights = filter_weights(
        gaps / op("Cast", op.maximum(side, scaled) * 2, to=TensorProto.FLOAT), kernel, op
    )
    totals = op.maximum(op("ReduceSum", weights, [1]), 1e-3)
    return weights / totals, op("And", op("Greater", lines, -1), op("Less", lines, scaled))


def _grey_levels(op: _Graph, x: Any) -> Any:
    return op("Clip", op("Floor", x + 0.5), 0.0, 255.0)
