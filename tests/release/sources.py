"""Seeded sources whose conversions by release 0.1.0 are recorded in `fixtures/v1_photos/expected.json`.

Never change what these functions write. Their images are stored as raw pixels or as the file's own bytes,
so the records do not depend on the version of an image library.
"""

import shutil
from pathlib import Path

import numpy as np
from PIL import Image

CLASSES = ("green", "red")


def pixels(index, side=10):
    """Noise whose strongest colour is that of class `index % 2`."""
    # NumPy keeps the raw bit stream the same between versions.
    noise = (np.random.PCG64(index).random_raw(side * side * 3) % 120).astype(np.uint8).reshape(side, side, 3)
    noise[..., 1 - index % 2] += 110
    return noise


def _save(path, index):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels(index)).save(path)


def archive():
    shutil.make_archive("photos", "zip", "photos")
    return "photos.zip", {"num_shards": 3, "split_seed": 7, "val_fraction": 0.3}


def split_folders():
    for index in range(44):
        _save(Path("splits", "test" if index < 4 else "train", CLASSES[index % 2], f"{index}.png"), index)
    Path("exclude.txt").write_text("train/red/5.png\n")
    return "splits", {"exclude": "exclude.txt"}


def table():
    rows = ["image,label,patient"]
    for index in range(40):
        _save(Path("table/images", f"{index}.png"), index % 36)  # The last four are copies.
        rows.append(f"images/{index}.png,{CLASSES[index % 2]},p{index // 4}")
    Path("table/labels.csv").write_text("\n".join(rows) + "\n")
    return "table/labels.csv", {"val_fraction": 0.25}


def arrays():
    labels = np.array([CLASSES[index % 2] for index in range(40)])
    np.savez("arrays.npz", images=np.stack([pixels(index) for index in range(40)]), labels=labels)
    return "arrays.npz", {}


# Each writes into the current folder, and returns the source and its conversion flags.
SOURCES = {write.__name__: write for write in (archive, split_folders, table, arrays)}
