"""Trains a plan without some of its images, to see how it answers them: for the search, and for --folds.

Each trial is a run of its own under `trials/`, so it resumes like any other. Only its answers are kept.
"""

import dataclasses
import hashlib
import json
import logging
from collections.abc import Iterator

import numpy as np

from kerastrain import storage
from kerastrain.config.serving import ServingConfig
from kerastrain.config.training import TrainConfig
from kerastrain.errors import InputError
from kerastrain.evaluation.examples import computed
from kerastrain.evidence import taking_turns
from kerastrain.inference.familiarity import MOST_IMAGES, Familiarity
from kerastrain.inference.predictor import Predictor
from kerastrain.records.splitting import folds
from kerastrain.runs.checkpoints import Checkpoint
from kerastrain.runs.held_out import HeldOut
from kerastrain.runs.objects import builder_for
from kerastrain.runs.resuming import NOT_INHERITED
from kerastrain.selection.search import sample_rows
from kerastrain.training.strategy import Cluster
from kerastrain.workflows import lineage
from kerastrain.workflows.train.advance import advance
from kerastrain.workflows.train.frozen import HEAD_FOLDS, embedder_for, fit_frozen
from kerastrain.workflows.train.plan import Plan

log = logging.getLogger(__name__)

_QUIET = {"tensorboard": False, "keep_checkpoints": 1, "max_minutes": None, "profile_steps": None}
# Each fold costs nearly a whole run, so they end once this many images are answered.
_ENOUGH_ANSWERS = 200


def trial_folds(plan: Plan) -> np.ndarray:
    """Each training image's fold, or -1. Folds hold the search's sample, and the first its rarest class."""
    catalog = plan.data.catalog("train")
    if not len(rows := lineage.new_to_teacher(plan.folder, plan.config, plan.data)):
        return np.zeros(len(catalog), int)
    sample = sample_rows(catalog.groups[rows], len(plan.task.classes))
    rows = rows if sample is None else rows[sample]
    strata = plan.task.targets.strata(catalog.labels[rows])
    dealt = folds(strata, catalog.groups[rows], HEAD_FOLDS, plan.config.seed)
    by_group = np.full(catalog.groups.max() + 1, -1)
    by_group[catalog.groups[rows]] = (dealt - dealt[np.bincount(strata)[strata].argmin()]) % (dealt.max() + 1)
    return by_group[catalog.groups]


def enough_trials(plan: Plan, cluster: Cluster) -> Iterator[HeldOut]:
    """Yields what `_trials` does for `trial_folds`, as far as a comparison or a calibration needs."""
    for answers in _trials(plan, cluster, trial_folds(plan)):
        yield answers
        if len(answers.rows) >= _ENOUGH_ANSWERS:
            return


def _trials(plan: Plan, cluster: Cluster, dealt: np.ndarray) -> Iterator[HeldOut]:
    """Trains without one fold of the training split after another. Yields all answers so far after each."""
    rows, logits, likeness = [], [], list[float]()
    for fold in range(dealt.max() + 1):
        log.info("Training %s without fold %d of %d.", plan.config.model.model, fold + 1, dealt.max() + 1)
        answers = _trial(plan, cluster, dealt == fold)
        rows.append(np.flatnonzero(dealt == fold))
        logits.append(answers["logits"])
        likeness.extend(answers.get("likeness", ()))
        order = np.argsort(answered := np.concatenate(rows))
        found = answered[order], np.concatenate(logits)[order], dealt[answered[order]]
        yield HeldOut(None, ("train",), *found, likeness=np.array(likeness) if likeness else None)


