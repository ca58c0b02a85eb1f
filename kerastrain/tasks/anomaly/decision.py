"""From a score to a verdict, by a bar that held-out good parts set."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from kerastrain.config.decisions import DecisionConfig
from kerastrain.errors import InputError
from kerastrain.evidence import Evidence
from kerastrain.tasks.anomaly.scores import AnomalyOutcomes
from kerastrain.tasks.anomaly.targets import Parts
from kerastrain.tasks.gates import Gate
from kerastrain.tasks.results import Answered, Arrays, Prediction, gathered
from kerastrain.tasks.task import Decision

if TYPE_CHECKING:
    import tensorflow as tf

_COLUMNS = ("anomaly_score", "anomalous")
_OTHER_RATES = (0.01, 0.02, 0.05, 0.1, 0.2)  # for the report's table
_ROUNDING = 1e-4  # Scores of equal pictures may differ by this share between formats.


@dataclass(frozen=True)
class AnomalyPrediction(Prediction):
    anomaly_score: float | None = None
    anomalous: bool | None = None
    heat_map: list[list[float]] | None = None

    @property
    def text(self) -> str:
        return f"{'anomalous' if self.anomalous else 'good'}, score {self.anomaly_score:.3f}"

    def cells(self) -> list[object]:
        return [self.anomaly_score, int(bool(self.anomalous))]

    def to_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in (*_COLUMNS, "heat_map")}


@dataclass(frozen=True)
class Bar:
    threshold: float  # A score from here up is anomalous.
    asked: float  # the value of --false_alarm_rate
    false_alarm_rate: float  # the expected one, which is higher than that only if the good parts are too few

    @classmethod
    def of(cls, good: Evidence, rate: float) -> Self:
        """The split-conformal bound on a new group's score: a quantile, after adding a group above all."""
        places = len(good) * (1 + 1 / good.effective_count)
        rank = min(math.ceil(round((1 - rate) * places, 6)), len(good))
        return cls(float(np.sort(good.values)[rank - 1]) * (1 + _ROUNDING), rate, 1 - rank / places)


@dataclass(frozen=True)
class AnomalyDecision(Decision):
    """The network's one logit is the score. It gives the `heat_map` itself."""

    targets: Parts
    bar: Bar | None = None
    other_bars: tuple[Bar, ...] = ()

    flags = ("good_class",)

    @property
    def served(self) -> tuple[str, ...]:
        return *_COLUMNS, "heat_map"

    @property
    def cuts(self) -> dict[str, float]:
        return {"rejecting a part": self.bar.threshold} if self.bar else {}

    @property
    def gate(self) -> Gate:
        others = [bar.threshold for bar in self.other_bars]
        return Gate(threshold=self.bar.threshold if self.bar else None, tried=others)

    def require(self, config: DecisionConfig) -> None:
        super().require(config)
        if config.good_class not in (None, self.targets.good):
            raise InputError(
                f"This run has learnt {self.targets.good!r} as its --good_class. Use a new --run_dir."
            )

    def fitted(
        self, logits: np.ndarray, targets: np.ndarray, config: DecisionConfig, groups: np.ndarray
    ) -> Self:
        good = Evidence(logits[:, 0], groups).only(~self.targets.only_scored(targets))
        if not len(good):
            raise InputError("No good part is new to --pretrained, so none can set the bar. Drop that flag.")
        bar, *others = (Bar.of(good, rate) for rate in (config.false_alarm_rate, *_OTHER_RATES))
        return replace(self, bar=bar, other_bars=tuple(others))

    def outputs(self, logits: tf.Tensor) -> dict[str, tf.Tensor]:
        score = logits[:, 0]
        return {"anomaly_score": score, "anomalous": score >= (self.bar.threshold if self.bar else math.inf)}

    def explained(self, logits: np.ndarray, output: int | None = None) -> np.ndarray:
        return np.ones(1, np.float32)

    def collect(self, batches: Iterable[Answered]) -> AnomalyOutcomes:
        def keep(outputs: Arrays, labels: np.ndarray) -> Arrays:
            kept = {name: outputs[name] for name in _COLUMNS} | {"defect": self.targets.only_scored(labels)}
            if (maps := outputs.get("heat_map")) is not None:
                peaks = np.stack(np.divmod(maps.reshape(len(maps), -1).argmax(1), maps.shape[2]), 1)
                kept["around_peak"] = np.stack([peaks - 1, peaks + 2], 1) / maps.shape[1:]
            return kept

        return AnomalyOutcomes(
            classes=(str(self.targets.good), "defect"), gate=self.gate, **gathered(batches, keep)
        )

    def prediction(self, filename: str, outputs: Arrays | str, top_k: int) -> AnomalyPrediction:
        if isinstance(outputs, str):
            return AnomalyPrediction(filename, error=outputs)
        return AnomalyPrediction(filename, *(outputs[name].tolist() for name in self.served))

    def prediction_columns(self, top_k: int) -> list[str]:
        return list(_COLUMNS)
