"""Which of a table's columns hold the labels, the splits and the groups."""

import re
import shlex
from collections.abc import Callable
from pathlib import Path

from kerastrain.config.data import SourceConfig
from kerastrain.records.names import HELD_OUT, split_in, words
from kerastrain.records.source import Undecided, some
from kerastrain.sources.table import NO, YES, Table, cell

# Column names are matched whole, without digits, spaces or punctuation.
PATH_NAMES = re.compile(
    r"(image|img|file|photo|picture)?s?(id|name|filename|path|filepath|file|code)?s?|idcode"
)
LABEL_NAMES = re.compile(r"(label|class|category|target|breed|species|diagnosis|y)(s|es|name|id|index|idx)?")
LIKELY_LABEL_NAMES = re.compile(
    r"dx|diagnostic|cls|choice|grade|level|tags?|predictionstring|.*(label|class|category)(s|es|name|id)?"
)
_SPLIT_NAMES = re.compile(r"(data)?(split|set|subset|partition|usage|phase)")
_SHORT_SPLITS = {
    "tr": "train",
    "va": "validation",
    "vl": "validation",
    "te": "test",
    "ts": "test",
    "tst": "test",
}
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


def named_split(table: Table) -> str | None:
    """The split in the table's own name, as in `trainlist01.txt`, `train_val.txt` or a sheet called Test."""
    name = re.split("[/#]", table.name)[-1]
    splits = {split_in(re.sub("(list|labels?|images|files|ids)$", "", word)) for word in words(name)} - {None}
    if not splits and HELD_OUT.search(name):
        return "test"
    return "train" if splits == {"train", "validation"} else splits.pop() if len(splits) == 1 else None


def is_remark(title: str, values: set[str]) -> bool:
    """Whether a column is a box, a measurement, a credit or a numbered group, and so no label."""
    title = "".join(words(title))
    numbered = all(any(map(str.isdigit, value)) for value in values)
    measured = numbered and (_MEASURE_NAMES.fullmatch(title) or GROUP_NAMES.fullmatch(title))
    return bool(measured or _REMARK_NAMES.fullmatch(title))


def is_named(title: str, names: re.Pattern[str]) -> bool:
    joined = "".join(words(title))
    return bool(joined and names.fullmatch(joined)) and not any(map(str.isdigit, title))


def take_given_columns(table: Table, config: SourceConfig) -> None:
    """Takes the columns that flags name, and a column of split names."""
    if labels := table.columns(config.label_column):
        table.labels, table.sure = labels, True
    table.group = table.column(config.group_column)
    if config.split_column:
        table.split = None if config.split_column == "none" else table.column(config.split_column)
        return
    columns = table.unused()
    table.split = next((c for c in columns if table.title(c).casefold() == "split"), None)
    if table.split is None and len(columns) + len(table.labels) > 1:  # A lone one may be the label `train`.
        table.split = next((c for c in columns if _holds_splits(table, c)), None)


def take_coded_splits(table: Table, *, given: bool) -> None:
    """Reads splits that are not spelt out beside a label: `is_valid`, CUB's 0 and 1, CelebA's 0, 1, 2."""
    columns = [table.split] if table.split is not None else [] if given else table.unused()
    has_label = bool(table.labels or named_labels(table, table.unused()))
    for column in columns:
        values = {value.lower() for value in table.values(column)}
        title = words(table.title(column) or (table.name.rpartition("/")[2] if len(columns) == 1 else ""))
        marked = [split for word in title if (split := split_in(word))]
        # In a table with a column for each class, `train` may be one of them.
        is_flag = (
            title[:1] in (["is"], ["in"], ["for"]) or "split" in title or (has_label and len(title) == 1)
        )
        # A `valid` that marks most of the rows is a check of quality.
        passed = title[-1:] == ["valid"] and 2 * sum(
            cell(r, column).lower() in YES for r in table.rows
        ) > len(table.rows)
        if marked and is_flag and values <= {*YES, *NO} and (given or not passed):
            other = "train" if marked[0] != "train" else "validation" if "validation" in marked else "test"
            table.split_codes = dict.fromkeys(YES, marked[0]) | dict.fromkeys(NO, other)
        elif "partition" in title and values == {"0", "1", "2"}:
            table.split_codes = {"0": "train", "1": "validation", "2": "test"}
        elif codes := _spelt_splits(table, column, values):
            table.split_codes = codes
        elif not (_holds_splits(table, column) and len(set(map(split_in, values))) > 1):
            continue
        table.split = column
        return


def _spelt_splits(table: Table, column: int, values: set[str]) -> dict[str, str]:
    """The meaning of `tr`, `te` and `holdout`, where the column holds training and other splits only."""
    codes = {
        value: split
        for value in (values if len(values) < 5 else ())
        if (split := split_in(value) or _SHORT_SPLITS.get(value) or (HELD_OUT.match(value) and "test"))
    }
    only_splits = len(codes) == len(values) > 1 and "train" in codes.values()
    return codes if only_splits and not is_named(table.title(column), LABEL_NAMES) else {}


def require_known_splits(table: Table) -> None:
    """Refuses a column of splits in which no cell is known. Stray cells are reported with their rows."""
    if table.split is not None and not table.split_codes:
        values = table.values(table.split)
        if values and not any(map(split_in, values)):
            raise Undecided(
                f"{table.name}: the column {table.flag_value(table.split)} holds {some(sorted(values))}, and "
                "we cannot tell which split each is. Write train, validation or test there, or see "
                "--split_column.",
                ("ignore that column", {"split_column": "none"}),
            )


