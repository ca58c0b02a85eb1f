"""Detection as the first release did it, for `--conversion_version=1`.

Its runs find their data again by converting the source and comparing fingerprints, so the choices here
never change, even where they are wrong: the first format that accepts a source reads it.
"""

import collections
import itertools
import posixpath
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from kerastrain.config.data import SourceConfig
from kerastrain.errors import InputError
from kerastrain.records import dicom
from kerastrain.records.images import image_format
from kerastrain.records.listing import has_image_suffix, head_of
from kerastrain.records.names import split_in, split_of_file
from kerastrain.records.source import Item, Source, Tree
from kerastrain.sources import folders
from kerastrain.sources.columns import (
    ask_for_label,
    counts_rows,
    is_one_hot,
    named_labels,
    take_given_columns,
)
from kerastrain.sources.finder import ImageFinder, ImageIndex
from kerastrain.sources.header import open_table
from kerastrain.sources.levels import Folder, Place, first_reading, folder_of
from kerastrain.sources.table import Table, finish_labels
from kerastrain.sources.table_files import DELIMITED, LISTS, NoImagesNamed, readings, table_text
from kerastrain.text import decode_text

_NOT_LABELS = re.compile(
    "submission|licen[cs]e|readme|credit|attribution|prediction|exclude|duplicates", re.I
)


def read(tree: Tree, config: SourceConfig, read_container: Callable[[], Source | None]) -> Source:
    unnamed = (name for name in tree.images if not has_image_suffix(name))
    scans = {name for name in unnamed if image_format(head_of(tree.root / name)) == "DICOM"}
    tree = replace(
        tree, names=[n for n in tree.names if n not in scans and not n.lower().endswith(dicom.SUFFIXES)]
    )
    if config.format in ("folders", "classes"):
        return folders.read_as_they_are(tree, config)
    columns = (config.image_dir, config.path_column, config.label_column, config.split_column)
    if config.format == "table" or any(columns):
        return _read_tables(tree, config)
    try:
        places = first_reading(tree.images, tree.shown)
    except InputError:
        places = {}
    if len({place.label for place in places.values()} - {None}) > 1:
        return _folders_or_table(tree, config, places)
    if source := read_container():
        return source
    try:
        return _read_tables(tree, config)
    except NoImagesNamed:
        if tree.single or any(name.lower().endswith(DELIMITED) for name in _candidates(tree)):
            raise
    return folders.read_as_they_are(tree, config)


def _folders_or_table(tree: Tree, config: SourceConfig, places: dict[Folder, Place]) -> Source:
    by_folders = folders.read_as_they_are(tree, config)
    bases = {name: posixpath.basename(name).lower() for name in _candidates(tree)}
    lists = [
        name for name, base in bases.items() if base.endswith(DELIMITED) or split_in(base) or "label" in base
    ]
    try:
        by_table = _read_tables(replace(tree, names=[*tree.images, *lists]), config)
    except InputError:
        return by_folders
    rows = [i for i in by_table.items if isinstance(i.content, Path) and i.content.is_relative_to(tree.root)]
    pairs = {(places.get(folder_of(item.name), Place()).label, item.label) for item in rows}
    labels = {label for _, label in pairs}
    if len(rows) < len(tree.images) / 2 or len(labels) == len(rows):
        return by_folders
    if not len(pairs) == len(dict(pairs)) == len(labels):
        raise InputError(
            f"{tree.shown} has image folders and {' and '.join(lists)}, which labels them otherwise. "
            "Choose with --format=table or --format=folders."
        )
    table_splits = any(item.split for item in rows) and not any(place.split for place in places.values())
    return by_table if table_splits else by_folders


def _candidates(tree: Tree) -> list[str]:
    if tree.single:
        return tree.names
    names = [name for name in tree.others if not _NOT_LABELS.search(posixpath.basename(name))]
    lists = collections.Counter(posixpath.dirname(name) for name in names if name.lower().endswith(LISTS))
    return [
        name
        for name in names
        if name.lower().endswith(DELIMITED)
        or (name.lower().endswith(LISTS) and lists[posixpath.dirname(name)] <= 20)
    ]


def _read_tables(tree: Tree, config: SourceConfig) -> Source:
    items: list[Item] = []
    source, index, used = Source("table", items, ()), ImageIndex.for_tables(tree, tree.images, config), []
    for name in _candidates(tree):
        try:
            text = table_text(tree.root / name, config.table_encoding or _page(tree.root / name), source.warn)
            table = open_table(name, readings(text), ImageFinder.for_table(tree, name, index, config), config)
        except NoImagesNamed:
            continue
        take_given_columns(table, config)
        table.labels = table.labels or _label_columns(table)
        if table.labels:
            used.append(name)
            for _, item, where in table.entries(tree.root, split_of_file(name), choose=False):
                if item.label is None and item.split != "test" and isinstance(item.content, Path):
                    item = replace(item, content=InputError(f"the row has no label ({where})"))
                items.append(item)
    if not used:
        raise NoImagesNamed(f"{tree.shown} holds no table of images and labels. Check the path.")
    for one, other in itertools.combinations(used, 2):
        splits = {split_of_file(one), split_of_file(other)}
        if posixpath.dirname(one) == posixpath.dirname(other) and (None in splits or len(splits) == 1):
            raise InputError(
                f"{tree.shown} holds two tables of labels, {one} and {other}. Give the one to use."
            )
    source.total = len(items)
    source.paths = [*tree.paths(used), *(item.content for item in items if isinstance(item.content, Path))]
    finish_labels(items, list(tree.paths(used)), source, config)
    return source


def _page(path: Path) -> str | None:
    """Returns cp1252 for text that is not Unicode and whose accents come one or two at a time."""
    content = head_of(path, 1 << 20)
    in_runs = re.search(rb"[\x80-\xff]{3}", content) and not re.search(
        rb"(?i)[a-z][\x80-\xff]+[a-z]", content
    )
    guess = decode_text(content.rpartition(b"\n")[0] or content)[1]
    return "cp1252" if guess and not in_runs and not re.search(rb"[\x81\x8d\x8f\x90\x9d]", content) else None


def _label_columns(table: Table) -> list[int]:
    columns = table.unused()
    named = named_labels(table, columns)
    if len(named) == 1 or len(columns) <= 1:
        return named or columns
    columns = [column for column in columns if not counts_rows(table, column)] or columns
    if not named and (len(columns) == 1 or is_one_hot(table, columns)):
        return columns
    raise ask_for_label(table, named or columns)
