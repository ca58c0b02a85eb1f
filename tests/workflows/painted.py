"""Pictures whose labels can be read off their colours, with a table for each task."""

import numpy as np
from PIL import Image

TABLES = {"multi_label": "tags.csv", "regression": "values.csv"}
TAGS = ("red", "green", "<b>blue")


def paint(folder, count=120):
    """A tag is a bright channel, and the values are two channels' brightness in odd units. Some are blank."""
    random = np.random.default_rng(0)
    tags, values = [f"file,{','.join(TAGS)},split"], ["file,grams,km,split"]
    (folder / "images").mkdir(parents=True)
    for number in range(count):
        present = random.random(3) < (0.5, 0.4, 0.25)
        levels = 130 * present + random.uniform(0, 50, 3)
        pixels = (levels + random.integers(0, 70, (12, 12, 3))).astype(np.uint8)
        Image.fromarray(pixels).save(folder / f"images/{number}.png")
        split, gap = ("train", "train", "train", "train", "validation", "test")[number % 6], number % 7 == 0
        marks = [*map(str, present[:2].astype(int)), "" if gap else str(int(present[2]))]
        tags.append(f"images/{number}.png,{','.join(marks)},{split}")
        distance = "" if gap else f"{-levels[1] / 1e4:.6f}"
        values.append(f"images/{number}.png,{5000 + 10 * levels[0]:.1f},{distance},{split}")
    for name, lines in zip(TABLES.values(), (tags, values), strict=True):
        (folder / name).write_text("\n".join(lines) + "\n")
    return folder
