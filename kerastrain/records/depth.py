"""Samples of more than 8 bits, and the range of them that becomes black to white."""

import io
import sys
from collections.abc import Callable

import numpy as np
from PIL import Image

from kerastrain.config.data import FULL_RANGE, ConversionConfig

Range = tuple[int, int]
_USUAL_BITS = (8, 10, 12, 14, 16)
_SAMPLES_AT_ONCE = 1 << 22


class OtherRangeNeeded(Exception):
    """Conversion has met an image that its range does not suit, and must start again."""

    def __init__(self, pixel_range: Range) -> None:
        self.pixel_range = pixel_range


class RangeChoice:
    """The range that one conversion applies: the one given, or the least that holds every image so far."""

    def __init__(self, config: ConversionConfig, found: Range | None) -> None:
        """`found` is what an earlier attempt needed, or what converted shards were made with."""
        self._given = config.pixel_range or (FULL_RANGE if config.source.as_released else None)
        self._found, self.value = found, self._given or found or FULL_RANGE
        self._seen: Range | None = None

    def note(self, least: int, most: int) -> None:
        if self._seen:
            least, most = min(least, self._seen[0]), max(most, self._seen[1])
        self._seen = least, most
        needed = max(fitting_range(least, most), self._found or (0, 0))
        if not self._given and needed != self.value:
            raise OtherRangeNeeded(needed)

    def explain(self, note: Callable[[str, str], None], warn: Callable[[str], None]) -> None:
        if self._seen is None:
            return
        (low, high), (least, most) = self.value, self._seen
        note("16-bit images", f"{low} is black and {high} is white; --pixel_range changes that")
        if 0 < 4 * (most - least) < high - low:
            warn(
                f"The 16-bit images hold only {least} to {most}, which leaves them few grey levels. For full "
                f"contrast, pass --pixel_range={least},{most}."
            )


def fitting_range(least: int, most: int) -> Range:
    """The range of the smallest usual bit depth that holds these samples."""
    return next(((0, 2**bits - 1) for bits in _USUAL_BITS if least >= 0 and most < 2**bits), FULL_RANGE)


def narrowed(samples: np.ndarray, pixel_range: Range) -> np.ndarray:
    """Cuts the range into 256 equal steps. The export's decoder does the same."""
    low, high = pixel_range
    strips = np.array_split(samples, 1 + samples.size // _SAMPLES_AT_ONCE)
    steps = ((strip.astype(np.int32).clip(low, high) - low) * 256 // (high - low + 1) for strip in strips)
    return np.concatenate([strip.astype(np.uint8) for strip in steps])


def has_deep_colour(unloaded: Image.Image) -> bool:
    """Whether Pillow will keep only the high bytes, as it does where an image has several channels."""
    modes = [_raw_mode(tile.args) for tile in getattr(unloaded, "tile", ())]
    return unloaded.mode in ("RGB", "RGBA") and any(mode.endswith((";16B", ";16L", ";16N")) for mode in modes)


def narrowed_colour(high: Image.Image, content: bytes, pixel_range: Range) -> Image.Image:
    """Decodes the file again in the other byte order, which yields the bytes that `high` lacks."""
    low = Image.open(io.BytesIO(content), formats=["PNG", "TIFF"])
    low.tile = [tile._replace(args=_other_order(tile.args)) for tile in low.tile]
    grey = low.tile[0].args == "RGBA"
    lows = np.asarray(low)[..., 1:2] if grey else np.asarray(low)[..., :3]
    result = Image.fromarray(narrowed(np.asarray(high)[..., :3].astype(np.uint16) << 8 | lows, pixel_range))
    if high.has_transparency_data:
        result.putalpha(high.convert("RGBA").getchannel("A"))
    return result.convert("LA") if grey else result


def _raw_mode(arguments: object) -> str:
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def _other_order(arguments: tuple[object, ...] | str | None) -> tuple[object, ...] | str:
    mode = _raw_mode(arguments)
    order = sys.byteorder[0].upper() if mode.endswith("N") else mode[-1]
    # Grey with alpha has no other order, but its four bytes can be read as four channels.
    other = "RGBA" if mode == "LA;16B" else mode[:-1] + ("L" if order == "B" else "B")
    return (other, *arguments[1:]) if isinstance(arguments, tuple) else other
