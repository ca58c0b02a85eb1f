"""Trains a plan without some of its images, to see how it answers them: for the search, and for --folds.

Each trial is a run of its own under `trials/`, so it resumes like any other. Only its logits are kept.
"""

import dataclasses
import hashlib
import json
import logging

import numpy as np
import tensorflow as tf

from kerastrain import storage
from kerastrain.config.training import TrainConfig
from kerastrain.errors import InputError
from kerastrain.inference.predictor import Predictor
from kerastrain.pipeline.evaluation import evaluation_batches
from kerastrain.records.dataset import DataSet
from kerastrain.records.splitting import folds
from kerastrain.runs.checkpoints import Checkpoint
from kerastrain.runs.held_out import HeldOut
from kerastrain.runs.objects import builder_for
from kerastrain.runs.resuming import NOT_INHERITED
from kerastrain.training.strategy import Cluster
from kerastrain.workflows.train.advance import advance
from kerastrain.workflows.train.frozen import embedder_for, fit_frozen
from kerastrain.workflows.train.plan import Plan

log = logging.getLogger(__name__)

_QUIET = {"tensorboard": False, "keep_checkpoints": 1, "max_minutes": None, "profile_steps": None}


def trial_logits(plan: Plan, cluster: Cluster, held: np.ndarray) -> np.ndarray:
    """Trains without the training images that the booleans `held` mark, and returns its logits for them."""
    values = plan.config.values() | _QUIET
    idle = (*NOT_INHERITED, *plan.config.decisions.values(), "run_dir", "data")
    recipe = {name: value for name, value in values.items() if name not in idle}
    key = json.dumps([recipe, plan.data.fingerprint]).encode() + held.tobytes()
    folder = plan.folder.trials / hashlib.sha256(key).hexdigest()[:16]
    result = folder.with_suffix(".safetensors")
    if not result.exists():
        rows = np.flatnonzero(~held)
        length, replicas = plan.config.length, cluster.replicas
        most = max(1, len(rows) // length.accumulation_steps // replicas) * replicas
        config = TrainConfig.of(values | {"run_dir": folder, "batch_size": min(length.batch_size, most)})
        objects = dataclasses.replace(plan.objects.completed_from(plan.folder), callbacks=())
        if plan.folder.network.exists():
            objects = dataclasses.replace(
                objects, model=builder_for(plan.folder, config.model.model, objects.model)
            )
        trial = Plan(config, plan.data, {}, {}, objects, rows=rows)
        with trial.folder.locked():
            advance(trial, cluster)
            predictor = Predictor.of_run(trial.folder, model=objects.model)
        Checkpoint({"logits": _logits(predictor, plan.data, held)}, {}).write(result)
    storage.remove(folder)
    return Checkpoint.read(result).arrays["logits"]


def _logits(predictor: Predictor, data: DataSet, held: np.ndarray) -> np.ndarray:
    batches = evaluation_batches(data, "train", predictor.preprocessing, predictor.batch_size, held)
    call = tf.function(
        lambda x: predictor.network.model(x, training=False), batches.element_spec[:1], autograph=False
    )
    return np.concatenate([call(images) for images, *_ in batches])


def cross_validate(plan: Plan, cluster: Cluster) -> None:
    """Stores out-of-fold logits of the training images, in as many folds as --folds says."""
    count, stored = plan.config.choice.folds, plan.folder.read_held_out()
    only_head = plan.total_steps == 0
    if count is None or (only_head and stored and stored.folds.max() + 1 == count):
        return
    catalog = plan.data.catalog("train")
    dealt = folds(plan.task.targets.strata(catalog.labels), catalog.groups, count, plan.config.seed)
    if dealt.max() == 0:
        raise InputError(
            "--folds needs two groups of training images or more, and --data has one. Drop the flag."
        )
    if only_head:
        fit_frozen(plan, embedder_for(plan), count).held_out.write(plan.folder.held_out)
        return
    logits = np.zeros((len(catalog), len(plan.task.classes)), np.float32)
    for fold in range(dealt.max() + 1):
        log.info("Cross-validation: fold %d of %d.", fold + 1, dealt.max() + 1)
        logits[dealt == fold] = trial_logits(plan, cluster, dealt == fold)
    HeldOut(None, ("train",), np.arange(len(catalog)), logits, dealt).write(plan.folder.held_out)
