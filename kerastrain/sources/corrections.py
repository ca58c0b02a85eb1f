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
from typing import NamedTuple

import numpy as np

from kerastrain.config.data import ConversionConfig, SourceConfig
from kerastrain.errors import InputError
from kerastrain.records.depth import RangeChoice
from kerastrain.records.encoding import store
from kerastrain.records.example import Record
from kerastrain.records.images import read_image_file
from kerastrain.records.names import canonical
from kerastrain.records.source import Item, Label, Source
from kerastrain.sources import cells, words
from kerastrain.sources.classes import LabelledSource, read_target
from kerastrain.sources.columns import Roles, holds_marks
from kerastrain.sources.finder import Names
from kerastrain.sources.table import Table, read_tables
from kerastrain.sources.table_files import table_text
from kerastrain.spreadsheet import restore
from kerastrain.tasks import Task, task_for
from kerastrain.text import some

log = logging.getLogger(__name__)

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


def _table_in(path: Path, names: Names, config: SourceConfig, warn: Callable[[str], None]) -> Table | None:
    tables = read_tables(path, path.name, lambda cell: names.matches(restore(cell)), config, warn)
    tables = [table for table in tables if table.path is not None]
    if len(tables) > 1:
        raise InputError(f"the sheets {some([table.name for table in tables])} all name images. Keep one.")
    return next(iter(tables), None)


def read_exclusions(
    path: Path,
    images: Collection[str] = (),
    encoding: str | None = None,
    warn: Callable[[str], None] = log.warning,
) -> list[str]:
    """The images that --exclude names: a table's column of them, or else each line that is no comment."""
    names = Names(lambda: images)
    if path.suffix.lower() != ".txt" or images:
        table = (
            _table_in(path, names, SourceConfig(table_encoding=encoding), warn)
            if path.stat().st_size
            else None
        )
        if (
            table
            and table.path is not None
            and (
                path.suffix.lower() != ".txt"
                or (len(table.columns) > 1 and any(map(names.matches, table.columns[table.path])))
            )
        ):
            return [restore(cell) for cell in table.columns[table.path] if cell]
    lines = (line.strip().strip('"') for line in table_text(path, encoding, warn).split("\n"))
    return [line for line in lines if line and not line.startswith("#")]


def read_corrections(
    path: Path,
    images: Collection[str] = (),
    encoding: str | None = None,
    warn: Callable[[str], None] = log.warning,
) -> list[Correction]:
    try:
        table = _table_in(path, Names(lambda: images), SourceConfig(table_encoding=encoding), warn)
    except InputError as error:
        raise InputError(f"--relabel: {path}: {error}") from error
    if table is None or table.path is None:
        raise InputError(f"--relabel: {path} names no images. {_FORM}")
    action, digest = (next(iter(table.named(title)), None) for title in ("action", "digest"))
    roles = Roles(table, split=action, group=digest)
    columns = (
        table.named("label")
        or roles.titled(words.LABEL_TITLE)
        or roles.titled(words.LIKELY_LABEL_TITLE)
        or roles.unused()
    )
    if not columns and action is None and len(table):
        raise InputError(f"--relabel: {path} has no labels. {_FORM}")
    marked = len(columns) > 1 and all(holds_marks(table, column) for column in columns)
    blank_is_absent = not any(cell.lower() in cells.NO for column in columns for cell in table.values(column))

    def label(row: int) -> str:
        said = {table.title(column): restore(table.columns[column][row]) for column in columns}
        if marked:
            unknown = [
                f"{tag}?" for tag, cell in said.items() if cell in ("", *cells.UNSURE) and not blank_is_absent
            ]
            return "; ".join(
                [tag for tag, cell in said.items() if cell.lower() not in ("", *cells.NO, *cells.UNSURE)]
                + unknown
            )
        return (
            "; ".join(f"{title}={cell}" for title, cell in said.items())
            if len(columns) > 1
            else "".join(said.values())
        )

    found: dict[tuple[str, str], Correction] = {}
    for row, name in enumerate(table.columns[table.path]):
        more = ("" if column is None else table.columns[column][row].lower() for column in (action, digest))
        one, fault = Correction(restore(name), label(row), *more), None
        if row in table.overlong:
            fault = "it has more cells than the first row. Put quotes round such text"
        elif one.action and one.action not in ACTIONS:
            fault = f"the action is {one.action!r}. Write {', '.join(ACTIONS)} or nothing"
        elif found.setdefault((one.filename, one.digest), one) != one:
            fault = f"an earlier row says otherwise of {one.filename}. Keep one of them"
        if fault:
            raise InputError(f"--relabel: line {table.lines[row]} of {path}: {fault}.")
    return list(found.values())


