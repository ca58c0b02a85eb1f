"""Which of a table's columns hold the labels, the splits and the groups. Flags are law, for every table."""

import re
import shlex
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field

from kerastrain.config.data import SourceConfig
from kerastrain.errors import InputError, suggest
from kerastrain.records.listing import has_image_suffix
from kerastrain.records.names import split_in
from kerastrain.sources import cells, words
from kerastrain.sources.table import MOSTLY, Table
from kerastrain.sources.tree import Flags, Question
from kerastrain.text import some

_SHORT_SPLITS = {"tr": "train", "va": "validation", "te": "test"}
_NUMBERED_SPLITS = {"0": "train", "1": "validation", "2": "test"}
_WITH_UNIT = re.compile(r"\W?[\d.,]+\D{0,5}")
_FEW = 10  # Fewer rows may all differ by chance, and fewer values under `part` may be kinds.


@dataclass(eq=False)
class Roles:
    table: Table
    folders: Sequence[str | None] = ()  # the class folder of each row's image, where there are such
    labels: list[int] = field(default_factory=list)  # several when each class, tag or number has a column
    split: int | None = None
    split_codes: dict[str, str] = field(default_factory=dict)  # the split for each cell of that column
    group: int | None = None

    def unused(self) -> list[int]:
        """The columns that hold something and have no role yet."""
        taken = (self.table.path, self.split, self.group, *self.labels)
        return [c for c in range(len(self.table.columns)) if c not in taken and self.table.values(c)]

    def titled(self, *patterns: re.Pattern[str]) -> list[int]:
        return [c for pattern in patterns for c in self.unused() if self.table.is_titled(c, pattern)]

    def split_of(self, row: int, default: str | None) -> str | InputError | None:
        if self.split is None:
            return default
        cell = self.table.columns[self.split][row]
        return self.split_codes.get(cell) or InputError(
            f"the split {cell!r} is not train, validation or test; see --split_column"
        )

    def group_of(self, row: int) -> str | None:
        return None if self.group is None else self.table.columns[self.group][row] or None


def choose_roles(
    all_roles: list[Roles],
    config: SourceConfig,
    known: Collection[str],
    warn: Callable[[str], None],
    classes: Collection[str] = (),
) -> None:
    """Gives every column its role, and puts the tables with plain labels first.

    `known` are a model's tags or targets, and `classes` are those of the folders.
    """
    _require_named_columns([roles.table for roles in all_roles], config)
    for roles in all_roles:
        roles.labels = roles.table.named(config.label_column)
        roles.group = next(iter(roles.table.named(config.group_column)), None)
        _take_named_split(roles, config.split_column)
    if not (config.label_column or config.label_pattern or config.takes_folders_as_they_are):
        for roles in all_roles:
            roles.labels = _plain_labels(roles, config.label_kind, known) or _like_folders(roles, classes)
        all_roles.sort(key=lambda roles: not roles.labels)
        _take_only_labels(all_roles, config.label_kind, warn)
    if not config.split_column:
        for roles in all_roles:
            _take_coded_split(roles)
    if not config.group_column:
        _take_groups(all_roles, warn)


def _require_named_columns(tables: Sequence[Table], config: SourceConfig) -> None:
    for flag in ("path_column", "label_column", "split_column", "group_column"):
        wanted = getattr(config, flag)
        if wanted in (None, "none") or any(table.named(wanted) for table in tables):
            continue
        if not tables:
            raise InputError(f"--{flag} is for a table, but the source has none that names its images.")
        widest = max(tables, key=lambda table: len(table.columns))
        raise InputError(
            f"{widest.name}: --{flag}={wanted} is none of the columns "
            f"{widest.listed(range(len(widest.columns)))}.{suggest(wanted, widest.header)}"
        )


def one_to_one(pairs: Collection[tuple[object, object]]) -> bool:
    """Whether both sides of these distinct pairs divide the rows into the same groups."""
    return len(pairs) == len(dict(pairs)) == len({second for _, second in pairs})


# Splits


def _title_words(table: Table, column: int) -> list[str]:
    """A list with no header has one column that goes by the file's name, as in `train_test_split.txt`."""
    if table.header or len(table.columns) > 2 or words.table_split(table.name):
        return words.words(table.title(column))
    named = words.words(table.name.rpartition("/")[2])
    return named if {"split", "partition"}.intersection(named) else []


def _is_about_splits(table: Table, column: int) -> bool:
    title = _title_words(table, column)
    return table.is_titled(column, words.SPLIT_TITLE) or not {"split", "partition"}.isdisjoint(title)


