"""A converted data set: the one owner of its folder's layout."""

import array
import bisect
import hashlib
import io
import itertools
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from kerastrain.errors import InputError
from kerastrain.parallel import ordered_map
from kerastrain.progress import progress
from kerastrain.records import groups, twins
from kerastrain.records.encoding import PREVIEW_SIDE, record_image
from kerastrain.records.example import Record, parse_record
from kerastrain.records.framing import read_tfrecords
from kerastrain.records.manifest import SPLITS, Manifest, Split, offsets_name, read_manifest
from kerastrain.runtime import cores
from kerastrain.storage import Location

__all__ = ["Catalog", "DataSet", "Record"]


@dataclass(frozen=True)
class Catalog:
    """What is known of some records apart from their pixels. Each field is in the records' order."""

    labels: np.ndarray  # the task's targets
    group_names: list[str]  # each `Record.group`
    filenames: list[str]
    digests: np.ndarray  # uint64: each `Record.digest`
    originals: np.ndarray  # uint64: each `Record.original`, or the digest where there is none
    twins: np.ndarray  # uint64: equal for twins that `group_names` do not join, and else the digest

    @classmethod
    def joined(cls, parts: Sequence["Catalog"]) -> "Catalog":
        return cls(
            np.concatenate([part.labels for part in parts]),
            [name for part in parts for name in part.group_names],
            [name for part in parts for name in part.filenames],
            np.concatenate([part.digests for part in parts]),
            np.concatenate([part.originals for part in parts]),
            np.concatenate([part.twins for part in parts]),
        )

    @cached_property
    def groups(self) -> np.ndarray:
        """Numbers that are equal for the records that no split or fold may divide."""
        numbers = {"": -1}
        named = np.array([numbers.setdefault(name, len(numbers)) for name in self.group_names])
        return groups.join(groups.by_value(named), groups.by_value(self.twins))

    @property
    def named(self) -> np.ndarray:
        """Marks the records whose group the source named. The other groups were found by their looks."""
        return np.array(
            [bool(name) and not name.startswith(groups.COPIES_PREFIX) for name in self.group_names]
        )

    def __len__(self) -> int:
        return len(self.filenames)

    def among(self, digests: np.ndarray) -> np.ndarray:
        """Marks the records whose image, as stored or as its source had it, is one of `digests`."""
        return np.isin(self.digests, digests) | np.isin(self.originals, digests)


