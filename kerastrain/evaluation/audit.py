"""Finds what may be wrong in a data set, from its images' features: labels, copies and outliers."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from sklearn.neighbors import NearestNeighbors

from kerastrain.errors import InputError
from kerastrain.progress import progress
from kerastrain.records import copies, groups, splitting
from kerastrain.records.dataset import Catalog, DataSet, Record
from kerastrain.records.encoding import record_image
from kerastrain.records.manifest import SPLITS
from kerastrain.records.parallel import map_images
from kerastrain.records.placing import listed
from kerastrain.tasks import Task
from kerastrain.tasks.results import Doubts
from kerastrain.training.head import fit_head

_FOLDS = 5
_NEIGHBOURS = 10
# A neighbour's pixels are compared if it is this much nearer than the farthest neighbour.
_COPY_RATIO, _COPIES_TRIED = 0.7, 3
_OUTLIER_DEVIATIONS = 2.5
_FEW_IMAGES = 5
_WEAK_MERIT = 0.7


@dataclass(frozen=True)
class Row:
    """One image's line of audit.csv."""

    filename: str
    label: str
    suggested: str
    doubt: float
    suspect: bool  # the doubt is high enough to call the label likely wrong
    split: str
    oddness: float
    outlier: bool
    copy_of: str


@dataclass(frozen=True)
class Neighbours:
    """For each image, the nearest others first."""

    rows: np.ndarray
    distances: np.ndarray  # 1 minus the cosine

    @classmethod
    def of(cls, features: np.ndarray) -> "Neighbours":
        unit = features / np.maximum(np.linalg.norm(features, axis=1, keepdims=True), 1e-12)
        search = NearestNeighbors(n_neighbors=min(_NEIGHBOURS, len(unit) - 1), algorithm="brute").fit(unit)
        distances, rows = search.kneighbors()
        return cls(rows, distances**2 / 2)


@dataclass(frozen=True)
class Examined:
    """What was found. Every array is in the order of `catalog`."""

    data: DataSet
    task: Task
    doubts: Doubts
    merit: float  # of the out-of-fold answers, against the labels as they are
    neighbours: Neighbours
    originals: np.ndarray  # the image that each is a copy of, or itself
    oddness: np.ndarray
    outliers: np.ndarray

    @property
    def splits(self) -> list[str]:
        return list(self.data.manifest.splits)

    @property
    def catalog(self) -> Catalog:
        return self.data.catalog(*self.splits)

    @cached_property
    def sides(self) -> np.ndarray:
        return self.data.sides()

    @cached_property
    def order(self) -> np.ndarray:
        return np.argsort(-self.doubts.doubt, kind="stable")

    @cached_property
    def copies(self) -> np.ndarray:
        """The rows of the copies, with those that leak across splits first."""
        rows = np.flatnonzero(self.originals != np.arange(len(self.originals)))
        return rows[np.lexsort((self.originals[rows], self.sides[rows] == self.sides[self.originals[rows]]))]

    def row(self, index: int) -> Row:
        names, original = self.catalog.filenames, self.originals[index]
        return Row(
            names[index],
            self.task.describe(self.catalog.labels[index]),
            self.task.describe(self.doubts.suggested[index]),
            float(self.doubts.doubt[index]),
            bool(self.doubts.suspect[index]),
            SPLITS[self.sides[index]],
            float(self.oddness[index]),
            bool(self.outliers[index]),
            "" if original == index else names[original],
        )

    def worth_a_look(self) -> dict[str, np.ndarray]:
        """Rows by the kind of finding, the worst first."""
        catalog, doubts = self.catalog, self.doubts
        labels, suggested = (
            np.nan_to_num(x).reshape(len(catalog), -1) for x in (catalog.labels, doubts.suggested)
        )
        doubted = self.order[(labels != suggested).any(1)[self.order]]
        # A source may list one file twice, and then dropping the copy would drop both.
        names = list(zip(catalog.filenames, catalog.digests, strict=True))
        others = [row for row in self.copies if names[row] != names[self.originals[row]]]
        return {
            "labels": doubted[np.argsort(~doubts.suspect[doubted], kind="stable")],
            "copies": np.array(others, int),
            "outliers": np.argsort(-self.oddness, kind="stable")[: self.outliers.sum()],
        }

    def notes(self) -> list[str]:
        count, doubted = len(self.catalog), len(self.worth_a_look()["labels"])
        suspects, rows = int(self.doubts.suspect.sum()), self.copies
        leaks = (self.sides[rows] != self.sides[self.originals[rows]]).sum()
        notes = [
            f"Labels: {suspects:,} of {count:,} are likely wrong, and {doubted - suspects:,} more in doubt. "
            f"The out-of-fold {self.task.merit_name} is {self.merit:.3f}.",
            f"Copies: {len(rows):,}"
            + (f", of which {leaks:,} have a twin in another split." if leaks else "."),
            f"Outliers: {self.outliers.sum():,}.",
        ]
        if self.merit < _WEAK_MERIT:
            notes.append("These features tell the labels apart poorly, so many doubted labels will be right.")
        counts = np.sum([split.class_counts for split in self.data.manifest.splits.values()], 0)
        if rare := [name for name, n in zip(self.task.classes, counts, strict=True) if 0 < n < _FEW_IMAGES]:
            notes.append(
                f"There are too few images of {listed(rare)} to learn, so they may be doubted unfairly."
            )
        return notes


