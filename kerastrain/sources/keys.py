"""Tables that must be joined first: by another table's ids, by whole folders, or as one list for each tag."""

import collections
import contextlib
import itertools
import posixpath
import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from kerastrain.config.data import SourceConfig
from kerastrain.errors import InputError
from kerastrain.records.names import split_in, words
from kerastrain.sources.columns import GROUP_NAMES, LABEL_NAMES, PATH_NAMES, is_named, named_split
from kerastrain.sources.finder import ImageFinder
from kerastrain.sources.header import open_table, regrouped
from kerastrain.sources.mentions import sounds_like_labels
from kerastrain.sources.nested import Row
from kerastrain.sources.table import Table, cell
from kerastrain.sources.table_files import Rows

Keys = dict[str, list[str]]  # the images that each key stands for
_PROBED_ROWS = 50


def id_column(index: Table) -> int | None:
    """The column in which this table gives each image an id of its own."""
    columns = (c for c in index.unused() if not index.header or words(index.title(c))[-1:] == ["id"])
    return next((column for column in columns if len(index.values(column)) == len(index.rows)), None)


def joined_by_id(name: str, readings: list[Rows], index: Table, config: SourceConfig) -> Table | None:
    """Opens a table that knows the images by the ids in the `key` column of `index`."""
    paths = {cell(row, index.key or 0): cell(row, index.path) for row in index.rows}
    with contextlib.suppress(InputError):
        first = [cell(row, 0) for row in itertools.islice(readings[-1](), _PROBED_ROWS)]
        if 2 * len(set(first)) < len(first):
            return None  # It has many rows for each image, such as its parts or attributes.
        config = replace(config, path_column=None if index.header else "1")
        table = open_table(name, readings, replace(index.finder, ids=paths), config)
        named = table.values(table.path)
        covers = named_split(table) or 2 * len(named & set(paths)) >= len(paths)
        if covers and 10 * len(named - set(paths)) <= len(named):
            return regrouped(table)
    return None


def kinds_of_key(images: list[str]) -> Iterator[tuple[Keys, bool]]:
    """Ways to name images by a part of their paths, and whether that part is a folder."""
    numbers: Keys = collections.defaultdict(list)  # 7 for `img_007.jpg`, as a spreadsheet keeps it
    starts: Keys = collections.defaultdict(list)  # 7 for `7_left.jpg` and `7_right.jpg`
    folders: Keys = collections.defaultdict(list)
    for image in images:
        *parts, stem = posixpath.splitext(image)[0].split("/")
        if match := re.fullmatch(r"\D*(\d+)", stem):
            numbers[_plain(match[1])].append(stem)
        if match := re.match(r"(\D*\d[^_]*)_", stem):
            starts[_plain(match[1])].append(image)
        for start, end in itertools.combinations(range(len(parts) + 1), 2):
            if any(map(str.isdigit, key := "/".join(parts[start:end]))):  # Ids have digits; classes need not.
                folders[_plain(key)].append(image)
    yield folders, True
    yield {key: stems[:1] for key, stems in numbers.items() if len(set(stems)) == 1}, False
    yield starts, False


def joined_by_key(
    name: str, readings: list[Rows], keys: Keys, finder: ImageFinder, *, of_folders: bool
) -> Table | None:
    """Opens a table with a row for each key, and gives it a row for each of the key's images."""

    def images(text: str) -> list[str]:
        text = _plain(text.replace("\\", "/").strip("/"))
        return keys.get(text) or keys.get(text.partition("/")[2], [])  # It may start with the set's name.

    for reading in readings:
        with contextlib.suppress(InputError):
            first, *probe = list(itertools.islice(reading(), _PROBED_ROWS)) or [Row(1, [])]
            for column, title in enumerate(first.cells[:3]):
                header = [] if images(title) else first.cells
                hits = sum(bool(images(cell(row, column))) for row in probe)
                if hits <= max(1, 0.8 * len(probe)) or not _announces_keys(
                    name, title if header else "", of_folders
                ):
                    continue
                table = Table(name, header, list(reading())[bool(header) :], finder, path=column)
                repeats = any(1 < len(table.values(c)) < 0.7 * len(table.rows) for c in table.unused())
                if repeats and len(table.values(column)) == len(table.rows):
                    return _with_paths(table, images)
    return None


def joined_by_tag(tables: list[Table]) -> list[Table]:
    """Makes one table of lists such as `cat_train.txt` and `dog_train.txt`, which mark the same images."""
    kinds: dict[tuple[str, frozenset[str]], dict[str, Table]] = collections.defaultdict(dict)
    for table in tables:
        folder, name = posixpath.split(table.name)
        match = re.fullmatch(r"(.+)([_-][^_-]+)", name)
        tag, rest = match.groups() if match and split_in(match[2]) else posixpath.splitext(name)
        if (
            not table.header
            and table.width == 2
            and table.values(1) <= {"1", "0", "-1"}
            and not split_in(tag)
        ):
            kinds[posixpath.join(folder, "*" + rest), frozenset(table.values(0))][tag] = table
    for (name, _), lists in kinds.items():
        if len(lists) < 2:
            continue
        # In Pascal VOC, -1 is absent and 0 is too hard to tell.
        signed = any("-1" in table.values(1) for table in lists.values())
        meanings = {"-1": "0", "0": ""} if signed else {}
        marks = [{cell(row, 0): cell(row, 1) for row in table.rows} for table in lists.values()]
        first = next(iter(lists.values()))
        rows = [
            Row(row.line, [image, *(meanings.get(one[image], one[image]) for one in marks)])
            for row in first.rows
            if (image := cell(row, 0))
        ]
        tables = [table for table in tables if table not in lists.values()]
        tables.append(Table(name, ["path", *lists], rows, first.finder))
    return tables


def _announces_keys(name: str, title: str, of_folders: bool) -> bool:
    """Tells a table of each patient's class from one of each class's family, and from a log."""
    if not title:
        return of_folders and bool(split_in(posixpath.basename(name)))
    if of_folders and not is_named(title, LABEL_NAMES) and sounds_like_labels(name):
        return True
    return is_named(title, GROUP_NAMES) or (not of_folders and is_named(title, PATH_NAMES))


def _with_paths(table: Table, images: Callable[[str], list[str]]) -> Table:
    def padded(row: Row) -> list[str]:
        return [cell(row, column) for column in range(table.width)]

    rows = [
        Row(row.line, [*padded(row), image]) for row in table.rows for image in images(cell(row, table.path))
    ]
    header = table.header and [*padded(Row(0, table.header)), "path"]
    return replace(table, header=header, rows=rows, path=table.width, key=table.path)


def _plain(key: str) -> str:
    return key.lstrip("0") or "0" if key.isdecimal() else key
