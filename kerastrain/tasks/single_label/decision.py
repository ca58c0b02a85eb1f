"""From logits to a class: a temperature, and an operating point for a gate or a target."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from kerastrain.config.decisions import DecisionConfig
from kerastrain.config.optimization import LossConfig
from kerastrain.errors import InputError, suggest
from kerastrain.evidence import Evidence
from kerastrain.tasks import thresholds
from kerastrain.tasks.gates import Gate, Target
from kerastrain.tasks.results import Answered, Arrays, Prediction
from kerastrain.tasks.single_label.ranking import log_odds_of
from kerastrain.tasks.single_label.scores import SingleLabelOutcomes, collect
from kerastrain.tasks.single_label.targets import Classes
from kerastrain.tasks.task import Decision
from kerastrain.text import some

if TYPE_CHECKING:
    import tensorflow as tf

_LEAST_TO_CALIBRATE = 10
_ENOUGH_LOGITS = 4_000_000
# A smaller temperature would magnify rounding, by which the served answers differ from the evaluated ones.
_LEAST_TEMPERATURE, _MOST_TEMPERATURE = 0.05, 20.0
_RULED_OUT = 1e4  # taken from a log-probability; float16 can hold it


@dataclass(frozen=True)
class OperatingPoint:
    # The least log-odds at which an image is flagged. With no class to flag, the least confidence that is
    # accepted. It is None when no held-out image was one to flag.
    threshold: float | None
    # These describe the target that it was fitted for, if it was.
    rate: str | None = None  # "recall" or "precision"
    target: float | None = None
    assured: bool = False
    evidence: int = 0  # the independent held-out images that were to be flagged, or all of them

    @property
    def aim(self) -> Target | None:
        return (self.rate, self.target) if self.rate and self.target else None


@dataclass(frozen=True)
class Choice:
    class_name: str
    class_id: int
    probability: float


@dataclass(frozen=True)
class ClassPrediction(Prediction):
    top: tuple[Choice, ...] = ()  # the answer, and then the most probable others

    @property
    def text(self) -> str:
        return ", ".join(f"{choice.class_name} {choice.probability:.1%}" for choice in self.top)

    def cells(self) -> list[object]:
        return [value for choice in self.top for value in vars(choice).values()]

    def to_json(self) -> dict[str, Any]:
        top = [vars(choice) for choice in self.top]
        best = top[0] if top else {"class_name": None, "class_id": None, "probability": None}
        return best | {"top": top}


@dataclass(frozen=True)
class ClassDecision(Decision):
    targets: Classes
    # With `sigmoid`, each class was trained apart, and the probabilities are the sigmoids over their sum.
    activation: str = "softmax"
    temperature: float = 1.0
    positive_class: str | None = None
    good_class: str | None = None
    operating_point: OperatingPoint | None = None

    flags = DecisionConfig.AIMS
    classifies = True

    @property
    def served(self) -> tuple[str, ...]:
        return "probabilities", "class_id"

    @property
    def flagged(self) -> tuple[int, ...]:
        """The classes to catch: the positive one, or all but the good one."""
        return tuple(
            label
            for label, name in enumerate(self.targets.classes)
            if name == self.positive_class or self.good_class not in (None, name)
        )

    @property
    def cuts(self) -> dict[str, float]:
        if (threshold := self._threshold) is None:
            return {}
        if not self.flagged:
            return {"accepting an answer": threshold}
        purpose = "rejecting a part" if self.positive_class is None else f"answering {self.positive_class!r}"
        return {purpose: float(np.exp(-np.logaddexp(0, -threshold)))}

    @property
    def gate(self) -> Gate | None:
        if not self.flagged:
            return None
        aim = self.operating_point.aim if self.operating_point else None
        gate = Gate(threshold=next(iter(self.cuts.values()), None), target=aim)
        if self.positive_class is None:
            return gate
        return replace(gate, wanted=f"'{self.positive_class}' images", others="others")

    def require(self, config: DecisionConfig) -> None:
        super().require(config)
        classes = self.targets.classes
        named = {"positive_class": config.positive_class, "good_class": config.good_class}
        for flag, name in named.items():
            if name is not None and name not in classes:
                hint = suggest(name, classes) or f" The classes are: {some(classes, 10)}."
                raise InputError(f"--{flag}: there is no class {name!r}.{hint}")
        if None not in named.values():
            raise InputError("--positive_class and --good_class both say what to catch. Drop one.")
        if config.target_recall and not any(named.values()):
            raise InputError(
                "--target_recall needs --positive_class, the class to catch, or --good_class, the one to "
                f"pass: one of {some(classes, 10)}."
            )

    def trained_with(self, config: LossConfig) -> Self:
        return replace(self, activation="sigmoid" if config.loss == "sigmoid_focal" else "softmax")

    def fitted(
        self, logits: np.ndarray, targets: np.ndarray, config: DecisionConfig, groups: np.ndarray
    ) -> Self:
        logits = logits.astype(np.float64)
        if self.activation == "sigmoid":
            logits = -np.logaddexp(0, -logits)
        enough = config.calibrate and len(targets) >= _LEAST_TO_CALIBRATE
        temperature = fit_temperature(logits, targets) if enough else 1.0
        aimed = replace(self, positive_class=config.positive_class, good_class=config.good_class)
        point = None
        if config.target:
            point = _fit_point(logits / temperature, targets, groups, aimed.flagged, *config.target)
        elif config.threshold or config.good_class:
            # Several kinds of defect may together be likelier than the good class, though none is alone.
            least = config.threshold or 0.5
            point = OperatingPoint(float(np.log(least / (1 - least))) if aimed.flagged else least)
        return replace(aimed, temperature=temperature, operating_point=point)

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
        if self._threshold is None:
            return outputs
        if not self.flagged:
            return outputs | {"sure": tf.reduce_max(probabilities, -1) >= self._threshold}
        return outputs | {"class_id": self._gated(outputs["log_probabilities"])}

    def text_outputs(self, outputs: Mapping[str, Any], take: Callable[[Any, Any], Any]) -> dict[str, Any]:
        return {"class_name": take(self.served_names, outputs["class_id"])}

    def explained(self, logits: np.ndarray, output: int | None = None) -> np.ndarray:
        """Weighs the class's logit against the mean logit, since raising all alike changes no answer."""
        answer = int(self.outputs(logits[None])["class_id"][0]) if output is None else output
        return (np.arange(len(logits)) == answer).astype(np.float32) - 1 / len(logits)

    def collect(self, batches: Iterable[Answered]) -> SingleLabelOutcomes:
        outcomes = collect(batches, self.targets.classes, self.flagged)
        return replace(outcomes, gate=self.gate, has_threshold=bool(self.operating_point))

    def prediction(self, filename: str, outputs: Arrays | str, top_k: int) -> ClassPrediction:
        if isinstance(outputs, str):
            return ClassPrediction(filename, error=outputs)
        classes, log_probabilities = self.targets.classes, outputs["log_probabilities"]
        others = np.arange(len(classes)) != outputs["class_id"]
        labels = np.lexsort((-log_probabilities, others))[:top_k].tolist()
        probabilities = np.exp(log_probabilities[labels], dtype=float).tolist()
        names = (classes[label] for label in labels)
        return ClassPrediction(filename, tuple(map(Choice, names, labels, probabilities)))

    def prediction_columns(self, top_k: int) -> list[str]:
        endings = ["", *(f"_{place}" for place in range(2, top_k + 1))]
        return [name + ending for ending in endings for name in ("class_name", "class_id", "probability")]

    @property
    def _threshold(self) -> float | None:
        return self.operating_point.threshold if self.operating_point else None

    def _gated(self, log_probabilities: tf.Tensor) -> tf.Tensor:
        """The likeliest flagged class where those are together likely enough, and else the likeliest other.

        It compares log-odds, because probabilities round to 1, in ops that every export format has.
        """
        import tensorflow as tf

        def log_total(values: tf.Tensor) -> tf.Tensor:
            top = tf.reduce_max(values, -1, keepdims=True)
            return top + tf.math.log(tf.reduce_sum(tf.exp(values - top), -1, keepdims=True))

        own = np.isin(range(len(self.targets.classes)), self.flagged).astype(np.float32)
        flagged, others = log_probabilities - _RULED_OUT * (1 - own), log_probabilities - _RULED_OUT * own
        caught = tf.cast(log_total(flagged) - log_total(others) >= self._threshold, tf.float32)
        return tf.argmax(caught * flagged + (1 - caught) * others, -1)


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """The divisor of the logits that gives the least cross-entropy.

    One mistake more than was seen is assumed, as in Laplace's rule of succession. Otherwise images that are
    all answered rightly would ask for certainty.
    """
    from scipy.optimize import brentq
    from scipy.special import softmax

    every = slice(None, None, 1 + logits.size // _ENOUGH_LOGITS)
    logits, labels = logits[every], labels[every]
    own = np.arange(logits.shape[1]) == labels[:, None]
    doubt = 1 / (len(labels) + 2)
    wanted = (1 - doubt) * logits[own].mean() + doubt * np.where(own, -np.inf, logits).max(1).mean()

    def excess(log_temperature: float) -> float:  # the loss's slope, which falls as the temperature rises
        return float((softmax(logits / np.exp(log_temperature), 1) * logits).sum(1).mean() - wanted)

    low, high = np.log([_LEAST_TEMPERATURE, _MOST_TEMPERATURE])
    if excess(high) >= 0:
        return _MOST_TEMPERATURE
    if excess(low) <= 0:
        return _LEAST_TEMPERATURE
    return float(np.exp(brentq(excess, low, high, xtol=1e-6)))


def _fit_point(
    logits: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray,
    flagged: tuple[int, ...],
    rate: str,
    target: float,
) -> OperatingPoint:
    """Takes calibrated logits."""
    from scipy.special import softmax

    counted = np.isin(labels, flagged) if flagged else np.ones(len(labels), bool)
    if not counted.any():
        return OperatingPoint(None, rate, target)
    if flagged:
        least, assured = thresholds.FOR_RATE[rate](log_odds_of(logits, flagged), counted, target, groups)
    else:
        # Confidences that the export's float32 cannot tell apart must stay together.
        confidence = softmax(logits, 1).max(1).round(5)
        least, assured = thresholds.for_precision(confidence, logits.argmax(1) == labels, target, groups)
        least = max(0.0, least)
    worth = Evidence(labels, groups).only(counted).effective_count
    return OperatingPoint(least, rate, target, assured, int(worth))
