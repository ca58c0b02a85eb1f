"""Unencoded pixels, of whatever type and layout they were saved in, to uint8 `[H, W, C]`."""

import math
from dataclasses import dataclass

import numpy as np

from kerastrain.errors import InputError

# Tried in order. Stored floats do not say which of these they mean, so all images are looked at first.
_RANGES = ((0.0, 1.0), (-0.5, 0.5), (-1.0, 1.0), (0.0, 255.0))
_SLACK = 1e-3


@dataclass
class ValueRange:
    """The least and greatest value seen, and the scale that they imply."""

    low: float = math.inf
    high: float = -math.inf

    def add(self, values: np.ndarray) -> None:
        finite = values[np.isfinite(values)]
        if finite.size:
            self.low, self.high = min(self.low, float(finite.min())), max(self.high, float(finite.max()))

    def to_bytes(self, values: np.ndarray, name: str) -> np.ndarray | InputError:
        """Raises when no scale fits the whole source; returns an error for one bad image."""
        if not np.isfinite(values).all():
            return InputError("its pixels hold NaN or infinity")
        if values.dtype.kind != "f":
            if self.low >= 0 and self.high < 1 << 16:
                return (values >> 8 if self.high > 255 else values).astype(np.uint8)
        else:
            for low, high in _RANGES:
                if low - _SLACK <= self.low and self.high <= high + _SLACK:
                    scaled = (values.astype(np.float32) - low) * (255 / (high - low))
                    return np.rint(scaled.clip(0, 255)).astype(np.uint8)
        raise InputError(
            f"The pixels in {name} run from {self.low:g} to {self.high:g}, which is no usual range. "
            "Save them as 0..255 or 0..1, without normalisation."
        )


def image_shape(stored: tuple[int, ...], given: tuple[int, ...]) -> tuple[int, ...] | None:
    """The shape to read one image in, or None when that cannot be told or `given` does not fit."""
    size = math.prod(stored)
    if given:
        channels = given[2] if len(given) == 3 else size // (given[0] * given[1])
        if not 1 <= channels <= 4 or given[0] * given[1] * channels != size:
            return None
        return stored if len(stored) == 3 else (given[0], given[1], channels)
    if len(stored) == 2:
        return (*stored, 1)
    if len(stored) == 3 and min(stored[0], stored[2]) <= 4:
        return stored
    return None


def channels_last(pixels: np.ndarray) -> np.ndarray:
    return pixels if pixels.shape[2] <= 4 else pixels.transpose(1, 2, 0)


def shape_advice(size: int) -> str:
    """Suggests a square shape. It is never assumed, since a wrong guess would scramble every picture."""
    for channels in (1, 3):
        side = math.isqrt(size // channels)
        if size and side * side * channels == size:
            return f"Give --image_shape=HEIGHT,WIDTH,CHANNELS, perhaps {side},{side},{channels}."
    return "Give --image_shape=HEIGHT,WIDTH,CHANNELS."
