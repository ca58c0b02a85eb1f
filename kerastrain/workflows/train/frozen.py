"""Fits a run's heads to the readout of its frozen backbone."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kerastrain.config.model import PATCHES, POOLED
from kerastrain.inference.embeddings import Embedder
from kerastrain.models.network import Network
from kerastrain.records.splitting import folds
from kerastrain.runs.held_out import HeldOut
from kerastrain.training.heads.blend import LOGISTIC, Blend, fit_blend
from kerastrain.training.heads.patches import SHARPNESS
from kerastrain.workflows.train.assembly import first_network
from kerastrain.workflows.train.good_parts import fit_good_parts
from kerastrain.workflows.train.plan import Plan

HEAD_FOLDS = 5


@dataclass(frozen=True)
class FittedHead:
    embedder: Embedder
    network: Callable[[], Network]  # It is built only for the one that is kept.
    heads: tuple[str, ...]  # the value of --heads that it needs
    held_out: HeldOut  # It has no rows when the images are too few to fold.
    shares: Mapping[str, float]  # of each head in the blend


def _blended(plain: Network, blend: Blend, heads: tuple[str, ...]) -> Network:
    """The backbone under the blend. The heads on the pooled features become one."""
    kernel, bias = 0.0, blend.bias
    voting: dict[str, tuple[np.ndarray, np.ndarray]] = {}
    for part, head in blend.heads.items():
        weight = blend.weights[part]
        bias = bias + weight * head.bias
        if part in (LOGISTIC, POOLED):
            kernel = kernel + weight * head.kernel
        elif part in PATCHES:
            voting[part] = SHARPNESS[part] * head.kernel, np.full(len(bias), weight / SHARPNESS[part])
        else:
            voting[part] = weight * head.kernel, head.centre
            bias = bias + weight * head.centre @ head.kernel
    plain.set_head(np.asarray(kernel), bias)
    network = plain.with_heads(heads)
    if network.votes is not None:
        network.votes.assign(voting)
    return network


def embedder_for(plan: Plan, built: Sequence[Embedder] = ()) -> Embedder:
    """Builds the plan's backbone, unless one of those already `built` has the very same."""
    plan = with_heads(plan, ())
    architecture, preprocessing = plan.config.model, plan.config.input.preprocessing
    for known in built:
        if (known.architecture, known.preprocessing.shape) == (architecture, preprocessing.shape):
            same = known.preprocessing == preprocessing
            return known if same else Embedder(known.network, architecture, preprocessing)
    return Embedder(first_network(plan, plan.config.step.policy), architecture, preprocessing)


def with_heads(plan: Plan, heads: tuple[str, ...]) -> Plan:
    return replace(plan, config=replace(plan.config, model=replace(plan.config.model, heads=heads)))


def fit_frozen(plan: Plan, embedder: Embedder, fold_count: int = HEAD_FOLDS) -> FittedHead:
    """Fits to `plan.rows` of `plan.fitted_splits`, or to all of them. Heads that the user named all stay."""
    splits, task, network = plan.fitted_splits, plan.task, embedder.network
    if not task.objective.learns_labels:
        detector, scores = fit_good_parts(plan, embedder, fold_count)
        return FittedHead(embedder, lambda: detector, plan.config.model.heads, scores, {})
    catalog = plan.data.catalog(*splits)
    rows = np.arange(len(catalog)) if plan.rows is None else plan.rows
    targets, groups = catalog.labels[rows], catalog.groups[rows]
    dealt = folds(task.targets.strata(targets), groups, fold_count, plan.config.seed)
    asked, picked = plan.config.model.heads, "heads" in plan.reasons
    if not picked:
        network.with_heads(asked)  # This refuses them before any work.
    shapes = {part: embedder.shapes[part] for part in asked if part == POOLED or network.takes_heads}

    def read(parts: Sequence[str], count: int) -> dict[str, np.ndarray]:
        return embedder.read(plan.data, *splits, rows=rows[:count], parts=parts)

    blend = fit_blend(read, shapes, targets, task, dealt, groups, bias=network.head_has_bias, prune=picked)
    kept, count = tuple(part for part in asked if part in blend.heads or not picked), len(blend.held_out)
    patch_share = sum(blend.shares.get(part, 0) for part in PATCHES)
    held_out = HeldOut(0, splits, rows[:count], blend.held_out, dealt[:count], patch_share)
    return FittedHead(embedder, lambda: _blended(network, blend, kept), kept, held_out, blend.shares)
