"""Runs the loop of a planned run with its callbacks."""

import contextlib
import logging
from collections.abc import Iterator

import keras
import tensorflow as tf

from kerastrain import parallel
from kerastrain.errors import KerastrainError
from kerastrain.pipeline.reading import naming_damage
from kerastrain.runs.checkpoints import Checkpoint
from kerastrain.runs.record import Cost
from kerastrain.training.callbacks.display import LossMonitor, ProgressBar, Timer
from kerastrain.training.callbacks.profiling import Profiler
from kerastrain.training.callbacks.recording import Recorder
from kerastrain.training.callbacks.saving import Best, Checkpoints
from kerastrain.training.callbacks.stopping import Divergence, PauseOnSignal, TimeLimit
from kerastrain.training.callbacks.user import load_callback
from kerastrain.training.context import Context, Position
from kerastrain.training.loop import run_loop
from kerastrain.training.private import deterministic_ops
from kerastrain.training.strategy import Cluster
from kerastrain.training.watching import naming_the_layer
from kerastrain.workflows.train.assembly import assemble
from kerastrain.workflows.train.cost import run_cost
from kerastrain.workflows.train.feeds import feeds
from kerastrain.workflows.train.plan import Plan

log = logging.getLogger(__name__)


def fit(
    plan: Plan, cluster: Cluster, checkpoint: Checkpoint | None, position: Position
) -> tuple[Context, Cost]:
    """Returns where the loop stopped, and the run's cost so far."""
    config, timer = plan.config, Timer(epoch_lines=plan.rows is None)
    own = [*plan.objects.callbacks, *map(load_callback, config.monitor.callbacks)]
    with (
        deterministic_ops(config.step.deterministic_ops),
        _explaining_memory(plan, cluster.replicas),
        naming_damage(plan.data),
        naming_the_layer(),
        contextlib.ExitStack() as cleanup,
    ):
        network, model = assemble(plan, cluster, checkpoint)
        fed = feeds(plan, network, position.step, cluster)
        cleanup.enter_context(parallel.using(None))  # The other workers take no orders between steps.
        others = [PauseOnSignal(cleanup), timer, ProgressBar(cleanup), *own]
        context = run_loop(
            model,
            fed.train,
            steps=plan.total_steps,
            steps_per_epoch=plan.steps_per_epoch,
            validation=fed.validation,
            validate_every_epochs=config.monitor.validate_every_epochs,
            validate_first=config.choice.fit_head,
            callbacks=_callbacks(plan, network.model, cluster.is_chief, others),
            eager=config.debug.eager,
            position=position,
            prepare=fed.prepare,
        )
    return context, run_cost(plan, network.model, context, timer.get_state(), fed.embedder)


def _callbacks(
    plan: Plan, network: keras.Model, is_chief: bool, others: list[keras.callbacks.Callback]
) -> list[keras.callbacks.Callback]:
    config, folder, monitor = plan.config, plan.folder, plan.config.monitor
    checkpoints = folder.checkpoints
    metric, patience = config.checkpoints.best_metric, config.length.early_stopping_patience
    callbacks = [Divergence(), *others, Best(checkpoints, network, plan.task, metric, patience)]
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
    return [*callbacks, recorder, Checkpoints(checkpoints, network, config.checkpoints)]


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
