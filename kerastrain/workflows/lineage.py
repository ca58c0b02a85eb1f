"""Tells which images a run's weights have been trained on, by content, its ancestors' included."""

import logging
from pathlib import Path

import numpy as np

from kerastrain.config.model import hub_name
from kerastrain.errors import InputError
from kerastrain.records.dataset import DataSet
from kerastrain.runs.folder import RunFolder, Seen
from kerastrain.workflows.convert import with_unseen_held_out
from kerastrain.workflows.load import run_data

log = logging.getLogger(__name__)

_NOTHING = np.zeros(0, np.uint64)
# How deep in a run its weights lie, as in RUN/checkpoints/best.safetensors and RUN/export/1.
_WEIGHTS_DEPTH = 2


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
    """Stores, in a run that is about to begin, the digests of its own and its ancestors' training images."""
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
    path = Path(pretrained).expanduser().resolve()
    return next(filter(RunFolder.found, map(RunFolder, (path, *path.parents[:_WEIGHTS_DEPTH]))), None)


def _training_digests(data: DataSet, splits: tuple[str, ...]) -> np.ndarray:
    catalog = data.catalog(*splits)
    return np.union1d(catalog.digests, catalog.originals)
