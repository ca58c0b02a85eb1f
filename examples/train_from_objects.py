"""Trains from arrays, a Keras model, a loss, an optimizer, a metric and an augmentation of one's own.

python examples/train_from_objects.py RUN_DIR
"""

import sys
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

import kerastrain

kerastrain.load_tensorflow()
import keras  # noqa: E402


def main(run_dir: Path) -> float | None:
    """Returns the validation accuracy."""
    digits = load_digits()
    layers = keras.layers
    model = keras.Sequential(
        [keras.Input((8, 8, 1)), layers.Conv2D(16, 3, activation="relu"), layers.Flatten(), layers.Dense(10)]
    )
    run = kerastrain.train(
        ((digits.images / 16).astype(np.float32), digits.target),
        run_dir,
        model=model,
        loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        optimizer=keras.optimizers.Adam(0.01),
        metrics=[keras.metrics.SparseTopKCategoricalAccuracy(2, name="top2")],
        augment=lambda images: images * 0.9 + 12,
        crop="none",
        epochs=3,
        export=False,
    )
    return run.accuracy


if __name__ == "__main__":
    print(main(Path(sys.argv[1])))