def _trial(plan: Plan, cluster: Cluster, held: np.ndarray) -> dict[str, np.ndarray]:
    """Trains without the training images that the booleans `held` mark, and returns `_answers` for them."""
    values = plan.config.values() | _QUIET
    idle = (*NOT_INHERITED, *plan.config.decisions.values(), *ServingConfig().values())
    idle += (
        "run_dir",
        "data",
        "export",
        "eval_split",
        "folds",
        "effort",
        "max_megabytes",
        "max_milliseconds",
    )
    idle += () if plan.config.choice.distil else ("teacher", "unlabelled", "distil")
    recipe = {name: value for name, value in values.items() if name not in idle}
    key = json.dumps([recipe, plan.data.fingerprint + plan.unlabelled.fingerprint]).encode() + held.tobytes()
    folder = plan.folder.trials / hashlib.sha256(key).hexdigest()[:16]
    result = folder.with_suffix(".safetensors")
    if not result.exists():
        groups = plan.data.catalog(*plan.stepped_splits).groups
        rows = np.flatnonzero(~np.isin(groups, groups[: len(held)][held]))
        length, replicas = plan.config.length, cluster.replicas
        most = max(1, len(rows) // length.accumulation_steps // replicas) * replicas
        config = TrainConfig.of(values | {"run_dir": folder, "batch_size": min(length.batch_size, most)})
        objects = dataclasses.replace(plan.objects.completed_from(plan.folder), callbacks=())
        if plan.folder.network.exists():
            objects = dataclasses.replace(
                objects, model=builder_for(plan.folder, config.model.model, objects.model)
            )
        trial = Plan(config, plan.data, {}, {}, objects, rows=rows, unlabelled=plan.unlabelled)
        with trial.folder.locked():
            advance(trial, cluster)
            predictor = Predictor.of_run(trial.folder, model=objects.model)
        Checkpoint(_answers(predictor, plan, held), {}).write(result)
    storage.remove(folder)
    return Checkpoint.read(result).arrays


def _answers(predictor: Predictor, plan: Plan, held: np.ndarray) -> dict[str, np.ndarray]:
    """The held images' `logits`, and their `likeness` to the others if no validation split will give one."""

    def outputs(rows: np.ndarray, name: str) -> np.ndarray:
        return np.concatenate(
            [found[name] for found, *_ in computed(predictor, plan.data, "train", rows=rows)]
        )

    rows, others = np.flatnonzero(held), np.flatnonzero(~held)
    answers = {"logits": outputs(rows, "logits")}
    if not plan.validates and "embedding" in predictor.forward.structured_outputs:
        catalog, rows = plan.data.catalog("train"), rows[:MOST_IMAGES]
        kept = others[taking_turns(plan.task.targets.strata(catalog.labels[others]), MOST_IMAGES)]
        ordinary = outputs(rows, "embedding"), catalog.groups[rows]
        if fitted := Familiarity.fit(outputs(kept, "embedding"), catalog.groups[kept], ordinary=ordinary):
            answers["likeness"] = fitted.ordinary
    return answers


def cross_validate(plan: Plan, cluster: Cluster) -> None:
    """Stores out-of-fold logits of training images: for --folds, or in place of a validation split."""
    count, stored = plan.config.choice.folds, plan.folder.read_held_out()
    only_head, catalog = plan.total_steps == 0, plan.data.catalog("train")
    strata, seed = plan.task.targets.strata(catalog.labels), plan.config.seed
    if count is None and plan.config.choice.fit_validation and not only_head and trial_folds(plan).any():
        *_, answers = enough_trials(plan, cluster)
        if not answers.folds.any():  # A score needs decisions that were fitted to other images than its own.
            dealt = folds(strata[answers.rows], catalog.groups[answers.rows], 2, seed)
            answers = dataclasses.replace(answers, folds=dealt)
        answers.write(plan.folder.held_out)
    if count is None or (only_head and stored and stored.folds.max() + 1 == count):
        return
    dealt = folds(strata, catalog.groups, count, seed)
    if dealt.max() == 0:
        raise InputError(
            "--folds needs two groups of training images or more, and --data has one. Drop the flag."
        )
    if only_head:
        answers = fit_frozen(plan, embedder_for(plan), count).held_out
    else:
        *_, answers = _trials(plan, cluster, dealt)
    answers.write(plan.folder.held_out)