def examine(data: DataSet, task: Task, features: np.ndarray, seed: int) -> Examined:
    """`features` has a row for each image of every split."""
    catalog = data.catalog(*data.manifest.splits)
    strata = task.strata(catalog.labels)
    if len(np.unique(catalog.groups)) < 2:
        raise InputError(
            "All the images of --data are one group or one picture, so none can judge another. "
            "Add images, or drop --group_pattern or --group_column."
        )
    neighbours = Neighbours.of(features)
    exact = groups.by_value(catalog.digests)
    twins, _ = groups.without_scenes(strata, exact, _edited_copies(data, neighbours))
    # Copies share a fold, or each would vouch for its twin's label.
    folds = splitting.folds(strata, groups.join(twins, catalog.groups), _FOLDS, seed)
    if folds.max() == 0:
        folds = splitting.folds(strata, catalog.groups, _FOLDS, seed)
    logits = out_of_fold_logits(features, catalog.labels, task, folds)
    merit = float(task.merit(logits, catalog.labels).mean())
    doubts = task.doubts(logits, catalog.labels)
    return Examined(
        data, task, doubts, merit, neighbours, _originals(data, twins), *_outliers(neighbours, twins)
    )


def out_of_fold_logits(
    features: np.ndarray, targets: np.ndarray, task: Task, folds: np.ndarray
) -> np.ndarray:
    logits = np.zeros((len(features), len(task.classes)), np.float32)
    for rows, values in fit_head(features, targets, task, folds).out_of_fold(features):
        logits[rows] = values
    return logits


def _outliers(neighbours: Neighbours, twins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How far each image is from its neighbours, and whether that is far beyond what is usual here."""
    strangers = twins[neighbours.rows] != twins[:, None]
    oddness = (neighbours.distances * strangers).sum(1) / np.maximum(strangers.sum(1), 1)
    usual, high = np.percentile(oddness, [50, 84])  # In a normal distribution these are one sigma apart.
    return oddness, oddness > usual + _OUTLIER_DEVIATIONS * max(high - usual, usual / 5)


def _edited_copies(data: DataSet, neighbours: Neighbours) -> np.ndarray:
    """The partition that joins one photo's copies. The features propose pairs, and the pixels decide."""
    splits = list(data.manifest.splits)
    digests = data.catalog(*splits).digests
    near = neighbours.distances[:, :_COPIES_TRIED] < _COPY_RATIO * neighbours.distances[:, -1:]
    pairs = np.stack([np.nonzero(near)[0], neighbours.rows[:, :_COPIES_TRIED][near]], 1)
    pairs = np.unique(np.sort(pairs[digests[pairs[:, 0]] != digests[pairs[:, 1]]], 1), axis=0)
    records = data.read_records(splits, pairs.ravel().tolist())

    def compare(pair: tuple[Record, Record]) -> bool:
        return copies.same_photo(*(record_image(record, copies.SIDE) for record in pair))

    same = np.zeros(len(pairs), bool)
    with (
        progress("Comparing look-alikes", len(pairs)) as advance,
        map_images(compare, zip(records, records, strict=True), lambda _: False) as verdicts,
    ):
        for index, verdict in enumerate(verdicts):
            same[index] = verdict
            advance()
    links = sparse.coo_matrix((same[same], tuple(pairs[same].T)), (len(digests), len(digests)))
    return groups.by_value(sparse.csgraph.connected_components(links, directed=False)[1])


def _originals(data: DataSet, twins: np.ndarray) -> np.ndarray:
    """Each image's original: of one photo's copies, the scored one as in `inspect`, or else the largest."""
    rows, areas = np.flatnonzero(np.bincount(twins)[twins] > 1), np.zeros(len(twins), np.int64)
    areas[rows] = [one.height * one.width for one in data.read_records(list(data.manifest.splits), rows)]
    return groups.leaders(twins, -(data.sides().astype(np.int64) << 40) - areas, np.ones(len(twins), bool))
