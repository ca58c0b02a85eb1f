"""Writes the images of a source as shuffled shards and a manifest."""

import array
import collections
import dataclasses
import functools
import hashlib
import io
import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator, MutableSequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from kerastrain import storage
from kerastrain.config.data import ConversionConfig
from kerastrain.errors import InputError
from kerastrain.progress import Advance, progress
from kerastrain.records import placing, splitting
from kerastrain.records.dataset import DataSet
from kerastrain.records.encoding import Encoded, store
from kerastrain.records.example import Record, serialise_record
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
from kerastrain.records.source import Source
from kerastrain.records.spool import FORMATS, Spool
from kerastrain.tasks import Task, task_for, to_learn
from kerastrain.text import some

SHARD_BYTES = 128 << 20
_BLOCK_BYTES = 1 << 20
_BLOCKS_PER_SYNC = 8
_FAULTS_SHOWN = 20


@dataclasses.dataclass(frozen=True)
class Converter:
    """The rules that a data set's bytes depend on. `runs.upgrade` has those of earlier releases."""

    store: Callable[..., Encoded] = store
    place: Callable[[Spool, np.ndarray, Task, Source, ConversionConfig], tuple[str, ...]] = placing.place
    basic_dicom: bool = False


_TODAY = Converter()


def write_data_set(
    source: Source, folder: Path, config: ConversionConfig, converter: Converter = _TODAY
) -> None:
    """Fills `folder`, which also holds the temporary files. See `staging.staged` for making that atomic."""
    with Spool.within(folder) as spool:
        spool.fill(source, config, functools.partial(converter.store, basic_dicom=converter.basic_dicom))
        _require_usable(spool, source, config.on_error)
        rows = spool.rows
        task, distinct = source.targets_of(list(spool.labels))
        targets = distinct[rows["label"]]
        held_out = converter.place(spool, targets, task, source, config)
        if held_out:  # Images that will teach nothing are of more use where they are scored.
            training = rows["split"] == splitting.TRAIN
            spare = to_learn(task.targets, targets[training], config.source.task).only_scored(targets)
            rows["split"][training & spare] = SPLITS.index(held_out[-1])
        measured = np.flatnonzero(rows["split"] == rows["split"].min())  # training, when there is any
        task = task_for(task.targets.measured(targets[measured]))
        _warn_of_wild_targets(source, spool, targets, task)
        moments = spool.mean_moments(measured)
        with progress("Writing shards", len(rows)) as advance:
            splits = {
                name: _write_spooled(spool, name, targets, task, folder, config, advance)
                for number, name in enumerate(SPLITS)
                if number in rows["split"]
            }
    learnt = task_for(to_learn(task.targets, targets[measured], config.source.task))
    _warn_of_gaps(source, spool, learnt, splits)
    spool.changed += collections.Counter(relabelled=source.relabelled)
    report = ConversionReport(
        source_format=source.format,
        settings={**config.values(), **source.list_digests, "image_dir": None},  # no paths
        found=spool.found + source.excluded,
        skipped=tuple(spool.skipped),
        excluded=source.excluded,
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
        num_deep=spool.depth.count,
        basic_dicom=converter.basic_dicom,
        twins_grouped=converter.place is placing.place,
    )
    storage.write_json(folder / MANIFEST_NAME, manifest.to_json())


def write_resplit(data: DataSet, sides: np.ndarray, folder: Path) -> None:
    """Fills `folder` with the records of `data`, each in the split that `sides` gives. Decodes nothing."""
    members, splits = {}, list(data.manifest.splits)
    for side in np.unique(sides).tolist():
        rows = np.flatnonzero(sides == side)
        members[SPLITS[side]] = rows[splitting.shuffled(len(rows), 0, 1 + side)]
    order, counts = np.concatenate(list(members.values())), {name: len(members[name]) for name in members}
    records, labels = data.read_records(splits, order), data.catalog(*splits).labels[order]
    write_like(data.manifest, counts, records, labels, folder)


def write_like(
    old: Manifest, counts: dict[str, int], records: Iterator[Record], labels: np.ndarray, folder: Path
) -> None:
    """Fills `folder` with a data set like `old`. Each split in turn takes its count of `records`."""
    splits, parts = {}, np.split(labels, np.cumsum(list(counts.values()))[:-1])
    with progress("Writing shards", len(labels)) as advance:
        for name, part in zip(counts, parts, strict=True):
            shards = len(old.splits[name].shards)
            splits[name] = _write_split(folder, name, records, part, old.task, shards, advance)
    held_out = tuple(name for name in old.held_out if name in splits)
    manifest = dataclasses.replace(old, splits=splits, held_out=held_out)
    storage.write_json(folder / MANIFEST_NAME, manifest.to_json())


def _require_usable(spool: Spool, source: Source, on_error: str) -> None:
    if spool.skipped and (on_error == "fail" or not len(spool.rows)):
        listed = "".join(f"\n  {one.file}: {one.reason}" for one in spool.skipped[:_FAULTS_SHOWN])
        listed += "\n  ..." * (len(spool.skipped) > _FAULTS_SHOWN)
        fix = "Repair or remove them, or pass --on_error=skip." if len(spool.rows) else "Check the source."
        raise InputError(
            f"{len(spool.skipped):,} of {spool.found:,} images cannot be used:{listed}\n"
            f"Nothing was written. {fix}"
        )
    if not len(spool.rows):
        raise InputError(
            f"No image is left to convert: {spool.found + source.excluded:,} found, {source.excluded:,} "
            f"excluded, {spool.unlabelled:,} without a label. Check the source, and --exclude or --label_key "
            "if given."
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
    counts = task.targets.counts(labels)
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


def _warn_of_wild_targets(source: Source, spool: Spool, targets: np.ndarray, task: Task) -> None:
    rows = np.flatnonzero(task.targets.wild(targets))
    if wild := [f"{spool.record(int(row)).filename} ({task.targets.describe(targets[row])})" for row in rows]:
        source.warn(
            f"The value for {some(wild, 5)} is far beyond all the others, so it is left out of training and "
            "of the scores. If it is a typing mistake, correct it."
        )


def _warn_of_gaps(source: Source, spool: Spool, task: Task, splits: dict[str, Split]) -> None:
    if spool.unlabelled:
        source.warn(
            f"Left out {spool.unlabelled:,} image(s) with no label, such as {spool.first_unlabelled}."
        )
    spool.depth.explain(source.note, source.warn)
    if "train" in splits:
        absent = [
            name for name, count in zip(task.classes, splits["train"].class_counts, strict=True) if not count
        ]
        if absent and task.objective.learns_labels:
            source.warn(f"These {task.targets.nouns[1]} have no training image: {placing.listed(absent)}.")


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
        stored_task=task.targets.stored,
    )
