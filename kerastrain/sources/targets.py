"""Tags and numbers in tables: which columns hold them, which task they are for, and what each row says."""

import collections
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from kerastrain.errors import InputError
from kerastrain.records.names import canonical, words
from kerastrain.records.source import Item, Source, some
from kerastrain.sources.columns import (
    GROUP_NAMES,
    is_named,
    is_one_hot,
    possible_labels,
)
from kerastrain.sources.nested import Row
from kerastrain.sources.table import NO, YES, Entry, Table, cell
from kerastrain.tasks.multi_label import MultiLabel
from kerastrain.tasks.multi_label import cells as tag_cells
from kerastrain.tasks.regression import DEFAULT_NAME, Regression
from kerastrain.tasks.regression import cells as number_cells
from kerastrain.tasks.task import Verdict
from kerastrain.tasks.vector import Values, VectorTask

_PRESENT, _UNSURE = (*YES, "x", "y"), ("-1", "-1.0")
_MARKS = {*_PRESENT, *NO, "n", *_UNSURE}
# A column keeps its kind despite a few stray cells, so that those are named and the column is not lost.
_MOSTLY = 0.8
# With one row for each image and tag, this column may say whether the tag is there.
_VERDICT_NAMES = re.compile(r"confidence|(is)?present|presence|positive|value")
_COUNTER_NAMES = re.compile(r"|.*id|index|unnamed|k?fold")
_LEAST_REPEATED, _SHARE_REPEATED = 3, 0.15
_KINDS = {"multi_label": "tags", "regression": "measurements"}


def columns_for(task: str, table: Table, columns: list[int], source: Source) -> list[int]:
    """The label columns for a --task that the user named. Empty if those of a class would do."""
    possible = possible_labels(table, columns)
    if task == "regression":
        suited = [
            c for c in columns if _mostly(table, c, number_cells.is_number) and not _numbers_rows(table, c)
        ]
        taken = [column for column in suited if column in possible] or suited
    elif task == "multi_label" and not any(_lists_tags(table, column) for column in possible):
        suited, taken = possible, [column for column in columns if _holds_marks(table, column)]
        taken = taken if len(taken) > 1 else []
    else:
        return []
    if taken and (others := [column for column in suited if column not in taken]):
        source.warn(
            f"Passed over the column(s) {table.listed(others)} of {table.name}. To choose the labels, name "
            "them with commas between in --label_column."
        )
    return taken


def plainly_together(table: Table, columns: list[int]) -> bool:
    """Whether these columns are all tags, of which some image has several, or all measurements."""
    if not all(map(table.title, columns)):
        return False
    if all(_holds_marks(table, column) for column in columns):
        return any(sum(cell(row, c).lower() in _PRESENT for c in columns) > 1 for row in table.rows)
    return all(_judge_numbers([table], column) == "yes" for column in columns)


def other_readings(table: Table, columns: list[int]) -> list[tuple[str, dict[str, object]]]:
    """Choices for an `Undecided`, where some of these columns could be tags or measurements."""
    marked = [column for column in columns if _holds_marks(table, column)]
    numeric = [c for c in columns if c not in marked and _mostly(table, c, number_cells.is_number)]
    choices: list[tuple[str, dict[str, object]]] = [
        (f"{_KINDS[task]} in {some(map(table.flag_value, found))}", {"task": task})
        for task, found in (("multi_label", marked), ("regression", numeric))
        if len(found) > 1
    ]
    measured = [table.flag_value(c) for c in numeric if _judge_numbers([table], c) == "maybe"]
    return choices + [
        (f"measurements in {name}", {"task": "regression", "label_column": name}) for name in measured[:3]
    ]


def choose_task(tables: Sequence[Table], entries: Sequence[Entry], wanted: str, source: Source) -> None:
    """Unless the labels are classes, sets `source.task` and each table's `reader`.

    `entries` are the tables' rows, read as classes.
    """
    first, repeated = tables[0], _judge_rows(entries)
    name = wanted if wanted != "auto" else _guess(tables, repeated == "yes", source)
    if name == "single_label":
        for table in (t for t in tables if len(t.labels) > 1 and not is_one_hot(t, t.labels)):
            raise InputError(
                f"The columns {table.listed(table.labels)} of {table.name} do not mark one class for each "
                "image. Give one as --label_column, or set --task=multi_label or --task=regression."
            )
        return
    task: VectorTask
    if name == "regression":
        task = _read_numbers(tables, source)
    elif all(_holds_marks(t, c) for t in tables for c in t.labels) and (
        len(first.labels) > 1 or first.header
    ):
        task = _read_marks(tables, source)
    else:
        task = _read_tags(tables, source, one_each=repeated != "no")
    source.task = task
    how = (
        ""
        if wanted != "auto"
        else f", since the labels are {_KINDS[name]} (for classes, --task=single_label)"
    )
    source.note("Task", name + how)


