"""What a model's thresholds and `accepted` achieved on the scored images."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from kerastrain.evidence import Evidence
from kerastrain.inference.provenance import FamiliarityBar
from kerastrain.tasks.results import Interval, Outcomes, Rate

if TYPE_CHECKING:  # `compare` reads these types without TensorFlow.
    from kerastrain.inference.predictor import Predictor

_DRIFT_LEVEL = 0.01  # the chance of calling ordinary images a drift


@dataclass(frozen=True)
class Accepted:
    """The images for which `accepted` is true. Their score is None if there are none."""

    share: float
    score: float | None = None
    headline: str | None = None

    @classmethod
    def among(cls, outcomes: Outcomes) -> "Accepted | None":
        if outcomes.accepted is None:
            return None
        if not outcomes.accepted.any():
            return cls(0.0)
        scores = outcomes.only(outcomes.accepted).scores("all")
        return cls(float(outcomes.accepted.mean()), scores.score, scores.headline)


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
    fitted_here: bool  # whether the decisions were fitted to some of the scored images
    accepted: Accepted | None
    unfamiliar: Unfamiliar | None


def achieved(
    predictor: "Predictor",
    outcomes: Outcomes,
    seen: np.ndarray,
    fitted: np.ndarray,
    cross_fitted: dict[str, Rate],
    by_folds: bool,
) -> Achieved | None:
    """The masks mark the images that were trained on, and those that the decisions were fitted to.

    The run's `cross_fitted` rates stand in if no image is left, or if `by_folds` asks for them.
    """
    if predictor.provenance.decisions is None:
        return None
    fresh, unfamiliar = ~(seen | fitted), None
    crossed = bool(cross_fitted) and (by_folds or not fresh.any())
    rates = cross_fitted if crossed else outcomes.only(fresh).rates() if fresh.any() else {}
    if (bar := predictor.provenance.familiarity_bar) and outcomes.familiarity is not None:
        refused = bar.refuses(outcomes.familiarity, outcomes.accepted)
        unfamiliar = Unfamiliar.of(bar, outcomes.evidence(refused))
    fitted_here = bool((fitted & ~seen).any())
    return Achieved(
        predictor.task.to_json(), rates, crossed, fitted_here, Accepted.among(outcomes), unfamiliar
    )
