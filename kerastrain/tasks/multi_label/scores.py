"""The metrics of one evaluation of tags. They are scikit-learn's, over the targets that are known."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kerastrain.charts import percent
from kerastrain.significance import ratio_interval
from kerastrain.tasks.multi_label import words
from kerastrain.tasks.results import Finding, Mistake, Outcomes, Scores, Summary, Yardstick
from kerastrain.tasks.task import Answered

CALIBRATION_BINS = 10
_CURVE_POINTS = 101


@dataclass(frozen=True)
class MultiLabelOutcomes(Outcomes):
    """Each array but `losses` has a column for each tag."""

    targets: np.ndarray
    probabilities: np.ndarray
    selected: np.ndarray
    losses: np.ndarray

    def columns(self, classes: Sequence[str]) -> dict[str, Sequence[object]]:
        return {
            "label": [listed(classes, row) for row in self.targets],
            "predicted": [listed(classes, row) for row in self.selected],
            "f1": image_f1(self.selected, self.targets).tolist(),
            **{f"probability_{tag}": self.probabilities[:, n].tolist() for n, tag in enumerate(classes)},
        }

    def mistakes(self, classes: Sequence[str], count: int) -> list[Mistake]:
        galleries = (
            ("missed", "no ", (self.targets == 1) & ~self.selected, self.probabilities),
            ("false", "", (self.targets == 0) & self.selected, -self.probabilities),
        )
        return [
            Mistake(
                index,
                self.filenames[index],
                listed(classes, self.targets[index] == 1) or "no tag",
                prefix + classes[tag],
                f"{self.probabilities[index, tag]:.0%}",
                gallery,
                output=tag,
            )
            for gallery, prefix, wrong, order in galleries
            for index, tag in _worst_of_each_tag(wrong, order, count // 2)
        ]


def _worst_of_each_tag(wrong: np.ndarray, order: np.ndarray, count: int) -> list[tuple[int, int]]:
    """Images with one wrong tag each. The tags take turns, so that the commonest does not fill the page."""
    left = np.where(wrong, order, np.inf)
    chosen: dict[int, int] = {}
    while len(chosen) < count and np.isfinite(left).any():
        for tag in np.argsort(left.min(0), kind="stable").tolist():
            image = int(left[:, tag].argmin())
            if len(chosen) < count and np.isfinite(left[image, tag]):
                chosen[image], left[image] = tag, np.inf
    return sorted(chosen.items(), key=lambda pair: order[pair])


def listed(classes: Sequence[str], target: np.ndarray) -> str:
    """The tags that are there. One that is not known has a question mark after it."""
    tags = np.flatnonzero(target != 0).tolist()
    return "; ".join(classes[tag] + ("" if target[tag] == 1 else "?") for tag in tags)


def cross_entropy(log_odds: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Each image's loss, summed over its known tags."""
    return np.nansum(np.logaddexp(0, log_odds) - targets * log_odds, 1)


