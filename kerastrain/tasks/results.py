"""What the answers of any task become: outcomes, their scores, and the rows of `predict`."""

import abc
import collections
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from kerastrain.evidence import Evidence
from kerastrain.report import Figure

Arrays = Mapping[str, np.ndarray]
# A model's outputs for some images, their targets, and their file names.
Answered = tuple[Arrays, np.ndarray, Sequence[str]]
Interval = tuple[float, float]

# The answers that a model of any task may give besides its task's own.
VERDICTS = ("familiarity", "accepted")
LEAST_GROUPS, _RARE_SHARE, _LEAST_RECALL = 5, 0.5, 0.75  # see `may_overrule`


@dataclass(frozen=True)
class Metric:
    """How one figure of `eval.json` is named, written and ranked."""

    key: str
    title: str
    style: str = ".3f"
    higher_is_better: bool = True
    column: str = ""  # of predictions.csv, where the figure is that column's mean
    least: float = 0.0  # that it can be

    def text(self, value: float | None) -> str:
        return "not measured" if value is None or np.isnan(value) else format(value, self.style)

    def span(self, interval: Sequence[float]) -> str:
        return " to ".join(map(self.text, interval))

    def figure(self, value: float, interval: Sequence[float]) -> Figure:
        return Figure(self.title, self.text(value), f"95% interval {self.span(interval)}")


@dataclass(frozen=True)
class Rate:
    """How often something happened, with a 95% interval by group."""

    hits: int
    count: int
    value: float | None  # None when nothing was counted
    interval: Interval

    @property
    def text(self) -> str:
        return f"{self.hits:,} of {self.count:,}"

    @classmethod
    def of(cls, happened: Evidence, counted: np.ndarray) -> Self:
        """Both arrays hold booleans: one for each image, or a row of them, such as one for each tag."""
        hits, counts = (x.reshape(len(x), -1).sum(1) for x in (happened.values & counted, counted))
        share = replace(happened, values=hits).only(counts > 0).share(counts[counts > 0])
        return cls(int(hits.sum()), int(counts.sum()), share.value if counts.any() else None, share.interval)


@dataclass(frozen=True, kw_only=True)
class Scores(abc.ABC):
    """The metrics of one evaluation. Its fields are keys of `eval.json`, and its intervals are by group."""

    task: ClassVar[str]
    metrics: ClassVar[tuple[Metric, ...]]  # The first is the main one: at most 1, and better if higher.
    per_image: ClassVar[Metric]  # of `Outcomes.per_image`, by which two models are compared

    split: str
    num_examples: int
    loss: float

    @property
    def score(self) -> float:
        return getattr(self, self.metrics[0].key)

    @property
    def interval(self) -> Interval:
        return getattr(self, f"{self.metrics[0].key}_interval")

    @property
    def headline(self) -> str:
        """`score` with its name, such as "Accuracy 92.1%"."""
        return f"{self.metrics[0].title} {self.metrics[0].text(self.score)}"

    @property
    def images(self) -> str:
        """What was scored, in words."""
        return f"{self.num_examples:,} {'' if self.split == 'all' else f'{self.split} '}images"

    def figures(self, *more: Metric) -> list[Figure]:
        """A figure for each of the `metrics`, and of some `more`, that has an interval."""
        return [
            metric.figure(getattr(self, metric.key), interval)
            for metric in (*self.metrics, *more)
            if (interval := getattr(self, f"{metric.key}_interval", None))
        ]

    def to_json(self) -> dict[str, Any]:
        """The task's part of `eval.json`. Values may be dataclasses and arrays."""
        return {"task": self.task} | vars(self)


@dataclass(frozen=True, kw_only=True)
class Outcomes(abc.ABC):
    """What the model said about each example. Each field that is an array has a row for each."""

    classes: tuple[str, ...]
    filenames: list[str]
    groups: np.ndarray | None = None  # None where every image stands alone
    # These are None where the model does not give them.
    familiarity: np.ndarray | None = None
    accepted: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.filenames)

    def only(self, kept: np.ndarray) -> Self:
        """The outcomes that the mask marks."""
        arrays: dict[str, Any] = {key: x[kept] for key, x in vars(self).items() if isinstance(x, np.ndarray)}
        return replace(self, filenames=list(itertools.compress(self.filenames, kept)), **arrays)

    def evidence(self, values: np.ndarray) -> Evidence:
        return Evidence(values, self.groups)

    @property
    @abc.abstractmethod
    def per_image(self) -> np.ndarray:
        """A figure for each image, which `Scores.per_image` describes."""

    @abc.abstractmethod
    def scores(self, split: str) -> Scores: ...

    def with_masks(self, mask_of: Callable[[str], np.ndarray | None]) -> Self:
        """Adds what can be scored against the masks of some files, as the network would see those."""
        return self

    def rates(self) -> dict[str, Rate]:
        """What a gate or a target achieved, as in `Gate.rates`. The key "target" is the one aimed at."""
        return {}

    def columns(self) -> dict[str, Sequence[object]]:
        """The columns of `predictions.csv` after `filename`."""
        columns = self._answer_columns()
        if self.familiarity is not None:
            columns["familiarity"] = self.familiarity.tolist()
        if self.accepted is not None:
            columns["accepted"] = self.accepted.astype(int).tolist()
        return columns

    @abc.abstractmethod
    def _answer_columns(self) -> dict[str, Sequence[object]]:
        """The task's own columns, which include `label` and that of `Scores.per_image`."""


def gathered(batches: Iterable[Answered], keep: Callable[[Arrays, np.ndarray], Arrays]) -> dict[str, Any]:
    """The fields of `Outcomes`: the file names, the verdicts, and what `keep` makes of each batch.

    An array that some batch lacks is left out.
    """
    filenames: list[str] = []
    parts = collections.defaultdict(list)
    for outputs, targets, names in batches:
        filenames.extend(names)
        verdicts = {key: outputs[key] for key in VERDICTS if key in outputs}
        for key, rows in {**verdicts, **keep(outputs, targets)}.items():
            parts[key].append(rows)
    whole = {
        key: np.concatenate(rows) for key, rows in parts.items() if sum(map(len, rows)) == len(filenames)
    }
    return {"filenames": filenames, **whole}


@dataclass(frozen=True)
class Doubts:
    """What out-of-fold answers make of each example's target."""

    suggested: np.ndarray  # a target: the given one where there is no reason to change it
    doubt: np.ndarray  # higher is worse
    suspect: np.ndarray  # whether the given one is likely wrong


def may_overrule(right: np.ndarray, groups: np.ndarray, rivals: np.ndarray | int) -> np.ndarray:
    """Whether held-out answers know one class well enough to call its labels wrong.

    `right` and `groups` are of the class's images, and `rivals` counts the images of the class that is
    answered instead. A group is held out whole, so a class of few groups is hardly seen by its own judge.
    And a model that misses much of a rare class is more likely weak than right.
    """
    rare = len(right) < _RARE_SHARE * np.asarray(rivals)
    recognised = right.sum() >= _LEAST_RECALL * len(right)
    return (len(np.unique(groups)) >= LEAST_GROUPS) & (recognised | ~rare)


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
        """The answer under `Decision.prediction_columns`."""

    @abc.abstractmethod
    def to_json(self) -> dict[str, Any]:
        """The answer as JSON values."""
