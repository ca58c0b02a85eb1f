"""What a model's thresholds and `accepted` achieved on the scored images."""

from dataclasses import dataclass
from typing import Any

from kerastrain.evidence import Evidence
from kerastrain.inference.provenance import FamiliarityBar
from kerastrain.tasks.results import Interval, Outcomes, Rate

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
    interval: Interval
    drift: bool  # whether that is more than chance explains
    ordinary_share: float

    @classmethod
    def of(cls, bar: FamiliarityBar, marked: Evidence) -> "Unfamiliar":
        """`marked` has `FamiliarityBar.refuses` for each image."""
        from scipy import stats

        found, rate, drift = marked.share(), bar.false_alarm_rate, False
        if rate and bar.held_out:  # A bar that learnt images set is too high for any new ones.
            # The bar is a rank among some ordinary images, so the share below it is itself uncertain.
            trials, known = round(marked.effective_count), (bar.ordinary_groups or bar.ordinary_images) + 1
            chance = stats.betabinom(trials, rate * known, (1 - rate) * known)
            drift = bool(chance.sf(round(found.value * trials) - 1) < _DRIFT_LEVEL)
        return cls(int(marked.values.sum()), found.value, found.interval, drift, rate)


@dataclass(frozen=True)
class Achieved:
    """The `decisions` of `eval.json`."""

    task: dict[str, Any]  # from `Task.to_json`
    rates: dict[str, Rate]  # of a gate or a target, on images that it was not fitted to
    cross_fitted: bool  # whether those are the run's folds, and not the scored images
    accepted: Accepted | None
    unfamiliar: Unfamiliar | None
