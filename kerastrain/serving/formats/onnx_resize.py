"""`fit_to_input` in ONNX's own operators. No converter knows TensorFlow's antialiased resizing."""

from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from kerastrain.config.pipeline import Preprocessing
from kerastrain.pipeline.preprocess import LUMA

_ROWS, _COLUMNS = 2, 3  # The image is resized as [N, C, H, W], which every runtime takes.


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
    """From uint8 `[N, H, W, 1 or 3]` to uint8 of the network's size and channels."""
    op, size = _Graph(), np.array(settings.size, np.int64)
    sides = op("Shape", pixels, start=1, end=3)
    x = op("Cast", op("Transpose", pixels, perm=[0, 3, 1, 2]), to=TensorProto.FLOAT)
    if settings.resize == "squash":
        x = _resize(op, x, op("Concat", op("Shape", x, end=2), size, axis=0), settings)
    elif settings.resize == "pad":
        scaled = _size_within(op, sides, size)
        x = _resize_axis(op, _resize_axis(op, x, scaled, _COLUMNS, settings), scaled, _ROWS, settings)
    else:
        cover = np.array([int(side / settings.crop_fraction) for side in settings.size], np.int64)
        candidates = op("Div", op("Mul", op("Unsqueeze", sides, [1]), cover), sides)
        scaled = op("ReduceMax", candidates, [1], keepdims=0)
        first = _half(op, op("Sub", scaled, size))
        for axis in (_COLUMNS, _ROWS):
            start, end = (op("Gather", edge, [axis - _ROWS]) for edge in (first, op("Add", first, size)))
            x = op("Slice", _resize_axis(op, x, scaled, axis, settings), start, end, [axis])
    x = op("Expand", x, [1, 3, 1, 1])  # Repeats grey, and fails on two or four channels.
    if settings.channels == 1:
        weights = np.reshape(LUMA, (3, 1, 1)).astype(np.float32) / 2**16
        x = _round(op, op("ReduceSum", op("Mul", x, weights), [1]))
    if settings.resize == "pad":
        fill = np.clip(np.round(np.multiply(settings.mean, 255)), 0, 255).astype(np.float32)[:, None, None]
        room = op("Sub", size, scaled)
        before = _half(op, room)
        pads = op("Concat", [0, 0], before, [0, 0], op("Sub", room, before), axis=0)
        x = op("Add", op("Pad", op("Sub", x, fill), pads), fill)
    op("Cast", op("Transpose", x, perm=[0, 2, 3, 1]), to=TensorProto.UINT8, output=fitted)
    return op.nodes


def _size_within(op: _Graph, sides: str, size: np.ndarray) -> str:
    sides = op("Cast", sides, to=TensorProto.DOUBLE)
    scale = op("ReduceMin", op("Div", size.astype(np.float64), sides))
    return op("Max", op("Cast", op("Round", op("Mul", sides, scale)), to=TensorProto.INT64), 1)


def _resize_axis(op: _Graph, x: str, scaled: str, axis: int, settings: Preprocessing) -> str:
    wanted = op("Concat", [0, 0], scaled, axis=0)
    return _resize(op, x, op("Where", np.arange(4) == axis, wanted, op("Shape", x)), settings)


def _resize(op: _Graph, x: str, shape: str, settings: Preprocessing) -> str:
    """Resizes to `shape` and rounds to grey levels. The attributes give Pillow's filters."""
    mode = {"bilinear": "linear", "bicubic": "cubic"}[settings.interpolation]
    resized = op("Resize", x, "", "", shape, mode=mode, antialias=1, cubic_coeff_a=-0.5, exclude_outside=1)
    return op("Clip", _round(op, resized), np.float32(0), np.float32(255))


def _round(op: _Graph, x: str) -> str:
    return op("Floor", op("Add", x, np.float32(0.5)))


def _half(op: _Graph, whole: str) -> str:
    """Halves whole numbers, and rounds a tie to even as `tf.round` does."""
    half = op("Div", op("Cast", whole, to=TensorProto.FLOAT), np.float32(2))
    return op("Cast", op("Round", half), to=TensorProto.INT64)
