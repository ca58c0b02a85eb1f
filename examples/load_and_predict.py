"""Opens a trained model once, and asks it about files and arrays.

python examples/load_and_predict.py RUN_OR_EXPORT IMAGE...
"""

import sys
from collections.abc import Sequence
from pathlib import Path

import kerastrain


def describe(run_or_export: Path, images: Sequence[Path]) -> list[str]:
    """Each image's class, and the other image that looks most like it to the model."""
    model = kerastrain.load(run_or_export)
    answers = model.predict(images)
    features = model.embed(images)
    distances = ((features[:, None] - features) ** 2).sum(-1)
    nearest = distances.argsort(1)[:, min(1, len(images) - 1)]
    return [
        f"{image}: {name} ({probabilities.max():.0%}), most like {images[other]}"
        for image, name, probabilities, other in zip(
            images, answers["class_name"], answers["probabilities"], nearest, strict=True
        )
    ]


if __name__ == "__main__":
    print(*describe(Path(sys.argv[1]), [Path(name) for name in sys.argv[2:]]), sep="\n")
