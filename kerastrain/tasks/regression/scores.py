"""The metrics of one evaluation of numbers. They are scikit-learn's, over the targets that are known."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kerastrain.charts import number
from kerastrain.significance import ratio_interval, wilson_interval
from kerastrain.tasks.regression import words
from kerastrain.tasks.results import Finding, Mistake, Outcomes, Scores, Summary, Yardstick
from kerastrain.tasks.task import Answered
from kerastrain.tasks.vector import known_mean


@dataclass(frozen=True)
class RegressionOutcomes(Outcomes):
    """Each array has a column for each target, in the user's units."""

    targets: np.ndarray
    values: np.ndarray

    @property
    def errors(self) -> np.ndarray:
        """Each image's absolute error. With several targets, their mean in standard deviations."""
        errors = np.abs(self.values - self.targets)
        if errors.shape[1] > 1:
            deviations = np.sqrt(known_mean((self.targets - known_mean(self.targets, 0)) ** 2, 0))
            errors /= np.where(deviations > 0, deviations, 1)
        return known_mean(errors, 1)

    def columns(self, classes: Sequence[str]) -> dict[str, Sequence[object]]:
        columns: dict[str, Sequence[object]] = {
            "label": [_cell(row) for row in self.targets],
            "predicted": [_cell(row) for row in self.values],
            "error": self.errors.tolist(),
        }
        for column, name in enumerate(classes if len(classes) > 1 else ()):
            columns[f"label_{name}"] = [
                None if math.isnan(x) else x for x in self.targets[:, column].tolist()
            ]
            columns[f"predicted_{name}"] = self.values[:, column].tolist()
        return columns

    def mistakes(self, classes: Sequence[str], count: int) -> list[Mistake]:
        errors = self.errors
        return [
            Mistake(
                index, self.filenames[index], spelt(self.targets[index]), spelt(self.values[index], 4), ""
            )
            for index in np.argsort(-errors, kind="stable")[:count].tolist()
            if errors[index] > 0
        ]


def spelt(values: np.ndarray, digits: int = 7) -> str:
    """The numbers with semicolons between them, and a question mark for one that is not known."""

    def one(value: float) -> str:
        whole = abs(value) >= 10 ** (digits - 1) and abs(value) < 1e15  # Those need no exponent.
        return "?" if math.isnan(value) else f"{value:.0f}" if whole else f"{value:.{digits}g}"

    return "; ".join(map(one, values.tolist()))


def _cell(values: np.ndarray) -> object:
    """One value is written as a number, so that a spreadsheet never takes its minus sign for a formula."""
    return float(values[0]) if len(values) == 1 else spelt(values)


def collect(batches: Iterable[Answered]) -> RegressionOutcomes:
    filenames: list[str] = []
    columns = []
    for outputs, targets, names in batches:
        columns.append((targets, outputs["value"]))
        filenames.extend(names)
    arrays = (np.concatenate(column, dtype=np.float64) for column in zip(*columns, strict=True))
    return RegressionOutcomes(filenames, *arrays)


@dataclass(frozen=True)
class TargetScores:
    """One target's metrics. All are 0 where `support` is."""

    name: str
    support: int  # images for which the target is known
    mae: float = 0.0
    rmse: float = 0.0
    r2: float = 0.0  # For a target that never varies: 1 if every answer is exact, else 0.
    r2_interval: tuple[float, float] | None = None
    bias: float = 0.0  # the mean of the answer minus the truth
    deviation: float = 0.0  # of the true values
    margin: float | None = None  # The interval is the answer plus or minus this.
    coverage: float | None = None  # the share of these images whose truth is in their interval
    coverage_interval: tuple[float, float] | None = None


@dataclass(frozen=True, kw_only=True)
class RegressionScores(Scores):
    task = "regression"
    curves = (("mae", "Mean absolute error", number),)
    yardstick = Yardstick(
        "Error per image",
        "error",
        "image_error",
        {
            "R2": lambda scores: f"{scores['r2']:.3f}",
            "MAE": lambda scores: f"{scores['mae']:.4g}",
            "RMSE": lambda scores: f"{scores['rmse']:.4g}",
        },
        "error",
    )

    # Means over the targets that are known for any image.
    mae: float
    rmse: float
    r2: float
    image_error: float  # the mean of `RegressionOutcomes.errors`
    per_target: tuple[TargetScores, ...]
    outcomes: RegressionOutcomes = field(repr=False, compare=False)  # for the charts

    @property
    def classes(self) -> list[str]:
        return [row.name for row in self.per_target]

    @property
    def score(self) -> float:
        return self.r2

    @property
    def headline(self) -> str:
        return f"R2 {self.r2:.3f}"

    def findings(self) -> list[Finding]:
        return words.findings(self)

    def summary(self) -> Summary:
        return words.summary(self)

    def page(self) -> dict[str, Any]:
        return words.page(self)

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in super().to_json().items() if name != "outcomes"}


def score(
    outcomes: RegressionOutcomes,
    names: Sequence[str],
    deviations: np.ndarray,
    margins: Sequence[float | None],
    split: str,
) -> RegressionScores:
    """`deviations` are those of the training targets, in which the loss is measured."""
    rows = tuple(map(_target_scores, names, outcomes.targets.T, outcomes.values.T, margins))
    mae, rmse, r2 = np.mean([(row.mae, row.rmse, row.r2) for row in rows if row.support], 0).tolist()
    return RegressionScores(
        split=split,
        num_examples=len(outcomes),
        loss=float(np.nan_to_num(((outcomes.values - outcomes.targets) / deviations) ** 2).mean() / 2),
        mae=mae,
        rmse=rmse,
        r2=r2,
        image_error=float(outcomes.errors.mean()),
        per_target=rows,
        outcomes=outcomes,
    )


def _target_scores(name: str, truth: np.ndarray, values: np.ndarray, margin: float | None) -> TargetScores:
    known = ~np.isnan(truth)
    if not (count := int(known.sum())):
        return TargetScores(name, 0, margin=margin)
    errors, spread = values[known] - truth[known], (truth[known] - truth[known].mean()) ** 2
    varies = bool(np.ptp(truth[known]))
    low, high = ratio_interval(errors**2, spread)
    covered = None if margin is None else int((np.abs(errors) <= margin).sum())
    return TargetScores(
        name,
        count,
        mae=float(np.abs(errors).mean()),
        rmse=math.sqrt((errors**2).mean()),
        r2=float(1 - (errors**2).sum() / spread.sum() if varies else not errors.any()),
        r2_interval=(1 - high, min(1 - low, 1.0)) if varies else None,
        bias=float(errors.mean()),
        deviation=math.sqrt(spread.mean()),
        margin=margin,
        coverage=None if covered is None else covered / count,
        coverage_interval=None if covered is None else wilson_interval(covered, count),
    )
