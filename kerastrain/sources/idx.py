"""MNIST-style IDX: a file of images and a file of labels for each split."""

import math
import posixpath
import re
import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from kerastrain.config.data import SourceConfig
from kerastrain.errors import InputError
from kerastrain.records import limits
from kerastrain.records.names import split_of_file
from kerastrain.records.source import Item
from kerastrain.sources import archive
from kerastrain.sources.classes import LabelledSource
from kerastrain.sources.tree import Tree

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4"}
_MAGIC = re.compile(rb"\x00\x00[\x08\x09\x0b-\x0e][\x01-\x04]")
_NAMED = re.compile(r"idx\d.ubyte", re.IGNORECASE)


def read(tree: Tree, names: list[str], config: SourceConfig) -> LabelledSource:
    if tree.single:  # Its other half lies beside it.
        beside = (path.name for path in tree.root.iterdir() if _pair_key(path.name) == _pair_key(names[0]))
        names = idx_files(Tree(tree.root, sorted(beside), tree.shown)) or names
    pairs: dict[str, dict[str, str]] = {}
    counts = {}
    for name in names:
        with archive.naming(name), archive.open_packed(tree.root / name) as stream:
            counts[name], *sides = _header(stream)[1]
        pairs.setdefault(_pair_key(name), {}).setdefault("images" if sides else "labels", name)
    by_split: dict[str, dict[str, str]] = {}
    for pair in pairs.values():
        if len(pair) < 2:
            ((kind, name),) = pair.items()
            raise InputError(
                f"{tree.shown}: {name} holds {kind}, but its other half is missing. IDX files come in pairs, "
                "named like train-images-idx3-ubyte and train-labels-idx1-ubyte."
            )
        if (other := by_split.setdefault(split_of_file(pair["images"]) or "train", pair)) is not pair:
            raise InputError(
                f"{tree.shown} holds several data sets: {other['images']} and {pair['images']}. "
                "Put the files of one in a folder of their own."
            )
    items = (
        x for split, pair in by_split.items() for x in _items(tree, pair["images"], pair["labels"], split)
    )
    total = sum(counts[pair["images"]] for pair in pairs.values())
    return LabelledSource("idx", items, tree.paths(names), total)


def idx_files(tree: Tree) -> list[str]:
    """Finds them by content, or by name so that a damaged file is reported and not passed over."""

    def is_idx(path: Path) -> bool:
        return bool(_NAMED.search(path.name) or _MAGIC.match(archive.unpacked_head(path, 4)))

    return archive.one_of_each([name for name in tree.others if is_idx(tree.root / name)])


def _pair_key(name: str) -> str:
    stem = posixpath.basename(archive.without_packing_suffix(name)).lower()
    return f"{split_of_file(name)} " + re.sub(r"images?|labels?|idx\d?|ubyte|[\W_]", "", stem)


def _header(stream: archive.Unpacked) -> tuple[np.dtype, tuple[int, ...]]:
    magic = stream.read(4)
    if not _MAGIC.match(magic) or len(sizes := stream.read(4 * magic[3])) < 4 * magic[3]:
        raise InputError("its IDX header is damaged")
    shape = struct.unpack(f">{magic[3]}I", sizes)
    if len(shape) == 1 and magic[2] in _TYPES:
        return np.dtype(_TYPES[magic[2]]), shape
    if magic[2] != 0x08 or len(shape) < 3 or shape[3:] > (4,):
        raise InputError(
            f"shape {shape} of type {magic[2]:#04x} is neither labels nor images of unsigned bytes"
        )
    if not all(shape[1:]) or shape[1] * shape[2] > limits.MAX_PIXELS:
        raise InputError(
            f"images of shape {shape[1:]} are outside the limit of 1 to {limits.MAX_PIXELS:,} pixels"
        )
    return np.dtype("u1"), shape


def _items(tree: Tree, images_name: str, labels_name: str, split: str) -> Iterator[Item]:
    with archive.naming(labels_name), archive.open_packed(tree.root / labels_name) as stream:
        kind, (count,) = _header(stream)
        content = stream.read(count * kind.itemsize + 1)
        if len(content) != count * kind.itemsize:
            raise InputError(f"it does not hold the {count:,} labels that its header promises")
        labels = np.frombuffer(content, kind)
    with archive.naming(images_name), archive.open_packed(tree.root / images_name) as stream:
        _, shape = _header(stream)
        if shape[0] != count:
            raise InputError(f"it has {shape[0]:,} images, but {labels_name} has {count:,} labels")
        size = math.prod(shape[1:])
        for index, label in enumerate(labels):
            if len(content := stream.read(size)) < size:
                raise InputError(f"it is cut short after {index:,} of {count:,} images")
            pixels = np.frombuffer(content, np.uint8).reshape(shape[1], shape[2], -1)
            yield Item(f"{images_name}#{index}", pixels, int(label), split)
        if stream.read(1):  # Reading to the end also checks gzip's checksum.
            raise InputError(f"it holds more than the {count:,} images that its header promises")
