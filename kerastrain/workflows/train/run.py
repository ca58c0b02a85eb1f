"""Trains, evaluates, exports and reports; or does whichever of those a run still lacks."""

import contextlib
import dataclasses
import functools
from typing import Any

import numpy as np

from kerastrain import parallel
from kerastrain.config.decisions import DecisionConfig
from kerastrain.config.serving import ServingConfig
from kerastrain.config.training import CheckpointConfig, MonitorConfig, TrainConfig
from kerastrain.errors import InputError
from kerastrain.records.dataset import DataSet
from kerastrain.runs.checkpoints import Checkpoint
from kerastrain.runs.resuming import Request
from kerastrain.serving import versions
from kerastrain.tasks import to_learn
from kerastrain.training.strategy import Cluster, open_cluster
from kerastrain.workflows import lineage
from kerastrain.workflows.audit import note_suspects
from kerastrain.workflows.train import crew
from kerastrain.workflows.train.advance import advance, take_steps
from kerastrain.workflows.train.choose import choose
from kerastrain.workflows.train.finish import Run, finish, finished_earlier
from kerastrain.workflows.train.plan import Plan, resumed_plan
from kerastrain.workflows.train.trials import cross_validate

_FINISHING_FLAGS = {"eval_split", "export", "folds", *DecisionConfig().values(), *ServingConfig().values()}
# These do not shape the weights. The length counts through the steps that it gives.
_HARMLESS_FLAGS = {"epochs", "steps", *MonitorConfig().values(), *CheckpointConfig().values()}


def run(request: Request) -> Run:
    """Plans the run, trains it as far as it goes, and finishes it on the chief."""
    config, folder = request.config, request.folder
    if config.export and not folder.has_finished():
        versions.require_usable(config.serving.export_dir or folder.export)
    data = lineage.training_data(request)
    cluster = open_cluster(config.devices)
    own_workers = parallel.using(functools.partial(crew.lend, cluster))
    with cluster.noticing_lost_peers(), contextlib.nullcontext() if config.devices.cluster else own_workers:
        if not cluster.is_chief:
            return _follow(request, data, cluster)
        with folder.locked():
            crew.order(cluster, "begin", fingerprint=data.fingerprint)
            result = _lead(request, data, cluster)
        crew.order(cluster, "end", progress=(result.state, result.step, result.total_steps))
        return result


def _lead(request: Request, data: DataSet, cluster: Cluster) -> Run:
    config, folder, fitted = request.config, request.folder, None
    if folder.has_begun():
        plan = resumed_plan(request, _scaled_as(data, folder.read_record().task.targets.stored), cluster)
        _refuse_idle_changes(plan)
    else:
        wanted = config.conversion.source.task, config.decisions.good_class
        targets = to_learn(data.manifest.task.targets, data.catalog("train").labels, *wanted)
        plan, fitted = choose(request, _scaled_as(data, targets.stored), cluster)
    if _is_trained(plan) and not _FINISHING_FLAGS & plan.changes.keys():
        return finished_earlier(plan)
    step, done = advance(plan, cluster, fitted)
    del fitted
    if done:
        cross_validate(plan, cluster)
        note_suspects(folder, plan.data)
    return finish(plan, Run(config.run_dir, "finished" if done else "paused", step, plan.total_steps))


def _follow(request: Request, data: DataSet, cluster: Cluster) -> Run:
    """Takes the steps of each plan that the chief sends: the run's own, or a trial's."""
    own = request.config
    if crew.next_order(cluster)["fingerprint"] != data.fingerprint:
        raise InputError(f"--data={own.data} is not the chief's data. Give every worker the same images.")
    while (order := crew.next_order(cluster))["kind"] == "train":
        config = TrainConfig.of(order["settings"] | own.devices.values())
        plan = Plan(config, _scaled_as(data, order["task"]), {}, {}, request.objects)
        if order["rows"] is not None:
            objects = dataclasses.replace(plan.objects, callbacks=())
            plan = dataclasses.replace(plan, objects=objects, rows=np.array(order["rows"]))
        content = cluster.pass_on()
        take_steps(plan, cluster, Checkpoint.from_bytes(content) if content else None)
    return Run(own.run_dir, *order["progress"])


def _is_trained(plan: Plan) -> bool:
    return plan.folder.has_finished() and plan.folder.read_record().progress.total_steps == plan.total_steps


def _refuse_idle_changes(plan: Plan) -> None:
    """A finished run would ignore them, and its model would be taken for one that they had shaped."""
    idle = [
        change for flag, change in plan.changes.items() if flag not in (*_FINISHING_FLAGS, *_HARMLESS_FLAGS)
    ]
    if idle and _is_trained(plan):
        raise InputError(
            f"The run in {plan.folder.path} has finished, so changing {'; '.join(idle)} would have no "
            "effect. Use a new --run_dir, or raise --epochs or --steps too."
        )


def _scaled_as(data: DataSet, stored_task: dict[str, Any]) -> DataSet:
    """A run measures its targets itself and keeps those measures, whatever the shards' manifest says."""
    return dataclasses.replace(data, manifest=dataclasses.replace(data.manifest, stored_task=stored_task))
