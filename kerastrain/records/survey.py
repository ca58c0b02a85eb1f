"""Reads a whole data set, for its sizes and its duplicates."""

import array
import collections
import itertools
import tempfile
from dataclasses import dataclass

import numpy as np

from kerastrain.parallel import ordered_map
from kerastrain.progress import progress
from kerastrain.records import duplicates, groups
from kerastrain.records.dataset import DataSet, Record
from kerastrain.records.encoding import PREVIEW_SIDE, record_image
from kerastrain.records.manifest import SPLITS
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

    exact: bool  # all have the same bytes
    crosses_splits: bool
    labels_disagree: bool
    members: tuple[Member, ...]

    @property
    def kind(self) -> str:
        marks = {"labels disagree": self.labels_disagree, "crosses splits": self.crosses_splits}
        return ", ".join(["exact" if self.exact else "near", *(mark for mark in marks if marks[mark])])


@dataclass(frozen=True)
class Survey:
    heights: tuple[int, int, int]  # least, median, most
    widths: tuple[int, int, int]
    formats: dict[str, int]
    grey_images: int
    duplicates: tuple[Duplicates, ...]  # the most harmful first
    scenes: tuple[str, ...] = ()  # classes in which most images look alike, without being copies


def survey(data: DataSet) -> Survey:
    catalog, targets = data.catalog(*data.manifest.splits), data.manifest.task.targets
    heights, widths = array.array("i"), array.array("i")
    formats: collections.Counter[str] = collections.Counter()
    grey, exact = 0, groups.by_value(catalog.digests)
    records = itertools.chain.from_iterable(map(data.iter_records, data.manifest.splits))
    batches = iter(lambda: list(itertools.islice(records, _BATCH)), [])
    described = ordered_map(lambda some: list(map(_describe, some)), batches, threads=cores(), ahead=cores())
    with tempfile.TemporaryFile() as thumbnails, progress("Reading images", len(catalog)) as advance:
        for record, thumbnail in itertools.chain.from_iterable(described):
            heights.append(record.height)
            widths.append(record.width)
            formats[record.format] += 1
            grey += record.channels == 1
            thumbnails.write(thumbnail)
            advance()
        near = duplicates.near_groups(exact, thumbnails)
    near, scenes = groups.join_unless_dominant(targets.strata(catalog.labels), exact, near)
    names = tuple(targets.strata_names[stratum] for stratum in scenes)
    return Survey(
        _spread(heights), _spread(widths), dict(formats.most_common()), grey, _copies(data, near), names
    )


def _describe(record: Record) -> tuple[Record, bytes]:
    return record, duplicates.thumbnail(record_image(record, PREVIEW_SIDE), record.width, record.height)


def _spread(values: "array.array[int]") -> tuple[int, int, int]:
    return min(values), int(np.median(values)), max(values)


def _copies(data: DataSet, near: np.ndarray) -> tuple[Duplicates, ...]:
    catalog, sides = data.catalog(*data.manifest.splits), data.sides()
    members = collections.defaultdict(list)
    for row in np.flatnonzero(np.bincount(near)[near] > 1).tolist():
        label = data.manifest.task.targets.describe(catalog.labels[row])
        members[near[row]].append(Member(catalog.filenames[row], SPLITS[sides[row]], label, row))
    found = []
    for group in members.values():
        digests = {catalog.digests[member.index] for member in group}
        splits, labels = {member.split for member in group}, {member.label for member in group}
        found.append(Duplicates(len(digests) == 1, len(splits) > 1, len(labels) > 1, tuple(group)))
    found.sort(key=lambda one: (not one.labels_disagree, not one.crosses_splits, one.members[0].file))
    return tuple(found)
