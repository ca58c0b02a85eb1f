"""The metrics of one evaluation of an anomaly detector."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from kerastrain.tasks.anomaly.targets import Parts
from kerastrain.tasks.gates import Gate
from kerastrain.tasks.results import Interval, Metric, Outcomes, Rate, Scores


@dataclass(frozen=True, kw_only=True)
class AnomalyScores(Scores):
    task = Parts.task
    per_image = Metric("accuracy", "Accuracy", ".1%", column="correct")
    metrics = (Metric("roc_auc", "ROC AUC"), per_image)

    roc_auc: float  # NaN unless there are both good parts and defects
    roc_auc_interval: Interval | None
    accuracy: float  # of the verdicts
    located: Rate  # the defects with a mask, whose map has its peak within a patch of it


@dataclass(frozen=True, kw_only=True)
class AnomalyOutcomes(Outcomes):
    gate: Gate
    defect: np.ndarray
    anomaly_score: np.ndarray
    anomalous: np.ndarray
    # Two corners of the peak's patch with its neighbours, as shares of the height and the width.
    around_peak: np.ndarray | None = None
    on_mask: np.ndarray | None = None  # 1 or 0, and NaN without a mask

    @property
    def per_image(self) -> np.ndarray:
        return (self.anomalous == self.defect).astype(float)

    def with_masks(self, mask_of: Callable[[str], np.ndarray | None]) -> Self:
        on_mask = np.full(len(self), np.nan)
        for row in np.flatnonzero(self.defect):
            if (mask := mask_of(self.filenames[row])) is not None and self.around_peak is not None:
                (top, left), (bottom, right) = (
                    np.maximum(self.around_peak[row] * mask.shape, 0).round().astype(int)
                )
                on_mask[row] = mask[top:bottom, left:right].any()
        return replace(self, on_mask=on_mask)

    def rates(self) -> dict[str, Rate]:
        return self.gate.rates(self.evidence(self.defect), self.anomalous, self.anomaly_score)

    def scores(self, split: str) -> AnomalyScores:
        area = None
        if 0 < self.defect.sum() < len(self):
            weights = 1 / np.bincount(self.defect)[self.defect.astype(int)]  # Each side counts as much.
            area = self.evidence(np.stack([self.defect, self.anomaly_score], 1)).score(_roc_auc, weights)
        on_mask = np.full(len(self), np.nan) if self.on_mask is None else self.on_mask
        return AnomalyScores(
            split=split,
            num_examples=len(self),
            loss=float(1 - self.per_image.mean()),  # Nothing is trained, so it is the share of mistakes.
            roc_auc=area.value if area else np.nan,
            roc_auc_interval=area.interval if area else None,
            accuracy=float(self.per_image.mean()),
            located=Rate.of(self.evidence(on_mask == 1), ~np.isnan(on_mask)),
        )

    def _answer_columns(self) -> dict[str, Sequence[object]]:
        return {
            "label": [self.classes[defect] for defect in self.defect.tolist()],
            "anomaly_score": self.anomaly_score.tolist(),
            "anomalous": self.anomalous.astype(int).tolist(),
            "correct": self.per_image.astype(int).tolist(),
        }


def _roc_auc(rows: np.ndarray) -> float:
    """Takes rows of whether an image is a defect, and its score. With one side alone, it is chance."""
    from sklearn.metrics import roc_auc_score

    return float(roc_auc_score(*rows.T)) if np.ptp(rows[:, 0]) else 0.5
