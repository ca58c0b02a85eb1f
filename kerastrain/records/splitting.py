"""Deals images into splits and folds: seeded, stratified, and without dividing a group.

Each image has a stratum, such as its class or its rarest tag, and a group number. Both are integers.
"""

import warnings
from dataclasses import dataclass

import numpy as np

from kerastrain.records.manifest import SPLITS

TRAIN, VALIDATION, TEST = range(len(SPLITS))
# A stratum gives an image to a split that lacks it only if training keeps this many.
_KEPT_FOR_TRAINING = 2
# scikit-learn places groups one by one in Python. So many groups balance each other anyway.
_MAX_BALANCED_GROUPS = 5000


def draw(keys: np.ndarray, seed: int) -> np.ndarray:
    """A number in 0..1 for each uint64 key, which depends only on that key and the seed."""
    bits = keys + np.random.PCG64(seed).random_raw(1)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):  # SplitMix64's mixing
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return (bits >> np.uint64(11)) / 2.0**53


def assign(
    strata: np.ndarray,
    groups: np.ndarray,
    draws: np.ndarray,
    val_fraction: float,
    test_fraction: float = 0,
    must_train: np.ndarray | None = None,
) -> np.ndarray:
    """Returns `TRAIN`, `VALIDATION` or `TEST` for each image. The images of a group share one of `draws`.

    Validation takes each stratum's lowest draws and the test split its highest. A draw does not depend on
    the other images, so when the data grows only those next to a boundary change sides.
    """
    units = _Groups.of(strata, groups)
    draws = draws[units.first]
    sides = np.full(len(draws), TRAIN, np.uint8)
    free = np.ones(len(draws), bool)
    if must_train is not None:
        free[units.of_image[must_train]] = False
    middle = np.abs(draws - (1 + val_fraction - test_fraction) / 2)
    oversize = units.oversize(max(val_fraction, test_fraction))
    for holders in units.holders(np.lexsort((middle, -oversize, free))):
        free[holders[0]] = False  # Every stratum stays in training.
    for side, fraction, ranks in ((VALIDATION, val_fraction, draws), (TEST, test_fraction, -draws)):
        if fraction:
            sides[_fill_shares(units, ranks, fraction, free & (sides == TRAIN))] = side
            _cover_strata(units, sides, side, np.lexsort((ranks, units.oversize(fraction))), free)
    return sides[units.of_image]


def cover(
    sides: np.ndarray, presence: np.ndarray, groups: np.ndarray, draws: np.ndarray, held_out: list[int]
) -> np.ndarray:
    """Moves groups so that training has each column of `presence`, as does each of `held_out` if it can.

    Strata alone miss a tag whose few images all have rarer tags too.
    """
    sides = sides.copy()
    columns = np.argsort(presence.sum(0), kind="stable")
    for side in (TRAIN, *held_out):
        for holders in (np.flatnonzero(presence[:, column]) for column in columns):
            if (sides[holders] == side).any():
                continue
            holders = holders if side == TRAIN else holders[sides[holders] == TRAIN]
            for group in groups[holders[np.argsort(draws[holders], kind="stable")]]:
                moved = groups == group
                left = presence[:, presence[moved].any(0)][(sides == TRAIN) & ~moved].sum(0)
                if side == TRAIN or left.min() >= _KEPT_FOR_TRAINING:
                    sides[moved] = side
                    break
    return sides


