"""Reads a source of image files: gives each the label and split that its folders and tables agree on."""

import posixpath
import re
from dataclasses import replace
from pathlib import Path

from kerastrain.config.data import SourceConfig
from kerastrain.errors import InputError
from kerastrain.records.names import canonical, split_in, split_of_file
from kerastrain.records.source import Item, Source, Tree, some
from kerastrain.sources import agreement, targets
from kerastrain.sources.account import explain
from kerastrain.sources.evidence import Evidence
from kerastrain.sources.folder_names import (
    means_no_label,
    says_unlabelled,
    stores_files,
)
from kerastrain.sources.levels import folder_of
from kerastrain.sources.plausibility import require_plausible
from kerastrain.sources.table import finish_labels


def read(tree: Tree, config: SourceConfig) -> Source:
    found = Evidence(tree, config)
    agreement.require_one_file_for_each_row(found)
    found.by_folders = agreement.folders_give_classes(found)
    if found.labelled and not found.by_folders:
        _choose_task(found)
    found.owners = agreement.table_labels(found)
    found.splits = agreement.table_splits(found)
    if found.by_folders and not found.listings:
        _from_folders_alone(found)
    else:
        _assemble(found)
    explain(found)
    return found.source


def _from_folders_alone(found: Evidence) -> None:
    """Labels the images by their folders when no table lists them. The items are made lazily."""
    source, tree = found.source, found.tree
    require_plausible(found, found.layout.labels(), len(found.images))
    by_name = not found.layout.has_splits and _named_for_splits(found, found.images)
    places = ((name, found.layout.place(name)) for name in found.images)
    source.items = (
        Item(name, tree.root / name, place.label, _split_of_image(name) if by_name else place.split)
        for name, place in places
    )
    source.paths, source.total = tree.paths([*found.images, *tree.others]), len(found.images)


def _choose_task(found: Evidence) -> None:
    entries = [entry for one in found.labelled for entry in one.entries]
    targets.choose_task([one.table for one in found.labelled], entries, found.config.task, found.source)
    for one in found.labelled if found.source.task else ():
        one.entries = found.listing(one.table).entries


def _assemble(found: Evidence) -> None:
    source, tree = found.source, found.tree
    groups = {e.image: e.item.group for one in found.listings for e in one.entries if e.item.group}
    place = _by_folder if found.by_folders else _by_pattern if found.config.label_pattern else _by_table
    placed = _in_listed_splits(found, place(found))
    items = [
        replace(
            item,
            split=found.splits.get(image) or found.layout.place(image).split or item.split,
            group=groups.get(image),
        )
        for image, item in placed
    ]
    if not any(item.split for item in items) and not found.config.takes_folders_as_they_are:
        items = _with_splits_of_paths(found, [image for image, _ in placed], items)
    items = _without_placeholders(found, items) + _bad_rows(found)
    if source.task:
        items = targets.join_rows(items, source)
    else:
        require_plausible(found, {str(item.label) for item in items if item.label}, len(items))
    files = [tree.root / name for name in (tree.names if tree.single else tree.others)]
    source.items, source.total = items, len(items)
    source.paths = [*files, *(item.content for item in items if isinstance(item.content, Path))]
    if found.labelled and not found.by_folders:
        source.format = "table"
        finish_labels(items, [tree.root / one.table.name for one in found.labelled], source, found.config)


def _with_splits_of_paths(found: Evidence, images: list[str], items: list[Item]) -> list[Item]:
    """Takes splits from the paths, if they show a training split of several classes and another."""
    if _named_for_splits(found, images):
        return [
            replace(item, split=_split_of_image(image)) for image, item in zip(images, items, strict=True)
        ]
    paths = [posixpath.dirname(image) for image in images]
    start = len(posixpath.commonprefix([path + "/" for path in paths]).rpartition("/")[0])
    splits = {path: split_of_file(path[start:]) for path in set(paths)}
    placed = [replace(item, split=splits[path]) for path, item in zip(paths, items, strict=True)]
    classes = {item.label for item in placed if item.split == "train"}
    if len(classes) < 2 or not set(splits.values()) - {None, "train"}:
        return items
    found.path_splits = "the folders"
    return placed


def _named_for_splits(found: Evidence, images: list[str]) -> bool:
    """Whether every file is called like `train_7.jpg` or `test_3.jpg`, and these are not the classes."""
    splits = set(map(_split_of_image, images)) if all(map(_split_of_image, images)) else set()
    if (
        len(splits) < 2
        or "train" not in splits
        or found.config.label_pattern
        or found.config.takes_folders_as_they_are
    ):
        return False
    if any(map(split_in, found.layout.labels())):
        return False
    found.path_splits = "the images' names"
    return True


def _without_placeholders(found: Evidence, items: list[Item]) -> list[Item]:
    """Clears the labels that are no class: `unlabelled`, and an `unknown` or -1 that training lacks."""
    if found.config.takes_folders_as_they_are:
        return items
    training = {item.label for item in items if item.split in (None, "train")}
    labels = {label for item in items if isinstance(label := item.label, str)}
    dropped = {label for label in labels - training if training and means_no_label(label)}
    if found.config.format != "table" and not found.config.label_pattern:
        for label in filter(says_unlabelled, sorted(labels - dropped)):
            dropped.add(label)
            found.source.warn(
                f"The label {label!r} is taken for none. If it is a class, pass --format=table."
            )
    return [replace(item, label=None) if item.label in dropped else item for item in items]


