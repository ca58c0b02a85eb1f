"""The report of a regression."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from kerastrain.charts import Axis, Chart, Series, chart, number
from kerastrain.report import Figure, Finding, Gallery, Mistake, Report, Section, Table
from kerastrain.tasks.regression.decision import COVERAGE, NumberDecision
from kerastrain.tasks.regression.scores import RegressionOutcomes, RegressionScores, TargetScores
from kerastrain.tasks.regression.targets import bands, spelt
from kerastrain.tasks.results import Rate
from kerastrain.text import some

_TARGETS_DRAWN, _POINTS_DRAWN, _MISTAKES_SHOWN = 6, 1000, 48
_MOST_RANGES, _IMAGES_PER_RANGE = 5, 5
_NOTABLE_BIAS = 0.25  # of the RMSE


def report_of(
    decision: NumberDecision,
    outcomes: RegressionOutcomes,
    scores: RegressionScores,
    rates: Mapping[str, Rate],
) -> Report:
    rows, table = scores.per_target, _target_table(scores)
    weakest_first = sorted(
        (column for column, row in enumerate(rows) if row.support), key=lambda column: rows[column].r2
    )
    return Report(
        figures=[*scores.figures(), *_error_figures(scores)],
        findings=[*_wild(outcomes), *_findings(scores)],
        decisions=list(_decisions(decision)),
        summary=[table.shortened(weakest_first)],
        sections=[_errors(outcomes, scores, weakest_first), Section("Targets", "", [table])],
        galleries=_galleries(outcomes),
        curves=[("mae", "Mean absolute error", number)],
    )


def _figure(value: float) -> str:
    """Three significant digits, and no exponent for a large number."""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e12 else f"{value:.3g}"


def _error_figures(scores: RegressionScores) -> Iterator[Figure]:
    if len(scores.per_target) > 1:
        return  # Several targets have several units, so their errors are in the table.
    (row,) = scores.per_target
    if row.mae_interval:
        low, high = map(_figure, row.mae_interval)
        yield Figure("Mean absolute error", _figure(row.mae), f"95% interval {low} to {high}")
    if row.margin is not None and row.coverage_interval:
        note = "95% interval {:.1%} to {:.1%}".format(*row.coverage_interval)
        yield Figure(f"Within {_figure(row.margin)} of the truth", f"{row.coverage:.1%}", note)


def _wild(outcomes: RegressionOutcomes) -> Iterator[Finding]:
    found = [
        f"{outcomes.filenames[row]} has {outcomes.classes[column]} {outcomes.targets[row, column]:.7g}"
        for row, column in np.argwhere(outcomes.wild)
    ]
    if found:
        yield Finding(
            f"Left out of the scores, for lying far beyond every training value: {some(found)}. Correct a "
            "mistyped value. A true one is out of this model's range.",
            True,
        )


def _findings(scores: RegressionScores) -> list[Finding]:
    """At most one finding of each kind, about the weakest target to which it applies."""
    rows = sorted(scores.per_target, key=lambda row: row.r2)
    found = (next(filter(None, map(check, rows)), None) for check in (_skill, _bias, _coverage))
    return [finding for finding in found if finding]


def _skill(row: TargetScores) -> Finding | None:
    if not row.support:
        return Finding(f"Untested: no scored image has a value of '{row.name}'.", True)
    if row.r2_interval is None:
        return Finding(f"Every scored image has the same '{row.name}', so its R2 means nothing.", True)
    if row.r2_interval[0] <= 0:
        return Finding(f"Not clearly better than always answering the mean of '{row.name}'.", True)
    return Finding(
        f"Always answering the mean of '{row.name}' would give an RMSE of {_figure(row.deviation)}; "
        f"the model's is {_figure(row.rmse)}."
    )


def _bias(row: TargetScores) -> Finding | None:
    low, high = row.bias_interval or (0, 0)
    if low <= 0 <= high or abs(row.bias) <= _NOTABLE_BIAS * row.rmse:
        return None
    direction = "high" if row.bias > 0 else "low"
    return Finding(
        f"The answers for '{row.name}' are {_figure(abs(row.bias))} too {direction} on average.", True
    )


def _coverage(row: TargetScores) -> Finding | None:
    if row.margin is None or row.coverage_interval is None or row.coverage_interval[1] >= COVERAGE:
        return None
    return Finding(
        f"The true '{row.name}' is within {_figure(row.margin)} of the answer for {row.coverage:.0%} of "
        f"these images, and should be for {COVERAGE:.0%}. They may differ from the training images.",
        True,
    )


def _decisions(decision: NumberDecision) -> Iterator[Finding]:
    if None in decision.margins:
        name = decision.targets.classes[decision.margins.index(None)]
        yield Finding(
            f"Too few held-out images or groups have a value of '{name}' to give it an interval.", True
        )
    elif decision.margins:
        yield Finding(
            f"Each answer's low and high are far enough apart to hold {COVERAGE:.0%} of the true values."
        )


def _target_table(scores: RegressionScores) -> Table:
    rows = [
        {
            "Target": row.name,
            "MAE": _figure(row.mae) if row.support else None,
            "RMSE": _figure(row.rmse) if row.support else None,
            "R2": row.r2 if row.support else None,
            "R2's 95% interval": row.r2_interval,
            "Margin": None if row.margin is None else _figure(row.margin),
            "Within margin": None if row.coverage is None else f"{row.coverage:.1%}",
            "Images": row.support,
        }
        for row in scores.per_target
    ]
    return Table(rows, sortable=True)


def _errors(outcomes: RegressionOutcomes, scores: RegressionScores, weakest_first: list[int]) -> Section:
    parts: list[Chart | Table] = []
    drawn = sorted(weakest_first[:_TARGETS_DRAWN])
    for column in drawn:
        known, row = ~np.isnan(outcomes.truth[:, column]), scores.per_target[column]
        truth, values = outcomes.truth[known, column], outcomes.values[known, column]
        parts += [
            _scatter(row, truth, values),
            _spread(row, np.abs(values - truth)),
            _ranges(row, truth, values),
        ]
    notes = ["A dot above the diagonal is an answer that is too high."]
    if any(scores.per_target[column].margin is not None for column in drawn):
        notes.append(f"The upright dashed line is the margin that should hold {COVERAGE:.0%} of the errors.")
    if len(drawn) < len(weakest_first):
        notes.append(f"These are the {len(drawn)} weakest targets.")
    return Section("Errors", " ".join(notes), parts)


def _scatter(row: TargetScores, truth: np.ndarray, values: np.ndarray) -> Chart:
    axis = Axis.over(min(truth.min(), values.min()), max(truth.max(), values.max()))
    step = math.ceil(len(truth) / _POINTS_DRAWN)
    points = list(zip(truth[::step].tolist(), values[::step].tolist(), strict=True))
    series = [
        Series("image", points, "dots", [f"true {x:.4g}, predicted {y:.4g}" for x, y in points]),
        Series("exact", [(axis.low, axis.low), (axis.high, axis.high)], "guide"),
    ]
    return chart(f"Predicted {row.name}", series, f"true {row.name}", axis, axis)


def _spread(row: TargetScores, errors: np.ndarray) -> Chart:
    shares = np.linspace(0, 1, 101)
    within = Series("images", list(zip(np.quantile(errors, shares).tolist(), shares.tolist(), strict=True)))
    axis = Axis.over(0, max(errors.max(), row.margin or 0))
    return chart("Images within an error", [within], f"absolute error of {row.name}", axis, marker=row.margin)


def _ranges(row: TargetScores, truth: np.ndarray, values: np.ndarray) -> Table:
    numbers, errors = bands(truth, _MOST_RANGES, _IMAGES_PER_RANGE), values - truth
    rows = [
        {
            f"True {row.name}": " to ".join(spelt(end, 4) for end in np.percentile(truth[own], [[0], [100]])),
            "Images": int(own.sum()),
            "MAE": _figure(np.abs(errors[own]).mean()),
            "Too high by": _figure(errors[own].mean()),
        }
        for own in numbers == np.unique(numbers)[:, None]
    ]
    return Table(rows, "Error by range")


def _galleries(outcomes: RegressionOutcomes) -> list[Gallery]:
    errors = outcomes.per_image
    mistakes = [
        Mistake(row, outcomes.filenames[row], spelt(outcomes.targets[row]), spelt(outcomes.values[row], 4))
        for row in np.argsort(-errors, kind="stable")[:_MISTAKES_SHOWN].tolist()
        if errors[row] > 0
    ]
    order = f" in {some(outcomes.classes, _TARGETS_DRAWN)}" if len(outcomes.classes) > 1 else ""
    return [Gallery(f"Largest errors{order}", mistakes, len(outcomes))] if mistakes else []
