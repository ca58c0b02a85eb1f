"""What a model's thresholds and `accepted` achieved on the scored images."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kerastrain.evidence import Evidence
from kerastrain.inference.provenance import FamiliarityBar
from kerastrain.tasks.results import Outcomes, Rate

_DRIFT_LEVEL = 0.01  # the chance of calling ordinary images a drift


@dataclass(frozen=True)
class Accepted:
    """The images for which `accepted` is true. Their score is None if there are none."""

    share: float
    score: float | None = None

    @classmethod
    def among(cls, outcomes: Outcomes) -> "Accepted | None":
        if outcomes.accepted is None:
            return None
        share = float(outcomes.accepted.mean())
        return cls(share, outcomes.only(outcomes.accepted).scores("all").score if share else None)


@dataclass(frozen=True)
class Unfamiliar:
    """How many of some images look unlike the training set."""

    count: int
    share: float
    drift: bool  # whether that is more than chance explains
    ordinary_share: float

    @classmethod
    def of(cls, bar: FamiliarityBar, marked: Evidence) -> "Unfamiliar":
        """`marked` has `FamiliarityBar.refuses` for each image."""
        share, rate, drift = float(marked.values.mean()), bar.false_alarm_rate, False
        if 0 < rate < share and bar.held_out:  # A bar that learnt images set is too high for any new ones.
            trials, known = round(marked.effective_count), (bar.ordinary_groups or bar.ordinary_images) + 1
            chance = _chance_of_at_least(round(share * trials), trials, rate * known, (1 - rate) * known)
            drift = chance < _DRIFT_LEVEL
        return cls(int(marked.values.sum()), share, drift, rate)


def _chance_of_at_least(count: int, trials: int, below: float, above: float) -> float:
    """The beta-binomial tail. The bar is a rank among ordinary images, so the share below it is uncertain."""
    from scipy.special import betaln  # scipy.stats would take longer to import than a small `predict` runs.

    hits = np.arange(count, trials + 1)
    odds = betaln(hits + below, trials - hits + above) - betaln(hits + 1, trials - hits + 1)
    return float(np.exp(odds - betaln(below, above)).sum() / (trials + 1))


@dataclass(frozen=True)
class Achieved:
    """The `decisions` of `eval.json`."""

    task: dict[str, Any]  # from `Task.to_json`
    rates: dict[str, Rate]  # of a gate or a target, on images that it was not fitted to
    cross_fitted: bool  # whether those are the run's folds, and not the scored images
    accepted: Accepted | None
    unfamiliar: Unfamiliar | None
