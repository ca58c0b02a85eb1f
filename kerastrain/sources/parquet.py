"""Parquet with the image files inside, as Hugging Face ships it. Its other columns are read as a table."""

import collections
import contextlib
import itertools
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
from kerastrain.sources.classes import LabelledSource, find_class_list
from kerastrain.sources.columns import choose_roles
from kerastrain.sources.nested import as_text
from kerastrain.sources.record_files import missing_shards
from kerastrain.sources.table import Table, tidy_column
from kerastrain.sources.table_files import declared_classes
from kerastrain.sources.tree import Question, Tree, chosen
from kerastrain.text import some

_BATCH_ROWS = 16


def parquet_files(tree: Tree) -> list[str]:
    """The Parquet files that have a column of images. One with only paths is a table."""
    names = [name for name in tree.others if tree.single or name.lower().endswith((".parquet", ".pq"))]
    return [name for name in in_natural_order(names) if _holds_images(tree.root / name)]


def read_parquet(tree: Tree, config: SourceConfig) -> LabelledSource:
    names = [name for name in parquet_files(tree) if chosen(name, config.tables)]
    if not names:
        raise InputError(
            f"{tree.shown} holds no Parquet file with images. Check the path, --format and --tables."
        )
    if not config.tables:
        _require_one_subset(tree, names)
    source = LabelledSource("parquet", (), tree.paths(names))
    config = replace(config, label_column=config.label_column or config.label_key)
    image_key, config = config.image_key or config.path_column, replace(config, path_column=None)
    tables, shards = _tables(tree, names, image_key, config)
    declared = {title for table in tables for title in table.classes if title in table.header}
    if len(declared) == 1 and not config.label_column:
        config = replace(config, label_column=min(declared))
    all_roles = choose_roles(tables, config, (), source.warn)
    if not (labelled := [roles for roles in all_roles if roles.labels]):
        raise InputError(
            f"{tree.shown} has images but no column of labels. Give the folder with the training split."
        )
    first = labelled[0]
    source.class_names = first.table.classes.get(first.table.title(first.labels[0]), ())
    source.name_classes(None if source.class_names else find_class_list(tree.root), config)
    said = dict(zip(labelled, labels.read_labels(labelled, config.task, (), source), strict=True))
    held_out = words.splits_of(names)
    splits = {name: "test" if held_out.get(name) == "test" else split_of_file(name) for name in names}
    if (
        (unnamed := [name for name in names if not splits[name]])
        and any(splits.values())
        and first.split is None
    ):
        source.warn(f"No split is named by {some(unnamed)}, which went into training. See --tables.")

    def rows(name: str) -> Iterator[tuple[labels.Said, str | InputError | None, str | None]]:
        table, span = shards[name]
        roles = next(roles for roles in all_roles if roles.table is table)
        for row in span:
            group = None if roles.group is None else table.columns[roles.group][row] or None
            yield said[roles][row] if roles in said else None, roles.split_of(row, splits[name]), group

    placed = (
        (label, split)
        for name in names
        for label, split, _ in rows(name)
        if not isinstance(split, InputError)
    )
    spelling = labels.final_labels(placed, source) | {"": None}

    def items() -> Iterator[Item]:
        for name in names:
            images = _images(tree.root / name, name, shards[name][0])
            for (shown, content), (label, split, group) in zip(images, rows(name), strict=True):
                if isinstance(label, InputError) or isinstance(split, InputError):
                    yield Item(shown, label if isinstance(label, InputError) else InputError(str(split)))
                else:
                    yield Item(
                        shown,
                        content,
                        spelling.get(label, label) if isinstance(label, str) else label,
                        split,
                        group,
                    )

    source.total = sum(map(len, tables))
    source.items = itertools.chain(() if tree.single or config.tables else missing_shards(names), items())
    source.note("Labels", f"column {first.table.flag_value(first.labels)} of {some(names)}")
    source.note(
        "Splits", "the files' names" if first.split is None else f"column {first.table.title(first.split)}"
    )
    if first.group is not None:
        source.note("Groups", f"column {first.table.title(first.group)}; --group_column=none turns that off")
    return source


@contextlib.contextmanager
def _parquet(path: Path) -> Iterator[Any]:
    import pyarrow.parquet

    try:
        # With a buffer, pyarrow reads a page at a time and not a whole row group.
        with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            yield file
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(
            f"{path.name} is damaged or cut short ({error}). Download or copy it again."
        ) from error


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
    kinds = {field.name: str(field.type) for field in schema}
    return [
        t
        for t, kind in kinds.items()
        if kind.endswith("binary") or (kind.startswith("struct") and "bytes: " in kind)
    ]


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


def _tables(
    tree: Tree, names: list[str], image_key: str | None, config: SourceConfig
) -> tuple[list[Table], dict[str, tuple[Table, range]]]:
    """Returns one table for the files that have the same columns, and each file's table and rows."""
    tables: dict[tuple[str, ...], Table] = {}
    shards = {}
    for name in names:
        with _parquet(tree.root / name) as file:
            schema, count = file.schema_arrow, file.metadata.num_rows
            pictures, classes = _image_columns(schema), declared_classes(schema)
            image = image_key or next((title for title in pictures if title in ("image", "img")), pictures[0])
            empty = Table(name, schema.names, [], [[] for _ in schema.names], None, classes)
            if not (found := empty.named(image)):
                hint = suggest(image, schema.names)
                raise InputError(f"{name} has no column {image}, but {', '.join(schema.names)}.{hint}")
            table = tables.setdefault(tuple(schema.names), replace(empty, path=found[0]))
            if table.classes != classes:
                raise InputError(
                    f"{name} lists other classes than the files before it. Convert each by itself."
                )
            for number, field in enumerate(schema):
                # A list may be long, as an embedding is.
                wanted = number in table.named(config.label_column) or config.task == "multi_label"
                listed = (
                    wanted
                    or field.name in classes
                    or words.is_named(field.name, words.TAGS_TITLE)
                    or table.is_titled(number, words.LABEL_TITLE)
                )
                if (
                    field.name in pictures
                    or field.type.num_fields > listed
                    or str(field.type).startswith("struct")
                ):
                    table.columns[number] += [""] * count
                else:
                    table.columns[number] += tidy_column(
                        map(as_text, file.read([field.name], use_threads=False)[0].to_pylist())
                    )
            shards[name] = table, range(len(table), len(table) + count)
            table.lines = range(1, len(table) + count + 1)
    return list(tables.values()), shards


def _images(path: Path, name: str, table: Table) -> Iterator[tuple[str, bytes | InputError]]:
    with _parquet(path) as file:
        batches = file.iter_batches(_BATCH_ROWS, columns=[table.title(table.path or 0)], use_threads=False)
        for index, image in enumerate(image for batch in batches for image in batch[0].to_pylist()):
            content, shown = (
                (image.get("bytes"), image.get("path")) if isinstance(image, dict) else (image, None)
            )
            yield (
                shown or f"{name}#{index}",
                content
                if isinstance(content, bytes)
                else InputError(f"row {index + 1} of {name} holds no image"),
            )
