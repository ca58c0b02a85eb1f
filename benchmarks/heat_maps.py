"""Does a classifier's heat map find the defect?

python benchmarks/heat_maps.py FOLDER

FOLDER is a category of MVTec AD. A run with no flags learns the good training pictures against every
second defect. The peaks of the other defects' maps are then compared with their masks.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import kerastrain

PATCHES = 16  # to a side, for the default backbone


def main(folder: Path, scratch: Path) -> None:
    defects = sorted(path for path in folder.glob("test/*/*.*") if path.parent.name != "good")
    parts = {"data/good": folder.glob("train/good/*.*"), "data/bad": defects[::2], "new": defects[1::2]}
    for name, paths in parts.items():
        (scratch / name).mkdir(parents=True)
        for path in paths:
            shutil.copy(path, scratch / name / f"{path.parent.name}-{path.name}")
    kerastrain.train(scratch / "data", scratch / "run", export=False)
    kerastrain.predict(scratch / "new", run_dir=scratch / "run", explain=scratch / "maps")
    hits = []
    for path in defects[1::2]:
        (stored,) = (scratch / "maps").rglob(f"{path.parent.name}-{path.stem}*.npy")
        heat = np.load(stored)
        mask = Image.open(folder / "ground_truth" / path.parent.name / f"{path.stem}_mask.png")
        marked = np.argwhere(np.asarray(mask.convert("L").resize(heat.shape[::-1])) > 127)
        peak = np.unravel_index(heat.argmax(), heat.shape)
        hits.append(np.abs(marked - peak).max(1).min() <= len(heat) / PATCHES)
    print(f"The peak is within a patch of the mask for {sum(hits)} of {len(hits)} new defects.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1]), Path(temporary))
