"""From logits to tags: each tag's calibration and threshold. Log-odds and targets are `[N, tags]`."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from kerastrain.config.decisions import DecisionConfig
from kerastrain.tasks import thresholds
from kerastrain.tasks.multi_label.scores import MultiLabelOutcomes, cross_entropy
from kerastrain.tasks.multi_label.targets import Tags, log_odds_of
from kerastrain.tasks.results import Answered, Arrays, Prediction, gathered
from kerastrain.tasks.task import Decision

if TYPE_CHECKING:
    import tensorflow as tf

_LEAST_TO_CALIBRATE = 20
# Standard deviations of the priors on (log slope, shift): the part that all tags share, and each tag's own.
_SHARED, _OWN = np.array([[1.0], [2.0]]), np.array([[0.4], [0.7]])
_RIGHT_ANSWERS_ASSUMED = 2  # They keep the threshold of a tag with few examples near one half.
_MOST_LOG_ODDS = 30.0  # A threshold is stored as a probability, which must not round to 1.


@dataclass(frozen=True)
class TagPrediction(Prediction):
    tags: tuple[str, ...] = ()  # most probable first
    probabilities: dict[str, float] = field(default_factory=dict)

    @property
    def text(self) -> str:
        return ", ".join(f"{tag} {self.probabilities[tag]:.1%}" for tag in self.tags) or "no tag"

    def cells(self) -> list[object]:
        return ["; ".join(self.tags), *self.probabilities.values()]

    def to_json(self) -> dict[str, Any]:
        return {"tags": list(self.tags), "probabilities": self.probabilities}


@dataclass(frozen=True)
class TagDecision(Decision):
    targets: Tags
    # The served log-odds are slope * the trained log-odds + shift.
    slopes: tuple[float, ...] = ()
    shifts: tuple[float, ...] = ()
    thresholds: tuple[float, ...] = ()  # the least probability at which each tag is selected
    aim: str = ""  # of fitted thresholds, in words that are only ever shown
    target: tuple[str, float] | None = None  # the rate that they aim at, and its value
    unassured: tuple[str, ...] = ()  # the tags whose held-out images cannot promise that

    flags = ("threshold", "target_recall", "target_precision")
    classifies = True

    @property
    def served(self) -> tuple[str, ...]:
        return "probabilities", "selected"

    @property
    def cuts(self) -> dict[str, float]:
        return {
            f"the tag {tag!r}": least for tag, least in zip(self.targets.classes, self._least, strict=True)
        }

    def fitted(
        self, logits: np.ndarray, targets: np.ndarray, config: DecisionConfig, groups: np.ndarray
    ) -> Self:
        log_odds, tags = self.targets.unscaled(logits).astype(np.float64), self.targets.classes
        slopes = shifts = least = np.zeros(0)
        aim, assured = "", np.ones(len(tags), bool)
        if config.calibrate and len(targets) >= _LEAST_TO_CALIBRATE:
            slopes, shifts = fit_calibration(log_odds, targets)
            log_odds = log_odds * slopes + shifts
            aim, least = "F1", thresholds_for_f1(log_odds, targets)
        if config.threshold:
            aim, least = "", np.full(len(tags), config.threshold)
        elif config.target:
            aim = f"a {config.target[0]} of {100 * config.target[1]:g}%"
            least, assured = thresholds_for_target(log_odds, targets, *config.target, groups)
        return replace(
            self,
            slopes=tuple(slopes.tolist()),
            shifts=tuple(shifts.tolist()),
            thresholds=tuple(least.tolist()),
            aim=aim,
            target=config.target,
            unassured=tuple(itertools.compress(tags, ~assured)),
        )

    def outputs(self, logits: tf.Tensor) -> dict[str, tf.Tensor]:
        import tensorflow as tf

        log_odds = self.targets.unscaled(logits)
        if self.slopes:
            log_odds = log_odds * np.array(self.slopes, np.float32) + np.array(self.shifts, np.float32)
        return {
            "probabilities": tf.sigmoid(log_odds),
            "selected": log_odds >= log_odds_of(self._least),  # Probabilities round to 1.
            "log_odds": log_odds,
        }

    def explained(self, logits: np.ndarray, output: int | None = None) -> np.ndarray:
        """What speaks for a tag, by default the most probable one."""
        tag = int(np.argmax(self.outputs(logits[None])["log_odds"])) if output is None else output
        return (np.arange(len(logits)) == tag).astype(np.float32)

    def collect(self, batches: Iterable[Answered]) -> MultiLabelOutcomes:
        def keep(outputs: Arrays, targets: np.ndarray) -> Arrays:
            losses = cross_entropy(outputs["log_odds"].astype(np.float64), targets)
            return {key: outputs[key] for key in self.served} | {"targets": targets, "losses": losses}

        aim = self.target[0] if self.target else None
        return MultiLabelOutcomes(
            classes=self.targets.classes, thresholds=self._least, aim=aim, **gathered(batches, keep)
        )

    def prediction(self, filename: str, outputs: Arrays | str, top_k: int) -> TagPrediction:
        if isinstance(outputs, str):
            return TagPrediction(filename, error=outputs)
        tags, order = self.targets.classes, np.argsort(-outputs["log_odds"], kind="stable")
        probabilities = dict(zip(tags, outputs["probabilities"].tolist(), strict=True))
        return TagPrediction(
            filename, tuple(tags[tag] for tag in order if outputs["selected"][tag]), probabilities
        )

    def prediction_columns(self, top_k: int) -> list[str]:
        return ["tags", *(f"probability_{tag}" for tag in self.targets.classes)]

    @property
    def _least(self) -> tuple[float, ...]:
        return self.thresholds or (0.5,) * len(self.targets.classes)


def fit_calibration(log_odds: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Platt's slope and shift for each tag. A tag with few examples stays near those that suit all."""
    from scipy.optimize import minimize
    from scipy.special import expit

    known, present = ~np.isnan(targets), targets == 1
    spreads = np.hstack([_SHARED, np.repeat(_OWN, targets.shape[1], 1)])

    def line(point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        parts = point.reshape(2, -1) * spreads
        log_slopes, shifts = parts[:, :1] + parts[:, 1:]
        return np.exp(log_slopes), shifts

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        slopes, shifts = line(point)
        fitted = log_odds * slopes + shifts
        errors = known * (expit(fitted) - present)
        own = np.stack([(errors * log_odds).sum(0) * slopes, errors.sum(0)])
        gradient = np.hstack([own.sum(1, keepdims=True), own]) * spreads
        loss = (known * (np.logaddexp(0, fitted) - present * fitted)).sum()
        return loss + point @ point / 2, gradient.ravel() + point

    bounds = [(-6, 6)] * spreads.size
    return line(minimize(objective, np.zeros(spreads.size), jac=True, method="L-BFGS-B", bounds=bounds).x)


def thresholds_for_f1(log_odds: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Each tag's threshold on its probability: half the F1 that can be reached (Lipton, arXiv:1402.1892).

    That is far steadier than the cut that happens to score best. The F1 is the mean of the tag's own and that
    of all tags together, since a tag that cannot be learnt has its best F1 when every image gets it.
    """
    known, present = ~np.isnan(targets), targets == 1
    own = [_best_f1(log_odds[rows, tag], present[rows, tag]) for tag, rows in enumerate(known.T)]
    return (np.array(own) + _best_f1(log_odds[known], present[known])) / 4


def thresholds_for_target(
    log_odds: np.ndarray, targets: np.ndarray, rate: str, target: float, groups: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Thresholds that give each tag that "recall" or "precision", and whether each one is assured to."""
    fit = thresholds.FOR_RATE[rate]
    found = [
        fit(scores[rows], wanted[rows], target, groups[rows])
        if wanted.any()
        else thresholds.Threshold(0.0, False)
        for scores, wanted, rows in zip(log_odds.T, (targets == 1).T, ~np.isnan(targets).T, strict=True)
    ]
    cuts, assured = map(np.array, zip(*found, strict=True))
    return 1 / (1 + np.exp(-np.clip(cuts, -_MOST_LOG_ODDS, _MOST_LOG_ODDS))), assured


def _best_f1(scores: np.ndarray, present: np.ndarray) -> float:
    hits = np.append(0, np.cumsum(present[np.argsort(-scores, kind="stable")])) + _RIGHT_ANSWERS_ASSUMED
    return float(np.max(2 * hits / (np.arange(len(hits)) + present.sum() + 2 * _RIGHT_ANSWERS_ASSUMED)))
