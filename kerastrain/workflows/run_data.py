"""Finds the shards that a run trains on, and writes them again from their source when they are gone."""

import contextlib
import dataclasses
import hashlib
import logging
import shutil
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np

from kerastrain import storage
from kerastrain.config.data import ConversionConfig
from kerastrain.errors import InputError
from kerastrain.records import cache, placing
from kerastrain.records.dataset import DataSet
from kerastrain.records.manifest import MANIFEST_NAME, holds_data_set, read_manifest
from kerastrain.records.splitting import TRAIN
from kerastrain.records.staging import staged
from kerastrain.records.writer import Converter, write_data_set, write_resplit
from kerastrain.runs import upgrade
from kerastrain.runs.folder import RunFolder
from kerastrain.runs.index import Index
from kerastrain.sources.corrections import corrected
from kerastrain.sources.opening import every_image, readings, unpacked
from kerastrain.sources.tree import Tree
from kerastrain.storage import Location
from kerastrain.workflows.convert import locate, open_data

log = logging.getLogger(__name__)


def run_data(folder: RunFolder) -> DataSet:
    """The run's own shards, wherever they can be had."""
    config = folder.read_record().config
    try:
        return _as_trained(folder, _stored(folder) or _written_again(folder, config.data, config.conversion))
    except InputError as error:
        raise InputError(
            f"Cannot make the shards of {folder.path} again from {config.data}. {error} If the data has "
            "moved, give it with --data. Without it the run still predicts and exports, `eval --data=IMAGES` "
            f"scores it, and `train --pretrained={folder.path}` goes on from its weights in a new --run_dir."
        ) from error


def split_as_run(
    folder: RunFolder, source: str, conversion: ConversionConfig, given: Collection[str] = ()
) -> DataSet:
    """Opens `source` for a run that has begun. If it has not changed, these are the run's own shards."""
    record = folder.read_record()
    if record.data.converter in upgrade.CONVERTERS and not folder.index.exists():
        with contextlib.suppress(InputError):
            return _written_again(folder, source, conversion)
    data, seen = open_data(source, conversion, given, basic_dicom=record.data.basic_dicom), folder.read_seen()
    # Another release, or another CPU's rounding, may find other twins in the same images.
    same_flags = conversion == record.config.conversion and not holds_data_set(Location.of(source))
    differs = data.fingerprint != record.data.fingerprint and folder.index.exists()
    if differs and same_flags and Index.of(data).has_examples_of(Index.read(folder.index)):
        return _stored(folder) or _written_again(folder, source, conversion)
    return _as_trained(folder, with_unseen_held_out(data, seen.inherited) if seen else data)


def with_unseen_held_out(data: DataSet, seen: np.ndarray) -> DataSet:
    """`data`, or a copy in the cache that validates on no image whose digest is in `seen`."""
    if not len(seen) or "train" not in data.manifest.splits:
        return data
    before, sides = data.sides(), placing.splits_without_seen(data, seen)
    if np.array_equal(before, sides):
        return data

    def write(folder: Path) -> None:
        with staged(folder) as stage:
            write_resplit(data, sides, stage)

    key = hashlib.sha256(data.fingerprint.encode() + sides.astype(np.uint8).tobytes()).hexdigest()[:20]
    resplit = cache.cached(f"resplit-{key}", write)
    lost = [name for name in data.manifest.splits if name not in resplit.manifest.splits]
    log.warning(
        "An earlier run has learnt %d held-out image(s) or their groups, so those are trained on instead. %s",
        ((before != TRAIN) & (sides == TRAIN)).sum(),
        f"That leaves no {' or '.join(lost)} split: add new images for a score that holds."
        if lost
        else f"{((before == TRAIN) & (sides != TRAIN)).sum()} unseen image(s) take their place.",
    )
    return resplit


def _as_trained(folder: RunFolder, data: DataSet) -> DataSet:
    """Joins the twins in older shards, unless the run is as old, and so dealt its folds without them."""
    return data.with_twins() if folder.index.exists() else data


def _stored(folder: RunFolder) -> DataSet | None:
    """The run's shards, if they are whole where it left them or where they were written again."""
    stored = folder.read_record().data
    path = Location.of(stored.path)
    with contextlib.suppress(InputError):
        if path.parent == cache.data_folder():
            data = cache.find(path.name)
        else:
            data = DataSet.open(path) if storage.fetch(path) else None
        if data and data.fingerprint == stored.fingerprint:
            return data
    return cache.find(_entry(folder))


def _entry(folder: RunFolder) -> str:
    return f"run-{folder.read_record().data.fingerprint[:20]}"


def _written_again(folder: RunFolder, source: str, conversion: ConversionConfig) -> DataSet:
    """Puts the shards that have the run's fingerprint in the cache. Raises if `source` cannot give them."""
    path, wanted = locate("data", source, conversion), folder.read_record().data.fingerprint
    if holds_data_set(path) and (data := DataSet.open(path)).fingerprint == wanted:
        return data
    log.info("Looking for the images of %s in %s.", folder.path, source)
    with storage.explain_write_errors(cache.data_folder()):
        cache.data_folder().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=storage.PARTIAL_PREFIX, dir=cache.data_folder()) as scratch:
            tree = Tree.at(path).without(conversion.exclude, conversion.relabel)
            tree = unpacked(tree, conversion.source, Path(scratch))
            for data in _attempts(folder, tree, conversion, Path(scratch, "shards")):
                if data.fingerprint == wanted:
                    if data.folder.parent == cache.data_folder():
                        return data
                    return cache.cached(_entry(folder), data.folder.rename)
    raise InputError("It has changed since, or an earlier release misread it.")


def _attempts(folder: RunFolder, tree: Tree, conversion: ConversionConfig, place: Path) -> Iterator[DataSet]:
    """Yields each data set that may be the run's. Each takes the `place` of the one before."""
    if folder.index.exists():
        place.mkdir()
        images = every_image(tree, conversion.source)
        Index.read(folder.index).write_shards(images, conversion.max_side, place)
        yield DataSet.open(place)
        return
    stored, seen = folder.read_record().data, folder.read_seen()
    converter = upgrade.CONVERTERS.get(stored.converter, Converter())
    conversion = dataclasses.replace(conversion, pixel_range=stored.pixel_range)
    for reading in readings(tree, conversion.source):
        shutil.rmtree(place, ignore_errors=True)
        place.mkdir()
        try:
            write_data_set(corrected(reading.open(), conversion), place, conversion, converter)
        except InputError as error:
            log.debug("%s", error)
            continue
        if (manifest := read_manifest(place)).stored_task:  # The weights rely on the run's own scaling.
            manifest = dataclasses.replace(manifest, stored_task=stored.task)
            storage.write_json(place / MANIFEST_NAME, manifest.to_json())
        yield with_unseen_held_out(DataSet.open(place), seen.inherited) if seen else DataSet.open(place)
