"""`fit_to_input` for one image in NumPy, so that a prediction needs no TensorFlow.

Pillow would round some values the other way. This sums in float32 in TensorFlow's order, and so gives
evaluation's very pixels.
"""

import numpy as np

from kerastrain.config.pipeline import Preprocessing
from kerastrain.pipeline.geometry import LUMA, border_colour, filter_weights, placement

_RADIUS = {"bilinear": 1, "bicubic": 2}


def fit_in_numpy(pixels: np.ndarray, settings: Preprocessing) -> np.ndarray:
    """Brings uint8 `[H, W, 1 or 3]` to uint8 of the network's size and channels."""
    scaled, corner = placement(np.array(pixels.shape[:2]), settings)
    first, size = np.maximum(corner, 0), np.minimum(scaled, settings.size)

    def resized(image: np.ndarray, axis: int) -> np.ndarray:
        lines = np.arange(first[axis], first[axis] + size[axis])
        turned = _resized_rows(image.swapaxes(0, axis), scaled[axis], lines, settings.interpolation)
        return turned.swapaxes(0, axis)

    if settings.resize == "squash":
        image = _to_bytes(resized(resized(pixels, 0), 1))
    else:
        image = _to_bytes(resized(_to_bytes(resized(pixels, 1)), 0))
    if image.shape[2] > settings.channels:
        image = (image @ np.array(LUMA)[:, None] + 0x8000) // 0x10000
    fitted, start = np.full(settings.shape, border_colour(settings), np.uint8), first - corner
    fitted[start[0] : start[0] + size[0], start[1] : start[1] + size[1]] = image
    return fitted


def _resized_rows(image: np.ndarray, height: int, rows: np.ndarray, interpolation: str) -> np.ndarray:
    """Returns the `rows` that the image has once it is resized to `height`."""
    if height == len(image):
        return image[rows]
    step = 1 / (np.float32(height) / np.float32(len(image)))
    width = np.maximum(step, 1)  # A filter as wide as the new rows is what antialiases.
    reach = _RADIUS[interpolation] * width
    centres = (np.arange(len(rows), dtype=np.float32) + 0.5) * step + step * np.float32(rows[0])
    sources = np.ceil(centres - reach - 0.5) + np.arange(2 * reach + 1, dtype=np.float32)[:, None]
    weights = filter_weights(np.abs((sources + 0.5 - centres) * (1 / width)), interpolation)
    weights *= (sources >= 0) & (sources < len(image))
    weights *= 1 / weights.cumsum(0)[-1]
    image, total = np.ascontiguousarray(image), np.zeros((len(rows), *image.shape[1:]), np.float32)
    for source, weight in zip(sources.astype(int), weights, strict=True):
        total += image.take(source, 0, mode="clip") * weight[:, None, None]
    return total


def _to_bytes(image: np.ndarray) -> np.ndarray:
    return image if image.dtype == np.uint8 else np.clip(image + 0.5, 0, 255).astype(np.uint8)
