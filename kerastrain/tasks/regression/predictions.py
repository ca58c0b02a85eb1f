"""`predict`'s rows: each target's value, with the interval that holds the truth 9 times in 10."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kerastrain.tasks.results import Prediction


@dataclass(frozen=True)
class ValuePrediction(Prediction):
    names: tuple[str, ...] = ()
    value: tuple[float, ...] = ()
    margins: tuple[float | None, ...] = ()  # None for a target that has no interval

    @property
    def text(self) -> str:
        return ", ".join(
            f"{name} {value:.6g}" + ("" if margin is None else f" +/- {margin:.3g}")
            for name, value, margin in zip(self.names, self.value, self.margins, strict=True)
        )

    def cells(self) -> list[object]:
        return [
            cell
            for value, margin in zip(self.value, self.margins, strict=True)
            for cell in ((value, None, None) if margin is None else (value, value - margin, value + margin))
        ]

    def to_json(self) -> dict[str, Any]:
        return dict(itertools.zip_longest(columns(self.names), self.cells()))


def columns(names: Sequence[str]) -> list[str]:
    endings = [f"_{name}" for name in names] if len(names) > 1 else [""]
    return [column + ending for ending in endings for column in ("value", "low", "high")]
