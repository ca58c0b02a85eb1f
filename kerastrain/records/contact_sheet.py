"""A grid of captioned images, as one PNG."""

import contextlib
import io
import math
from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

from kerastrain.text import printable

TILE = 128
_GAP, _CAPTION = 6, 18


def tile(image: Image.Image) -> Image.Image:
    """Fits an image into a tile. Small ones are enlarged without smoothing, so that their pixels show."""
    scale = TILE / max(image.size)
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    return image.resize(size, Image.Resampling.NEAREST if scale >= 2 else Image.Resampling.LANCZOS)


def contact_sheet(rows: Sequence[Sequence[tuple[Image.Image, str]]]) -> bytes:
    step_x, step_y = TILE + _GAP, TILE + _CAPTION + _GAP
    sheet = Image.new(
        "RGB", (max(map(len, rows)) * step_x + _GAP, len(rows) * step_y + _GAP), (238, 238, 238)
    )
    draw = ImageDraw.Draw(sheet)
    font = _font()
    for row, entries in enumerate(rows):
        for column, (image, caption) in enumerate(entries):
            left, top, fitted = _GAP + column * step_x, _GAP + row * step_y, tile(image)
            sheet.paste(fitted, (left + (TILE - fitted.width) // 2, top + (TILE - fitted.height) // 2))
            text = " ".join(printable(caption).split())[:60]
            while draw.textlength(text, font) > TILE:
                text = text[:-2] + "…"
            draw.text((left + TILE // 2, top + TILE + 3), text, "black", font, anchor="ma")
    file = io.BytesIO()
    sheet.save(file, "PNG")
    return file.getvalue()


def _font() -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Pillow's own font has no accents and no other scripts, so one of the system's comes first."""
    for name in ("DejaVuSans.ttf", "Arial Unicode.ttf", "arial.ttf"):
        with contextlib.suppress(OSError):
            return ImageFont.truetype(name, 11)
    return ImageFont.load_default(11)


def in_rows(entries: Sequence[tuple[Image.Image, str]]) -> list[Sequence[tuple[Image.Image, str]]]:
    columns = math.ceil(math.sqrt(len(entries)))
    return [entries[start : start + columns] for start in range(0, len(entries), columns)]
