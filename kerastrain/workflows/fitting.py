"""Runs the loop of a planned run with its callbacks, and says what it cost."""

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from kerastrain.errors import KerastrainError
from kerastrain.models.cost import forward_flops
from kerastrain.pipeline.reading import naming_damage
from kerastrain.text import duration
from kerastrain.training.callbacks.display import LossMonitor, ProgressBar, Timer
from kerastrain.training.callbacks.profiling import Profiler
from kerastrain.training.callbacks.recording import Recorder
from kerastrain.training.callbacks.saving import Best, Checkpoints
from kerastrain.training.callbacks.stopping import Divergence, PauseOnSignal, TimeLimit
from kerastrain.training.callbacks.user import load_callback
from kerastrain.training.checkpoints import Checkpoint, Shelf
from kerastrain.training.context import Context, Position
from kerastrain.training.loop import run_loop
from kerastrain.training.strategy import Cluster
from kerastrain.training.watching import naming_the_layer
from kerastrain.workflows.assembly import assemble
from kerastrain.workflows.feeds import feeds
from kerastrain.workflows.plan import Plan

log = logging.getLogger(__name__)

_PASSES_PER_STEP = 3  # The backward pass costs about two forward passes.
_INPUT_BOUND = 0.1


def fit(
    plan: Plan,
    cluster: Cluster,
    checkpoint: Checkpoint | None,
    position: Position,
    extra: list[keras.callbacks.Callback],
) -> tuple[Context, dict[str, Any]]:
    """Returns where the loop stopped, and the run's cost so far."""
    config = plan.config
    if config.step.deterministic_ops:
        tf.config.experimental.enable_op_determinism()
    timer, bar, pause = Timer(), ProgressBar(), PauseOnSignal()
    extra = [*extra, *map(load_callback, config.monitor.callbacks)]
    with _explaining_memory(plan, cluster.replicas), naming_damage(plan.data), naming_the_layer():
        network, model = assemble(plan, cluster, checkpoint)
        dataset, validation = feeds(plan, network, position.step, cluster.replicas)
        with bar.shown(), pause.armed():
            context = run_loop(
                model,
                dataset,
                steps=plan.total_steps,
                steps_per_epoch=plan.steps_per_epoch,
                validation=validation,
                validate_every_epochs=config.monitor.validate_every_epochs,
                callbacks=_callbacks(plan, network, cluster.is_chief, [pause, timer, bar, *extra]),
                eager=config.debug.eager,
                position=position,
            )
    return context, _cost(plan, network, context, timer.get_state())


def report_cost(cost: dict[str, Any], *, frozen: bool) -> None:
    line = f"Training took {duration(cost['train_seconds'])} and {cost['pflop']:.3g} PFLOP"
    if frozen:
        return log.info("%s. It was limited by computing the backbone's features.", line)
    if cost["step_ms"] is None:
        return log.info("%s.", line)
    log.info("%s: %.1f ms a step, %s images/s.", line, cost["step_ms"], f"{cost['images_per_second']:,.0f}")
    if cost["input_wait"] > _INPUT_BOUND:
        log.info(
            "It was limited by input: steps waited for it %.0f%% of the time. Convert with --max_side, raise "
            "--cache_megabytes, or use less augmentation or more CPU cores.",
            100 * cost["input_wait"],
        )
    else:
        log.info(
            "It was limited by compute (%.1f%% waiting for input). For speed, lower --image_size or pick a "
            "smaller --model.",
            100 * cost["input_wait"],
        )


def _callbacks(
    plan: Plan, network: keras.Model, is_chief: bool, others: list[keras.callbacks.Callback]
) -> list[keras.callbacks.Callback]:
    config, folder, monitor = plan.config, plan.folder, plan.config.monitor
    shelf = Shelf(folder.checkpoints)
    callbacks = [Divergence(), *others, Best(shelf, network, config.length.early_stopping_patience)]
    if config.length.max_minutes:
        callbacks.append(TimeLimit(config.length.max_minutes))
    if monitor.print_every_steps:
        callbacks.append(LossMonitor(monitor.print_every_steps))
    if not is_chief:
        return callbacks
    if config.debug.profile_steps:
        callbacks.append(Profiler(folder.tensorboard, *config.debug.profile_steps))
    board = folder.tensorboard if monitor.tensorboard else None
    recorder = Recorder(folder.metrics, board, monitor.log_every_steps, config.length.step_size)
    return [*callbacks, recorder, Checkpoints(shelf, network, config.checkpoints)]


def _cost(plan: Plan, network: keras.Model, context: Context, times: dict[str, Any]) -> dict[str, Any]:
    size, steps, seconds = plan.config.length.step_size, times["timed_steps"], times["step_seconds"]
    whole = forward_flops(network)
    flops = _PASSES_PER_STEP * whole * size * context.step
    if plan.config.model.freeze == "backbone":
        flops = (
            whole * plan.examples + _PASSES_PER_STEP * forward_flops(context.network) * size * context.step
        )
    return {
        "pflop": flops / 1e15,
        "train_seconds": times["seconds"],
        "step_ms": 1000 * seconds / steps if steps else None,
        "images_per_second": size * steps / seconds if steps else None,
        "input_wait": times["input_seconds"] / seconds if steps else None,
    }


@contextlib.contextmanager
def _explaining_memory(plan: Plan, replicas: int) -> Iterator[None]:
    try:
        yield
    except (tf.errors.ResourceExhaustedError, MemoryError) as error:
        log.debug("%s", error)
        length = plan.config.length
        sizes = range(length.batch_size // 2, 0, -1)
        smaller = next((size for size in sizes if length.step_size % size == size % replicas == 0), None)
        fix = "Use a smaller --image_size or --model."
        if smaller:
            fix = (
                f"Add --batch_size={smaller} --accumulation_steps={length.step_size // smaller}: each update "
                "still sees as many images, and a run that has begun goes on."
            )
        raise KerastrainError(f"Out of memory at --batch_size={length.batch_size}. {fix}") from error
