"""Charts as values, and where their points lie in the SVG that the report's template draws."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

WIDTH, HEIGHT = 380, 226
LEFT, RIGHT, TOP, BOTTOM = 50, 364, 10, 186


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


@dataclass(frozen=True)
class Axis:
    ticks: Sequence[float]
    label: Callable[[float], str]

    @classmethod
    def over(cls, low: float, high: float, label: Callable[[float], str] = number) -> Self:
        """An axis with ticks at round values, which grows to the nearest ones."""
        if high - low <= 1e-9 * abs(high):
            low, high = (low - abs(low) / 2, high + abs(high) / 2) if high else (0, 1)
        unit = 10 ** math.floor(math.log10((high - low) / 5))
        step = next(unit * factor for factor in (1, 2, 5, 10) if (high - low) / (unit * factor) < 6.001)
        first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
        return cls([index * step for index in range(first, last + 1)], label)

    def place(self, value: float, start: int, end: int) -> float:
        return round(start + (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]) * (end - start), 1)


_SHARES = Axis.over(0, 1, percent)


@dataclass(frozen=True)
class Chart:
    kind: ClassVar = "chart"

    title: str
    series: Sequence[Series]
    x_title: str
    x: Axis = _SHARES
    y: Axis = _SHARES
    marker: float | None = None  # where an upright dashed line is drawn

    def across(self, value: float) -> float:
        return self.x.place(value, LEFT, RIGHT)

    def down(self, value: float) -> float:
        return self.y.place(value, BOTTOM, TOP)
