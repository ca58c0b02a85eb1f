"""Finds what may be wrong in a data set, from its images' features: labels, copies and outliers."""

import collections
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from sklearn.neighbors import NearestNeighbors

from kerastrain.errors import InputError
from kerastrain.evaluation import audit_copies
from kerastrain.evidence import Estimate, Evidence, widened_for_folds
from kerastrain.records import groups, splitting
from kerastrain.records.dataset import Catalog, DataSet
from kerastrain.records.manifest import SPLITS
from kerastrain.sources.corrections import Correction, as_digest
from kerastrain.tasks.results import LEAST_GROUPS, Doubts
from kerastrain.training.heads.logistic import fit_head

_FOLDS = 5
_NEIGHBOURS = 10
# A neighbour's pixels are compared if it is this much nearer than the farthest neighbour.
_COPY_RATIO, _COPIES_TRIED = 0.7, 3
_OUTLIER_DEVIATIONS = 2.5
_WEAK_SKILL = 0.3


@dataclass(frozen=True)
class AuditRow:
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

    def close_pairs(self) -> np.ndarray:
        """The pairs that are near enough to be one photo."""
        near = self.distances[:, :_COPIES_TRIED] < _COPY_RATIO * self.distances[:, -1:]
        pairs = np.stack([np.nonzero(near)[0], self.rows[:, :_COPIES_TRIED][near]], 1)
        return np.unique(np.sort(pairs, 1), axis=0)


@dataclass(frozen=True)
class Judge:
    """How well the classifier that doubts the labels answers for groups that it has not seen."""

    merit: Estimate  # against the labels as they are
    is_weak: bool  # it does little better than a constant answer
    unchecked: tuple[str, ...]  # classes or tags with too few groups to check one another


@dataclass(frozen=True)
class Examined:
    """What was found. Every array is in the order of `catalog`."""

    data: DataSet
    earlier: Sequence[Correction]  # the rows of --relabel
    doubts: Doubts
    judge: Judge
    neighbours: Neighbours
    originals: np.ndarray  # the image that each is a copy of, or itself
    oddness: np.ndarray
    outliers: np.ndarray

    @property
    def catalog(self) -> Catalog:
        return self.data.catalog(*self.data.manifest.splits)

    @cached_property
    def sides(self) -> np.ndarray:
        return self.data.sides()

    @cached_property
    def keys(self) -> list[tuple[str, str]]:
        """How --relabel names each image: by its file name, and by its digest if others share the name."""
        names, uses = self.catalog.filenames, collections.Counter(self.catalog.filenames)
        digests = self.catalog.digests.tolist()
        return [
            (name, as_digest(x) if uses[name] > 1 else "") for name, x in zip(names, digests, strict=True)
        ]

    @cached_property
    def settled(self) -> np.ndarray:
        """Marks the images on which --relabel holds a decision. They are not asked about again."""
        decided = {(one.filename, one.digest) for one in self.earlier if one.action}
        return np.array([key in decided for key in self.keys])

    @cached_property
    def order(self) -> np.ndarray:
        return np.argsort(-self.doubts.doubt, kind="stable")

    @cached_property
    def findings(self) -> dict[str, np.ndarray]:
        """The rows that wait for a decision, by the kind of finding and the worst first."""
        doubted = self.order[_is_doubted(self.catalog, self.doubts)[self.order]]
        # A source may list one file twice, and then dropping the copy would drop both.
        copies = np.flatnonzero(
            [key != self.keys[row] for key, row in zip(self.keys, self.originals, strict=True)]
        )
        found = {
            "labels": doubted[np.argsort(~self.doubts.suspect[doubted], kind="stable")],
            "copies": copies[np.lexsort((self.originals[copies], ~self.leaks[copies]))],
            "outliers": np.argsort(-self.oddness, kind="stable")[: self.outliers.sum()],
        }
        return {kind: rows[~self.settled[rows]] for kind, rows in found.items()}

    @property
    def leaks(self) -> np.ndarray:
        """Marks the copies whose original is in another split."""
        return self.sides != self.sides[self.originals]

    def row(self, index: int) -> AuditRow:
        names, original = self.catalog.filenames, self.originals[index]
        describe = self.data.manifest.task.targets.describe
        return AuditRow(
            names[index],
            describe(self.catalog.labels[index]),
            describe(self.doubts.suggested[index]),
            float(self.doubts.doubt[index]),
            bool(self.doubts.suspect[index]),
            SPLITS[self.sides[index]],
            float(self.oddness[index]),
            bool(self.outliers[index]),
            "" if original == index else names[original],
        )


def examine(data: DataSet, features: np.ndarray, seed: int, earlier: Sequence[Correction] = ()) -> Examined:
    """`features` has a row for each image of every split."""
    catalog, task = data.catalog(*data.manifest.splits), data.manifest.task
    strata = task.targets.strata(catalog.labels)
    if len(np.unique(catalog.groups)) < 2:
        raise InputError(
            "All the images of --data are one group or one picture, so none can judge another. "
            "Add images, or give --group_column=none and no --group_pattern."
        )
    neighbours = Neighbours.of(features)
    edited = audit_copies.link(data, neighbours.close_pairs())
    copies, _ = groups.join_unless_dominant(strata, groups.by_value(catalog.digests), edited)
    # Copies share a fold, or each would vouch for the other's label.
    units = groups.join(copies, catalog.groups)
    if len(np.unique(units)) < 2:
        units = catalog.groups
    head = fit_head(features, catalog.labels, task, splitting.folds(strata, units, _FOLDS, seed))
    logits = np.zeros((len(features), len(task.classes)), np.float32)
    for rows, values in head.out_of_fold(features):
        logits[rows] = values
    doubts = task.objective.doubts(logits, catalog.labels, units)
    distrust = _is_doubted(catalog, doubts).astype(int) + doubts.suspect
    originals = audit_copies.originals(data, copies, distrust)
    judge = _judge(data, logits, units)
    return Examined(data, earlier, doubts, judge, neighbours, originals, *_outliers(neighbours, copies))


def _is_doubted(catalog: Catalog, doubts: Doubts) -> np.ndarray:
    differs = np.nan_to_num(catalog.labels) != np.nan_to_num(doubts.suggested)
    return differs.reshape(len(catalog), -1).any(1)


def _judge(data: DataSet, logits: np.ndarray, units: np.ndarray) -> Judge:
    task, labels = data.manifest.task, data.catalog(*data.manifest.splits).labels
    merits = Evidence(task.objective.merit(logits, labels), units)
    distinct = np.unique([units, task.targets.strata(labels)], axis=1, return_index=True)[1]
    counts = zip(task.classes, task.targets.counts(labels[distinct]), strict=True)
    merit, least = (merits.share(), 0) if merits.values.min() >= 0 else (merits.skill(np.mean), -np.inf)
    return Judge(
        replace(merit, interval=widened_for_folds(merit.value, merit.interval, least)),
        bool(task.objective.skill(logits, labels).mean() < _WEAK_SKILL),
        tuple(name for name, count in counts if 0 < count < LEAST_GROUPS),
    )


def _outliers(neighbours: Neighbours, copies: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How far each image is from its neighbours, and whether that is far beyond what is usual here."""
    strangers = copies[neighbours.rows] != copies[:, None]
    oddness = (neighbours.distances * strangers).sum(1) / np.maximum(strangers.sum(1), 1)
    usual, high = np.percentile(oddness, [50, 84])  # In a normal distribution these are one sigma apart.
    return oddness, oddness > usual + _OUTLIER_DEVIATIONS * max(high - usual, usual / 5)
