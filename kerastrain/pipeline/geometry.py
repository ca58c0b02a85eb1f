"""Where an image's pixels go in the network's input, in arithmetic that any array library can do.

Resizing in TensorFlow, in NumPy and inside an ONNX file all follow it. It imports no TensorFlow.
"""

from typing import Any

import numpy as np

from kerastrain.config.pipeline import Preprocessing

# ITU-R 601 luma in 16-bit fixed point, which is how Pillow converts to grey.
LUMA = (19595, 38470, 7471)


def placement(sides: Any, settings: Preprocessing, library: Any = np) -> tuple[Any, Any]:
    """Takes an image's int64 `[height, width]` to its resized pair, and the point at the input's top left.

    That point is negative where the image is padded. `library` has `maximum` and `minimum` for the pairs.
    """
    size = np.array(settings.size, np.int64)
    if settings.resize == "squash":
        return size, 0 * size
    if settings.resize == "pad":
        beside_a_full_side = _nearest_quotient(sides * size[::-1], sides[::-1])
        scaled = library.maximum(library.minimum(beside_a_full_side, size), 1)
        return scaled, -margin(size - scaled)
    cover = size_to_cover(settings)
    scaled = library.maximum(sides * cover[::-1] // sides[::-1], cover)
    return scaled, margin(scaled - size)


def size_to_cover(settings: Preprocessing) -> np.ndarray:
    """Returns the height and width of which the input is the centre. Only --resize=crop cuts any away."""
    return np.divide(settings.size, settings.crop_fraction if settings.resize == "crop" else 1).astype(
        np.int64
    )


def margin(room: Any) -> Any:
    """Returns how much of the spare rows or columns lies before what is centred."""
    return _nearest_quotient(room, 2)


def filter_weights(distances: Any, interpolation: str, library: Any = np) -> Any:
    """Returns the triangle filter, or Keys's with a = -0.5 as in Pillow, at distances of 0 or more."""
    if interpolation == "bilinear":
        return library.maximum(1.0 - distances, 0.0)
    # Each of the two pieces is 0 at the end of its range.
    near, far = library.minimum(distances, 1.0), library.minimum(library.maximum(distances, 1.0), 2.0)
    return ((near * 1.5 - 2.5) * near * near + 1.0) + (((far * -0.5 + 2.5) * far - 4.0) * far + 2.0)


def border_colour(settings: Preprocessing) -> np.ndarray:
    """Returns the float32 levels of padding: the mean colour, which normalises to 0."""
    return np.clip(np.round(np.multiply(settings.mean, 255)), 0, 255).astype(np.float32)


def scale_and_shift(settings: Preprocessing) -> tuple[np.ndarray, np.ndarray]:
    """Returns what normalises pixels on 0..255, as `pixels * scale - shift`."""
    scale = np.array([1 / (255 * std) for std in settings.std], np.float32)
    return scale, np.divide(settings.mean, settings.std, dtype=np.float32)


def _nearest_quotient(dividend: Any, divisor: Any) -> Any:
    """Divides whole numbers that are not negative, and rounds a tie to even."""
    raised, twice = dividend * 2 + divisor, divisor * 2
    up, down = raised // twice, (raised - 1) // twice
    return up - (up - down) * (up % 2)
