"""What folders say about their images: the literal reading, mended where it is implausible."""

import collections
import functools
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from kerastrain.config.data import SourceConfig
from kerastrain.errors import InputError
from kerastrain.records.names import HELD_OUT, split_in, words
from kerastrain.records.source import Item, Source, Tree, Undecided, some
from kerastrain.sources.folder_names import (
    UNKNOWN,
    are_ids,
    holds_no_class,
    is_placeholder,
    plain_spelling,
    stores_files,
)
from kerastrain.sources.levels import (
    Folder,
    Place,
    SplitOrClass,
    children_of,
    class_name,
    descend,
    first_reading,
    folder_of,
)

AS_THEY_ARE: dict[str, object] = {"format": "folders"}
INNERMOST = {"label_pattern": "([^/]+)/[^/]+$"}


@dataclass
class Layout:
    places: dict[Folder, Place]
    # These apply only if the classes are in the end taken from the folders.
    warnings: list[str] = field(default_factory=list)
    placeholders: dict[Folder, str] = field(default_factory=dict)  # a warning for each
    doubts: dict[Undecided, set[Folder]] = field(default_factory=dict)  # with the folders that each is about

    def place(self, image: str) -> Place:
        return self.places.get(folder_of(image), Place())

    @property
    def has_splits(self) -> bool:
        return any(place.split for place in self.places.values())

    def labels(self, *splits: str | None) -> set[str]:
        return {p.label for p in self.places.values() if p.label and (not splits or p.split in splits)}


def read_as_they_are(tree: Tree, config: SourceConfig) -> Source:
    """Reads the folders literally, and looks at nothing else."""
    places = literal_reading(tree, config).places
    items = (Item(name, tree.root / name, *places[folder_of(name)][:2]) for name in tree.images)
    source = Source("folders", items, tree.paths(tree.images), len(tree.images))
    source.note("Labels", f"the folders as they are, for --format={config.format}")
    if tree.others:
        source.note("Ignored", some(tree.others))
    return source


def literal_reading(tree: Tree, config: SourceConfig) -> Layout:
    """Takes the outermost folders that differ as the classes."""
    layout = Layout(first_reading(tree.images, tree.shown, with_splits=config.format != "classes"))
    if not layout.labels():
        raise InputError(no_classes(tree))
    return layout


def no_classes(tree: Tree) -> str:
    return (
        f"{tree.shown} has {len(tree.images):,} image(s) but no class folders. Put each class in a folder of "
        "its own and give the folder above them, or add a table of paths and labels."
    )


def best_reading(images: list[str], shown: str) -> Layout:
    """Starts from the first reading, and mends each way in which that is implausible."""
    counts = collections.Counter(map(folder_of, images))
    read = functools.partial(first_reading, shown=shown, no_splits=_classes_named_like_splits(set(counts)))
    try:
        layout = Layout(read(images))
    except SplitOrClass as doubt:
        layout = Layout(read(images, splits_win=True))
        loose = {folder: place for folder, place in layout.places.items() if place.split}
        if all(p.split != "train" and not p.below and holds_no_class(p.label or "") for p in loose.values()):
            sorted_images = [image for image in images if folder_of(image) not in loose]
            layout = Layout(read(sorted_images) | loose)
        else:
            _place_others(layout, doubt)
    _split_named_classes(layout)
    while _enter_storage(layout, counts):
        pass
    _find_inner_splits(layout)
    _find_test_split(layout)
    _match_training_classes(layout)
    _drop_placeholders(layout)
    _doubt_vocabulary(layout, shown)
    _doubt_level(layout, shown)
    return layout


def _classes_named_like_splits(folders: set[Folder]) -> set[str]:
    """Finds a class such as `bullet train` beside `car` and `bus`, with nothing like a class inside it."""
    top = descend(folders, (), lambda _: True)
    names = children_of(folders, top)
    worded = {name for name in names if split_in(name) and not stores_files(name, alone=True)}
    if len(worded) > 1 or sum(not (split_in(name) or holds_no_class(name)) for name in names) < 2:
        return set()
    inner = (part for folder in folders if worded.intersection(folder) for part in folder[len(top) + 1 :])
    return worded if all(map(holds_no_class, inner)) else set()


def _place_others(layout: Layout, doubt: Undecided) -> None:
    """Folders beside a lone split folder are its classes' training images, or have no label."""
    classes, unclear = layout.labels(), set()
    shared = len(descend(set(layout.places), (), lambda _: True))
    splits = {split_in(name) for folder in layout.places for name in folder} - {None}
    for folder, place in layout.places.items():
        if place.label is None and not any(map(split_in, folder)):
            if label := next((name for name in map(class_name, folder) if name in classes), None):
                layout.places[folder] = Place(label, "train")
            elif len(splits) < 2 and folder and not all(map(holds_no_class, folder[shared:])):
                unclear.add(folder)
    layout.doubts[doubt] = unclear


