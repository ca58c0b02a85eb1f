"""Converts any source to a data set: into a folder of the user's choice, or once into the cache."""

import itertools
import logging
import re
import shlex
from collections.abc import Collection, Sequence
from pathlib import Path

from kerastrain import storage
from kerastrain.config.data import ConversionConfig, ConvertConfig, is_named, require_source
from kerastrain.config.flagfile import as_text
from kerastrain.errors import InputError
from kerastrain.records.cache import cached, listing_key
from kerastrain.records.dataset import DataSet
from kerastrain.records.depth import OtherRangeNeeded
from kerastrain.records.manifest import MANIFEST_NAME, holds_data_set, read_manifest
from kerastrain.records.staging import is_unfinished, staged
from kerastrain.records.writer import Converter, write_data_set
from kerastrain.sources import named
from kerastrain.sources.archive import is_archive
from kerastrain.sources.classes import CLASS_LISTS, LabelledSource
from kerastrain.sources.corrections import corrected, list_digests
from kerastrain.sources.opening import needs_unpacking, open_source, unpacked
from kerastrain.sources.tree import Tree
from kerastrain.storage import Location
from kerastrain.workflows.review import command

log = logging.getLogger(__name__)

# These do their work on shards too, or have nothing to do there.
_FLAGS_FOR_SHARDS = ("exclude", "relabel", "max_side", "on_error", "task", "image_dir")
# Recipes set these, and a score holds without them.
_HARMLESS = ("val_fraction", "num_shards", "split_seed")
_FRACTIONS = {"val_fraction": "validation", "test_fraction": "test"}


def run(config: ConvertConfig) -> DataSet:
    storage.require_writable("output", config.output)
    tree = Tree.at(locate("input", config.input, config.conversion)).without(
        config.conversion.exclude, config.conversion.relabel
    )
    return _warned(_convert(tree, None, config.output, config.conversion))


def open_data(
    source: str,
    conversion: ConversionConfig,
    given: Collection[str] = (),
    known: Sequence[str] = (),
    *,
    basic_dicom: bool = False,
) -> DataSet:
    """Opens shards as they are. Anything else is converted into the cache, unless it is there already.

    `given` names the flags that the user gave, so that those with no effect on shards are refused.
    `known` are a model's classes or tags, which are matched before a table's cell is cut.
    `basic_dicom` is that of the model that will see the images.
    """
    require_source("data", source)
    path = locate("data", source, conversion)
    if path.name == MANIFEST_NAME and holds_data_set(path.parent):
        path = path.parent
    if holds_data_set(path):
        data = DataSet.open(path)
        if conversion.source.label_kind not in ("auto", stored := data.manifest.task.name):
            raise InputError(
                f"{path} holds shards for --task={stored}, not {conversion.source.task}. Give the images and "
                "labels that they were made from."
            )
        _check_flags_for_shards(data, conversion, given)
        if not _changes_images(conversion, data):
            return data
        same_splits = {"val_fraction": 0, "test_fraction": 0, "group_pattern": None, "group_column": None}
        conversion = ConversionConfig.pick(conversion.values() | same_splits)
    # An archive is known by its own state, so that finding it in the cache needs no unpacking.
    tree = Tree.at(path).without(conversion.exclude, conversion.relabel)
    opened = None if needs_unpacking(tree, conversion.source) else open_source(tree, conversion.source, known)
    settings = {
        **conversion.values(),
        **list_digests(conversion),
        "source": str(path.resolve()),
        "known": list(known),
        "basic_dicom": basic_dicom,
    }
    key = listing_key(opened.paths if opened else tree.paths(tree.names), settings)
    title = re.sub(r"[^\w-]+", "_", source if is_named(source) else path.resolve().stem, flags=re.ASCII)[:40]

    def convert(folder: Path) -> None:
        log.info("Converting %s into %s, where later commands will find it.", source, folder)
        data = _convert(tree, opened, folder, conversion, known, basic_dicom)
        for line in data.manifest.conversion.reading:
            log.info("%s", line)

    return _warned(cached(f"{title}-{key}", convert))


