"""Measures how well a run's `familiarity` tells its own test images from photos of other things.

python -m benchmarks.familiarity RUN FOLDER_OF_OTHER_PHOTOS
"""

import csv
import sys
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

import kerastrain


def measure(run: Path, others: Path) -> None:
    """The run's own images are those of its `predictions.csv`, so train it with a test split."""
    with (run / "predictions.csv").open(encoding="utf-8", newline="") as file:
        own = np.array([(row["familiarity"], row["accepted"]) for row in csv.DictReader(file)], float)
    rows = kerastrain.predict(others, run_dir=run).rows
    foreign = np.array([(row.familiarity, row.accepted) for row in rows if not row.error], float)
    area = roc_auc_score([1] * len(own) + [0] * len(foreign), [*own[:, 0], *foreign[:, 0]])
    print(
        f"AUROC {area:.4f}; accepted: {own[:, 1].mean():.1%} of its {len(own)} images, "
        f"{foreign[:, 1].mean():.1%} of the {len(foreign)} others"
    )


if __name__ == "__main__":
    measure(*map(Path, sys.argv[1:]))
