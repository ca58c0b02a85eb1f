import math

from hypothesis import given
from hypothesis import strategies as st

from kerastrain import charts
from kerastrain.reports.curves import training_curves

VALUES = st.floats(0, 1e9).map(lambda value: round(value, 9))


def by_title(rows, step=None):
    return {chart.title: chart for chart in training_curves(rows, step, {})}


@given(VALUES, VALUES)
def test_an_axis_covers_its_values_with_a_few_ticks(a, b):
    axis = charts.Axis.over(min(a, b), max(a, b))
    assert 2 <= len(axis.ticks) <= 8
    assert all(-0.1 <= axis.place(value, 0, 100) <= 100.1 for value in (a, b))


def test_points_land_where_the_axes_say():
    rows = [{"kind": "train", "step": 50, "loss": 2.0}, {"kind": "train", "step": 100, "loss": 0.0}]
    chart = by_title(rows, 50)["Loss"]
    middle = (charts.LEFT + charts.RIGHT) / 2
    placed = [(chart.across(x), chart.down(y)) for x, y in chart.series[0].points]
    assert placed == [(middle, charts.TOP), (charts.RIGHT, charts.BOTTOM)]
    assert chart.across(chart.marker) == middle


def test_a_long_run_is_thinned_but_keeps_a_brief_drop_in_loss_scale():
    rows = [
        {"kind": "train", "step": step, "loss_scale": 0 if step == 777 else 1024} for step in range(20_000)
    ]
    drawn = [value for _, value in by_title(rows)["Loss scale"].series[0].points]
    assert len(drawn) <= 240
    assert min(drawn) == 0


def test_values_that_are_missing_or_not_finite_are_passed_over():
    losses = (1.0, None, math.nan, math.inf, 0.5)
    rows = [
        {"kind": "train", "step": step, "loss": loss, "loss_scale": 1} for step, loss in enumerate(losses)
    ]
    found = by_title([*rows, {"kind": "epoch", "step": 4, "val_loss": 0.7}])
    assert list(found) == ["Loss"]
    assert [len(line.points) for line in found["Loss"].series] == [2, 1]
    assert by_title([]) == {}
