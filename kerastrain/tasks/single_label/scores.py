"""The metrics of one evaluation of a single-label model."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from kerastrain.charts import percent
from kerastrain.significance import wilson_interval
from kerastrain.tasks.results import Finding, Mistake, Outcomes, Scores, Summary, Yardstick
from kerastrain.tasks.single_label.findings import findings, summary
from kerastrain.tasks.single_label.page import page
from kerastrain.tasks.single_label.ranking import Curve, class_curves, log_odds, shown

CALIBRATION_BINS = 15
# Past this the full matrix would fill 50 MB with zeros; predictions.csv holds the same facts.
MAX_MATRIX_CLASSES = 5000
# Ranking needs a number for every example and class. Past either of these limits, 200 MB, it is left out.
MAX_RANKED_CLASSES, _MAX_RANKED_VALUES = 250, 50_000_000
THRESHOLDS = (*(step / 100 for step in range(100)), 0.995, 0.999)


@dataclass(frozen=True)
class SingleLabelOutcomes(Outcomes):
    """What the model said about each example. With many classes, that is only a few numbers."""

    labels: np.ndarray
    predicted: np.ndarray
    confidence: np.ndarray  # the probability of the predicted class
    losses: np.ndarray  # minus the log of the label's probability
    ranks: np.ndarray  # classes that are more probable than the label
    log_odds: np.ndarray  # `[N, K]`, or `[N, 0]` where that would be too large

    @property
    def correct(self) -> np.ndarray:
        return self.labels == self.predicted

    def confident_mistakes(self, count: int) -> np.ndarray:
        """Positions of wrong answers, surest first. The loss orders those that round to certainty."""
        wrong = np.flatnonzero(~self.correct)
        return wrong[np.lexsort((-self.losses[wrong], -self.confidence[wrong]))[:count]]

    def mistakes(self, classes: Sequence[str], count: int) -> list[Mistake]:
        return [
            Mistake(
                index,
                self.filenames[index],
                classes[self.labels[index]],
                classes[self.predicted[index]],
                f"{self.confidence[index]:.0%}",
            )
            for index in self.confident_mistakes(count).tolist()
        ]

    def columns(self, classes: Sequence[str]) -> dict[str, Sequence[object]]:
        return {
            "label": [classes[label] for label in self.labels],
            "predicted": [classes[label] for label in self.predicted],
            "correct": self.correct.astype(int).tolist(),
            "confidence": self.confidence.tolist(),
            "label_probability": np.exp(-self.losses).tolist(),
            "label_id": self.labels.tolist(),
            "predicted_id": self.predicted.tolist(),
        }


def collect(batches: Iterable[Sequence[Any]]) -> SingleLabelOutcomes:
    """Reduces batches of (log probabilities `[N, K]`, labels, file names) as they come.

    A fourth item gives the answers, where they may not be the most probable classes.
    """
    filenames: list[str] = []
    columns = []
    odds: list[np.ndarray] = []
    for log_probabilities, labels, names, *given in batches:
        predicted = given[0] if given else log_probabilities.argmax(axis=1)
        own = np.take_along_axis(log_probabilities, labels[:, None], axis=1)
        # A tie goes to the lower class number, as it does in argmax.
        earlier = np.arange(log_probabilities.shape[1]) < labels[:, None]
        ranks = ((log_probabilities > own) | (log_probabilities == own) & earlier).sum(axis=1)
        confidence = np.exp(log_probabilities[np.arange(len(labels)), predicted].astype(np.float64))
        losses = 0.0 - own[:, 0].astype(np.float64)
        columns.append((labels.astype(np.int64), predicted, confidence, losses, ranks))
        filenames.extend(names)
        width = log_probabilities.shape[1]
        if width <= MAX_RANKED_CLASSES and width * len(filenames) <= _MAX_RANKED_VALUES:
            odds.append(log_odds(log_probabilities))
        else:
            odds = [np.zeros((len(filenames), 0), np.float32)]
    return SingleLabelOutcomes(filenames, *map(np.concatenate, (*zip(*columns, strict=True), odds)))


@dataclass(frozen=True)
class ClassScores:
    name: str
    precision: float  # 0 for a class that is never predicted
    recall: float  # 0 for a class with no examples
    f1: float
    support: int
    predicted: int
    # Against the other classes. None without examples on both sides, or with too many classes to rank.
    roc_auc: float | None = None
    average_precision: float | None = None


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


@dataclass(frozen=True, kw_only=True)
class SingleLabelScores(Scores):
    task = "single_label"
    curves = (("accuracy", "Accuracy", percent),)
    yardstick = Yardstick(
        "Accuracy",
        "correct",
        "accuracy",
        {
            "Accuracy": lambda scores: f"{scores['accuracy']:.2%}",
            "95% interval": lambda scores: "{:.1%} to {:.1%}".format(*scores["accuracy_interval"]),
            "Loss": lambda scores: f"{scores['loss']:.4f}",
            "Macro F1": lambda scores: f"{scores['macro']['f1']:.3f}",
            "Calibration error": lambda scores: f"{scores['calibration_error']:.1%}",
        },
    )

    accuracy: float
    accuracy_interval: tuple[float, float]
    top5_accuracy: float
    balanced_accuracy: float  # the mean recall of the classes that occur as a label
    roc_auc: float | None  # the mean over those classes
    macro: Average  # over the classes that occur as a label or as an answer
    weighted: Average
    calibration_error: float
    mean_confidence: float
    per_class: tuple[ClassScores, ...] = field(repr=False)
    reliability: tuple[Bin, ...] = field(repr=False)
    coverage: tuple[Coverage, ...] = field(repr=False)
    ranking: tuple[Curve, ...] = field(repr=False)
    # Rows of (label, predicted, count) for the cells that are not zero, largest first.
    confusions: np.ndarray = field(repr=False, compare=False)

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

    @property
    def score(self) -> float:
        return self.accuracy

    @property
    def headline(self) -> str:
        return f"Accuracy {self.accuracy:.2%}"

    def findings(self) -> list[Finding]:
        return findings(self)

    def summary(self) -> Summary:
        return summary(self)

    def page(self) -> dict[str, Any]:
        return page(self)

    def to_json(self) -> dict[str, Any]:
        values = super().to_json()
        del values["confusions"]
        small = len(self.per_class) <= MAX_MATRIX_CLASSES
        return values | {"confusion_matrix": self.confusion_matrix if small else None}


def score(
    outcomes: SingleLabelOutcomes, classes: Sequence[str], split: str, positive: int | None = None
) -> SingleLabelScores:
    correct, total = outcomes.correct, len(outcomes)
    support = np.bincount(outcomes.labels, minlength=len(classes))
    predicted = np.bincount(outcomes.predicted, minlength=len(classes))
    hits = np.bincount(outcomes.labels[correct], minlength=len(classes))
    rates = np.array([hits, hits, 2 * hits]) / np.maximum([predicted, support, predicted + support], 1)
    reliability = _reliability(outcomes)
    curves = class_curves(outcomes.log_odds, outcomes.labels, classes)
    rows = list(map(ClassScores, classes, *rates.tolist(), support.tolist(), predicted.tolist()))
    for label, curve in curves.items():
        rows[label] = replace(rows[label], roc_auc=curve.roc_auc, average_precision=curve.average_precision)
    return SingleLabelScores(
        split=split,
        num_examples=total,
        accuracy=float(correct.mean()),
        accuracy_interval=wilson_interval(int(correct.sum()), total),
        top5_accuracy=float((outcomes.ranks < 5).mean()),
        balanced_accuracy=float(rates[1, support > 0].mean()),
        roc_auc=float(np.mean([curve.roc_auc for curve in curves.values()])) if curves else None,
        loss=float(outcomes.losses.mean()),
        macro=Average(*rates[:, support + predicted > 0].mean(axis=1).tolist()),
        weighted=Average(*(rates @ support / total).tolist()),
        calibration_error=sum(row.count * abs(row.accuracy - row.confidence) for row in reliability) / total,
        mean_confidence=float(outcomes.confidence.mean()),
        per_class=tuple(rows),
        reliability=reliability,
        coverage=_coverage(outcomes),
        ranking=shown(curves, outcomes.labels, positive),
        confusions=_confusions(outcomes, len(classes)),
    )


def _reliability(outcomes: SingleLabelOutcomes) -> tuple[Bin, ...]:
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


def _coverage(outcomes: SingleLabelOutcomes) -> tuple[Coverage, ...]:
    rows, correct = [], outcomes.correct
    for threshold in THRESHOLDS:
        kept = correct[outcomes.confidence >= threshold]
        accuracy = float(kept.mean()) if len(kept) else None
        rows.append(Coverage(threshold, len(kept), len(kept) / len(outcomes), accuracy))
    return tuple(rows)


def _confusions(outcomes: SingleLabelOutcomes, num_classes: int) -> np.ndarray:
    cells, counts = np.unique(outcomes.labels * num_classes + outcomes.predicted, return_counts=True)
    return np.stack([*np.divmod(cells, num_classes), counts], axis=1)[np.argsort(-counts, kind="stable")]
