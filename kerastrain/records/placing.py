"""Settles each image's group and split, and warns of what they lack."""

from collections.abc import Sequence

import numpy as np
from threadpoolctl import threadpool_limits

from kerastrain.config.data import ConversionConfig
from kerastrain.errors import InputError
from kerastrain.records import duplicates, groups, splitting, twins
from kerastrain.records.dataset import DataSet
from kerastrain.records.example import content_digest
from kerastrain.records.manifest import SPLITS
from kerastrain.records.source import Source
from kerastrain.records.splitting import TEST, TRAIN, VALIDATION
from kerastrain.records.spool import NO_GROUP, Spool
from kerastrain.tasks import Task
from kerastrain.text import some

_FLAGS = {VALIDATION: "val_fraction", TEST: "test_fraction"}
# A held-out split may miss its share by this factor, and by this many images, without a warning.
_TOLERATED_FACTOR, _TOLERATED_IMAGES = 1.75, 10
_NAMES_SHOWN = 5


def place(
    spool: Spool, targets: np.ndarray, task: Task, source: Source, config: ConversionConfig
) -> tuple[str, ...]:
    """Sets the groups and splits in `spool`, and returns the splits that it held out of training."""
    _check_given_groups(spool, source, config)
    with threadpool_limits(1):  # On matrices this small, further threads only wait.
        copies, scenes = _copies(spool, targets, task)
        shots, objects = alike(spool, targets, task, twins.link(spool.signatures()))
    scenes = np.union1d(scenes, objects).astype(int)
    held_out = hold_out(spool, groups.join(copies, shots), targets, task, source, config)
    if held_out and len(scenes):
        names = [task.targets.strata_names[scene] for scene in scenes]
        source.warn(
            f"Most images of {listed(names)} look nearly the same, "
            "so look-alikes are not all kept on one side of the split. If they show the same parts, the "
            "score will be too good: name the groups with --group_pattern or --group_column."
        )
    return held_out


def _copies(spool: Spool, targets: np.ndarray, task: Task) -> tuple[np.ndarray, np.ndarray]:
    """Resized copies, and `alike`'s strata. Where many thumbnails match, the fine detail must too."""
    exact, signatures = groups.by_value(spool.rows["checksum"]), spool.signatures()
    near = duplicates.near_groups(exact, spool.thumbnails)
    joined, scenes = alike(spool, targets, task, near)
    if np.bincount(near[np.unique(exact)]).max() < groups.MIN_SCENE_IMAGES:
        return joined, scenes

    def confirm(pairs: np.ndarray) -> np.ndarray:
        kept = joined[pairs[:, 0]] == joined[pairs[:, 1]]
        kept[kept] = twins.may_be_copies(signatures, pairs[kept])
        return kept

    return duplicates.near_groups(exact, spool.thumbnails, confirm), scenes


