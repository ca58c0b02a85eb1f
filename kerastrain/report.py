"""What is said about a result, as values. The page and the terminal both draw a `Report`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

from PIL import Image

from kerastrain.charts import Chart

_ROWS_IN_TERMINAL, _WEAKEST_IN_TERMINAL = 20, 10

Row = Mapping[str, object]


@dataclass(frozen=True)
class Finding:
    text: str
    warning: bool = False


@dataclass(frozen=True)
class Figure:
    """One score: a tile on the page, and a line in the terminal."""

    title: str
    value: str
    note: str = ""

    @property
    def text(self) -> str:
        return f"{self.title} {self.value}" + f" ({self.note})" * bool(self.note)


@dataclass(frozen=True)
class Table:
    """Each row gives its cells by heading. A cell is text, a count, a rate, an interval or None."""

    kind: ClassVar = "table"

    rows: Sequence[Row]
    title: str = ""
    footer: Sequence[Row] = ()
    remark: str = ""  # the heading of a column of text beside the first
    weakest_first: Sequence[int] = ()  # the positions of the rows that were scored, in a table to be sorted

    @property
    def headings(self) -> list[str]:
        return list((*self.rows, *self.footer, {})[0])

    def cells(self, row: Row) -> list[str]:
        return [_text(row.get(heading)) for heading in self.headings]

    def shortened(self) -> Self:
        """Only the weakest rows, if there are too many for a terminal."""
        if not self.weakest_first or len(self.rows) <= _ROWS_IN_TERMINAL:
            return self
        rows = [self.rows[row] for row in self.weakest_first[:_WEAKEST_IN_TERMINAL]]
        return replace(self, rows=rows, title=f"The weakest {len(rows)} of {len(self.rows):,}")


def _text(cell: object) -> str:
    if isinstance(cell, tuple):
        return "{:.2f} to {:.2f}".format(*cell)
    return "" if cell is None else format(cell, {int: ",", float: ".3f"}.get(type(cell), ""))


@dataclass(frozen=True)
class Matrix:
    """Counts of each label (a row) and answer (a column). A further column is for any other answer."""

    kind: ClassVar = "matrix"

    names: Sequence[str]
    counts: Sequence[Sequence[int]]
    title: str = ""


@dataclass(frozen=True)
class Map:
    """A matrix that is too large for numbers, as a picture with `block` rows and columns to a pixel."""

    kind: ClassVar = "map"

    names: Sequence[str]
    picture: Image.Image
    block: int
    cells: Sequence[Sequence[int]]  # row, column and count


@dataclass(frozen=True)
class Mistake:
    index: int  # among the scored images
    filename: str
    label: str
    predicted: str
    note: str = ""
    output: int | None = None  # the one at fault, where an answer has several


@dataclass(frozen=True)
class Gallery:
    """The worst of `total` mistakes."""

    title: str
    mistakes: Sequence[Mistake]
    total: int


@dataclass(frozen=True)
class Section:
    title: str
    note: str
    parts: Sequence[Table | Chart | Matrix | Map]
    in_terminal: bool = False  # whether its tables are printed too


@dataclass(frozen=True, kw_only=True)
class Report:
    lead: str = ""  # what was scored
    verdict: Finding | None = None  # of a gate or a target; it comes before all else
    figures: Sequence[Figure]
    findings: Sequence[Finding] = ()
    decisions: Sequence[Finding] = ()  # what was fitted to held-out images, and what that does
    sections: Sequence[Section] = ()
    galleries: Sequence[Gallery] = ()
    curves: Mapping[str, str] = field(default_factory=dict)  # titles of the metrics that training logs
    facts: Mapping[str, str] = field(default_factory=dict)  # about the data and the model, by topic

    @property
    def mistakes(self) -> list[Mistake]:
        """Every mistake that the page pictures."""
        return [mistake for gallery in self.galleries for mistake in gallery.mistakes]
