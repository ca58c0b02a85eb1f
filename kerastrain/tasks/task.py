"""All that the rest of kerastrain may ask of a task. Importing a task does not import TensorFlow."""

from __future__ import annotations

import abc
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol, Self

import numpy as np

from kerastrain.config.decisions import DecisionConfig
from kerastrain.config.optimization import LossConfig
from kerastrain.errors import InputError
from kerastrain.tasks.results import Doubts, Outcomes, Prediction, Scores

if TYPE_CHECKING:
    import tensorflow as tf

# A model's outputs for some images, their targets, and their file names.
Answered = tuple[Mapping[str, np.ndarray], np.ndarray, Sequence[str]]
# Whether a table's column is meant for a task.
Verdict = Literal["yes", "maybe", "no"]


class Tally(Protocol):
    """Computes validation metrics from counts that add up over batches and replicas."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def count(self, targets: tf.Tensor, logits: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        """One batch's float32 counts. A weight of 0 marks padding."""

    def read(self, counts: tf.Tensor) -> dict[str, tf.Tensor]:
        """The metrics. A `margin` says how far below the default metric a score is as good, within chance."""


@dataclass(frozen=True)
class Task(abc.ABC):
    classes: tuple[str, ...]  # a name for each of the network's outputs

    name: ClassVar[str]
    # The choices of --best_metric, the default first: 1 where higher is better, and -1 where lower is.
    best_metrics: ClassVar[Mapping[str, int]] = {"loss": -1}
    metrics: ClassVar[tuple[str, ...]]  # those that training logs beside the loss
    served: ClassVar[tuple[str, ...]]  # the `outputs` that clients get
    merit_name: ClassVar[str]  # what the mean of `merit` is called
    mirrors: ClassVar[bool] = True  # whether a mirrored image usually keeps its target
    centred: ClassVar[bool] = True  # whether the middle of an image usually shows all that its target needs
    scores_type: ClassVar[type[Scores]]
    nouns: ClassVar[tuple[str, str]] = ("class", "classes")  # what the `classes` are to a user
    # Written to the files that name this task. Release 0.1 takes every file of version 1 for single-label.
    format_version: ClassVar[int] = 1
    unused_flags: ClassVar[tuple[str, ...]] = ()
    flag_defaults: ClassVar[Mapping[str, Any]] = {}  # these replace the single-label defaults

    shape = property(lambda self: self.target_shape)
    classifies = property(lambda self: self.served[0] == "probabilities")
    takes_any_name = property(lambda self: self.name == "regression" and len(self.classes) == 1)
    dtype = property(lambda self: np.float32 if self.target_shape else np.int32)
    record_key = property(lambda self: "image/targets" if self.target_shape else "image/class/label")

    @property
    def targets(self) -> Any:
        return self

    @property
    def objective(self) -> Any:
        return self

    @property
    def decision(self) -> Any:
        return self

    @property
    def task(self) -> str:
        return self.name

    @property
    def cuts(self) -> dict[str, float]:
        return {}

    @property
    def stored(self) -> dict[str, Any]:
        return self.to_json() if self.target_shape else {}

    def parse(self, text: str) -> np.ndarray:
        return self.read_target(text)

    def presence(self, targets: np.ndarray) -> np.ndarray | None:
        return self.marks(targets)

    def require(self, config: DecisionConfig) -> None:
        self.require_decisions(config)

    def require_learnable(self) -> None:
        if len(self.classes) < 2 and not self.target_shape:
            raise InputError(
                f"--data has only one class, {self.classes[0]!r}, so there is nothing to tell apart. "
                "Name the folder that holds one folder for each class."
            )

    def adds_up(self, counts: Sequence[int], num_examples: int) -> bool:
        return bool(self.target_shape) or sum(counts) == num_examples

    def without_emptied(self, targets: np.ndarray, before: np.ndarray) -> tuple[Self, np.ndarray]:
        if self.target_shape:
            return self, targets
        emptied = np.setdiff1d(before, targets)
        kept = tuple(name for label, name in enumerate(self.classes) if label not in emptied)
        return type(self)(kept), targets - np.searchsorted(emptied, targets)

    def dense(self, targets: tf.Tensor, answers: tf.Tensor) -> tf.Tensor:
        import tensorflow as tf

        if targets.shape.rank == 1:
            return tf.one_hot(targets, len(self.classes))
        return tf.where(tf.math.is_nan(targets), tf.stop_gradient(answers), targets)

    def skill(self, logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
        constant = np.zeros_like(logits)
        if not self.target_shape:
            constant += np.log(self.counts(targets) + 1e-9)
        return 1 - self.head_loss(logits, targets)[0] / max(self.head_loss(constant, targets)[0].mean(), 1e-9)

    @property
    def served_names(self) -> list[bytes]:
        """The classes as valid UTF-8, whatever a folder was called, since REST replies are JSON."""
        return [name.encode("utf-8", "backslashreplace") for name in self.classes]

    @property
    def counted(self) -> str:
        """The number of outputs in words, such as "17 tags"."""
        return f"{len(self.classes):,} {self.nouns[len(self.classes) != 1]}"

    @property
    def target_shape(self) -> tuple[int, ...]:
        """The shape of one image's target: empty for an int32 class number, else that of a float32 vector."""
        return ()

    @property
    def scaling(self) -> tuple[np.ndarray, np.ndarray] | None:
        """A factor and an offset for each logit, where the network learns something better scaled."""
        return None

    def unscaled(self, logits: Any) -> Any:
        """The network's logits as a user expects them, such as values in their own units."""
        scaling = self.scaling
        return logits if scaling is None else logits * scaling[0] + scaling[1]

    def require_flags(self, given: Collection[str]) -> None:
        for flag in self.unused_flags:
            if flag in given:
                raise InputError(f"--{flag} does not apply to the task {self.name}. Drop it.")

    def measured(self, targets: np.ndarray) -> Self:
        """This task with what it needs to know of the training targets."""
        return self

    @abc.abstractmethod
    def counts(self, targets: np.ndarray) -> np.ndarray:
        """How many of the images are examples of each of the `classes`."""

    def facts(self, targets: np.ndarray) -> dict[str, str]:
        """What `inspect` says of these targets besides their counts, by topic."""
        return {}

    @property
    def strata_names(self) -> Sequence[str]:
        return self.classes

    def marks(self, targets: np.ndarray) -> np.ndarray | None:
        """Which classes each image has, `[N, classes]`, where `strata` alone cannot give every split some."""
        return None

    @abc.abstractmethod
    def renumbered(
        self, targets: np.ndarray, numbers: np.ndarray, size: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The targets for a model with `size` outputs, and a mask of the images that it can be scored on.

        `numbers` has the model's number for each of the `classes`, or -1.
        """

    def measures(self) -> dict[str, Any]:
        """Each of `metrics` as `TrainStep` takes it: by name, or as a function of targets and logits."""
        return {name: name for name in self.metrics}

    def to_json(self) -> dict[str, Any]:
        """What `read_task` needs besides the classes."""
        return {"name": self.name} | {key: value for key, value in vars(self).items() if key != "classes"}

    @abc.abstractmethod
    def trained_with(self, config: LossConfig) -> Self:
        """This task, set to read logits as that loss shapes them."""

    @abc.abstractmethod
    def loss(self, config: LossConfig, counts: Sequence[int]) -> Callable[[tf.Tensor, tf.Tensor], tf.Tensor]:
        """A function of targets and logits that gives a float32 loss for each example."""

    def best_metric(self, flag: str) -> str:
        """The metric that a value of --best_metric names."""
        if flag != "auto" and flag not in self.best_metrics:
            raise InputError(
                f"--best_metric={flag} is not a metric of the task {self.name}. "
                f"Use auto, {', '.join(self.best_metrics)}."
            )
        return next(iter(self.best_metrics)) if flag == "auto" else flag

    def tally(self, best_metric: str) -> Tally | None:
        """What validation must count to give that metric, if it is no mean that training logs anyway."""
        return None

    def require_decisions(self, config: DecisionConfig) -> None:
        """Refuses the settings that this task has no use for."""
        for flag in ("positive_class", "target_recall", "target_precision"):
            if getattr(config, flag) is not None:
                raise InputError(f"--{flag} does not apply to the task {self.name}. Drop it.")

    def fitted(
        self,
        logits: np.ndarray,
        targets: np.ndarray,
        config: DecisionConfig,
        groups: np.ndarray | None = None,
    ) -> Self:
        """This task with its calibration and thresholds fitted to the logits of some held-out images.

        What it learns goes into fields that `to_json` stores and `outputs` applies. Images with equal
        `groups` may be alike, and so are less evidence.
        """
        return self

    def fitted_notes(self) -> list[tuple[str, bool]]:
        """Sentences on what `fitted` learnt, each with whether it is a warning."""
        return []

    def target_trials(self, outcomes: Any) -> tuple[np.ndarray, np.ndarray] | None:
        """Marks the examples that a fitted target is about, and those that went right. None without one."""
        return None

    @abc.abstractmethod
    def head_loss(self, logits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each example's convex loss, to which a head is fitted, and its gradient by the logits."""

    @abc.abstractmethod
    def merit(self, logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """A score for each example, by which candidates are compared. A perfect answer gets 1."""

    @abc.abstractmethod
    def strata(self, targets: np.ndarray) -> np.ndarray:
        """A whole number for each example. Splits and folds keep the share of each number."""

    @abc.abstractmethod
    def outputs(self, logits: tf.Tensor) -> dict[str, tf.Tensor]:
        """The numbers that are served, and any others that `collect` reads.

        Where a task gives `sure`, only the answers for which that is true are `accepted`.
        """

    def explained(self, logits: np.ndarray, output: int | None = None) -> np.ndarray:
        """Weights on one image's logits. A heat map shows what raises their sum: `output`, or the answer."""
        if output is None:
            output = int(np.argmax(self.outputs(logits[None])["probabilities"]))
        return (np.arange(len(logits)) == output).astype(np.float32)

    @abc.abstractmethod
    def text_outputs(self, outputs: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        """The answers in words, for the formats that can hold text."""

    @abc.abstractmethod
    def collect(self, batches: Iterable[Answered]) -> Outcomes:
        """Keeps what scoring needs of each example."""

    @abc.abstractmethod
    def score(self, outcomes: Any, split: str) -> Scores:
        """The metrics of what `collect` returned."""

    @abc.abstractmethod
    def describe(self, target: np.ndarray) -> str:
        """One image's target, in words."""

    @abc.abstractmethod
    def doubts(self, logits: np.ndarray, targets: np.ndarray, groups: Any = None) -> Doubts:
        """Judges the targets by logits from weights that were not fitted to them."""

    @abc.abstractmethod
    def read_target(self, text: str) -> np.ndarray:
        """The inverse of `describe`. Raises an `InputError` for text that is no target."""

    @abc.abstractmethod
    def prediction(self, filename: str, outputs: Mapping[str, np.ndarray] | str, top_k: int) -> Prediction:
        """`predict`'s row, from one image's `outputs` or the reason why it could not be read."""

    @abc.abstractmethod
    def prediction_columns(self, top_k: int) -> list[str]:
        """The headings of `Prediction.cells`."""
