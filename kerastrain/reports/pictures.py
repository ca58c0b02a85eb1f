"""Pictures that live inside a page, with enough pixels to be enlarged there."""

import base64
import io
import math
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from kerastrain.records.dataset import Record
from kerastrain.records.encoding import record_image

SIDE = 768
_LEAST_SIDE, _MOST_SIDE = 512, 1600
_PAGE_PIXELS = 40_000_000  # which keeps a page small enough to send and to open
_QUALITY = 80
# Up to this size every pixel matters, so it is kept exactly and drawn as a square.
_TINY_SIDE = 64


@dataclass(frozen=True)
class Picture:
    url: str
    tiny: bool
    heat_map: "Picture | None" = None


def side_for(count: int) -> int:
    """The longer side for each of a page's `count` pictures: the fewer, the more detail each keeps."""
    return min(max(math.isqrt(_PAGE_PIXELS // max(count, 1)), _LEAST_SIDE), _MOST_SIDE)


def of_pixels(pixels: np.ndarray) -> Picture:
    """From uint8 `[H, W, 1 or 3]`."""
    return of_image(Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels))


def of_record(record: Record, side: int = SIDE, heat_map: Image.Image | None = None) -> Picture:
    picture = of_image(record_image(record, side), side)
    return picture if heat_map is None else replace(picture, heat_map=of_image(heat_map, side))


def data_url(image: Image.Image, format: str) -> str:
    content = io.BytesIO()
    image.save(content, format, quality=_QUALITY, optimize=True)
    return f"data:image/{format};base64,{base64.b64encode(content.getvalue()).decode()}"


def of_image(image: Image.Image, side: int = SIDE) -> Picture:
    tiny = max(image.size) <= _TINY_SIDE
    image.thumbnail((side, side))
    image.info.clear()  # A photo's comments and profile should not travel with the report.
    return Picture(data_url(image, "png" if tiny else "jpeg"), tiny)
