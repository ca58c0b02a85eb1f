"""The outer loop: epochs, validation and callbacks.

Keras's `fit` cannot run on several workers, overshoots step counts, and cannot resume within an epoch.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf

from kerastrain.errors import InputError
from kerastrain.training.context import Context, Position
from kerastrain.training.private import ops_are_deterministic
from kerastrain.training.runner import Logs, Runner, Source, naming_xla, timed_next
from kerastrain.training.step import TrainStep
from kerastrain.training.strategy import Cluster

SECONDS_PER_CALL = 1.0
_BATCH_HOOKS = ("on_batch_begin", "on_batch_end", "on_train_batch_begin", "on_train_batch_end")


def run_loop(
    model: TrainStep,
    dataset: Source,
    *,
    steps: int | None = None,
    epochs: int | None = None,
    steps_per_epoch: int | None = None,
    validation: Source | None = None,
    validate_every_epochs: int = 1,
    validate_first: bool = False,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    eager: bool = False,
    position: Position | None = None,
    prepare: Callable[[Any], Any] | None = None,
) -> Context:
    """Trains for exactly `steps`, or `epochs`, repeating `dataset` as needed.

    It runs under the strategy that `model` was built in. Steps are grouped into calls of about a second.
    A callback with an `every_steps` attribute has its batch hooks run at least at those multiples (at any
    step if it is None); one without gets every step, and the batch in `self.model.context`.
    Batches are copied to the GPUs ahead of their step. `prepare` is then applied to each, on its device.
    `validate_first` also validates at step 0, which only the callbacks' test hooks see.
    """
    if (steps is None) == (epochs is None):
        raise InputError("run_loop needs either steps or epochs.")
    if steps_per_epoch is None and isinstance(dataset, tf.data.Dataset) and dataset.cardinality() >= 0:
        steps_per_epoch = int(dataset.cardinality())
        if steps_per_epoch == 0:
            raise InputError("The data set has no batches. Use a smaller batch, or keep the remainder.")
    steps_per_epoch = steps_per_epoch or steps
    if not steps_per_epoch:
        raise InputError("The data set's length is not known, so run_loop needs steps_per_epoch or steps.")
    cluster = Cluster(model.distribute_strategy)
    context = Context(
        model=model,
        dataset=dataset,
        callbacks=list(callbacks),
        total_steps=steps or (epochs or 0) * steps_per_epoch,
        steps_per_epoch=steps_per_epoch,
        parallel_mode=cluster.kind,
        device_count=cluster.replicas,
        is_chief=cluster.is_chief,
    )
    runner = Runner(model, eager=eager, prepare=prepare)
    with naming_xla(model):
        _Loop(context, cluster, runner, validation, validate_every_epochs).run(
            position or Position(), validate_first
        )
    return context


class _Loop:
    def __init__(
        self, context: Context, cluster: Cluster, runner: Runner, validation: Source | None, every: int
    ) -> None:
        self.context, self.model, self.cluster = context, context.model, cluster
        self.validation = None if validation is None else runner.on_devices(validation)
        self.validate_every = every
        self.runner = runner
        # A group of steps times its input inside the graph, and deterministic ops may not read the clock.
        self.one_by_one = (
            runner.eager or ops_are_deterministic() or any(map(_needs_every_step, context.callbacks))
        )
        self.steps_per_call, self.traced = 1, False
        self.callbacks = keras.callbacks.CallbackList(
            context.callbacks,
            model=self.model,
            epochs=context.total_epochs,
            steps=context.steps_per_epoch,
            verbose=1,
        )

    def run(self, position: Position, validate_first: bool) -> None:
        context, source = self.context, self.context.dataset
        context.step, context.closed_at, context.outputs = position.step, position.closed_at, position.logs
        self.model.context, self.model.stop_training = context, position.ended
        batches = iter(
            self.runner.on_devices(source.repeat() if isinstance(source, tf.data.Dataset) else source)
        )
        self.callbacks.on_train_begin()
        for name, callback in context.stateful_callbacks().items():
            if name in position.callbacks:
                callback.set_state(position.callbacks[name])
        if validate_first and context.step == 0 and self.validation is not None:
            self.validate(self.validation)
        while not (self.agree() or context.finished):
            self.run_epoch(batches)
        self.callbacks.on_train_end(context.outputs)

    def run_epoch(self, batches: Iterator[Any]) -> None:
        context, length = self.context, self.context.steps_per_epoch
        unclosed = context.step != context.closed_at
        context.epoch = (context.step - unclosed) // length
        if context.step == context.epoch * length:
            self.model.reset_metrics()
        self.callbacks.on_epoch_begin(context.epoch)
        end = min((context.epoch + 1) * length, context.total_steps)
        while not (paused := self.agree()) and context.step < end and not self.model.stop_training:
            self.run_steps(batches, self.next_count(end))
        if paused and (context.signal or context.step < end):
            return
        logs = dict(context.outputs)
        last = self.model.stop_training or end == context.total_steps
        if self.validation is not None and (last or (context.epoch + 1) % self.validate_every == 0):
            scores = self.validate(self.validation)
            if scores is None:
                return
            logs |= {f"val_{name}": value for name, value in scores.items()}
        context.closed_at = context.step
        self.callbacks.on_epoch_end(context.epoch, logs)
        for name, value in logs.items():
            context.history.setdefault(name, []).append(value)

    def run_steps(self, batches: Iterator[Any], count: int) -> None:
        context = self.context
        index = context.step - context.epoch * context.steps_per_epoch
        waited = 0.0
        if self.one_by_one:
            batch, waited = timed_next(batches)
            context.batch = self.runner.prepared(batch)
        self.callbacks.on_train_batch_begin(index)
        started = time.perf_counter() - waited
        if self.one_by_one:
            context.outputs = self.runner.train_on(context.batch)
        else:
            context.outputs, waited = self.runner.train(batches, count)
        seconds = time.perf_counter() - started
        context.step += count
        if self.traced:
            context.timed_steps += count
            context.step_seconds += seconds
            context.input_seconds += waited
            self.steps_per_call = 1 if self.one_by_one else max(1, int(SECONDS_PER_CALL * count / seconds))
        self.traced = True
        self.callbacks.on_train_batch_end(index + count - 1, dict(context.outputs))

    def next_count(self, end: int) -> int:
        step = self.context.step
        intervals = filter(
            None, (getattr(callback, "every_steps", None) for callback in self.context.callbacks)
        )
        count = min(self.steps_per_call, end - step, *(every - step % every for every in intervals))
        return int(self.cluster.sum([count * self.cluster.is_chief])[0])

    def agree(self) -> bool:
        """Spreads any worker's wish to stop or pause to all. Returns whether to pause."""
        context = self.context
        signal = context.signal
        wishes = [self.model.stop_training, context.paused, bool(signal), signal]
        stop, pause, signalled, signals = self.cluster.sum(wishes).tolist()
        self.model.stop_training = bool(stop)
        if pause:
            context.paused = True
            context.signal = context.signal or signals // max(signalled, 1)
        return bool(pause)

    def validate(self, batches: Any) -> Logs | None:
        """Returns the scores, or None if a signal cut validation short; a resumed run repeats it."""
        context = self.context
        logs: Logs = {}
        context.mode = "eval"
        self.model.reset_test_metrics()
        self.callbacks.on_test_begin()
        try:
            with self.model.averaged_weights():
                for index, batch in enumerate(batches):
                    if context.signal and self.cluster.workers == 1:
                        return None
                    context.batch = self.runner.prepared(batch)
                    self.callbacks.on_test_batch_begin(index)
                    logs = self.runner.test_on(context.batch)
                    self.callbacks.on_test_batch_end(index, logs)
            self.callbacks.on_test_end(logs)
        finally:
            context.mode, context.batch = "train", None
        return logs


def _needs_every_step(callback: keras.callbacks.Callback) -> bool:
    hooks = (getattr(getattr(callback, name), "__func__", None) for name in _BATCH_HOOKS)
    inherited = (getattr(keras.callbacks.Callback, name) for name in _BATCH_HOOKS)
    return not hasattr(callback, "every_steps") and list(hooks) != list(inherited)
