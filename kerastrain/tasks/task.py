"""All that the rest of kerastrain may ask of a task. Importing a task does not import TensorFlow."""

from __future__ import annotations

import abc
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

import numpy as np

from kerastrain.config.decisions import DecisionConfig
from kerastrain.config.optimization import LossConfig
from kerastrain.errors import InputError
from kerastrain.tasks.results import Outcomes, Prediction, Scores

if TYPE_CHECKING:
    import tensorflow as tf

# A model's outputs for some images, their targets, and their file names.
Answered = tuple[Mapping[str, np.ndarray], np.ndarray, Sequence[str]]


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
    scores_type: ClassVar[type[Scores]]
    merit_name: ClassVar[str]  # what the mean of `merit` is called
    mirrors: ClassVar[bool] = True  # whether a mirrored image usually keeps its target

    @property
    def served_names(self) -> list[bytes]:
        """The classes as valid UTF-8, whatever a folder was called, since REST replies are JSON."""
        return [name.encode("utf-8", "backslashreplace") for name in self.classes]

    @property
    def scale(self) -> float:
        """The size of a typical served number, by which a difference between two is judged."""
        return 1.0

    def to_json(self) -> dict[str, Any]:
        """What `read_task` needs besides the classes."""
        return {"name": self.name} | {key: value for key, value in vars(self).items() if key != "classes"}

    @abc.abstractmethod
    def trained_with(self, config: LossConfig) -> Self:
        """This task, set to read logits as that loss shapes them."""

    @abc.abstractmethod
    def loss(self, config: LossConfig, counts: Sequence[int]) -> Callable[[tf.Tensor, tf.Tensor], tf.Tensor]:
        """A function of targets and logits that gives a float32 loss for each example."""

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

    def read_target(self, text: str) -> np.ndarray:
        """The target that `describe` gives these words to. Raises an `InputError` for others."""
        raise InputError(f"The task {self.name} cannot be relabelled. Mend its table instead.")

    @abc.abstractmethod
    def prediction(self, filename: str, outputs: Mapping[str, np.ndarray] | str, top_k: int) -> Prediction:
        """`predict`'s row, from one image's `outputs` or the reason why it could not be read."""

    @abc.abstractmethod
    def prediction_columns(self, top_k: int) -> list[str]:
        """The headings of `Prediction.cells`."""