def join_rows(items: list[Item], source: Source) -> list[Item]:
    """Makes one item of the rows that give one image its tags."""
    if all(not item.label for item in items if item.split == "test"):  # A competition hides those labels.
        items = [replace(item, label=None) if item.split == "test" else item for item in items]
    joined: dict[object, Item] = {}
    torn = []
    for item in items:
        key = item.content if isinstance(item.label, tuple) else object()
        earlier = joined.setdefault(key, item)
        if earlier is item or not (isinstance(earlier.label, tuple) and isinstance(item.label, tuple)):
            continue
        values, new = dict(earlier.label), dict(item.label)
        if any(abs(values.get(name, value) - value) > 0 for name, value in new.items()):
            torn.append(item.name)
        known = {name: value for name, value in values.items() if not math.isnan(value)}
        joined[key] = replace(earlier, label=tuple((values | new | known).items()))
    if torn:
        source.warn(f"{len(torn):,} row(s) contradict an earlier one, which stands, such as for {torn[0]}.")
    return list(joined.values())


def _guess(tables: Sequence[Table], repeated: bool, source: Source) -> str:
    first = tables[0]
    if any(len(table.labels) > 1 for table in tables):
        if all(len(table.labels) == 1 or is_one_hot(table, table.labels) for table in tables):
            return "single_label"
        marked = all(_holds_marks(table, column) for table in tables for column in table.labels)
        numeric = all(_mostly(t, column, number_cells.is_number) for t in tables for column in t.labels)
        return "regression" if numeric and not marked else "multi_label"
    texts, title = _texts(tables), first.title(first.labels[0])
    numbers, tags = _judge_numbers(tables), tag_cells.judge(texts, title)
    if all(map(number_cells.is_number, texts)) and not tag_cells.TITLES.fullmatch(title.lower()):
        tags = "maybe" if tags != "no" and numbers != "yes" else "no"  # Its commas may be decimal ones.
    if tags == "yes" or (repeated and numbers != "yes"):
        return "multi_label"
    if numbers == "yes":
        return "regression"
    doubts = [
        name for name, verdict in (("multi_label", tags), ("regression", numbers)) if verdict == "maybe"
    ]
    if doubts:
        source.warn(
            f"The labels in {first.name}, such as {max(sorted(texts), key=len)!r}, were read as "
            f"{len(texts):,} classes. If they are "
            + "; if ".join(f"{_KINDS[name]}, pass --task={name}" for name in doubts)
            + ". --task=single_label silences this."
        )
    return "single_label"


def _judge_numbers(tables: Sequence[Table], column: int | None = None) -> Verdict:
    first = tables[0]
    texts = _texts(tables) if column is None else first.values(column)
    title = first.title(first.labels[0] if column is None else column)
    return number_cells.judge(texts, title, sum(len(table.rows) for table in tables))


def _judge_rows(entries: Sequence[Entry]) -> Verdict:
    """Whether there is a row for each image and tag. Several people's votes would also repeat a label."""
    rows = [(entry.item.content, entry.item.label) for entry in entries if entry.item.label]
    counts = collections.Counter(image for image, _ in set(rows))
    several = sum(count > 1 for count in counts.values())
    many = several >= max(_LEAST_REPEATED, _SHARE_REPEATED * len(counts))
    return "yes" if many and counts.total() > 0.9 * len(rows) else "maybe" if several else "no"


def _read_numbers(tables: Sequence[Table], source: Source) -> Regression:
    task = Regression(_names(tables, DEFAULT_NAME))
    texts: dict[str, set[str]] = collections.defaultdict(set)
    for table in tables:
        for column, name in _named(table, task):
            texts[name] |= table.values(column)
    numbers = {name: number_cells.number_reader(found, source.warn) for name, found in texts.items()}
    for table in tables:
        table.reader = _by_column(table, task, lambda name, text: numbers[name](text) if text else math.nan)
    return task


def _read_marks(tables: Sequence[Table], source: Source) -> MultiLabel:
    task, found = MultiLabel(_names(tables, ""), lists_all=False), {text.lower() for text in _texts(tables)}
    meanings = (
        dict.fromkeys(_MARKS, 0.0) | dict.fromkeys(_PRESENT, 1.0) | dict.fromkeys(("", *_UNSURE), math.nan)
    )
    if found.isdisjoint({*NO, "n"}):  # Something else must then stand for no, as -1 does in CelebA.
        absent = _UNSURE if found.intersection(_UNSURE) else ("",)
        meanings |= dict.fromkeys(absent, 0.0)
        source.warn(
            f"No tag's cell is 0, so {absent[0] or 'a blank'} was read as absent, and not as unknown."
        )

    def mark(_: str, text: str) -> float:
        if text.lower() not in meanings:
            raise InputError(f"{text!r} is not 1, 0, or for not known -1 or blank")
        return meanings[text.lower()]

    for table in tables:
        table.reader = _by_column(table, task, mark)
    return task


