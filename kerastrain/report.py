"""What is said about a result, as values. The page and the terminal both draw a `Report`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

from PIL import Image

from kerastrain.charts import Chart, Formatter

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


@dataclass(frozen=True)
class Table:
    """Each row gives its cells by heading. A cell is text, a count, a rate, an interval or None."""

    kind: ClassVar = "table"

    rows: Sequence[Row]
    title: str = ""
    footer: Sequence[Row] = ()
    remark: str = ""  # the heading of a column of text beside the first, for which a terminal has no room
    sortable: bool = False

    @property
    def headings(self) -> list[str]:
        return list((*self.rows, *self.footer, {})[0])

    def cells(self, row: Row) -> list[str]:
        return [_text(row.get(heading)) for heading in self.headings]

    def shortened(self, weakest_first: Sequence[int]) -> Self:
        """The rows at these positions or, if those are too many for a terminal, only the first few."""
        shown, title = sorted(weakest_first), ""
        if len(shown) > _ROWS_IN_TERMINAL:
            shown = list(weakest_first[:_WEAKEST_IN_TERMINAL])
            title = f"The weakest {len(shown)} of {len(weakest_first):,}"
        rows = [{key: cell for key, cell in self.rows[row].items() if key != self.remark} for row in shown]
        return replace(self, rows=rows, title=title)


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


@dataclass(frozen=True, kw_only=True)
class Report:
    lead: str = ""  # what was scored
    verdict: Finding | None = None  # of a gate or a target; it comes before all else
    figures: Sequence[Figure]
    findings: Sequence[Finding] = ()
    decisions: Sequence[Finding] = ()  # what was fitted to held-out images, and what that does
    summary: Sequence[Table] = ()  # what the terminal shows in place of the sections
    sections: Sequence[Section] = ()
    galleries: Sequence[Gallery] = ()
    curves: Sequence[tuple[str, str, Formatter]] = ()  # a metric that training logs, its title and its format
    facts: Mapping[str, str] = field(default_factory=dict)  # about the data and the model, by topic

    @property
    def mistakes(self) -> list[Mistake]:
        """Every mistake that the page pictures."""
        return [mistake for gallery in self.galleries for mistake in gallery.mistakes]
