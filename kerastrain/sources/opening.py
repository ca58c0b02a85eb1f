"""Tells a source's format from its content, and opens it under its one reading, or asks."""

import collections
import contextlib
import itertools
import shlex
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from kerastrain.config.data import SourceConfig
from kerastrain.config.flagfile import as_text
from kerastrain.errors import InputError
from kerastrain.records import dicom
from kerastrain.records.listing import foreign_images, head_of
from kerastrain.records.manifest import SPLITS
from kerastrain.records.source import Item, Label
from kerastrain.sources import archive, arrays, cifar, idx, parquet, record_files, webdataset
from kerastrain.sources.classes import LabelledSource, class_lists, task_and_targets
from kerastrain.sources.join import read_images
from kerastrain.sources.listings import ImageFiles
from kerastrain.sources.survey import NoLabels
from kerastrain.sources.table_files import SUFFIXES
from kerastrain.sources.tree import Flags, Question, Tree, chosen
from kerastrain.text import some


class Container(NamedTuple):
    """A format whose files hold the images inside them."""

    formats: tuple[str, ...]  # its values of --format
    files: Callable[[Tree], list[str]]  # the source's files that are in this format
    read: Callable[[Tree, list[str], SourceConfig], LabelledSource]


# Those with a sure signature come first.
CONTAINERS = (
    Container(("tfrecord",), record_files.tfrecord_files, record_files.read_tfrecords),
    Container(("idx",), idx.idx_files, idx.read),
    Container(("parquet",), parquet.parquet_files, parquet.read),
    Container(("webdataset",), webdataset.webdataset_files, webdataset.read),
    Container(("npz",), arrays.npz_files, arrays.read),
    Container(("ofrecord",), record_files.ofrecord_files, record_files.read_ofrecords),
    Container(("cifar10", "cifar100"), cifar.cifar_files, cifar.read),
)
_ILLUSTRATIONS = 10  # Up to this many small pictures beside a container may be those of its README.
# Looking into every box or caption file would take longer than reading the images.
_NO_CONTAINER = (".txt", ".md", ".xml", ".json", ".csv")
_MOST_TRIES, _MOST_LINES = 40, 8
_ITEMS_TRIED = 1000  # of a container, whose files are long to read
# Choices that are made without a question, or that an earlier release made otherwise.
_OTHER_CHOICES: tuple[Flags, ...] = ({"format": "folders"}, {"format": "table"}, {"label_column": "none"})


@dataclass(frozen=True)
class Reading:
    """One way to read a source: its files, and flags that give each folder level and column its role."""

    files: ImageFiles
    config: SourceConfig
    known: Collection[str] = ()  # a model's classes or tags, which are matched before a cell is cut

    def open(self) -> LabelledSource:
        """Raises a `Question` if the flags leave one open."""
        source, task, known = _read(self.files, self.config, self.known), self.config.label_kind, self.known
        source.targets_of = lambda labels: task_and_targets(labels, source, task, known)
        return source

    def under(self, flags: Flags) -> "Reading":
        return replace(self, config=replace(self.config, **flags))


def needs_unpacking(tree: Tree, config: SourceConfig) -> bool:
    """Whether the images are in archives: the source is one, or a folder that has them and no image."""
    if config.format == "webdataset" or not (tree.single or (len(tree.images) <= 1 and not config.image_dir)):
        return False
    if not any(archive.is_archive(tree.root / name) for name in tree.others[:1000]):
        return False
    return not (webdataset.webdataset_files(tree) if tree.single else _containers(tree))


def unpacked(tree: Tree, config: SourceConfig, scratch: Path) -> Tree:
    """Unpacks into `scratch` if need be, and once more for archives in an archive."""
    for depth in range(2):
        if needs_unpacking(tree, config):
            folder = scratch / "unpacked" if depth == 0 else tree.root
            tree = archive.unpack(tree, folder, config.table_encoding)
    return tree


