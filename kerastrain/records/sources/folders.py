"""Class folders, with or without split folders."""

from collections.abc import Callable, Iterator

from kerastrain.config.data import SourceConfig
from kerastrain.errors import InputError
from kerastrain.records.names import canonical, split_in
from kerastrain.records.sources.source import Item, Source, Tree

Folder = tuple[str, ...]
# The class and split of the images in a folder. No class means that they have no label.
Place = tuple[str | None, str | None]

# Nobody expects these to be converted, so they are passed over without a word.
_NOTES = (".txt", ".md", ".markdown", ".json", ".xml", ".yaml", ".yml", ".ini", ".db")


def recognises(tree: Tree) -> bool:
    return bool(tree.images)


def read(tree: Tree, config: SourceConfig) -> Source:
    places = layout(tree, with_splits=config.format != "classes")
    if not any(label for label, _ in places.values()):
        raise InputError(
            f"{tree.shown} has {len(tree.images):,} image(s) but no class folders. Put each class in a "
            "folder of its own and give the folder above them, or give a table of paths and labels."
        )

    def items() -> Iterator[Item]:
        for name in tree.images:
            yield Item(name, tree.root / name, *places[folder_of(name)])

    source = Source("folders", items(), tree.paths(tree.images), len(tree.images))
    strays = [
        name for name in tree.others if not name.lower().endswith(_NOTES) and "." in name.rpartition("/")[2]
    ]
    if strays:
        source.warn(f"Passed over {len(strays):,} file(s) that are not images, such as {strays[0]}.")
    return source


def folder_of(name: str) -> Folder:
    return tuple(name.split("/")[:-1])


def layout(tree: Tree, *, with_splits: bool = True) -> dict[Folder, Place]:
    """The place of each folder that holds images."""
    folders = {folder_of(name) for name in tree.images}
    # An archive often wraps everything in one folder.
    top = _descend(folders, (), lambda path: with_splits and not _is_split(folders, path))
    children = _children(folders, top)
    splits = {name: split for name in children if (split := split_in(name))} if with_splits else {}
    with_classes = {name for name in splits if _children(folders, (*top, name))}
    if len(splits) < len(children) and len(with_classes) < 2:
        undecided = [name for name in with_classes if (*top, name) not in folders]
        if undecided:
            other = min(children - set(splits))
            raise InputError(
                f"{tree.shown}: {undecided[0]} looks like a split folder and {other} like a class. "
                f"Give the {undecided[0]} folder itself, move {other} away, or pass --format=classes if "
                "both are classes."
            )
        splits = {}  # `train` beside `car` is a class.
    if not splits:
        return _classes(folders, top, with_splits)
    places: dict[Folder, Place] = dict.fromkeys(folders, (None, None))
    for name, split in splits.items():
        start = _descend(folders, (*top, name), _is_wrapper)
        for folder in folders:
            if folder[: len(start)] == start and len(folder) > len(start):
                places[folder] = _class_name(folder[len(start)]), split
    return places


def _classes(folders: set[Folder], top: Folder, with_splits: bool) -> dict[Folder, Place]:
    depth = len(top)
    inside = [folder for folder in folders if len(folder) > depth]
    # cat/train, cat/test, dog/train, ...
    splits_within = with_splits and all(
        len(folder) > depth + 1 and split_in(folder[depth + 1]) for folder in inside
    )
    places: dict[Folder, Place] = dict.fromkeys(folders, (None, None))
    for folder in inside:
        places[folder] = _class_name(folder[depth]), split_in(folder[depth + 1]) if splits_within else None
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
