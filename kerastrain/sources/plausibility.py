"""Refuses classes that only store files, or that leave a file of labels unused."""

import re

from kerastrain.errors import InputError
from kerastrain.records.listing import head_of
from kerastrain.records.names import in_natural_order, split_of_file, words
from kerastrain.records.source import Undecided, some
from kerastrain.sources import folders
from kerastrain.sources.annotations import ONE_FOR_EACH
from kerastrain.sources.companions import label_keys
from kerastrain.sources.evidence import Evidence
from kerastrain.sources.folder_names import stores_files
from kerastrain.sources.levels import folder_of
from kerastrain.sources.table_files import DELIMITED

_BY_FILE_NAME = {"label_pattern": r"([^/]+?)[ ._(-]*[0-9]+\)?\.\w+$"}


class NoClasses(Undecided):
    """Neither the folders nor any table gives the images a class."""


def require_plausible(found: Evidence, classes: set[str], count: int) -> None:
    source, config = found.source, found.config
    if config.label_pattern and not classes:
        raise InputError(
            f"--label_pattern={config.label_pattern} matches no image's path, such as "
            f"{some(found.images, 1)}."
        )
    if found.by_folders and not config.takes_folders_as_they_are:
        labelled = {folder_of(image) for image in found.owners}
        source.warnings += found.layout.warnings
        source.warnings += [
            text for folder, text in found.layout.placeholders.items() if folder not in labelled
        ]
        _require_used_label_files(found)
        for doubt, about in found.layout.doubts.items():
            if any(folder_of(name) in about and name not in found.owners for name in found.images):
                raise doubt
        _require_class_folders(found, classes)
    if count >= 20 and len(classes) > 0.8 * count and config.task != "regression":
        source.warn(
            f"Nearly every image has a class of its own ({len(classes):,} classes for {count:,} images), "
            f"such as {min(classes)!r}. If those are not the classes, see --label_column, "
            "--label_pattern and --task."
        )


def _require_used_label_files(found: Evidence) -> None:
    """A split is not dropped as unlabelled while a file that we could not use sounds like its labels."""
    bare = {place.split for place in found.layout.places.values() if not place.label} - {None}
    bare -= {place.split for place in found.layout.places.values() if place.label}
    bare -= {found.layout.place(image).split for image in found.owners}
    for name in _signs_of_labels(found):
        if split_of_file(name) in bare:
            raise Undecided(
                f"{name} seems to label the {split_of_file(name)} images, but we find none of their "
                "names in it. Save it as a CSV of paths and labels.",
                ("leave those images out", found.without([])),
            )


def _signs_of_labels(found: Evidence) -> list[str]:
    """The unread files that are named like labels, except `labels.txt`, which usually lists the classes."""
    sounding = (name for name in found.unread() if re.search("label|annot|truth|target", name.lower()))
    return [name for name in sounding if not re.search(r"(^|/)labels\.txt$|\.labels$", name.lower())]


def _require_class_folders(found: Evidence, classes: set[str]) -> None:
    ignored = found.ignored
    unread, signs = found.unread(), _signs_of_labels(found)
    if all(stores_files(name, alone=True) or name.isdigit() for name in classes):
        signs += [*ignored["no label or split"], *ignored["masks of the images"]][:1]
    if len(classes) > 1:
        signs += ignored[ONE_FOR_EACH][:1]
    storage = all(stores_files(name, alone=len(classes) == 1) for name in classes)
    if len(classes) > 1:
        storage = storage and (
            bool(signs) or all(re.search("im(a?ge?)|data", name.lower()) for name in classes)
        )
    if classes and not storage and not (len(classes) == 1 and signs):
        return
    message = folders.no_classes(found.tree)
    if classes:
        message = (
            f"{found.tree.shown} has no class folders: {some(in_natural_order(classes))} seem(s) only to "
            "store the images. Put each class in a folder of its own, or add a table of paths and labels."
        )
    remarks = [*found.layout.warnings, *found.layout.placeholders.values()]
    if remarks:
        message += f" {remarks[0]}"
    for reason in (ONE_FOR_EACH, "masks of the images", "no label or split"):
        message += f" Found no class in {some(ignored[reason], 1)} ({reason})." if ignored[reason] else ""
    if unread := [
        name for name in unread if name in signs or name.lower().endswith((*DELIMITED, ".json", ".xlsx"))
    ]:
        message += (
            f" No image here is named in {some(unread)}, and labels are never matched by their order. Add "
            "the images' names, or give --image_dir if the images lie elsewhere."
        )
    notes = [name for name in ignored[ONE_FOR_EACH] if name.lower().endswith(".json")]
    choices = label_keys(
        [head_of(path, 1 << 20) for path in found.tree.paths(notes[:: 1 + len(notes) // 50])]
    )
    if (classes or remarks) and not (len(classes) == 1 and signs):
        choices.append(("the folders, as they are, are the classes", folders.AS_THEY_ARE))
    pattern = re.compile(_BY_FILE_NAME["label_pattern"])
    prefixes = [match[1] for name in found.images if (match := pattern.search(name)) and words(match[1])]
    if 1 < len(set(prefixes)) <= len(prefixes) / 2:
        choices.insert(0, (f"classes from the file names: {some(sorted(set(prefixes)))}", {**_BY_FILE_NAME}))
    raise NoClasses(message, *choices)
