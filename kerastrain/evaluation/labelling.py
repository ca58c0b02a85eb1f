"""Which pictures to label next, and how good a model the labels so far give.

Picked pictures are more typical, or harder, than the rest, so a score on them says little. A fixed share of
the folder is therefore never picked. It is offered in a random order, and the score rests on it alone.
"""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer

from kerastrain.evidence import Change, Estimate, Evidence
from kerastrain.records.splitting import folds, shuffled

RANDOM_SHARE = 0.2
LEAST_TO_SCORE = 20  # With fewer labels in all, none is spent on a score that could say nothing.
_STRENGTH = 100  # scikit-learn's C. A few labels cannot pick it.
_FOLDS = 10


@dataclass(frozen=True)
class Pictures:
    """Each array has a row for each picture."""

    features: np.ndarray
    labels: np.ndarray  # text; empty where there is none
    draws: np.ndarray  # a random number in 0..1 that stays with the picture from round to round
    open: np.ndarray  # whether it may be offered: it has no label, and was not passed over

    @property
    def labelled(self) -> np.ndarray:
        return self.labels != ""

    @property
    def random(self) -> np.ndarray:
        return self.draws < RANDOM_SHARE


def offer(pictures: Pictures, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows to label next, and a suggestion for each. It is empty until two classes have labels."""
    features, labelled = _centred(pictures.features), pictures.labelled
    suggested, doubt = np.full(len(features), "", object), np.ones(len(features), np.float32)
    if len(set(pictures.labels[labelled])) > 1:
        model = _fitted(features[labelled], pictures.labels[labelled])
        second, first = np.sort(model.predict_proba(features))[:, -2:].T
        suggested, doubt = model.predict(features), (second / first).astype(np.float32)

    total, pool = labelled.sum() + count, np.flatnonzero(pictures.open & ~pictures.random)
    due = int(total * RANDOM_SHARE) - (labelled & pictures.random).sum() if total >= LEAST_TO_SCORE else 0
    drawn = np.flatnonzero(pictures.open & pictures.random)
    drawn = drawn[np.argsort(pictures.draws[drawn])][: max(np.clip(due, 0, count // 2), count - len(pool))]
    known = np.append(np.flatnonzero(~pictures.open), drawn)
    picked = _herd(features[pool], doubt[pool], features[known], min(count - len(drawn), len(pool)))
    rows = np.append(pool[picked], drawn)
    return rows, suggested[rows]


def _herd(features: np.ndarray, doubt: np.ndarray, known: np.ndarray, count: int) -> list[int]:
    """Picks, one by one, the picture that is most like those which nothing known or picked is like yet.

    Each counts by its `doubt`. With no labels, that gives the middle of each cluster, the largest first.
    This is uncertainty herding (arXiv:2412.20644).
    """
    alike, covered, picked = features @ features.T, (features @ known.T).max(1, initial=0), list[int]()
    gains = np.maximum(alike - covered, 0) @ doubt
    for _ in range(count):
        gains[picked] = -np.inf
        picked.append(best := int(gains.argmax()))
        nearer = np.flatnonzero(alike[best] > covered)
        before, covered[nearer] = covered[nearer], alike[best, nearer]
        gains -= (np.clip(alike[nearer].T, before, covered[nearer]) - before) @ doubt[nearer]
    return picked


@dataclass(frozen=True)
class Progress:
    """What the labels are worth. Each picture is answered by a model that never saw it or its group."""

    right: np.ndarray  # for each labelled picture
    accuracy: Estimate | None  # on the random share, if any of that is labelled
    gain: Change  # in accuracy on all the labelled pictures, over a model that has half of the labels

    @classmethod
    def of(cls, pictures: Pictures, groups: np.ndarray, seed: int) -> Self | None:
        """`groups` has a number for each labelled picture. Gives None if the labels are too few to fold."""
        labelled = pictures.labelled
        features, labels = _centred(pictures.features)[labelled], pictures.labels[labelled]
        names, strata = np.unique(labels, return_inverse=True)
        if len(names) < 2 or not (dealt := folds(strata, groups, _FOLDS, seed)).any():
            return None
        right = np.zeros((2, len(labels)), bool)
        for fold in range(dealt.max() + 1):
            held, others = dealt == fold, np.flatnonzero(dealt != fold)
            half = others[shuffled(len(others), seed, fold)[::2]]
            for marks, rows in zip(right, (others, half), strict=True):
                if len(set(labels[rows])) > 1:
                    model = _fitted(features[rows], labels[rows])
                    marks[held] = model.predict(features[held]) == labels[held]
        evidence, random = Evidence(right[0], groups), pictures.random[labelled]
        accuracy = evidence.only(random).share() if random.any() else None
        return cls(right[0], accuracy, evidence.change_from(right[1]))


def _fitted(features: np.ndarray, labels: np.ndarray) -> Pipeline:
    # Scaling the features weakens the penalty, whose own argument is named otherwise from release to release.
    scaled = FunctionTransformer(lambda rows: rows * _STRENGTH**0.5)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The number of unique classes")  # which is high in a first round
        return make_pipeline(scaled, LogisticRegression(max_iter=500)).fit(features, labels)


def _centred(features: np.ndarray) -> np.ndarray:
    """At unit length, without what all the pictures share, so that likeness means the same in any folder."""
    centred = features - features.mean(0)
    return centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-12)
