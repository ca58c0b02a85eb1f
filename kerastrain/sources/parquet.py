"""Parquet with the image files inside, as Hugging Face ships it. Its other columns are read as a table."""

import collections
import contextlib
import itertools
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from kerastrain.config.data import SourceConfig
from kerastrain.errors import InputError, suggest
from kerastrain.records.listing import head_of
from kerastrain.records.names import in_natural_order, split_in, split_of_file
from kerastrain.records.source import Item
from kerastrain.sources import labels, words
from kerastrain.sources.classes import LabelledSource, class_lists
from kerastrain.sources.columns import Roles, choose_roles
from kerastrain.sources.nested import as_text
from kerastrain.sources.record_files import missing_shards
from kerastrain.sources.table import Table, tidy_column
from kerastrain.sources.table_files import declared_classes
from kerastrain.sources.tree import Question, Tree
from kerastrain.text import some

_BATCH_ROWS = 16


def parquet_files(tree: Tree) -> list[str]:
    """The Parquet files that have a column of images. One with only paths is a table."""
    names = [name for name in tree.others if tree.single or name.lower().endswith((".parquet", ".pq"))]
    return [name for name in in_natural_order(names) if _holds_images(tree.root / name)]


def read(tree: Tree, names: list[str], config: SourceConfig) -> LabelledSource:
    if not config.tables:
        _require_one_subset(tree, names)
    source = LabelledSource("parquet", (), tree.paths(names))
    config = replace(config, label_column=config.label_column or config.label_key)
    shards = _shards(tree, names, config)
    all_roles = list(dict.fromkeys(roles for roles, _ in shards.values()))
    declared = {title for roles in all_roles for title in roles.table.classes if title in roles.table.header}
    label_column = config.label_column or (min(declared) if len(declared) == 1 else None)
    choose_roles(all_roles, replace(config, label_column=label_column, path_column=None), (), source.warn)
    if not (labelled := [roles for roles in all_roles if roles.labels]):
        raise InputError(f"{tree.shown} has no column of labels. Give the folder with the training split.")
    first, table = labelled[0], labelled[0].table
    source.class_names = table.classes.get(table.title(first.labels[0]), ())
    source.name_classes(class_lists(tree, names[0]), config)
    said = dict(zip(labelled, labels.read_labels(labelled, config.label_kind, (), source), strict=True))
    held_out = words.splits_of(names)
    splits = {name: "test" if held_out.get(name) == "test" else split_of_file(name) for name in names}
    unnamed = [name for name in names if not splits[name]]
    if 0 < len(unnamed) < len(names) and first.split is None:
        source.warn(f"No split is named by {some(unnamed)}, which went into training. See --tables.")

    def rows() -> Iterator[tuple[labels.Said, str | None, str | None]]:
        for name, (roles, span) in shards.items():
            for row in span:
                label, split = said[roles][row] if roles in said else None, roles.split_of(row, splits[name])
                yield (
                    (split, None, None)
                    if isinstance(split, InputError)
                    else (label, split, roles.group_of(row))
                )

    def items() -> Iterator[Item]:
        spelling = labels.final_labels((row[:2] for row in rows()), source) | {"": None}
        images = (x for name, (roles, _) in shards.items() for x in _images(tree.root, name, roles.table))
        for (name, content), (label, split, group) in zip(images, rows(), strict=True):
            if isinstance(label, InputError):
                yield Item(name, label)
            else:
                yield Item(name, content, spelling.get(label, label), split, group)

    source.total = sum(len(span) for _, span in shards.values())
    source.items = itertools.chain(() if tree.single or config.tables else missing_shards(names), items())
    source.note("Labels", f"column {table.flag_value(first.labels)} of {some(names)}")
    source.note("Splits", "the files' names" if first.split is None else f"column {table.title(first.split)}")
    if first.group is not None:
        source.note("Groups", f"column {table.title(first.group)}; --group_column=none turns that off")
    return source


@contextlib.contextmanager
def _parquet(path: Path) -> Iterator[Any]:
    import pyarrow.parquet

    try:
        # With a buffer, pyarrow reads a page at a time and not a whole row group.
        with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            yield file
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{path.name} is damaged or cut short ({error}). Copy it again.") from error


