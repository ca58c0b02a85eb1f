"""Reads a whole data set once, for its sizes and its duplicates."""

import array
import collections
import itertools
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from kerastrain.parallel import ordered_map
from kerastrain.progress import progress
from kerastrain.records import duplicates, groups
from kerastrain.records.dataset import DataSet, Record
from kerastrain.records.encoding import PREVIEW_SIDE, record_image
from kerastrain.runtime import cores

_BATCH = 16  # Handing a small image to a thread costs more than describing it.


@dataclass(frozen=True)
class Member:
    file: str
    split: str
    label: str
    index: int  # among all records, in the manifest's order of splits


@dataclass(frozen=True)
class Duplicates:
    """Images that are one picture."""

    members: tuple[Member, ...]
    exact: bool  # all have the same bytes

    @property
    def crosses_splits(self) -> bool:
        return len({member.split for member in self.members}) > 1

    @property
    def labels_disagree(self) -> bool:
        return len({member.label for member in self.members}) > 1

    @property
    def kind(self) -> str:
        marks = {"labels disagree": self.labels_disagree, "crosses splits": self.crosses_splits}
        return ", ".join(
            ["exact" if self.exact else "near", *(mark for mark, holds in marks.items() if holds)]
        )


@dataclass(frozen=True)
class Survey:
    heights: tuple[int, int, int]  # least, median, most
    widths: tuple[int, int, int]
    formats: dict[str, int]
    grey_images: int
    duplicates: tuple[Duplicates, ...]  # the most harmful first
    scenes: tuple[str, ...] = ()  # classes in which most images look alike, without being copies


def all_records(data: DataSet) -> Iterator[tuple[str, Record]]:
    for split in data.manifest.splits:
        for record in data.iter_records(split):
            yield split, record


def survey(data: DataSet) -> Survey:
    checksums, labels, task = array.array("Q"), [], data.manifest.task
    heights, widths = array.array("i"), array.array("i")
    formats: collections.Counter[str] = collections.Counter()
    grey = 0
    records = (record for _, record in all_records(data))
    batches = iter(lambda: list(itertools.islice(records, _BATCH)), [])
    described = ordered_map(lambda some: list(map(_describe, some)), batches, threads=cores(), ahead=cores())
    with (
        tempfile.TemporaryFile() as thumbnails,
        progress("Reading images", data.manifest.num_examples) as advance,
    ):
        for record, checksum, thumbnail in itertools.chain.from_iterable(described):
            checksums.append(checksum)
            labels.append(record.label)
            heights.append(record.height)
            widths.append(record.width)
            formats[record.format] += 1
            grey += record.channels == 1
            thumbnails.write(thumbnail)
            advance()
        exact = groups.by_value(np.asarray(checksums))
        near = duplicates.near_groups(exact, thumbnails)
    near, scenes = groups.join_unless_dominant(task.targets.strata(np.asarray(labels)), exact, near)
    return Survey(
        _spread(heights),
        _spread(widths),
        dict(formats.most_common()),
        grey,
        _copies(data, exact, near),
        tuple(task.targets.strata_names[stratum] for stratum in scenes),
    )


def _describe(record: Record) -> tuple[Record, int, bytes]:
    thumbnail = duplicates.thumbnail(record_image(record, PREVIEW_SIDE), record.width, record.height)
    return record, duplicates.checksum(record.encoded, thumbnail), thumbnail


def _spread(values: "array.array[int]") -> tuple[int, int, int]:
    return min(values), int(np.median(values)), max(values)


def _copies(data: DataSet, exact: np.ndarray, near: np.ndarray) -> tuple[Duplicates, ...]:
    copied = np.bincount(near)[near] > 1
    members = collections.defaultdict(list)
    # Names are read again for the few that need them, instead of being held for all.
    for index, (split, record) in enumerate(all_records(data) if copied.any() else ()):
        if copied[index]:
            members[near[index]].append(
                Member(
                    record.filename,
                    split,
                    data.manifest.task.targets.describe(np.asarray(record.label)),
                    index,
                )
            )
    found = [
        Duplicates(tuple(group), len({exact[member.index] for member in group}) == 1)
        for group in members.values()
    ]
    return tuple(
        sorted(found, key=lambda g: (not g.labels_disagree, not g.crosses_splits, g.members[0].file))
    )
