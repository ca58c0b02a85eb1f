"""Tells which images a run's weights have been trained on, by content, its ancestors' included."""

import contextlib
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from kerastrain.config.data import ConversionConfig
from kerastrain.config.model import hub_name
from kerastrain.errors import InputError
from kerastrain.records import twins
from kerastrain.records.dataset import DataSet
from kerastrain.records.manifest import SPLITS
from kerastrain.runs.folder import RunFolder, Seen
from kerastrain.runs.index import Index
from kerastrain.runs.resuming import Request
from kerastrain.storage import Location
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
    """The data of a `train` command. It validates on nothing that the starting weights were trained on."""
    folder, config = request.folder, request.config
    named = {"data", *ConversionConfig().values()} & request.given.keys()
    if folder.has_begun():
        return split_as_run(folder, config.data, config.conversion, named) if named else run_data(folder)
    data = open_data(config.data, config.conversion, named)
    return data_for_warm_start(data, folder, config.model.pretrained).with_twins()


def data_for_warm_start(data: DataSet, folder: RunFolder, pretrained: str | None) -> DataSet:
    """`data`, split again if it would validate on images that the starting weights were trained on."""
    inherited = _inherited(folder, pretrained)
    if inherited is None:
        log.warning(
            "The data of %s is gone, and that run kept no list of its images. "
            "If they are among these, the score will be too good.",
            pretrained,
        )
        return data
    return with_unseen_held_out(data, inherited)


def remember(folder: RunFolder, data: DataSet, pretrained: str | None, splits: tuple[str, ...]) -> None:
    """Stores, in a run that is about to begin, its index and the digests of all that it will know."""
    Index.of(data).write(folder.index)
    inherited = _inherited(folder, pretrained)
    folder.write_seen(Seen(_training_digests(data, splits), _NOTHING if inherited is None else inherited))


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
