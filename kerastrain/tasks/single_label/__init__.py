"""One class for each image."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from kerastrain.config.decisions import DecisionConfig
from kerastrain.config.optimization import LossConfig
from kerastrain.errors import InputError, suggest
from kerastrain.tasks.results import Doubts
from kerastrain.tasks.single_label import decisions, predictions
from kerastrain.tasks.single_label.predictions import ClassPrediction
from kerastrain.tasks.single_label.scores import SingleLabelOutcomes, SingleLabelScores, collect, score
from kerastrain.tasks.task import Answered, Tally, Task

if TYPE_CHECKING:
    import tensorflow as tf

# A label is likely wrong when another class is this many times as probable.
_SUSPECT_ODDS = 5


@dataclasses.dataclass(frozen=True)
class SingleLabel(Task):
    # With `sigmoid`, each class was trained apart, and the probabilities are the sigmoids over their sum.
    activation: str = "softmax"
    temperature: float = 1.0
    positive_class: str | None = None
    operating_point: decisions.OperatingPoint | None = None

    name = "single_label"
    best_metrics: ClassVar = {"balanced_accuracy": 1, "accuracy": 1, "macro_f1": 1, "roc_auc": 1, "loss": -1}
    metrics = ("accuracy",)
    merit_name = "accuracy"
    served = ("probabilities", "class_id")
    scores_type = SingleLabelScores

    def __post_init__(self) -> None:
        if isinstance(stored := self.operating_point, Mapping):
            object.__setattr__(self, "operating_point", decisions.OperatingPoint(**stored))

    @property
    def positive(self) -> int | None:
        return None if self.positive_class is None else self.classes.index(self.positive_class)

    def to_json(self) -> dict[str, Any]:
        point = self.operating_point
        return super().to_json() | {"operating_point": dataclasses.asdict(point) if point else None}

    def counts(self, targets: np.ndarray) -> np.ndarray:
        return np.bincount(targets, minlength=len(self.classes))

    def renumbered(
        self, targets: np.ndarray, numbers: np.ndarray, size: int
    ) -> tuple[np.ndarray, np.ndarray]:
        return numbers[targets], numbers[targets] >= 0

    def trained_with(self, config: LossConfig) -> Self:
        return dataclasses.replace(
            self, activation="sigmoid" if config.loss == "sigmoid_focal" else "softmax"
        )

    def loss(self, config: LossConfig, counts: Sequence[int]) -> Callable[[tf.Tensor, tf.Tensor], tf.Tensor]:
        from kerastrain.tasks.single_label.losses import build_loss

        return build_loss(config, counts)

    def tally(self, best_metric: str) -> Tally | None:
        from kerastrain.tasks.single_label.tally import ClassTally, RocTally

        if best_metric in ("accuracy", "loss"):
            return None
        return (RocTally if best_metric == "roc_auc" else ClassTally)(len(self.classes))

    def require_decisions(self, config: DecisionConfig) -> None:
        name = config.positive_class
        listed = ", ".join(self.classes[:10]) + (", ..." if len(self.classes) > 10 else "")
        if name is not None and name not in self.classes:
            hint = suggest(name, self.classes) or f" The classes are: {listed}."
            raise InputError(f"--positive_class: there is no class {name!r}.{hint}")
        if name is None and config.target_recall:
            raise InputError(f"--target_recall needs --positive_class, the class to find: one of {listed}.")

    def fitted(
        self,
        logits: np.ndarray,
        targets: np.ndarray,
        config: DecisionConfig,
        groups: np.ndarray | None = None,
    ) -> Self:
        task = dataclasses.replace(self, positive_class=config.positive_class)
        logits = logits.astype(np.float64)
        if self.activation == "sigmoid":
            logits = -np.logaddexp(0, -logits)
        temperature, point = 1.0, None
        if config.calibrate and len(targets) >= decisions.LEAST_TO_CALIBRATE:
            temperature = decisions.fit_temperature(logits, targets)
        if config.target:
            point = decisions.fit_operating_point(
                logits / temperature, targets, groups, task.positive, *config.target
            )
        return dataclasses.replace(task, temperature=temperature, operating_point=point)

    def fitted_notes(self) -> list[tuple[str, bool]]:
        notes = decisions.describe(self.operating_point, self.positive_class) if self.operating_point else []
        if self.temperature != 1:
            notes.insert(
                0, (f"Probabilities are calibrated by a temperature of {self.temperature:.3g}.", False)
            )
        return notes

    def head_loss(self, logits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        own = np.arange(len(targets)), targets
        shifted = logits - logits.max(1, keepdims=True)
        slopes = np.exp(shifted)
        totals = slopes.sum(1, keepdims=True)
        slopes /= totals
        slopes[own] -= 1
        return np.log(totals[:, 0]) - shifted[own], slopes

    def merit(self, logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return (logits.argmax(1) == targets).astype(float)

    def strata(self, targets: np.ndarray) -> np.ndarray:
        return targets

    def target_trials(self, outcomes: SingleLabelOutcomes) -> tuple[np.ndarray, np.ndarray] | None:
        if self.operating_point is None:
            return None
        if self.positive is None:
            assert outcomes.accepted is not None
            return outcomes.accepted, outcomes.correct
        about = outcomes.labels if self.operating_point.rate == "recall" else outcomes.predicted
        return about == self.positive, outcomes.correct

    def outputs(self, logits: tf.Tensor) -> dict[str, tf.Tensor]:
        import tensorflow as tf

        if self.activation == "sigmoid":
            logits = tf.math.log_sigmoid(logits)
        if self.temperature != 1:
            logits = logits / self.temperature
        probabilities = tf.nn.softmax(logits)
        outputs = {
            "probabilities": probabilities,
            "class_id": tf.argmax(probabilities, -1),
            "log_probabilities": tf.nn.log_softmax(logits),  # exact where a probability underflows
        }
        threshold = self.operating_point.threshold if self.operating_point else None
        if threshold is None:
            return outputs
        if self.positive is None:
            return outputs | {"sure": tf.reduce_max(probabilities, -1) >= threshold}
        return outputs | {"class_id": self._answer_at(threshold, outputs["log_probabilities"])}

    def _answer_at(self, least_log_odds: float, log_probabilities: tf.Tensor) -> tf.Tensor:
        """The positive class where it is likely enough, and else the likeliest other one.

        It compares log-odds, because probabilities round to 1, in ops that every export format has.
        """
        import tensorflow as tf

        own = np.float32(np.arange(len(self.classes)) == self.positive)
        others = log_probabilities - 1e4 * own
        top = tf.reduce_max(others, -1, keepdims=True)
        rest = top + tf.math.log(tf.reduce_sum(tf.exp(others - top), -1, keepdims=True))
        found = tf.reduce_sum(log_probabilities * own, -1, keepdims=True) - rest >= least_log_odds
        return tf.argmax(others + 2e4 * own * tf.cast(found, tf.float32), -1)

    def explained(self, logits: np.ndarray, output: int | None = None) -> np.ndarray:
        """Weighs the class's logit against the mean logit, since raising all alike changes no answer."""
        answer = int(self.outputs(logits[None])["class_id"][0]) if output is None else output
        return super().explained(logits, answer) - 1 / len(logits)

    def text_outputs(self, outputs: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        import tensorflow as tf

        return {"class_name": tf.gather(self.served_names, outputs["class_id"])}

    def collect(self, batches: Iterable[Answered]) -> SingleLabelOutcomes:
        return collect((x["log_probabilities"], labels, names, x["class_id"]) for x, labels, names in batches)

    def score(self, outcomes: SingleLabelOutcomes, split: str) -> SingleLabelScores:
        return score(outcomes, self.classes, split, self.positive)

    def describe(self, target: np.ndarray) -> str:
        return self.classes[int(target)]

    def doubts(self, logits: np.ndarray, targets: np.ndarray, groups: Any = None) -> Doubts:
        """The doubt is the probability of all the other classes together."""
        doubt = -np.expm1(-self.head_loss(logits, targets)[0].astype(float))
        lead = logits.max(1) - logits[np.arange(len(targets)), targets]
        return Doubts(np.where(lead > 0, logits.argmax(1), targets), doubt, lead > np.log(_SUSPECT_ODDS))

    def read_target(self, text: str) -> np.ndarray:
        if text not in self.classes:
            hint = suggest(text, self.classes) or " A new class needs an image in the source."
            raise InputError(f"{text!r} is not one of the classes.{hint}")
        return np.array(self.classes.index(text))

    def prediction(
        self, filename: str, outputs: Mapping[str, np.ndarray] | str, top_k: int
    ) -> ClassPrediction:
        if isinstance(outputs, str):
            return ClassPrediction(filename, error=outputs)
        return ClassPrediction(filename, predictions.choices(outputs, self.classes, top_k))

    def prediction_columns(self, top_k: int) -> list[str]:
        return predictions.columns(top_k)