@dataclass(frozen=True)
class DataSet:
    folder: Path
    manifest: Manifest
    _catalogs: dict[tuple[str, ...], Catalog] = field(default_factory=dict, compare=False, repr=False)
    _offsets: dict[str, list[np.ndarray]] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def open(cls, folder: str | os.PathLike[str]) -> "DataSet":
        """Reads the manifest and checks that each shard is there at its size. `verify` reads them too."""
        path = Location.of(folder).absolute()
        data = cls(path, read_manifest(path))
        data._require_intact(read=False)
        return data

    @cached_property
    def fingerprint(self) -> str:
        """Depends on the records and their order, not on where they lie."""
        shards = {
            name: [shard.sha256 for shard in split.shards] for name, split in self.manifest.splits.items()
        }
        task = [self.manifest.task.name] if self.manifest.task.targets.shape else []
        return hashlib.sha256(
            json.dumps([self.manifest.classes, shards, *task], sort_keys=True).encode()
        ).hexdigest()

    def require_split(self, split: str) -> Split:
        if split not in self.manifest.splits:
            raise InputError(
                f"{self.folder} has no {split} split, only {' and '.join(self.manifest.splits)}. "
                "Choose one of those, or give data that has it."
            )
        return self.manifest.splits[split]

    def shard_paths(self, split: str) -> list[Path]:
        return [self.folder / shard.file for shard in self.require_split(split).shards]

    def offsets(self, split: str) -> list[np.ndarray]:
        """For each shard, the int64 byte offsets at which its records start."""
        if split in self._offsets:
            return self._offsets[split]
        entry = self.require_split(split)
        path = self.folder / offsets_name(split)
        try:
            content = path.read_bytes()
        except OSError as error:
            raise self._damaged([f"{path.name}: {error.strerror}"]) from error
        if hashlib.sha256(content).hexdigest() != entry.offsets_sha256:
            raise self._damaged([f"{path.name}: its checksum differs from the manifest's"])
        ends = np.cumsum([shard.num_examples for shard in entry.shards])
        return np.split(np.load(io.BytesIO(content)), ends[:-1])

    def iter_records(self, split: str) -> Iterator[Record]:
        for path in self.shard_paths(split):
            yield from self._read_shard(path, parse_record)

    def read_records(self, splits: str | Sequence[str], positions: Iterable[int]) -> Iterator[Record]:
        """Reads records by their positions in one split, or in several joined as `catalog` joins them."""
        return self.reader(splits, parse_record)(positions)

    def reader(
        self, splits: str | Sequence[str], parse: Callable[[bytes], Any] = bytes
    ) -> Callable[[Iterable[int]], Iterator[Any]]:
        """A `read_records` for many calls, which gives what `parse` makes of each record's bytes."""
        names = [splits] if isinstance(splits, str) else splits
        paths = [path for split in names for path in self.shard_paths(split)]
        offsets = [starts for split in names for starts in self.offsets(split)]
        firsts = np.cumsum([0, *map(len, offsets)]).tolist()

        def read(positions: Iterable[int]) -> Iterator[Any]:
            for shard, own in itertools.groupby(positions, lambda at: bisect.bisect(firsts, at) - 1):
                yield from self._read_shard(
                    paths[shard], parse, (offsets[shard][at - firsts[shard]] for at in own)
                )

        return read

    def sides(self) -> np.ndarray:
        """Each record's split as an index into `SPLITS`, through all splits in the manifest's order."""
        counts = [split.num_examples for split in self.manifest.splits.values()]
        return np.repeat([SPLITS.index(name) for name in self.manifest.splits], counts)

    def catalog(self, *splits: str) -> Catalog:
        """Describes the records of these splits, one split after the other. The first call reads them all."""
        if splits not in self._catalogs:
            self._catalogs[splits] = (
                Catalog.joined([self.catalog(split) for split in splits])
                if len(splits) > 1
                else self._read_catalog(*splits)
            )
        return self._catalogs[splits]

    def signatures(self, rows: np.ndarray) -> np.ndarray:
        """The `twins.signature` of these records, counted through all splits in the manifest's order."""

        def sign(record: Record) -> bytes:
            return twins.signature(record_image(record, PREVIEW_SIDE), record.width, record.height)

        records, signatures = self.read_records(list(self.manifest.splits), rows), bytearray()
        with progress("Looking for twins", len(rows)) as advance:
            for signature in ordered_map(sign, records, threads=cores(), ahead=4 * cores()):
                signatures += signature
                advance()
        return np.frombuffer(signatures, np.uint8).reshape(-1, twins.SIGNATURE_BYTES)

    def with_twins(self) -> "DataSet":
        """The same shards, with catalogs whose groups join twins even if their conversion did not."""
        if self.manifest.twins_grouped:
            return self
        whole, sides = self.catalog(*self.manifest.splits), self.sides()
        linked = twins.link(self.signatures(np.arange(len(whole))))
        strata, exact = self.manifest.task.targets.strata(whole.labels), groups.by_value(whole.digests)
        leaders = whole.digests[groups.join_unless_dominant(strata, exact, linked)[0]]
        catalogs: dict[tuple[str, ...], Catalog] = {
            (split,): replace(self.catalog(split), twins=leaders[sides == SPLITS.index(split)])
            for split in self.manifest.splits
        }
        return DataSet(self.folder, replace(self.manifest, twins_grouped=True), catalogs)

    def joined(self, *splits: str) -> "DataSet":
        """For reading: these splits, one after the other, as one split that has the first one's name."""
        if len(splits) == 1:
            return self
        parts = [self.require_split(split) for split in splits]
        counts = tuple(np.sum([part.class_counts for part in parts], 0).tolist())
        shards = tuple(shard for part in parts for shard in part.shards)
        whole = {splits[0]: Split(sum(part.num_examples for part in parts), counts, shards)}
        starts = [starts for split in splits for starts in self.offsets(split)]
        return DataSet(self.folder, replace(self.manifest, splits=whole), _offsets={splits[0]: starts})

    def followed_by(self, other: "DataSet") -> "DataSet":
        """For reading: the training images of this data set and then of another, of the same task."""
        own, theirs = self.require_split("train"), other.require_split("train")
        far = (replace(shard, file=str(other.folder / shard.file)) for shard in theirs.shards)
        split = replace(own, num_examples=own.num_examples + theirs.num_examples, shards=(*own.shards, *far))
        manifest = replace(
            self.manifest,
            splits={"train": split},
            channels=max(self.manifest.channels, other.manifest.channels),
            raw_shape=self.manifest.raw_shape
            if self.manifest.raw_shape == other.manifest.raw_shape
            else None,
        )
        return DataSet(
            self.folder, manifest, _offsets={"train": self.offsets("train") + other.offsets("train")}
        )

    def verify(self) -> None:
        """Reads every shard, and raises an `InputError` that names each damaged one."""
        self._require_intact(read=True)
        for split in self.manifest.splits:
            self.offsets(split)

    def _read_shard(
        self, path: Path, parse: Callable[[bytes], Any], offsets: Iterable[int] | None = None
    ) -> Iterator[Any]:
        """Yields the records at these offsets, or all."""
        try:
            with path.open("rb") as stream:
                records = read_tfrecords(stream)
                if offsets is not None:
                    cut = InputError("the file is cut short")
                    records = (next(read_tfrecords(stream), cut) for _ in map(stream.seek, offsets))
                for content in records:
                    if isinstance(content, InputError):
                        raise content
                    yield parse(content)
        except (InputError, OSError) as error:
            raise self._damaged([f"{path.name}: {error}"]) from error

    def _read_catalog(self, split: str) -> Catalog:
        labels, group_names, filenames = [], [], []
        digests, originals = array.array("Q"), array.array("Q")
        with progress("Listing images", self.require_split(split).num_examples) as advance:
            for record in self.iter_records(split):
                label = record.label
                labels.append(np.array(label, np.float32) if isinstance(label, tuple) else label)
                group_names.append(record.group)
                filenames.append(record.filename)
                digests.append(record.digest)
                originals.append(record.original or digests[-1])
                advance()
        own = np.asarray(digests)
        return Catalog(np.array(labels), group_names, filenames, own, np.asarray(originals), own)

    def _require_intact(self, *, read: bool) -> None:
        faults = []
        for split in self.manifest.splits.values():
            for shard in split.shards:
                path = self.folder / shard.file
                try:
                    if (size := path.stat().st_size) != shard.num_bytes:
                        faults.append(f"{shard.file}: {size:,} bytes where {shard.num_bytes:,} were written")
                    elif read and file_sha256(path) != shard.sha256:
                        faults.append(f"{shard.file}: its checksum differs from the manifest's")
                except OSError as error:
                    faults.append(f"{shard.file}: {error.strerror}")
        if faults:
            raise self._damaged(faults)

    def _damaged(self, faults: list[str]) -> InputError:
        listed = "".join(f"\n  {fault}" for fault in faults)
        return InputError(
            f"The data set {self.folder} is damaged:{listed}\n"
            "Copy it again, or delete the folder and convert its source again."
        )


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
