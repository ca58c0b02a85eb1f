"""All that the rest of kerastrain may ask of a task. Importing a task does not import TensorFlow."""

from __future__ import annotations

import abc
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from kerastrain.config.optimization import LossConfig
from kerastrain.tasks.results import Outcomes, Prediction, Scores

if TYPE_CHECKING:
    import tensorflow as tf

# A model's outputs for some images, their targets, and their file names.
Answered = tuple[Mapping[str, np.ndarray], np.ndarray, Sequence[str]]


@dataclass(frozen=True)
class Task(abc.ABC):
    classes: tuple[str, ...]  # a name for each of the network's outputs

    name: ClassVar[str]
    metrics: ClassVar[tuple[str, ...]]  # those that training logs beside the loss
    served: ClassVar[tuple[str, ...]]  # the `outputs` that clients get
    scores_type: ClassVar[type[Scores]]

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

    @abc.abstractmethod
    def outputs(self, logits: tf.Tensor) -> dict[str, tf.Tensor]:
        """The numbers that are served, and any others that `collect` reads."""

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
    def prediction(self, filename: str, outputs: Mapping[str, np.ndarray] | str, top_k: int) -> Prediction:
        """`predict`'s row, from one image's `outputs` or the reason why it could not be read."""

    @abc.abstractmethod
    def prediction_columns(self, top_k: int) -> list[str]:
        """The headings of `Prediction.cells`."""
