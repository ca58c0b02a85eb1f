"""`--exclude` and `--relabel`: tables that leave images out of a source, or give them another label."""

import collections
import contextlib
import hashlib
import logging
import os
import posixpath
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kerastrain.config.data import ConversionConfig, SourceConfig
from kerastrain.errors import InputError
from kerastrain.records.depth import RangeChoice
from kerastrain.records.encoding import store
from kerastrain.records.example import Record
from kerastrain.records.images import read_image_file
from kerastrain.records.listing import head_of
from kerastrain.records.names import canonical
from kerastrain.records.source import Item, Label, Source
from kerastrain.sources import cells, words
from kerastrain.sources.classes import LabelledSource, read_target
from kerastrain.sources.columns import Roles
from kerastrain.sources.finder import Names
from kerastrain.sources.table import Table, read_tables
from kerastrain.sources.table_files import table_text
from kerastrain.tasks import Task, task_for
from kerastrain.text import some

log = logging.getLogger(__name__)

Warn = Callable[[str], None]
ACTIONS = ("relabel", "keep", "drop")
_FORM = "Give a table with the columns filename and label, such as the one that audit.html saves."


@dataclass(frozen=True)
class Correction:
    """One row of --relabel."""

    filename: str
    label: str
    action: str = ""  # The label applies unless this is `drop`. With any action, `audit` does not ask again.
    digest: str = ""  # `Record.digest` in hexadecimal, for a source that gives several images one name


class _Relabelled(NamedTuple):
    """An item's label until the classes are known."""

    before: Label
    correction: Correction
    split: str | None


def as_line(name: str) -> str | None:
    """An image's name as a line of --exclude, which drops quotes and takes # for a comment."""
    name = name.strip()
    if not name or {"\n", "\r"} & set(name):
        return None
    return ("./" if name[0] in '#"' else "") + name + ("/" if name[-1] == '"' else "")


def as_digest(number: int) -> str:
    """Writes a digest for --relabel. The leading letter keeps a spreadsheet from rounding it."""
    return f"x{number:016x}"


def list_digests(config: ConversionConfig) -> dict[str, str | None]:
    """Digests of the --exclude and --relabel files, which count by their content and not their path."""
    digests: dict[str, str | None] = dict.fromkeys(("exclude", "relabel"))
    for flag, path in (("exclude", config.exclude), ("relabel", config.relabel)):
        try:
            digests[flag] = hashlib.sha256(path.read_bytes()).hexdigest() if path else None
        except OSError as error:
            raise InputError(f"--{flag}: cannot read {path}: {error.strerror}. Check the path.") from error
    return digests


def _table_in(path: Path, names: Names, encoding: str | None, warn: Warn) -> Table | None:
    config = SourceConfig(table_encoding=encoding)
    tables = read_tables(path, path.name, names.matches, config, warn)
    tables = [table for table in tables if table.path is not None]
    if len(tables) > 1:
        raise InputError(f"the sheets {some([table.name for table in tables])} all name images. Keep one.")
    return next(iter(tables), None)


def _read_exclusions(path: Path, names: Names, encoding: str | None, warn: Warn) -> list[str]:
    """The images that --exclude names: a table's column of them, or else each line that is no comment."""
    table = _table_in(path, names, encoding, warn) if head_of(path).strip() else None
    # In a plain list, what looks like a delimiter is part of a name.
    if table and (
        path.suffix.lower() != ".txt" or (table.columns[1:] and any(map(names.matches, table.paths)))
    ):
        return list(filter(None, table.paths))
    lines = (line.strip().strip('"') for line in table_text(path, encoding, warn).split("\n"))
    return [line for line in lines if line and not line.startswith("#")]


