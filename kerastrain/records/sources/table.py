"""A table of images: where its rows begin, and which columns hold the paths, labels, splits and groups."""

import itertools
import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from kerastrain.config.data import SourceConfig
from kerastrain.errors import InputError, suggest
from kerastrain.records.listing import has_image_suffix
from kerastrain.records.names import canonical, split_in, words
from kerastrain.records.sources.finder import ImageFinder, SeveralMatches
from kerastrain.records.sources.source import Item, Source, Undecided, find_class_list
from kerastrain.records.sources.table_files import LISTS, NoImagesNamed, Row, Rows
from kerastrain.tasks.vector import Values

SAMPLE_ROWS = 200
# Column names are matched whole, without digits, spaces or punctuation.
PATH_NAMES = re.compile(
    r"(image|img|file|photo|picture)?s?(id|name|filename|path|filepath|file|code)?s?|idcode"
)
LABEL_NAMES = re.compile(r"(label|class|category|target|breed|species|diagnosis|y)(s|es|name|id|index|idx)?")
LIKELY_LABEL_NAMES = re.compile(
    r"dx|cls|choice|grade|level|tags?|predictionstring|.*(label|class|category)(s|es|name|id)?"
)
_SPLIT_NAMES = re.compile(r"(data)?(split|set|subset|partition|usage|phase)")
GROUP_NAMES = re.compile(
    r"(group|patient|subject|person|participant|animal|individual|lesion|part|piece|specimen|sample|slide"
    r"|case|study|series|scan|video|clip|sequence|session|scene|plant|product|lot|batch|serial)(id|uid|no|nr"
    r"|number|name)?"
)
_MEASURE_NAMES = re.compile(
    r"(bbox|box|roi|image|img|file|original)?([xywh]|[xy]?(min|max)[xy]?|width|height|size|area|channels"
    r"|depth|bytes)|id|index|unnamed|k?fold"
)
_REMARK_NAMES = re.compile(
    r".*(url|link|licen[cs]e|author|photographer|credit|owner|annotator|annotationid|caption|description"
    r"|comment|date|time|timestamp|createdat|updatedat|hash|checksum)|md|sha|format|source"
)
YES, NO = ("1", "1.0", "true", "yes"), ("0", "0.0", "false", "no")


class Entry(NamedTuple):
    """What one row says."""

    image: str  # its path from the source's root, or its whole path if it lies outside
    item: Item
    where: str  # the line and the table, for messages