def _split_named_classes(layout: Layout) -> None:
    """Reads `cats_train` and `cats_test`, and takes `train` and `test` beside `extra` for splits."""
    if not layout.labels():
        named = {
            folder: "_".join(
                part for part in re.split(r"[ _.-]+", class_name(folder[-1])) if not split_in(part)
            )
            for folder, place in layout.places.items()
            if place.split and folder
        }
        if len({name for name in named.values() if words(name) and not stores_files(name, alone=True)}) > 1:
            layout.places |= {f: Place(name or None, layout.places[f].split) for f, name in named.items()}
    elif not layout.has_splits:
        bare = {
            name: split_in(name)
            for name in layout.labels()
            if split_in(name) and stores_files(name, alone=True)
        }
        for folder, place in layout.places.items():
            if len(set(bare.values())) > 1 and "train" in bare.values():
                layout.places[folder] = Place(None, bare.get(place.label or ""))


def _enter_storage(layout: Layout, counts: collections.Counter[Folder]) -> bool:
    """Where a split's images lie in `images` or `part1`, or in one folder, takes the folders inside."""
    splits = {place.split for place in layout.places.values() if place.label}
    for split in sorted(splits, key=str):
        names = layout.labels(split)
        several = {name for other in splits if len(found := layout.labels(other)) > 1 for name in found}
        wrappers = names - several if len(names) == 1 and (split == "train" or len(splits) > 1) else set()
        storage = wrappers | set(filter(stores_files, names))
        members = {
            folder: place for folder, place in layout.places.items() if place.split == split and place.label
        }
        storage |= _holding_splits(members.values()) | _initials(members.values())
        inside = {
            folder: place for folder, place in members.items() if place.label in storage and place.below
        }
        most = 2 * sum(counts[folder] for folder in inside) > sum(counts[folder] for folder in members)
        if most and len({place.below for place in inside.values()}) > 1:
            layout.places |= dict.fromkeys(members, Place(None, split))
            for folder, place in inside.items():
                below, inner = place.below, split
                if (named := split_in(below[0])) and stores_files(below[0], alone=True) and not split:
                    below, inner = below[1:], named
                layout.places[folder] = Place(class_name(below[0]) if below else None, inner, below[1:])
            if len(storage) > 1:
                layout.warnings.append(
                    f"The folders {some(sorted(storage))} were taken to store files, and those inside them "
                    "to be the classes. If they are the classes themselves, pass --format=folders."
                )
            return True
    return False


def _holding_splits(places: Iterable[Place]) -> set[str]:
    """The one folder that holds split folders of classes, where the others hold only pictures."""
    inner = collections.defaultdict(set)
    for place in places:
        if len(place.below) > 1 and (split := split_in(place.below[0])) and place.label:
            inner[place.label].add(split)
    return set(inner) if [len(splits) > 1 for splits in inner.values()] == [True] else set()


def _initials(places: Collection[Place]) -> set[str]:
    """The folders of an alphabetical index, as in `a/abbey` and `b/barn`."""
    indexed = all(
        place.label and place.below and re.fullmatch(rf"{re.escape(place.label)}[a-z]{{2}}.*", place.below[0])
        for place in places
    )
    names = {str(place.label) for place in places}
    return names if indexed and all(len(name) == 1 for name in names) else set()


def _find_inner_splits(layout: Layout) -> None:
    """Reads `cat/images/train`, and `cat/train` where `dog` has no such folders."""
    names = {name for place in layout.places.values() for name in place.below}
    if "invalid" in map(str.lower, names):  # Then `valid` is its opposite.
        names = {name for name in names if name.lower() != "valid"}
    splits = {name: split for name in names if (split := split_in(name)) and stores_files(name, alone=True)}
    inner = {
        folder: next((splits[name] for name in place.below if name in splits), None)
        for folder, place in layout.places.items()
        if place.split is None
    }
    if set(inner.values()) - {None, "train"}:
        layout.places |= {
            folder: layout.places[folder]._replace(split=split) for folder, split in inner.items()
        }


def _find_test_split(layout: Layout) -> None:
    """Where none is called `test`, it is `holdout` beside `train`, or `evaluation` beside `validation`."""
    classes = layout.labels("train")
    if any(place.split == "test" for place in layout.places.values()):
        return
    validating = {folder for folder, place in layout.places.items() if place.split == "validation"}
    evaluating = {f for f in validating if {"eval", "evaluation"}.intersection(words(" ".join(f)))}
    for folder in evaluating if validating - evaluating else ():
        layout.places[folder] = layout.places[folder]._replace(split="test")
    held = {folder for folder in layout.places if any(map(HELD_OUT.match, folder))} - validating
    for folder in held if len(held) < len(layout.places) else ():
        if label := next((name for name in map(class_name, folder) if name in classes), None):
            layout.places[folder] = Place(label, "test")