def _split_names(table: Table, column: int) -> dict[str, str]:
    values = table.values(column) if len(table.values(column)) < 10 * _FEW else ()
    short = {value: _SHORT_SPLITS[value.lower()] for value in values if value.lower() in _SHORT_SPLITS}
    return words.splits_of(values) | short


def _split_marks(table: Table, column: int) -> dict[str, str]:
    """The meaning of yes and no in a column such as `is_valid` or `train_test_split`."""
    named = [split for word in _title_words(table, column) if (split := split_in(word))]
    if not named or not table.holds_marks(column):
        return {}
    other = "train" if named[0] != "train" else "validation" if "validation" in named else "test"
    meanings = dict.fromkeys(cells.YES, named[0]) | dict.fromkeys(cells.NO, other)
    return {value: meanings[value.lower()] for value in table.values(column) if value.lower() in meanings}


def _split_codes(table: Table, column: int) -> dict[str, str]:
    """The split that each cell would stand for: by its name, as a mark, or by its number."""
    numbered = _NUMBERED_SPLITS if table.values(column) <= _NUMBERED_SPLITS.keys() else {}
    return _split_names(table, column) or _split_marks(table, column) or numbered


def _may_be_split(table: Table, column: int) -> bool:
    """Whether a column holds only names of splits, or could do so under a title such as `set` or `is_val`."""
    names = _split_names(table, column)
    if all(words.is_bare_split(v) or v.lower() in _SHORT_SPLITS for v in table.values(column)):
        return True
    if _is_about_splits(table, column):
        return bool(names) or (len(table.values(column)) <= 3 and not table.by_tag)
    return bool(_split_marks(table, column)) and _title_words(table, column)[0] in ("is", "in", "for")


def _take_named_split(roles: Roles, flag: str | None) -> None:
    """Takes the column that the flag names, or one that spells out training and another split."""
    table = roles.table
    found = table.named(flag)
    for column in () if flag else roles.unused():
        if table.is_titled(column, words.LABEL_TITLE) or not _may_be_split(table, column):
            continue
        names = _split_names(table, column)
        if _is_about_splits(table, column) and table.mostly(column, names.__contains__):
            found.insert(0, column)
        elif {"train"} < set(names.values()) and names.keys() == table.values(column):
            found.append(column)
    if found:
        roles.split, roles.split_codes = found[0], _split_codes(table, found[0])


def _take_coded_split(roles: Roles) -> None:
    """Once the labels are settled, takes `is_valid` or a split of 0, 1 and 2, or asks about such a column."""
    table = roles.table
    for column in roles.unused():
        codes, likely = _split_codes(table, column), _may_be_split(table, column)
        if roles.split is not None or not (likely or _split_marks(table, column)):
            continue
        sides = [codes.get(cell) for cell in table.columns[column]]
        # Folds are of one size, and a `valid` that most rows pass is a check of quality.
        mostly_valid = sides.count("validation") > sides.count("train")
        trains = 2 * sides.count("train") > len(sides) or "partition" in _title_words(table, column)
        is_plain = not mostly_valid if _split_marks(table, column) else trains and len(set(sides)) == 3
        if likely and is_plain and None not in sides:
            roles.split, roles.split_codes = column, codes
        elif len(table.values(column)) > 1 and (likely or not mostly_valid):
            name = table.flag_value([column])
            raise Question(
                f"{table.name}: the column {name} holds {some(sorted(table.values(column)))}, and may give "
                "the splits. Write train, validation or test there, or choose with --split_column.",
                {"split_column": name},
                {"split_column": "none"},
            )


# Labels


def _is_aside(roles: Roles, column: int, task: str) -> bool:
    """Whether a column is an id, a size, a remark, a group or a split, and so no label beside others."""
    table = roles.table
    title, values = table.title(column), table.values(column)
    if table.holds_marks(column) and len(values) > 1 and title:
        return False
    all_differ = len(values) > MOSTLY * len(table)
    if all(map(cells.is_whole, values)):
        is_id = words.is_id(title) and (all_differ or task == "regression")
        is_measure = words.is_named(title, words.MEASURE_TITLE) and bool(words.letters(title))
        if is_id or is_measure or (not title and len(values) == len(table) > 2):
            return True
    elif table.holds_numbers(column):
        return words.letters(title) == "leadtime"
    elif all_differ and len(table) >= _FEW and table.judge_tags(column) == "no":
        return not table.mostly(column, lambda text: bool(_WITH_UNIT.fullmatch(text)))
    return (
        table.is_titled(column, words.BOOKKEEPING_TITLE)
        or (any(roles.folders) and (table.is_titled(column, words.REMARK_TITLE) or words.is_id(title)))
        or (words.is_id(title) and (all_differ or table.is_titled(column, words.LIKELY_GROUP_TITLE)))
        or _names_groups(table, column)
        or _may_be_split(table, column)
        or all(map(has_image_suffix, values))
        or (words.is_bare_split(title) and bool(split_in(table.title(table.path or 0))))
    )