@dataclass(eq=False)
class Table:
    name: str
    header: list[str]  # empty when there is none
    rows: list[Row]
    finder: ImageFinder
    path: int = 0
    labels: list[int] = field(default_factory=list)  # several when each class, tag or number has a column
    sure: bool = False  # that those columns are the labels, and not merely the only ones that could be
    split: int | None = None
    split_codes: dict[str, str] = field(default_factory=dict)  # for a column of numbers or of yes and no
    group: int | None = None
    reader: Callable[[Row], Values | None] | None = None  # of a row's tags or numbers; see `targets`

    def target(self, row: Row) -> str:
        """The class that a row's label cells give, or '' for none."""
        if len(self.labels) == 1:
            return re.sub(r"[^\S\n]+", " ", canonical(cell(row, self.labels[0])))
        return canonical(next((self.title(c) for c in self.labels if cell(row, c).lower() in YES), ""))

    def entries(self, root: Path, default_split: str | None, *, choose: bool = True) -> Iterator[Entry]:
        """Unless `choose`, a cell that fits several files is an error even where the row tells which."""
        inside = os.path.join(root, "")  # noqa: PTH118
        for row in self.rows:
            written, label = cell(row, self.path), self.target(row)
            text = "" if self.split is None else cell(row, self.split)
            stated = self.split_codes.get(text.lower()) or (split_in(text) if text else None)
            split = stated or default_split
            content = self.finder.find(written, split) if written else InputError("the row names no image")
            if choose and isinstance(content, SeveralMatches):
                content = self.finder.choose(content, row.cells)
            name = image = written.replace("\\", "/") or self.name
            if isinstance(content, Path):
                image = str(content).removeprefix(inside).replace(os.sep, "/")
                name = image if str(content).startswith(inside) else name
            if self.header and any(row.cells[len(self.header) :]):
                content = InputError(
                    "the row has more cells than the header; put quotation marks round the label"
                )
            elif "\n" in label:
                content = InputError("the label runs over several lines; look for a stray quotation mark")
            elif self.split is not None and not stated:
                content = InputError(
                    f"the split {text!r} is not train, validation or test; see --split_column"
                )
            values = None
            if self.reader and not isinstance(content, InputError):
                try:
                    values = self.reader(row)
                except InputError as error:
                    content = error
            where = f"line {row.line} of {self.name}"
            if isinstance(content, InputError):
                content = InputError(f"{content} ({where})")
            group = None if self.group is None else canonical(cell(row, self.group)) or None
            yield Entry(
                image, Item(name, content, values if self.reader else label or None, split, group), where
            )

    @cached_property
    def width(self) -> int:
        return max([len(self.header), *(len(row.cells) for row in self.rows)])

    @property
    def sample(self) -> list[Row]:
        return self.rows[:: max(1, len(self.rows) // SAMPLE_ROWS)]

    def title(self, column: int) -> str:
        return self.header[column] if column < len(self.header) else ""

    def flag_value(self, column: int) -> str:
        return self.title(column) or str(column + 1)

    def values(self, column: int) -> set[str]:
        return {cell(row, column) for row in self.rows} - {""}

    def listed(self, columns: Iterable[int]) -> str:
        shown = itertools.islice(columns, 20)
        return ", ".join(f"{c + 1} ({self.title(c) or min(self.values(c), default='empty')})" for c in shown)

    def unused(self) -> list[int]:
        """The columns that hold something and have no role yet."""
        taken = (self.path, self.split, self.group, *self.labels)
        return [c for c in range(self.width) if c not in taken and any(cell(row, c) for row in self.rows)]

    def column(self, wanted: str | None) -> int | None:
        """The column that a flag names, by its title or its number from 1."""
        if wanted is None:
            return None
        for fold in (str, str.casefold):
            for column, title in enumerate(self.header):
                if fold(canonical(title)) == fold(canonical(wanted)):
                    return column
        return int(wanted) - 1 if wanted.isdecimal() and 1 <= int(wanted) <= self.width else None

    def columns(self, wanted: str | None) -> list[int]:
        """The column that a flag names, or several with commas between. None, if it lacks one of them."""
        parts = [wanted] if wanted is None or self.column(wanted) is not None else list(wanted.split(","))
        found = [column for part in parts if (column := self.column(part)) is not None]
        return list(dict.fromkeys(found)) if len(found) == len(parts) else []

    def lacks(self, flag: str, wanted: str) -> str:
        columns = self.listed(range(self.width))
        return f"--{flag}={wanted} is none of the columns {columns}.{suggest(wanted, self.header)}"

    def take_given_columns(self, config: SourceConfig) -> None:
        """Takes the columns that flags name, and a column of split names."""
        if labels := self.columns(config.label_column):
            self.labels, self.sure = labels, True
        self.group = self.column(config.group_column)
        if config.split_column:
            self.split = None if config.split_column == "none" else self.column(config.split_column)
            return
        columns = self.unused()
        self.split = next((c for c in columns if self.title(c).casefold() == "split"), None)
        if self.split is None and len(columns) + len(self.labels) > 1:  # A lone one may be the label `train`.
            self.split = next(filter(self._holds_splits, columns), None)

    def take_coded_splits(self) -> None:
        """Reads splits that are not spelt out beside a label: `is_valid`, CUB's 0 and 1, CelebA's 0, 1, 2."""
        columns = self.unused() if self.split is None else [self.split]
        has_label = bool(self.labels or self.named_labels(self.unused()))
        for column in columns:
            values = {value.lower() for value in self.values(column)}
            title = words(self.title(column) or (self.name.rpartition("/")[2] if len(columns) == 1 else ""))
            marked = [split for word in title if (split := split_in(word))]
            # In a table with a column for each class, `train` may be one of them.
            is_flag = title[:1] == ["is"] or "split" in title or (has_label and len(title) == 1)
            if marked and is_flag and values <= {*YES, *NO}:
                other = (
                    "train" if marked[0] != "train" else "validation" if "validation" in marked else "test"
                )
                self.split_codes = dict.fromkeys(YES, marked[0]) | dict.fromkeys(NO, other)
            elif "partition" in title and values == {"0", "1", "2"}:
                self.split_codes = {"0": "train", "1": "validation", "2": "test"}
            elif not (self._holds_splits(column) and len(set(map(split_in, values))) > 1):
                continue
            self.split = column
            return

    def _holds_splits(self, column: int) -> bool:
        values, title = self.values(column), self.title(column)
        return not is_named(title, LABEL_NAMES) and (
            all(len(words(value)) <= 2 and split_in(value) for value in values)
            or (is_named(title, _SPLIT_NAMES) and any(map(split_in, values)))
        )

    def named_labels(self, columns: list[int], names: re.Pattern[str] = LABEL_NAMES) -> list[int]:
        named = [column for column in columns if is_named(self.title(column), names)]
        # `label` and `label_name` say the same thing, and names are the better classes.
        combinations = {tuple(cell(row, column) for column in named) for row in self.rows}
        if len(named) > 1 and all(len(self.values(column)) == len(combinations) for column in named):
            return [max(named, key=lambda column: not all(map(str.isdigit, self.values(column))))]
        return named

    def take_sure_labels(self, folder_class: Callable[[Path], str | None], classes: set[str]) -> None:
        """Takes a column that its title, or its agreement with the class folders, shows to be the label."""
        columns = self.unused()
        if self.labels or self.holds_boxes(columns):
            return
        if "x" in map(str.lower, self.header):
            columns = [column for column in columns if self.title(column).lower() != "y"]
        named = self.named_labels(columns)
        if len(named) != 1 and classes:
            found = [(row, self.finder.find(cell(row, self.path))) for row in self.sample]
            known = [
                (row, name) for row, path in found if isinstance(path, Path) and (name := folder_class(path))
            ]
            candidates = named or self.possible_labels(columns)
            fitting = [c for c in candidates if self.values(c) <= classes] or [
                c for c in candidates if _agree([(cell(row, c), name) for row, name in known])
            ]
            named = fitting[:1] or named
        if not self.header and not named and len(columns) > 1:
            # As in the Oxford pets' lists, the file names may show which column is the class.
            stems = [re.sub(r"[\W_]*\d+(\.\w+)?$", "", cell(row, self.path)) for row in self.rows]
            named = [
                c for c in columns if _agree([(cell(r, c), s) for r, s in zip(self.rows, stems, strict=True)])
            ][:1]
        named = named or self.named_labels(columns, LIKELY_LABEL_NAMES)
        flags = [column for column in columns if {v.lower() for v in self.values(column)} <= {*YES, *NO}]
        if len(named) == 1 and not (named[0] in flags and self.is_one_hot(flags)):
            self.labels, self.sure = named, True
        elif self.is_one_hot(flags):
            self.labels, self.sure = flags, True

    def possible_labels(self, columns: list[int]) -> list[int]:
        """The columns that are no box, measurement, credit or numbered group."""

        def is_something_else(column: int) -> bool:
            title = "".join(words(self.title(column)))
            numbered = all(any(map(str.isdigit, value)) for value in self.values(column))
            measured = numbered and (_MEASURE_NAMES.fullmatch(title) or GROUP_NAMES.fullmatch(title))
            return bool(measured or _REMARK_NAMES.fullmatch(title) or self.counts_rows(column))

        if self.holds_boxes(columns):
            return []
        named = self.named_labels([column for column in columns if not is_something_else(column)])
        possible = named or [column for column in columns if not is_something_else(column)]
        return [column for column in possible if len(self.values(column)) > 1] or possible

    def ask_for_label(self, columns: list[int], *others: tuple[str, dict[str, object]]) -> Undecided:
        return Undecided(
            f"{self.name}: the label could be in column {self.listed(columns)}. Choose with --label_column.",
            *(
                (f"classes such as {min(self.values(c))!r}", {"label_column": self.flag_value(c)})
                for c in columns[:4]
            ),
            *others,
        )

    def likely_group(self) -> int | None:
        named = (column for column in self.unused() if is_named(self.title(column), GROUP_NAMES))
        return next((column for column in named if 1 < len(self.values(column)) < len(self.rows)), None)

    def group_advice(self, column: int) -> str:
        flag = shlex.quote(f"--group_column={self.title(column)}")
        return (
            f"The column {self.title(column)} of {self.name} looks like a group: {len(self.rows):,} images "
            f"share {len(self.values(column)):,} values. To keep each group in one split, pass {flag}."
        )

    def counts_rows(self, column: int) -> bool:
        values = self.values(column)
        return len(values) == len(self.rows) and all(map(str.isdigit, values))

    def holds_boxes(self, columns: list[int]) -> bool:
        numbers = (re.fullmatch(r"-?[\d.]+", cell(row, c)) for row in self.sample for c in columns)
        return not self.header and len(columns) == 4 and all(numbers)

    def is_one_hot(self, columns: list[int]) -> bool:
        flags = all(self.title(c) and {v.lower() for v in self.values(c)} <= {*YES, *NO} for c in columns)
        marks = (sum(cell(row, column).lower() in YES for column in columns) for row in self.rows)
        return len(columns) > 1 and flags and all(count == 1 for count in marks)

    def regrouped(self) -> "Table":
        """In a list with spaces between its cells, `1 2 3` is three cells and `Boeing 707` is one."""
        if self.path or not self.name.lower().endswith(LISTS):
            return self
        if self.header:
            unlike = all(len(row.cells) != len(self.header) for row in self.rows)
            is_remark = self.header[0].startswith("#") and (unlike or self.rows[0].line > 2)
            return replace(self, header=[]).regrouped() if is_remark else self
        rests = [" ".join(row.cells[1:]).split() for row in self.rows]
        numbers = all(re.fullmatch(r"-?[\d.]+", word) for rest in rests for word in rest)
        if numbers and len(set(map(len, rests))) == 1:
            cells = rests
        elif not numbers and len({len(row.cells) for row in self.rows} - {1}) > 1:
            cells = [[" ".join(rest)] for rest in rests]
        else:
            return self
        return replace(
            self, rows=[Row(r.line, [r.cells[0], *c]) for r, c in zip(self.rows, cells, strict=True)]
        )


def open_table(name: str, readings: Iterable[Rows], finder: ImageFinder, config: SourceConfig) -> Table:
    """Keeps the reading whose cells name most images, and finds its header and its column of paths."""
    scored = [(_scores(sample, finder), reading) for reading in readings if (sample := _sample(reading))]
    scores, reading = max(scored, key=lambda entry: max(entry[0], default=(0, 0)), default=([], None))
    if reading is None or max(scores, default=(0, 0)) == (0, 0):
        fix = "Check --image_dir" if config.image_dir else "If they lie elsewhere, give --image_dir"
        raise NoImagesNamed(f"no row names an image that we can find. {fix}.")
    best = [column for column, score in enumerate(scores) if score == max(scores)]
    header, rows = _take_header(list(reading()), best[0], finder, config)
    rows = [row for row in rows if row.cells != header and not _is_comment(row, best[0], finder)]
    table = Table(name, header, rows, finder)
    if (given := table.column(config.path_column)) is not None:
        return replace(table, path=given)
    # Columns tie when they name the same files, or when row numbers happen to be ids too.
    best = [column for column in best if is_named(table.title(column), PATH_NAMES)] or best
    if (
        len(best) > 1
        and len({tuple(str(finder.find(cell(row, c))) for row in rows[:SAMPLE_ROWS]) for c in best}) > 1
    ):
        raise Undecided(
            f"{name}: columns {table.listed(best)} all name images. Choose with --path_column.",
            *((f"images such as {cell(rows[0], c)}", {"path_column": table.flag_value(c)}) for c in best[:3]),
        )
    return replace(table, path=best[0])


def finish_labels(items: list[Item], tables: list[Path], source: Source, config: SourceConfig) -> None:
    """Tidies labels that all came from tables, and names numbered ones from a class list beside them."""
    class_list = find_class_list(tables[0].parent, ("classes.txt", "class_names.txt"))
    if source.task:
        source.name_classes(None if class_list in tables or source.task.classes else class_list, config)
        return
    labels = {str(item.label) for item in items if item.label is not None}
    spelling: dict[str, str | int] = {label: label for label in labels}
    # pandas writes 3 as 3.0 in a column that has a gap. Grades such as 1.0 and 1.5 stay as they are.
    if all(re.fullmatch(r"-?[0-9]+(\.0+)?", label) for label in labels):
        spelling = {label: label.partition(".")[0] for label in labels}
    numbered = all(re.fullmatch("0|[1-9][0-9]{0,8}", str(label)) for label in spelling.values())
    if class_list not in (None, *tables) and numbered:
        source.name_classes(class_list, config)
        spelling = {label: int(number) for label, number in spelling.items()}
    first: dict[str, object] = {}
    torn = set()
    for index, item in enumerate(items):
        if item.label is not None:
            if (label := spelling[str(item.label)]) != item.label:
                items[index] = replace(item, label=label)
            if first.setdefault(item.name, label) != label:
                torn.add(item.name)
    if torn:
        advice = " If those are its tags, pass --task=multi_label." * (config.task == "auto")
        source.warn(
            f"{len(torn):,} image(s) are listed with more than one label, such as {min(torn)}.{advice}"
        )


def cell(row: Row, column: int) -> str:
    return row.cells[column] if column < len(row.cells) else ""


def is_named(title: str, names: re.Pattern[str]) -> bool:
    joined = "".join(words(title))
    return bool(joined and names.fullmatch(joined)) and not any(map(str.isdigit, title))


def _agree(pairs: list[tuple[str, str]]) -> bool:
    """Whether both sides divide the rows into the same several groups, not all of one row."""
    return 1 < len(set(pairs)) == len(dict(pairs)) == len({second for _, second in pairs}) < len(pairs)


def _scores(rows: Sequence[Row], finder: ImageFinder) -> list[tuple[int, int]]:
    """For each column: the distinct files that it names, and the cells that at least look like images."""
    scores = []
    for column in range(min(max((len(row.cells) for row in rows), default=0), 100)):
        cells = {cell(row, column) for row in rows if row.line} - {""}
        found = sum(isinstance(match, Path | SeveralMatches) for match in map(finder.find, cells))
        scores.append((found, sum(map(has_image_suffix, cells))))
    return scores


def _sample(reading: Rows) -> list[Row]:
    rows: list[Row] = []
    try:
        for row in itertools.islice(reading(), SAMPLE_ROWS):
            rows.append(row)
    except InputError:  # Reported later if this reading is the right one.
        pass
    return rows


def _names_image(text: str, finder: ImageFinder) -> bool:
    return bool(text) and (has_image_suffix(text) or isinstance(finder.find(text), Path | SeveralMatches))


def _is_comment(row: Row, path: int, finder: ImageFinder) -> bool:
    return cell(row, 0).startswith("#") and not _names_image(cell(row, path), finder)


def _take_header(
    rows: list[Row], path: int, finder: ImageFinder, config: SourceConfig
) -> tuple[list[str], list[Row]]:
    """Drops title rows. The header is above the first image found, but rows of missing images may be too."""
    if rows[0].line == 0:
        return rows[0].cells, rows[1:]
    first = next((index for index, row in enumerate(rows) if _names_image(cell(row, path), finder)), 0)
    given = {
        name.casefold() for name in (config.path_column, config.label_column) if name and not name.isdigit()
    }
    values = {text for row in rows[first : first + 10_000] for text in row.cells} - {""}
    start = first
    for index in reversed(range(first)):
        cells = rows[index].cells
        named = any(text.casefold() in given or is_named(text, LABEL_NAMES) for text in cells)
        if named or is_named(cell(rows[index], path), PATH_NAMES):
            if start == index + 1 or named or sum(map(bool, cells)) > 1:
                return cells, rows[start:]
        elif start == index + 1 and len(cells) > 1 and cell(rows[index], path):
            if not values.intersection(cells) and not any(map(str.isdigit, cell(rows[index], path))):
                return cells, rows[start:]
            start = index
    return [], rows[start:]
