"""What is said about a result, as values. The page and the terminal both draw a `Report`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

from PIL import Image

from kerastrain.charts import Chart, Formatter

_ROWS_IN_TERMINAL, _WEAKEST_IN_TERMINAL = 20, 10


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
    kind: ClassVar = "table"

    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    title: str = ""
    footer: Sequence[Sequence[str]] = ()
    text_columns: Sequence[int] = (0,)  # The others hold numbers.
    sortable: bool = False

    def shortened(self, weakest_first: Sequence[int]) -> Self:
        """The rows at these positions or, if those are too many for a terminal, only the first few."""
        if len(weakest_first) <= _ROWS_IN_TERMINAL:
            return replace(self, rows=[self.rows[row] for row in sorted(weakest_first)])
        return replace(
            self,
            title=f"The weakest {_WEAKEST_IN_TERMINAL} of {len(weakest_first):,}",
            rows=[self.rows[row] for row in weakest_first[:_WEAKEST_IN_TERMINAL]],
        )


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
