"""How much of a teacher's lead does a student gain from unlabelled photos?

python benchmarks/distillation.py FOLDER [SEED ...]

FOLDER has a folder for each class. Of each, 30% is the test split, ten photos keep their label, and the
rest are unlabelled. The teacher is the default model, and the student is MobileNet v3.
"""

import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import kerastrain

LABELS, TEST_SHARE = 10, 0.3
STUDENT: dict[str, Any] = {"model": "mobilenet_v3_large", "val_fraction": 0, "fit_validation": False}


def deal(source: Path, scratch: Path, seed: int) -> None:
    random = np.random.default_rng(seed)
    for folder in sorted(path for path in source.iterdir() if path.is_dir()):
        paths = random.permutation(np.array(sorted(folder.glob("*.jpg"))))
        parts = np.split(paths, [LABELS, len(paths) - round(TEST_SHARE * len(paths))])
        places = (f"data/train/{folder.name}", "unlabelled", f"data/test/{folder.name}")
        for part, place in zip(parts, places, strict=True):
            (scratch / place).mkdir(parents=True, exist_ok=True)
            for path in part:
                shutil.copyfile(path, scratch / place / path.name)


def accuracies(source: Path, seed: int) -> list[float]:
    """Those of the teacher, of the small network alone, and of the student."""
    with tempfile.TemporaryDirectory() as folder:
        deal(source, scratch := Path(folder), seed)
        taught = STUDENT | {"unlabelled": scratch / "unlabelled", "distil": True}
        runs = (
            kerastrain.train(scratch / "data", scratch / name, seed=seed, export=False, **flags)
            for name, flags in {"teacher": {}, "alone": STUDENT, "student": taught}.items()
        )
        return [100 * (run.accuracy or 0) for run in runs]


if __name__ == "__main__":
    line, scores = "teacher {:.1f}, alone {:.1f}, student {:.1f}", []
    for seed in map(int, sys.argv[2:] or range(3)):
        scores.append(accuracies(Path(sys.argv[1]), seed))
        print(f"seed {seed}:", line.format(*scores[-1]), flush=True)
    teacher, alone, student = np.mean(scores, 0)
    print(
        "mean:",
        line.format(teacher, alone, student),
        f"({(student - alone) / (teacher - alone):.0%} of the gap)",
    )
