"""The report's charts of how training went."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kerastrain.charts import Axis, Chart, Formatter, Series, chart, number, percent, share_axis, thin

_MAX_POINTS = 240

Rows = Sequence[Mapping[str, Any]]


def training_curves(
    metrics: Rows, scored_step: int | None, own: Sequence[tuple[str, str, Formatter]] = ()
) -> list[Chart]:
    """A chart for each quantity that `metrics.jsonl` has values of. `own` adds the task's metrics."""
    last_step = max([1, *(step for step, _ in _points(metrics, "step"))])
    steps = Axis.over(0, last_step, tight=True)
    marker = scored_step if scored_step != last_step else None
    charts = []
    for title, key, label in (
        ("Loss", "loss", number),
        *((title, key, label) for key, title, label in own),
        ("Learning rate", "learning_rate", number),
        ("Loss scale", "loss_scale", number),
        ("Images per second", "images_per_second", number),
    ):
        training = _points(metrics, key, "train") or _points(metrics, key, "epoch")
        # A mean would hide the brief drops that overflows cause.
        training = thin(training, _MAX_POINTS, np.min if key == "loss_scale" else np.mean)
        validation = thin(_points(metrics, f"val_{key}"), _MAX_POINTS)
        series = [Series("training", training), Series("validation", validation, "second")]
        series = [one for one in series if one.points]
        values = [value for one in series for _, value in one.points]
        if not values or (key == "loss_scale" and max(values) <= 1 and len(set(values)) == 1):
            continue
        axis = share_axis(min(values), max(values)) if label is percent else Axis.over(0, max(values), label)
        charts.append(chart(title, series, "step", steps, axis, marker))
    return charts


def _points(metrics: Rows, key: str, kind: str | None = None) -> list[tuple[float, float]]:
    # By step, so that a row repeated after a resume replaces the earlier one.
    values = {
        row["step"]: row[key]
        for row in metrics
        if kind in (None, row.get("kind")) and _finite(row.get("step")) and _finite(row.get(key))
    }
    return sorted(values.items())


def _finite(value: object) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)
