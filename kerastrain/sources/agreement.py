"""Checks that folders and tables mean the same classes and splits, and asks where they do not."""

import collections
import posixpath
import re
from pathlib import Path

from kerastrain.errors import InputError
from kerastrain.records.source import Undecided, read_class_list
from kerastrain.sources import folders
from kerastrain.sources.evidence import Evidence, Listing
from kerastrain.sources.finder import SeveralMatches
from kerastrain.sources.folder_names import (
    are_ids,
    means_no_label,
    plain_spelling,
    stores_files,
)
from kerastrain.sources.levels import folder_of
from kerastrain.sources.table import Table
from kerastrain.sources.table_files import DELIMITED, LISTS


def folders_give_classes(found: Evidence) -> bool:
    """Whether the folders name the classes. If so, the tables' labels are respelt as those names."""
    config, classes = found.config, found.layout.labels()
    if config.label_pattern or not found.labelled:
        return not config.label_pattern
    if len(classes) < 2 or config.task not in ("auto", "single_label"):
        return False
    # Tables with the same column share a vocabulary, as GTSRB's one for each folder do.
    pairs: dict[tuple[str, ...], set[tuple[str, str]]] = collections.defaultdict(set)
    for one in found.labelled:
        both = ((label, found.layout.place(image).label) for image, label in one.labels().items())
        pairs[_vocabulary(one.table)] |= {(label, folder) for label, folder in both if folder}
    covered = {folder for known in pairs.values() for _, folder in known}
    asked = config.image_dir or config.path_column or config.label_column
    if (asked and covered) or all(stores_files(name, alone=True) for name in covered or classes):
        return False
    for one in found.labelled:
        if not _same_classes(pairs[_vocabulary(one.table)], classes):
            if _outranks_folders(found, classes):
                found.source.warn(
                    f"The labels in {one.table.name} were taken, and the folders, such as {min(classes)}, "
                    "only to store the images. If they are the classes, pass --label_column=none."
                )
                return False
            label, folder = min(pairs[_vocabulary(one.table)], key=lambda pair: (pair[0] == pair[1], pair))
            raise Undecided(
                f"{found.tree.shown} has image folders and {one.table.name}, which labels them otherwise "
                f"({label!r} in the folder {folder}). Choose with --format=table or --format=folders.",
                ("the table's labels", {"format": "table"}),
                ("the folders' names, with any splits in the table", {"label_column": "none"}),
            )
    if _tables_stand_alone(found):
        return False
    for one in found.labelled:
        one.respell(_as_folder_names(found, one, dict(pairs[_vocabulary(one.table)]), classes))
    return True


def _outranks_folders(found: Evidence, classes: set[str]) -> bool:
    """Whether tables plainly label nearly every image, in folders that are numbered and named otherwise."""
    labels = {image: label for one in found.labelled for image, label in one.labels().items()}
    alike = sum(
        plain_spelling(label) == plain_spelling(found.layout.place(image).label or "")
        for image, label in labels.items()
    )
    return (
        are_ids(classes)
        and all(one.table.sure or one.table.key is not None for one in found.labelled)
        and 2 * alike < len(labels)
        and len(set(labels.values())) != len(classes)
        and classes <= {found.layout.place(image).label for image in labels}
    )


def require_one_file_for_each_row(found: Evidence) -> None:
    """Asks for the folder where most rows of a table of labels fit a different file in each of several."""
    for one in found.labelled if not found.config.image_dir else ():
        causes = (getattr(entry.item.content, "__cause__", None) for entry in one.entries)
        torn = [cause.matches for cause in causes if isinstance(cause, SeveralMatches)]
        if 2 * len(torn) > len(one.entries) and (one.table.sure or len(found.layout.labels()) < 2):
            depth = len(Path(posixpath.commonpath(torn[0])).parts) + 1
            homes = dict.fromkeys("/".join(folder_of(name)[:depth]) for name in torn[0][:4])
            ways = [(f"the images in {home}", {"image_dir": found.tree.root / home}) for home in homes]
            raise Undecided(
                f"The rows of {one.table.name} each fit several images that differ: one could be "
                f"{torn[0][0]} or {torn[0][1]}. Give fuller paths, or --image_dir.",
                *(() if found.tree.unpacked else ways),
                ("ignore that table", found.without([one])),
            )


def _tables_stand_alone(found: Evidence) -> bool:
    """Whether text tables give most images their labels and splits, so that the folders do not count."""
    plain = [
        o
        for o in found.labelled
        if o.table.name.lower().endswith(DELIMITED + LISTS) and not o.table.finder.ids
    ]
    entries = [entry for one in plain for entry in one.entries]
    return (
        plain == found.listings
        and any(entry.item.split == "train" for entry in entries)
        and 2 * len(entries) >= len(found.images)
        and not found.layout.has_splits
    )


def _as_folder_names(
    found: Evidence, one: Listing, seen: dict[str, str], classes: set[str]
) -> dict[str, str]:
    """Matches the labels of images outside the class folders: by example, spelling or a class list."""
    labels = set(one.labels().values())
    plain = {plain_spelling(name): name for name in classes}
    if labels - set(seen) and all(map(str.isdigit, labels)) and not any(map(str.isdigit, classes)):
        plain |= _numbered_classes(found, classes, first=int(max(map(int, labels)) == len(classes)))
    spelling = {}
    for label in labels:
        if name := seen.get(label) or (label if label in classes else plain.get(plain_spelling(label))):
            spelling[label] = name
    shifted = all(map(str.isdigit, labels)) and any(
        {plain_spelling(str(int(label) + step)) for label in labels} <= set(plain) for step in (1, -1)
    )
    unknown = {label for label in labels - set(spelling) if not means_no_label(label)}
    if unknown and (not spelling or shifted):
        raise Undecided(
            f"The labels in {one.table.name}, such as {min(unknown)!r}, are not the names of the class "
            f"folders, such as {min(classes)!r}. Spell them alike or, for numbers, add a classes.txt "
            "with the folders' names in that order.",
            ("leave out the images that it labels", found.without([one])),
        )
    return spelling


