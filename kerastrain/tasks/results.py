"""What every task reports. Files, pages and commands are written from these, whatever the task."""

import abc
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np

from kerastrain.charts import Formatter

# The answers that a model of any task may give besides its task's own.
VERDICTS = ("familiarity", "accepted")


@dataclass(frozen=True)
class Mistake:
    index: int  # among the outcomes
    filename: str
    label: str
    predicted: str
    note: str
    gallery: str = ""  # for a page that has several
    output: int | None = None  # the one at fault, where an answer has several


@dataclass(frozen=True)
class Outcomes(abc.ABC):
    """What the model said about each example."""

    filenames: list[str]
    # These are None where the model does not give them.
    familiarity: np.ndarray | None = field(default=None, kw_only=True)
    accepted: np.ndarray | None = field(default=None, kw_only=True)

    def __len__(self) -> int:
        return len(self.filenames)

    def only(self, kept: np.ndarray) -> Self:
        """The outcomes that the mask marks. Every other field is an array with a row for each example."""
        arrays = {name: rows[kept] for name, rows in vars(self).items() if isinstance(rows, np.ndarray)}
        return type(self)(list(itertools.compress(self.filenames, kept)), **arrays)

    @abc.abstractmethod
    def columns(self, classes: Sequence[str]) -> dict[str, Sequence[object]]:
        """The columns of `predictions.csv` after `filename`. They include `label` and the yardstick's."""

    @abc.abstractmethod
    def mistakes(self, classes: Sequence[str], count: int) -> list[Mistake]:
        """At most `count` of the answers that are most worth a look, worst first."""


@dataclass(frozen=True)
class Doubts:
    """What out-of-fold answers make of each example's target."""

    suggested: np.ndarray  # a target: the given one where there is no reason to change it
    doubt: np.ndarray  # higher is worse
    suspect: np.ndarray  # whether the given one is likely wrong


@dataclass(frozen=True)
class Finding:
    text: str
    warning: bool = False


@dataclass(frozen=True)
class Summary:
    """What a terminal shows of the scores: a table, and some lines under it."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    lines: Sequence[str]


@dataclass(frozen=True)
class Yardstick:
    """How `compare` sets two evaluations side by side."""

    title: str
    column: str  # of predictions.csv: a figure for each image
    key: str  # of eval.json: the mean of that column
    rows: Mapping[str, Callable[[Mapping[str, Any]], str]]  # a title, and its cell given eval.json
    # "right": 1 or 0. "share": from 0 to 1, better when higher. "error": better when lower.
    kind: Literal["right", "share", "error"] = "right"


@dataclass(frozen=True, kw_only=True)
class Scores(abc.ABC):
    """The metrics of one evaluation. Its fields are the keys of `eval.json`."""

    task: ClassVar[str]
    yardstick: ClassVar[Yardstick]
    curves: ClassVar[tuple[tuple[str, str, Formatter], ...]]  # a logged metric, its title and its format

    split: str
    num_examples: int
    loss: float
    # What was scored, as JSON values, and where the results are.
    data: dict[str, Any] = field(default_factory=dict, repr=False)
    model: dict[str, Any] = field(default_factory=dict, repr=False)
    output: Path | None = None
    seen_in_training: int | None = None  # None when the run's images are not known
    cross_validation: dict[str, Any] | None = field(default=None, repr=False)  # of the run's training images
    decisions: dict[str, Any] | None = field(default=None, repr=False)  # see `evaluation.achieved`

    @property
    @abc.abstractmethod
    def classes(self) -> list[str]:
        """The name of each of the model's outputs."""

    @property
    @abc.abstractmethod
    def score(self) -> float:
        """The one figure to judge the model by: at most 1, and better when higher."""

    @property
    @abc.abstractmethod
    def headline(self) -> str:
        """`score` with its name, such as "Accuracy 92.10%"."""

    @abc.abstractmethod
    def findings(self) -> list[Finding]:
        """What the numbers mean, in sentences."""

    @abc.abstractmethod
    def summary(self) -> Summary: ...

    @abc.abstractmethod
    def page(self) -> dict[str, Any]:
        """The values that the task's `report.html` needs besides the scores."""

    def to_json(self) -> dict[str, Any]:
        """The content of `eval.json`. Values may be dataclasses and arrays."""
        return {"task": self.task} | {name: value for name, value in vars(self).items() if name != "output"}

    @property
    def images(self) -> str:
        """What was scored, in words."""
        count = f"{self.num_examples:,}"
        return f"all {count} images" if self.split == "all" else f"{count} {self.split} images"


@dataclass(frozen=True)
class Prediction(abc.ABC):
    """One of `predict`'s rows. Where the file could not be read, it has an `error` and no answer."""

    filename: str
    error: str | None = field(default=None, kw_only=True)
    # These are None where the model does not give them.
    familiarity: float | None = field(default=None, kw_only=True)
    accepted: bool | None = field(default=None, kw_only=True)

    @property
    @abc.abstractmethod
    def text(self) -> str:
        """The answer on one line, for a terminal."""

    @abc.abstractmethod
    def cells(self) -> list[object]:
        """The answer under `Task.prediction_columns`."""

    @abc.abstractmethod
    def to_json(self) -> dict[str, Any]:
        """The answer as JSON values."""
