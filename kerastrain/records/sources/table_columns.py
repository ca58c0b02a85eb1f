"""Works out where a table's rows begin, and which columns hold the paths, labels and splits."""

import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from kerastrain.config.data import SourceConfig
from kerastrain.errors import InputError, suggest
from kerastrain.records.listing import has_image_suffix
from kerastrain.records.names import canonical, split_in, words
from kerastrain.records.sources.table_paths import ImageFinder, SeveralMatches
from kerastrain.records.sources.table_text import NoImagesNamed, Row, Rows

SAMPLE_ROWS = 200
_PATH_NAMES = re.compile(
    r"(image|img|file|photo|picture)?s?(id|name|filename|path|filepath|file|code)?s?|idcode"
)
_LABEL_NAMES = re.compile(r"(label|class|category|target|breed|species|diagnosis|y)(s|es|name|id|index|idx)?")
_SPLIT_NAMES = re.compile(r"(data)?(split|set|subset|partition|usage|phase)")


class NoLabels(InputError):
    """A list of images with nothing beside them, such as a competition's test.csv."""


@dataclass(frozen=True)
class Columns:
    header: list[str]  # empty when there is none
    rows: list[Row]
    path: int
    labels: list[int]  # several when each class has a column of 0 and 1
    split: int | None

    def label(self, row: Row) -> str:
        if len(self.labels) == 1:
            return re.sub(r"[^\S\n]+", " ", canonical(cell(row, self.labels[0])))
        return canonical(next(self.header[column] for column in self.labels if _is_one(cell(row, column))))


def cell(row: Row, column: int) -> str:
    return row.cells[column] if column < len(row.cells) else ""


def column_scores(rows: Sequence[Row], finder: ImageFinder) -> list[tuple[int, int]]:
    """For each column: the distinct files that it names, and the cells that at least look like images."""
    scores = []
    for column in range(min(max((len(row.cells) for row in rows), default=0), 100)):
        cells = {cell(row, column) for row in rows} - {""}
        found = sum(isinstance(match, Path | SeveralMatches) for match in map(finder.find, cells))
        scores.append((found, sum(map(has_image_suffix, cells))))
    return scores


def find_columns(readings: Iterable[Rows], finder: ImageFinder, config: SourceConfig) -> Columns:
    scored = [
        (column_scores(sample, finder), reading) for reading in readings if (sample := _sample(reading))
    ]
    scores, reading = max(scored, key=lambda entry: max(entry[0], default=(0, 0)), default=([], None))
    if reading is None or max(scores, default=(0, 0)) == (0, 0):
        raise NoImagesNamed(
            "no row names an image that we can find. If they lie elsewhere, give --image_dir."
        )
    rows = list(reading())
    best = [column for column, score in enumerate(scores) if score == max(scores)]
    header, rows = _take_header(rows, best[0], finder, config)
    rows = [row for row in rows if row.cells != header and not _is_comment(row, best[0], finder)]
    width = max([len(header), *(len(row.cells) for row in rows)])
    table = _Table(header, rows, width)
    path = table.given("path_column", config.path_column)
    if path is None:
        path = table.path_column(best, finder)
    filled = [column for column in range(width) if column != path and any(cell(row, column) for row in rows)]
    label = table.given("label_column", config.label_column)
    split = None if config.split_column == "none" else table.given("split_column", config.split_column)
    if config.split_column is None:
        split = table.split_column([column for column in filled if column != label], label is not None)
    labels = [label] if label is not None else table.label_columns([c for c in filled if c != split])
    return Columns(header, rows, path, labels, split)


def _sample(reading: Rows) -> list[Row]:
    rows: list[Row] = []
    try:
        for row in itertools.islice(reading(), SAMPLE_ROWS):
            rows.append(row)
    except InputError:  # Reported later if this reading is the right one.
        pass
    return rows


def _names_image(text: str, finder: ImageFinder) -> bool:
    return bool(text) and (has_image_suffix(text) or isinstance(finder.find(text), Path))


def _is_comment(row: Row, path: int, finder: ImageFinder) -> bool:
    return row.cells[0].startswith("#") and not _names_image(cell(row, path), finder)