def _candidates(roles: Roles, task: str) -> list[int]:
    """The columns that could hold labels."""
    table, columns = roles.table, roles.unused()
    is_box = not table.header and len(columns) == 4 and all(map(table.holds_numbers, columns))
    if is_box and not all(map(table.holds_marks, columns)):
        return []
    titled = roles.titled(words.LABEL_TITLE, words.LIKELY_LABEL_TITLE)
    columns = [column for column in columns if column in titled or not _is_aside(roles, column, task)]
    marked = list(filter(table.holds_marks, columns))
    others = [column for column in columns if column not in marked and len(table.values(column)) > 1]
    # Among columns of tags, `is_valid` and `present` may be tags too.
    if others or not set(marked).isdisjoint(titled) or len(columns) == 1:
        verdicts = roles.titled(words.VERDICT_TITLE) if others else []
        dropped = [column for column in marked if column in verdicts or _may_be_split(table, column)]
        columns, marked = ([c for c in found if c not in dropped] for found in (columns, marked))
    # A tag may be absent from every image of a table.
    kept = titled + marked if len(marked) > 1 else titled
    return [column for column in columns if column in kept or len(table.values(column)) > 1] or columns


def _plain_labels(roles: Roles, task: str, known: Collection[str]) -> list[int]:
    """The labels, where a model's own names, a title or agreement with the class folders shows them."""
    table, columns = roles.table, _candidates(roles, task)
    has_outputs = task in ("multi_label", "regression")
    if has_outputs and (own := [column for column in roles.unused() if table.title(column) in known]):
        return own
    if table.by_tag:
        return roles.unused()
    if len(columns) > 2 and task != "regression" and table.is_one_hot(columns):
        return columns
    titled = roles.titled(words.LABEL_TITLE) or roles.titled(words.LIKELY_LABEL_TITLE)
    if len(titled) > 1 and all(len(table.values(c)) == len(table.distinct_rows(titled)) for c in titled):
        # `label` and `label_name` say the same thing, and names are the better classes.
        titled = [min(titled, key=table.holds_numbers)]
    if len(titled) == 1:
        # A column called `class` among others of its kind may be one tag or target of many.
        kinds = (table.holds_marks, table.holds_numbers if task == "regression" else table.holds_fractions)
        has_rivals = len(columns) > 1 and any(all(map(kind, columns)) for kind in kinds)
        if table.is_titled(titled[0], words.SUBJECT_TITLE) and not has_outputs:
            others = [c for c in columns if 1 < len(table.values(c)) <= MOSTLY * len(table)]
            has_rivals |= any(not one_to_one(table.distinct_rows([c, titled[0]])) for c in others)
        if not has_rivals and (task != "regression" or table.holds_numbers(titled[0])):
            return titled
    agreeing = [] if has_outputs or not roles.folders else list(_agreeing_with_folders(roles))
    if any(table.is_titled(column, words.GROUP_TITLE) for column in agreeing):
        return []  # The folders are patients, whose ages agree with them too.
    return [column for column in agreeing if column in columns][:1]


def _agreeing_with_folders(roles: Roles) -> Iterator[int]:
    for column in roles.unused():
        pairs = {pair for pair in zip(roles.table.columns[column], roles.folders, strict=True) if pair[1]}
        if 1 < len(pairs) < len(roles.table) and one_to_one(pairs):
            yield column


def _like_folders(roles: Roles, classes: Collection[str]) -> list[int]:
    """The first column that holds nothing but the names of class folders."""
    table = roles.table
    return [c for c in roles.unused() if table.values(c) <= set(classes) and not table.holds_numbers(c)][:1]


def _take_only_labels(all_roles: list[Roles], task: str, warn: Callable[[str], None]) -> None:
    """Takes a table's only possible labels, unless other tables have plain ones for its images. Or asks."""
    possible, unclear = _possible_labels(all_roles, task), []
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
            *([{"label_column": "none"}] if any(any(roles.folders) for roles in possible) else []),
            *(answer for roles in largest for answer in _label_answers(roles, possible[roles])),
        )


