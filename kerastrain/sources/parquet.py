"""Parquet with the image files inside, as Hugging Face ships it. It is streamed."""

import collections
import contextlib
import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kerastrain.config.data import SourceConfig
from kerastrain.errors import InputError, suggest
from kerastrain.records.listing import head_of
from kerastrain.records.names import HELD_OUT, canonical, in_natural_order, split_in, split_of_file
from kerastrain.records.source import (
    Item,
    Source,
    Tree,
    Undecided,
    as_cell,
    as_label,
    find_class_list,
    some,
)
from kerastrain.sources.annotations import chosen
from kerastrain.sources.columns import (
    GROUP_NAMES,
    LABEL_NAMES,
    LIKELY_LABEL_NAMES,
    is_named,
)
from kerastrain.sources.record_files import missing_shards

_BATCH_ROWS = 16


def parquet_files(tree: Tree) -> list[str]:
    """The Parquet files that have a column of images. One with only paths is a table."""
    names = [
        n
        for n in tree.others
        if (tree.single or n.lower().endswith((".parquet", ".pq"))) and head_of(tree.root / n, 4) == b"PAR1"
    ]
    return [name for name in in_natural_order(names) if _holds_images(tree.root / name)]


def read_parquet(tree: Tree, config: SourceConfig) -> Source:
    names = [name for name in parquet_files(tree) if chosen(name, config)]
    if not names:
        raise InputError(
            f"{tree.shown} holds no Parquet file with images. Check the path, --format and --tables."
        )
    if not config.tables:
        _require_one_subset(tree, names)
    source, columns, total = Source("parquet", (), tree.paths(names)), {}, 0
    for name in names:
        with _parquet(tree.root / name) as file:
            columns[name] = _choose_columns(name, file.schema_arrow, config, source)
            total += file.metadata.num_rows
    first = next((roles for roles in columns.values() if "label" in roles), None)
    if first is None:
        raise InputError(
            f"{tree.shown} has images but no column of labels. Give the folder with the training split."
        )
    unnamed = [name for name in names if not _split_of_shard(name)]
    if 0 < len(unnamed) < len(names) and "split" not in first:
        source.warn(f"No split is named by {some(unnamed)}, which went into training. See --tables.")
    source.total = total
    source.items = (
        item for name in names for item in _parquet_items(tree.root / name, name, columns[name], config.task)
    )
    if not (tree.single or config.tables):
        source.items = itertools.chain(missing_shards(names), source.items)
    source.note("Labels", f"column {first['label']} of {some(names)}")
    source.note("Splits", f"column {first['split']}" if "split" in first else "the files' names")
    return source if source.class_names else source.name_classes(find_class_list(tree.root), config)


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
    with _parquet(path) as file:
        if not (columns := _image_columns(file.schema_arrow)):
            return False
        rows = next(file.iter_batches(1, columns=columns[:1], use_threads=False), None)
        value = rows[0][0].as_py() if rows else None
        return not (isinstance(value, dict) and value["bytes"] is None)


def _image_columns(schema: Any) -> list[str]:
    return [
        field.name
        for field in schema
        if str(field.type).endswith("binary")
        or ("bytes: " in str(field.type) and str(field.type).startswith("struct"))
    ]


def _require_one_subset(tree: Tree, names: list[str]) -> None:
    """Asks which to take where a Hub data set has several variants: folders with the same splits."""
    subsets = collections.defaultdict(set)
    for name in names:
        folder = "/".join(itertools.takewhile(lambda part: not split_in(part), name.split("/")[:-1]))
        subsets[split_of_file(name)].add(folder)
    if rivals := next((sorted(found) for split, found in subsets.items() if split and len(found) > 1), None):
        raise Undecided(
            f"{tree.shown} holds several subsets: {some(rivals)}. Choose with --tables.",
            *((f"the subset {folder}", {"tables": (f"{folder}/*",)}) for folder in rivals if folder),
            ("all of them together", {"tables": ("*",)}),
        )