def alike(spool: Spool, targets: np.ndarray, task: Task, found: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Joins the partition `found` with the source's groups, as `groups.join_unless_dominant` does."""
    exact, given = groups.by_value(spool.rows["checksum"]), groups.by_value(spool.rows["group"])
    return groups.join_unless_dominant(task.targets.strata(targets), exact, found, given)


def hold_out(
    spool: Spool,
    partition: np.ndarray,
    targets: np.ndarray,
    task: Task,
    source: Source,
    config: ConversionConfig,
) -> tuple[str, ...]:
    """Names the groups of `partition`, and cuts the splits that the source lacks. Returns their names.

    `runs.upgrade` splits the data of earlier runs with this, so it needs a copy before the result changes.
    """
    rows = spool.rows
    fractions = _fractions(rows["split"], source, config)
    keys = _name_groups(spool, partition)
    if not fractions:
        return ()
    training = np.flatnonzero(rows["split"] == TRAIN)
    draws = splitting.draw(keys[training], config.split_seed)
    shares = fractions.get(VALIDATION, 0), fractions.get(TEST, 0)
    sides = splitting.assign(task.targets.strata(targets[training]), partition[training], draws, *shares)
    if (presence := task.targets.presence(targets[training])) is not None:
        sides = splitting.cover(sides, presence, partition[training], draws, list(fractions))
    rows["split"][training] = sides
    for side, fraction in fractions.items():
        _check_held_out(side, fraction, sides == side, targets[training], task, source)
    return tuple(SPLITS[side] for side in fractions if side in sides)


def splits_without_seen(data: DataSet, seen: np.ndarray) -> np.ndarray:
    """New `data.sides()` under which the groups with an image among the digests `seen` are not held out.

    They move to training, and other images replace them in the splits that conversion cut. A test split
    that the source brought stays as it is.
    """
    catalog, sides = data.catalog(*data.manifest.splits), data.sides()
    cut = [SPLITS.index(name) for name in data.manifest.held_out]
    movable = np.isin(sides, [TRAIN, VALIDATION, *cut])
    known = np.isin(catalog.groups, catalog.groups[catalog.among(seen) & movable]) & movable
    pool = np.flatnonzero(np.isin(sides, [TRAIN, *cut]))
    if (known[pool] & (sides[pool] != TRAIN)).any():
        # The held-out images keep the ends of the order, so those that may stay do.
        draws = splitting.draw(catalog.digests[catalog.groups[pool]], 0) + np.array([1, 0, 2])[sides[pool]]
        val_fraction, test_fraction = (float(np.mean(sides[pool] == side)) for side in (VALIDATION, TEST))
        sides[pool] = splitting.assign(
            data.manifest.task.targets.strata(catalog.labels[pool]),
            catalog.groups[pool],
            draws / 3,
            val_fraction,
            test_fraction,
            known[pool],
        )
    sides[known] = TRAIN
    return sides


def listed(names: Sequence[str]) -> str:
    """A few of `names`, quoted, for a message."""
    return some(list(map(repr, names)), _NAMES_SHOWN)


def _fractions(splits: np.ndarray, source: Source, config: ConversionConfig) -> dict[int, float]:
    """The share to hold out for each split that is asked for and that the source lacks."""
    fractions = {}
    for side, flag in _FLAGS.items():
        fraction = getattr(config, flag)
        if side in splits and fraction not in (0, getattr(ConversionConfig(), flag)):
            source.warn(f"--{flag}={fraction} has no effect: the source has a {SPLITS[side]} split already.")
        elif fraction and side not in splits and TRAIN in splits:
            fractions[side] = fraction
    return fractions


def _check_given_groups(spool: Spool, source: Source, config: ConversionConfig) -> None:
    rows, pattern = spool.rows, config.group_pattern
    named = rows["group"] != NO_GROUP
    if (pattern or named.any()) and not named.all():
        example = spool.record(int(np.argmin(named))).filename
        if pattern and not named.any():
            raise InputError(
                f"--group_pattern={pattern} matches no image's path, such as {example}. "
                r"Give a regular expression that finds the group there, as (part\d+)_ does in ok/part7_2.jpg."
            )
        cause = "do not match --group_pattern" if pattern else "have nothing in --group_column"
        source.warn(f"{(~named).sum():,} image(s) {cause}, such as {example}. Each is a group of its own.")
    if pattern and len(spool.groups) == named.sum() > 1:
        source.warn(
            f"--group_pattern={pattern} gives every image a group of its own, such as "
            f"{next(iter(spool.groups))!r}. Put brackets round only the part that a group's images share."
        )
    numbers, sides = np.unique([rows["group"][named], rows["split"][named]], axis=1)
    if len(divided := np.flatnonzero(np.bincount(numbers) > 1)):
        names = list(spool.groups)
        among = " and ".join(SPLITS[side] for side in np.unique(sides[np.isin(numbers, divided)]))
        source.warn(
            f"The source's own splits ({among}) divide {len(divided):,} group(s): "
            f"{listed([names[number] for number in divided])}. Held-out images of a group that is trained on "
            "do not count in the expected score. Keep each group in one split, or give the images without "
            "splits (for a table, --split_column=none) and use --test_fraction."
        )


def _name_groups(spool: Spool, partition: np.ndarray) -> np.ndarray:
    """Gives each image the name of its whole group. Returns the key from which its side is drawn."""
    rows = spool.rows
    named = rows["group"] != NO_GROUP
    keys = rows["key"].astype(np.uint64)
    keys[named] = np.array([content_digest(name.encode()) for name in spool.groups], np.uint64)[
        rows["group"][named]
    ]
    leaders = groups.leaders(partition, keys, named)
    for leader in np.flatnonzero((np.bincount(leaders, minlength=len(rows)) > 1) & ~named):
        rows["group"][leader] = spool.group_number(f"{groups.COPIES_PREFIX}{rows['checksum'][leader]:016x}")
    rows["group"] = rows["group"][leaders]
    return keys[leaders]


def _check_held_out(
    side: int, fraction: float, held: np.ndarray, targets: np.ndarray, task: Task, source: Source
) -> None:
    split, count, share = SPLITS[side], held.sum(), fraction * len(held)
    if not count:
        source.warn(f"There are too few distinct images to hold out a {split} split.")
        return
    absent = np.flatnonzero((task.targets.counts(targets) > 0) & (task.targets.counts(targets[held]) == 0))
    if len(absent):
        source.warn(
            f"The {split} split has no image of {listed([task.classes[n] for n in absent])}, so its "
            "score says nothing of them. They have too few distinct images or groups to spare one."
        )
    if (
        abs(count - share) > _TOLERATED_IMAGES
        and not 1 / _TOLERATED_FACTOR < count / share < _TOLERATED_FACTOR
    ):
        source.warn(
            f"The {split} split has {count / len(held):.0%} of the images, though --{_FLAGS[side]}="
            f"{fraction}: groups stay whole, and every class that can spare an image gives one."
        )
