"""All that the rest of kerastrain may ask of a task. Importing a task does not import TensorFlow.

`logits` are whatever the network gives before the task makes answers of it. They need not be log-odds.
"""

from __future__ import annotations

import abc
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol, Self

import numpy as np

from kerastrain.config.decisions import DecisionConfig
from kerastrain.config.optimization import LossConfig
from kerastrain.errors import InputError
from kerastrain.report import Report
from kerastrain.tasks.results import Answered, Arrays, Doubts, Outcomes, Prediction, Rate, Scores

if TYPE_CHECKING:
    import tensorflow as tf

PerExample = Callable[["tf.Tensor", "tf.Tensor"], "tf.Tensor"]  # a float32 value from targets and logits


@dataclass(frozen=True)
class Targets(abc.ABC):
    """How labels are stored, counted and spread over the splits. `values` has a row for each image."""

    classes: tuple[str, ...]  # a name for each of the network's outputs

    task: ClassVar[str]  # the value of --task
    nouns: ClassVar[tuple[str, str]] = ("class", "classes")  # what the `classes` are to a user
    label_form: ClassVar[Literal["name", "names", "numbers"]]  # what a person types for one image
    record_key: ClassVar[str]  # the feature of a record that holds the target
    dtype: ClassVar[type[np.generic]]

    @property
    @abc.abstractmethod
    def shape(self) -> tuple[int, ...]:
        """The shape of one image's target."""

    @property
    def counted(self) -> str:
        """The number of outputs in words, such as "17 tags"."""
        return f"{len(self.classes):,} {self.nouns[len(self.classes) != 1]}"

    @property
    def stored(self) -> dict[str, Any]:
        """What `read_task` needs besides the classes."""
        return {"name": self.task} | {key: value for key, value in vars(self).items() if key != "classes"}

    @property
    def scaling(self) -> tuple[np.ndarray, np.ndarray] | None:
        """A factor and an offset for each logit, where the network learns something better scaled."""
        return None

    @property
    def strata_names(self) -> Sequence[str]:
        return self.classes

    def unscaled(self, logits: Any) -> Any:
        """The network's logits as a user expects them, such as values in their own units."""
        scaling = self.scaling
        return logits if scaling is None else logits * scaling[0] + scaling[1]

    def measured(self, values: np.ndarray) -> Self:
        """Adds what must be known of the training targets, such as their means."""
        return self

    def wild(self, values: np.ndarray) -> np.ndarray:
        """Marks the images with a target so far from the measured ones that nothing learns from it."""
        return np.zeros(len(values), bool)

    def only_scored(self, values: np.ndarray) -> np.ndarray:
        """Marks the images that no model of this task learns from, in whichever split they are."""
        return np.zeros(len(values), bool)

    def numbers_for(self, other: Targets) -> np.ndarray | None:
        """A model's number for each class of other data, where that is not a matter of equal names."""
        return None

    @abc.abstractmethod
    def counts(self, values: np.ndarray) -> np.ndarray:
        """How many of the images are examples of each of the `classes`."""

    def adds_up(self, counts: Sequence[int], num_examples: int) -> bool:
        """Whether so many images can have these `counts`."""
        return max(counts, default=0) <= num_examples

    @abc.abstractmethod
    def facts(self, values: np.ndarray) -> dict[str, str]:
        """What `inspect` says of these targets besides their counts, by topic."""

    @abc.abstractmethod
    def strata(self, values: np.ndarray) -> np.ndarray:
        """A whole number for each example. Splits and folds keep the share of each number."""

    def presence(self, values: np.ndarray) -> np.ndarray | None:
        """Which classes each image has, `[N, classes]`, where `strata` alone cannot give every split some."""
        return None

    @abc.abstractmethod
    def renumbered(self, values: np.ndarray, numbers: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        """The targets for a model with `size` outputs, and a mask of the images that it can be scored on.

        `numbers` has the model's number for each of the `classes`, or -1.
        """

    def without_emptied(self, values: np.ndarray, before: np.ndarray) -> tuple[Self, np.ndarray]:
        """Drops the classes that lost all their images to a relabelling, and renumbers the targets."""
        return self, values

    @abc.abstractmethod
    def describe(self, value: np.ndarray) -> str:
        """One image's target, in words."""


class Tally(Protocol):
    """Computes validation metrics from counts that add up over batches and replicas."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def count(self, targets: tf.Tensor, logits: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        """One batch's float32 counts. A weight of 0 marks padding."""

    def read(self, counts: tf.Tensor) -> dict[str, tf.Tensor]:
        """The metrics. A `margin` says how far below the default metric a score is as good, within chance."""


@dataclass(frozen=True)
class Objective(abc.ABC):
    """What training lowers, and how it tells a better model from a worse one."""

    targets: Targets

    # The choices of --best_metric, the default first: 1 where higher is better, and -1 where lower is.
    best_metrics: ClassVar[Mapping[str, int]] = {"loss": -1}
    merit_name: ClassVar[str]  # what the mean of `merit` is called
    learns_labels: ClassVar[bool] = True  # If not, the model is a record of what good patches are like.
    mirrors: ClassVar[bool] = True  # whether a mirrored image usually keeps its target
    unused_flags: ClassVar[tuple[str, ...]] = ()
    flag_defaults: ClassVar[Mapping[str, Any]] = {}  # these replace the single-label defaults

    def require_learnable(self) -> None:  # noqa: B027 (most targets are)
        """Refuses targets from which there is nothing to learn."""

    @abc.abstractmethod
    def loss(self, config: LossConfig, counts: Sequence[int]) -> PerExample:
        """The loss of a training step."""

    def measures(self) -> dict[str, Any]:
        """The metrics that training logs beside the loss: names, or functions of targets and logits."""
        return {}

    def best_metric(self, flag: str) -> str:
        """The metric that a value of --best_metric names."""
        if flag != "auto" and flag not in self.best_metrics:
            raise InputError(
                f"--best_metric={flag} is not a metric of the task {self.targets.task}. "
                f"Use auto, {', '.join(self.best_metrics)}."
            )
        return next(iter(self.best_metrics)) if flag == "auto" else flag

    def tally(self, best_metric: str) -> Tally | None:
        """What validation must count to give that metric, if it is no mean that training logs anyway."""
        return None

    def dense(self, targets: tf.Tensor, answers: tf.Tensor) -> tf.Tensor:
        """The targets in the shape of the answers, as Keras's own losses and metrics take them."""
        import tensorflow as tf

        if targets.shape.rank == 1:
            return tf.one_hot(targets, len(self.targets.classes))
        # Keras cannot mask one output. An unknown target is set to the answer, which gives no gradient.
        return tf.where(tf.math.is_nan(targets), tf.stop_gradient(answers), targets)

    @abc.abstractmethod
    def head_loss(self, logits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each example's convex loss, to which a head is fitted, and its gradient by the logits."""

    def skill(self, logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """A score for each example. Its mean is 0 for the best constant answer, and 1 for perfect ones."""
        constant = np.broadcast_to(self.best_constant(targets), logits.shape)
        usual = max(self.head_loss(constant, targets)[0].mean(), 1e-12)
        return 1 - self.head_loss(logits, targets)[0] / usual

    @abc.abstractmethod
    def best_constant(self, targets: np.ndarray) -> np.ndarray:
        """The logits with the least loss, for a model that does not look at the images."""

    @abc.abstractmethod
    def merit(self, logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """A score for each example whose mean users know, such as accuracy. A perfect answer gets 1."""

    @abc.abstractmethod
    def doubts(self, logits: np.ndarray, targets: np.ndarray, groups: np.ndarray) -> Doubts:
        """Judges the targets by logits from weights that were not fitted to them."""


@dataclass(frozen=True)
class Decision(abc.ABC):
    """How logits become answers. Its fields are fitted to held-out images, and stored in every export."""

    targets: Targets

    flags: ClassVar[tuple[str, ...]] = ()  # those of `DecisionConfig.AIMS` that it has a use for
    classifies: ClassVar[bool] = False  # whether the first served output is a probability for each class

    @property
    @abc.abstractmethod
    def served(self) -> tuple[str, ...]:
        """The `outputs` that clients get, the main one first."""

    @property
    def served_names(self) -> list[bytes]:
        """The classes as valid UTF-8, whatever a folder was called, since REST replies are JSON."""
        return [name.encode("utf-8", "backslashreplace") for name in self.targets.classes]

    @property
    def cuts(self) -> dict[str, float]:
        """The thresholds that decide an answer, by what each is for."""
        return {}

    def require(self, config: DecisionConfig) -> None:
        """Refuses settings that cannot be met, before any work is done."""
        for flag in config.AIMS:
            if flag not in self.flags and getattr(config, flag) is not None:
                raise InputError(f"--{flag} does not apply to the task {self.targets.task}. Drop it.")
        if config.threshold and config.target:
            raise InputError(f"--threshold and --target_{config.target[0]} both set the threshold. Drop one.")

    def trained_with(self, config: LossConfig) -> Self:
        """Reads logits as that loss shapes them."""
        return self

    @abc.abstractmethod
    def fitted(
        self, logits: np.ndarray, targets: np.ndarray, config: DecisionConfig, groups: np.ndarray
    ) -> Self:
        """Fits calibration and thresholds to held-out images, of which there may be none."""

    @abc.abstractmethod
    def outputs(self, logits: tf.Tensor) -> dict[str, tf.Tensor]:
        """The numbers that are served, and any others that `collect` reads.

        Where a task gives `sure`, only the answers for which that is true are `accepted`.
        """

    def text_outputs(self, outputs: Mapping[str, Any], take: Callable[[Any, Any], Any]) -> dict[str, Any]:
        """The answers in words, for the formats that can hold text. `take` picks from a list by index."""
        return {}

    @abc.abstractmethod
    def explained(self, logits: np.ndarray, output: int | None = None) -> np.ndarray:
        """Weights on one image's logits. A heat map shows what raises their sum: `output`, or the answer."""

    @abc.abstractmethod
    def collect(self, batches: Iterable[Answered]) -> Outcomes:
        """Keeps what scoring needs of each example."""

    @abc.abstractmethod
    def prediction(self, filename: str, outputs: Arrays | str, top_k: int) -> Prediction:
        """`predict`'s row, from one image's `outputs` or the reason why it could not be read."""

    @abc.abstractmethod
    def prediction_columns(self, top_k: int) -> list[str]:
        """The headings of `Prediction.cells`."""


@dataclass(frozen=True)
class Kind:
    """The types that make up one value of --task, and the function that reports on its results."""

    objective: Callable[[Any], Objective]
    decision: type[Decision]
    scores: type[Scores]
    report: Callable[[Any, Any, Any, Mapping[str, Rate]], Report]


@dataclass(frozen=True)
class Task:
    """What one model is asked to answer."""

    kind: Kind
    decision: Decision

    @property
    def targets(self) -> Targets:
        return self.decision.targets

    @property
    def objective(self) -> Objective:
        return self.kind.objective(self.targets)

    @property
    def name(self) -> str:
        return self.targets.task

    @property
    def classes(self) -> tuple[str, ...]:
        return self.targets.classes

    def require_flags(self, given: Collection[str]) -> None:
        for flag in self.objective.unused_flags:
            if flag in given:
                raise InputError(f"--{flag} does not apply to the task {self.name}. Drop it.")

    def trained_with(self, config: LossConfig) -> Self:
        return replace(self, decision=self.decision.trained_with(config))

    def fitted(
        self,
        logits: np.ndarray,
        targets: np.ndarray,
        config: DecisionConfig,
        groups: np.ndarray | None = None,
    ) -> Self:
        """See `Decision.fitted`. Images with equal `groups` may be alike, and so are less evidence."""
        groups = np.arange(len(targets)) if groups is None else groups
        return replace(self, decision=self.decision.fitted(logits, targets, config, groups))

    def report(self, outcomes: Outcomes, scores: Scores, rates: Mapping[str, Rate]) -> Report:
        """`rates` are the `Outcomes.rates` of images that the thresholds were not fitted to."""
        return self.kind.report(self.decision, outcomes, scores, rates)

    def to_json(self) -> dict[str, Any]:
        """What `read_task` needs besides the classes."""
        fitted = {key: value for key, value in asdict(self.decision).items() if key != "targets"}
        return {"name": self.name} | self.targets.stored | fitted
