"""What folders say about their images: the class and the split, or that they only store files."""

import collections
import contextlib
import functools
import posixpath
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from kerastrain.config.data import SourceConfig
from kerastrain.errors import InputError
from kerastrain.records.images import decode_pixels, read_image_file
from kerastrain.records.names import canonical, split_in, words
from kerastrain.records.sources.source import Item, Source, Tree, Undecided, some

Folder = tuple[str, ...]
AS_THEY_ARE = {"format": "folders"}
INNERMOST = {"label_pattern": "([^/]+)/[^/]+$"}

_IMAGES = r"(jpe?g|png|raw|all|full|original|resized)? ?(images?|imgs?)|data|dataset|files|uploads?|media"
_PART = r"part|batch|chunk|shard|fold|set|subset|vol|volume|disk|archive|folder|dir"
_VAGUE = r"photos?|pictures?|pics|frames|jpe?g|png|raw|all|samples?|input|dummy|temp|tmp|pred|predict|new|x|"
_SUBJECT = r"patient|subject|case|study|session|scan|video|clip|visit|slide|cam|camera"
_NO_LABEL = re.compile(
    r"(no|without|not) ?(label|class|tag|category)(l?ed|s)?( .*)?|un(labell?ed|tagged|sorted|annotated"
    r"|assigned)( .*)?"
)
_UNKNOWN = re.compile("unknown|unclassified|uncategori[sz]ed|undefined")
_MASK = r"masks?|segs?|segmentation(?:s|class|object)?|trimaps?|annotations?|ground.?truths?|gt|labels?"
_MASK_FOLDER = re.compile(rf"(.*[ _-])?({_MASK})([ _-].*)?", re.IGNORECASE)
_MASK_SUFFIX = re.compile(rf"[ _.-](?:{_MASK})(?:[_-]\d)?$", re.IGNORECASE)


class Place(NamedTuple):
    label: str | None = None
    split: str | None = None
    below: Folder = ()  # the folders between the class folder and the images


@dataclass
class Layout:
    places: dict[Folder, Place]
    # These apply only if the classes are in the end taken from the folders.
    warnings: list[str] = field(default_factory=list)
    placeholders: dict[Folder, str] = field(default_factory=dict)  # a warning for each
    doubts: dict[Undecided, set[Folder]] = field(
        default_factory=dict
    )  # each with the folders that it is about

    def place(self, image: str) -> Place:
        return self.places.get(folder_of(image), Place())

    def labels(self, *splits: str | None) -> set[str]:
        return {p.label for p in self.places.values() if p.label and (not splits or p.split in splits)}


class _SplitOrClass(Undecided):
    """One folder that looks like a split lies beside others that look like classes."""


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


def folder_of(name: str) -> Folder:
    return tuple(name.split("/")[:-1])


def stores_files(name: str, *, alone: bool = False) -> bool:
    """Whether a folder's name says nothing of what its images show: `images`, `part_2`, `train_data`.

    With `alone`, nothing else speaks for its being a class, so names such as `photos` and `case7` count too.
    """
    text = " ".join(word for word in words(name) if not split_in(word))
    numbered = any(map(str.isdigit, name))
    return bool(
        re.fullmatch(_IMAGES, text)
        or (numbered and re.fullmatch(rf"(.* )?({_IMAGES})( ({_PART}))?|{_PART}", text))
        or (alone and re.fullmatch(rf"{_VAGUE}|.* ({_IMAGES})", text) and not name.isdigit())
        or (alone and numbered and re.fullmatch(_SUBJECT, text))
    )


def says_unlabelled(name: str) -> bool:
    return bool(_NO_LABEL.fullmatch(" ".join(words(name))))


def is_placeholder(name: str) -> bool:
    return says_unlabelled(name) or bool(_UNKNOWN.fullmatch(name.lower()))


def plain_spelling(name: str) -> str:
    """Equal for `Cats`, `cat` and `cat_val`, and for `007` and `7.0`."""
    if re.fullmatch(r"[0-9]+(\.0+)?", name):
        return name.partition(".")[0].lstrip("0")
    parts = re.findall(r"[^\W_]+|[+-]$", name.casefold())
    return "".join([part for part in parts if not split_in(part)] or parts).removesuffix("s")


