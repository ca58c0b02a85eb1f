"""The metrics of one evaluation of a single-label model."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from kerastrain.tasks import calibration
from kerastrain.tasks.gates import Gate
from kerastrain.tasks.results import Answered, Arrays, Interval, Metric, Outcomes, Rate, Scores, gathered
from kerastrain.tasks.single_label.ranking import Curve, curve_of, log_odds, log_odds_of, mean_curve
from kerastrain.tasks.single_label.targets import Classes, members

_CALIBRATION_BINS = 15
# Past this the full matrix would fill 50 MB with zeros; predictions.csv holds the same facts.
MAX_MATRIX_CLASSES = 5000
# Ranking needs a number for every example and class. Past either of these limits, 200 MB, it is left out.
MAX_RANKED_CLASSES, _MAX_RANKED_VALUES = 250, 50_000_000
_THRESHOLDS = (*(step / 100 for step in range(100)), 0.995, 0.999)


@dataclass(frozen=True)
class ClassScores:
    name: str
    precision: float  # 0 for a class that is never predicted
    recall: float  # 0 for a class with no examples
    f1: float
    support: int
    predicted: int
    recall_interval: Interval
    # Against the other classes. None without examples on both sides, or with too many classes to rank.
    roc_auc: float | None = None
    average_precision: float | None = None


@dataclass(frozen=True)
class Average:
    precision: float
    recall: float
    f1: float


@dataclass(frozen=True)
class Coverage:
    """What is left when answers less confident than `threshold` are withheld."""

    threshold: float
    count: int
    coverage: float
    accuracy: float | None


@dataclass(frozen=True, kw_only=True)
class SingleLabelScores(Scores):
    task = Classes.task
    per_image = Metric("accuracy", "Accuracy", ".1%", column="correct")
    metrics = (
        per_image,
        Metric("balanced_accuracy", "Balanced accuracy", ".1%"),
        Metric("loss", "Loss", ".4f", higher_is_better=False),
        Metric("calibration_error", "Calibration error", ".1%", higher_is_better=False),
    )

    accuracy: float
    accuracy_interval: Interval
    top5_accuracy: float
    top5_accuracy_interval: Interval
    balanced_accuracy: float  # the mean recall of the classes that occur as a label
    balanced_accuracy_interval: Interval
    roc_auc: float | None  # the mean over those classes
    macro: Average  # over the classes that occur as a label or as an answer
    weighted: Average
    calibration_error: float
    mean_confidence: float
    per_class: tuple[ClassScores, ...] = field(repr=False)
    reliability: tuple[calibration.Bin, ...] = field(repr=False)
    coverage: tuple[Coverage, ...] = field(repr=False)
    ranking: tuple[Curve, ...] = field(repr=False)
    # Rows of (label, predicted, count) for the cells that are not zero, largest first.
    confusions: np.ndarray = field(repr=False, compare=False)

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

    def to_json(self) -> dict[str, Any]:
        values = super().to_json()
        del values["confusions"]
        small = len(self.per_class) <= MAX_MATRIX_CLASSES
        return values | {"confusion_matrix": self.confusion_matrix if small else None}


@dataclass(frozen=True, kw_only=True)
class SingleLabelOutcomes(Outcomes):
    """What the model said about each example. With many classes, that is only a few numbers."""

    labels: np.ndarray
    predicted: np.ndarray
    confidence: np.ndarray  # the probability of the predicted class
    losses: np.ndarray  # minus the log of the label's probability
    ranks: np.ndarray  # classes that are more probable than the label
    log_odds: np.ndarray | None = None  # `[N, K]`, unless that would be too large
    flagged: tuple[int, ...] = ()  # the classes to catch
    flag_odds: np.ndarray | None = None  # the log-odds of those together
    gate: Gate | None = None  # that catches them
    has_threshold: bool = False  # With no gate, that decides which answers are accepted.

    @property
    def correct(self) -> np.ndarray:
        return self.labels == self.predicted

    @property
    def per_image(self) -> np.ndarray:
        return self.correct.astype(float)

    def rates(self) -> dict[str, Rate]:
        if self.gate and self.flag_odds is not None:
            wanted, rejected = np.isin(self.labels, self.flagged), np.isin(self.predicted, self.flagged)
            return self.gate.rates(self.evidence(wanted), rejected, np.exp(-np.logaddexp(0, -self.flag_odds)))
        accepted = np.ones(len(self), bool) if self.accepted is None else self.accepted
        return {"target": Rate.of(self.evidence(self.correct), accepted)} if self.has_threshold else {}

    def scores(self, split: str) -> SingleLabelScores:
        curves = self._class_curves()
        rows = self._per_class(curves)
        rates = np.array([(row.precision, row.recall, row.f1) for row in rows])
        support, predicted = np.array([(row.support, row.predicted) for row in rows]).T
        accuracy, top5 = self.evidence(self.correct).share(), self.evidence(self.ranks < 5).share()
        weights = 1 / support[self.labels]
        balanced = self.evidence(self.correct * weights).share(weights)
        reliability = calibration.reliability(self.confidence, self.correct, _CALIBRATION_BINS)
        cells, counts = np.unique(np.stack([self.labels, self.predicted], 1), axis=0, return_counts=True)
        return SingleLabelScores(
            split=split,
            num_examples=len(self),
            accuracy=accuracy.value,
            accuracy_interval=accuracy.interval,
            top5_accuracy=top5.value,
            top5_accuracy_interval=top5.interval,
            balanced_accuracy=balanced.value,
            balanced_accuracy_interval=balanced.interval,
            roc_auc=float(np.mean([curve.roc_auc for curve in curves.values()])) if curves else None,
            loss=float(self.losses.mean()),
            macro=Average(*rates[support + predicted > 0].mean(0).tolist()),
            weighted=Average(*(support @ rates / len(self)).tolist()),
            calibration_error=calibration.error(reliability),
            mean_confidence=float(self.confidence.mean()),
            per_class=rows,
            reliability=reliability,
            coverage=tuple(map(self._coverage, _THRESHOLDS)),
            ranking=self._drawn(curves, rows),
            confusions=np.column_stack([cells, counts])[np.argsort(-counts, kind="stable")],
        )

    def _class_curves(self) -> dict[int, Curve]:
        """Each class against the rest, by its number. A class with all of the images, or none, has none."""
        present = np.unique(self.labels).tolist()
        if len(present) < 2 or self.log_odds is None:
            return {}
        return {k: curve_of(self.classes[k], self.labels == k, self.log_odds[:, k]) for k in present}

    def _per_class(self, curves: dict[int, Curve]) -> tuple[ClassScores, ...]:
        from sklearn.metrics import precision_recall_fscore_support

        size, correct = len(self.classes), self.evidence(self.correct)
        *rates, _ = precision_recall_fscore_support(
            self.labels, self.predicted, labels=range(size), average=None, zero_division=0
        )
        counts = (np.bincount(labels, minlength=size) for labels in (self.labels, self.predicted))
        intervals = (correct.only(own).share().interval for own in members(self.labels, size))
        rows = list(map(ClassScores, self.classes, *(x.tolist() for x in (*rates, *counts)), intervals))
        for k, curve in curves.items():
            rows[k] = replace(rows[k], roc_auc=curve.roc_auc, average_precision=curve.average_precision)
        return tuple(rows)

    def _drawn(self, curves: dict[int, Curve], rows: Sequence[ClassScores]) -> tuple[Curve, ...]:
        """The curve of the classes to catch, else of the rarer of two, else the mean and the weakest."""
        wanted = np.isin(self.labels, self.flagged)
        if self.flag_odds is not None and 0 < wanted.sum() < len(self):
            name = self.classes[self.flagged[0]] if len(self.flagged) == 1 else "any defect"
            return (curve_of(name, wanted, self.flag_odds),)
        if len(curves) <= 2:
            return tuple(curves[label] for label in sorted(curves, key=lambda label: rows[label].support)[:1])
        return mean_curve(curves.values()), curves[weakest_first(rows)[0]]

    def _coverage(self, threshold: float) -> Coverage:
        kept = self.correct[self.confidence >= threshold]
        return Coverage(
            threshold, len(kept), len(kept) / len(self), float(kept.mean()) if len(kept) else None
        )

    def _answer_columns(self) -> dict[str, Sequence[object]]:
        return {
            "label": [self.classes[label] for label in self.labels],
            "predicted": [self.classes[label] for label in self.predicted],
            "correct": self.correct.astype(int).tolist(),
            "confidence": self.confidence.tolist(),
            "label_probability": np.exp(-self.losses).tolist(),
            "label_id": self.labels.tolist(),
            "predicted_id": self.predicted.tolist(),
        }


def collect(
    batches: Iterable[Answered], classes: tuple[str, ...], flagged: tuple[int, ...]
) -> SingleLabelOutcomes:
    """Reduces each batch as it comes, so that memory need not hold every probability."""
    room = _MAX_RANKED_VALUES if len(classes) <= MAX_RANKED_CLASSES else 0

    def keep(outputs: Arrays, labels: np.ndarray) -> Arrays:
        nonlocal room
        log_probabilities, predicted = outputs["log_probabilities"], outputs["class_id"]
        own = np.take_along_axis(log_probabilities, labels[:, None], axis=1)
        # A tie goes to the lower class number, as it does in argmax.
        earlier = np.arange(len(classes)) < labels[:, None]
        kept = {
            "labels": labels.astype(np.int64),
            "predicted": predicted,
            "confidence": np.exp(log_probabilities[np.arange(len(labels)), predicted].astype(np.float64)),
            "losses": 0.0 - own[:, 0].astype(np.float64),
            "ranks": ((log_probabilities > own) | (log_probabilities == own) & earlier).sum(axis=1),
        }
        room -= log_probabilities.size
        if room >= 0:
            kept["log_odds"] = log_odds(log_probabilities)
        if flagged:
            kept["flag_odds"] = log_odds_of(log_probabilities, flagged)
        return kept

    return SingleLabelOutcomes(classes=classes, flagged=flagged, **gathered(batches, keep))


def weakest_first(rows: Sequence[ClassScores]) -> list[int]:
    """Orders the classes that were scored by the best that their recall may be, so one image is no proof."""
    scored = (label for label, row in enumerate(rows) if row.support)
    return sorted(scored, key=lambda label: (rows[label].recall_interval[1], rows[label].recall))
