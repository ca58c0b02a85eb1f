"""Trains, evaluates, exports and reports; or does whichever of those a run still lacks."""

import contextlib
import dataclasses
import json
from typing import Any

from kerastrain.config.decisions import DecisionConfig
from kerastrain.config.serving import ServingConfig
from kerastrain.config.training import CheckpointConfig, MonitorConfig, TrainConfig
from kerastrain.errors import InputError
from kerastrain.records.dataset import DataSet
from kerastrain.runs.resuming import Request
from kerastrain.serving import versions
from kerastrain.tasks import to_learn
from kerastrain.training.strategy import Cluster, open_cluster
from kerastrain.workflows import lineage
from kerastrain.workflows.audit import note_suspects
from kerastrain.workflows.train.advance import advance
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
    with cluster.noticing_lost_peers(), folder.locked() if cluster.is_chief else contextlib.nullcontext():
        plan, fitted = None, None
        if cluster.is_chief and folder.has_begun():
            plan = resumed_plan(request, _scaled_as(data, folder.read_record().task.targets.stored), cluster)
            _refuse_idle_changes(plan)
        elif cluster.is_chief:
            wanted = config.conversion.source.task, config.decisions.good_class
            targets = to_learn(data.manifest.task.targets, data.catalog("train").labels, *wanted)
            plan, fitted = choose(request, _scaled_as(data, targets.stored), cluster)
        plan, finished = _agree_on_plan(plan, request, data, cluster)
        if finished and cluster.is_chief:
            return finished_earlier(plan)
        result = Run(config.run_dir, "finished", plan.total_steps, plan.total_steps)
        if not finished:
            step, done = advance(plan, cluster, fitted)
            result = Run(config.run_dir, "finished" if done else "paused", step, plan.total_steps)
            del fitted
            if done and cluster.is_chief:
                cross_validate(plan, cluster)
                note_suspects(folder, plan.data)
        return finish(plan, result) if cluster.is_chief else result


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


def _agree_on_plan(plan: Plan | None, request: Request, data: DataSet, cluster: Cluster) -> tuple[Plan, bool]:
    """The chief's plan, and whether nothing is left to do."""
    if plan is not None:
        finished = _is_trained(plan) and not _FINISHING_FLAGS & plan.changes.keys()
        shared = [plan.config.values(), plan.data.manifest.stored_task, data.fingerprint, finished]
        cluster.from_chief(json.dumps(shared).encode())
        return plan, finished
    own = request.config
    values, stored_task, fingerprint, finished = json.loads(cluster.from_chief(b""))
    if fingerprint != data.fingerprint:
        raise InputError(f"--data={own.data} is not the chief's data. Give every worker the same images.")
    config = TrainConfig.of(values | own.devices.values())
    return Plan(config, _scaled_as(data, stored_task), {}, {}, request.objects), finished
