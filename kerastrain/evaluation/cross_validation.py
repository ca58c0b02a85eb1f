"""Scores held-out logits as new images would be: by a calibration and thresholds fitted without them."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from kerastrain.config.decisions import DecisionConfig
from kerastrain.evaluation.examples import outcomes_of
from kerastrain.inference.predictor import Predictor
from kerastrain.significance import grouped_interval, jackknife_interval
from kerastrain.tasks.results import Outcomes
from kerastrain.tasks.task import Answered, Task

_JACKKNIFE_BLOCKS = 20


@dataclass(frozen=True)
class Evidence:
    """The logits of images that the weights behind them were not fitted to. Arrays have a row for each."""

    method: str  # "out of fold" or "validation"
    splits: tuple[str, ...]
    logits: np.ndarray
    targets: np.ndarray
    groups: np.ndarray
    digests: np.ndarray
    folds: np.ndarray

    def fit(self, task: Task, config: DecisionConfig, rows: np.ndarray | slice = slice(None)) -> Task:
        return task.fitted(self.logits[rows], self.targets[rows], config, self.groups[rows])

    @property
    def num_folds(self) -> int:
        return len(np.unique(self.folds))

    def cross_fitted(self, predictor: Predictor, config: DecisionConfig) -> tuple[Outcomes, np.ndarray]:
        """The outcomes and their groups, one fold after another. It needs two folds or more."""

        def batches() -> Iterator[Answered]:
            for fold in np.unique(self.folds):
                own = self.folds == fold
                fitted = dataclasses.replace(predictor, task=self.fit(predictor.task, config, ~own))
                outputs = fitted.outputs(tf.constant(self.logits[own]))
                yield (
                    {key: rows.numpy() for key, rows in outputs.items()},
                    self.targets[own],
                    [""] * own.sum(),
                )

        return outcomes_of(predictor.task, batches()), self.groups[np.argsort(self.folds, kind="stable")]


def cross_validation(evidence: Evidence, predictor: Predictor, config: DecisionConfig) -> dict[str, Any]:
    """The `cross_validation` of `eval.json`. Its interval allows for the likeness of a group's images."""
    task, (outcomes, groups) = predictor.task, evidence.cross_fitted(predictor, config)
    scores = task.score(outcomes, "train")
    if scores.yardstick.kind == "right":
        right = np.array(outcomes.columns(task.classes)[scores.yardstick.column], bool)
        interval = grouped_interval(right, groups)
    else:  # The score is no mean over the images.
        blocks = np.unique(groups, return_inverse=True)[1] % _JACKKNIFE_BLOCKS
        without = [task.score(outcomes.only(blocks != block), "train").score for block in np.unique(blocks)]
        low, high = jackknife_interval(scores.score, without)
        interval = low, min(high, 1.0)
    return {
        "folds": evidence.num_folds,
        "splits": list(evidence.splits),
        "num_examples": len(outcomes),
        "headline": scores.headline,
        "score": scores.score,
        "interval": list(interval),
        **{name: value for name, value in vars(scores).items() if isinstance(value, float)},
    }