def folds(strata: np.ndarray, groups: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Returns each image's fold, from 0. There are fewer than `count` folds if the groups are too few."""
    from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

    units = _Groups.of(strata, groups)
    total = len(units.sizes)
    count = min(count, total)
    if count < 2:
        return np.zeros(len(strata), np.int64)
    places = shuffled(total, seed, len(SPLITS) + 1)
    if total < len(strata) and total <= _MAX_BALANCED_GROUPS:
        splitter, targets, names = StratifiedGroupKFold(count), units.image_strata, places[units.of_image]
        rows = np.arange(len(strata))
    else:
        splitter, targets, names = StratifiedKFold(count), units.strata[np.argsort(places)], None
        rows = places[units.of_image]
    if np.bincount(targets).max() < count:  # scikit-learn refuses when every stratum is this small
        targets = np.zeros_like(targets)
    dealt = np.zeros(len(targets), np.int64)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class|The number of unique classes")
        for fold, (_, held) in enumerate(splitter.split(targets, targets, names)):
            dealt[held] = fold
    return np.unique(dealt[rows], return_inverse=True)[1]


def shuffled(count: int, seed: int, purpose: int) -> np.ndarray:
    """A permutation from the raw bit stream, which NumPy keeps the same between versions."""
    return np.argsort(np.random.PCG64([seed, purpose]).random_raw(count), kind="stable")


@dataclass(frozen=True)
class _Groups:
    """The groups of some images. Groups and strata are numbered again from 0."""

    of_image: np.ndarray
    image_strata: np.ndarray
    first: np.ndarray  # one image of each group
    sizes: np.ndarray
    strata: np.ndarray  # the rarest stratum in each group

    @classmethod
    def of(cls, strata: np.ndarray, groups: np.ndarray) -> "_Groups":
        _, strata, counts = np.unique(strata, return_inverse=True, return_counts=True)
        _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        first = np.lexsort((strata, counts[strata], groups))[np.cumsum(sizes) - sizes]
        return cls(groups, strata, first, sizes, strata[first])

    def shares(self, fraction: float) -> np.ndarray:
        """How many images each stratum's groups should give to a split."""
        return np.bincount(self.strata, self.sizes) * fraction

    def oversize(self, fraction: float) -> np.ndarray:
        """The size of each group that would far overfill its stratum's share, and 0 for the others."""
        return np.where(self.sizes > np.maximum(1, 2 * self.shares(fraction)[self.strata]), self.sizes, 0)

    def holders(self, order: np.ndarray) -> list[np.ndarray]:
        """For each stratum, the group of each of its images, sorted as the groups are in `order`."""
        images = np.lexsort((np.argsort(order)[self.of_image], self.image_strata))
        return np.split(self.of_image[images], np.cumsum(np.bincount(self.image_strata))[:-1])


def _fill_shares(units: _Groups, ranks: np.ndarray, fraction: float, free: np.ndarray) -> np.ndarray:
    """Picks the groups of lowest rank in each stratum, up to its share."""
    shares = units.shares(fraction)
    order = np.flatnonzero(free & (units.oversize(fraction) == 0))
    order = order[np.lexsort((ranks[order], units.strata[order]))]
    strata, sizes = units.strata[order], units.sizes[order]
    before = np.cumsum(sizes) - sizes
    before -= before[np.searchsorted(strata, strata)]
    room = shares[strata] - before
    fits = sizes <= room + 1e-9
    # One group of each stratum may straddle its share. Ranks decide among these too, which moves fewer
    # images than largest remainders would.
    straddling = np.flatnonzero(~fits & (room > 1e-9))
    straddling = straddling[np.lexsort((ranks[order[straddling]], before[straddling] > 0))]
    reached = sizes[fits].sum() + np.cumsum(sizes[straddling]) - sizes[straddling] / 2
    fits[straddling[reached <= max(1, shares.sum())]] = True
    return order[fits]


def _cover_strata(units: _Groups, sides: np.ndarray, side: int, order: np.ndarray, free: np.ndarray) -> None:
    """Gives `side` a group of each stratum that it lacks, the first in `order` that training can spare."""
    for holders in units.holders(order):
        if (sides[holders] == side).any():
            continue
        training = holders[sides[holders] == TRAIN]
        for group in training[free[training]]:
            if (training != group).sum() >= _KEPT_FOR_TRAINING:
                sides[group] = side
                break
