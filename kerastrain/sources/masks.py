"""Tells segmentation masks from the photos that they belong to."""

import collections
import contextlib
import posixpath
import re
from pathlib import Path

from PIL import Image

from kerastrain.records.names import split_in, words
from kerastrain.sources.words import MASK, stores_files

_HINT = re.compile("mask|seg|trimap|annot|truth|gt|label")
_AFFIX = re.compile(rf"[ _.-](?:{MASK.pattern})(?:[_-]\d)?$|^(?:{MASK.pattern})[ _.-]", re.IGNORECASE)
_PHOTO_AFFIX = re.compile("^(image|img|photo)[ _.-]|[ _.-](image|img|photo)$", re.IGNORECASE)
_LOSSLESS = (".png", ".bmp", ".gif", ".tif", ".tiff")


def find_masks(images: list[str]) -> set[str]:
    """Finds `7_mask.png` beside `7.jpg`, and folders such as `masks` whose images are named after photos."""
    if not any(_HINT.search(name.lower()) for name in images):
        return set()
    places = {name: posixpath.split(posixpath.splitext(name)[0]) for name in images}
    taken = set(places.values())
    masks = {
        n
        for n, (folder, stem) in places.items()
        if (x := _AFFIX.sub("", stem)) != stem and (folder, x) in taken
    }
    folders = {folder for folder, _ in taken}
    homes = {folder: home for folder in folders if (home := _mask_folder(folder, folders))}
    photos, housed = collections.defaultdict(list), collections.defaultdict(list)
    for name, (folder, stem) in places.items():
        if folder in homes:
            housed[homes[folder]].append((name, _PHOTO_AFFIX.sub("", _AFFIX.sub("", stem))))
        elif name not in masks:
            photos[_PHOTO_AFFIX.sub("", stem)].append(folder)
    for home, files in housed.items():
        owners = [photos[stem] for _, stem in files if stem in photos]
        parent = home[: home.rfind("/") + 1]
        peers = {
            f.removeprefix(parent).partition("/")[0]
            for f in folders - homes.keys()
            if f"{f}/".startswith(parent) and f"{f}/" != parent
        }
        # Among classes, `mask` and `shipping_label` are classes too, though their files be numbered alike.
        no_class_beside = all(stores_files(peer) or split_in(peer) for peer in peers)
        spans_classes = all(len(one) == 1 for one in owners) and len({one[0] for one in owners}) > 1
        if 2 * len(owners) > len(files) and (no_class_beside or spans_classes):
            masks.update(name for name, _ in files)
    return masks


def _sounds_like_masks(name: str) -> bool:
    return any(map(MASK.fullmatch, words(name)))


def _mask_folder(folder: str, folders: set[str]) -> str | None:
    """The outermost folder on this path that is named for masks, and does not hold all the images."""
    parts = folder.split("/")
    named = ("/".join(parts[: at + 1]) for at, part in enumerate(parts) if _sounds_like_masks(part))
    return next(
        (home for home in named if not all(f"{other}/".startswith(f"{home}/") for other in folders)), None
    )


def doubtful_masks(root: Path, images: list[str], classes: dict[str, str | None]) -> list[str]:
    """Lossless images that are named after a photo of their class, and are of another kind than it.

    `classes` gives each folder's class. One that sounds like masks may follow the photos of any other.
    """
    if not (lossless := [name for name in images if name.lower().endswith(_LOSSLESS)]):
        return []
    any_class = any(label and _sounds_like_masks(label) for label in set(classes.values()))

    def key(name: str, ending: str = "$^") -> tuple[str | None, str]:
        folder, _, base = name.rpartition("/")
        return None if any_class else classes[folder], re.sub(ending, "", base.rpartition(".")[0])

    def is_suspect(name: str) -> bool:
        return _sounds_like_masks(classes[name.rpartition("/")[0]] or "")

    photos = {
        key(name): name
        for name in (*reversed(lossless), *(n for n in images if not n.lower().endswith(_LOSSLESS)))
        if not (any_class and is_suspect(name))
    }
    pairs = [
        (name, photo)
        for name in lossless
        for photo in {photos.get(key(name), name), photos.get(key(name, "[ _.-][A-Za-z]+$"), name)} - {name}
        if not any_class or is_suspect(name)
    ]
    sample = pairs[:: max(1, len(pairs) // 8)] if len(pairs) >= max(4, len(images) / 5) else []
    differing = sum(_kind(root / name) != _kind(root / photo) for name, photo in sample)
    return [name for name, _ in pairs] if 2 * differing > len(sample) else []


def _kind(path: Path) -> tuple[str | None, str] | None:
    with contextlib.suppress(OSError, ValueError, Image.DecompressionBombError), Image.open(path) as image:
        return image.format, image.mode
    return None