def _possible_labels(all_roles: list[Roles], task: str) -> dict[Roles, list[int]]:
    """The columns to choose from, for each table whose images have no plain labels anywhere."""
    plain = [roles for roles in all_roles if roles.labels]
    covered = {image for roles in plain for image in roles.table.images}
    passed_over = {roles.table.title(column) for roles in plain for column in roles.unused()} - {""}
    possible: dict[Roles, list[int]] = {}
    for roles in all_roles:
        table = roles.table
        is_blank = any(
            table.is_titled(c, words.LABEL_TITLE) and not table.values(c) for c in range(len(table.columns))
        )
        if roles.labels or is_blank or sum(image in covered for image in table.images) > 0.9 * len(table):
            continue
        columns = [column for column in _candidates(roles, task) if table.title(column) not in passed_over]
        if task in ("auto", "single_label") and any(roles.folders):
            # Beside class folders, only values that repeat can be a rival set of classes.
            columns = [c for c in columns if 1 < len(table.values(c)) <= MOSTLY * len(table)]
        possible[roles] = columns
    if plain or any(columns or any(roles.folders) for roles, columns in possible.items()):
        return possible
    # With nothing else, a size or an id may be the label.
    return {
        roles: [column for column in roles.unused() if not _names_groups(roles.table, column)]
        for roles in possible
        if roles.table.header
    }


def _labels_among(roles: Roles, columns: list[int], task: str) -> list[int]:
    """The labels, if these columns leave no doubt."""
    table, titled = roles.table, roles.titled(words.LABEL_TITLE)
    if len(columns) < 2:
        return columns
    marked = [column for column in columns if table.holds_marks(column) and table.title(column)]
    if any(_may_be_split(table, column) for column in marked):
        return []
    if task == "regression":
        numeric = list(filter(table.holds_numbers, columns))
        return numeric if set(numeric).isdisjoint(titled) else []
    if task == "multi_label":
        lists = [column for column in columns if column not in marked and table.judge_tags(column) == "yes"]
        return lists if len(lists) == 1 else marked if len(marked) > 1 and not lists else []
    if titled:
        return []
    if marked == columns:
        several = task == "auto" and max(table.marks_in_rows(columns)) > 1
        return columns if several or table.is_one_hot(columns) else []
    return columns if task == "auto" and table.header and all(map(table.holds_fractions, columns)) else []


def _label_answers(roles: Roles, columns: list[int]) -> Iterator[Flags]:
    table, titled = roles.table, roles.titled(words.LABEL_TITLE, words.LIKELY_LABEL_TITLE)
    marked = list(filter(table.holds_marks, columns))
    tags = [column for column in marked if not _may_be_split(table, column)]
    numeric = [column for column in columns if column not in marked and table.holds_numbers(column)]
    yield from ({"label_column": table.flag_value([column])} for column in columns if column in titled)
    yield from ({"label_column": table.flag_value(found)} for found in (tags, marked) if len(found) > 1)
    texts = [column for column in columns if column not in marked and column not in numeric]
    if len(texts) > 1 and not table.values(texts[0]).isdisjoint(table.values(texts[1])):  # label1, label2
        yield {"label_column": table.flag_value(texts)}
    if len(numeric) > 1 and table.header:
        yield {"task": "regression", "label_column": table.flag_value(numeric)}
    # Names make likelier classes than numbers, and those than marks.
    for column in sorted(columns, key=lambda column: (column in marked, column in numeric)):
        yield {"label_column": table.flag_value([column])}


# Groups


def _names_groups(table: Table, column: int) -> bool:
    """Whether a column plainly names patients or parts. `door` and `hood` under `part` are kinds of parts."""
    values = table.values(column)
    may_be_kinds = table.is_titled(column, words.KIND_TITLE) and len(values) < _FEW
    return table.is_titled(column, words.GROUP_TITLE) and (
        not may_be_kinds or all(map(words.has_digit, values))
    )


def _take_groups(all_roles: list[Roles], warn: Callable[[str], None]) -> None:
    """Takes the coarsest column that plainly names patients or parts, and points out one that may."""
    hints = []
    for roles in all_roles:
        table = roles.table
        images = len(set(table.images)) or len(table)
        named = roles.titled(words.GROUP_TITLE, words.LIKELY_GROUP_TITLE)
        for column in sorted(named, key=lambda column: len(table.values(column))):
            count = len(table.values(column))
            if not 1 < count < images or table.holds_marks(column):
                continue
            is_label = len(roles.labels) == 1 and one_to_one(table.distinct_rows([column, *roles.labels]))
            if _names_groups(table, column) and not (is_label and count < _FEW):
                roles.group = column
                break
            flag = shlex.quote(f"--group_column={table.flag_value([column])}")
            hints.append(
                f"The column {table.title(column)} of {table.name} looks like a group: {images:,} images "
                f"share {count:,} values. To keep each group in one split, pass {flag}."
            )
    if hints and all(roles.group is None for roles in all_roles):
        warn(hints[0])
