"""The one kind of table, whatever its file: titles, columns of text, and a column that names the images."""

import contextlib
import functools
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from kerastrain.config.data import SourceConfig
from kerastrain.errors import InputError
from kerastrain.records import limits
from kerastrain.records.listing import has_image_suffix
from kerastrain.records.names import canonical
from kerastrain.sources import cells, words
from kerastrain.sources.nested import from_label_studio
from kerastrain.sources.table_files import Cut, Sheet, TextRow, long_cells, read_sheets
from kerastrain.sources.tree import Flags, Question
from kerastrain.text import some

# A column keeps its kind despite a few stray cells, so that those are named and the column is not lost.
MOSTLY = 0.8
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
            texts = [row.cell(column) for row in rows]
            columns.append(texts if column == path else tidy_column(texts))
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

    def distinct_rows(self, columns: Iterable[int]) -> set[Any]:
        return set(zip(*(self.columns[column] for column in columns), strict=True))

    def mostly(self, column: int, fits: Callable[[str], bool]) -> bool:
        sample = list(filter(None, self.columns[column][:: max(1, len(self) // 500)])) or self.values(column)
        return sum(map(fits, sample)) >= MOSTLY * len(sample)

    def holds_marks(self, column: int) -> bool:
        """Whether the cells say yes or no."""
        marked = self.mostly(column, lambda text: text.lower() in cells.MARKS)
        return marked and len({text.lower() for text in self.values(column)} - cells.MARKS) <= 2

    def holds_numbers(self, column: int) -> bool:
        return self.mostly(column, cells.is_number)

    def holds_fractions(self, column: int) -> bool:
        return cells.judge_fractions(self.values(column), self.title(column), len(self)) == "yes"

    def judge_tags(self, column: int) -> cells.Verdict:
        return cells.judge_tags(self.values(column), self.title(column))

    def marks_in_rows(self, columns: Sequence[int]) -> set[int]:
        """How many of these columns say yes in one row, for all rows."""
        return {sum(cell.lower() in cells.YES for cell in row) for row in self.distinct_rows(columns)}

    def is_one_hot(self, columns: Sequence[int]) -> bool:
        marked = len(columns) > 1 and all(self.title(c) and self.holds_marks(c) for c in columns)
        return marked and self.marks_in_rows(columns) == {1}

    def flag_value(self, columns: Sequence[int]) -> str:
        """What a flag calls these columns: their titles or, if those would be misread, their numbers."""
        titles = ",".join(map(self.title, columns))
        by_title = titles != "none" and self.named(titles) == list(columns)
        return titles if by_title else ",".join(str(column + 1) for column in columns)

    def listed(self, columns: Iterable[int]) -> str:
        shown = {c: self.title(c) or f"with {min(self.values(c), default='nothing')}" for c in columns}
        return some([f"{column + 1} ({text})" for column, text in shown.items()], 12)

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


def tidy_column(texts: Iterable[str]) -> list[str]:
    """Gives equal text one spelling, and one place in memory."""
    return list(map(functools.cache(_tidy), texts))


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
        cell = row.cell(column)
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
        texts = {row.cell(column) for row in rows if row.line} - {""}
        titled = any(_is_path_title(row.cell(column)) for row in rows[:5] if len(row.cells) > 1)
        found = sum(bool(matches(text)) for text in texts)
        scores.append(_Score(found, sum(map(has_image_suffix, texts)), titled))
    return scores


def _find_header(
    rows: list[TextRow], first: int | None, path: int, config: SourceConfig
) -> tuple[list[str], int]:
    """Returns the titles and the index of the first row. Rows of missing images may precede `first`."""
    if rows[0].line == 0:
        return rows[0].cells, 1
    given = {flag.casefold() for flag in (config.path_column, config.label_column) if flag}
    start = first or 0
    width, values = len(rows[start].cells), {cell for row in rows[start:][:10_000] for cell in row.cells}
    above = [
        (index, row)
        for index, row in reversed(list(enumerate(rows[: 5 if first is None else first])))
        if not row.cell(0).startswith("#") or (index == 0 and len(row.cells) == width)
    ]
    for index, row in above:
        titles = [cell for cell in row.cells if not cell.isdigit()]
        known = any(title.casefold() in given or words.is_named(title, words.LABEL_TITLE) for title in titles)
        if (known or _is_path_title(row.cell(path))) and (sum(map(bool, row.cells)) > 1 or width == 1):
            return row.cells, index + 1
    for index, row in above:
        if len(row.cells) > width + 1 or not any(row.cells[1:]):
            break  # a title above the table, or a remark
        is_missing_image = words.has_digit(row.cell(path)) and len(row.cells) != width - 1
        if values.isdisjoint(filter(None, row.cells)) and not is_missing_image:
            return row.cells, index + 1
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
