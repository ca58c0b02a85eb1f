"""The metrics of one evaluation."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from kerastrain.significance import wilson_interval

CALIBRATION_BINS = 15
THRESHOLDS = (*(step / 100 for step in range(100)), 0.995, 0.999)


@dataclass(frozen=True)
class Outcomes:
    """What the model said about each example: a few numbers each, however many classes there are."""

    filenames: list[str]
    labels: np.ndarray
    predicted: np.ndarray
    confidence: np.ndarray  # the probability of the predicted class
    losses: np.ndarray  # minus the log of the label's probability
    ranks: np.ndarray  # classes placed ahead of the label; 0 when the answer is right

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def correct(self) -> np.ndarray:
        return self.labels == self.predicted

    def confident_mistakes(self, count: int) -> np.ndarray:
        """Positions of wrong answers, surest first. The loss orders those that round to certainty."""
        wrong = np.flatnonzero(~self.correct)
        return wrong[np.lexsort((-self.losses[wrong], -self.confidence[wrong]))[:count]]


def collect(batches: Iterable[tuple[np.ndarray, np.ndarray, Sequence[str]]]) -> Outcomes:
    """Reduces batches of (log probabilities `[N, K]`, labels, file names) as they come."""
    filenames: list[str] = []
    columns = []
    for log_probabilities, labels, names in batches:
        own = np.take_along_axis(log_probabilities, labels[:, None], axis=1)
        # A tie goes to the lower class number, as it does in argmax.
        earlier = np.arange(log_probabilities.shape[1]) < labels[:, None]
        ranks = ((log_probabilities > own) | (log_probabilities == own) & earlier).sum(axis=1)
        confidence = np.exp(log_probabilities.max(axis=1).astype(np.float64))
        losses = 0.0 - own[:, 0].astype(np.float64)
        columns.append((labels.astype(np.int64), log_probabilities.argmax(axis=1), confidence, losses, ranks))
        filenames.extend(names)
    return Outcomes(filenames, *(np.concatenate(column) for column in zip(*columns, strict=True)))


@dataclass(frozen=True)
class ClassScores:
    name: str
    precision: float  # 0 for a class that is never predicted
    recall: float  # 0 for a class with no examples
    f1: float
    support: int
    predicted: int


@dataclass(frozen=True)
class Average:
    precision: float
    recall: float
    f1: float


@dataclass(frozen=True)
class Bin:
    """The answers whose confidence is above `low` and at most `high`."""

    low: float
    high: float
    count: int
    confidence: float
    accuracy: float


@dataclass(frozen=True)
class Coverage:
    """What is left when answers less confident than `threshold` are withheld."""

    threshold: float
    count: int
    coverage: float
    accuracy: float | None


@dataclass(frozen=True)
class Scores:
    split: str
    num_examples: int
    accuracy: float
    accuracy_interval: tuple[float, float]
    top5_accuracy: float
    loss: float
    macro: Average  # over the classes that occur as a label or as an answer
    weighted: Average
    calibration_error: float
    mean_confidence: float
    per_class: tuple[ClassScores, ...] = field(repr=False)
    reliability: tuple[Bin, ...] = field(repr=False)
    coverage: tuple[Coverage, ...] = field(repr=False)
    # Rows of (label, predicted, count) for the cells that are not zero, largest first.
    confusions: np.ndarray = field(repr=False, compare=False)
    # What was scored, as JSON values, and where the results are.
    data: dict[str, Any] = field(default_factory=dict, repr=False)
    model: dict[str, Any] = field(default_factory=dict, repr=False)
    output: Path | None = None
    seen_in_training: int | None = None  # None when the run's images are not known

    @property
    def classes(self) -> list[str]:
        return [row.name for row in self.per_class]

    @property
    def confusion_matrix(self) -> np.ndarray:
        """Counts, with a row for each label and a column for each predicted class."""
        matrix = np.zeros((len(self.per_class),) * 2, np.int64)
        matrix[self.confusions[:, 0], self.confusions[:, 1]] = self.confusions[:, 2]
        return matrix

    @property
    def mistakes(self) -> np.ndarray:
        """The rows of `confusions` that lie off the diagonal."""
        return self.confusions[self.confusions[:, 0] != self.confusions[:, 1]]


def score(outcomes: Outcomes, classes: Sequence[str], split: str) -> Scores:
    correct, total = outcomes.correct, len(outcomes)
    support = np.bincount(outcomes.labels, minlength=len(classes))
    predicted = np.bincount(outcomes.predicted, minlength=len(classes))
    hits = np.bincount(outcomes.labels[correct], minlength=len(classes))
    rates = np.array([hits, hits, 2 * hits]) / np.maximum([predicted, support, predicted + support], 1)
    reliability = _reliability(outcomes)
    return Scores(
        split=split,
        num_examples=total,
        accuracy=float(correct.mean()),
        accuracy_interval=wilson_interval(int(correct.sum()), total),
        top5_accuracy=float((outcomes.ranks < 5).mean()),
        loss=float(outcomes.losses.mean()),
        macro=Average(*rates[:, support + predicted > 0].mean(axis=1).tolist()),
        weighted=Average(*(rates @ support / total).tolist()),
        calibration_error=sum(row.count * abs(row.accuracy - row.confidence) for row in reliability) / total,
        mean_confidence=float(outcomes.confidence.mean()),
        per_class=tuple(map(ClassScores, classes, *rates.tolist(), support.tolist(), predicted.tolist())),
        reliability=reliability,
        coverage=_coverage(outcomes),
        confusions=_confusions(outcomes, len(classes)),
    )


def _reliability(outcomes: Outcomes) -> tuple[Bin, ...]:
    edges = np.linspace(0, 1, CALIBRATION_BINS + 1)
    bins = np.searchsorted(edges[1:-1], outcomes.confidence)
    counts = np.bincount(bins)
    confidence, accuracy = (
        np.bincount(bins, values) / np.maximum(counts, 1)
        for values in (outcomes.confidence, outcomes.correct)
    )
    return tuple(
        Bin(float(edges[i]), float(edges[i + 1]), int(counts[i]), float(confidence[i]), float(accuracy[i]))
        for i in np.flatnonzero(counts)
    )


def _coverage(outcomes: Outcomes) -> tuple[Coverage, ...]:
    rows, correct = [], outcomes.correct
    for threshold in THRESHOLDS:
        kept = correct[outcomes.confidence >= threshold]
        accuracy = float(kept.mean()) if len(kept) else None
        rows.append(Coverage(threshold, len(kept), len(kept) / len(outcomes), accuracy))
    return tuple(rows)


def _confusions(outcomes: Outcomes, num_classes: int) -> np.ndarray:
    cells, counts = np.unique(outcomes.labels * num_classes + outcomes.predicted, return_counts=True)
    return np.stack([*np.divmod(cells, num_classes), counts], axis=1)[np.argsort(-counts, kind="stable")]
