"""The metrics of one evaluation of tags, over the targets that are known."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from kerastrain.tasks import calibration
from kerastrain.tasks.multi_label.targets import Tags, listed
from kerastrain.tasks.results import Interval, Metric, Outcomes, Rate, Scores

_CALIBRATION_BINS = 10


@dataclass(frozen=True)
class TagScores:
    name: str
    average_precision: float  # 0 for a tag with no example, like the three below
    precision: float
    recall: float
    f1: float
    f1_interval: Interval
    support: int
    predicted: int
    known: int  # images for which the data says whether the tag is there
    threshold: float


@dataclass(frozen=True, kw_only=True)
class MultiLabelScores(Scores):
    task = Tags.task
    per_image = Metric("image_f1", "F1 per image", column="f1")
    metrics = (
        Metric("mean_average_precision", "Mean average precision"),
        Metric("micro_f1", "Micro F1"),
        Metric("macro_f1", "Macro F1"),
        per_image,
        Metric("exact_match", "Every tag right", ".1%"),
        Metric("loss", "Loss", ".4f", higher_is_better=False),
    )

    mean_average_precision: float  # over the tags that some image has
    mean_average_precision_interval: Interval
    micro_f1: float
    micro_f1_interval: Interval
    micro_precision: float
    micro_recall: float
    macro_f1: float  # over the tags that some image has or gets
    macro_f1_interval: Interval
    image_f1: float
    exact_match: float  # the share of images with no wrong tag
    exact_match_interval: Interval
    calibration_error: float
    per_class: tuple[TagScores, ...] = field(repr=False)
    reliability: tuple[calibration.Bin, ...] = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class MultiLabelOutcomes(Outcomes):
    """Each array but `losses` has a column for each tag."""

    targets: np.ndarray
    probabilities: np.ndarray
    selected: np.ndarray
    losses: np.ndarray
    thresholds: tuple[float, ...]
    aim: str | None = None  # the rate that those were fitted for

    @property
    def per_image(self) -> np.ndarray:
        return image_f1(self.selected, self.targets)

    def rates(self) -> dict[str, Rate]:
        """The rate that was aimed at, over all tags together, and under its number for each tag."""
        if self.aim is None:
            return {}
        present, selected = self.targets == 1, self.selected & ~np.isnan(self.targets)
        hits, counted = present & selected, present if self.aim == "recall" else selected
        each = {
            str(tag): Rate.of(self.evidence(hits[:, tag]), counted[:, tag])
            for tag in range(len(self.classes))
        }
        return {"target": Rate.of(self.evidence(hits), counted)} | each

    def scores(self, split: str) -> MultiLabelScores:
        known, present, everything = ~np.isnan(self.targets), self.targets == 1, np.arange(len(self))
        selected = self.selected & known
        hits, involved = selected & present, selected.astype(np.int8) + present
        rankings = list(map(_ranking, self.probabilities.T, present.T, known.T))
        rows = tuple(
            self._tag_scores(tag, ranking(everything), selected[:, tag])
            for tag, ranking in enumerate(rankings)
        )

        def mean_average_precision(kept: np.ndarray) -> float:
            tested = np.flatnonzero(present[kept].any(0))
            return sum(rankings[tag](kept) for tag in tested) / max(len(tested), 1)

        def macro_f1(kept: np.ndarray) -> float:
            totals = involved[kept].sum(0)
            return (2 * hits[kept].sum(0) / np.maximum(totals, 1)).sum() / max(np.count_nonzero(totals), 1)

        # In a mean over the tags, an image counts the more, the rarer its tags are.
        weights = present @ (1 / np.maximum(present.sum(0), 1))
        ranked, macro = (
            self.evidence(everything).score(x, weights) for x in (mean_average_precision, macro_f1)
        )
        micro = self.evidence(2 * hits.sum(1)).share(involved.sum(1))
        exact = self.evidence((selected == present).all(1)).share()
        reliability = calibration.reliability(self.probabilities[known], present[known], _CALIBRATION_BINS)
        return MultiLabelScores(
            split=split,
            num_examples=len(self),
            loss=float(self.losses.mean()),
            mean_average_precision=ranked.value,
            mean_average_precision_interval=ranked.interval,
            micro_f1=micro.value,
            micro_f1_interval=micro.interval,
            micro_precision=float(hits.sum() / max(selected.sum(), 1)),
            micro_recall=float(hits.sum() / max(present.sum(), 1)),
            macro_f1=macro.value,
            macro_f1_interval=macro.interval,
            image_f1=float(self.per_image.mean()),
            exact_match=exact.value,
            exact_match_interval=exact.interval,
            calibration_error=calibration.error(reliability),
            per_class=rows,
            reliability=reliability,
        )

    def _tag_scores(self, tag: int, average_precision: float, selected: np.ndarray) -> TagScores:
        present = self.targets[:, tag] == 1
        hits, support, predicted = (int(marks.sum()) for marks in (selected & present, present, selected))
        f1 = self.evidence(2 * (selected & present)).share(selected.astype(int) + present)
        return TagScores(
            name=self.classes[tag],
            average_precision=average_precision,
            precision=hits / max(predicted, 1),
            recall=hits / max(support, 1),
            f1=f1.value,
            f1_interval=f1.interval,
            support=support,
            predicted=predicted,
            known=int((~np.isnan(self.targets[:, tag])).sum()),
            threshold=self.thresholds[tag],
        )

    def _answer_columns(self) -> dict[str, Sequence[object]]:
        return {
            "label": [listed(self.classes, row) for row in self.targets],
            "predicted": [listed(self.classes, row) for row in self.selected],
            "f1": self.per_image.tolist(),
            **{f"probability_{tag}": self.probabilities[:, n].tolist() for n, tag in enumerate(self.classes)},
        }


def cross_entropy(log_odds: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Each image's loss, summed over its known tags."""
    return np.nansum(np.logaddexp(0, log_odds) - targets * log_odds, 1)


def image_f1(selected: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Each image's F1 over its known tags. Rightly selecting none scores 1."""
    present = targets == 1
    total = present.sum(1) + (selected & ~np.isnan(targets)).sum(1)
    return np.where(total > 0, 2 * (selected & present).sum(1) / np.maximum(total, 1), 1.0)


def _ranking(
    probabilities: np.ndarray, present: np.ndarray, known: np.ndarray
) -> Callable[[np.ndarray], float]:
    """A function that gives one tag's average precision on the images at some positions.

    It equals scikit-learn's, but sorts only once, since an interval asks for it some twenty times.
    """
    order = np.flatnonzero(known)[np.argsort(-probabilities[known], kind="stable")].astype(np.int32)
    is_last = np.diff(probabilities[order], append=-1) != 0  # No threshold divides equal probabilities.

    def average_precision(rows: np.ndarray) -> float:
        kept = np.bincount(rows, minlength=len(known))[order]
        hits, counts = np.cumsum(kept * present[order])[is_last], np.cumsum(kept)[is_last]
        return float(np.diff(hits, prepend=0) @ (hits / np.maximum(counts, 1)) / hits.max(initial=1))

    return average_precision
