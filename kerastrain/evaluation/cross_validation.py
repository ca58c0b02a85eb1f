"""Scores held-out logits as new images would be: by a calibration and thresholds fitted without them."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import tensorflow as tf

from kerastrain.config.decisions import DecisionConfig
from kerastrain.inference.decisions import CrossValidation
from kerastrain.inference.predictor import Predictor
from kerastrain.inference.provenance import FittedOn, Method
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

    @property
    def origin(self) -> FittedOn:
        return FittedOn(self.method, self.splits, len(self.logits))

    def only(self, kept: np.ndarray) -> Self:
        arrays = (self.logits, self.targets, self.groups, self.digests, self.folds)
        return type(self)(self.method, self.splits, *(rows[kept] for rows in arrays))

    def fit(self, task: Task, config: DecisionConfig) -> Task:
        return task.fitted(self.logits, self.targets, config, self.groups)

    def cross_fitted(self, predictor: Predictor, config: DecisionConfig) -> Outcomes:
        """Each fold's outcomes under decisions fitted to the other folds. `predictor` has those of all."""

        def batches() -> Iterator[Answered]:
            for fold in np.unique(self.folds):
                own = self.folds == fold
                fitted = dataclasses.replace(predictor, task=self.only(~own).fit(predictor.task, config))
                outputs = fitted.outputs(tf.constant(self.logits[own]))
                yield {key: x.numpy() for key, x in outputs.items()}, self.targets[own], [""] * own.sum()

        outcomes = predictor.task.decision.collect(batches())
        return dataclasses.replace(outcomes, groups=self.groups[np.argsort(self.folds, kind="stable")])

    def cross_validation(
        self, predictor: Predictor, config: DecisionConfig, *, twins_grouped: bool
    ) -> CrossValidation:
        """Scores what `cross_fitted` gives."""
        scores = self.cross_fitted(predictor, config).scores("train")
        return CrossValidation(
            folds=self.num_folds,
            splits=self.splits,
            num_examples=scores.num_examples,
            num_groups=len(np.unique(self.groups)) if twins_grouped else None,
            headline=scores.headline,
            score=scores.score,
            interval=scores.interval,
            metrics={key: value for key, value in vars(scores).items() if isinstance(value, float)},
        )
