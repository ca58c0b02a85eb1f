"""Measures how well `familiarity` tells new photos of known classes from other things, and from a new class.

python benchmarks/familiarity.py FOLDER_OF_CLASS_FOLDERS FOLDER_OF_OTHER_PHOTOS

It uses the default model's features. Each class is left out of training in turn, three times over.
"""

import sys
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

import kerastrain
from kerastrain.config.decisions import DecisionConfig

PHOTOS_PER_CLASS = (90, 20)


def trial(features: np.ndarray, labels: np.ndarray, others: np.ndarray, count: int, seed: int) -> list[float]:
    """The share of known photos that is accepted; then the AUROC and that share for each foreign set."""
    from kerastrain.inference.familiarity import Familiarity

    random, classes = np.random.default_rng(seed), np.unique(labels)
    known = labels != classes[seed % len(classes)]
    picks = [random.permutation(np.flatnonzero(known & (labels == name)))[:count] for name in classes]
    training = random.permutation(np.concatenate(picks))
    model = Familiarity.fit(features[training], None, DecisionConfig.false_alarm_rate)
    assert model is not None
    own, accepted = model.outputs(features[np.setdiff1d(np.flatnonzero(known), training)])
    figures = [np.mean(accepted)]
    for foreign, accepted in map(model.outputs, (others, features[~known])):
        figures += [roc_auc_score([1] * len(own) + [0] * len(foreign), [*own, *foreign]), np.mean(accepted)]
    return figures


def main(photos: str, other_photos: str) -> None:
    own, others = kerastrain.embed(photos), kerastrain.embed(other_photos).embeddings
    labels = np.array([Path(name).parent.name for name in own.filenames])
    for count in PHOTOS_PER_CLASS:
        trials = [trial(own.embeddings, labels, others, count, seed) for seed in range(3 * len(set(labels)))]
        print(
            "{} a class: accepts {:.1%} of known classes; others: AUROC {:.3f}, accepts {:.1%}; "
            "a new class: AUROC {:.3f}, accepts {:.1%}".format(count, *np.mean(trials, 0))
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