def _numbered_classes(found: Evidence, classes: set[str], first: int) -> dict[str, str]:
    for name in found.ignored["naming no image"]:
        if name.lower().endswith(LISTS) and (found.tree.root / name).stat().st_size < 1 << 20:
            try:
                listed, _ = read_class_list(found.tree.root / name, found.config, found.source.warn)
            except InputError:
                continue
            listed = tuple(line if line in classes else line.split()[0] for line in listed)
            if classes <= set(listed):
                found.ignored["naming no image"].remove(name)
                found.source.note("Class numbers", name)
                return {plain_spelling(str(number)): line for number, line in enumerate(listed, first)}
    return {}


def table_labels(found: Evidence) -> dict[str, Listing]:
    """The table that labels each image. Others may label it too, if they mean the same classes."""
    owners: dict[str, Listing] = {}
    known: dict[str, str] = {}
    for one in found.labelled:
        labels = one.labels()
        rivals = [image for image in labels if image in known and owners[image].family != one.family]
        pairs = {(labels[image], known[image]) for image in rivals}
        differing = [image for image in rivals if labels[image] != known[image]]
        if differing and _same_classes(pairs, set()) and set(labels.values()).isdisjoint(known.values()):
            one.respell(dict(pairs))
            labels = one.labels()
        elif differing:
            image = differing[0]
            raise _rivalry(
                found, owners[image], one, f"label {image} as {known[image]!r} and {labels[image]!r}"
            )
        elif (
            known
            and labels
            and not rivals
            and all(map(_is_number, labels.values())) != all(map(_is_number, known.values()))
        ):
            other = next(iter(owners.values()))
            if not all(map(means_no_label, labels.values())):
                raise _rivalry(found, other, one, "share no class: one has numbers and the other names")
        for image, label in labels.items():
            if image not in known:
                known[image], owners[image] = label, one
    return owners


def _rivalry(found: Evidence, first: Listing, second: Listing, difference: str) -> Undecided:
    def keeping(kept: Listing, dropped: Listing) -> tuple[str, dict[str, object]]:
        images = {entry.image for one in found.listings if one.family == kept.family for entry in one.entries}
        rivals = [
            one
            for one in found.listings
            if one.family != kept.family
            and bool(one.table.labels) == bool(dropped.table.labels)
            and any(entry.image in images for entry in one.entries)
        ]
        return f"as in {kept.table.name}", found.without([dropped, *rivals])

    return Undecided(
        f"{found.tree.shown} holds two tables, {first.table.name} and {second.table.name}, that "
        f"{difference}. Choose with --tables.",
        keeping(first, second),
        keeping(second, first),
    )


def table_splits(found: Evidence) -> dict[str, str]:
    """The split of each listed image. One that is listed for training too stays held out."""
    given: dict[str, set[str | None]] = collections.defaultdict(set)
    for one in found.listings:
        given[one.family] |= {entry.item.split for entry in one.entries} - {None}
    claims: dict[str, tuple[str, Listing]] = {}
    doubled = set()
    for one in found.listings:
        for image, item, _ in one.entries:
            if not item.split or not isinstance(item.content, Path):
                continue
            split, other = claims.setdefault(image, (item.split, one))
            if split != item.split:
                # A list called trainval holds the validation images too.
                joint = "trainval" in one.table.name + other.table.name and "test" not in (split, item.split)
                rivals = other.family != one.family and len(given[other.family]) > 1 < len(given[one.family])
                if rivals and not joint:
                    raise _rivalry(found, other, one, f"put {image} in {split} and in {item.split}")
                claims[image] = max(
                    claims[image],
                    (item.split, one),
                    key=lambda c: ("train", "test", "validation").index(c[0]),
                )
                if other.family == one.family and not joint:
                    doubled.add(image)
    splits = {}
    for image, (split, one) in claims.items():
        folder = found.layout.place(image).split
        held_out = split == "train" and folder in ("validation", "test")
        if held_out and len(given[one.family]) > 1 and found.by_folders:
            raise Undecided(
                f"{one.table.name} lists {image} for training, but its folder is for {folder}.",
                ("the folders' splits", folders.AS_THEY_ARE),
                ("the table's splits", {"format": "table"}),
                ("the table's splits", {"format": "table", **folders.INNERMOST}),
            )
        splits[image] = str(folder) if held_out and len(given[one.family]) == 1 else split
    if doubled:
        example = min(doubled)
        found.source.warn(
            f"{len(doubled):,} image(s) are listed for two splits and were kept in one, such as "
            f"{example} in {splits[example]}."
        )
    return splits


def _vocabulary(table: Table) -> tuple[str, ...]:
    return (posixpath.splitext(table.name)[1], *map(table.flag_value, table.labels[:1]))


def _is_number(label: str) -> bool:
    return bool(re.fullmatch(r"-?[\d.]+", label))


def _same_classes(pairs: set[tuple[str, str]], classes: set[str]) -> bool:
    """Whether labels and names match one to one, with no label that is the name of another class."""
    plain = {(plain_spelling(label) if _is_number(label) else label, name) for label, name in pairs}
    swapped = any(label != name and label in classes and not label.isdigit() for label, name in pairs)
    return not swapped and len(plain) == len(dict(plain)) == len({name for _, name in plain})
