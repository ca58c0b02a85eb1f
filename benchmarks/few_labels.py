"""Are the labels that `label` asks for worth more than as many random ones?

python benchmarks/few_labels.py FOLDER [TEST_FOLDER]

FOLDER has a folder for each class. Three rounds ask for 2, 1 and 1 labels a class. A logistic head on
DINOv2's features is then scored on TEST_FOLDER, or else on a random half of FOLDER that is never offered.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression

import kerastrain

SEEDS, ROUNDS = 5, (2, 1, 1)


def asked_for(files: list[Path], classes: int, seed: int) -> list[Path]:
    with tempfile.TemporaryDirectory() as scratch:
        photos, output = Path(scratch, "photos"), Path(scratch, "label")
        photos.mkdir()
        names = {f"{number}{path.suffix}": path for number, path in enumerate(files)}
        for name, path in names.items():
            shutil.copy(path, photos / name)
        asked: list[str] = []
        for each in ROUNDS:
            asked += [
                name for name, _ in kerastrain.label(photos, output, count=each * classes, seed=seed).rows
            ]
            lines = (f"{name},{names[name].parent.name}\n" for name in asked)
            (output / "labels.csv").write_text("filename,label\n" + "".join(lines))
    return [names[name] for name in asked]


def main(folders: list[str]) -> None:
    files, *tests = (sorted(Path(folder).glob("*/*.jpg")) for folder in folders)
    found = kerastrain.embed([path for paths in (files, *tests) for path in paths])
    features = dict(zip(map(Path, found.filenames), found.embeddings, strict=True))

    def examples(paths: list[Path]) -> tuple[list[np.ndarray], list[str]]:
        return [features[path] for path in paths], [path.parent.name for path in paths]

    scores = []
    for seed in range(SEEDS):
        random = np.random.default_rng(seed)
        shuffled = [files[at] for at in random.permutation(len(files))]
        pool, test = (shuffled, tests[0]) if tests else (shuffled[::2], shuffled[1::2])
        asked = asked_for(pool, len({path.parent for path in files}), seed)
        drawn = ([pool[at] for at in random.permutation(len(pool))[: len(asked)]] for _ in range(5))
        heads = (LogisticRegression(C=100, max_iter=500).fit(*examples(paths)) for paths in (asked, *drawn))
        chosen, *others = (100 * head.score(*examples(test)) for head in heads)
        scores.append((chosen, np.mean(others)))
        print(f"seed {seed}: {len(asked)} asked for {chosen:.1f}, at random {np.mean(others):.1f}")
    print("mean: asked for {:.1f}, at random {:.1f}".format(*np.mean(scores, 0)))


if __name__ == "__main__":
    main(sys.argv[1:])
