"""What the label columns of tables say: which task they are for, and each row's class, tags or numbers."""

import collections
import functools
import math
import re
from collections.abc import Callable, Collection, Iterable, Sequence

from kerastrain.errors import InputError
from kerastrain.records.source import Label
from kerastrain.sources import cells, words
from kerastrain.sources.cells import DEFAULT_NAME, Values
from kerastrain.sources.classes import LabelledSource
from kerastrain.sources.columns import Roles
from kerastrain.sources.tree import Question
from kerastrain.tasks import Numbers, Tags
from kerastrain.text import some

Said = Label | InputError | None  # what one row says: None for no label, and "" for a blank class
_Reader = Callable[[tuple[str, ...]], Said]  # from a row's label cells
_LEAST_REPEATED, _SHARE_REPEATED = 3, 0.15
_KINDS = {"multi_label": "tags", "regression": "measurements"}
HIDDEN = ("-1", "?", words.UNKNOWN)


def read_labels(
    tables: Sequence[Roles], wanted: str, known: Collection[str], source: LabelledSource
) -> list[list[Said]]:
    """What each row of each table says. Sets `source.outputs`, unless the labels are classes."""
    repeated = _repeats_images(tables)
    task = _guess_task(tables, repeated, source) if wanted == "auto" else wanted
    if task == "single_label":
        return read_classes(tables)
    why = f", since the labels are {_KINDS[task]} (for classes, --task=single_label)" * (wanted == "auto")
    source.note("Task", task + why)
    if task == "regression":
        return _read_numbers(tables, source)
    if (
        _marked(tables)
        and (len(tables[0].labels) > 1 or tables[0].table.header)
        and not tables[0].table.classes
    ):
        return _read_marks(tables, source)
    return _read_tags(tables, known, source, repeated != "no")


def _rows(roles: Roles, read: _Reader, *more: int) -> list[Said]:
    """Reads each distinct row once, so that equal labels are one object."""

    @functools.cache
    def said(row: tuple[str, ...]) -> Said:
        try:
            for column, cell in zip(roles.labels, row, strict=False):
                if cells.SPREADSHEET_ERROR.fullmatch(cell):
                    title = roles.table.flag_value([column])
                    raise InputError(f"the column {title} has a spreadsheet's error {cell}; correct it")
                if "\n" in cell:
                    raise InputError("the label runs over several lines; look for a stray quotation mark")
            return None if row[0] == words.NO_LABEL else read(row)
        except InputError as error:
            return error.with_traceback(None)

    return list(map(said, zip(*(roles.table.columns[c] for c in (*roles.labels, *more)), strict=True)))


def _texts(tables: Sequence[Roles]) -> set[str]:
    texts = {text for one in tables for column in one.labels for text in one.table.values(column)}
    return {text for text in texts if not cells.SPREADSHEET_ERROR.fullmatch(text)} - {words.NO_LABEL}


def _marked(tables: Sequence[Roles]) -> bool:
    return all(all(map(one.table.holds_marks, one.labels)) for one in tables)


def are_classes(tables: Sequence[Roles]) -> bool:
    """Whether each table has one label column, or one for each class."""
    return all(len(one.labels) == 1 or one.table.is_one_hot(one.labels) for one in tables)


def read_classes(tables: Sequence[Roles]) -> list[list[Said]]:
    if wide := next((one for one in tables if not are_classes([one])), None):
        raise InputError(
            f"The columns {wide.table.listed(wide.labels)} of {wide.table.name} do not mark one class for "
            "each image. Give one as --label_column, or set --task=multi_label or --task=regression."
        )
    # pandas writes 3 as 3.0 in a column that has a gap. Grades such as 1.0 and 1.5 stay as they are.
    whole = all(map(cells.is_whole, _texts([one for one in tables if len(one.labels) == 1])))

    def read(one: Roles, row: tuple[str, ...]) -> Said:
        if len(row) > 1:
            return next(
                one.table.title(c) for c, x in zip(one.labels, row, strict=True) if x.lower() in cells.YES
            )
        if len(cells.as_list(row[0]) or ()) > 1:
            raise InputError(f"{row[0]} is more than one class; for tags, pass --task=multi_label")
        return row[0].partition(".")[0] if whole else cells.as_class(row[0])

    return [_rows(one, functools.partial(read, one)) for one in tables]


def voter_column(roles: Roles) -> int | None:
    return next(iter(roles.titled(words.VOTER_TITLE)), None)


def _repeats_images(tables: Sequence[Roles]) -> cells.Verdict:
    """Whether there is a row for each image and tag. Several people's votes would also repeat a label."""
    counts: list[int] = []
    rows = 0
    for one in tables:
        table, voter = one.table, voter_column(one)
        if len(one.labels) == 1 and len(set(table.images)) < len(table.images):
            voters = [""] * len(table) if voter is None else table.columns[voter]
            said = [x for x in zip(table.images, voters, table.columns[one.labels[0]], strict=True) if x[2]]
            counts += collections.Counter(row[:2] for row in set(said)).values()
            rows += len(said)
    several = sum(count > 1 for count in counts)
    many = several >= max(_LEAST_REPEATED, _SHARE_REPEATED * len(counts)) and sum(counts) > 0.9 * rows
    return "yes" if many or (several and any(map(_verdict_column, tables))) else "maybe" if several else "no"


