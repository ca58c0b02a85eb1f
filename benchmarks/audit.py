"""Plants faults in a real data set, and counts how many `audit` finds.

python -m benchmarks.audit labels SOURCE
python -m benchmarks.audit images CLASS_FOLDERS FOLDER_OF_OTHER_PHOTOS
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from sklearn.metrics import roc_auc_score

import kerastrain
from kerastrain.config.data import ConversionConfig
from kerastrain.spreadsheet import csv_rows
from kerastrain.tasks import Targets
from kerastrain.workflows.convert import open_data

SEEDS = (0, 1, 2)
COPIES, STRANGERS = 30, 10


def wrong_labels(scratch: Path, source: str) -> None:
    """Changes a tenth of the labels. The top rows are as many as were changed."""
    data = open_data(source, ConversionConfig())
    catalog, targets = data.catalog(*data.manifest.splits), data.manifest.task.targets
    for seed in SEEDS:
        random = np.random.default_rng(seed)
        by_name = np.argsort(catalog.filenames)
        rows = random.choice(by_name, len(catalog) // 10, replace=False)
        truth = {catalog.filenames[row]: targets.describe(catalog.labels[row]) for row in rows}
        with csv_rows(scratch / "planted.csv", ["filename", "label"]) as write:
            for row in rows:
                write(
                    [catalog.filenames[row], targets.describe(_spoilt(catalog.labels[row], targets, random))]
                )
        found = kerastrain.audit(source, scratch / "audit", relabel=scratch / "planted.csv").rows
        planted = np.array([row.filename in truth for row in found])
        suspect = np.array([row.suspect for row in found])
        mended = sum(row.suggested == truth.get(row.filename) for row in found)
        print(
            f"seed {seed}: {len(rows)} of {len(found)} changed; "
            f"AUROC {roc_auc_score(planted, [row.doubt for row in found]):.4f}; "
            f"{planted[: len(rows)].mean():.1%} of the top rows; {suspect.sum()} likely wrong, "
            f"{(suspect & planted).sum()} of them planted; {mended} suggestions restore the label"
        )


def _spoilt(target: np.ndarray, targets: Targets, random: np.random.Generator) -> np.ndarray:
    """Another class, one tag the other way, or one number off by three standard deviations."""
    if targets.label_form == "name":
        return (target + random.integers(1, len(targets.classes))) % len(targets.classes)
    column, target = random.integers(len(targets.classes)), target.copy()
    if scaling := targets.scaling:
        target[column] += random.choice([-3, 3]) * scaling[0][column]
    else:
        target[column] = 1 - target[column]
    return target


def odd_images(scratch: Path, source: str, others: str) -> None:
    """Adds copies that keep 55% to 100% of each side, half of them mirrored, and photos of other things."""
    random, folder = np.random.default_rng(0), scratch / "images"
    shutil.copytree(source, folder, copy_function=shutil.copyfile)
    originals = random.permutation(np.array(sorted(folder.glob("*/*.jpg"))))
    for number, path in enumerate(originals[:COPIES]):
        image, kept = Image.open(path), random.uniform(0.55, 1, 2)
        corner = random.uniform(0, 1 - kept) * image.size
        copy = image.crop((*corner, *(corner + kept * image.size)))
        path.parent.chmod(0o755)
        (ImageOps.mirror(copy) if number % 2 else copy).save(path.with_name(f"copy-{path.name}"))
    strangers = random.permutation(np.array(sorted(Path(others).rglob("*.jpg"))))
    for path, beside in zip(strangers[:STRANGERS], originals, strict=False):
        shutil.copyfile(path, beside.with_name(f"stranger-{path.name}"))
    rows = kerastrain.audit(folder, scratch / "audit").rows
    pairs = [(row.filename, row.copy_of) for row in rows if row.copy_of]
    unplanted = [pair for pair in pairs if pair[0].replace("copy-", "") != pair[1].replace("copy-", "")]
    print(f"copies: {len(pairs) - len(unplanted)} of {COPIES} found; others: {unplanted}")
    outliers = ["stranger-" in row.filename for row in rows if row.outlier]
    print(f"strangers: {sum(outliers)} of {STRANGERS} found, among {len(outliers)} outliers")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        (wrong_labels if sys.argv[1] == "labels" else odd_images)(Path(temporary), *sys.argv[2:])