def masks(tree: Tree) -> set[str]:
    """Images that are named as masks, are named after other images, and have hardly any shades."""
    kinds, photos = collections.defaultdict(list), set()
    listing = "\n".join(tree.images).lower()
    if not any(hint in listing for hint in ("mask", "seg", "trimap", "annot", "truth", "gt", "label")):
        return set()
    shared = posixpath.commonpath(tree.images).split("/")
    for name in tree.images:
        stem = posixpath.splitext(posixpath.basename(name))[0]
        if _MASK_SUFFIX.search(stem):
            kinds[""].append((name, _MASK_SUFFIX.sub("", stem)))
        elif folders := [
            part for part in folder_of(name) if part not in shared and _MASK_FOLDER.fullmatch(part)
        ]:
            kinds[folders[-1]].append((name, stem))
        else:
            photos.add(stem)

    def is_flat(name: str) -> bool:
        with contextlib.suppress(InputError):
            shades = decode_pixels(read_image_file(tree.root / name)).max(2).ravel()
            counts = np.sort(np.bincount(shades, minlength=256))
            return bool(counts[-24:].sum() >= 0.9 * shades.size)
        return False

    return {
        name
        for members in kinds.values()
        if 2 * sum(stem in photos for _, stem in members) > len(members)
        and all(is_flat(name) for name, _ in members[:: max(1, len(members) // 4)])
        for name, _ in members
    }


def best_reading(images: list[str], shown: str) -> Layout:
    """Starts from the first reading, and mends each way in which that is implausible."""
    counts = collections.Counter(map(folder_of, images))
    read = functools.partial(first_reading, shown=shown, no_splits=_classes_named_like_splits(set(counts)))
    try:
        layout = Layout(read(images))
    except _SplitOrClass as doubt:
        layout = Layout(read(images, splits_win=True))
        loose = {folder: place for folder, place in layout.places.items() if place.split}
        if all(p.split != "train" and not p.below and _holds_no_class(p.label or "") for p in loose.values()):
            sorted_images = [image for image in images if folder_of(image) not in loose]
            layout = Layout(read(sorted_images) | loose)
        else:
            _place_others(layout, doubt)
    _split_named_classes(layout)
    while _enter_storage(layout, counts):
        pass
    _find_inner_splits(layout)
    _match_training_classes(layout)
    _drop_placeholders(layout)
    _doubt_vocabulary(layout, shown)
    _doubt_level(layout, shown)
    return layout


def _classes_named_like_splits(folders: set[Folder]) -> set[str]:
    """`bullet train` beside `car` and `bus`, where nothing inside it could be a class."""
    top = _descend(folders, (), lambda _: True)
    names = _children(folders, top)
    worded = {name for name in names if split_in(name) and not stores_files(name, alone=True)}
    if len(worded) > 1 or sum(not (split_in(name) or _holds_no_class(name)) for name in names) < 2:
        return set()
    inner = (part for folder in folders if worded.intersection(folder) for part in folder[len(top) + 1 :])
    return worded if all(map(_holds_no_class, inner)) else set()


def _holds_no_class(name: str) -> bool:
    return is_placeholder(name) or stores_files(name, alone=True)


def _place_others(layout: Layout, doubt: Undecided) -> None:
    """Folders beside a lone split folder are its classes' training images, or have no label."""
    classes, unclear = layout.labels(), set()
    shared = len(_descend(set(layout.places), (), lambda _: True))
    splits = {split_in(name) for folder in layout.places for name in folder} - {None}
    for folder, place in layout.places.items():
        if place.label is None and not any(map(split_in, folder)):
            if label := next((name for name in map(_class_name, folder) if name in classes), None):
                layout.places[folder] = Place(label, "train")
            elif len(splits) < 2 and folder and not all(map(_holds_no_class, folder[shared:])):
                unclear.add(folder)
    layout.doubts[doubt] = unclear


def _split_named_classes(layout: Layout) -> None:
    """Reads `cats_train` and `cats_test`, and takes `train` and `test` beside `extra` for splits."""
    if not layout.labels():
        named = {
            folder: "_".join(
                part for part in re.split(r"[ _.-]+", _class_name(folder[-1])) if not split_in(part)
            )
            for folder, place in layout.places.items()
            if place.split and folder
        }
        if len({name for name in named.values() if words(name) and not stores_files(name, alone=True)}) > 1:
            layout.places |= {f: Place(name or None, layout.places[f].split) for f, name in named.items()}
    elif not any(place.split for place in layout.places.values()):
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
                layout.places[folder] = Place(_class_name(below[0]) if below else None, inner, below[1:])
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
    inner = {
        folder: next(
            (split_in(name) for name in place.below if split_in(name) and stores_files(name, alone=True)),
            None,
        )
        for folder, place in layout.places.items()
        if place.split is None
    }
    if set(inner.values()) - {None, "train"}:
        layout.places |= {
            folder: layout.places[folder]._replace(split=split) for folder, split in inner.items()
        }


def _match_training_classes(layout: Layout) -> None:
    """A held-out folder that is no training class may spell one otherwise, or have them inside it."""
    training = {name for name in layout.labels("train") if not stores_files(name)}
    spellings = collections.Counter(map(plain_spelling, training))
    by_spelling = {key: name for name in training if spellings[key := plain_spelling(name)] == 1}
    renamed = {}
    for folder, place in layout.places.items():
        if place.label and place.split and place.label not in training:
            names = [place.label, *map(_class_name, place.below)]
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
    held_out = {name for name in layout.labels("validation", "test") if not _holds_no_class(name)}
    unsorted_training = len(held_out) > 1 and all(map(_holds_no_class, training))
    dropped = set()
    for folder, place in layout.places.items():
        if not place.label or (place.label in meant and _UNKNOWN.fullmatch(place.label.lower())):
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

    def are_ids(folders: Iterable[str]) -> bool:
        return all(any(map(str.isdigit, n)) for n in folders) and len({tuple(words(n)) for n in folders}) == 1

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


def first_reading(
    images: list[str],
    shown: str,
    *,
    with_splits: bool = True,
    splits_win: bool = False,
    no_splits: Collection[str] = (),
) -> dict[Folder, Place]:
    """The place of each folder that holds images. Runs of the first release depend on these very choices."""
    folders = set(map(folder_of, images))
    # An archive often wraps everything in one folder.
    top = _descend(folders, (), lambda path: with_splits and not _is_split(folders, path))
    children = _children(folders, top)
    splits = {name: split for name in children if (split := split_in(name))} if with_splits else {}
    splits = {name: split for name, split in splits.items() if name not in no_splits}
    with_classes = {name for name in splits if _children(folders, (*top, name))}
    if len(splits) < len(children) and len(with_classes) < 2 and not splits_win:
        undecided = [name for name in with_classes if (*top, name) not in folders]
        if undecided:
            other = min(children - set(splits))
            raise _SplitOrClass(
                f"{shown}: {undecided[0]} looks like a split folder and {other} like a class. "
                f"Give the {undecided[0]} folder itself, move {other} away, or pass --format=classes if "
                "both are classes.",
                (f"{undecided[0]} and {other} are classes", {"format": "classes"}),
            )
        splits = {}  # `train` beside `car` is a class.
    if not splits:
        return _classes(folders, top, with_splits)
    places: dict[Folder, Place] = dict.fromkeys(folders, Place())
    for name, split in splits.items():
        start = _descend(folders, (*top, name), _is_wrapper)
        for folder in folders:
            if folder[: len(start)] == start and len(folder) > len(start):
                places[folder] = Place(_class_name(folder[len(start)]), split, folder[len(start) + 1 :])
            elif folder[: len(top) + 1] == (*top, name):
                places[folder] = Place(None, split)
    return places


def _classes(folders: set[Folder], top: Folder, with_splits: bool) -> dict[Folder, Place]:
    depth = len(top)
    inside = [folder for folder in folders if len(folder) > depth]
    # cat/train, cat/test, dog/train, ...
    splits_within = with_splits and all(
        len(folder) > depth + 1 and split_in(folder[depth + 1]) for folder in inside
    )
    places: dict[Folder, Place] = dict.fromkeys(folders, Place())
    for folder in inside:
        split = split_in(folder[depth + 1]) if splits_within else None
        places[folder] = Place(_class_name(folder[depth]), split, folder[depth + 1 + splits_within :])
    return places


def _class_name(folder_name: str) -> str:
    return canonical(folder_name) or folder_name


def _children(folders: set[Folder], parent: Folder) -> set[str]:
    depth = len(parent)
    return {folder[depth] for folder in folders if len(folder) > depth and folder[:depth] == parent}


def _descend(folders: set[Folder], top: Folder, may_enter: Callable[[Folder], bool]) -> Folder:
    """Passes through only children that hold folders rather than images."""
    while len(children := _children(folders, top)) == 1 and may_enter(child := (*top, children.pop())):
        if len(_children(folders, child)) < (2 if child in folders else 1):
            break
        top = child
    return top


def _is_split(folders: set[Folder], folder: Folder) -> bool:
    """`training_data` is no split if it holds `train` and `val`."""
    children = _children(folders, folder)
    return bool(split_in(folder[-1])) and not (len(children) > 1 and all(map(split_in, children)))


def _is_wrapper(folder: Folder) -> bool:
    """As in `seg_train/seg_train` and `train/images`."""
    return bool(split_in(folder[-1])) or folder[-1].lower() in ("images", "data")