def read_corrections(
    path: Path, images: Collection[str] = (), encoding: str | None = None, warn: Warn = log.warning
) -> list[Correction]:
    with _about("relabel", path):
        if (table := _table_in(path, Names(lambda: images), encoding, warn)) is None:
            raise InputError(f"it names no images. {_FORM}")
        action, digest = (next(iter(table.named(title)), None) for title in ("action", "digest"))
        roles = Roles(table, split=action, group=digest)
        titled = (
            table.named("label") or roles.titled(words.LABEL_TITLE) or roles.titled(words.LIKELY_LABEL_TITLE)
        )
        if not (columns := titled or roles.unused()) and action is None and len(table):
            raise InputError(f"it has no labels. {_FORM}")
        found: dict[tuple[str, str], Correction] = {}
        for row, (name, label) in enumerate(zip(table.paths, _label_texts(table, columns), strict=True)):
            more = (
                "" if column is None else table.columns[column][row].lower() for column in (action, digest)
            )
            one, line = Correction(name, label, *more), f"line {table.lines[row]}"
            if row in table.overlong:
                raise InputError(f"{line} has more cells than the first row. Put quotes round such text.")
            if one.action and one.action not in ACTIONS:
                raise InputError(
                    f"{line} has the action {one.action!r}. Write {', '.join(ACTIONS)} or nothing."
                )
            if found.setdefault((one.filename, one.digest), one) != one:
                raise InputError(f"{line} and an earlier row differ on {one.filename}. Keep one of them.")
    return list(found.values())


def _label_texts(table: Table, columns: list[int]) -> Iterator[str]:
    """Each row's label as one text for `read_target`, also where each tag or number has a column."""
    marked = all(map(table.holds_marks, columns))
    has_no = any(cell.lower() in cells.NO for column in columns for cell in table.values(column))
    endings = dict.fromkeys(cells.NO) | dict.fromkeys(("", *cells.UNSURE), "?" if has_no else None)
    for row in range(len(table)):
        said = {table.title(column): table.columns[column][row] for column in columns}
        if len(columns) < 2:
            yield "".join(said.values())
        elif marked:
            tags = {tag: endings.get(cell.lower(), "") for tag, cell in said.items()}
            yield "; ".join(tag + ending for tag, ending in tags.items() if ending is not None)
        else:
            yield "; ".join(f"{title}={cell}" for title, cell in said.items())


@contextlib.contextmanager
def _about(flag: str, path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"--{flag}: {path}: {error}") from error


def _spellings(texts: Iterable[str], names: Names, bases: Iterable[Path | None]) -> dict[str, list[str]]:
    """For each name or path that an image may have, the cells that mean it."""
    found, folders = collections.defaultdict(list), [Path.cwd(), *filter(None, bases)]
    for cell in dict.fromkeys(texts):
        paths = [os.path.realpath(base / cell.replace("\\", "/").replace("\0", "")) for base in folders]
        matches = [] if any(map(os.path.isfile, paths)) else names.matches(cell)
        if len(exact := [name for name in matches if _key(name) == _key(cell)] or matches) > 1:
            raise InputError(f"{cell} could be {exact[0]} or {exact[1]}. Give more of its path.")
        for spelling in set(map(_key, (cell, *paths, *exact))):
            found[spelling].append(cell)
    return found


def _cells_of(item: Item, spellings: dict[str, list[str]]) -> list[str]:
    real = [os.path.realpath(item.content)] if spellings and isinstance(item.content, Path) else []
    return list(dict.fromkeys(cell for name in (item.name, *real) for cell in spellings.get(_key(name), ())))


def _key(name: str) -> str:
    return posixpath.normpath(canonical(name).replace("\\", "/"))


def corrected(source: LabelledSource, config: ConversionConfig) -> Source:
    """Applies --exclude and --relabel to `source`, and returns it."""
    source.list_digests = list_digests(config)
    if config.exclude or config.relabel:
        corrections = _Corrections(source, config)
        source.items, source.targets_of = corrections.items(source.items), corrections.targets_of
    return source


