"""The one kind of table, whatever its file: titles, columns of text, and a column that names the images."""

import contextlib
import functools
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from kerastrain.config.data import SourceConfig
from kerastrain.errors import InputError
from kerastrain.records import limits
from kerastrain.records.listing import has_image_suffix
from kerastrain.records.names import canonical
from kerastrain.sources import words
from kerastrain.sources.nested import from_label_studio
from kerastrain.sources.table_files import Cut, Sheet, TextRow, long_cells, read_sheets
from kerastrain.sources.tree import Flags, Question
from kerastrain.text import some

_SAMPLE_ROWS, _MOST_PATH_COLUMNS = 200, 100
Matches = Callable[[str], Sequence[str]]  # the images that a cell could mean


@dataclass(eq=False)
class Table:
    name: str
    header: list[str]  # empty when there is none
    lines: Sequence[int]  # of each row, for messages
    columns: list[list[str]]
    path: int | None = None
    classes: dict[str, tuple[str, ...]] = field(default_factory=dict)  # declared for columns of numbers
    overlong: Collection[int] = ()  # the rows with more cells than the header
    # Once the paths are looked up: each row's image, or why it has none.
    images: Sequence[str | InputError] = ()
    by_id: bool = False  # whether it knows the images by another table's ids
    by_tag: bool = False  # whether it was made of a list for each tag
    _values: dict[int, frozenset[str]] = field(default_factory=dict)

    @classmethod
    def of(cls, name: str, header: list[str], rows: Sequence[TextRow], path: int | None) -> "Table":
        while header and not header[-1] and len(header) - 1 != path:
            header = header[:-1]
        width = len(header) or max((len(row.cells) for row in rows), default=0)
        if limits.is_too_sparse(width * len(rows), sum(len(row.cells) for row in rows)):
            raise InputError(f"a row has {width:,} cells, {limits.SPARSE_LIMIT}. Correct the longest row.")
        columns = []
        for column in range(width):
            cells = [row.cells[column] if column < len(row.cells) else "" for row in rows]
            columns.append(cells if column == path else tidy_column(cells))
        overlong = {index for index, row in enumerate(rows) if any(row.cells[width:])}
        return cls(name, list(map(_tidy, header)), [row.line for row in rows], columns, path, {}, overlong)

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def paths(self) -> list[str]:
        return [] if self.path is None else self.columns[self.path]

    def title(self, column: int) -> str:
        return self.header[column] if self.header else ""

    def is_titled(self, column: int, pattern: re.Pattern[str]) -> bool:
        title = self.title(column)
        return bool(title) and not words.has_digit(title) and words.is_named(title, pattern)

    def values(self, column: int) -> frozenset[str]:
        """The column's distinct cells, without the blank."""
        if column not in self._values:
            self._values[column] = frozenset(self.columns[column]) - {""}
        return self._values[column]

    def flag_value(self, columns: Sequence[int]) -> str:
        """What a flag calls these columns: their titles or, if those would be misread, their numbers."""
        titles = ",".join(map(self.title, columns))
        by_title = titles != "none" and self.named(titles) == list(columns)
        return titles if by_title else ",".join(str(column + 1) for column in columns)

    def listed(self, columns: Iterable[int]) -> str:
        return some([f"{c + 1} ({self.title(c) or min(self.values(c), default='')})" for c in columns], 12)

    def named(self, wanted: str | None) -> list[int]:
        """The columns that a flag names by title or by number from 1, with commas between; all or none."""
        for parts in ([wanted], wanted.split(",")) if wanted and wanted != "none" else ():
            found = [column for part in parts if (column := self._column(canonical(part))) is not None]
            if len(found) == len(parts):
                return list(dict.fromkeys(found))
        return []

    def _column(self, wanted: str) -> int | None:
        for fold in (str, str.casefold):
            if wanted and fold(wanted) in (titles := list(map(fold, self.header))):
                return titles.index(fold(wanted))
        return int(wanted) - 1 if wanted.isdecimal() and 1 <= int(wanted) <= len(self.columns) else None

    def each_as_label(self) -> list[Flags]:
        return [{"label_column": self.flag_value([c])} for c in range(len(self.columns)) if c != self.path]


def tidy_column(cells: Iterable[str]) -> list[str]:
    """Gives equal text one spelling, and one place in memory."""
    return list(map(functools.cache(_tidy), cells))


def _tidy(cell: str) -> str:
    return re.sub(r"[^\S\n]+", " ", canonical(from_label_studio(cell)))


class _Score(NamedTuple):
    """How well a column's first cells name images. Each field counts only where those before it tie."""

    found: int  # distinct cells
    suffixed: int
    titled: bool


def read_tables(
    path: Path, name: str, matches: Matches, config: SourceConfig, warn: Callable[[str], None]
) -> list[Table]:
    """The tables in a file, one for each sheet. One whose `path` is None names no image.

    An error states only the cause.
    """
    with long_cells():
        sheets = read_sheets(path, config.table_encoding, warn)
        return [open_table(f"{name}#{s.title}" if s.title else name, s, matches, config) for s in sheets]


