"""Scores held-out logits as new images would be: by a calibration and thresholds fitted without them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from kerastrain.config.decisions import DecisionConfig
from kerastrain.evidence import widened_for_folds
from kerastrain.inference.decisions import CrossValidation
from kerastrain.inference.provenance import Method
from kerastrain.tasks.results import Answered, Outcomes
from kerastrain.tasks.task import Task


@dataclass(frozen=True)
class FoldedLogits:
    """The logits of images that the weights behind them were not fitted to. Arrays have a row for each."""

    method: Method
    splits: tuple[str, ...]
    logits: np.ndarray
    targets: np.ndarray
    groups: np.ndarray
    digests: np.ndarray
    folds: np.ndarray

    @property
    def num_folds(self) -> int:
        return len(np.unique(self.folds))

    def only(self, kept: np.ndarray) -> Self:
        arrays = (self.logits, self.targets, self.groups, self.digests, self.folds)
        return type(self)(self.method, self.splits, *(rows[kept] for rows in arrays))

    def fit(self, task: Task, config: DecisionConfig) -> Task:
        return task.fitted(self.logits, self.targets, config, self.groups)

    def cross_fitted(self, task: Task, config: DecisionConfig) -> Outcomes:
        """Each fold's outcomes under decisions fitted to the other folds. `task` has those of all."""

        def batches() -> Iterator[Answered]:
            for own in self.folds == np.unique(self.folds)[:, None]:
                given = self.only(~own).fit(task, config).decision.outputs(self.logits[own])
                outputs = {"accepted" if key == "sure" else key: np.asarray(x) for key, x in given.items()}
                yield outputs, self.targets[own], [""] * own.sum()

        groups = self.groups[np.argsort(self.folds, kind="stable")]
        return replace(task.decision.collect(batches()), groups=groups)

    def cross_validation(
        self, task: Task, config: DecisionConfig, *, twins_grouped: bool
    ) -> CrossValidation | None:
        """Scores what `cross_fitted` gives, if these images have a score."""
        scores = self.cross_fitted(task, config).scores("train")
        if np.isnan(scores.score):
            return None
        return CrossValidation(
            folds=self.num_folds,
            splits=self.splits,
            num_examples=scores.num_examples,
            num_groups=len(np.unique(self.groups)) if twins_grouped else None,
            headline=scores.headline,
            score=scores.score,
            interval=widened_for_folds(scores.score, scores.interval, scores.metrics[0].least),
            metrics={key: value for key, value in vars(scores).items() if isinstance(value, float)},
        )
