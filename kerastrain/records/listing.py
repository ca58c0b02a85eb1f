"""The files under a folder, without the junk that systems and tools leave there."""

import collections
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from kerastrain.errors import InputError
from kerastrain.records import dicom, limits
from kerastrain.records.images import SIGNATURE_BYTES, image_format
from kerastrain.records.manifest import holds_data_set
from kerastrain.records.names import in_natural_order

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff"),
    *(".heic", ".heif", ".avif", ".jp2", ".ppm", ".pgm", ".pbm", ".pnm", *dicom.SUFFIXES),
)
# Kinds of files that may hold someone's images, and that we do not read.
_FOREIGN = {
    "NIfTI or other volumes": (".nii", ".nii.gz", ".mha", ".mhd", ".nrrd"),
    "camera raw files": (".cr2", ".cr3", ".nef", ".arw", ".dng", ".raf", ".orf", ".rw2", ".raw"),
    "microscope or slide files": (".svs", ".ndpi", ".mrxs", ".czi", ".nd2", ".lif"),
    "videos": (".mp4", ".avi", ".mov", ".mkv", ".webm"),
    "single NumPy arrays": (".npy",),
    "HDF5, Arrow, LMDB or RecordIO files": (".h5", ".hdf5", ".arrow", ".mdb", ".rec"),
    "pickles, which can run any code": (".pkl", ".pickle", ".p", ".pt"),
    "7z or RAR archives": (".7z", ".rar"),
    "pictures in a rare or vector format": (".jxl", ".psd", ".exr", ".tga", ".fits", ".svg", ".eps", ".pdf"),
}
_JUNK = {
    *("__macosx", "__pycache__", "thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r", "dicomdir"),
    *("@eadir", "$recycle.bin", "system volume information", "lost+found"),
}
# Our own output beside the class folders holds pictures and tables, but no class or label.
_OUTPUT_MARKS = ("run.flags", "inspection.json", "audit.html", "eval.json")
_MAX_VISITS = 100


def is_junk(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _JUNK


def has_image_suffix(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def is_image(folder: Path, name: str) -> bool:
    """Judges by extension, so that a damaged image is reported, or else by content."""
    return has_image_suffix(name) or image_format(head_of(folder / name)) is not None


def foreign_images(names: Sequence[str]) -> str:
    """Says which kind of file that we do not read is most common among `names`, or nothing."""
    found = {kind: [n for n in names if n.lower().endswith(suffixes)] for kind, suffixes in _FOREIGN.items()}
    kind = max(found, key=lambda kind: len(found[kind]))
    if not found[kind]:
        return ""
    fix = "Unpack them" if "archives" in kind else "Save their images as PNG or JPEG"
    return f"{len(found[kind]):,} file(s), such as {found[kind][0]}, are {kind}; we do not read those. {fix}."


def head_of(path: Path, size: int = SIGNATURE_BYTES) -> bytes:
    try:
        if not path.is_file():
            return b""
        with path.open("rb") as file:
            return file.read(size)
    except OSError:
        return b""


def first_zip_member(path: Path) -> bytes | None:
    """The name of a zip file's first member, which tells what the file is for. None for any other file."""
    head = head_of(path, 1024)
    return head[30 : 30 + int.from_bytes(head[26:28], "little")] if head.startswith(b"PK\x03\x04") else None


def image_files(folder: Path) -> list[Path]:
    """The images under `folder` at any depth, sorted as a person would."""
    return [folder / name for name in in_natural_order(n for n in walk(folder) if is_image(folder, n))]


def walk(folder: Path, *, strict: bool = True) -> Iterator[str]:
    """Yields each file's path from `folder`, with forward slashes, in a fixed order. Links are followed.

    Unless `strict`, folders that cannot be listed are passed over.
    """
    visits: collections.Counter[Path] = collections.Counter()
    pending: list[tuple[str, tuple[Path, ...]]] = [("", (folder.resolve(),))]
    while pending:
        prefix, trail = pending.pop()
        if not strict and len(trail) > limits.MAX_DEPTH:
            continue
        limits.require_depth(len(trail) - 1, folder)
        try:
            files, folders = _entries(folder / prefix)
        except OSError as error:
            if not strict:
                continue
            raise InputError(
                f"Cannot list {folder / prefix}: {error.strerror}. Check the path and its permissions."
            ) from error
        if prefix and (any(mark in files for mark in _OUTPUT_MARKS) or holds_data_set(folder / prefix)):
            continue
        yield from (prefix + name for name in files)
        for name in reversed(folders):
            if (target := trail[-1] / name).is_symlink():
                target = target.resolve()
                is_alias = target.parent == trail[-1] and target.name in folders
                if is_alias or any(passed.is_relative_to(target) for passed in trail):
                    continue  # a second name for a folder beside it, or a link back up
            visits[target] += 1
            if visits[target] > _MAX_VISITS:
                raise InputError(
                    f"Links under {folder} reach {target} over {_MAX_VISITS} times. Remove them."
                )
            pending.append((f"{prefix}{name}/", (*trail, target)))


def _entries(folder: Path) -> tuple[list[str], list[str]]:
    files: list[str] = []
    folders: list[str] = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if not is_junk(entry.name):
                (folders if _is_folder(entry) else files).append(entry.name)
    return sorted(files), sorted(folders)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link to itself
        return False