def _guess_task(tables: Sequence[Roles], repeated: cells.Verdict, source: LabelledSource) -> str:
    if any(len(one.labels) > 1 for one in tables):
        numeric = all(all(map(one.table.holds_numbers, one.labels)) for one in tables) and not _marked(tables)
        return "single_label" if are_classes(tables) else "regression" if numeric else "multi_label"
    table, texts = tables[0].table, _texts(tables)
    title, rows = table.title(tables[0].labels[0]), sum(len(one.table) for one in tables)
    numbers, tags = cells.judge_fractions(texts, title, rows), cells.judge_tags(texts, title)
    if all(map(cells.is_number, texts)) and not words.is_named(title, words.TAGS_TITLE):
        tags = "maybe" if tags != "no" and numbers != "yes" else "no"  # Its commas may be decimal ones.
    if tags == "yes" or (repeated == "yes" and numbers != "yes"):
        return "multi_label"
    if numbers == "yes":
        return "regression"
    shown = f"{table.name}: the labels, such as {some([repr(text) for text in sorted(texts)])},"
    if numbers == "no" and not source.class_names and cells.may_be_amounts(texts, title):
        message = f"{shown} are whole numbers that could be amounts or classes. Choose with --task."
        raise Question(message, {"task": "regression"}, {"task": "single_label"})
    if rows >= 10 and len(texts) > 0.9 * rows and not source.class_names:
        raise Question(
            f"{shown} give nearly every image a class of its own. Numbers need cells with no unit or "
            "currency; other labels are chosen with --label_column or --task.",
            {"task": "regression"},
            *([{"task": "multi_label"}] if tags == "maybe" else []),
            {"task": "single_label"},
        )
    if "maybe" in (tags, numbers):
        other = "regression" if numbers == "maybe" else "multi_label"
        source.warn(
            f"{shown} were read as {len(texts):,} classes. If they are {_KINDS[other]}, pass --task={other}. "
            "--task=single_label silences this."
        )
    return "single_label"


def _output_names(tables: Sequence[Roles]) -> list[list[str]]:
    """The output that each label column holds. A lone column is one output, whatever its titles."""
    if all(len(one.labels) == 1 for one in tables):
        return [[tables[0].table.title(tables[0].labels[0]) or DEFAULT_NAME]] * len(tables)
    names = [[one.table.title(c) or str(c + 1) for c in one.labels] for one in tables]
    for one, own in zip(tables, names, strict=True):
        if twice := [name for name, count in collections.Counter(own).items() if count > 1]:
            raise InputError(f"{one.table.name} has two columns called {twice[0]!r}. Rename or remove one.")
    return names


def _by_column(tables: Sequence[Roles], number: Callable[[str, str], float]) -> list[list[Said]]:
    """Reads a value for each output. `number` is given its name and its cell."""

    @functools.cache
    def pair(name: str, cell: str) -> tuple[str, float]:
        try:
            return name, number(name, cell)
        except InputError as error:
            raise InputError(f"in the column {name}, {error}") from None

    def read(names: list[str], row: tuple[str, ...]) -> Said:
        values = tuple(map(pair, names, row))
        return None if all(math.isnan(value) for _, value in values) else values

    named = zip(tables, _output_names(tables), strict=True)
    return [_rows(one, functools.partial(read, names)) for one, names in named]


def _read_numbers(tables: Sequence[Roles], source: LabelledSource) -> list[list[Said]]:
    texts: dict[str, set[str]] = collections.defaultdict(set)
    for one, names in zip(tables, _output_names(tables), strict=True):
        for column, name in zip(one.labels, names, strict=True):
            texts[name] |= set(map(cells.as_class, one.table.values(column)))
    readers = {name: cells.number_reader(found) for name, found in texts.items()}
    source.outputs = Numbers(tuple(texts))
    return _by_column(tables, lambda name, cell: readers[name](cells.as_class(cell)) if cell else math.nan)


def _read_marks(tables: Sequence[Roles], source: LabelledSource) -> list[list[Said]]:
    found = {text.lower() for text in _texts(tables)}
    meanings = dict.fromkeys(cells.NO, 0.0) | dict.fromkeys(cells.YES, 1.0)
    meanings |= dict.fromkeys(("", *cells.UNSURE), math.nan)
    if found.isdisjoint(cells.NO):  # Something else must then stand for no, as -1 does in CelebA.
        absent = cells.UNSURE if found.intersection(cells.UNSURE) else ("",)
        meanings |= dict.fromkeys(absent, 0.0)
        source.warn(
            f"No tag's cell is 0, so {absent[0] or 'a blank'} was read as absent, and not as unknown."
        )

    def mark(_: str, cell: str) -> float:
        if cell.lower() not in meanings:
            raise InputError(f"{cell!r} is not 1, 0, or for not known -1 or blank")
        return meanings[cell.lower()]

    names = dict.fromkeys(name for own in _output_names(tables) for name in own)
    source.outputs = Tags(tuple(names), lists_all=False)
    return _by_column(tables, mark)


