"""Classes are learnt by cross-entropy, or one of its focal forms."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from kerastrain.config.optimization import LossConfig
from kerastrain.errors import InputError
from kerastrain.evidence import Evidence
from kerastrain.tasks.results import Doubts, may_overrule
from kerastrain.tasks.single_label.targets import members
from kerastrain.tasks.task import Objective, PerExample, Tally

# A label is likely wrong when another class is this many times as probable.
_SUSPECT_ODDS = 5


@dataclass(frozen=True)
class ClassObjective(Objective):
    best_metrics: ClassVar = {"balanced_accuracy": 1, "accuracy": 1, "macro_f1": 1, "roc_auc": 1, "loss": -1}
    merit_name = "accuracy"

    def require_learnable(self) -> None:
        if len(self.targets.classes) < 2:
            raise InputError(
                f"--data has only one class, {self.targets.classes[0]!r}, so there is nothing to tell apart. "
                "Name the folder that holds one folder for each class, or for good parts use --task=anomaly."
            )

    def loss(self, config: LossConfig, counts: Sequence[int]) -> PerExample:
        from kerastrain.tasks.single_label.losses import build_loss

        return build_loss(config, counts)

    def measures(self) -> dict[str, Any]:
        return {"accuracy": "accuracy"}

    def tally(self, best_metric: str) -> Tally | None:
        from kerastrain.tasks.tallies import ClassTally, RankTally, against_the_rest

        if best_metric == "roc_auc":
            return RankTally(best_metric, len(self.targets.classes), against_the_rest)
        return None if best_metric in ("accuracy", "loss") else ClassTally(len(self.targets.classes))

    def head_loss(self, logits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        own = np.arange(len(targets)), targets
        shifted = logits - logits.max(1, keepdims=True)
        slopes = np.exp(shifted)
        totals = slopes.sum(1, keepdims=True)
        slopes /= totals
        slopes[own] -= 1
        return np.log(totals[:, 0]) - shifted[own], slopes

    def best_constant(self, targets: np.ndarray) -> np.ndarray:
        return np.log(self.targets.counts(targets) + 1e-9)

    def merit(self, logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return (logits.argmax(1) == targets).astype(float)

    def doubts(self, logits: np.ndarray, targets: np.ndarray, groups: np.ndarray) -> Doubts:
        """The doubt is the probability of all the other classes together."""
        positions, answers, counts = np.arange(len(targets)), logits.argmax(1), self.targets.counts(targets)
        # What a class leads by only because it is the commoner one says nothing about this image.
        head_start = np.log(np.maximum(counts[answers] / counts[targets], 1))
        lead = logits[positions, answers] - logits[positions, targets] - head_start
        for rows in members(targets, len(counts)):
            lead[rows] *= may_overrule(answers[rows] == targets[rows], groups[rows], counts[answers[rows]])
        # Answers that may be no better than chance overrule nothing.
        lead *= Evidence(answers == targets, groups).share().interval[0] > 1 / np.count_nonzero(counts)
        doubt = -np.expm1(-self.head_loss(logits, targets)[0].astype(float))
        return Doubts(np.where(lead > 0, answers, targets), doubt, lead > np.log(_SUSPECT_ODDS))
