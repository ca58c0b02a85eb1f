"""Trains, evaluates, exports and reports; or does whichever of those a run still lacks."""

import contextlib
import dataclasses
import json
import logging
import signal

from kerastrain.config.data import ConversionConfig
from kerastrain.config.serving import ServingConfig
from kerastrain.config.training import TrainConfig
from kerastrain.errors import InputError, Interrupted
from kerastrain.records.dataset import DataSet
from kerastrain.runs.checkpoints import Checkpoint
from kerastrain.runs.resuming import Request
from kerastrain.serving import versions
from kerastrain.training.context import Position
from kerastrain.training.strategy import Cluster, open_cluster
from kerastrain.workflows.convert import open_data
from kerastrain.workflows.lineage import data_for_warm_start
from kerastrain.workflows.load import run_data
from kerastrain.workflows.train.cost import report_cost
from kerastrain.workflows.train.finish import Run, finish, finished_earlier
from kerastrain.workflows.train.fit import fit
from kerastrain.workflows.train.plan import Plan, announce, make_plan, record

log = logging.getLogger(__name__)

_FINISHING_FLAGS = {"eval_split", "export", *ServingConfig().values()}


def run(request: Request) -> Run:
    """What the request leaves open is picked here."""
    config, folder = request.config, request.folder
    if config.export and not folder.has_finished():
        versions.require_usable(config.serving.export_dir or folder.export)
    names_data = {"data", *ConversionConfig().values()} & request.given.keys()
    data = open_data(config.data, config.conversion, names_data) if names_data else run_data(folder)
    data = data_for_warm_start(data, folder, config.model.pretrained)
    cluster = open_cluster(config.devices)
    with cluster.noticing_lost_peers(), folder.locked() if cluster.is_chief else contextlib.nullcontext():
        plan, finished = _agree_on_plan(request, data, cluster)
        if finished and cluster.is_chief:
            return finished_earlier(plan)
        result = Run(config.run_dir, "finished", plan.total_steps, plan.total_steps)
        if not finished:
            result = _train(plan, cluster)
        return finish(plan, result) if cluster.is_chief else result


def _agree_on_plan(request: Request, data: DataSet, cluster: Cluster) -> tuple[Plan, bool]:
    """The chief's plan, and whether nothing is left to do."""
    if cluster.is_chief:
        plan, folder = make_plan(request, data, cluster.replicas), request.folder
        finished = folder.has_finished() and folder.read_record().progress.total_steps == plan.total_steps
        finished = finished and not _FINISHING_FLAGS & plan.changes.keys()
        cluster.from_chief(json.dumps([plan.config.values(), data.fingerprint, finished]).encode())
        return plan, finished
    own = request.config
    values, fingerprint, finished = json.loads(cluster.from_chief(b""))
    if fingerprint != data.fingerprint:
        raise InputError(f"--data={own.data} is not the chief's data. Give every worker the same images.")
    return Plan(TrainConfig.of(values | own.devices.values()), data, {}, {}, request.objects), finished


def _train(plan: Plan, cluster: Cluster) -> Run:
    """Takes the run from its last checkpoint to its end, or to a pause."""
    checkpoint = _agree_on_checkpoint(plan, cluster)
    position = _position(plan, checkpoint, cluster)
    done = position.closed_at == position.step and (position.ended or position.step == plan.total_steps)
    if cluster.is_chief:
        if checkpoint is not None and not done:
            plan = dataclasses.replace(plan, objects=plan.objects.completed_from(plan.folder))
        announce(plan, cluster)
        record(plan, cluster, position.step)
    if done:
        return Run(plan.folder.path, "finished", position.step, plan.total_steps)
    context, cost = fit(plan, cluster, checkpoint, position)
    if cluster.is_chief:
        plan.folder.note_progress(context.step, "training", cost=cost)
    if context.signal:
        raise Interrupted(
            f"Stopped by {signal.Signals(context.signal).name} after saving step {context.step:,}. "
            "Repeat the command to go on.",
            context.signal,
        )
    report_cost(plan, cost)
    return Run(plan.folder.path, "finished" if context.finished else "paused", context.step, plan.total_steps)


def _agree_on_checkpoint(plan: Plan, cluster: Cluster) -> Checkpoint | None:
    checkpoints, checkpoint = plan.folder.checkpoints, None
    if cluster.is_chief and (newest := checkpoints.newest()):
        checkpoint = newest[1]
        checkpoints.set_aside_after(checkpoint.state["step"])
    elif cluster.is_chief:
        checkpoints.best.unlink(missing_ok=True)  # from a start that died before its first whole checkpoint
    if cluster.workers == 1:
        return checkpoint
    content = cluster.from_chief(checkpoint.to_bytes() if checkpoint else b"")
    return Checkpoint.from_bytes(content) if content else None


def _position(plan: Plan, checkpoint: Checkpoint | None, cluster: Cluster) -> Position:
    if checkpoint is None:
        return Position()
    position, total = Position(**checkpoint.state), plan.total_steps
    if total < position.step:
        raise InputError(
            f"--epochs or --steps asks for {total:,} steps, but {plan.folder.path} has done "
            f"{position.step:,}. Ask for more, or use a new --run_dir."
        )
    log.info("Resuming %s at step %s.", plan.folder.path, f"{position.step:,}")
    before = plan.folder.read_record().progress.total_steps if cluster.is_chief else 0
    if total != (before := int(cluster.sum([before])[0])):
        log.info("The run now has %s steps, not %s; its schedule is replanned.", f"{total:,}", f"{before:,}")
        position.ended = False
    return position