def _holds_images(path: Path) -> bool:
    if head_of(path, 4) != b"PAR1":
        return False
    with _parquet(path) as file:
        if not (columns := _image_columns(file.schema_arrow)):
            return False
        rows = next(file.iter_batches(1, columns=columns[:1], use_threads=False), None)
        value = rows[0][0].as_py() if rows else None
        return not (isinstance(value, dict) and value["bytes"] is None)


def _image_columns(schema: Any) -> list[str]:
    return [field.name for field in schema if re.search("binary$|^struct.*bytes: ", str(field.type))]


def _require_one_subset(tree: Tree, names: list[str]) -> None:
    """Asks which to take where a Hub data set has several variants: folders with the same splits."""
    subsets = collections.defaultdict(set)
    for name in names:
        folder = "/".join(itertools.takewhile(lambda part: not split_in(part), name.split("/")[:-1]))
        subsets[split_of_file(name)].add(folder)
    if rivals := next((sorted(found) for split, found in subsets.items() if split and len(found) > 1), None):
        raise Question(
            f"{tree.shown} holds several subsets: {some(rivals)}. Choose with --tables.",
            *({"tables": (f"{folder}/*",)} for folder in rivals if folder),
            {"tables": ("*",)},
        )


def _shards(tree: Tree, names: list[str], config: SourceConfig) -> dict[str, tuple[Roles, range]]:
    """Makes one table of the files that have the same columns. Gives each file its table and rows."""
    alike: dict[tuple[str, ...], Roles] = {}
    shards = {}
    for name in names:
        with _parquet(tree.root / name) as file:
            schema, count = file.schema_arrow, file.metadata.num_rows
            roles = alike.setdefault(tuple(schema.names), Roles(_empty_table(name, schema, config)))
            table = roles.table
            if table.classes != declared_classes(schema):
                raise InputError(f"{name} lists other classes than {table.name}. Convert each by itself.")
            for column, field in enumerate(schema):
                is_plain = not (field.type.num_fields or field.name in _image_columns(schema))
                if is_plain or ("list" in str(field.type) and _may_list_tags(table, column, config)):
                    values = file.read([field.name], use_threads=False)[0].to_pylist()
                    table.columns[column] += tidy_column(map(as_text, values))
                else:
                    table.columns[column] += [""] * count
            shards[name] = roles, range(len(table), len(table) + count)
            table.lines = range(1, len(table) + count + 1)
    return shards


def _empty_table(name: str, schema: Any, config: SourceConfig) -> Table:
    table = Table(name, schema.names, [], [[] for _ in schema.names], None, declared_classes(schema))
    usual = min(_image_columns(schema), key=lambda title: title not in ("image", "img"))
    if not (found := table.named(title := config.image_key or config.path_column or usual)):
        raise InputError(
            f"{name} has no column {title}, but {some(schema.names, 12)}.{suggest(title, schema.names)}"
        )
    return replace(table, path=found[0])


def _may_list_tags(table: Table, column: int, config: SourceConfig) -> bool:
    """Other lists are not read, since they may be as long as an embedding."""
    wanted = column in table.named(config.label_column) or config.task == "multi_label"
    titled = table.is_titled(column, words.TAGS_TITLE) or table.is_titled(column, words.LABEL_TITLE)
    return wanted or titled or table.title(column) in table.classes


def _images(root: Path, name: str, table: Table) -> Iterator[tuple[str, bytes | InputError]]:
    with _parquet(root / name) as file:
        batches = file.iter_batches(_BATCH_ROWS, columns=[table.title(table.path or 0)], use_threads=False)
        for index, cell in enumerate(cell for batch in batches for cell in batch[0].to_pylist()):
            image = cell if isinstance(cell, dict) else {"bytes": cell}
            if not isinstance(content := image.get("bytes"), bytes):
                content = InputError(f"row {index + 1} of {name} holds no image")
            yield image.get("path") or f"{name}#{index}", content
