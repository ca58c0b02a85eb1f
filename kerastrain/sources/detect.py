"""Tells a source's format from its content, opens it, and tries out the advice that a refusal gives."""

import shlex
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from kerastrain.config.data import SourceConfig
from kerastrain.config.flagfile import as_text
from kerastrain.errors import InputError
from kerastrain.records import dicom
from kerastrain.records.classes import task_and_targets
from kerastrain.records.listing import foreign_images, head_of
from kerastrain.records.source import Source, Tree, Undecided, some
from kerastrain.sources import (
    archive,
    arrays,
    cifar,
    folders,
    idx,
    layout,
    parquet,
    record_files,
    released,
    webdataset,
)
from kerastrain.sources.plausibility import NoClasses
from kerastrain.sources.table_files import DELIMITED, SUFFIXES


class Container(NamedTuple):
    """A format whose files hold the images inside them. Loose image files are read by `layout`."""

    formats: tuple[str, ...]  # its values of --format
    files: Callable[[Tree], list[str]]  # the source's files that are in this format
    read: Callable[[Tree, SourceConfig], Source]
    in_first_release: bool = True


# Those with a sure signature come first.
CONTAINERS = (
    Container(("tfrecord",), record_files.tfrecord_files, record_files.read_tfrecord),
    Container(("idx",), idx.idx_files, idx.read),
    Container(("parquet",), parquet.parquet_files, parquet.read_parquet, False),
    Container(("webdataset",), webdataset.webdataset_files, webdataset.read_webdataset, False),
    Container(("npz",), arrays.npz_files, arrays.read_npz),
    Container(("ofrecord",), record_files.ofrecord_files, record_files.read_ofrecord),
    Container(("cifar10", "cifar100"), cifar.cifar_files, cifar.read),
)
_ILLUSTRATIONS = 10  # Up to this many small pictures beside a container may be those of its README.


def needs_unpacking(tree: Tree, config: SourceConfig) -> bool:
    """Whether the images are in archives: the source is one, or a folder that has them and no image."""
    if config.format == "webdataset" or not (tree.single or (len(tree.images) <= 1 and not config.image_dir)):
        return False
    if not any(archive.is_archive(tree.root / name) for name in tree.others[:1000]):
        return False
    if tree.single:
        return config.as_released or not webdataset.webdataset_files(tree)
    return not config.as_released and not _containers(tree, config)


def unpacked(tree: Tree, config: SourceConfig, scratch: Path) -> Tree:
    """Unpacks into `scratch` if need be, and once more for archives in an archive."""
    for depth in range(2):
        if needs_unpacking(tree, config):
            tree = archive.unpack(tree, scratch / "unpacked" if depth == 0 else tree.root)
    return tree


def open_source(tree: Tree, config: SourceConfig) -> Source:
    try:
        source = _read(tree, config)
        source.targets_of = lambda labels: task_and_targets(labels, source, config.task)
        return source
    except Undecided as doubt:
        ways = [
            (meaning, flags) for meaning, choice in doubt.choices if (flags := _tried(tree, config, choice))
        ]
        lines = dict.fromkeys(f"\n  {flags}  ({meaning})" for meaning, flags in ways)
        advice = f"\n{'Any of these lines' if len(lines) > 1 else 'This'} converts it:" if lines else ""
        raise InputError(f"{doubt}{advice}{''.join(lines)}") from None


def _tried(tree: Tree, config: SourceConfig, choice: dict[str, Any], depth: int = 3) -> str | None:
    """The choice as flags, with any more that the source then asks for. None if it leads nowhere."""
    try:
        source = _read(tree, replace(config, **choice))
    except Undecided as doubt:
        further = ({**choice, **more} for _, more in doubt.choices if depth and {**choice, **more} != choice)
        return next(filter(None, (_tried(tree, config, more, depth - 1) for more in further)), None)
    except InputError:
        return None
    rows = source.items if isinstance(source.items, list) else []
    bad = sum(isinstance(item.content, InputError) for item in rows)
    if rows and not any(item.label is not None and isinstance(item.content, Path) for item in rows):
        return None
    flags = choice | ({"on_error": "skip"} if bad else {})
    return " ".join(f"--{name}={shlex.quote(as_text(value))}" for name, value in flags.items())


