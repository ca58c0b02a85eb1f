"""Views of the confusion matrix that stay readable however many classes there are."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

if TYPE_CHECKING:
    from kerastrain.tasks.single_label.scores import SingleLabelScores

MAX_GRID_CLASSES = 20
_FOCUS_CLASSES = 12
_MAX_MAP_SIDE = 250
_MAX_MAP_CELLS = 20_000
_RIGHT, _WRONG = (37, 99, 235), (220, 38, 38)


@dataclass(frozen=True)
class Grid:
    """Counts among some of the classes. `others` counts each row's answers that fall outside them."""

    labels: list[int]
    counts: list[list[int]]
    others: list[int] | None


@dataclass(frozen=True)
class Map:
    """The whole matrix as a picture, with `block` classes to a pixel."""

    picture: Image.Image
    side: int
    block: int
    cells: list[int]  # label, predicted, count, label, ...


def grid(scores: SingleLabelScores) -> Grid:
    """All the classes when they fit; otherwise those of the largest confusions."""
    num_classes = len(scores.per_class)
    whole = num_classes <= MAX_GRID_CLASSES
    labels = list(range(num_classes)) if whole else _most_confused(scores)
    places = {label: place for place, label in enumerate(labels)}
    counts = [[0] * len(labels) for _ in labels]
    cells = scores.confusions[np.isin(scores.confusions[:, :2], labels).all(axis=1)]
    for label, predicted, count in cells.tolist():
        counts[places[label]][places[predicted]] = count
    others = [scores.per_class[label].support - sum(row) for label, row in zip(labels, counts, strict=True)]
    return Grid(labels, counts, None if whole else others)


def overview(scores: SingleLabelScores) -> Map | None:
    num_classes = len(scores.per_class)
    if num_classes <= MAX_GRID_CLASSES:
        return None
    block = math.ceil(num_classes / _MAX_MAP_SIDE)
    side = math.ceil(num_classes / block)
    labels, predicted, counts = scores.confusions.T
    shares = counts / np.array([row.support for row in scores.per_class])[labels]
    pixels = np.full((side, side, 3), 255.0)
    for chosen, colour in ((labels == predicted, _RIGHT), (labels != predicted, _WRONG)):
        # Each pixel shows its strongest cell: a mean would wash out one bad pair among many good ones.
        strength = np.zeros((side, side))
        np.maximum.at(strength, (labels[chosen] // block, predicted[chosen] // block), shares[chosen])
        ink = np.sqrt(strength)[..., None]
        pixels = pixels * (1 - ink) + np.array(colour) * ink
    picture = Image.fromarray(pixels.round().astype(np.uint8))
    return Map(picture, side, block, scores.confusions[:_MAX_MAP_CELLS].ravel().tolist())


def usual_mistakes(scores: SingleLabelScores) -> dict[int, tuple[int, int]]:
    """For each label that has mistakes: the class that it is most often taken for, and how often."""
    mistakes = scores.mistakes
    _, firsts = np.unique(mistakes[:, 0], return_index=True)
    return {label: (predicted, count) for label, predicted, count in mistakes[firsts].tolist()}


def _most_confused(scores: SingleLabelScores) -> list[int]:
    """The classes of the commonest mistakes, with those that are taken for each other side by side."""
    labels: dict[int, None] = {}
    for label, predicted, _ in scores.mistakes:
        wider = labels | {int(label): None, int(predicted): None}
        if len(wider) > _FOCUS_CLASSES:
            break
        labels = wider
    return list(labels)