class _Corrections:
    """Both files during one conversion. It counts the images that each row matched."""

    def __init__(self, source: LabelledSource, config: ConversionConfig) -> None:
        self._source, self._config, self._targets_of = source, config, source.targets_of
        self._pixel_range = RangeChoice(config, source.pixel_range).value
        names, encoding = Names(lambda: source.image_names), config.source.table_encoding
        self._unused: dict[str, None] = {}  # the lines of --exclude
        self._uses: dict[Correction, int] = {}
        self._rows = collections.defaultdict(list)
        self._excluded: dict[str, list[str]] = {}
        self._relabelled: dict[str, list[str]] = {}
        if path := config.exclude:
            with _about("exclude", path):
                self._unused = dict.fromkeys(_read_exclusions(path, names, encoding, source.warn))
                self._excluded = _spellings(self._unused, names, (path.parent, config.source.image_dir))
        if path := config.relabel:
            self._uses = dict.fromkeys(read_corrections(path, source.image_names, encoding, source.warn), 0)
            for row in self._uses:
                self._rows[row.filename].append(row)
            with _about("relabel", path):
                self._relabelled = _spellings(self._rows, names, (path.parent, config.source.image_dir))
        self._dropped: dict[Label, str] = {}  # the flag that dropped an image of each label
        self._counts: collections.Counter[_Relabelled] = collections.Counter()

    def items(self, items: Iterable[Item]) -> Iterator[Item]:
        for item in items:
            lines, row = _cells_of(item, self._excluded), self._row_of(item)
            for line in lines:
                self._unused.pop(line, None)
            if row and (row.action == "drop" or not (lines or item.label is None)):
                self._uses[row] += 1
            if lines or (row and row.action == "drop"):
                self._source.excluded += 1
                self._dropped[item.label] = "--exclude" if lines else "--relabel"
            elif row and item.label is not None:
                self._counts[label := _Relabelled(item.label, row, item.split)] += 1
                yield replace(item, label=label)
            else:
                yield item

    def _row_of(self, item: Item) -> Correction | None:
        found = [row for name in _cells_of(item, self._relabelled) for row in self._rows[name]]
        if any(row.digest for row in found):
            digest = self._digest_of(item)
            found = [row for row in found if row.digest in ("", digest)]
        if len({(row.label, row.action == "drop") for row in found}) > 1:
            raise InputError(
                f"--relabel: two rows of {self._config.relabel} differ on {item.name}. Keep one of them."
            )
        return found[0] if found else None

    def _digest_of(self, item: Item) -> str | None:
        with contextlib.suppress(InputError):  # Conversion reports it.
            content = read_image_file(item.content) if isinstance(item.content, Path) else item.content
            if not isinstance(content, InputError):
                kept = store(content, self._config.max_side, self._pixel_range)
                record = Record(kept.encoded, kept.format, kept.height, kept.width, kept.channels, 0, "")
                return as_digest(record.digest)
        return None

    def targets_of(self, labels: Sequence[Label]) -> tuple[Task, np.ndarray]:
        before = [label.before if isinstance(label, _Relabelled) else label for label in labels]
        numbers = {label: number for number, label in enumerate(dict.fromkeys(before))}
        task, distinct = self._targets_of(list(numbers))
        targets, changed = distinct[[numbers[label] for label in before]], list[_Relabelled]()
        for place, label in enumerate(labels):
            if not isinstance(label, _Relabelled):
                continue
            try:
                target = read_target(label.correction.label, task.targets)
            except InputError as error:
                where = f"the row of {label.correction.filename} in {self._config.relabel}"
                raise InputError(f"--relabel: {where}: {error}") from error
            if task.targets.describe(target) != task.targets.describe(targets[place]):  # The words may round.
                targets[place] = target
                changed.append(label)
        kept, targets = task.targets.without_emptied(targets, distinct)
        for name in sorted(set(task.classes) - set(kept.classes)):
            self._source.warn(f"--relabel moves every image of {name!r}, so that is no longer a class.")
        self._source.relabelled = sum(self._counts[label] for label in changed)
        self._report(numbers, changed)
        return task_for(kept), targets

    def _report(self, labels: Collection[Label], changed: list[_Relabelled]) -> None:
        source = self._source
        known: dict[Any, str] = dict(enumerate(source.class_names)) | source.label_names
        if emptied := [x for x in self._dropped if isinstance(x, str | int) and x not in labels]:
            names = sorted(repr(known.get(label) or str(label)) for label in emptied)
            source.warn(f"{self._dropped[emptied[0]]} leaves out every image of {some(names, 5)}.")
        if unused := list(self._unused):
            source.warn(f"{len(unused):,} line(s) of --exclude match no image, such as {unused[0]!r}.")
        missed = [row for row, count in self._uses.items() if count == 0]
        shared = [row for row, count in self._uses.items() if count > 1 and not row.digest]
        for rows, fault, advice in (
            (missed, "match no image that is converted", "Give the data that was audited."),
            (shared, "name several images", "Each applies to all of them."),
        ):
            if rows:
                source.warn(
                    f"{len(rows):,} row(s) of --relabel {fault}, such as {rows[0].filename!r}. {advice}"
                )
        if self._config.relabel and not changed and not any(row.action for row in self._uses):
            source.warn("--relabel changes nothing. New labels go in its column `label`; no other is read.")
        if tested := sum(self._counts[label] for label in changed if label.split == "test"):
            source.warn(
                f"--relabel changes {tested:,} test label(s), so compare only scores that used the same file."
            )