def _holds_splits(table: Table, column: int) -> bool:
    values, title = table.values(column), table.title(column)
    return not is_named(title, LABEL_NAMES) and (
        all(len(words(value)) <= 2 and split_in(value) for value in values)
        or (is_named(title, _SPLIT_NAMES) and any(map(split_in, values)))
    )


def named_labels(table: Table, columns: list[int], names: re.Pattern[str] = LABEL_NAMES) -> list[int]:
    named = [column for column in columns if is_named(table.title(column), names)]
    # `label` and `label_name` say the same thing, and names are the better classes.
    combinations = {tuple(cell(row, column) for column in named) for row in table.rows}
    if len(named) > 1 and all(len(table.values(column)) == len(combinations) for column in named):
        return [max(named, key=lambda column: not all(map(str.isdigit, table.values(column))))]
    return named


def take_sure_labels(table: Table, folder_class: Callable[[Path], str | None], classes: set[str]) -> None:
    """Takes a column that its title, or its agreement with the class folders, shows to be the label."""
    columns = table.unused()
    if table.labels or holds_boxes(table, columns):
        return
    if "x" in map(str.lower, table.header):
        columns = [column for column in columns if table.title(column).lower() != "y"]
    named = named_labels(table, columns)
    if len(named) != 1 and classes:
        found = [(row, table.finder.find(cell(row, table.path))) for row in table.sample]
        known = [
            (row, name) for row, path in found if isinstance(path, Path) and (name := folder_class(path))
        ]
        # Where the folders are patients, their ages would agree with them too.
        groups = (c for c in range(table.width) if is_named(table.title(c), GROUP_NAMES))
        of_groups = any(all(cell(row, c) == name for row, name in known) for c in groups)
        candidates = named or ([] if known and of_groups else possible_labels(table, columns))
        fitting = [c for c in candidates if table.values(c) <= classes] or [
            c for c in candidates if _agree([(cell(row, c), name) for row, name in known])
        ]
        named = fitting[:1] or named
    if not table.header and not named and len(columns) > 1:
        # As in the Oxford pets' lists, the file names may show which column is the class.
        stems = [re.sub(r"[\W_]*\d+(\.\w+)?$", "", cell(row, table.path)) for row in table.rows]
        named = [
            c for c in columns if _agree([(cell(r, c), s) for r, s in zip(table.rows, stems, strict=True)])
        ][:1]
    named = named or named_labels(table, columns, LIKELY_LABEL_NAMES)
    flags = [column for column in columns if {v.lower() for v in table.values(column)} <= {*YES, *NO}]
    if len(named) == 1 and not (named[0] in flags and is_one_hot(table, flags)):
        table.labels, table.sure = named, True
    elif is_one_hot(table, flags):
        table.labels, table.sure = flags, True


def possible_labels(table: Table, columns: list[int]) -> list[int]:
    if holds_boxes(table, columns):
        return []
    columns = [
        c for c in columns if not (is_remark(table.title(c), table.values(c)) or counts_rows(table, c))
    ]
    possible = named_labels(table, columns) or columns
    return [column for column in possible if len(table.values(column)) > 1] or possible


def ask_for_label(table: Table, columns: list[int], *others: tuple[str, dict[str, object]]) -> Undecided:
    return Undecided(
        f"{table.name}: the label could be in column {table.listed(columns)}. Choose with --label_column.",
        *(
            (f"classes such as {min(table.values(c))!r}", {"label_column": table.flag_value(c)})
            for c in columns[:6]
        ),
        *others,
    )


def likely_group(table: Table) -> int | None:
    named = [column for column in table.unused() if is_named(table.title(column), GROUP_NAMES)]
    named += [] if table.key is None else [table.key]
    return next((column for column in named if 1 < len(table.values(column)) < len(table.rows)), None)


def group_advice(table: Table, column: int) -> str:
    flag = shlex.quote(f"--group_column={table.flag_value(column)}")
    return (
        f"The column {table.flag_value(column)} of {table.name} looks like a group: "
        f"{len(table.rows):,} images share {len(table.values(column)):,} values. To keep each group in one "
        f"split, pass {flag}."
    )


def counts_rows(table: Table, column: int) -> bool:
    values = table.values(column)
    return len(values) == len(table.rows) and all(map(str.isdigit, values))


def holds_boxes(table: Table, columns: list[int]) -> bool:
    numbers = (re.fullmatch(r"-?[\d.]+", cell(row, c)) for row in table.sample for c in columns)
    return not table.header and len(columns) == 4 and all(numbers)


def is_one_hot(table: Table, columns: list[int]) -> bool:
    flags = all(table.title(c) and {v.lower() for v in table.values(c)} <= {*YES, *NO} for c in columns)
    marks = (sum(cell(row, column).lower() in YES for column in columns) for row in table.rows)
    return len(columns) > 1 and flags and all(count == 1 for count in marks)


def _agree(pairs: list[tuple[str, str]]) -> bool:
    """Whether both sides divide the rows into the same several groups, not all of one row."""
    return 1 < len(set(pairs)) == len(dict(pairs)) == len({second for _, second in pairs}) < len(pairs)
