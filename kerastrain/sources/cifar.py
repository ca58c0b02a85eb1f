"""CIFAR-10 and CIFAR-100, binary version: one or two label bytes, then three planes of 32 x 32."""

import posixpath
import re
from collections.abc import Iterator

import numpy as np

from kerastrain.config.data import SourceConfig
from kerastrain.errors import InputError
from kerastrain.records.names import split_of_file
from kerastrain.records.source import Item
from kerastrain.sources.archive import (
    naming,
    one_of_each,
    open_packed,
    unpacked_head,
    without_packing_suffix,
)
from kerastrain.sources.classes import CLASS_LISTS, LabelledSource, find_class_list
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


def read(tree: Tree, config: SourceConfig) -> LabelledSource:
    names = _binary(tree) or (tree.names if tree.single and not _pickled(tree) else [])
    if not names and (pickled := _pickled(tree)):
        raise InputError(
            f"{tree.shown}: {pickled[0]} is CIFAR's Python version, a pickle, and loading a pickle can "
            "run any code. Use the binary version (cifar-10-binary.tar.gz or cifar-100-binary.tar.gz), or "
            "give the name cifar10 or cifar100 to have it downloaded."
        )
    formats = {config.format} if config.format != "auto" else {_format(tree, name) for name in names} - {None}
    if not names or len(formats) != 1:
        raise InputError(
            f"{tree.shown} must hold the .bin files of either CIFAR-10 or CIFAR-100. Check the path."
        )
    format = str(formats.pop())
    keys = [key for owner, key in _LABELS if owner == format]
    if (key := config.label_key or keys[0]) not in keys:
        raise InputError(f"--label_key={key} is not in {format}. Choose {' or '.join(keys)}.")
    position, classes, list_name = _LABELS[format, key]
    class_list = find_class_list((tree.root / names[0]).parent, (list_name, *CLASS_LISTS))
    size = _PIXEL_BYTES + (1 if format == "cifar10" else 2)

    def items() -> Iterator[Item]:
        for name in names:
            with naming(name), open_packed(tree.root / name) as stream:
                index, split = 0, split_of_file(name)
                while (record := stream.read(size)) or not index:
                    if len(record) < size:
                        raise InputError(f"it is cut short after {index:,} images, or is not {format}")
                    if record[position] >= classes:
                        raise InputError(
                            f"image {index} has the label {record[position]}, so this is not {format}"
                        )
                    planes = np.frombuffer(record[-_PIXEL_BYTES:], np.uint8).reshape(3, 32, 32)
                    yield Item(f"{name}#{index}", planes.transpose(1, 2, 0), record[position], split)
                    index += 1

    plain = all(name.endswith(".bin") and (tree.root / name).is_file() for name in names)
    total = sum(path.stat().st_size // size for path in tree.paths(names)) if plain else None
    return LabelledSource(format, items(), tree.paths(names), total).name_classes(class_list, config)


def _binary(tree: Tree) -> list[str]:
    return one_of_each([name for name in tree.others if without_packing_suffix(name).endswith(".bin")])


def _pickled(tree: Tree) -> list[str]:
    named = [name for name in tree.others if _PICKLED.fullmatch(posixpath.basename(name))]
    return [name for name in named if unpacked_head(tree.root / name, 1) in (b"\x80", b"(", b"}")]


def _format(tree: Tree, name: str) -> str | None:
    """Tells the two formats apart. They have no header, so it goes by name or by where the labels fall."""
    if re.match(r"(data_batch_\d+|test_batch)\.bin", posixpath.basename(name)):
        return "cifar10"
    head = unpacked_head(tree.root / name, 64 * (_PIXEL_BYTES + 1) + 1)
    for format, size, classes in (("cifar10", _PIXEL_BYTES + 1, 10), ("cifar100", _PIXEL_BYTES + 2, 20)):
        whole = len(head) % size == 0 or len(head) > 64 * (_PIXEL_BYTES + 1)
        if head and whole and max(head[::size]) < classes:
            return format
    return None
