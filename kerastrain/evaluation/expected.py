"""The one score to quote: the best-founded estimate from images that are new to the model."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, Self

from kerastrain.tasks.results import Outcomes, Scores

if TYPE_CHECKING:
    from kerastrain.inference.decisions import CrossValidation

# A test split has picked nothing, so it is preferred from this size on, where an accuracy is known to about
# a dozen points. Cross-validation has more images, but they also picked the model.
_ENOUGH_TEST_GROUPS = 50


@dataclass(frozen=True)
class Expected:
    """The task's main score, on images that were not trained on and are no twins of any that were."""

    score: float
    interval: tuple[float | None, float]  # 95%, by group. One group gives R2 no lower end.
    num_groups: int
    basis: Literal["test", "validation", "cross_validation"]
    num_examples: int

    @classmethod
    def of(cls, outcomes: Outcomes, scores: Scores) -> Self | None:
        """The estimate from these outcomes, if they give one. Any split but validation counts as a test."""
        if math.isnan(scores.score):
            return None
        groups = outcomes.evidence(outcomes.per_image).num_groups
        basis: Literal["test", "validation"] = "validation" if scores.split == "validation" else "test"
        return cls(scores.score, scores.interval, groups, basis, len(outcomes))


def best_founded(unseen: Expected | None, folded: CrossValidation | None) -> Expected | None:
    """Chooses between the scored images that are new, and cross-validation on the same data set.

    More groups win. The scored images also stand when they are clearly worse, since they then differ from
    the training images in a way that cross-validation cannot see.
    """
    if folded is None or folded.num_groups is None:
        return unseen
    if unseen is not None:
        enough = min(folded.num_groups, _ENOUGH_TEST_GROUPS) if unseen.basis == "test" else folded.num_groups
        if unseen.num_groups >= enough or unseen.interval[1] < folded.interval[0]:
            return unseen
    return Expected(folded.score, folded.interval, folded.num_groups, "cross_validation", folded.num_examples)
