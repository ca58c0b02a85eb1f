"""Writes the images of a source as shuffled shards and a manifest."""

import array
import collections
import dataclasses
import hashlib
import io
import itertools
import math
import os
import tempfile
from collections.abc import Iterable, Iterator, MutableSequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from kerastrain import storage
from kerastrain.config.data import ConversionConfig
from kerastrain.errors import InputError
from kerastrain.progress import Advance, progress
from kerastrain.records import placing, splitting
from kerastrain.records.classes import task_and_targets, without_emptied
from kerastrain.records.dataset import DataSet
from kerastrain.records.depth import RangeChoice
from kerastrain.records.example import Record, serialise_record
from kerastrain.records.exclusion import Exclusion
from kerastrain.records.framing import frame
from kerastrain.records.manifest import (
    MANIFEST_NAME,
    SPLITS,
    ConversionReport,
    Manifest,
    Shard,
    Split,
    offsets_name,
    shard_name,
)
from kerastrain.records.relabelling import Relabelling
from kerastrain.records.source import Source
from kerastrain.records.spool import FORMATS, Spool
from kerastrain.tasks import Task

SHARD_BYTES = 128 << 20
_BLOCK_BYTES = 1 << 20
_BLOCKS_PER_SYNC = 8


def write_data_set(source: Source, folder: Path, config: ConversionConfig) -> None:
    """Fills `folder`, which also holds the temporary files. See `staging.staged` for making that atomic."""
    exclusion = Exclusion(config.exclude)
    relabelling = Relabelling(config.relabel, config.max_side, RangeChoice(config, source.pixel_range).value)
    with tempfile.TemporaryFile(dir=folder) as entries, tempfile.TemporaryFile(dir=folder) as thumbnails:
        spool = Spool(entries, thumbnails)
        spool.fill(source, exclusion, relabelling, config)
        _require_usable(spool, config.on_error)
        rows = spool.rows
        task, distinct = task_and_targets(spool.labels, source, config.source.task)
        targets = distinct[rows["label"]]
        relabelled = relabelling.apply(targets, task)
        if not task.target_shape:
            task = dataclasses.replace(task, classes=without_emptied(task.classes, targets, distinct, source))
        held_out = placing.place(spool, targets, task, source, config)
        measured = np.flatnonzero(rows["split"] == rows["split"].min())  # training, when there is any
        task = task.measured(targets[measured])
        moments = spool.mean_moments(measured)
        with progress("Writing shards", len(rows)) as advance:
            splits = {
                name: _write_spooled(spool, name, targets, task, folder, config, advance)
                for number, name in enumerate(SPLITS)
                if number in rows["split"]
            }
    _warn_of_gaps(source, spool, exclusion, relabelling, task, splits)
    relabelling.report(rows["split"][relabelled], source.warn)
    spool.changed += collections.Counter(relabelled=len(relabelled))
    lists = {"exclude": exclusion.digest, "relabel": relabelling.digest}
    report = ConversionReport(
        source_format=source.format,
        settings={**config.values(), **lists, "image_dir": None},  # no paths
        found=spool.found,
        skipped=tuple(spool.skipped),
        excluded=spool.excluded,
        unlabelled=spool.unlabelled,
        changed=dict(sorted(spool.changed.items())),
        warnings=tuple(source.warnings),
        reading=tuple(source.reading),
    )
    manifest = dataclasses.replace(
        _manifest(rows, moments, task, splits),
        conversion=report,
        held_out=held_out,
        pixel_range=spool.depth.value,
    )
    storage.write_json(folder / MANIFEST_NAME, manifest.to_json())


def write_resplit(data: DataSet, sides: np.ndarray, folder: Path) -> None:
    """Fills `folder` with the records of `data`, each in the split that `sides` gives. Decodes nothing."""
    old, splits = data.manifest, {}
    labels = data.catalog(*old.splits).labels
    with progress("Writing shards", len(sides)) as advance:
        for side in np.unique(sides).tolist():
            name, members = SPLITS[side], np.flatnonzero(sides == side)
            members = members[splitting.shuffled(len(members), 0, 1 + side)]
            records, count = data.read_records(list(old.splits), members), len(old.splits[name].shards)
            splits[name] = _write_split(folder, name, records, labels[members], old.task, count, advance)
    held_out = tuple(name for name in old.held_out if name in splits)
    manifest = dataclasses.replace(old, splits=splits, held_out=held_out)
    storage.write_json(folder / MANIFEST_NAME, manifest.to_json())


def _require_usable(spool: Spool, on_error: str) -> None:
    if spool.skipped and (on_error == "fail" or not len(spool.rows)):
        listed = "".join(f"\n  {skipped.file}: {skipped.reason}" for skipped in spool.skipped)
        fix = "Repair or remove them, or pass --on_error=skip." if len(spool.rows) else "Check the source."
        raise InputError(
            f"{len(spool.skipped):,} of {spool.found:,} images cannot be used:{listed}\n"
            f"Nothing was written. {fix}"
        )
    if not len(spool.rows):
        raise InputError(
            f"No image is left to convert: {spool.found:,} found, {spool.excluded:,} excluded, "
            f"{spool.unlabelled:,} without a label. Check the source, and --exclude or --label_key if given."
        )


