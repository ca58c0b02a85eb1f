"""A regression's scores for a reader: the terminal's summary, the findings and the report's charts."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from kerastrain.charts import Axis, Chart, Series, chart, percent
from kerastrain.tasks.results import Finding, Summary

if TYPE_CHECKING:
    from kerastrain.tasks.regression.scores import RegressionScores, TargetScores

COVERAGE = 0.9  # what an interval aims for
_TARGETS_DRAWN, _POINTS_DRAWN = 6, 1000
_WIDE_INTERVAL = 0.3
_NOTABLE_BIAS = 0.25  # of the RMSE


def summary(scores: RegressionScores) -> Summary:
    rows = [row for row in scores.per_target if row.support]
    line = f"{scores.headline} on {scores.images}"
    if len(rows) > 1:
        line += f", as the mean of {len(rows):,} targets"
    elif rows[0].r2_interval:
        line += " (95% interval {:.3f} to {:.3f})".format(*rows[0].r2_interval)
    return Summary(
        ("Target", "MAE", "RMSE", "R2", f"{COVERAGE:.0%} interval", "Coverage", "Images"),
        [
            (
                *(row.name, figure(row.mae), figure(row.rmse), f"{row.r2:.3f}"),
                *(("", "") if row.margin is None else (f"+/- {figure(row.margin)}", f"{row.coverage:.1%}")),
                f"{row.support:,}",
            )
            for row in rows
        ],
        [line],
    )


def figure(value: float) -> str:
    """Three significant digits, and no exponent for a large number."""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e12 else f"{value:.3g}"


def findings(scores: RegressionScores) -> list[Finding]:
    """At most one finding of each kind, about the weakest target to which it applies."""
    rows = sorted(scores.per_target, key=lambda row: row.r2)
    found = (next(filter(None, map(check, rows)), None) for check in (_skill, _few, _bias, _coverage))
    return [finding for finding in found if finding]


def _skill(row: TargetScores) -> Finding | None:
    if not row.support:
        return Finding(f"Untested: no scored image has a value of '{row.name}'.", True)
    if row.r2_interval is None:
        return Finding(f"Every scored image has the same '{row.name}', so its R2 means nothing.", True)
    if row.r2_interval[0] <= 0:
        return Finding(f"Not clearly better than always answering the mean of '{row.name}'.", True)
    return Finding(
        f"Always answering the mean of '{row.name}' would give an RMSE of {figure(row.deviation)}; "
        f"the model's is {figure(row.rmse)}."
    )


def _few(row: TargetScores) -> Finding | None:
    low, high = row.r2_interval or (0, 0)
    if high - low <= _WIDE_INTERVAL:
        return None
    return Finding(
        f"With a sample of only {row.support:,}, the true R2 of '{row.name}' could be anywhere from "
        f"{low:.2f} to {high:.2f}.",
        True,
    )


def _bias(row: TargetScores) -> Finding | None:
    if not row.support or abs(row.bias) <= row.rmse * max(_NOTABLE_BIAS, 2 / math.sqrt(row.support)):
        return None
    direction = "high" if row.bias > 0 else "low"
    return Finding(
        f"The answers for '{row.name}' are {figure(abs(row.bias))} too {direction} on average.", True
    )


def _coverage(row: TargetScores) -> Finding | None:
    if row.margin is None or row.coverage_interval is None:
        return None
    text = (
        f"The true '{row.name}' is within {figure(row.margin)} of the answer for {row.coverage:.0%} of these "
        f"images; that interval aims for {COVERAGE:.0%}."
    )
    short = row.coverage_interval[1] < COVERAGE
    return Finding(text + " They may differ from the training images." * short, short)


def page(scores: RegressionScores) -> dict[str, Any]:
    drawn = sorted(range(len(scores.per_target)), key=lambda column: scores.per_target[column].r2)
    charts = []
    for column in sorted([c for c in drawn if scores.per_target[c].support][:_TARGETS_DRAWN]):
        known = np.flatnonzero(~np.isnan(scores.outcomes.targets[:, column]))
        truth, values = scores.outcomes.targets[known, column], scores.outcomes.values[known, column]
        row = scores.per_target[column]
        charts += [_scatter(row, truth, values), _errors(row, np.abs(values - truth))]
    return {"charts": charts, "aim": COVERAGE, "figure": figure, "most_drawn": _TARGETS_DRAWN}


def _scatter(row: TargetScores, truth: np.ndarray, values: np.ndarray) -> Chart:
    axis = Axis.over(min(truth.min(), values.min()), max(truth.max(), values.max()))
    step = math.ceil(len(truth) / _POINTS_DRAWN)
    points = list(zip(truth[::step].tolist(), values[::step].tolist(), strict=True))
    series = [
        Series("image", points, "dots", [f"true {x:.4g}, predicted {y:.4g}" for x, y in points]),
        Series("exact", [(axis.low, axis.low), (axis.high, axis.high)], "guide"),
    ]
    return chart(f"Predicted {row.name}", series, axis, axis, f"true {row.name}")


def _errors(row: TargetScores, errors: np.ndarray) -> Chart:
    shares = np.linspace(0, 1, 101)
    within = Series("images", list(zip(np.quantile(errors, shares).tolist(), shares.tolist(), strict=True)))
    x, y = Axis.over(0, errors.max()), Axis.over(0, 1, percent)
    return chart("Images within an error", [within], x, y, f"absolute error of {row.name}", row.margin)