def image_f1(selected: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Each image's F1 over its known tags. Rightly selecting none scores 1."""
    present = targets == 1
    total = present.sum(1) + (selected & ~np.isnan(targets)).sum(1)
    return np.where(total > 0, 2 * (selected & present).sum(1) / np.maximum(total, 1), 1.0)


def collect(batches: Iterable[Answered]) -> MultiLabelOutcomes:
    filenames: list[str] = []
    columns = []
    for outputs, targets, names in batches:
        losses = cross_entropy(outputs["log_odds"].astype(np.float64), targets)
        columns.append((targets, outputs["probabilities"], outputs["selected"], losses))
        filenames.extend(names)
    return MultiLabelOutcomes(filenames, *(np.concatenate(column) for column in zip(*columns, strict=True)))


@dataclass(frozen=True)
class TagScores:
    name: str
    average_precision: float  # 0 for a tag with no example, like the three below
    precision: float
    recall: float
    f1: float
    support: int
    predicted: int
    known: int  # images for which the data says whether the tag is there
    threshold: float


@dataclass(frozen=True)
class Bin:
    """The pairs of an image and a tag whose probability is near `probability`."""

    count: int
    probability: float
    present: float  # the share in which the tag is there


@dataclass(frozen=True, kw_only=True)
class MultiLabelScores(Scores):
    task = "multi_label"
    curves = (("f1", "F1 per image", percent),)
    yardstick = Yardstick(
        "F1 per image",
        "f1",
        "image_f1",
        {
            "Mean average precision": lambda scores: f"{scores['mean_average_precision']:.3f}",
            "Micro F1": lambda scores: f"{scores['micro_f1']:.3f}",
            "Macro F1": lambda scores: f"{scores['macro_f1']:.3f}",
            "F1 per image": lambda scores: f"{scores['image_f1']:.3f}",
            "Loss": lambda scores: f"{scores['loss']:.4f}",
        },
        "share",
    )

    mean_average_precision: float  # This and `macro_f1` are means over the tags that are known for any image.
    micro_f1: float
    micro_f1_interval: tuple[float, float]
    micro_precision: float
    micro_recall: float
    macro_f1: float
    image_f1: float
    exact_match: float  # the share of images with no wrong tag
    calibration_error: float
    per_class: tuple[TagScores, ...] = field(repr=False)
    reliability: tuple[Bin, ...] = field(repr=False)
    # Over all tags together, the best precision at a recall of at least 0, 0.01, ... 1.
    precision_curve: list[float] = field(repr=False)

    @property
    def classes(self) -> list[str]:
        return [row.name for row in self.per_class]

    @property
    def score(self) -> float:
        return self.mean_average_precision

    @property
    def headline(self) -> str:
        return f"Mean average precision {self.mean_average_precision:.3f}"

    def findings(self) -> list[Finding]:
        return words.findings(self)

    def summary(self) -> Summary:
        return words.summary(self)

    def page(self) -> dict[str, Any]:
        return words.page(self)


def score(
    outcomes: MultiLabelOutcomes, classes: Sequence[str], thresholds: Sequence[float], split: str
) -> MultiLabelScores:
    from sklearn.metrics import average_precision_score

    known, present = ~np.isnan(outcomes.targets), outcomes.targets == 1
    selected, probabilities = outcomes.selected & known, outcomes.probabilities
    hits, support, predicted = (marks.sum(0) for marks in (selected & present, present, selected))
    rates = np.array([hits, hits, 2 * hits]) / np.maximum([predicted, support, predicted + support], 1)
    precisions = [
        float(average_precision_score(present[rows, tag], probabilities[rows, tag])) if support[tag] else 0.0
        for tag, rows in enumerate(known.T)
    ]
    counts = (count.tolist() for count in (support, predicted, known.sum(0)))
    low, high = ratio_interval(2 * (selected & present).sum(1), selected.sum(1) + present.sum(1))
    reliability = _reliability(probabilities[known], present[known])
    gaps = sum(row.count * abs(row.present - row.probability) for row in reliability)
    return MultiLabelScores(
        split=split,
        num_examples=len(outcomes),
        loss=float(outcomes.losses.mean()),
        mean_average_precision=float(np.mean(precisions, where=known.any(0))),
        micro_f1=float(2 * hits.sum() / max(predicted.sum() + support.sum(), 1)),
        micro_f1_interval=(max(low, 0.0), min(high, 1.0)),
        micro_precision=float(hits.sum() / max(predicted.sum(), 1)),
        micro_recall=float(hits.sum() / max(support.sum(), 1)),
        macro_f1=float(np.mean(rates[2], where=known.any(0))),
        image_f1=float(image_f1(outcomes.selected, outcomes.targets).mean()),
        exact_match=float((selected == present).all(1).mean()),
        calibration_error=gaps / int(known.sum()),
        per_class=tuple(map(TagScores, classes, precisions, *rates.tolist(), *counts, thresholds)),
        reliability=reliability,
        precision_curve=_precision_curve(probabilities[known], present[known]),
    )


def _reliability(probabilities: np.ndarray, present: np.ndarray) -> tuple[Bin, ...]:
    bins = np.searchsorted(np.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1], probabilities)
    counts, said, found = (np.bincount(bins, weights) for weights in (None, probabilities, present))
    return tuple(
        Bin(int(counts[i]), float(said[i] / counts[i]), float(found[i] / counts[i]))
        for i in np.flatnonzero(counts)
    )


def _precision_curve(probabilities: np.ndarray, present: np.ndarray) -> list[float]:
    from sklearn.metrics import precision_recall_curve

    if not present.any():
        return []
    precision, recall, _ = precision_recall_curve(present, probabilities)
    last = np.searchsorted(-recall[:-1], -np.linspace(0, 1, _CURVE_POINTS), "right") - 1
    return np.maximum.accumulate(precision)[last].round(4).tolist()
