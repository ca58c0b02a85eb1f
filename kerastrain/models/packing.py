"""Patch tokens as small integers. Each image's channels have their own scales, since a few are far larger."""

import numpy as np


def pack(patches: np.ndarray, codes: type[np.unsignedinteger]) -> np.ndarray:
    """Takes `[N, rows, columns, width]` to N records."""
    low = patches.min((1, 2), keepdims=True)
    step = np.maximum(patches.max((1, 2), keepdims=True) - low, 1e-12) / np.iinfo(codes).max
    scales = [(name, "<f4", low.shape[1:]) for name in ("low", "step")]
    records = np.empty(len(patches), [*scales, ("codes", codes, patches.shape[1:])])
    records["low"], records["step"], records["codes"] = low, step, np.rint((patches - low) / step)
    return records


def unpack(records: np.ndarray) -> np.ndarray:
    """Takes N records to float32 `[N, rows, columns, width]`."""
    patches = records["codes"] * records["step"]
    patches += records["low"]
    return patches
