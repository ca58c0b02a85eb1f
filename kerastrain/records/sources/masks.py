"""Tells segmentation masks from the photos that they belong to."""

import collections
import contextlib
import posixpath
import re

import numpy as np

from kerastrain.errors import InputError
from kerastrain.records.images import decode_pixels, read_image_file
from kerastrain.records.sources.levels import folder_of
from kerastrain.records.sources.source import Tree

_MASK = r"masks?|segs?|segmentation(?:s|class|object)?|trimaps?|annotations?|ground.?truths?|gt|labels?"
_MASK_FOLDER = re.compile(rf"(.*[ _-])?({_MASK})([ _-].*)?", re.IGNORECASE)
_MASK_SUFFIX = re.compile(rf"[ _.-](?:{_MASK})(?:[_-]\d)?$", re.IGNORECASE)


def find_masks(tree: Tree) -> set[str]:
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
