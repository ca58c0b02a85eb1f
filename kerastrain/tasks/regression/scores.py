"""The metrics of one evaluation of numbers, over the targets that are known and not wild."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from kerastrain.evidence import Evidence
from kerastrain.tasks.regression.targets import Numbers, spelt
from kerastrain.tasks.results import Interval, Metric, Outcomes, Scores
from kerastrain.tasks.vector import known_mean


@dataclass(frozen=True)
class TargetScores:
    """One target's metrics. All are 0 where `support` is."""

    name: str
    support: int  # images for which the target is known
    mae: float = 0.0
    mae_interval: Interval | None = None
    rmse: float = 0.0
    r2: float = 0.0  # For a target that never varies: 1 if every answer is exact, else 0.
    r2_interval: Interval | None = None
    bias: float = 0.0  # the mean of the answer minus the truth
    deviation: float = 0.0  # of the true values
    margin: float | None = None  # The interval is the answer plus or minus this.
    coverage: float | None = None  # the share of these images whose truth is in their interval
    coverage_interval: Interval | None = None


@dataclass(frozen=True, kw_only=True)
class RegressionScores(Scores):
    task = Numbers.task
    per_image = Metric("image_error", "Error per image", ".4g", higher_is_better=False, column="error")
    metrics = (
        Metric("r2", "R2", least=-math.inf),
        Metric("mae", "MAE", ".4g", higher_is_better=False),
        Metric("rmse", "RMSE", ".4g", higher_is_better=False),
    )

    # Means over the targets that are known for any image.
    mae: float
    rmse: float
    r2: float
    r2_interval: Interval
    num_wild: int  # values that are left out of those
    image_error: float  # Wild values count here. They are as far from both of two models' answers.
    per_target: tuple[TargetScores, ...]


@dataclass(frozen=True, kw_only=True)
class RegressionOutcomes(Outcomes):
    """Each array has a column for each target, in the user's units."""

    targets: np.ndarray
    values: np.ndarray
    wild: np.ndarray
    deviations: tuple[float, ...]  # of the training targets, in which the loss is measured
    margins: tuple[float | None, ...]

    @property
    def truth(self) -> np.ndarray:
        """The targets that are scored, with NaN for the others."""
        return np.where(self.wild, np.nan, self.targets)

    @property
    def per_image(self) -> np.ndarray:
        """Each image's absolute error. With several targets, their mean in standard deviations."""
        errors, truth = np.abs(self.values - self.targets), self.truth
        if errors.shape[1] > 1:
            deviations = np.sqrt(known_mean((truth - known_mean(truth, 0)) ** 2, 0))
            errors /= np.where(deviations > 0, deviations, 1)
        return known_mean(errors, 1)

    def scores(self, split: str) -> RegressionScores:
        pairs = np.stack([self.truth, self.values], -1)
        columns = [self.evidence(column).only(~np.isnan(column[:, 0])) for column in pairs.swapaxes(0, 1)]
        rows = tuple(map(_target_scores, self.classes, columns, self.margins))
        tested = [(row.mae, row.rmse) for row in rows if row.support]
        mae, rmse = np.mean(tested or [(0, 0)], 0).tolist()
        r2 = self.evidence(pairs).only(~np.isnan(self.truth).all(1)).skill(_mean_r2)
        return RegressionScores(
            split=split,
            num_examples=len(self),
            loss=float(np.nan_to_num(((self.values - self.truth) / self.deviations) ** 2).mean() / 2),
            mae=mae,
            rmse=rmse,
            r2=r2.value,
            r2_interval=r2.interval,
            image_error=float(self.per_image.mean()),
            num_wild=int(self.wild.sum()),
            per_target=rows,
        )

    def _answer_columns(self) -> dict[str, Sequence[object]]:
        columns: dict[str, Sequence[object]] = {
            "label": [_cell(row) for row in self.targets],
            "predicted": [_cell(row) for row in self.values],
            "error": self.per_image.tolist(),
        }
        for column, name in enumerate(self.classes if len(self.classes) > 1 else ()):
            columns[f"label_{name}"] = [
                None if math.isnan(x) else x for x in self.targets[:, column].tolist()
            ]
            columns[f"predicted_{name}"] = self.values[:, column].tolist()
        return columns


def _cell(values: np.ndarray) -> object:
    """One value is written as a number, so that a spreadsheet never takes its minus sign for a formula."""
    return float(values[0]) if len(values) == 1 else spelt(values)


def _r2(pairs: np.ndarray) -> float:
    """Takes rows of a true value and its answer."""
    from sklearn.metrics import r2_score

    return float(r2_score(*pairs.T)) if len(pairs) > 1 else 0.0


def _mean_r2(pairs: np.ndarray) -> float:
    """Takes `[N, targets, 2]`, with NaN for a true value that is not scored."""
    columns = (column[~np.isnan(column[:, 0])] for column in pairs.swapaxes(0, 1))
    return float(np.mean([_r2(column) for column in columns if len(column)] or 0))


def _target_scores(name: str, pairs: Evidence, margin: float | None) -> TargetScores:
    if not len(pairs):
        return TargetScores(name, 0, margin=margin)
    truth, errors = pairs.values[:, 0], pairs.values[:, 1] - pairs.values[:, 0]
    r2, mae = pairs.skill(_r2), replace(pairs, values=np.abs(errors)).mean()
    covered = None if margin is None else replace(pairs, values=np.abs(errors) <= margin).share()
    return TargetScores(
        name,
        len(pairs),
        mae=mae.value,
        mae_interval=mae.interval,
        rmse=math.sqrt((errors**2).mean()),
        r2=r2.value,
        r2_interval=r2.interval if np.ptp(truth) else None,
        bias=float(errors.mean()),
        deviation=float(truth.std()),
        margin=margin,
        coverage=covered.value if covered else None,
        coverage_interval=covered.interval if covered else None,
    )