def open_source(tree: Tree, config: SourceConfig, known: Collection[str] = ()) -> LabelledSource:
    """Opens the source, or refuses with the flags for each sensible reading and what that gives."""
    reading = Reading(ImageFiles(tree), config, known)
    try:
        return reading.open()
    except Question as question:
        lines: dict[tuple[object, ...], str] = {}
        for flags, source in _answered(reading, question):
            with contextlib.suppress(InputError):
                if outcome := _outcome(source):
                    flags = flags | ({"on_error": "skip"} if outcome.skips else {})
                    written = " ".join(f"--{name}={shlex.quote(as_text(x))}" for name, x in flags.items())
                    lines.setdefault(outcome, f"\n  {written}  ({outcome.gives})")
            if len(lines) == _MOST_LINES:
                break
        advice = f"\n{'Any of these lines' if len(lines) > 1 else 'This'} converts it:" if lines else ""
        raise InputError(f"{question}{advice}{''.join(lines.values())}") from None


def readings(tree: Tree, config: SourceConfig) -> Iterator[Reading]:
    """Yields each sensible reading that `config` allows, the default first. Some may give the same items."""
    files, seen = ImageFiles(tree), []
    is_open = config.format == "auto" and not (config.label_column or tree.single)
    for choice in ({}, *(_OTHER_CHOICES if is_open else ())):
        start = Reading(files, config).under(choice)
        try:
            start.open()
            found = [start]
        except Question as question:
            found = [start.under(flags) for flags, _ in _answered(start, question)]
        except InputError:
            continue
        for reading in found:
            ungrouped = [] if config.group_column else [reading.under({"group_column": "none"})]
            for one in (reading, *ungrouped):
                if one.config not in seen:
                    seen.append(one.config)
                    yield one


def every_image(tree: Tree, config: SourceConfig) -> Iterator[Item]:
    """Yields the images of the source under every name that they can have, whatever their labels."""
    yield from (Item(name, tree.root / name) for name in tree.images)
    if _containers(tree):
        for reading in itertools.islice(readings(replace(tree, names=tree.others), config), 1):
            yield from reading.open().items
    with contextlib.suppress(InputError):
        for table in ImageFiles(tree).listings(config).tables if tree.single or config.image_dir else ():
            for cell, image in zip(table.paths, table.images, strict=True):
                if isinstance(image, str):
                    name = cell.replace("\\", "/") if Path(image).is_absolute() else image
                    yield Item(name, tree.root / image)


def _answered(reading: Reading, question: Question) -> Iterator[tuple[Flags, LabelledSource]]:
    """Tries the answers, and those to the questions that they lead to. Yields the ones that open."""
    pending, tried = list(question.answers), list[Flags]()
    while pending and len(tried) < _MOST_TRIES:
        flags = pending.pop(0)
        if flags in tried or reading.under(flags).config == reading.config:
            continue
        tried.append(flags)
        try:
            yield flags, reading.under(flags).open()
        except Question as further:
            # An answer may narrow --tables, but never takes back another choice.
            kept = {name: value for name, value in flags.items() if name != "tables"}
            pending[:0] = [flags | more for more in further.answers[:4] if kept.keys().isdisjoint(more)]
        except InputError:
            continue


class _Outcome(NamedTuple):
    """What a reading gives."""

    gives: str  # the task, a few labels, and the counts
    skips: bool
    digest: int  # of which image has which label


def _outcome(source: LabelledSource) -> _Outcome | None:
    """None for nonsense: one class, a class for each image, or more bad rows than good."""
    counts: collections.Counter[str] = collections.Counter()
    labels: dict[Label, int] = {}
    digest, limit = 0, None if source.image_names else _ITEMS_TRIED
    for item in itertools.islice(source.items, limit):
        fate = "none" if item.label is None else item.split or "train"
        fate = "skipped" if isinstance(item.content, InputError) else fate
        counts[fate] += 1
        if fate in SPLITS:
            digest ^= hash((item.name, fate, labels.setdefault(item.label, len(labels))))
    written = sum(counts[split] for split in SPLITS)
    is_sample = counts.total() == limit
    if written <= counts["skipped"] or (len(labels) < 2 and not is_sample):
        return None
    task, _ = source.targets_of(list(labels))
    if not source.outputs and task.name == "single_label" and written > 5 and len(labels) > 0.9 * written:
        return None
    fates = {**{split: split for split in SPLITS}, "none": "with no label", "skipped": "skipped"}
    shown = ", ".join(f"{counts[fate]:,} {what}" for fate, what in fates.items() if counts[fate])
    gives = f"{task.name}: {some(task.classes, 4)}; {'at the start, ' * is_sample}{shown}"
    return _Outcome(gives, counts["skipped"] > 0, digest)


