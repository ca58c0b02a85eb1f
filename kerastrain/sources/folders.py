"""What the folders claim: one level holds the splits, one the classes, and the others only store files."""

import collections
import posixpath
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from kerastrain.config.data import SourceConfig
from kerastrain.records.names import canonical, split_in, words
from kerastrain.sources import words as known
from kerastrain.sources.tree import Flags, Question
from kerastrain.sources.words import is_bare_split, splits_of, stores_files
from kerastrain.text import some

Level = dict[str, tuple[str, ...]]  # for each folder that holds images, the rest of its path from here
AS_THEY_ARE: Flags = {"format": "folders"}
NO_SPLITS: Flags = {"format": "classes"}
INNERMOST: Flags = {"label_pattern": "([^/]+)/[^/]+$"}
_BOTH_LEVELS: Flags = {"label_pattern": "([^/]+)/([^/]+)/[^/]+$"}
_PLAINLY_HELD_OUT = ("test", "testing", "val", "validation")
_FEW = 0.1  # Up to this share of the images may lie around a data set, as a README's do.


class Place(NamedTuple):
    label: str | None = None
    split: str | None = None
    below: tuple[str, ...] = ()  # the folders between the class folder and the images


@dataclass
class Layout:
    """Each folder's place. The doubts and warnings count only where the classes are taken from here."""

    counts: collections.Counter[str]  # of the images in each folder
    places: dict[str, Place] = field(default_factory=dict)
    doubts: list[tuple[Question, Collection[str]]] = field(default_factory=list)  # with the folders in doubt
    warnings: list[str] = field(default_factory=list)

    def place(self, image: str) -> Place:
        return self.places.get(image.rpartition("/")[0], Place())

    def classes(self, *splits: str | None) -> set[str]:
        return {p.label for p in self.places.values() if p.label and (not splits or p.split in splits)}

    def class_folder(self, folder: str) -> str:
        parts = folder.split("/")
        return "/".join(parts[: len(parts) - len(self.places[folder].below)])

    def leaving_out(self, unwanted: str) -> Flags:
        """A --label_pattern for these classes, without the paths that start with the pattern `unwanted`."""
        depths = (self.class_folder(f).count("/") for f, place in self.places.items() if place.label)
        depth = max(collections.Counter(depths).items(), key=lambda entry: entry[1], default=(0, 0))[0]
        return {"label_pattern": f"^(?!{unwanted}){'[^/]+/' * depth}([^/]+)/"}


def read_folders(images: Iterable[str], shown: str, config: SourceConfig) -> Layout:
    layout = Layout(collections.Counter(name.rpartition("/")[0] for name in images))
    _Reader(layout, shown, config).read()
    return layout


def _children(level: Level) -> dict[str, Level]:
    children: dict[str, Level] = collections.defaultdict(dict)
    for folder, rest in level.items():
        if rest:
            children[rest[0]][folder] = rest[1:]
    return children


def _inner_names(level: Level) -> set[str]:
    """The names below this level that could be classes."""
    return {name for rest in level.values() for name in rest if not stores_files(name)}


def _either(folders: Iterable[str]) -> str:
    return "|".join(f"{re.escape(folder)}/" for folder in sorted(set(folders)))