def _containers(tree: Tree, config: SourceConfig) -> list[tuple[Container, list[str]]]:
    # Looking into every box or caption file would take longer than reading the images.
    unknown = (
        tree
        if tree.single
        else replace(
            tree, names=[n for n in tree.others if not n.lower().endswith((".txt", ".xml", ".json", ".csv"))]
        )
    )
    known = (container for container in CONTAINERS if container.in_first_release or not config.as_released)
    return [(container, files) for container in known if (files := container.files(unknown))]


def _read(tree: Tree, config: SourceConfig) -> Source:
    for container in CONTAINERS:
        if config.format in container.formats:
            return _read_container(container, tree, config)
    if config.as_released:
        return released.read(
            tree, config, lambda: next((c.read(tree, config) for c, _ in _containers(tree, config)), None)
        )
    if config.takes_folders_as_they_are:
        return _read_folders(tree, config)
    found = [] if config.format == "table" else _containers(tree, config)
    if not found:
        _require_images(tree, config)
        if scan := next((name for name in tree.images if name.lower().endswith(dicom.SUFFIXES)), None):
            dicom.require_reader(f"The DICOM file {scan}")
        return layout.read(tree, config)
    container, files = found[0]
    if tree.images and not _illustrates(tree, files):
        loose = replace(
            tree, names=[name for name in tree.names if all(name not in other for _, other in found)]
        )
        others = f"{some(files)}, which --format={container.formats[0]} reads"
        try:
            source = layout.read(loose, config)
        except NoClasses:
            return _read_container(container, tree, config)
        except InputError as error:
            choices = error.choices if isinstance(error, Undecided) else ()
            raise Undecided(
                f"{error} The source also holds {others}.",
                *choices,
                ("those files", {"format": container.formats[0]}),
            ) from error
        if source.format == "table" or len(folders.best_reading(tree.images, tree.shown).labels()) > 1:
            source.note("Ignored", others)
            return source
    return _read_container(container, tree, config)


def _read_folders(tree: Tree, config: SourceConfig) -> Source:
    """For --format=folders or classes. Tables still give splits and groups, unless they raise a question."""
    try:
        return layout.read(tree, config)
    except Undecided as doubt:
        source = folders.read_as_they_are(tree, config)
        source.warn(f"Only the folders were read, for --format={config.format}. {doubt}")
        return source


def _illustrates(tree: Tree, files: list[str]) -> bool:
    def size(names: list[str]) -> int:
        return sum(path.stat().st_size for path in tree.paths(names) if path.is_file())

    stray = all(name.lower().endswith(".npz") for name in files)
    return (
        not stray
        and len(tree.images) <= _ILLUSTRATIONS
        and (size(tree.images) < size(files) or files[0].endswith(".parquet"))
    )


def _read_container(container: Container, tree: Tree, config: SourceConfig) -> Source:
    if config.label_pattern:
        raise InputError(
            f"--label_pattern is for image files, and {tree.shown} holds its own labels. Drop it."
        )
    source = container.read(tree, config)
    source.paths = list(source.paths)
    if not source.reading:
        used = [path.name for path in source.paths]
        source.note("Labels", f"the {source.format} files {some(used)}")
        source.note("Splits", "the names of the files or arrays")
    if others := sorted(set(tree.paths(tree.names)) - set(source.paths)):
        source.note("Ignored", some(path.relative_to(tree.root).as_posix() for path in others))
    return source


def _require_images(tree: Tree, config: SourceConfig) -> None:
    if tree.single:
        head = head_of(tree.root / tree.names[0], 512)
        is_text = not any(byte < 9 for byte in head) or head.startswith((b"\xff\xfe", b"\xfe\xff"))
        if not tree.images and (
            is_text or config.format == "table" or tree.names[0].lower().endswith(SUFFIXES)
        ):
            return
    elif tree.images or config.image_dir:
        return
    tables = [name for name in tree.others if name.lower().endswith((*DELIMITED, ".xlsx"))]
    if tables and not tree.single and not foreign_images(tree.others):
        raise InputError(
            f"Found no labelled images in {tree.shown}: it has {some(tables)} but no image. Give the folder "
            "that holds both, or add --image_dir."
        )
    what = "It is in no format that we read."
    if not tree.single:
        what = f"It holds only {some(tree.names)}." if tree.names else "It is empty."
    raise InputError(
        f"Found no labelled images in {tree.shown}. {foreign_images(tree.others) or what} Sources are: class "
        "folders, a table of paths and labels, Parquet, WebDataset, IDX, CIFAR binary, .npz, TFRecord and "
        "OFRecord, also in a zip or tar."
    )
