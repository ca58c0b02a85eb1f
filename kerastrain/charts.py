"""Lays out charts, which the report's template draws as inline SVG."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

WIDTH, HEIGHT = 380, 226
LEFT, RIGHT, TOP, BOTTOM = 50, 364, 10, 186
_MAX_DOTS = 30

Formatter = Callable[[float], str]


def number(value: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e4, "k")):
        if abs(value) >= size:
            return f"{value / (1e3 if suffix == 'k' else size):.3g}{suffix}"
    return f"{value:.4g}"


def percent(value: float) -> str:
    return f"{100 * value:.4g}%"


@dataclass(frozen=True)
class Series:
    name: str
    points: Sequence[tuple[float, float]]
    style: str = "main"  # main, second, guide, or dots with no line
    notes: Sequence[str] = ()  # one for each point, shown under the pointer


@dataclass(frozen=True)
class Axis:
    ticks: Sequence[float]
    low: float
    high: float
    label: Formatter

    @classmethod
    def over(cls, low: float, high: float, label: Formatter = number, *, tight: bool = False) -> "Axis":
        """An axis with ticks at round values. It grows to the nearest ones, unless it is `tight`."""
        if high - low <= 1e-9 * abs(high):
            low, high = (low - abs(low) / 2, high + abs(high) / 2) if high else (0, 1)
        unit = 10 ** math.floor(math.log10((high - low) / 5))
        step = next(unit * factor for factor in (1, 2, 5, 10) if (high - low) / (unit * factor) < 6.001)
        first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
        ticks = [index * step for index in range(first, last + 1)]
        if tight:
            return cls([tick for tick in ticks if low <= tick <= high + step * 1e-9], low, high, label)
        return cls(ticks, ticks[0], ticks[-1], label)

    def place(self, value: float, start: int, end: int) -> float:
        return round(start + (value - self.low) / (self.high - self.low) * (end - start), 1)


_SHARES = Axis.over(0, 1, percent)


def share_axis(low: float, high: float) -> Axis:
    """An axis in percent that spans at least one percentage point."""
    return Axis.over(min(low, max(high - 0.01, 0)), max(high, 0.01), percent)


@dataclass(frozen=True)
class Line:
    name: str
    style: str
    points: str
    dots: list[tuple[float, float, str]]


@dataclass(frozen=True)
class Chart:
    kind: ClassVar = "chart"

    title: str
    x_title: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    lines: list[Line]
    marker: float | None


def chart(
    title: str,
    series: Sequence[Series],
    x_title: str,
    x: Axis = _SHARES,
    y: Axis = _SHARES,
    marker: float | None = None,
) -> Chart:
    lines = []
    for one in series:
        placed = [(x.place(a, LEFT, RIGHT), y.place(b, BOTTOM, TOP)) for a, b in one.points]
        notes = one.notes or [f"{x.label(a)}: {y.label(b)}" for a, b in one.points]
        dotted = one.style == "dots" or (one.style != "guide" and len(placed) <= _MAX_DOTS)
        dots = [(*point, note) for point, note in zip(placed, notes, strict=True)] if dotted else []
        lines.append(Line(one.name, one.style, " ".join(f"{a},{b}" for a, b in placed), dots))
    return Chart(
        title,
        x_title,
        [(x.place(tick, LEFT, RIGHT), x.label(tick)) for tick in x.ticks],
        [(y.place(tick, BOTTOM, TOP), y.label(tick)) for tick in y.ticks],
        lines,
        None if marker is None or not x.low <= marker <= x.high else x.place(marker, LEFT, RIGHT),
    )


def thin(
    points: Sequence[tuple[float, float]], count: int, summary: Callable[[np.ndarray], float] = np.mean
) -> list[tuple[float, float]]:
    """At most `count` points, each a summary of its neighbours."""
    if len(points) <= count:
        return list(points)
    groups = np.array_split(np.array(points), count)
    return [(float(group[:, 0].mean()), float(summary(group[:, 1]))) for group in groups]