def _choose_columns(name: str, schema: Any, config: SourceConfig, source: Source) -> dict[str, str]:
    """The column for each role. Takes the class names from the Hub's description of the label."""
    given = {
        "image": config.image_key or config.path_column,
        "label": config.label_column or config.label_key,
        "split": None if config.split_column == "none" else config.split_column,
        "group": config.group_column,
    }
    may_lack_labels = split_of_file(name) == "test"
    roles = {}
    for role, title in given.items():
        if title and title.isdecimal() and title not in schema.names and 0 < int(title) <= len(schema.names):
            title = schema.names[int(title) - 1]
        if title in schema.names:
            roles[role] = str(title)
        elif title and not (role == "label" and may_lack_labels):
            raise InputError(
                f"{name} has no column {title}, but {', '.join(schema.names)}.{suggest(title, schema.names)}"
            )
    pictures = _image_columns(schema)
    roles.setdefault("image", next((title for title in pictures if title in ("image", "img")), pictures[0]))
    if "split" in schema.names and not config.split_column:
        roles["split"] = "split"
    declared = _class_labels(schema)
    others = [
        f.name
        for f in schema
        if f.name not in (*pictures, *roles.values())
        and f.type.num_fields <= (config.task == "multi_label" or is_named(f.name, LABEL_NAMES))
    ]
    if not given["label"]:
        named = [title for title in others if is_named(title, LABEL_NAMES)]
        likely = [title for title in others if is_named(title, LIKELY_LABEL_NAMES)]
        found = [title for title in named if title in declared] or list(declared) or named[:1] or likely
        if not found and not may_lack_labels:
            found = others
        if len(found) > 1:
            raise Undecided(
                f"{name}: the label could be in column {', '.join(found)}. Choose with --label_column.",
                *((f"the classes in {title}", {"label_column": title}) for title in found[:4]),
            )
        if found:
            roles["label"] = found[0]
    if "label" in roles and schema.field(roles["label"]).type.num_fields and config.task == "auto":
        raise Undecided(
            f"{name}: the column {roles['label']} holds a list for each image, and not one class.",
            ("they are tags", {"task": "multi_label"}),
        )
    if classes := declared.get(roles.get("label", "")):
        if source.class_names not in ((), classes):
            raise InputError(f"{name} lists other classes than the files before it. Convert each by itself.")
        source.class_names = classes
    group = next(
        (title for title in others if title != roles.get("label") and is_named(title, GROUP_NAMES)), None
    )
    if group and not config.group_column and not source.warnings:
        source.warn(
            f"The column {group} of {name} looks like a group. To keep each in one split, pass "
            f"--group_column={group}."
        )
    return roles


def _class_labels(schema: Any) -> dict[str, tuple[str, ...]]:
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {
            title: tuple(canonical(str(name)) for name in inner["names"])
            for title, feature in features.items()
            # A list of tags wraps its ClassLabel in one of two ways.
            if (inner := feature[0] if isinstance(feature, list) else feature.get("feature", feature))
            and inner.get("_type") == "ClassLabel"
            and title in schema.names
        }
    except (TypeError, LookupError, ValueError, AttributeError):
        return {}


def _split_of_shard(name: str) -> str | None:
    return split_of_file(name) or ("test" if HELD_OUT.search(name) else None)


def _parquet_items(path: Path, name: str, roles: dict[str, str], task: str) -> Iterator[Item]:
    with _parquet(path) as file:
        batches = file.iter_batches(_BATCH_ROWS, columns=list(set(roles.values())), use_threads=False)
        for index, row in enumerate(row for batch in batches for row in batch.to_pylist()):
            image, label, stated, group = (
                row.get(roles.get(role)) for role in ("image", "label", "split", "group")
            )
            content, shown = (
                (image.get("bytes"), image.get("path")) if isinstance(image, dict) else (image, None)
            )
            split = _split_of_shard(name) if stated is None else split_in(str(stated))
            if not isinstance(content, bytes):
                content = InputError(f"row {index + 1} of {name} holds no image")
            elif stated is not None and not split:
                content = InputError(
                    f"the split {stated!r} is not train, validation or test; see --split_column"
                )
            elif task in ("multi_label", "regression") and isinstance(label, list | float | int):
                label = None if label != label else as_cell(label if isinstance(label, list) else [label])
            elif isinstance(label, list | dict) or (isinstance(label, float) and label % 1 > 0):
                content = InputError(f"the label {label} is not one class; see --label_column and --task")
            yield Item(
                shown or f"{name}#{index}",
                content,
                as_label(label),
                split,
                None if group is None else str(group),
            )
