"""Tells segmentation masks from the photos that they belong to."""

import collections
import contextlib
import posixpath
import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from kerastrain.errors import InputError
from kerastrain.records.images import decode_pixels, read_image_file
from kerastrain.records.source import Tree
from kerastrain.sources.folder_names import stores_files

_HINTS = ("mask", "seg", "trimap", "annot", "truth", "gt", "label")
_LOSSLESS = (".png", ".bmp", ".gif", ".tif", ".tiff")
_SURE = r"masks?|segmentation(?:s|class|object)?|trimaps?"
_MASK = rf"{_SURE}|segs?|annotations?|ground.?truths?|gt|labels?"
_FOLDER = re.compile(rf"(.*[ _-])?({_MASK})([ _-].*)?", re.IGNORECASE)
_AFFIX = re.compile(rf"[ _.-](?:{_MASK})(?:[_-]\d)?$|^(?:{_MASK})[ _.-]", re.IGNORECASE)
_PHOTO_AFFIX = re.compile("^(image|img|photo)[ _.-]|[ _.-](image|img|photo)$", re.IGNORECASE)
_LAST_WORD = re.compile("[ _.-][A-Za-z]+$")


class _File(NamedTuple):
    name: str
    folder: str
    stem: str


def find_masks(tree: Tree) -> set[str]:
    listing = "\n".join(tree.images).lower()
    named, lossless = (any(part in listing for part in parts) for parts in (_HINTS, _LOSSLESS))
    masks = _named_masks(tree) if named else set()
    return masks or (_unnamed_masks(tree) if lossless else set())


def _named_masks(tree: Tree) -> set[str]:
    """Images named as masks and after photos. Unless their place settles it, they must look like masks."""
    kinds, photos = collections.defaultdict(list), collections.defaultdict(set)
    shared = posixpath.commonpath(tree.images).split("/")
    for file in _files(tree):
        if affix := _AFFIX.search(file.stem):
            kinds[affix.start() == 0, ""].append(file._replace(stem=_AFFIX.sub("", file.stem)))
        elif parts := [p for p in file.folder.split("/") if p not in shared and _FOLDER.fullmatch(p)]:
            kinds[False, parts[-1]].append(file)
        else:
            for stem in (file.stem, _PHOTO_AFFIX.sub("", file.stem)):
                photos[stem].add(file.folder)

    def settled(file: _File, kind: str) -> bool:
        """Whether its place alone shows a mask: `7_mask.png` beside `7.jpg`, or `masks` beside `images`.

        The name is not enough, since a class may be called `mask`.
        """
        homes = photos.get(file.stem, set())
        if not kind:
            return file.folder in homes and bool(re.search(_SURE, posixpath.basename(file.name).lower()))
        stored = (stores_files(part) for home in homes for part in home.split("/") if part not in shared)
        return bool(re.fullmatch(_SURE, kind.lower())) and any(stored)

    return {
        file.name
        for (_, kind), files in kinds.items()
        if 2 * sum(file.stem in photos for file in files) > len(files)
        and all(settled(file, kind) or _is_flat(tree, file.name, 24, 0.9) for file in _few(files))
        for file in files
    }


def _unnamed_masks(tree: Tree) -> set[str]:
    """Images of a few shades, each with a photo of its name beside it or in a folder such as `images`."""
    places = collections.Counter(name.rpartition(".")[0] for name in tree.images)
    homes = set(map(posixpath.dirname, tree.images))
    stores = [home for home in homes if stores_files(posixpath.basename(home), alone=True)]
    store_beside = {posixpath.dirname(home): home for home in sorted(stores)}
    kinds = collections.defaultdict(list)
    for file in _files(tree):
        place, _, suffix = file.name.rpartition(".")
        store = store_beside.get(file.folder.rpartition("/")[0], file.folder)
        if places[place] > 1:
            kinds[suffix].append(file)
        elif (word := _LAST_WORD.search(file.stem)) and place.removesuffix(word[0]) in places:
            kinds[word[0]].append(file)
        elif len(homes) == 2 * len(stores) and store != file.folder and f"{store}/{file.stem}" in places:
            kinds[posixpath.basename(file.folder) + "/"].append(file)
    masks = {
        file.name
        for files in kinds.values()
        if 4 * len(files) >= len(tree.images) and all(_is_flat(tree, f.name, 4, 1) for f in _few(files))
        for file in files
    }
    # Among drawings or scanned text, few shades are no sign.
    others = [file for file in _files(tree) if file.name not in masks] if masks else []
    return masks if others and not any(_is_flat(tree, f.name, 4, 1) for f in _few(others)) else set()


def _files(tree: Tree) -> Iterable[_File]:
    for name in tree.images:
        folder, _, base = name.rpartition("/")
        yield _File(name, folder, base.rpartition(".")[0] or base)


def _few(files: list[_File]) -> list[_File]:
    return files[:: max(1, len(files) // 4)]


def _is_flat(tree: Tree, name: str, shades: int, share: float) -> bool:
    """Whether so many shades cover this share of the image."""
    with contextlib.suppress(InputError):
        counts = np.bincount(decode_pixels(read_image_file(tree.root / name)).max(2).ravel())
        return bool(np.sort(counts)[-shades:].sum() >= share * counts.sum())
    return False
