"""The report of a regression."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from kerastrain.charts import Axis, Chart, Series
from kerastrain.report import Figure, Finding, Gallery, Mistake, Report, Section, Table
from kerastrain.tasks.regression.decision import COVERAGE, NumberDecision
from kerastrain.tasks.regression.scores import RegressionOutcomes, RegressionScores, TargetScores
from kerastrain.tasks.regression.targets import bands, spelt
from kerastrain.tasks.results import Rate
from kerastrain.text import some

_TARGETS_DRAWN, _POINTS_DRAWN, _MISTAKES_SHOWN = 6, 1000, 48
_MOST_RANGES, _IMAGES_PER_RANGE = 5, 5


def report_of(
    decision: NumberDecision,
    outcomes: RegressionOutcomes,
    scores: RegressionScores,
    rates: Mapping[str, Rate],
) -> Report:
    rows, figures = scores.per_target, scores.figures()
    tested = (column for column, row in enumerate(rows) if row.support)
    weakest_first = sorted(tested, key=lambda column: rows[column].r2)
    if len(rows) == 1 and rows[0].mae_interval:  # Several targets have several units.
        note = "95% interval {} to {}".format(*map(_figure, rows[0].mae_interval))
        figures.append(Figure("Mean absolute error", _figure(rows[0].mae), note))
    table = Table(list(map(_cells, rows)), weakest_first=weakest_first)
    return Report(
        figures=figures,
        findings=list(_findings(outcomes, scores)),
        decisions=list(_decisions(decision)),
        sections=[_errors(outcomes, weakest_first), Section("Targets", "", [table], in_terminal=True)],
        galleries=_galleries(outcomes),
        curves={"mae": "Mean absolute error"},
    )


def _figure(value: float) -> str:
    """Three significant digits, and no exponent for a large number."""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e12 else f"{value:.3g}"


def _findings(outcomes: RegressionOutcomes, scores: RegressionScores) -> Iterator[Finding]:
    wild = [
        f"{outcomes.filenames[row]} has {outcomes.classes[column]} {outcomes.targets[row, column]:.7g}"
        for row, column in np.argwhere(outcomes.wild)
    ]
    if wild:
        yield Finding(
            f"Left out of the scores, for lying far beyond every training value: {some(wild)}. Correct a "
            "mistyped value. A true one is out of this model's range.",
            True,
        )
    rows = {f"'{row.name}'": row for row in scores.per_target}
    if names := [name for name, row in rows.items() if row.r2_interval is None]:
        yield Finding(f"R2 means nothing for {some(names)}: no two scored values differ.", True)
    if names := [name for name, row in rows.items() if row.r2_interval and row.r2_interval[0] <= 0]:
        yield Finding(f"Not clearly better than always answering the mean of {some(names)}.", True)
    if names := [name for name, row in rows.items() if (row.coverage_interval or (1, 1))[1] < COVERAGE]:
        yield Finding(
            f"The true {some(names)} is within the margin for clearly fewer than {COVERAGE:.0%} of these "
            "images. They may differ from the training images.",
            True,
        )


def _decisions(decision: NumberDecision) -> Iterator[Finding]:
    if None in decision.margins:
        name = decision.targets.classes[decision.margins.index(None)]
        yield Finding(f"Too few held-out objects have a value of '{name}' to give it a margin.", True)
    elif decision.margins:
        yield Finding(f"Each answer's low and high are set to hold {COVERAGE:.0%} of the true values.")


def _cells(row: TargetScores) -> dict[str, object]:
    return {
        "Target": row.name,
        "MAE": _figure(row.mae) if row.support else None,
        "RMSE": _figure(row.rmse) if row.support else None,
        "R2": row.r2 if row.support else None,
        "R2's 95% interval": row.r2_interval,
        "Margin": None if row.margin is None else _figure(row.margin),
        "Within margin": None if row.coverage is None else f"{row.coverage:.1%}",
        "Images": row.support,
    }


def _errors(outcomes: RegressionOutcomes, weakest_first: list[int]) -> Section:
    parts: list[Chart | Table] = []
    drawn, note = sorted(weakest_first[:_TARGETS_DRAWN]), "A dot above the diagonal is too high an answer."
    for column in drawn:
        name, known = outcomes.classes[column], ~np.isnan(outcomes.truth[:, column])
        truth, values = outcomes.truth[known, column], outcomes.values[known, column]
        spread = _spread(name, np.abs(values - truth), outcomes.margins[column])
        parts += [_scatter(name, truth, values), spread, _ranges(name, truth, values - truth)]
    if any(outcomes.margins[column] is not None for column in drawn):
        note += f" The upright dashed line is the margin that should hold {COVERAGE:.0%} of the errors."
    if len(drawn) < len(weakest_first):
        note += f" These are the {len(drawn)} weakest targets."
    return Section("Errors", note, parts)


def _scatter(name: str, truth: np.ndarray, values: np.ndarray) -> Chart:
    axis = Axis.over(min(truth.min(), values.min()), max(truth.max(), values.max()))
    points = np.stack([truth, values], 1)[:: math.ceil(len(truth) / _POINTS_DRAWN)].tolist()
    exact = Series("exact", [(tick, tick) for tick in axis.ticks], "guide")
    return Chart(f"Predicted {name}", [Series("image", points, "dots"), exact], f"true {name}", axis, axis)


def _spread(name: str, errors: np.ndarray, margin: float | None) -> Chart:
    shares, axis = np.linspace(0, 1, 101), Axis.over(0, max(errors.max(), margin or 0))
    within = Series("images", np.stack([np.quantile(errors, shares), shares], 1).tolist())
    return Chart("Images within an error", [within], f"absolute error of {name}", axis, marker=margin)


def _ranges(name: str, truth: np.ndarray, errors: np.ndarray) -> Table:
    numbers = bands(truth, _MOST_RANGES, _IMAGES_PER_RANGE)
    rows = [
        {
            f"True {name}": " to ".join(spelt(end, 4) for end in np.percentile(truth[own], [[0], [100]])),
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