def open_table(name: str, sheet: Sheet, matches: Matches, config: SourceConfig) -> Table:
    """Keeps the cut whose cells name most images, and finds its header and its column of paths."""
    scored = [(_scores(cut, matches), cut) for cut in sheet.cuts]
    scores, cut = max(scored, key=lambda entry: max(entry[0], default=_Score(0, 0, False)))
    if not any(map(any, scores)):
        return Table.of(name, [], list(itertools.islice(cut(), _SAMPLE_ROWS)), None)
    rows, best = list(cut()), scores.index(max(scores))

    def names_image(row: TextRow, column: int) -> bool:
        cell = "".join(row.cells[column : column + 1])
        return has_image_suffix(cell) or (bool(cell) and bool(matches(cell)) and not _is_path_title(cell))

    first = next((index for index, row in enumerate(rows) if row.line and names_image(row, best)), None)
    header, start = _find_header(rows, first, best, config)
    rows = [
        row
        for row in rows[start:]
        if row.cells != header and (not row.cells[0].startswith("#") or names_image(row, best))
    ]
    if header and first is not None and best == 0 and not _is_path_title(header[0]):
        # R and CelebA give the paths no title.
        header = ["path", *header] if all(len(row.cells) == len(header) + 1 for row in rows) else header
    titled = Table.of(name, header, rows[:_SAMPLE_ROWS], None)
    path = (titled.named(config.path_column) or [_path_column(titled, scores, matches)])[0]
    table = Table.of(name, header, rows, path)
    table.classes = sheet.classes
    return table


def _is_path_title(cell: str) -> bool:
    return not words.has_digit(cell) and bool(words.letters(cell)) and words.is_named(cell, words.PATH_TITLE)


def _scores(cut: Cut, matches: Matches) -> list[_Score]:
    rows: list[TextRow] = []
    with contextlib.suppress(InputError):  # It is raised again if this cut is the right one.
        rows.extend(itertools.islice(cut(), _SAMPLE_ROWS))
    scores = []
    for column in range(min(max((len(row.cells) for row in rows), default=0), _MOST_PATH_COLUMNS)):
        cells = {row.cells[column] for row in rows if row.line and column < len(row.cells)} - {""}
        titled = any(_is_path_title(row.cells[column]) for row in rows[:5] if column < len(row.cells) > 1)
        found = sum(bool(matches(cell)) for cell in cells)
        scores.append(_Score(found, sum(map(has_image_suffix, cells)), titled))
    return scores


def _find_header(
    rows: list[TextRow], first: int | None, path: int, config: SourceConfig
) -> tuple[list[str], int]:
    """Returns the titles and the index of the first row. Rows of missing images may precede `first`."""
    if rows[0].line == 0:
        return rows[0].cells, 1
    given = {flag.casefold() for flag in (config.path_column, config.label_column) if flag}
    above = list(enumerate(row.cells for row in rows[: 5 if first is None else first]))[::-1]
    above = [(index, cells) for index, cells in above if not (index and cells[0].startswith("#"))]
    body = rows[first or 0 :]
    for index, cells in above:
        known = any(
            cell.casefold() in given or words.is_named(cell, words.LABEL_TITLE)
            for cell in cells
            if not cell.isdigit()
        )
        fits = sum(map(bool, cells)) > 1 or len(body[0].cells) == 1
        fits = fits and (not cells[0].startswith("#") or len(cells) == len(body[0].cells))
        if fits and (known or _is_path_title("".join(cells[path : path + 1]))):
            return cells, index + 1
    values = {cell for row in body[:10_000] for cell in row.cells} - {""}
    start = first or 0
    for index, cells in above:
        if not 1 < len(cells) <= len(body[0].cells) + 1 or sum(map(bool, cells[1:])) == 0:
            break  # a title above the table, or a remark
        if not values.intersection(cells) and not words.has_digit("".join(cells[path : path + 1])):
            is_remark = cells[0].startswith("#") and len(cells) != len(body[0].cells)
            return [] if is_remark else cells, index + 1
        start = index
    return [], start


def _path_column(table: Table, scores: list[_Score], matches: Matches) -> int:
    """Row numbers and labels may happen to name images too, so suffixes and titles count first."""
    scores = scores[: len(table.columns)]
    most = max(score.found for score in scores)
    ranks = {
        column: (2 * score.suffixed > len(table.values(column)), table.is_titled(column, words.PATH_TITLE))
        for column, score in enumerate(scores)
        if 2 * score.found >= most
    }
    best = [column for column in ranks if ranks[column] == max(ranks.values())]
    most = max(scores[column].found for column in best)
    best = [column for column in best if scores[column].found >= 0.9 * most]
    if len({tuple(tuple(matches(cell)) for cell in table.columns[column]) for column in best}) > 1:
        raise Question(
            f"{table.name}: columns {table.listed(best)} all name images. Choose with --path_column.",
            *({"path_column": table.flag_value([column])} for column in best),
        )
    return best[0]
