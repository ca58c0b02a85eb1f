"""CIFAR-10 and CIFAR-100, binary version: one or two label bytes, then three planes of 32 x 32."""

import posixpath
import re
from collections.abc import Iterator

import numpy as np

from kerastrain.config.data import SourceConfig
from kerastrain.errors import InputError
from kerastrain.records.names import split_of_file
from kerastrain.records.source import Item
from kerastrain.sources import archive
from kerastrain.sources.classes import LabelledSource, class_lists
from kerastrain.sources.tree import Tree

_PIXEL_BYTES = 3 * 32 * 32
_PICKLED = re.compile(r"data_batch_\d+|test_batch|train|test")
# By format and --label_key: the label's byte, the number of classes, and the file of their names.
_LABELS = {
    ("cifar10", "label"): (0, 10, "batches.meta.txt"),
    ("cifar100", "fine_label"): (1, 100, "fine_label_names.txt"),
    ("cifar100", "coarse_label"): (0, 20, "coarse_label_names.txt"),
}


def cifar_files(tree: Tree) -> list[str]:
    return [name for name in _binary(tree) if _format(tree, name)] or _pickled(tree)


def read(tree: Tree, names: list[str], config: SourceConfig) -> LabelledSource:
    if names[0] in _pickled(tree):
        raise InputError(
            f"{tree.shown}: {names[0]} is CIFAR's Python version, a pickle, and loading a pickle can "
            "run any code. Use the binary version (cifar-10-binary.tar.gz or cifar-100-binary.tar.gz), or "
            "give the name cifar10 or cifar100 to have it downloaded."
        )
    names = _binary(tree) or names  # One that is damaged is then reported.
    formats = {config.format} if config.format != "auto" else {_format(tree, name) for name in names} - {None}
    if len(formats) != 1:
        raise InputError(f"{tree.shown} must hold either CIFAR-10 or CIFAR-100. Give the folder of one.")
    format = str(formats.pop())
    keys = [key for owner, key in _LABELS if owner == format]
    if (key := config.label_key or keys[0]) not in keys:
        raise InputError(f"--label_key={key} is not in {format}. Choose {' or '.join(keys)}.")
    position, classes, list_name = _LABELS[format, key]
    size = _PIXEL_BYTES + (1 if format == "cifar10" else 2)

    def items() -> Iterator[Item]:
        for name in names:
            with archive.naming(name), archive.open_packed(tree.root / name) as stream:
                index, split = 0, split_of_file(name)
                while (record := stream.read(size)) or not index:
                    if len(record) < size or record[position] >= classes:
                        raise InputError(f"it is cut short or damaged at image {index:,}, or is not {format}")
                    planes = np.frombuffer(record[-_PIXEL_BYTES:], np.uint8).reshape(3, 32, 32)
                    yield Item(f"{name}#{index}", planes.transpose(1, 2, 0), record[position], split)
                    index += 1

    plain = all(name.endswith(".bin") and (tree.root / name).is_file() for name in names)
    total = sum(path.stat().st_size // size for path in tree.paths(names)) if plain else None
    source = LabelledSource(format, items(), tree.paths(names), total)
    source.name_classes(class_lists(tree, names[0], [list_name]), config)
    return source


def _binary(tree: Tree) -> list[str]:
    return archive.one_of_each(
        [name for name in tree.others if archive.without_packing_suffix(name).endswith(".bin")]
    )


def _pickled(tree: Tree) -> list[str]:
    named = [name for name in tree.others if _PICKLED.fullmatch(posixpath.basename(name))]
    return [name for name in named if archive.unpacked_head(tree.root / name, 1) in (b"\x80", b"(", b"}")]


def _format(tree: Tree, name: str) -> str | None:
    """Tells the two formats apart. They have no header, so it goes by name or by where the labels fall."""
    if re.match(r"(data_batch_\d+|test_batch)\.bin", posixpath.basename(name)):
        return "cifar10"
    head = archive.unpacked_head(tree.root / name, 64 * (_PIXEL_BYTES + 1) + 1)
    for format, size, classes in (("cifar10", _PIXEL_BYTES + 1, 10), ("cifar100", _PIXEL_BYTES + 2, 20)):
        whole = len(head) % size == 0 or len(head) > 64 * (_PIXEL_BYTES + 1)
        if head and whole and max(head[::size]) < classes:
            return format
    return None
