"""From logits to values in the user's units, each with an interval that holds the truth 9 times in 10."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from kerastrain.config.decisions import DecisionConfig
from kerastrain.evidence import Evidence
from kerastrain.tasks.regression.scores import RegressionOutcomes
from kerastrain.tasks.regression.targets import Numbers, few_enough
from kerastrain.tasks.results import Answered, Arrays, Prediction, gathered
from kerastrain.tasks.task import Decision

if TYPE_CHECKING:
    import tensorflow as tf

COVERAGE = 0.9  # what an interval aims for


@dataclass(frozen=True)
class ValuePrediction(Prediction):
    names: tuple[str, ...] = ()
    value: tuple[float, ...] = ()
    margins: tuple[float | None, ...] = ()  # None for a target that has no interval

    @property
    def text(self) -> str:
        return ", ".join(
            f"{name} {value:.6g}" + ("" if margin is None else f" +/- {margin:.3g}")
            for name, value, margin in zip(self.names, self.value, self.margins, strict=True)
        )

    def cells(self) -> list[object]:
        return [
            cell
            for value, margin in zip(self.value, self.margins, strict=True)
            for cell in ((value, None, None) if margin is None else (value, value - margin, value + margin))
        ]

    def to_json(self) -> dict[str, Any]:
        return dict(itertools.zip_longest(_columns(self.names), self.cells()))


@dataclass(frozen=True)
class NumberDecision(Decision):
    targets: Numbers
    margins: tuple[float | None, ...] = ()  # half the width of each target's interval

    @property
    def served(self) -> tuple[str, ...]:
        # JSON has no infinity to stand for a missing interval.
        return ("value",) if None in self._margins else ("value", "low", "high")

    def fitted(
        self, logits: np.ndarray, targets: np.ndarray, config: DecisionConfig, groups: np.ndarray
    ) -> Self:
        if not config.calibrate or not len(targets):
            return replace(self, margins=())
        errors = np.abs(self.targets.unscaled(logits) - self.targets.tamed(targets))
        return replace(self, margins=tuple(_margin(Evidence(x, groups).only(~np.isnan(x))) for x in errors.T))

    def outputs(self, logits: tf.Tensor) -> dict[str, tf.Tensor]:
        value = self.targets.unscaled(logits)
        if None in self._margins:
            return {"value": value}
        margins = np.array(self.margins, np.float32)
        return {"value": value, "low": value - margins, "high": value + margins}

    def explained(self, logits: np.ndarray, output: int | None = None) -> np.ndarray:
        """What moves a value, by default the first, away from its mean in training."""
        return (np.arange(len(logits)) == (output or 0)) * np.sign(logits)

    def collect(self, batches: Iterable[Answered]) -> RegressionOutcomes:
        def keep(outputs: Arrays, targets: np.ndarray) -> Arrays:
            return {"targets": targets.astype(np.float64), "values": outputs["value"].astype(np.float64)}

        fields = gathered(batches, keep)
        wild = self.targets.beyond_reach(fields["targets"])
        known = self.targets.counts(fields["targets"])
        # Many such values are no slips of the hand, but data that the model is truly wrong about.
        wild &= wild.sum(0) <= np.minimum(list(map(few_enough, known)), known - 1)
        deviations = tuple(self.targets.scaling[0].tolist())
        return RegressionOutcomes(
            classes=self.targets.classes, wild=wild, deviations=deviations, margins=self._margins, **fields
        )

    def prediction(self, filename: str, outputs: Arrays | str, top_k: int) -> ValuePrediction:
        if isinstance(outputs, str):
            return ValuePrediction(filename, self.targets.classes, error=outputs)
        return ValuePrediction(
            filename, self.targets.classes, tuple(outputs["value"].tolist()), self._margins
        )

    def prediction_columns(self, top_k: int) -> list[str]:
        return _columns(self.targets.classes)

    @property
    def _margins(self) -> tuple[float | None, ...]:
        return self.margins or (None,) * len(self.targets.classes)


def _columns(names: Sequence[str]) -> list[str]:
    endings = [f"_{name}" for name in names] if len(names) > 1 else [""]
    return [column + ending for ending in endings for column in ("value", "low", "high")]


def _margin(errors: Evidence) -> float | None:
    """The split-conformal bound on a new group's error, or None if these groups are too few to give one."""
    if not len(errors):
        return None
    rank = math.ceil(round(COVERAGE * len(errors) * (1 + 1 / errors.effective_count), 6))
    return float(np.sort(errors.values)[rank - 1]) if rank <= len(errors) else None
