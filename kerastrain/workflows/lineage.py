"""Tells which images a run's weights have been trained on, by content, its ancestors' included."""

import contextlib
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from kerastrain.config.data import ConversionConfig
from kerastrain.config.model import hub_name
from kerastrain.config.training import TrainConfig
from kerastrain.errors import InputError
from kerastrain.records import twins
from kerastrain.records.dataset import DataSet
from kerastrain.records.manifest import SPLITS
from kerastrain.runs.folder import RunFolder, Seen
from kerastrain.runs.index import Index
from kerastrain.runs.resuming import Request
from kerastrain.storage import Location
from kerastrain.text import some
from kerastrain.workflows.convert import open_data
from kerastrain.workflows.run_data import run_data, split_as_run, with_unseen_held_out

log = logging.getLogger(__name__)

_NOTHING = np.zeros(0, np.uint64)
# How deep in a run its weights lie, as in RUN/checkpoints/best.safetensors and RUN/export/1.
_WEIGHTS_DEPTH = 2


def seen_by(folder: RunFolder, data: DataSet, splits: Sequence[str]) -> np.ndarray | None:
    """Marks the images of `data.catalog(*splits)` that the run was trained on, their twins and their groups.

    Gives None if the run's images are not known. Without the run's data, only exact copies can be told.
    """
    if (digests := trained_images(folder)) is None:
        return None
    whole, sides = data.catalog(*data.manifest.splits), data.sides()
    rows = np.concatenate([np.flatnonzero(sides == SPLITS.index(split)) for split in splits])
    seen, is_own = whole.among(digests), data.fingerprint == folder.read_record().data.fingerprint
    grouped = is_own and data.manifest.twins_grouped
    if not grouped and len(unknown := rows[~seen[rows]]):
        with contextlib.suppress(InputError):
            own = data if is_own else run_data(folder)
            learnt = np.flatnonzero(own.catalog(*own.manifest.splits).among(digests))
            seen[unknown] = twins.have_twins(data.signatures(unknown), own.signatures(learnt))
    return np.isin(whole.groups[rows], whole.groups[seen])


def trained_images(folder: RunFolder, _descendants: tuple[Path, ...] = ()) -> np.ndarray | None:
    """The digests of all that the run has learnt from. None if it kept no list and its data is gone."""
    if seen := folder.read_seen():
        return np.union1d(seen.own, seen.inherited)
    try:
        own = _training_digests(run_data(folder), folder.read_record().data.trained_on)
    except InputError:
        return None
    line = (*_descendants, folder.path.resolve())
    parent = _run_holding(folder.read_record().config.model.pretrained)
    inherited = trained_images(parent, line) if parent and parent.path not in line else None
    return own if inherited is None else np.union1d(own, inherited)


def training_data(request: Request) -> DataSet:
    """The data of a `train` command. It validates on nothing that its parent or teacher has learnt."""
    folder, config = request.folder, request.config
    named = {"data", *ConversionConfig().values()} & request.given.keys()
    if folder.has_begun():
        return split_as_run(folder, config.data, config.conversion, named) if named else run_data(folder)
    data = open_data(config.data, config.conversion, named)
    return data_for_warm_start(data, folder, config.model.pretrained, config.choice.teacher).with_twins()


def data_for_warm_start(
    data: DataSet, folder: RunFolder, pretrained: str | None, teacher: Path | None = None
) -> DataSet:
    """`data`, split again if it would validate on images that the starting weights or the teacher learnt."""
    inherited = _inherited(folder, pretrained)
    if inherited is None:
        log.warning(
            "The data of %s is gone, and that run kept no list of its images. "
            "If they are among these, the score will be too good.",
            pretrained,
        )
        inherited = _NOTHING
    return with_unseen_held_out(data, np.union1d(inherited, _taught(teacher, data)))


def remember(
    folder: RunFolder,
    data: DataSet,
    pretrained: str | None,
    splits: tuple[str, ...],
    teacher: Path | None = None,
    unlabelled: DataSet | None = None,
) -> None:
    """Stores, in a run that is about to begin, its index and the digests of all that it will know."""
    Index.of(data).write(folder.index)
    inherited = _inherited(folder, pretrained)
    inherited = np.union1d(_NOTHING if inherited is None else inherited, _taught(teacher, data))
    pictures = _training_digests(unlabelled, ("train",)) if unlabelled else _NOTHING
    folder.write_seen(Seen(np.union1d(_training_digests(data, splits), pictures), inherited))


def is_refitted(teacher: RunFolder, data: DataSet) -> bool:
    """Whether a teacher is only heads on images of `data`, so that it can be fitted again without some."""
    record, seen = teacher.read_record(), teacher.read_seen()
    if seen is None or len(seen.inherited) or record.progress.total_steps or record.objects:
        return False
    return bool(np.isin(seen.own, _training_digests(data, tuple(data.manifest.splits))).all())


def new_to_teacher(folder: RunFolder, config: TrainConfig, data: DataSet) -> np.ndarray:
    """The rows of the training images whose labels cannot reach a student through its teacher."""
    catalog, teacher = data.catalog("train"), config.choice.teacher
    seen = folder.read_seen() if teacher and folder.has_begun() else None
    known = catalog.among(seen.inherited if seen else _taught(teacher, data))
    return np.flatnonzero(~np.isin(catalog.groups, catalog.groups[known]))


def _taught(teacher: Path | None, data: DataSet) -> np.ndarray:
    """The digests of the images that a named teacher knows, with those of their twins in `data`."""
    if teacher is None:
        return _NOTHING
    run, splits, own = RunFolder(teacher), tuple(data.manifest.splits), data.manifest.task
    if not run.has_begun():
        raise InputError(f"--teacher: {teacher} holds no trained run. Give the --run_dir of a training.")
    task = run.read_record().task
    if (task.name, set(task.classes)) != (own.name, set(own.classes)):
        raise InputError(
            f"--teacher: {teacher} answers {some(task.classes)} ({task.name}), but --data has "
            f"{some(own.classes)} ({own.name}). Name a run with the same {own.targets.nouns[1]}."
        )
    if is_refitted(run, data):
        return _NOTHING
    if (learnt := trained_images(run)) is None:
        raise InputError(f"--teacher: nothing tells which images {teacher} learnt. Put its data back.")
    return np.union1d(learnt, data.catalog(*splits).digests[seen_by(run, data, splits)])


def _inherited(folder: RunFolder, pretrained: str | None) -> np.ndarray | None:
    if folder.has_begun():  # Its parent may have changed or gone since, and its split must not.
        seen = folder.read_seen()
        return seen.inherited if seen else _NOTHING
    parent = _run_holding(pretrained)
    return trained_images(parent) if parent else _NOTHING


def _run_holding(pretrained: str | None) -> RunFolder | None:
    if not pretrained or hub_name(pretrained):
        return None
    path = Location.of(pretrained).resolve()
    return next(filter(RunFolder.found, map(RunFolder, (path, *path.parents[:_WEIGHTS_DEPTH]))), None)


def _training_digests(data: DataSet, splits: tuple[str, ...]) -> np.ndarray:
    catalog = data.catalog(*splits)
    return np.union1d(catalog.digests, catalog.originals)