def _take_header(
    rows: list[Row], path: int, finder: ImageFinder, config: SourceConfig
) -> tuple[list[str], list[Row]]:
    """Drops title rows. The header is above the first image found, but rows of missing images may be too."""
    first = next((index for index, row in enumerate(rows) if _names_image(cell(row, path), finder)), 0)
    given = {
        name.casefold() for name in (config.path_column, config.label_column) if name and not name.isdigit()
    }
    values = {text for row in rows[first : first + 10_000] for text in row.cells} - {""}
    start = first
    for index in reversed(range(first)):
        cells = rows[index].cells
        named = any(text.casefold() in given or _is_named(text, _LABEL_NAMES) for text in cells)
        if named or _is_named(cell(rows[index], path), _PATH_NAMES):
            if start == index + 1 or named or sum(map(bool, cells)) > 1:
                return cells, rows[start:]
        elif start == index + 1 and len(cells) > 1 and cell(rows[index], path):
            if not values.intersection(cells) and not any(map(str.isdigit, cell(rows[index], path))):
                return cells, rows[start:]
            start = index
    return [], rows[start:]


def _is_named(header: str, names: re.Pattern[str]) -> bool:
    joined = "".join(words(header))
    return bool(joined and names.fullmatch(joined)) and not any(map(str.isdigit, header))


def _is_one(text: str) -> bool:
    return text.lower() in ("1", "1.0", "true")


@dataclass(frozen=True)
class _Table:
    header: list[str]
    rows: list[Row]
    width: int

    def name(self, column: int) -> str:
        return self.header[column] if column < len(self.header) else ""

    def values(self, column: int) -> set[str]:
        return {cell(row, column) for row in self.rows} - {""}

    def listed(self, columns: Iterable[int]) -> str:
        shown = [
            f"{c + 1} ({self.name(c) or min(self.values(c), default='empty')})"
            for c in itertools.islice(columns, 20)
        ]
        return ", ".join(shown)

    def given(self, flag: str, value: str | None) -> int | None:
        if value is None:
            return None
        for fold in (str, str.casefold):
            for column, name in enumerate(self.header):
                if fold(canonical(name)) == fold(canonical(value)):
                    return column
        if value.isdecimal() and 1 <= int(value) <= self.width:
            return int(value) - 1
        raise InputError(
            f"--{flag}={value} is none of the columns {self.listed(range(self.width))}."
            + suggest(value, self.header)
        )

    def path_column(self, best: list[int], finder: ImageFinder) -> int:
        """Columns tie when they name the same files, or when row numbers happen to be ids too."""
        best = [column for column in best if _is_named(self.name(column), _PATH_NAMES)] or best
        if len({tuple(str(finder.find(cell(row, c))) for row in self.rows[:SAMPLE_ROWS]) for c in best}) > 1:
            raise InputError(f"columns {self.listed(best)} all name images. Choose with --path_column.")
        return best[0]

    def split_column(self, columns: list[int], has_label: bool) -> int | None:
        for column in columns:
            if self.name(column).casefold() == "split":
                return column
        if len(columns) < (1 if has_label else 2):
            return None  # A lone column is the label, even if it says `train`.
        for column in columns:
            values = self.values(column)
            if not _is_named(self.name(column), _LABEL_NAMES) and (
                all(len(words(value)) <= 2 and split_in(value) for value in values)
                or (_is_named(self.name(column), _SPLIT_NAMES) and any(map(split_in, values)))
            ):
                return column
        return None

    def label_columns(self, columns: list[int]) -> list[int]:
        named = [column for column in columns if _is_named(self.name(column), _LABEL_NAMES)]
        # `label` and `label_name` say the same thing, and names are the better classes.
        if len(named) > 1 and self._agree(named):
            return [max(named, key=lambda column: not all(map(str.isdigit, self.values(column))))]
        if len(named) == 1 or len(columns) == 1:
            return named or columns
        if not columns:
            raise NoLabels("it lists images but no labels. Add a column of labels.")
        if not named:
            columns = [column for column in columns if not self._counts_rows(column)] or columns
            if len(columns) == 1 or self._is_one_hot(columns):
                return columns
        raise InputError(
            f"the label could be in column {self.listed(named or columns)}. Choose with --label_column."
        )

    def _agree(self, columns: list[int]) -> bool:
        combinations = {tuple(cell(row, column) for column in columns) for row in self.rows}
        return all(len(self.values(column)) == len(combinations) for column in columns)

    def _counts_rows(self, column: int) -> bool:
        values = self.values(column)
        return len(values) == len(self.rows) and all(map(str.isdigit, values))

    def _is_one_hot(self, columns: list[int]) -> bool:
        flags = {"0", "1", "0.0", "1.0", "true", "false"}
        return all(
            self.name(c) and {value.lower() for value in self.values(c)} <= flags for c in columns
        ) and all(sum(_is_one(cell(row, column)) for column in columns) == 1 for row in self.rows)