def _verdict_column(roles: Roles) -> list[int]:
    """With a row for each image and tag, the column that says whether the tag is there."""
    titled = roles.titled(words.VERDICT_TITLE)
    return [c for c in titled if roles.table.holds_marks(c) and len(roles.table.values(c)) > 1][:1]


def _read_tags(
    tables: Sequence[Roles], known: Collection[str], source: LabelledSource, repeated: bool
) -> list[list[Said]]:
    texts, first = _texts(tables), tables[0]
    listed = cells.judge_tags(texts, first.table.title(first.labels[0])) == "yes"
    verdicts = [[] if listed and not repeated else _verdict_column(one) for one in tables]
    source.outputs = Tags((), lists_all=not any(verdicts))
    tags = cells.tag_values(texts, known, whole=len(first.labels) > 1 or (repeated and not listed))

    def read(width: int, row: tuple[str, ...]) -> Said:
        said = row[width].lower() if len(row) > width else "1"
        value = 1.0 if said in cells.YES else 0.0 if said in cells.NO else math.nan
        if set(row[:width]) <= set(cells.UNSURE):
            return None
        return tuple({tag: value * there for cell in row[:width] for tag, there in tags(cell)}.items())

    said = []
    for one, verdict in zip(tables, verdicts, strict=True):
        said.append(_rows(one, functools.partial(read, len(one.labels)), *verdict))
        if verdict:
            source.note("Whether a tag is there", f"{one.table.name} (column {one.table.title(verdict[0])})")
    return said


def one_label(
    roles: Roles, rows: Sequence[int], said: Sequence[Said], voter: int | None, *, ask: bool
) -> Said:
    """Joins what several rows say of one image. With `ask`, two classes raise a question."""
    table, ballots = roles.table, collections.defaultdict(list)
    for row in rows:
        ballots["" if voter is None else table.columns[voter][row]].append(said[row])
    if voter is not None and list(ballots) == [""] and not any(ballots[""]):
        return None  # a task that nobody has done
    votes = [_merged(answers) for answers in ballots.values()]
    if any(isinstance(vote, InputError) for vote in votes):
        lines = some([table.lines[row] for row in rows])
        if ask and isinstance(said[rows[0]], str):
            raise Question(
                f"{table.name} gives {table.images[rows[0]]} more than one class, on lines {lines}. Correct "
                "it, or choose with --task.",
                {"task": "multi_label"},
                {"task": "single_label"},
            )
        return InputError(f"lines {lines} give it different labels; keep one")
    if len(votes) == 1:
        return votes[0] if voter is None or votes[0] != "" else None
    if tagged := [dict(vote) for vote in votes if isinstance(vote, tuple)]:
        return _voted(tagged)
    (first, most), *others = collections.Counter(votes).most_common(2)
    return None if others and others[0][1] == most else first or None


def _merged(answers: Sequence[Said]) -> Said:
    given = list(dict.fromkeys(answer for answer in answers if answer not in (None, "")))
    if len(given) < 2:
        return given[0] if given else answers[0]
    values: dict[str, float] = {}
    for name, value in (pair for answer in given if isinstance(answer, tuple) for pair in answer):
        if abs(values.setdefault(name, value) - value) > 0:
            return InputError()
        values[name] = values[name] if math.isnan(value) else value
    return tuple(values.items()) if isinstance(given[0], tuple) else InputError()


def _voted(ballots: list[dict[str, float]]) -> Values:
    """The middle answer for each tag or number. A tag on which the votes are even is not known."""
    values = {}
    for name in dict.fromkeys(name for ballot in ballots for name in ballot):
        votes = sorted(vote for ballot in ballots if not math.isnan(vote := ballot.get(name, 0.0)))
        middle = (votes[len(votes) // 2] + votes[(len(votes) - 1) // 2]) / 2 if votes else math.nan
        values[name] = math.nan if middle == 0.5 and set(votes) == {0, 1} else middle
    return tuple(values.items())


def final_labels(
    pairs: Iterable[tuple[Said, str | None]], source: LabelledSource
) -> dict[Said, Label | None]:
    """Given all labels with their splits, the classes that are spelt otherwise in the end.

    A `-1` that training lacks is a hidden label. Numbers become those of the source's class list.
    """
    classes = {(label, split) for label, split in pairs if isinstance(label, str) and label}
    training = {label for label, split in classes if split in (None, "train")}
    hidden = {label for label, _ in classes if label.lower() in HIDDEN and training and label not in training}
    labels = {label for label, _ in classes} - hidden
    numbered = source.class_names and all(re.fullmatch("-1|0|[1-9][0-9]{0,8}", label) for label in labels)
    numbers: dict[Said, Label | None] = (
        {label: None if label == "-1" else int(label) for label in labels} if numbered else {}
    )
    return numbers | dict.fromkeys(hidden)
