"""Tables of paths and labels: CSV, TSV, JSON Lines and `path label` lists."""

import collections
import itertools
import posixpath
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from kerastrain.config.data import SourceConfig
from kerastrain.errors import InputError
from kerastrain.records.listing import head_of
from kerastrain.records.names import split_in, split_of_file
from kerastrain.records.sources import table_columns
from kerastrain.records.sources.source import Item, Source, Tree, find_class_list
from kerastrain.records.sources.table_columns import Columns, NoLabels, cell
from kerastrain.records.sources.table_paths import ImageFinder
from kerastrain.records.sources.table_text import NoImagesNamed, readings, table_text

SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson")
_LIST_SUFFIXES = (".txt", ".lst", ".list", ".tab")
_NOT_LABELS = re.compile(
    "submission|licen[cs]e|readme|credit|attribution|prediction|exclude|duplicates", re.IGNORECASE
)


def recognises(tree: Tree) -> bool:
    if not tree.single:
        return bool(tree.images and candidates(tree))
    name, head = tree.names[0].lower(), head_of(tree.root / tree.names[0], 512)
    is_text = not re.search(rb"[\x00-\x08]", head) or head.startswith((b"\xff\xfe", b"\xfe\xff"))
    return not tree.images and (
        is_text or name.endswith((*SUFFIXES, *_LIST_SUFFIXES, ".xlsx", ".xls", ".ods"))
    )


def candidates(tree: Tree, suffixes: tuple[str, ...] = SUFFIXES + _LIST_SUFFIXES) -> list[str]:
    """Possible tables. Text files that lie among the images, one for each, are captions or boxes."""
    if tree.single:
        return tree.names
    names = [
        n
        for n in tree.others
        if n.lower().endswith(suffixes) and not _NOT_LABELS.search(posixpath.basename(n))
    ]
    per_folder = collections.Counter(
        posixpath.dirname(name) for name in names if not name.lower().endswith(SUFFIXES)
    )
    return [
        name for name in names if name.lower().endswith(SUFFIXES) or per_folder[posixpath.dirname(name)] <= 20
    ]


def is_likely_labels(name: str) -> bool:
    base = posixpath.basename(name).lower()
    return base.endswith(SUFFIXES) or bool(split_in(base)) or "label" in base


def read(tree: Tree, config: SourceConfig) -> Source:
    tables: dict[str, list[Item]] = {}
    items: list[Item] = []
    used: list[Path] = []
    source = Source("table", items, ())
    passed_over: list[InputError] = []
    finders: dict[Path, ImageFinder] = {}
    for name in candidates(tree):
        folder = (tree.root / name).parent
        finder = finders.setdefault(folder, _finder(tree, folder, config))
        try:
            columns = _columns(tree.root / name, finder, config, source)
        except InputError as error:
            message = f"{tree.shown if tree.single else name}: {error}"
            if not isinstance(error, NoImagesNamed | NoLabels):
                raise InputError(message) from error
            passed_over.append(type(error)(message))
            continue
        tables[name] = list(_items(tree, name, columns, finder))
    if not tables:
        raise (
            passed_over[0] if passed_over else NoImagesNamed(f"{tree.shown} holds no table. Check the path.")
        )
    _require_one_data_set(tree, list(tables))
    items += itertools.chain(*tables.values())
    _drop_decimal_points(items)
    _warn_of_two_labels(items, source)
    used += tree.paths(tables)
    source.total = len(items)
    source.paths = [*used, *(i.content for i in items if isinstance(i.content, Path))]
    _name_numbered_labels(items, used, source, config)
    if (
        not tree.single
        and (unlisted := len(tree.images) - sum(isinstance(i.content, Path) for i in items)) > 0
    ):
        source.warn(f"Passed over {unlisted:,} image(s) that {' and '.join(tables)} gives no label.")
    return source


def _finder(tree: Tree, folder: Path, config: SourceConfig) -> ImageFinder:
    if config.image_dir:
        return ImageFinder([config.image_dir.resolve()], config.image_dir.resolve(), None)
    if tree.single:  # annotations/train.csv beside images/, or paths as they were typed in the shell
        return ImageFinder([folder, folder.parent, folder.parent / "images", Path.cwd()], folder, None)
    return ImageFinder([folder, tree.root], tree.root, tree.root if tree.unpacked else None)


def _columns(path: Path, finder: ImageFinder, config: SourceConfig, source: Source) -> Columns:
    text = table_text(path, config.table_encoding, source.warn)
    return table_columns.find_columns(readings(text), finder, config)


def _items(tree: Tree, table: str, columns: Columns, finder: ImageFinder) -> Iterator[Item]:
    default_split = split_of_file(table)
    for row in columns.rows:
        written, label = cell(row, columns.path), columns.label(row)
        split_text = "" if columns.split is None else cell(row, columns.split)
        split = split_in(split_text) or default_split
        content = finder.find(written, split) if written else InputError("the row names no image")
        name = written.replace("\\", "/") or table
        if isinstance(content, Path) and content.is_relative_to(tree.root):
            name = content.relative_to(tree.root).as_posix()
        if columns.header and any(row.cells[len(columns.header) :]):
            content = InputError(
                "the row has more cells than the header; put quotation marks round the label"
            )
        elif "\n" in label:
            content = InputError("the label runs over several lines; look for a stray quotation mark")
        elif columns.split is not None and not split_in(split_text):
            content = InputError(
                f"the split {split_text!r} is not train, validation or test; see --split_column"
            )
        elif not label and split != "test" and isinstance(content, Path):
            content = InputError("the row has no label")
        if isinstance(content, InputError):
            content = InputError(f"{content} (line {row.line} of {table})")
        yield Item(name, content, label or None, split)


def _require_one_data_set(tree: Tree, names: list[str]) -> None:
    """Several tables belong together when each is a split, or each lies with its own images."""
    for one, other in itertools.combinations(names, 2):
        splits = {split_of_file(one), split_of_file(other)}
        if posixpath.dirname(one) == posixpath.dirname(other) and (None in splits or len(splits) == 1):
            raise InputError(
                f"{tree.shown} holds two tables of labels, {one} and {other}. Give the one to use."
            )


def _drop_decimal_points(items: list[Item]) -> None:
    """pandas writes 3 as 3.0 in a column that has a gap. Grades such as 1.0 and 1.5 stay as they are."""
    labels = {str(item.label) for item in items if item.label is not None}
    if all(re.fullmatch(r"-?[0-9]+(\.0+)?", label) for label in labels):
        for index, item in enumerate(items):
            if "." in (label := str(item.label)):
                items[index] = replace(item, label=label.partition(".")[0])


def _warn_of_two_labels(items: list[Item], source: Source) -> None:
    first: dict[str, object] = {}
    torn = {item.name for item in items if first.setdefault(item.name, item.label) != item.label}
    if torn:
        source.warn(f"{len(torn):,} image(s) are listed with more than one label, such as {min(torn)}.")


def _name_numbered_labels(items: list[Item], used: list[Path], source: Source, config: SourceConfig) -> None:
    labels = {str(item.label) for item in items if item.label is not None}
    class_list = find_class_list(used[0].parent, ("classes.txt", "class_names.txt"))
    if class_list not in (None, *used) and all(re.fullmatch("0|[1-9][0-9]{0,8}", label) for label in labels):
        source.name_classes(class_list, config)
        items[:] = [item if item.label is None else replace(item, label=int(item.label)) for item in items]
