"""The report's charts of how training went."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kerastrain.charts import Axis, Chart, Series

_MAX_POINTS = 240
_USUAL = {
    "learning_rate": "Learning rate",
    "loss_scale": "Loss scale",
    "images_per_second": "Images per second",
}

Rows = Sequence[Mapping[str, Any]]


def training_curves(metrics: Rows, scored_step: int | None, own: Mapping[str, str]) -> list[Chart]:
    """A chart for each quantity that `metrics.jsonl` has values of. `own` has the titles of the task's."""
    last_step = max([1, *(row["step"] for row in metrics if _finite(row.get("step")))])
    marker = scored_step if scored_step is not None and scored_step < last_step else None
    charts = []
    for key, title in {"loss": "Loss", **own, **_USUAL}.items():
        training = Series("training", _points(metrics, key, "train") or _points(metrics, key, "epoch"))
        validation = Series("validation", _points(metrics, f"val_{key}"), "second")
        series = [one for one in (training, validation) if one.points]
        values = [value for one in series for _, value in one.points]
        if values and not (key == "loss_scale" and set(values) <= {1}):
            axes = Axis.over(0, last_step), Axis.over(min(values) if key in own else 0, max(values))
            charts.append(Chart(title, series, "step", *axes, marker))
    return charts


def _points(metrics: Rows, key: str, kind: str | None = None) -> list[tuple[float, float]]:
    """The steps and values of one quantity. Where there are many, each point stands for its neighbours."""
    # By step, so that a row repeated after a resume replaces the earlier one.
    values = {
        row["step"]: row[key]
        for row in metrics
        if kind in (None, row.get("kind")) and _finite(row.get("step")) and _finite(row.get(key))
    }
    summary = np.min if key == "loss_scale" else np.mean  # A mean would hide the brief drops of overflows.
    parts = np.array_split(np.array(sorted(values.items())), _MAX_POINTS)
    return [(float(part[:, 0].mean()), float(summary(part[:, 1]))) for part in parts if len(part)]


def _finite(value: object) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)
