"""Tells segmentation masks from the photos that they belong to."""

import collections
import contextlib
import posixpath
import re
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from kerastrain.records.names import split_in, words
from kerastrain.sources.words import MASK, stores_files

_HINT = re.compile("mask|seg|trimap|annot|truth|gt|label")
_AFFIX = re.compile(rf"[ _.-](?:{MASK.pattern})(?:[_-]\d)?$|^(?:{MASK.pattern})[ _.-]", re.IGNORECASE)
_PHOTO_AFFIX = re.compile("^(image|img|photo)[ _.-]|[ _.-](image|img|photo)$", re.IGNORECASE)
_LOSSLESS = (".png", ".bmp", ".gif", ".tif", ".tiff")
_LEAST_PHOTOS, _PAIRS_OPENED = 4, 8


def find_masks(images: Sequence[str]) -> dict[str, list[str]]:
    """Finds `7_mask.png` beside `7.jpg`, and folders such as `masks` whose images are named after photos.

    Gives each mask the photos of its name.
    """
    if not _HINT.search("\n".join(images).lower()):
        return {}
    places = {posixpath.split(posixpath.splitext(name)[0]): name for name in images}
    homes, peers = _mask_folders({folder for folder, _ in places})
    masks, photos, housed = {}, collections.defaultdict(list), collections.defaultdict(list)
    for name in images:
        folder, stem = posixpath.split(posixpath.splitext(name)[0])
        bare = _AFFIX.sub("", stem)
        if bare != stem and (folder, bare) in places:
            masks[name] = [places[folder, bare]]
        elif folder in homes:
            housed[homes[folder]].append((name, _PHOTO_AFFIX.sub("", bare)))
        else:
            photos[_PHOTO_AFFIX.sub("", stem)].append(name)
    for home, files in housed.items():
        owners = [photos[stem] for _, stem in files if stem in photos]
        # Among classes, `mask` and `shipping_label` are classes too, though their files be numbered alike.
        no_class_beside = all(stores_files(peer) or split_in(peer) for peer in peers[posixpath.dirname(home)])
        one_each = all(len(found) == 1 for found in owners)
        spans_classes = one_each and len({posixpath.dirname(found[0]) for found in owners}) > 1
        if 2 * len(owners) > len(files) and (no_class_beside or spans_classes):
            masks |= {name: photos.get(stem, []) for name, stem in files}
    return masks


def _sounds_like_masks(name: str) -> bool:
    return any(map(MASK.fullmatch, words(name)))


def _mask_folders(folders: set[str]) -> tuple[dict[str, str], dict[str, set[str]]]:
    """Returns the outermost folder named for masks above each folder, and each folder's other subfolders."""
    homes, peers = {}, collections.defaultdict(set)
    # A folder above all the images holds the photos too, whatever it is called.
    shared = len(posixpath.commonprefix([folder.split("/") for folder in folders]))
    for folder in filter(None, folders):
        parts = folder.split("/")
        for depth in range(shared, len(parts)):
            if _sounds_like_masks(parts[depth]):
                homes[folder] = "/".join(parts[: depth + 1])
                break
            peers["/".join(parts[:depth])].add(parts[depth])
    return homes, peers


def doubtful_masks(root: Path, images: list[str], classes: dict[str, str | None]) -> list[str]:
    """Lossless images that are named after a photo of their class, and are of another kind than it.

    `classes` gives each folder's class. One that sounds like masks may follow the photos of any other.
    """
    suspects = {name for name in set(classes.values()) if name and _sounds_like_masks(name)}
    files = collections.defaultdict(list)
    for name in images if any(name.lower().endswith(_LOSSLESS) for name in images) else ():
        folder, _, base = name.rpartition("/")
        stem = re.sub("(?<=[0-9)])[ _.-][A-Za-z]+$", "", base.rpartition(".")[0])
        is_suspect = classes[folder] in suspects if suspects else name.lower().endswith(_LOSSLESS)
        files[None if suspects else classes[folder], stem].append((is_suspect, len(base), name))
    pairs = []
    for (_, _, photo), *others in map(sorted, files.values()):
        pairs += [(name, photo) for is_suspect, _, name in others if is_suspect]
    if len({photo for _, photo in pairs}) < _LEAST_PHOTOS or len(pairs) < len(images) / 5:
        return []
    sample = pairs[:: max(1, len(pairs) // _PAIRS_OPENED)]
    differing = sum(_kind(root / name) != _kind(root / photo) for name, photo in sample)
    return [name for name, _ in pairs] if 2 * differing > len(sample) else []


def _kind(path: Path) -> tuple[str | None, str] | None:
    with contextlib.suppress(OSError, ValueError, Image.DecompressionBombError), Image.open(path) as image:
        return image.format, image.mode
    return None
