"""A target is 1 for a tag that is there, and 0 for one that is not."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from kerastrain.tasks.vector import VectorTargets

NO_TAG = "(no tag)"


@dataclass(frozen=True)
class Tags(VectorTargets):
    # Whether a tag that a label does not name is absent, as in a list of tags, or else not known.
    lists_all: bool = True
    shares: tuple[float, ...] = ()  # of the training images that have each tag

    task = "multi_label"
    nouns = ("tag", "tags")
    label_form = "names"

    @property
    def unstated(self) -> float:
        return 0.0 if self.lists_all else math.nan

    @property
    def scaling(self) -> tuple[np.ndarray, np.ndarray]:
        """Logits are log-odds relative to a tag's share, so an untrained network starts at the right rate."""
        ones = np.ones(len(self.classes), np.float32)
        return ones, log_odds_of(self.shares or ones / 2)

    @property
    def strata_names(self) -> Sequence[str]:
        return (*self.classes, NO_TAG)

    def measured(self, values: np.ndarray) -> Self:
        shares = (self.counts(values) + 0.5) / ((~np.isnan(values)).sum(0) + 1)
        return replace(self, shares=tuple(shares.tolist()))

    def counts(self, values: np.ndarray) -> np.ndarray:
        return (values == 1).sum(0)

    def facts(self, values: np.ndarray) -> dict[str, str]:
        each = (values == 1).sum(1)
        bare = (each == 0).sum()
        return {
            "Tags": f"{each.mean():.1f} an image, at most {each.max():,}; {bare:,} image(s) have none",
            "Not known": f"{np.isnan(values).mean():.1%} of the pairs of an image and a tag",
        }

    def strata(self, values: np.ndarray) -> np.ndarray:
        """Each image's rarest tag, or the number of tags if it has none."""
        order = np.argsort(self.counts(values), kind="stable")
        present = (values == 1)[:, order]
        return np.where(present.any(1), order[present.argmax(1)], len(order))

    def presence(self, values: np.ndarray) -> np.ndarray:
        return values == 1

    def describe(self, value: np.ndarray) -> str:
        return listed(self.classes, np.asarray(value)) or NO_TAG


def listed(classes: Sequence[str], target: np.ndarray) -> str:
    """The tags that are there. One that is not known has a question mark after it."""
    tags = np.flatnonzero(target != 0).tolist()
    return "; ".join(classes[tag] + ("" if target[tag] == 1 else "?") for tag in tags)


def log_odds_of(probabilities: Any) -> np.ndarray:
    probabilities = np.asarray(probabilities, np.float64)
    return (np.log(probabilities) - np.log1p(-probabilities)).astype(np.float32)
