"""Each tag is learnt by its own binary cross-entropy."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from kerastrain.config.optimization import LossConfig
from kerastrain.tasks.multi_label import scores
from kerastrain.tasks.multi_label.targets import Tags
from kerastrain.tasks.results import Doubts, may_overrule
from kerastrain.tasks.task import Objective, PerExample, Tally

# Odds against a tag. Among an image's many tags, one is often a little doubtful by chance.
_DOUBTED_ODDS, _SUSPECT_ODDS = 3, 20


@dataclass(frozen=True)
class TagObjective(Objective):
    targets: Tags

    best_metrics: ClassVar = {"mean_average_precision": 1, "f1": 1, "loss": -1}
    merit_name = "F1 per image"
    unused_flags = ("smoothing_spread", "top_k")
    flag_defaults: ClassVar = {"label_smoothing": 0.0, "crop_area": (0.7, 1.0)}  # A crop may lose a tag.

    def loss(self, config: LossConfig, counts: Sequence[int]) -> PerExample:
        from kerastrain.tasks.multi_label.losses import build_loss

        loss = build_loss(config, self.targets.shares or [0.5] * len(self.targets.classes))
        return lambda targets, logits: loss(targets, self.targets.unscaled(logits))

    def measures(self) -> dict[str, Any]:
        from kerastrain.tasks.multi_label.losses import image_f1

        return {"f1": lambda targets, logits: image_f1(targets, self.targets.unscaled(logits))}

    def tally(self, best_metric: str) -> Tally | None:
        from kerastrain.tasks.tallies import RankTally

        ranked = best_metric == "mean_average_precision"
        return RankTally(best_metric, len(self.targets.classes), self.targets.unscaled) if ranked else None

    def head_loss(self, logits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        from scipy.special import expit

        log_odds = self.targets.unscaled(logits)
        return scores.cross_entropy(log_odds, targets), np.nan_to_num(expit(log_odds) - targets)

    def best_constant(self, targets: np.ndarray) -> np.ndarray:
        return self.targets.measured(targets).scaling[1] - self.targets.scaling[1]

    def merit(self, logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return scores.image_f1(self.targets.unscaled(logits) >= 0, targets)

    def doubts(self, logits: np.ndarray, targets: np.ndarray, groups: np.ndarray) -> Doubts:
        """The doubt is the probability that the image's worst tag, given or left out, is the other way."""
        from scipy.special import expit

        # The logits leave out how common a tag is, which says nothing about this image.
        against, by_sight = (
            np.nan_to_num(x * (1 - 2 * targets), nan=-np.inf) for x in (self.targets.unscaled(logits), logits)
        )
        lead = np.minimum(against, by_sight)
        for tag, given in enumerate(targets.T):
            for own, rivals in ((given == 1, given == 0), (given == 0, given == 1)):
                lead[own, tag] *= may_overrule(against[own, tag] < 0, groups[own], rivals.sum())
        suggested = np.where(lead > np.log(_DOUBTED_ODDS), 1 - targets, targets)
        return Doubts(suggested, expit(against.max(1).astype(float)), lead.max(1) > np.log(_SUSPECT_ODDS))