class _Named:
    """The images that a file names: as a table of labels would, or by a path from here or from the file."""

    def __init__(
        self, flag: str, cells: Iterable[str], file: Path, source: LabelledSource, image_dir: Path | None
    ) -> None:
        self._cells: dict[str, list[str]] = collections.defaultdict(list)
        names, bases = (
            Names(lambda: source.image_names),
            [Path.cwd(), file.parent, *filter(None, [image_dir])],
        )
        for cell in dict.fromkeys(cells):
            paths = [os.path.realpath(base / cell.replace("\\", "/").replace("\0", "")) for base in bases]
            matches = [] if any(map(os.path.isfile, paths)) else names.matches(cell)
            if len(exact := [name for name in matches if _key(name) == _key(cell)] or matches) > 1:
                raise InputError(
                    f"--{flag}: {cell} in {file} could be {exact[0]} or {exact[1]}. Give more of its path."
                )
            for spelling in {_key(spelling) for spelling in (cell, *paths, *exact)}:
                self._cells[spelling].append(cell)

    def matching(self, item: Item) -> list[str]:
        real = [os.path.realpath(item.content)] if isinstance(item.content, Path) else []
        return list(
            dict.fromkeys(cell for name in (item.name, *real) for cell in self._cells.get(_key(name), ()))
        )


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
        reading = (source.image_names, config.source.table_encoding, source.warn)
        try:
            lines = read_exclusions(config.exclude, *reading) if config.exclude else []
        except InputError as error:
            raise InputError(f"--exclude: {config.exclude}: {error}") from error
        rows = read_corrections(config.relabel, *reading) if config.relabel else []
        self._unused, self._uses = dict.fromkeys(lines), dict.fromkeys(rows, 0)
        self._rows = collections.defaultdict(list)
        for row in rows:
            self._rows[row.filename].append(row)
        self._excluded = _Named("exclude", lines, config.exclude or Path(), source, config.source.image_dir)
        self._relabelled = _Named(
            "relabel", self._rows, config.relabel or Path(), source, config.source.image_dir
        )
        self._dropped: dict[Label, set[str]] = collections.defaultdict(
            set
        )  # the flags that dropped each label
        self._counts: collections.Counter[_Relabelled] = collections.Counter()

    def items(self, items: Iterable[Item]) -> Iterator[Item]:
        for item in items:
            lines, row = self._excluded.matching(item), self._row_of(item)
            for line in lines:
                self._unused.pop(line, None)
            if row and (row.action == "drop" or not (lines or item.label is None)):
                self._uses[row] += 1
            if lines or (row and row.action == "drop"):
                self._source.excluded += 1
                self._dropped[item.label].add("--exclude" if lines else "--relabel")
            elif row and item.label is not None:
                self._counts[label := _Relabelled(item.label, row, item.split)] += 1
                yield replace(item, label=label)
            else:
                yield item

    def _row_of(self, item: Item) -> Correction | None:
        found = [row for name in self._relabelled.matching(item) for row in self._rows[name]]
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
                return as_digest(
                    Record(kept.encoded, kept.format, kept.height, kept.width, kept.channels, 0, "").digest
                )
        return None

    def targets_of(self, labels: Sequence[Label]) -> tuple[Task, np.ndarray]:
        before = [label.before if isinstance(label, _Relabelled) else label for label in labels]
        numbers = {label: number for number, label in enumerate(dict.fromkeys(before))}
        task, distinct = self._targets_of(list(numbers))
        targets, changed = distinct[[numbers[label] for label in before]], list[_Relabelled]()
        for place, label in ((place, x) for place, x in enumerate(labels) if isinstance(x, _Relabelled)):
            try:
                target = read_target(label.correction.label, task.targets)
            except InputError as error:
                where = f"the row of {label.correction.filename} in {self._config.relabel}"
                raise InputError(f"--relabel: {where}: {error}") from error
            if task.targets.describe(target) != task.targets.describe(targets[place]):  # The words may round.
                targets[place] = target
                changed.append(label)
        kept, targets = task.targets.without_emptied(targets, distinct)
        for name in (name for name in task.classes if name not in kept.classes):
            self._source.warn(f"--relabel moves every image of {name!r}, so that is no longer a class.")
        self._source.relabelled = sum(self._counts[label] for label in changed)
        self._report(numbers, changed)
        return task_for(kept), targets

    def _report(self, labels: Collection[Label], changed: list[_Relabelled]) -> None:
        source = self._source
        if emptied := [
            label for label in self._dropped if isinstance(label, str | int) and label not in labels
        ]:
            known = dict(enumerate(source.class_names)) | source.label_names
            names = sorted(
                repr(known.get(label) or str(label)) if isinstance(label, int) else repr(label)
                for label in emptied
            )
            flags = sorted({flag for label in emptied for flag in self._dropped[label]})
            source.warn(f"{' with '.join(flags)} leaves out every image of {some(names, 5)}.")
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
            source.warn(
                "--relabel changes nothing. New labels go in its column `label`; `suggested` is not read."
            )
        if tested := sum(self._counts[label] for label in changed if label.split == "test"):
            source.warn(
                f"--relabel changes {tested:,} test label(s), so compare only scores that used the same file."
            )
