"""The literal reading of folders: the outermost level that differs holds the splits or the classes."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from kerastrain.records.names import canonical, split_in
from kerastrain.records.source import Undecided

Folder = tuple[str, ...]


class Place(NamedTuple):
    label: str | None = None
    split: str | None = None
    below: Folder = ()  # the folders between the class folder and the images


class SplitOrClass(Undecided):
    """One folder that looks like a split lies beside others that look like classes."""


def folder_of(name: str) -> Folder:
    return tuple(name.split("/")[:-1])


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
    top = descend(folders, (), lambda path: with_splits and not _is_split(folders, path))
    children = children_of(folders, top)
    splits = {name: split for name in children if (split := split_in(name))} if with_splits else {}
    splits = {name: split for name, split in splits.items() if name not in no_splits}
    with_classes = {name for name in splits if children_of(folders, (*top, name))}
    if len(splits) < len(children) and len(with_classes) < 2 and not splits_win:
        undecided = [name for name in with_classes if (*top, name) not in folders]
        if undecided:
            other = min(children - set(splits))
            raise SplitOrClass(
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
        start = descend(folders, (*top, name), _is_wrapper)
        for folder in folders:
            if folder[: len(start)] == start and len(folder) > len(start):
                places[folder] = Place(class_name(folder[len(start)]), split, folder[len(start) + 1 :])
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
        places[folder] = Place(class_name(folder[depth]), split, folder[depth + 1 + splits_within :])
    return places


def class_name(folder_name: str) -> str:
    return canonical(folder_name) or folder_name


def children_of(folders: set[Folder], parent: Folder) -> set[str]:
    depth = len(parent)
    return {folder[depth] for folder in folders if len(folder) > depth and folder[:depth] == parent}


def descend(folders: set[Folder], top: Folder, may_enter: Callable[[Folder], bool]) -> Folder:
    """Goes down from `top` for as long as there is a single folder, and it holds further folders."""
    while len(children := children_of(folders, top)) == 1 and may_enter(child := (*top, children.pop())):
        if len(children_of(folders, child)) < (2 if child in folders else 1):
            break
        top = child
    return top


def _is_split(folders: set[Folder], folder: Folder) -> bool:
    """`training_data` is no split if it holds `train` and `val`."""
    children = children_of(folders, folder)
    return bool(split_in(folder[-1])) and not (len(children) > 1 and all(map(split_in, children)))


def _is_wrapper(folder: Folder) -> bool:
    """Whether a folder inside a split only wraps its classes: `seg_train/seg_train`, `train/images`."""
    return bool(split_in(folder[-1])) or folder[-1].lower() in ("images", "data")
