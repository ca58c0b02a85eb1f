"""Which of a table's columns hold the labels, the splits and the groups. Flags are law, for every table."""

import collections
import re
import shlex
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field

from kerastrain.config.data import SourceConfig
from kerastrain.errors import InputError, suggest
from kerastrain.records.listing import has_image_suffix
from kerastrain.records.names import split_in
from kerastrain.records.names import words as words_in
from kerastrain.sources import cells, words
from kerastrain.sources.table import Table
from kerastrain.sources.tree import Flags, Question
from kerastrain.text import some

# A column keeps its kind despite a few stray cells, so that those are named and the column is not lost.
_MOSTLY = 0.8
_SHORT_SPLITS = {"tr": "train", "va": "validation", "te": "test"}
_NUMBERED_SPLITS = {"0": "train", "1": "validation", "2": "test"}
_FEW_GROUPS = 10  # Fewer values under `part` or `group` may be kinds, unless they are ids.
FolderClasses = Callable[[Table], Sequence[str | None]]  # the class of each row's folder


@dataclass(eq=False)
class Roles:
    table: Table
    labels: list[int] = field(default_factory=list)  # several when each class, tag or number has a column
    split: int | None = None
    split_codes: dict[str, str] = field(default_factory=dict)  # the split for each cell of that column
    group: int | None = None

    def unused(self) -> list[int]:
        """The columns that hold something and have no role yet."""
        taken = (self.table.path, self.split, self.group, *self.labels)
        return [c for c in range(len(self.table.columns)) if c not in taken and self.table.values(c)]

    def titled(self, pattern: re.Pattern[str]) -> list[int]:
        return [column for column in self.unused() if self.table.is_titled(column, pattern)]

    def split_of(self, row: int, default: str | None) -> str | InputError | None:
        if self.split is None:
            return default
        cell = self.table.columns[self.split][row]
        return self.split_codes.get(cell) or InputError(
            f"the split {cell!r} is not train, validation or test; see --split_column"
        )


def choose_roles(
    tables: Sequence[Table],
    config: SourceConfig,
    known: Collection[str],
    warn: Callable[[str], None],
    folder_classes: FolderClasses = lambda _: (),
    classes: Collection[str] = (),
) -> list[Roles]:
    """Gives every column its role. Tables whose labels are plain come first in the result.

    `classes` are those of the folders, and `folder_classes` gives the one of each row.
    """
    _require_named_columns(tables, config)
    all_roles = [Roles(table, table.named(config.label_column)) for table in tables]
    for roles in all_roles:
        roles.group = next(iter(roles.table.named(config.group_column)), None)
        _take_split(roles, config)
    if not (config.label_column or config.label_pattern or config.takes_folders_as_they_are):
        for roles in all_roles:
            roles.labels = _plain_labels(roles, config.task, known, folder_classes(roles.table))
            named = [
                c
                for c in roles.unused()
                if not holds_numbers(roles.table, c) and roles.table.values(c) <= set(classes)
            ]
            roles.labels = roles.labels or named[:1]
        all_roles.sort(key=lambda roles: not roles.labels)
        _take_only_labels(all_roles, config.task, warn, folder_classes)
    for roles in all_roles:
        if roles.split is None and not config.split_column:
            _take_marked_split(roles)
    if not config.group_column:
        _take_groups(all_roles, warn)
    return all_roles


def _require_named_columns(tables: Sequence[Table], config: SourceConfig) -> None:
    for flag in ("path_column", "label_column", "split_column", "group_column"):
        wanted = getattr(config, flag)
        if wanted not in (None, "none") and not any(table.named(wanted) for table in tables):
            if not tables:
                raise InputError(f"--{flag} is for a table, but the source has none that names its images.")
            widest = max(tables, key=lambda table: len(table.columns))
            raise InputError(
                f"{widest.name}: --{flag}={wanted} is none of the columns "
                f"{widest.listed(range(len(widest.columns)))}.{suggest(wanted, widest.header)}"
            )