def _write_spooled(
    spool: Spool,
    split: str,
    targets: np.ndarray,
    task: Task,
    folder: Path,
    config: ConversionConfig,
    advance: Advance,
) -> Split:
    members = np.flatnonzero(spool.rows["split"] == SPLITS.index(split))
    members = members[splitting.shuffled(len(members), config.split_seed, 1 + SPLITS.index(split))]
    count = math.ceil(spool.rows["size"][members].sum(dtype=np.int64) / SHARD_BYTES)
    if split == "train" and config.num_shards:
        count = config.num_shards
    records = (spool.record(member, targets[member]) for member in members)
    return _write_split(folder, split, records, targets[members], task, count, advance)


def _write_split(
    folder: Path,
    split: str,
    records: Iterator[Record],
    labels: np.ndarray,
    task: Task,
    num_shards: int,
    advance: Advance,
) -> Split:
    """Writes `records`, which have these `labels`, into shards of equal counts."""
    count, shards, offsets = min(num_shards, len(labels)), [], array.array("q")

    def framed(record: Record) -> bytes:
        advance()
        return frame(
            serialise_record(record, task.classes[record.label] if isinstance(record.label, int) else "")
        )

    for number, part in enumerate(np.array_split(labels, count)):
        frames = map(framed, itertools.islice(records, len(part)))
        shards.append(write_shard(folder / shard_name(split, number, count), frames, offsets))
    table = io.BytesIO()
    np.save(table, np.array(offsets, "<i8"))
    (folder / offsets_name(split)).write_bytes(table.getbuffer())
    counts = task.counts(labels)
    return Split(
        len(labels), tuple(counts.tolist()), tuple(shards), hashlib.sha256(table.getbuffer()).hexdigest()
    )


def write_shard(path: Path, frames: Iterable[bytes], offsets: MutableSequence[int]) -> Shard:
    """Writes a shard while other threads hash and sync it. Appends each record's place to `offsets`."""
    digest, first = hashlib.sha256(), len(offsets)
    with path.open("wb") as file, ThreadPoolExecutor(2, "shard") as pool:

        def store(block: bytes) -> None:
            digest.update(block)
            file.write(block)

        stored = synced = pool.submit(store, b"")
        for count, block in enumerate(_blocks(frames, offsets), 1):
            stored.result()
            stored = pool.submit(store, block)
            # The finished folder is synced anyway; starting now leaves little to wait for then.
            if count % _BLOCKS_PER_SYNC == 0 and synced.done():
                synced.result()
                synced = pool.submit(os.fsync, file.fileno())
        stored.result()
        synced.result()
        return Shard(path.name, len(offsets) - first, file.tell(), digest.hexdigest())


def _blocks(frames: Iterable[bytes], offsets: MutableSequence[int]) -> Iterator[bytes]:
    block: list[bytes] = []
    start = end = 0
    for framed in frames:
        offsets.append(end)
        end += len(framed)
        block.append(framed)
        if end - start >= _BLOCK_BYTES:
            yield b"".join(block)
            block, start = [], end
    yield b"".join(block)


def _warn_of_gaps(
    source: Source,
    spool: Spool,
    exclusion: Exclusion,
    relabelling: Relabelling,
    task: Task,
    splits: dict[str, Split],
) -> None:
    if spool.unlabelled:
        source.warn(
            f"Left out {spool.unlabelled:,} image(s) with no label, such as {spool.first_unlabelled}."
        )
    if unused := exclusion.unused:
        source.warn(f"{len(unused):,} line(s) of --exclude match no image, such as {unused[0]!r}.")
    if not task.target_shape and (emptied := spool.excluded_labels - spool.labels.keys()):
        known = dict(enumerate(source.class_names)) | source.label_names
        names = sorted(
            (known.get(label) if isinstance(label, int) else None) or str(label) for label in emptied
        )
        flags = ["--exclude"] * (spool.excluded > relabelling.dropped) + ["--relabel"] * bool(
            relabelling.dropped
        )
        source.warn(f"{' with '.join(flags)} leaves out every image of {placing.listed(names)}.")
    spool.depth.explain(source.note, source.warn)
    if dark := spool.changed["rescaled to 8 bits and nearly black"]:
        source.warn(
            f"{dark:,} image(s) are nearly black at 8 bits. If they should not be, see --pixel_range."
        )
    if "train" in splits:
        absent = [
            name for name, count in zip(task.classes, splits["train"].class_counts, strict=True) if not count
        ]
        if absent:
            noun = f"{task.nouns[0]}({task.nouns[1].removeprefix(task.nouns[0])})"
            source.warn(f"{len(absent):,} {noun} have no training image, such as {absent[0]!r}.")


def _manifest(rows: np.ndarray, moments: np.ndarray, task: Task, splits: dict[str, Split]) -> Manifest:
    channels = int(rows["channels"].max())
    mean, square = moments[:, :channels]
    std = np.maximum(np.sqrt(np.maximum(square - mean**2, 0)), 1 / 255)  # normalising divides by it
    sides = [rows[name] for name in ("height", "width", "channels")]
    uniform = (
        all((side == side[0]).all() for side in sides) and (rows["format"] == FORMATS.index("raw")).all()
    )
    return Manifest(
        classes=task.classes,
        splits=splits,
        channels=channels,
        mean=tuple(mean.round(6).tolist()),
        std=tuple(std.round(6).tolist()),
        median_size=(int(np.median(sides[0])), int(np.median(sides[1]))),
        raw_shape=(int(sides[0][0]), int(sides[1][0]), channels) if uniform else None,
        stored_task=task.to_json() if task.target_shape else {},
    )