def _by_folder(found: Evidence) -> list[tuple[str, Item]]:
    labels = {image: label for one in reversed(found.labelled) for image, label in one.labels().items()}
    return [
        (name, Item(name, found.tree.root / name, found.layout.place(name).label or labels.get(name)))
        for name in found.images
    ]


def _by_pattern(found: Evidence) -> list[tuple[str, Item]]:
    pattern = re.compile(str(found.config.label_pattern))
    items = {name: Item(name, found.tree.root / name) for name in found.images} or {
        e.image: e.item for one in found.listings for e in one.entries if isinstance(e.item.content, Path)
    }
    placed = []
    for image, item in items.items():
        match = pattern.search(canonical(item.name))
        label = match and ("_".join(filter(None, match.groups())) if pattern.groups else match[0])
        # The folder of loose test images is no class.
        loose = label and split_in(label) in ("validation", "test") and stores_files(label, alone=True)
        placed.append((image, replace(item, label=None if loose else label or None)))
    return placed


def _by_table(found: Evidence) -> list[tuple[str, Item]]:
    placed: list[tuple[str, Item]] = []
    for one in found.labelled:
        earlier = {(image, item.label) for image, item in placed}
        for image, item, where in one.entries:
            if (image, item.label) in earlier:
                continue
            if item.label is None and isinstance(item.content, Path):
                if image in found.owners:
                    continue
                if (
                    found.splits.get(image) or found.layout.place(image).split
                ) != "test" and not found.source.task:
                    item = replace(item, content=InputError(f"the row has no label ({where})"))
            placed.append((image, item))
    # Class folders that the tables leave alone still count, if the tables use those classes too.
    listed, classes = {image for image, _ in placed}, {item.label for _, item in placed}
    touched = set(map(folder_of, listed))
    if len(found.layout.labels("train")) == 1 and all(found.layout.place(i).split != "train" for i in listed):
        classes |= found.layout.labels("train")
    unlisted = []
    for name in (name for name in found.images if name not in listed):
        label = found.layout.place(name).label
        if label and label in classes and not found.source.task and folder_of(name) not in touched:
            placed.append((name, Item(name, found.tree.root / name, label)))
        else:
            unlisted.append(name)
    if unlisted and not found.config.image_dir:
        tables = some(one.table.name for one in found.labelled)
        found.source.warn(
            f"Passed over {len(unlisted):,} image(s) that {tables} gives no label, such as {unlisted[0]}."
        )
    return placed


def _in_listed_splits(found: Evidence, placed: list[tuple[str, Item]]) -> list[tuple[str, Item]]:
    """Where the training images are listed, one that is in no list and no split's folder is left out."""
    if "train" not in found.splits.values():
        return placed
    with_splits = [one for one in found.listings if any(entry.image in found.splits for entry in one.entries)]
    places = {posixpath.dirname(one.table.name) for one in with_splits}
    headers = [one.table.header for one in with_splits]
    # A like table of other images than those listed, such as extra.csv, adds to the training images.
    apart = {
        one
        for one in found.labelled
        if posixpath.dirname(one.table.name) not in places
        or (one.table.header in headers and found.splits.keys().isdisjoint(one.labels()))
    }
    for one in found.labelled:
        if one in apart and not any(i in found.splits or found.layout.place(i).split for i in one.labels()):
            found.source.warn(f"{one.table.name} names no split, so its images are taken for training.")
    kept: list[tuple[str, Item]] = []
    dropped: list[tuple[str, Item]] = []
    for image, item in placed:
        has_place = (
            image in found.splits or found.layout.place(image).split or found.owners.get(image) in apart
        )
        (kept if has_place or item.label is None or isinstance(item.content, InputError) else dropped).append(
            (image, item)
        )
    if dropped:
        found.source.warn(
            f"Left out {len(dropped):,} image(s) that are in none of the splits of "
            f"{some(one.table.name for one in with_splits)}, such as {dropped[0][0]}."
        )
    return kept


def _bad_rows(found: Evidence) -> list[Item]:
    """The rows that cannot be used, from tables that `_by_table` has not gone through."""
    bad = []
    for one in found.listings:
        rows = [entry.item for entry in one.entries if isinstance(entry.item.content, InputError)]
        if not rows or (one.table.labels and not found.by_folders):
            continue
        gives_labels = any(found.layout.place(image).label is None for image in one.labels())
        # A few deleted images do no harm, but a split that is mostly lost would be trained on.
        unclear = any("missing" not in str(item.content) for item in rows) or 2 * len(rows) > len(one.entries)
        absent_test = not found.by_folders and all(item.split == "test" for item in rows)
        if gives_labels or (
            unclear and not absent_test and (one.table.split is not None or any(i.split for i in rows))
        ):
            bad += rows
        else:
            found.source.warn(
                f"Passed over {len(rows):,} row(s), such as {rows[0].name}: {rows[0].content!s}."
            )
    return bad


def _split_of_image(name: str) -> str | None:
    return split_in(re.split(r"[\W_\d]", posixpath.basename(name))[0])