# What a column holds


def _mostly(table: Table, column: int, fits: Callable[[str], bool]) -> bool:
    sample = [cell for cell in table.columns[column][:: max(1, len(table) // 500)] if cell]
    return sum(map(fits, sample or table.values(column))) >= _MOSTLY * len(sample or table.values(column))


def holds_marks(table: Table, column: int) -> bool:
    strays = {text.lower() for text in table.values(column)} - cells.MARKS
    return len(strays) <= 2 and _mostly(table, column, lambda text: text.lower() in cells.MARKS)


def holds_numbers(table: Table, column: int) -> bool:
    return _mostly(table, column, cells.is_number)


def _holds_fractions(table: Table, column: int) -> bool:
    return cells.judge_fractions(table.values(column), table.title(column), len(table)) == "yes"


def marks_in_rows(table: Table, columns: Sequence[int]) -> set[int]:
    """How many of these columns are set in one row, for all rows."""
    rows = set(zip(*(table.columns[column] for column in columns), strict=True))
    return {sum(cell.lower() in cells.YES for cell in row) for row in rows}


def is_one_hot(table: Table, columns: Sequence[int]) -> bool:
    marked = len(columns) > 1 and all(table.title(c) and holds_marks(table, c) for c in columns)
    return marked and marks_in_rows(table, columns) == {1}


def one_to_one(pairs: Collection[tuple[object, object]]) -> bool:
    """Whether both sides of these distinct pairs divide the rows into the same groups."""
    return len(pairs) == len(dict(pairs)) == len({second for _, second in pairs})


def _is_aside(table: Table, column: int) -> bool:
    """Whether a column is an id, a size, a credit, a group or a split, and so no label beside others."""
    title, values = table.title(column), table.values(column)
    if holds_marks(table, column) and len(values) > 1 and title:
        return False
    whole = all(map(cells.is_whole, values))
    if not whole and all(map(cells.is_number, values)) and "time" not in title.lower():
        return False
    if not title:
        return whole and len(values) == len(table) > 2
    return (
        (
            (whole and words.is_named(title, words.MEASURE_TITLE) and bool(words.letters(title)))
            or words.is_id(title)
        )
        or words.is_named(title, words.REMARK_TITLE)
        or table.is_titled(column, words.GROUP_TITLE)
        or all(map(has_image_suffix, values))
        or (words.is_bare_split(title) and bool(split_in(table.title(table.path or 0))))
        or all(map(words.is_bare_split, values))
    )


# Splits


def _split_names(values: Collection[str]) -> dict[str, str]:
    short = {value: _SHORT_SPLITS[value.lower()] for value in values if value.lower() in _SHORT_SPLITS}
    return words.splits_of(values) | short


def _take_split(roles: Roles, config: SourceConfig) -> None:
    """Takes the column that the flag names, or one that holds the names of splits."""
    table = roles.table
    if config.split_column:
        if given := table.named(config.split_column):
            roles.split, values = given[0], table.values(given[0])
            numbered = _NUMBERED_SPLITS if values <= _NUMBERED_SPLITS.keys() else {}
            roles.split_codes = _split_names(values) or _marked_splits(roles, given[0]) or numbered
        return
    columns = [c for c in roles.unused() if not (table.by_tag or table.is_titled(c, words.LABEL_TITLE))]
    for column in sorted(columns, key=lambda column: not table.is_titled(column, words.SPLIT_TITLE)):
        values, titled = table.values(column), table.is_titled(column, words.SPLIT_TITLE)
        codes = _split_names(values) if titled or len(values) < 10 else {}
        only_splits = len(codes) == len(values) and all(
            words.is_bare_split(v) or not split_in(v) for v in codes
        )
        if (titled and codes) or (only_splits and {"train"} < set(codes.values())):
            roles.split, roles.split_codes = column, codes
            return
        is_partition = titled and re.search("split|partition", table.title(column).lower())
        if is_partition and (len(roles.unused() + roles.labels) > 1 or values <= _NUMBERED_SPLITS.keys()):
            # Folds are of one size, and a training split is most of the rows.
            trains = 2 * table.columns[column].count("0") > len(table) or "partition" in table.title(column)
            if values == _NUMBERED_SPLITS.keys() and trains:
                roles.split, roles.split_codes = column, _NUMBERED_SPLITS
                return
            if column not in roles.labels:
                raise Question(
                    f"{table.name}: the column {table.title(column)} holds {some(sorted(values))}, and we "
                    "cannot tell which split each is. Write train, validation or test there. Named by "
                    "--split_column, 0 is training, 1 validation and 2 test.",
                    {"split_column": table.flag_value([column])},
                    {"split_column": "none"},
                )


def _flag_words(roles: Roles, column: int) -> list[str]:
    """The words of a column's title. A list's only column goes by the file's name, if that says `split`."""
    table = roles.table
    named = words_in(table.name.rpartition("/")[2])
    return words_in(table.title(column)) or (named if len(table.columns) == 2 and "split" in named else [])


def _marked_splits(roles: Roles, column: int) -> dict[str, str]:
    """The meaning of yes and no in a column such as `is_valid` or `train_test_split`."""
    named = [split for word in _flag_words(roles, column) if (split := split_in(word))]
    if not named or not holds_marks(roles.table, column):
        return {}
    other = "train" if named[0] != "train" else "validation" if "validation" in named else "test"
    meanings = dict.fromkeys(cells.YES, named[0]) | dict.fromkeys(cells.NO, other)
    return {
        value: meanings[value.lower()] for value in roles.table.values(column) if value.lower() in meanings
    }


def _is_split_flag(roles: Roles, column: int) -> bool:
    title = _flag_words(roles, column)
    return bool(_marked_splits(roles, column)) and (title[0] in ("is", "in", "for") or "split" in title)


def _take_marked_split(roles: Roles) -> None:
    """Takes `is_valid`, once the labels are settled. A `valid` that most rows pass is a check of quality."""
    table = roles.table
    for column in roles.unused():
        if not (codes := _marked_splits(roles, column)):
            continue
        counts = collections.Counter(map(codes.get, table.columns[column]))
        mostly_valid = counts["validation"] > counts["train"]
        if _is_split_flag(roles, column) and not mostly_valid:
            roles.split, roles.split_codes = column, codes
            return
        if _is_split_flag(roles, column) or (len(words_in(table.title(column))) == 1 and not mostly_valid):
            raise Question(
                f"{table.name}: the column {table.flag_value([column])} may mark a split. Choose with "
                "--split_column.",
                {"split_column": table.flag_value([column])},
                {"split_column": "none"},
            )


# Labels


def _candidates(roles: Roles) -> list[int]:
    """The columns that could hold labels."""
    table, columns = roles.table, roles.unused()
    numeric = all(holds_numbers(table, c) for c in columns) and not all(
        holds_marks(table, c) for c in columns
    )
    if not table.header and len(columns) == 4 and numeric:  # a box
        return []
    titled = roles.titled(words.LABEL_TITLE) + roles.titled(words.LIKELY_LABEL_TITLE)
    columns = [c for c in columns if c in titled or not _is_aside(table, c)]
    marked = [column for column in columns if holds_marks(table, column)]
    others = [column for column in columns if column not in marked and len(table.values(column)) > 1]
    # Among columns of tags, `is_valid` and `present` may be tags too.
    if others or not set(marked).isdisjoint(titled) or len(columns) == 1:
        verdicts = roles.titled(words.VERDICT_TITLE) if others else []
        marked = [c for c in marked if c not in verdicts and not _is_split_flag(roles, c)]
        columns = [c for c in columns if c in marked or not holds_marks(table, c)]
    # A tag may be absent from every image of a table.
    return [
        c for c in columns if c in titled or len(table.values(c)) > 1 or (len(marked) > 1 and c in marked)
    ] or columns


def _plain_labels(
    roles: Roles, task: str, known: Collection[str], folders: Sequence[str | None]
) -> list[int]:
    """The labels, where a model's own names, a title or agreement with the class folders shows them."""
    table, columns = roles.table, _candidates(roles)
    if task in ("multi_label", "regression") and (
        own := [c for c in roles.unused() if table.title(c) in known]
    ):
        return own
    if table.by_tag:
        return list(range(1, len(table.columns)))
    if len(columns) > 2 and task != "regression" and is_one_hot(table, columns):
        return columns
    titled = roles.titled(words.LABEL_TITLE) or roles.titled(words.LIKELY_LABEL_TITLE)
    rows = set(zip(*(table.columns[column] for column in titled), strict=True))
    if len(titled) > 1 and all(len(table.values(column)) == len(rows) for column in titled):
        # `label` and `label_name` say the same thing, and names are the better classes.
        titled = [max(titled, key=lambda column: not holds_numbers(table, column))]
    if len(titled) == 1:
        alike: Callable[[Table, int], bool] = holds_numbers if task == "regression" else _holds_fractions
        rivals = len(columns) > 1 and any(
            all(kind(table, c) for c in columns) for kind in (holds_marks, alike)
        )
        unsuited = task == "regression" and not holds_numbers(table, titled[0])
        if not (rivals or unsuited):
            return titled
    if task in ("multi_label", "regression") or not folders:
        return []
    agreeing = [
        c for c in roles.unused() if 1 < len(p := _pairs(table, c, folders)) < len(table) and one_to_one(p)
    ]
    if any(table.is_titled(column, words.GROUP_TITLE) for column in agreeing):
        return []  # The folders are patients, whose ages agree with them too.
    return [column for column in agreeing if column in columns][:1]


def _pairs(table: Table, column: int, folders: Sequence[str | None]) -> set[tuple[str, str]]:
    return {(cell, name) for cell, name in zip(table.columns[column], folders, strict=True) if name}


def _take_only_labels(
    all_roles: list[Roles], task: str, warn: Callable[[str], None], folder_classes: FolderClasses
) -> None:
    """Takes a table's only possible labels, unless other tables have plain ones for its images. Or asks."""
    plain = [roles for roles in all_roles if roles.labels]
    covered = {image for roles in plain for image in roles.table.images}
    passed_over = {roles.table.title(c) for roles in plain for c in roles.unused()} - {""}
    possible: dict[Roles, list[int]] = {}
    in_folders = False
    for roles in (roles for roles in all_roles if not roles.labels):
        table = roles.table
        if 10 * sum(image in covered for image in table.images) > 9 * len(table):
            continue
        columns = [column for column in _candidates(roles) if table.title(column) not in passed_over]
        if task in ("auto", "single_label") and any(folder_classes(table)):
            # Beside class folders, only values that repeat can be a rival set of classes.
            columns = [c for c in columns if 1 < len(table.values(c)) <= _MOSTLY * len(table)]
            in_folders = True
        possible[roles] = columns
    if not (plain or in_folders or any(possible.values())):  # With nothing else, a size may be the label.
        possible = {roles: roles.unused() for roles in possible if roles.table.header}
    unclear = []
    for roles, columns in possible.items():
        roles.labels = _labels_among(roles, columns, task)
        if columns and not roles.labels:
            unclear.append(roles)
        elif others := [column for column in columns if column not in roles.labels]:
            warn(
                f"Passed over the column(s) {roles.table.listed(others)} of {roles.table.name}. To choose "
                "the labels, name them with commas between in --label_column."
            )
    if unclear:
        largest = sorted(possible, key=lambda roles: (roles not in unclear, -len(roles.table)))
        raise Question(
            f"{largest[0].table.name}: the label could be in column "
            f"{largest[0].table.listed(possible[largest[0]])}. Choose with --label_column.",
            *([{"label_column": "none"}] if in_folders else []),
            *(answer for roles in largest for answer in _label_answers(roles, possible[roles])),
        )


def _labels_among(roles: Roles, columns: list[int], task: str) -> list[int]:
    """The labels, if these columns leave no doubt."""
    table = roles.table
    if len(columns) < 2:
        return columns
    marked = [column for column in columns if holds_marks(table, column) and table.title(column)]
    if any(_is_split_flag(roles, column) for column in marked):
        return []
    if task == "regression":
        numeric = [column for column in columns if holds_numbers(table, column)]
        return [] if set(numeric) & set(roles.titled(words.LABEL_TITLE)) else numeric
    if task == "multi_label":
        lists = [
            c
            for c in columns
            if c not in marked and cells.judge_tags(table.values(c), table.title(c)) == "yes"
        ]
        return lists if len(lists) == 1 else marked if len(marked) > 1 and not lists else []
    if roles.titled(words.LABEL_TITLE):
        return []
    if marked == columns:
        several = task == "auto" and max(marks_in_rows(table, columns)) > 1
        return columns if several or is_one_hot(table, columns) else []
    measured = task == "auto" and all(table.title(c) and _holds_fractions(table, c) for c in columns)
    return columns if measured else []


def _label_answers(roles: Roles, columns: list[int]) -> Iterator[Flags]:
    table = roles.table
    titled = roles.titled(words.LABEL_TITLE) + roles.titled(words.LIKELY_LABEL_TITLE)
    marked = [column for column in columns if holds_marks(table, column)]
    tags = [column for column in marked if not _is_split_flag(roles, column)]
    numeric = [column for column in columns if column not in marked and holds_numbers(table, column)]
    yield from ({"label_column": table.flag_value([column])} for column in columns if column in titled)
    yield from ({"label_column": table.flag_value(some_)} for some_ in (tags, marked) if len(some_) > 1)
    if len(numeric) > 1 and table.header:
        yield {"task": "regression", "label_column": table.flag_value(numeric)}
    # Names make likelier classes than numbers, and those than marks.
    for column in sorted(columns, key=lambda column: (column in marked, column in numeric)):
        yield {"label_column": table.flag_value([column])}


# Groups


def _take_groups(all_roles: list[Roles], warn: Callable[[str], None]) -> None:
    """Takes the coarsest column that plainly names patients or parts, and points out one that may."""
    likely = None
    for roles in all_roles:
        table = roles.table
        images = len(set(table.images)) or len(table)
        labels = len(set(zip(*(table.columns[column] for column in roles.labels), strict=True)))
        named = roles.titled(words.GROUP_TITLE) + roles.titled(words.LIKELY_GROUP_TITLE)
        shared = [c for c in named if 1 < len(table.values(c)) < images and not holds_marks(table, c)]
        for column in sorted(shared, key=lambda column: len(table.values(column))):
            values, title = table.values(column), table.title(column)
            kinds = words.letters(title) in ("part", "piece", "group", "lesion", "specimen")
            kinds = kinds and len(values) < _FEW_GROUPS and not all(map(words.has_digit, values))
            is_label = (
                len(roles.labels) == 1
                and len(values) == labels
                and one_to_one(_pairs(table, column, table.columns[roles.labels[0]]))
            )
            if (
                table.is_titled(column, words.GROUP_TITLE)
                and not kinds
                and (not is_label or labels >= _FEW_GROUPS)
            ):
                roles.group = column
                break
            likely = likely or (table, column, images)
    if likely and all(roles.group is None for roles in all_roles):
        table, column, images = likely
        flag = shlex.quote(f"--group_column={table.flag_value([column])}")
        warn(
            f"The column {table.title(column)} of {table.name} looks like a group: {images:,} images share "
            f"{len(table.values(column)):,} values. To keep each group in one split, pass {flag}."
        )
