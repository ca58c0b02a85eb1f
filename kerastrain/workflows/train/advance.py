"""Takes a planned run from its last checkpoint, or from nothing, to its end or to a pause."""

import dataclasses
import logging
import signal
import time

from kerastrain import storage
from kerastrain.errors import InputError, Interrupted
from kerastrain.runs.checkpoints import Checkpoint
from kerastrain.training import state
from kerastrain.training.context import Position
from kerastrain.training.strategy import Cluster
from kerastrain.workflows.train import crew
from kerastrain.workflows.train.cost import features_cost, report_cost
from kerastrain.workflows.train.fit import fit
from kerastrain.workflows.train.frozen import FittedHead, embedder_for, fit_frozen, with_heads
from kerastrain.workflows.train.plan import Plan, announce, record
from kerastrain.workflows.train.teaching import model_labelled, write_lessons

log = logging.getLogger(__name__)


def advance(plan: Plan, cluster: Cluster, fitted: FittedHead | None = None) -> tuple[int, bool]:
    """Returns the step reached, and whether that is the end. `fitted` is the search's head."""
    checkpoint = _newest(plan)
    total_before = plan.folder.read_record().progress.total_steps if checkpoint else plan.total_steps
    position = _position(plan, checkpoint, total_before)
    if checkpoint is not None and not _is_done(plan, position):
        plan = dataclasses.replace(plan, objects=plan.objects.completed_from(plan.folder))
    announce(plan, cluster)
    record(plan, cluster, position.step)
    if checkpoint is None and plan.config.choice.distil:
        write_lessons(plan)
    if checkpoint is not None:
        checkpoint = Checkpoint(checkpoint.arrays, dataclasses.asdict(position))
    elif plan.config.choice.fit_head:
        plan, checkpoint = _fit_head(plan, cluster, fitted)
    if _is_done(plan, position):
        return position.step, True
    if cluster.workers > 1:
        rows, task = None if plan.rows is None else plan.rows.tolist(), plan.data.manifest.stored_task
        crew.order(cluster, "train", settings=plan.config.values(), task=task, rows=rows)
        cluster.pass_on(checkpoint.to_bytes() if checkpoint else b"")
    return take_steps(plan, cluster, checkpoint)


def take_steps(plan: Plan, cluster: Cluster, checkpoint: Checkpoint | None) -> tuple[int, bool]:
    """The part of `advance` that every worker does."""
    position = Position(**checkpoint.state) if checkpoint else Position()
    context, cost = fit(plan, cluster, checkpoint, position)
    if cluster.is_chief:
        plan.folder.note_progress(context.step, "training", cost=cost)
    if context.signal:
        raise Interrupted(
            f"Stopped by {signal.Signals(context.signal).name} after saving step {context.step:,}. "
            "Repeat the command to go on.",
            context.signal,
        )
    if plan.rows is None:
        report_cost(plan, cost)
    return context.step, context.finished


def _is_done(plan: Plan, position: Position) -> bool:
    return position.closed_at == position.step and (position.ended or position.step == plan.total_steps)


def _newest(plan: Plan) -> Checkpoint | None:
    checkpoints = plan.folder.checkpoints
    if newest := checkpoints.newest():
        checkpoints.set_aside_after(newest[1].state["step"])
        return newest[1]
    # A start that died before its first whole checkpoint may have left these.
    for path in (checkpoints.best, plan.folder.held_out):
        storage.remove(path)
    return None


def _position(plan: Plan, checkpoint: Checkpoint | None, total_before: int) -> Position:
    if checkpoint is None:
        return Position()
    position, total = Position(**checkpoint.state), plan.total_steps
    if total < position.step:
        raise InputError(
            f"--epochs or --steps asks for {total:,} steps, but {plan.folder.path} has done "
            f"{position.step:,}. Ask for more, or use a new --run_dir."
        )
    if total:
        log.info("Resuming %s at step %s.", plan.folder.path, f"{position.step:,}")
    else:
        log.info("Resuming %s, whose head is already fitted.", plan.folder.path)
    if total != total_before:
        log.info(
            "The run now has %s steps, not %s; its schedule is replanned.", f"{total:,}", f"{total_before:,}"
        )
        position.ended = False
    return position


def _fit_head(plan: Plan, cluster: Cluster, fitted: FittedHead | None) -> tuple[Plan, Checkpoint]:
    """Saves the network with its fitted heads as the checkpoint of step 0. The plan names those kept."""
    started = time.perf_counter()
    if plan.unlabelled.count:
        fitted = fit_frozen(model_labelled(plan), embedder_for(plan))
    elif fitted is None or fitted.held_out.splits != plan.fitted_splits:
        fitted = fit_frozen(plan, embedder_for(plan, [fitted.embedder] if fitted else []))
    plan, network = with_heads(plan, fitted.heads), fitted.network()
    record(plan, cluster, 0)
    if len(shares := fitted.shares) > 1:
        log.info("Heads, by weight: %s.", ", ".join(f"{name} {share:.0%}" for name, share in shares.items()))
    if len(fitted.held_out.rows) and not plan.unlabelled.count:  # The teacher has seen every fold.
        fitted.held_out.write(plan.folder.held_out)
    cost = features_cost(fitted.embedder, plan.search_seconds + time.perf_counter() - started)
    plan.folder.note_progress(0, "training", cost=cost)
    checkpoint = Checkpoint(state.live_weights(network.model), dataclasses.asdict(Position()))
    plan.folder.checkpoints.save(checkpoint, 0, keep=1)
    if plan.total_steps == 0 and plan.rows is None:
        report_cost(plan, cost)
    return plan, checkpoint
