"""Fits a run's head to the features of its frozen backbone."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kerastrain.inference.embeddings import Embedder
from kerastrain.records.splitting import folds, shuffled
from kerastrain.runs.held_out import HeldOut
from kerastrain.training.head import Head, fit_head
from kerastrain.workflows.train.assembly import first_network
from kerastrain.workflows.train.plan import Plan

HEAD_FOLDS = 5
# Calibration and a score need no more logits than this, which take 80 MB.
_MOST_LOGITS_KEPT = 20_000_000


@dataclass(frozen=True)
class FittedHead:
    embedder: Embedder
    head: Head
    held_out: HeldOut  # It has no rows when the images are too few to fold.


def embedder_for(plan: Plan, built: Sequence[Embedder] = ()) -> Embedder:
    """Builds the plan's backbone, unless one of those already `built` has the very same."""
    architecture, preprocessing = plan.config.model, plan.config.input.preprocessing
    for known in built:
        if (known.architecture, known.preprocessing.shape) == (architecture, preprocessing.shape):
            same = known.preprocessing == preprocessing
            return known if same else Embedder(known.network, architecture, preprocessing)
    return Embedder(first_network(plan, plan.config.step.policy), architecture, preprocessing)


def fit_frozen(plan: Plan, embedder: Embedder, fold_count: int = HEAD_FOLDS) -> FittedHead:
    """Fits to `plan.rows` of `plan.fitted_splits`, or to all of them."""
    splits, task = plan.fitted_splits, plan.task
    catalog = plan.data.catalog(*splits)
    rows = np.arange(len(catalog)) if plan.rows is None else plan.rows
    features, targets = embedder.of_data(plan.data, *splits, rows=rows), catalog.labels[rows]
    dealt = folds(task.targets.strata(targets), catalog.groups[rows], fold_count, plan.config.seed)
    head = fit_head(features, targets, task, dealt, catalog.groups[rows], bias=embedder.network.head_has_bias)

    room = _MOST_LOGITS_KEPT // len(task.classes) if head.fold_weights else 0
    kept = np.sort(shuffled(len(rows), plan.config.seed, 0)[:room])
    logits = np.zeros((len(kept), len(task.classes)), np.float32)
    for chunk, values in head.out_of_fold(features):
        wanted = np.isin(chunk, kept)
        logits[np.searchsorted(kept, chunk[wanted])] = values[wanted]
    return FittedHead(embedder, head, HeldOut(0, splits, rows[kept], logits, dealt[kept]))