def _match_training_classes(layout: Layout) -> None:
    """A held-out folder that is no training class may spell one otherwise, or have them inside it."""
    training = {name for name in layout.labels("train") if not stores_files(name)}
    spellings = collections.Counter(map(plain_spelling, training))
    by_spelling = {key: name for name in training if spellings[key := plain_spelling(name)] == 1}
    renamed = {}
    for folder, place in layout.places.items():
        if place.label and place.split and place.label not in training:
            names = [place.label, *map(class_name, place.below)]
            if found := next((name for name in names if plain_spelling(name) in by_spelling), None):
                layout.places[folder] = Place(by_spelling[plain_spelling(found)], place.split)
                renamed["/".join(folder)] = layout.places[folder].label
    if renamed:
        example = min(renamed)
        layout.warnings.append(
            f"{len(renamed):,} held-out folder(s) were matched to a training class, such as {example} to "
            f"{renamed[example]!r}. To keep them apart, pass --format=folders."
        )


def _drop_placeholders(layout: Layout) -> None:
    training = layout.labels("train", None)
    # Someone who sorted `unknown` images into two splits beside other classes means it as a class.
    meant = {
        n for s in ("validation", "test") if len(found := layout.labels(s)) > 1 for n in found & training
    }
    # `test` beside `control` alone is a class, and so is `valid` beside `invalid`.
    others = {name.lower() for name in training if not split_in(name)}
    may_be_splits = len(others) > 1 and "invalid" not in others
    # Keras and PyTorch need one folder, of any name, around a split's unlabelled images.
    dummies = {split for split in ("validation", "test") if len(layout.labels(split)) == 1 < len(training)}
    held_out = {name for name in layout.labels("validation", "test") if not holds_no_class(name)}
    unsorted_training = len(held_out) > 1 and all(map(holds_no_class, training))
    dropped = set()
    for folder, place in layout.places.items():
        if not place.label or (place.label in meant and UNKNOWN.fullmatch(place.label.lower())):
            continue
        vague = stores_files(place.label, alone=True)
        named_split = split_in(place.label) if vague and place.label.lower() != "train" else None
        outside = bool(training) and place.label not in training
        outside |= place.split == "train" and unsorted_training
        loose_test = place.split is None and named_split in ("validation", "test") and may_be_splits
        if is_placeholder(place.label) or (outside and (vague or place.split in dummies)) or loose_test:
            layout.places[folder] = Place(None, place.split or named_split)
            if (outer := folder[: len(folder) - len(place.below)]) not in dropped:
                dropped.add(outer)
                layout.placeholders[folder] = (
                    f"The folder {'/'.join(outer)} is taken to hold images with no label. If it is a class, "
                    "pass --format=folders."
                )


def _doubt_vocabulary(layout: Layout, shown: str) -> None:
    """Splits may have classes of their own, but numbers in one and names in another are two spellings."""
    training = layout.labels("train")
    for split in ("validation", "test"):
        names = layout.labels(split)
        if len(names) == 1 and len(training) > 2:
            layout.warnings.append(
                f"All {split} images lie in the folder of one class, {min(names)}. If they have no label, "
                "rename it to unlabelled."
            )
        if len(names) > 1 < len(training) and names.isdisjoint(training):
            difference = (
                f"The {split} folders of {shown} ({some(sorted(names))}) share no class with the training "
                f"ones ({some(sorted(training))})."
            )
            if all(map(str.isdigit, names)) == all(map(str.isdigit, training)):
                layout.warnings.append(f"{difference} If they are the same classes, name the folders alike.")
            else:
                doubt = Undecided(f"{difference} Name them alike.", ("they are other classes", AS_THEY_ARE))
                layout.doubts[doubt] = {
                    folder for folder, place in layout.places.items() if place.split == split
                }


def _doubt_level(layout: Layout, shown: str) -> None:
    """When the same folders recur inside every class folder, those may be the classes."""
    inner = collections.defaultdict(set)
    for place in layout.places.values():
        if place.label:
            inner[place.label].add(place.below[-1] if place.below else "")
    names = {name for found in inner.values() for name in found}
    recurring = sum(map(len, inner.values())) >= 1.5 * len(names)
    if len(inner) < 2 or len(names) < 2 or not recurring or "" in names:
        return
    if any(split_in(name) or stores_files(name) for name in names):
        return

    question = (
        f"The folders {some(sorted(inner))} of {shown} all hold folders such as {some(sorted(names))}, and "
        "either level may be the classes."
    )
    subjects = are_ids(inner) and (len(inner) > len(names) or not are_ids(names))
    if subjects or (len(names) > len(inner) and not are_ids(names)):
        doubt = Undecided(question, ("the inner folders", INNERMOST), ("the outer folders", AS_THEY_ARE))
        layout.doubts[doubt] = {folder for folder, place in layout.places.items() if place.label}
    elif not are_ids(names):
        pattern = INNERMOST["label_pattern"]
        layout.warnings.append(
            f"{question} The outer ones were taken; for the inner, pass --label_pattern='{pattern}'."
        )
