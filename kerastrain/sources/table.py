"""A table of images: its cells, the roles of its columns, and what each row then says."""

import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from kerastrain.config.data import SourceConfig
from kerastrain.errors import InputError, suggest
from kerastrain.records.names import canonical, split_in
from kerastrain.records.source import Item, Source, find_class_list
from kerastrain.sources.finder import ImageFinder, SeveralMatches
from kerastrain.sources.nested import Row
from kerastrain.tasks.vector import Values

SAMPLE_ROWS = 200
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
    key: int | None = None  # the column of ids by which it was joined to the images or to other tables
    reader: Callable[[Row], Values | None] | None = None  # of a row's tags or numbers; see `targets`

    def target(self, row: Row) -> str:
        """The class that a row's label cells give, or '' for none."""
        if len(self.labels) == 1:
            return re.sub(r"[^\S\n]+", " ", canonical(cell(row, self.labels[0])))
        return canonical(next((self.title(c) for c in self.labels if cell(row, c).lower() in YES), ""))

    def entries(self, root: Path, default_split: str | None, *, choose: bool = True) -> Iterator[Entry]:
        """Yields each row's entry. With `choose`, the row may settle a cell that fits several files."""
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
                cause, content = content, InputError(f"{content} ({where})")
                content.__cause__ = cause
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
        taken = (self.path, self.split, self.group, self.key, *self.labels)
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
        """The column that a flag names, or several with commas between. Empty if the table lacks one."""
        parts = [wanted] if wanted is None or self.column(wanted) is not None else list(wanted.split(","))
        found = [column for part in parts if (column := self.column(part)) is not None]
        return list(dict.fromkeys(found)) if len(found) == len(parts) else []

    def lacks(self, flag: str, wanted: str) -> str:
        columns = self.listed(range(self.width))
        return f"--{flag}={wanted} is none of the columns {columns}.{suggest(wanted, self.header)}"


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