def _read_tags(tables: Sequence[Table], source: Source, *, one_each: bool) -> MultiLabel:
    texts = _texts(tables)
    listed = tag_cells.judge(texts, tables[0].title(tables[0].labels[0])) == "yes"
    verdicts = [None if listed else _verdict_column(table) for table in tables]
    task = MultiLabel((), lists_all=set(verdicts) == {None})
    # Where rows or columns already set an image's tags apart, a comma or a space is part of a name.
    whole = (one_each or len(tables[0].labels) > 1) and not listed and tag_cells.separator_of(texts) in ", "
    tags = (lambda text: ((text, 1.0),) if text else ()) if whole else tag_cells.reader(texts)

    def reader(table: Table, verdict: int | None) -> Callable[[Row], Values | None]:
        def read(row: Row) -> Values | None:
            texts = [" ".join(canonical(cell(row, column)).split()) for column in table.labels]
            said = "1" if verdict is None else cell(row, verdict).lower()
            value = 1.0 if said in _PRESENT else 0.0 if said in NO else math.nan
            if set(texts) <= set(_UNSURE):
                return None
            return tuple({tag: value * there for text in texts for tag, there in tags(text)}.items())

        return read

    for table, verdict in zip(tables, verdicts, strict=True):
        table.reader = reader(table, verdict)
        if verdict is not None:
            source.note("Whether a tag is there", f"{table.name} (column {table.flag_value(verdict)})")
    return task


def _by_column(
    table: Table, task: VectorTask, number: Callable[[str, str], float]
) -> Callable[[Row], Values | None]:
    named = _named(table, task)

    def read(row: Row) -> Values | None:
        values = []
        for column, name in named:
            try:
                values.append((name, number(name, cell(row, column))))
            except InputError as error:
                raise InputError(f"in the column {table.flag_value(column)}, {error}") from None
        return None if all(math.isnan(value) for _, value in values) else tuple(values)

    return read


def _names(tables: Sequence[Table], untitled: str) -> tuple[str, ...]:
    """The outputs of tables with a column for each. A lone column is one output, whatever its titles."""
    if all(len(table.labels) == 1 for table in tables):
        return (canonical(tables[0].title(tables[0].labels[0])) or untitled,)
    titles = [[canonical(table.flag_value(column)) for column in table.labels] for table in tables]
    for table, own in zip(tables, titles, strict=True):
        if twice := [title for title, count in collections.Counter(own).items() if count > 1]:
            raise InputError(f"{table.name} has two columns called {twice[0]!r}. Rename or remove one.")
    return tuple(dict.fromkeys(title for own in titles for title in own))


def _named(table: Table, task: VectorTask) -> list[tuple[int, str]]:
    if len(task.classes) == 1:
        return [(table.labels[0], task.classes[0])]
    return [(column, canonical(table.flag_value(column))) for column in table.labels]


def _texts(tables: Sequence[Table]) -> set[str]:
    return {canonical(text) for table in tables for column in table.labels for text in table.values(column)}


def _mostly(table: Table, column: int, fits: Callable[[str], bool]) -> bool:
    texts = [text for row in table.sample if (text := cell(row, column))] or table.values(column)
    return sum(map(fits, texts)) >= _MOSTLY * len(texts)


def _holds_marks(table: Table, column: int) -> bool:
    strays = {text.lower() for text in table.values(column)} - _MARKS
    return len(strays) <= 2 and _mostly(table, column, lambda text: text.lower() in _MARKS)


def _lists_tags(table: Table, column: int) -> bool:
    title = table.title(column)
    named = is_named(title, tag_cells.TITLES) and not _holds_marks(table, column)
    return named or tag_cells.judge(table.values(column), title) == "yes"


def _numbers_rows(table: Table, column: int) -> bool:
    title = "".join(words(table.title(column)))
    named = table.header and (_COUNTER_NAMES.fullmatch(title) or GROUP_NAMES.fullmatch(title))
    return bool(named) and all(map(str.isdigit, table.values(column)))


def _verdict_column(table: Table) -> int | None:
    named = (c for c in table.unused() if _VERDICT_NAMES.fullmatch("".join(words(table.title(c)))))
    return next((c for c in named if _holds_marks(table, c) and len(table.values(c)) > 1), None)