def _containers(tree: Tree) -> list[tuple[Container, list[str]]]:
    names = [name for name in tree.others if not name.lower().endswith(_NO_CONTAINER)]
    unknown = tree if tree.single else replace(tree, names=names)
    return [(container, files) for container in CONTAINERS if (files := container.files(unknown))]


def _read(files: ImageFiles, config: SourceConfig, known: Collection[str]) -> LabelledSource:
    tree = files.tree
    for container in CONTAINERS:
        if config.format in container.formats:
            unknown = [name for name in tree.others if not name.lower().endswith(_NO_CONTAINER)]
            return _read_container(container, container.files(tree) or unknown, tree, config)
    if config.format != "auto" or not (found := _containers(tree)):
        _require_images(tree, config)
        if scan := next((name for name in tree.images if name.lower().endswith(dicom.SUFFIXES)), None):
            dicom.require_reader(f"The DICOM file {scan}")
        return read_images(files, config, known)
    container, names = found[0]
    if not tree.images or _illustrates(tree, names):
        return _read_container(container, names, tree, config)
    packed = {name for _, names in found for name in names}
    loose = ImageFiles(replace(tree, names=[name for name in tree.names if name not in packed]))
    others = f"{some(names)}, which --format={container.formats[0]} reads"
    try:
        source = read_images(loose, config, known)
    except NoLabels:
        return _read_container(container, names, tree, config)
    except InputError as error:
        answers = error.answers if isinstance(error, Question) else ()
        message = f"{error} The source also holds {others}."
        raise Question(message, *answers, {"format": container.formats[0]}) from error
    if source.format != "table" and len({name.rpartition("/")[0] for name in tree.images}) == 1:
        return _read_container(container, names, tree, config)
    source.note("Ignored", others)
    return source


def _illustrates(tree: Tree, files: list[str]) -> bool:
    def size(names: list[str]) -> int:
        return sum(path.stat().st_size for path in tree.paths(names) if path.is_file())

    if len(tree.images) > _ILLUSTRATIONS or all(name.lower().endswith(".npz") for name in files):
        return False
    return files[0].endswith(".parquet") or size(tree.images) < size(files)


def _read_container(
    container: Container, names: list[str], tree: Tree, config: SourceConfig
) -> LabelledSource:
    if config.label_pattern:
        raise InputError(f"--label_pattern is for image files, and {tree.shown} has its own labels. Drop it.")
    if not (names := [name for name in names if chosen(name, config.tables)]):
        raise InputError(f"{tree.shown} holds no {container.formats[0]} file. Check --format and --tables.")
    source = container.read(tree, names, config)
    source.name_classes(class_lists(tree, names[0]), config)
    source.paths = list(source.paths)
    if not source.reading:
        source.note("Labels", f"the {source.format} files {some([path.name for path in source.paths])}")
        source.note("Splits", "the names of the files or arrays")
    if others := sorted(set(tree.paths(tree.names)) - set(source.paths)):
        source.note("Ignored", some([path.relative_to(tree.root).as_posix() for path in others]))
    return source


def _require_images(tree: Tree, config: SourceConfig) -> None:
    if tree.single:
        head = head_of(tree.root / tree.names[0], 512)
        is_text = not any(byte < 9 for byte in head) or head.startswith((b"\xff\xfe", b"\xfe\xff"))
        is_table = is_text or config.format == "table" or tree.names[0].lower().endswith(SUFFIXES)
        if is_table and not tree.images:
            return
    elif tree.images or config.image_dir:
        return
    tables = [name for name in tree.others if name.lower().endswith((".csv", ".tsv", ".jsonl", ".xlsx"))]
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
