"""Tells a source's format from its content, and opens it."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from kerastrain.config.data import SourceConfig
from kerastrain.errors import InputError
from kerastrain.records.sources import archive, arrays, cifar, folders, idx, record_files, table
from kerastrain.records.sources.source import Source, Tree
from kerastrain.records.sources.table_columns import NoLabels
from kerastrain.records.sources.table_text import NoImagesNamed


class Reader(NamedTuple):
    formats: tuple[str, ...]  # its values of --format
    recognises: Callable[[Tree], object]
    read: Callable[[Tree, SourceConfig], Source]


# In the order of detection: those with a sure signature first.
READERS = (
    Reader(("tfrecord",), record_files.tfrecord_files, record_files.read_tfrecord),
    Reader(("idx",), idx.idx_files, idx.read),
    Reader(("npz",), arrays.npz_files, arrays.read_npz),
    Reader(("ofrecord",), record_files.ofrecord_files, record_files.read_ofrecord),
    Reader(("cifar10", "cifar100"), cifar.cifar_files, cifar.read),
    Reader(("table",), table.recognises, table.read),
    Reader(("folders", "classes"), folders.recognises, folders.read),
)


def open_source(tree: Tree, config: SourceConfig) -> Source:
    if config.format != "auto":
        return next(reader for reader in READERS if config.format in reader.formats).read(tree, config)
    if config.image_dir or config.path_column or config.label_column or config.split_column:
        return table.read(tree, config)
    if places := _class_folders(tree):
        return _folders_or_table(tree, config, places)
    for reader in READERS:
        if reader.recognises(tree):
            try:
                return reader.read(tree, config)
            except (NoImagesNamed, NoLabels):
                if tree.single or table.candidates(tree, table.SUFFIXES):
                    raise
    if tree.single:
        found = "It is in no format that we read."
    elif packed := [name for name in tree.others[:100] if archive.is_archive(tree.root / name)]:
        found = f"Give the archive {packed[0]} itself, or unpack it."
    else:
        found = f"It holds {len(tree.names):,} other file(s)."
    raise InputError(
        f"Found no labelled images in {tree.shown}. {found} Sources are: class folders, a table of paths and "
        "labels, IDX, CIFAR binary, .npz, TFRecord and OFRecord, also in a zip or tar."
    )


def _class_folders(tree: Tree) -> dict[folders.Folder, folders.Place]:
    """The layout, if it has several classes. Then a stray .npz or log among the photos is not the source."""
    try:
        places = folders.layout(tree)
    except InputError:
        return {}
    return places if len({label for label, _ in places.values()} - {None}) > 1 else {}


def _folders_or_table(
    tree: Tree, config: SourceConfig, places: dict[folders.Folder, folders.Place]
) -> Source:
    """Folders beside a table may be classes, or only batches, days or patients."""
    by_folders = folders.read(tree, config)
    lists = [name for name in table.candidates(tree) if table.is_likely_labels(name)]
    try:
        by_table = table.read(replace(tree, names=[*tree.images, *lists]), config) if lists else None
    except InputError:  # Not a table of labels, or not clearly one; the folders' warning names it.
        by_table = None
    if by_table is None:
        return by_folders
    rows = [
        item
        for item in by_table.items
        if isinstance(item.content, Path) and item.content.is_relative_to(tree.root)
    ]
    pairs = {(places.get(folders.folder_of(item.name), (None,))[0], item.label) for item in rows}
    if len(rows) < len(tree.images) / 2:
        return by_folders
    if len({label for _, label in pairs}) == len(rows):  # captions or sizes: no two alike
        return by_folders
    if not len(pairs) == len(dict(pairs)) == len({label for _, label in pairs}):
        raise InputError(
            f"{tree.shown} has image folders and {' and '.join(lists)}, which labels them otherwise. "
            "Choose with --format=table or --format=folders."
        )
    table_splits = any(item.split for item in rows) and not any(split for _, split in places.values())
    return by_table if table_splits else by_folders
