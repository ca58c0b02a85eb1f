"""Samples of more than 8 bits, and the range of them that becomes black to white."""

import io
import math
import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from PIL import Image

from kerastrain.config.data import FULL_RANGE, ConversionConfig
from kerastrain.errors import InputError

Range = tuple[int, int]
_WHOLE_BITS = tuple((0, 2**bits - 1) for bits in (8, 10, 12, 14, 16))
_SAMPLES_AT_ONCE = 1 << 22
_SAMPLES_MEASURED = 1 << 14
_VISIBLE_LEVELS = 16  # With fewer of the 256 grey levels, a picture looks black or flat.


class Spread(NamedTuple):
    """Where one image's samples lie. All but a hundredth at each end lie from `low` to `high`."""

    least: int
    low: int
    high: int
    most: int
    is_dicom: bool = False  # Its values are in a unit, such as Hounsfield's, and fill no number of bits.


def spread_of(samples: np.ndarray) -> Spread:
    flat = samples.reshape(-1)
    # An odd step does not keep to a few columns of the usual widths.
    low, high = np.quantile(flat[:: flat.size // _SAMPLES_MEASURED | 1], (0.01, 0.99), method="nearest")
    return Spread(math.floor(flat.min()), math.floor(low), math.ceil(high), math.ceil(flat.max()))


class OtherRangeNeeded(Exception):
    """Conversion has met images that its range does not suit, and must start again."""

    def __init__(self, pixel_range: Range) -> None:
        self.pixel_range = pixel_range


class RangeChoice:
    """The one range that a conversion applies: the one given, or else one that holds every sample."""

    def __init__(self, config: ConversionConfig, found: Range | None) -> None:
        """`found` is what an earlier attempt needed, or what converted shards were made with."""
        self._given, self._found = config.pixel_range, found
        self.value = self._given or found or FULL_RANGE
        self._is_final = bool(self._given) or self.value not in _WHOLE_BITS
        self._least, self._most, self._has_dicom = sys.maxsize, -sys.maxsize, False
        self._bulk: list[Range] = []

    @property
    def count(self) -> int:
        """The number of images that went through the range."""
        return len(self._bulk)

    def note(self, spread: Spread) -> None:
        """Takes in one image, and asks at once for another number of bits if the images so far need it."""
        self._least, self._most = min(self._least, spread.least), max(self._most, spread.most)
        self._has_dicom |= spread.is_dicom
        self._bulk.append((spread.low, spread.high))
        if not self._is_final and not self._has_dicom:
            holding = (bits for bits in _WHOLE_BITS if self._least >= 0 and self._most <= bits[1])
            if (needed := max(next(holding, FULL_RANGE), self._found or (0, 0))) != self.value:
                raise OtherRangeNeeded(needed)

    def settle(self) -> None:
        """After the last image, asks for a closer range if one suits, or refuses images that none shows."""
        if self._given or self._least >= self._most:
            return
        if not self._is_final and (self._has_dicom or self._levels(self._least, self._most) < 64):
            # The full range says that none was chosen, and a DICOM is then shown by its own values.
            needed = self._least, self._most + ((self._least, self._most) == FULL_RANGE)
            if needed != self.value:
                raise OtherRangeNeeded(needed)
        # A few dark frames are as ordinary as dark photos.
        if len(faint := self._faint()) > max(1, self.count // 10):
            raise InputError(
                f"{self._describe(faint)} To keep every value instead, pass --pixel_range={self.value[0]},"
                f"{self.value[1]}."
            )

    def explain(self, note: Callable[[str, str], None], warn: Callable[[str], None]) -> None:
        if not self.count:
            return
        if self._has_dicom and self.value == FULL_RANGE:
            warn("With --pixel_range=0,65535, each DICOM with no window is stretched by its own values.")
            return
        note(
            "16-bit images",
            f"{self.value[0]} is black and {self.value[1]} is white; --pixel_range changes that",
        )
        if faint := self._faint():
            warn(self._describe(faint))

    def _levels(self, low: int, high: int) -> float:
        """Counts the grey levels from one sample to another."""
        low, high = max(low, self.value[0]), min(high, self.value[1])
        return (high - low) * 256 / (self.value[1] - self.value[0] + 1)

    def _faint(self) -> list[Range]:
        """Returns the bulk of the images that come out nearly black or flat. Blank ones do not count."""
        varied = [(low, high) for low, high in self._bulk if low < high]
        if varied and self._levels(*_around(self._bulk)) < _VISIBLE_LEVELS:
            return varied
        return [(low, high) for low, high in varied if self._levels(self.value[0], high) < _VISIBLE_LEVELS]

    def _describe(self, faint: list[Range]) -> str:
        low, high = _around(faint)
        return (
            f"{len(faint):,} of {self.count:,} 16-bit images come out nearly black or flat: they lie almost "
            f"wholly from {low} to {high}, while all the images run from {self._least} to {self._most}. "
            f"To show these, and clip what lies outside, pass --pixel_range={low},{high}."
        )


def _around(ranges: list[Range]) -> Range:
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def narrowed(samples: np.ndarray, pixel_range: Range) -> np.ndarray:
    """Cuts the range into 256 equal steps. The export's decoder does the same."""
    low, high = pixel_range
    exact = np.float64 if samples.itemsize > 2 else np.int32
    strips = np.array_split(samples, 1 + samples.size // _SAMPLES_AT_ONCE)
    steps = ((strip.astype(exact).clip(low, high) - low) * 256 // (high - low + 1) for strip in strips)
    return np.concatenate([strip.astype(np.uint8) for strip in steps])


def has_deep_colour(unloaded: Image.Image) -> bool:
    """Whether Pillow will keep only the high bytes, as it does where an image has several channels."""
    modes = [_raw_mode(tile.args) for tile in getattr(unloaded, "tile", ())]
    return unloaded.mode in ("RGB", "RGBA") and any(mode.endswith((";16B", ";16L", ";16N")) for mode in modes)


def colour_spread(high: Image.Image) -> Spread:
    """Returns the widest spread that the high bytes of a 16-bit colour image allow."""
    counts = np.reshape(high.histogram(), (-1, 256))[:3].sum(0)
    least, low, top, most = np.quantile(range(256), (0, 0.01, 0.99, 1), method="inverted_cdf", weights=counts)
    return Spread(int(least) << 8, int(low) << 8, int(top) << 8 | 255, int(most) << 8 | 255)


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