def advice_for_validation(source: str) -> str:
    """Tells how to give `source` a validation split, as a sentence without its full stop."""
    path = Location.of(source)
    path = path.parent if path.name == MANIFEST_NAME else path
    if holds_data_set(path):
        return f"These shards have none: {_converting_again(path, {'val_fraction': 0.1})}"
    return "Set --val_fraction above 0"


def _converting_again(folder: Path, flags: dict[str, object]) -> str:
    folder = folder.resolve()
    names = (f"{folder.name}-{number}" for number in itertools.count(2))
    output = next(place for place in map(folder.with_name, names) if not storage.exists(place))
    line = command("convert", {"input": folder, "output": output, **flags})
    return f"run `{line}` and give that output as --data"


def _check_flags_for_shards(data: DataSet, conversion: ConversionConfig, given: Collection[str]) -> None:
    splits = data.manifest.splits
    defaults = ConversionConfig().values()
    done = defaults | data.manifest.conversion.settings
    done |= {flag: 0 for flag, split in _FRACTIONS.items() if split not in splits}
    ignored = {
        name: value
        for name, value in conversion.values().items()
        if name in given and name not in _FLAGS_FOR_SHARDS and as_text(value) != as_text(done[name])
    }
    if not ignored:
        return
    # Converting shards again can cut a missing split, but neither undoes one nor reads the source anew.
    redone = {"num_shards", *(flag for flag, split in _FRACTIONS.items() if split not in splits)}
    if splits.keys() == {"train"}:
        redone |= {"split_seed", "group_pattern"}
    flags = shlex.join(f"--{name}={as_text(value)}" for name, value in ignored.items())
    if ignored.keys() <= redone:
        advice = _converting_again(data.folder, ignored)
    else:
        advice = "give the images that the shards were made from as --data"
    if any(name not in _HARMLESS and value != defaults[name] for name, value in ignored.items()):
        raise InputError(
            f"{flags} cannot apply to the finished shards in {data.folder}. Drop that, or {advice}."
        )
    log.warning(
        "Ignoring %s, since %s holds finished shards. For it to apply, %s.", flags, data.folder, advice
    )


def locate(flag: str, source: str, conversion: ConversionConfig) -> Path:
    """The local path of a source, after any download."""
    path = named.fetch(source) if is_named(source) else Location.of(source)
    for other in filter(None, (conversion.exclude, conversion.relabel, conversion.source.image_dir)):
        storage.fetch(other)
    storage.require_path(flag, path)
    if path.is_file() and not is_archive(path):
        # A table's images, or the other half of an IDX pair, lie around it.
        alone = conversion.source.image_dir or path.suffix.lower() == ".npz"
        storage.fetch_around(path, *(CLASS_LISTS if alone else (".", "../images")))
    if path.is_dir() and is_unfinished(path):
        raise InputError(f"{path} holds a conversion that has not finished. Repeat the convert command.")
    return path


def _changes_images(conversion: ConversionConfig, data: DataSet) -> bool:
    done = data.manifest.conversion.settings
    asked = {"max_side": conversion.max_side, **list_digests(conversion)}
    return any(value is not None and value != done.get(name) for name, value in asked.items())


def _convert(
    tree: Tree,
    source: LabelledSource | None,
    output: Path,
    conversion: ConversionConfig,
    known: Sequence[str] = (),
    basic_dicom: bool = False,
) -> DataSet:
    with staged(output) as stage:
        if source is None:
            tree = unpacked(tree, conversion.source, stage)
            source = open_source(tree, conversion.source, known)
        if holds_data_set(tree.root) and not tree.single:
            earlier = read_manifest(tree.root)
            source.pixel_range, basic_dicom = earlier.pixel_range, earlier.basic_dicom
        while True:
            try:
                write_data_set(
                    corrected(source, conversion), stage, conversion, Converter(basic_dicom=basic_dicom)
                )
                break
            except OtherRangeNeeded as other:  # Nearly always at the first image, and five times at most.
                source = open_source(tree, conversion.source, known)
                source.pixel_range = other.pixel_range
    return DataSet.open(output)


def _warned(data: DataSet) -> DataSet:
    report = data.manifest.conversion
    for warning in report.warnings:
        log.warning("%s", warning)
    if report.skipped:
        log.warning(
            "Skipped %d unusable image(s); %s gives each with its reason.",
            len(report.skipped),
            data.folder / MANIFEST_NAME,
        )
    return data