class _Reader:
    """Fills a `Layout` from the outside in."""

    def __init__(self, layout: Layout, shown: str, config: SourceConfig) -> None:
        self._layout, self._places, self._shown = layout, layout.places, shown
        self._literal, self._with_splits = config.takes_folders_as_they_are, config.format != "classes"

    def read(self) -> None:
        self._places.update(dict.fromkeys(self._layout.counts, Place()))
        top = self._unwrapped({f: tuple(filter(None, f.split("/"))) for f in self._places}, ())
        children = _children(top)
        if splits := self._split_folders(children):
            self._read_splits(children, splits)
        else:
            self._read_classes(top, None)
            self._read_inner_splits()
        if not self._literal:
            self._check_placeholders()
            self._check_held_out_classes()
            self._check_level()

    def _ask(self, message: str, about: Collection[str], *answers: Flags) -> None:
        self._layout.doubts.append((Question(f"{self._shown}: {message}", *answers), about))

    def _share(self, part: Iterable[str], whole: Iterable[str]) -> float:
        return sum(self._layout.counts[f] for f in part) / sum(self._layout.counts[f] for f in whole)

    def _unwrapped(self, level: Level, classes: Collection[str], *, in_split: bool = False) -> Level:
        """Enters the folders that only wrap or store others. One of the `classes` is never entered."""
        while children := _children(level):
            if len(children) == 1:
                ((name, inner),) = children.items()
                inside = _children(inner)
                holds_splits = len(inside) > 1 and all(map(split_in, inside))
                is_split = self._with_splits and not in_split and is_bare_split(name) and not holds_splits
                is_class = () in inner.values() and len(inside) == 1
                if in_split and not (stores_files(name) or split_in(name)):
                    is_class = self._literal or name in classes or len(_inner_names(inner)) < 2
                if not inside or is_split or is_class:
                    break
                level = inner
                continue
            stores = [name for name, inner in children.items() if self._is_store(name, inner)]
            stored = {folder: rest for name in stores for folder, rest in children[name].items()}
            if self._literal or len(_inner_names(stored)) < 2 or self._share(stored, level) <= 0.5:
                break
            if self._share(stored, level) < 1 - _FEW:
                self._ask(
                    f"{some(stores)} may only store the class folders, or be a class beside "
                    f"{some([name for name in children if name not in stores])}.",
                    level,
                    {"label_pattern": f"(?:^|/)(?:{_either(stores)})([^/]+)/"},
                    AS_THEY_ARE,
                )
            level = stored
        return level

    def _is_store(self, name: str, inner: Level) -> bool:
        """`part_2` is one by its name, and any folder that holds split folders of classes by its content."""
        splits = {split_in(rest[0]) for rest in inner.values() if len(rest) > 1 and _inner_names({"": rest})}
        holds_set = {"train"} < splits - {None} and len({rest[1:2] for rest in inner.values()}) > 1
        return not split_in(name) and any(inner.values()) and (stores_files(name) or holds_set)

    def _split_folders(self, children: dict[str, Level]) -> dict[str, str]:
        """Which of these folders are splits. `valid` beside `expired` is a class: nothing shows otherwise."""
        splits = splits_of(children) if self._with_splits else {}
        if len(splits) < len(children):  # `seg_train` goes with `seg_test`, and `bullet train` with `bus`.
            stems = collections.Counter(map(known.without_split, splits))
            alone = [x for x in splits if split_in(x) and stems[known.without_split(x)] == 1]
            splits = {x: splits[x] for x in splits if is_bare_split(x) or x not in alone}
        others, kinds = children.keys() - splits.keys(), set(splits.values())
        with_classes = [name for name in splits if _inner_names(children[name])]
        if not others:
            several = len(kinds) > 1 and ("train" in kinds or bool(with_classes))
            return splits if several or all(map(is_bare_split, splits)) else {}
        if len(kinds) > 1 and ("train" in kinds or len(with_classes) > 1):
            return splits if with_classes or not self._literal else {}
        if any(len(_inner_names(children[name])) > 1 and is_bare_split(name) for name in splits):
            return splits
        held_out = [name for name in splits if name.lower() in _PLAINLY_HELD_OUT]
        if held_out and len(others) > 1:
            message = f"the folder {held_out[0]} may be a class, or hold images with no label."
            without = {"label_pattern": f"(?:^|/)({'|'.join(map(re.escape, sorted(others)))})/"}
            self._ask(message, children[held_out[0]], without, AS_THEY_ARE)
        return {}

    def _read_splits(self, children: dict[str, Level], splits: dict[str, str]) -> None:
        seen = {name for split in splits if len(inner := _children(children[split])) > 1 for name in inner}
        for name, split in splits.items():
            self._places.update(dict.fromkeys(children[name], Place(None, split)))
            self._read_classes(self._unwrapped(children[name], seen, in_split=True), split)
        classes = self._layout.classes()
        for name in sorted(children.keys() - splits.keys()):
            self._read_beside_splits(name, children[name], classes, splits)

    def _read_beside_splits(self, name: str, level: Level, classes: set[str], splits: dict[str, str]) -> None:
        """Such a folder has training images, a second copy of the set, or images with no label."""
        paths = {folder: [name, *rest] for folder, rest in level.items()}
        labels = {
            f: next((canonical(p) for p in path if canonical(p) in classes), None)
            for f, path in paths.items()
        }
        is_copy = all(rest and rest[0] in splits for rest in level.values())
        no_class = stores_files(name) or known.says_unlabelled(name)
        is_training = any(labels.values()) and "train" not in splits.values()
        if is_training:
            self._places.update({folder: Place(label, "train") for folder, label in labels.items() if label})
        elif any(labels.values()) and not is_copy:
            self._ask(
                f"{name} holds class folders, beside the split folders {some(sorted(splits))}. They may be "
                "more training images, or be left out.",
                level,
                INNERMOST,
                AS_THEY_ARE,
            )
        # `valid/` beside `expired/` may be two classes with the same subfolders.
        is_lone = len(splits) == 1 and min(splits).lower() not in _PLAINLY_HELD_OUT
        unclear = [folder for folder, label in labels.items() if not label or (is_training and is_lone)]
        if unclear and not no_class and not (classes and len(splits) > 1):
            self._ask(
                f"{min(splits)} looks like a split folder and {name} like a class. Give the {min(splits)} "
                f"folder itself, or move {name} away.",
                unclear,
                NO_SPLITS,
                AS_THEY_ARE,
                *((INNERMOST, _BOTH_LEVELS) if classes else ()),
            )

    def _read_classes(self, level: Level, split: str | None) -> None:
        names = _children(level)
        if len(names) == 1 and not self._literal and all(map(stores_files, names)):
            return
        for name, inner in names.items():
            self._places.update({f: Place(canonical(name) or name, split, rest) for f, rest in inner.items()})

    def _read_inner_splits(self) -> None:
        """Reads `cat/train`, and `cat/test` where the training images lie in `cat` itself."""
        below = {name for place in self._places.values() for name in place.below}
        splits = splits_of(below) if self._with_splits else {}
        kinds = set(splits.values())
        alone = all(is_bare_split(name) or stores_files(name) for name in below)
        if not (kinds - {"train"} and ("train" in kinds or alone)):
            return
        for folder, place in self._places.items():
            if name := next((name for name in place.below if name in splits), None):
                self._places[folder] = place._replace(split=splits[name])

    def _check_placeholders(self) -> None:
        """Clears the folders that hold unlabelled images, and asks about those that may."""
        layout = self._layout
        training = layout.classes("train", None)
        splits = collections.defaultdict(set)
        for place in self._places.values():
            splits[place.label].add(place.split)
        lone = {min(names) for split in ("validation", "test") if len(names := layout.classes(split)) == 1}
        unclear = []
        for label in sorted(layout.classes()):
            is_dummy = label in lone and label not in training and len(training) > 1
            unsorted = known.says_unlabelled(label)
            unknown = known.letters(label) == known.UNKNOWN
            if not (is_dummy or unsorted or (unknown and len(splits[label]) == 1)):
                continue
            folders = [folder for folder, place in self._places.items() if place.label == label]
            if label == known.NO_LABEL or (is_dummy and (unsorted or unknown or split_in(label))):
                self._places.update({folder: Place(None, self._places[folder].split) for folder in folders})
                layout.warnings.append(
                    f"The folder {layout.class_folder(folders[0])} is taken to hold images with no label. If "
                    "it is a class, pass --format=folders."
                )
            else:
                unclear += folders
        if homes := sorted(set(map(layout.class_folder, unclear))):
            message = f"the folder {some(homes)} may be a class, or hold images with no label."
            self._ask(message, unclear, layout.leaving_out(_either(homes)), AS_THEY_ARE)

    def _check_held_out_classes(self) -> None:
        """Asks where a split has a class that training lacks and lacks another, as if spelt otherwise."""
        layout, training = self._layout, self._layout.classes("train")
        for split in ("validation", "test"):
            names = layout.classes(split)
            if len(training) > 1 and len(names) > 1 and names - training and training - names:
                folders = [folder for folder, place in self._places.items() if place.split == split]
                self._ask(
                    f"the {split} folders {some(sorted(names - training))} are no training classes, and "
                    f"{some(sorted(training - names))} have no {split} folder. If they are the same "
                    "classes, spell them alike.",
                    folders,
                    AS_THEY_ARE,
                    layout.leaving_out(_either(posixpath.dirname(layout.class_folder(f)) for f in folders)),
                )
            elif len(names) == 1 and len(training) > 2:
                layout.warnings.append(
                    f"All {split} images lie in the folder of one class, {min(names)}. If they have no "
                    f"label, rename it to {known.NO_LABEL}."
                )

    def _check_level(self) -> None:
        """Asks whether the classes are the outer folders, where those inside them look like classes too."""
        labelled = {folder: place for folder, place in self._places.items() if place.label}
        inner: Level = {}
        for folder, place in labelled.items():
            if below := [name for name in place.below if not _is_subdivision(name, place.split)]:
                inner[folder] = (str(place.label), below[-1])
        pairs = set(inner.values())
        outer, names = {label for label, _ in pairs}, {name for _, name in pairs}
        if len(names) < 2 or self._share(inner, labelled) < 1 - _FEW:
            return
        if not any(map(words, names)) and "0" not in names:  # years, or the numbers of visits
            return
        shared = len(names) < len(pairs)
        indexed = all(len(label) == 1 and name.startswith(label) for label, name in pairs)
        choice = (
            f"the classes may be the folders {some(sorted(outer))}, or those inside: {some(sorted(names))}."
        )
        if shared or indexed or len(outer) == 1:
            self._ask(choice, labelled, INNERMOST, AS_THEY_ARE, _BOTH_LEVELS)
        elif not known.has_digit("".join(names)):
            self._layout.warnings.append(
                f"In {self._shown}, {choice} The outer ones were taken; for the inner, pass "
                f"--label_pattern='{INNERMOST['label_pattern']}'."
            )


def _is_subdivision(name: str, split: str | None) -> bool:
    """Whether a folder inside a class only stores its files, a split of them, or one subject's."""
    return stores_files(name) or known.names_subject(name) or bool(split and split_in(name))
