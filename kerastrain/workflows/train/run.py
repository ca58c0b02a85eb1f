"""Trains, evaluates, exports and reports; or does whichever of those a run still lacks."""

import contextlib
import dataclasses
import json
import logging
import signal
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras

from kerastrain.config.data import ConversionConfig
from kerastrain.config.serving import ServingConfig
from kerastrain.config.training import TrainConfig
from kerastrain.errors import InputError, Interrupted
from kerastrain.evaluation.scores import Scores
from kerastrain.records.dataset import DataSet
from kerastrain.runs import resuming
from kerastrain.runs.checkpoints import Checkpoint, CheckpointFolder
from kerastrain.runs.folder import RunFolder
from kerastrain.serving.versions import list_versions
from kerastrain.training.context import Position
from kerastrain.training.strategy import Cluster, open_cluster
from kerastrain.workflows.convert import open_data
from kerastrain.workflows.evaluate import evaluate_trained
from kerastrain.workflows.export import Export, publish
from kerastrain.workflows.runs import load_trained, run_data
from kerastrain.workflows.train.cost import report_cost
from kerastrain.workflows.train.fit import fit
from kerastrain.workflows.train.plan import Plan, announce, make_plan, record

log = logging.getLogger(__name__)

_FINISHING_FLAGS = {"eval_split", "export", *ServingConfig().values()}


@dataclass(frozen=True)
class Run:
    """What `train` returns. On a worker other than the chief, it has no results."""

    run_dir: Path
    state: str  # "finished" or "paused"
    step: int
    total_steps: int
    accuracy: float | None = None
    export_path: Path | None = None
    # These are set only by the call that made them, not when it finds the run finished.
    scores: Scores | None = None
    export: Export | None = None


def run(config: TrainConfig, given: Mapping[str, Any], callbacks: list[keras.callbacks.Callback]) -> Run:
    """`config` holds the `given` flags over the stored ones; what they leave open is picked here."""
    folder = RunFolder(config.run_dir)
    names_data = {"data", *ConversionConfig().values()} & given.keys()
    data = open_data(config.data, config.conversion) if names_data else run_data(folder)
    cluster = open_cluster(config.devices)
    with cluster.noticing_lost_peers(), folder.locked() if cluster.is_chief else contextlib.nullcontext():
        plan, finished = _agree_on_plan(config, given, data, cluster)
        if finished:
            return _finished_run(plan, cluster)
        checkpoint = _agree_on_checkpoint(plan, cluster)
        position = _position(plan, checkpoint, cluster)
        if cluster.is_chief:
            announce(plan, cluster)
            record(plan, cluster, position.step)
        step, done = position.step, position.closed_at == position.step
        done = done and (position.ended or step == plan.total_steps)
        if not done:
            step, done = _train(plan, cluster, checkpoint, position, callbacks)
        del checkpoint
        result = Run(config.run_dir, "finished" if done else "paused", step, plan.total_steps)
        return _finish(plan, result) if cluster.is_chief else result


def _agree_on_plan(
    own: TrainConfig, given: Mapping[str, Any], data: DataSet, cluster: Cluster
) -> tuple[Plan, bool]:
    """The chief's plan, and whether nothing is left to do."""
    if cluster.is_chief:
        folder = RunFolder(own.run_dir)
        plan = make_plan(resuming.inherited(folder, given), data, cluster.replicas)
        progress = folder.read_record()["progress"] if resuming.has_begun(folder) else {}
        finished = (progress.get("state"), progress.get("total_steps")) == ("finished", plan.total_steps)
        finished = finished and not _FINISHING_FLAGS & plan.changes.keys()
        cluster.from_chief(json.dumps([plan.config.values(), data.fingerprint, finished]).encode())
        return plan, finished
    values, fingerprint, finished = json.loads(cluster.from_chief(b""))
    if fingerprint != data.fingerprint:
        raise InputError(f"--data={own.data} is not the chief's data. Give every worker the same images.")
    return Plan(TrainConfig.of(values | own.devices.values()), data, {}, {}), finished


def _agree_on_checkpoint(plan: Plan, cluster: Cluster) -> Checkpoint | None:
    checkpoints, checkpoint = CheckpointFolder(plan.folder.checkpoints), None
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
    before = plan.folder.read_record()["progress"]["total_steps"] if cluster.is_chief else 0
    if total != (before := int(cluster.sum([before])[0])):
        log.info("The run now has %s steps, not %s; its schedule is replanned.", f"{total:,}", f"{before:,}")
        position.ended = False
    return position


def _train(
    plan: Plan,
    cluster: Cluster,
    checkpoint: Checkpoint | None,
    position: Position,
    callbacks: list[keras.callbacks.Callback],
) -> tuple[int, bool]:
    context, cost = fit(plan, cluster, checkpoint, position, callbacks)
    if cluster.is_chief:
        _note(plan.folder, context.step, "training", cost=cost)
    if context.signal:
        raise Interrupted(
            f"Stopped by {signal.Signals(context.signal).name} after saving step {context.step:,}. "
            "Repeat the command to go on.",
            context.signal,
        )
    report_cost(plan, cost)
    return context.step, context.finished


def _finish(plan: Plan, result: Run) -> Run:
    """Every part can be repeated, so a run that is killed here just does them again."""
    config, folder = plan.config, plan.folder
    _note(folder, result.step, "trained" if result.state == "finished" else "paused")
    if plan.eval_split or config.export:
        checkpoint = config.serving.checkpoint
        unvalidated = checkpoint == "best" and not CheckpointFolder(folder.checkpoints).best.exists()
        trained = load_trained(folder, "last" if unvalidated else checkpoint)
    if plan.eval_split:
        scores = evaluate_trained(folder, trained, plan.data, plan.eval_split, folder.path)
        result = dataclasses.replace(result, scores=scores, accuracy=scores.accuracy)
    if config.export:
        try:
            export = publish(trained, config.serving, folder.export, reuse=True)
        except InputError:
            version = config.serving.model_version
            if version not in list_versions(config.serving.export_dir or folder.export):
                raise
            log.warning("Version %d holds other weights, so these get the next number.", version)
            next_version = dataclasses.replace(config.serving, model_version=None)
            export = publish(trained, next_version, folder.export, reuse=True)
        result = dataclasses.replace(result, export=export, export_path=export.path)
    results = {"accuracy": result.accuracy, "export": result.export_path and str(result.export_path)}
    _note(folder, result.step, result.state, results=results)
    return result


def _finished_run(plan: Plan, cluster: Cluster) -> Run:
    if not cluster.is_chief:
        return Run(plan.folder.path, "finished", plan.total_steps, plan.total_steps)
    stored = plan.folder.read_record()
    log.info("%s has finished. To train on, raise --epochs or --steps.", plan.folder.path)
    if plan.changes:
        log.warning("Changing %s has no effect on it. Use a new --run_dir.", "; ".join(plan.changes.values()))
    accuracy, export = stored["results"]["accuracy"], stored["results"]["export"]
    step = stored["progress"]["step"]
    return Run(plan.folder.path, "finished", step, plan.total_steps, accuracy, export and Path(export))


def _note(folder: RunFolder, step: int, state: str, **changes: Any) -> None:
    progress = folder.read_record()["progress"] | {"step": step, "state": state}
    folder.update_record(progress=progress, **changes)
