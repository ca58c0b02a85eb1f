"""Fits an anomaly detector to a run's good pictures, and scores each by one that was fitted without it."""

import logging
import math
from collections.abc import Iterator

import numpy as np

from kerastrain.config.model import PATCHES
from kerastrain.errors import InputError
from kerastrain.inference.embeddings import Embedder
from kerastrain.models import packing
from kerastrain.models.good_patches import MOST_PATCHES, GoodPatches, joined
from kerastrain.models.network import Network
from kerastrain.progress import progress
from kerastrain.records.splitting import folds
from kerastrain.runs.held_out import HeldOut
from kerastrain.workflows.train.plan import Plan

log = logging.getLogger(__name__)

_LEAST_GROUPS = 8  # Without a fold, enough groups must be left for a centre.
# Shards are shuffled, so so many good pictures are a fair sample. These two bound the time and the memory.
_MOST_PICTURES, _PATCHES_HELD = 2000, 65_000


def fit_good_parts(plan: Plan, embedder: Embedder, fold_count: int) -> tuple[Network, HeldOut]:
    splits, network = plan.fitted_splits, embedder.network.with_heads(plan.config.model.heads)
    catalog, head = plan.data.catalog(*splits), network.votes
    assert isinstance(head, GoodPatches)
    defects = plan.task.targets.only_scored(catalog.labels)
    good = np.flatnonzero(~defects)[:_MOST_PICTURES]
    if (count := len(np.unique(catalog.groups[good]))) < _LEAST_GROUPS:
        raise InputError(
            f"--task=anomaly takes training pictures of {_LEAST_GROUPS} different good parts, and there are "
            f"{count}. Add some. For a classifier, name the folder that holds one folder for each class."
        )
    name = plan.task.targets.describe(catalog.labels[good[0]])
    log.info(
        "Learning what is good from %s pictures of %r. Any others are only scored.", f"{len(good):,}", name
    )

    def pictures(rows: np.ndarray) -> Iterator[dict[str, np.ndarray]]:
        size = max(1, _PATCHES_HELD // head.outputs)
        for start in range(0, len(rows), size):
            packed = embedder.read(plan.data, *splits, rows=rows[start : start + size], parts=PATCHES)
            for at in range(len(packed[PATCHES[0]])):
                yield {part: packing.unpack(packed[part][at : at + 1]) for part in PATCHES}

    random = np.random.default_rng(plan.config.seed)
    each = math.ceil(
        MOST_PATCHES * fold_count / (fold_count - 1) / len(good)
    )  # so that a fold's fit has as many
    places = (np.reshape(joined(picture), (head.outputs, -1)) for picture in pictures(good))
    sample = np.concatenate([patches[random.permutation(len(patches))[:each]] for patches in places])
    groups, order = catalog.groups[good].repeat(len(sample) // len(good)), random.permutation(len(sample))

    def fit(without: np.ndarray) -> None:
        kept = order[~np.isin(groups[order], catalog.groups[without])][:MOST_PATCHES]
        head.fit(sample[kept], groups[kept])

    rows = np.union1d(good, np.flatnonzero(defects)[:_MOST_PICTURES])
    dealt = folds(defects[rows].astype(int), catalog.groups[rows], fold_count, plan.config.seed)
    scores = np.zeros((len(rows), 1), np.float32)
    with progress("Scoring held-out pictures", len(rows)) as advance:
        for held in dealt == np.unique(dealt)[:, None]:
            fit(without=rows[held])
            distances = np.concatenate([head(picture)[0] for picture in pictures(rows[held])])
            scores[held] = network.model.layers[-1](distances)
            advance(held.sum())
    fit(without=rows[:0])
    return network, HeldOut(0, splits, rows, scores, dealt)
