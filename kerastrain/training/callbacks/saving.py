"""Writes checkpoints, and keeps track of the best."""

import dataclasses
import logging
import time
from typing import Any

import keras
import numpy as np

from kerastrain.config.training import CheckpointConfig
from kerastrain.runs.checkpoints import Checkpoint, CheckpointFolder
from kerastrain.tasks import Task
from kerastrain.training import state
from kerastrain.training.callbacks.base import Callback, Logs
from kerastrain.training.callbacks.stopping import diverged

log = logging.getLogger(__name__)


class Best(Callback):
    """Saves the weights that validate best, and ends a run that stops improving.

    Under `--best_metric=auto`, later weights that score within chance of the peak replace it, since they
    have trained longer and the peak is partly luck. Early stopping asks for the peak itself.
    Weights that are validated at step 0 stand until they are beaten.
    """

    def __init__(
        self,
        checkpoints: CheckpointFolder,
        network: keras.Model,
        task: Task,
        metric: str,
        patience: int | None,
    ) -> None:
        super().__init__()
        self.checkpoints, self.network, self.patience = checkpoints, network, patience
        self.forgiving, self.metric = metric == "auto" and not patience, task.objective.best_metric(metric)
        self.sign = task.objective.best_metrics[self.metric]
        # The peak: the signed metric, then minus the loss to break ties.
        self.score: list[float] | None = None
        self.margin: float | None = None
        self.start: float | None = None  # the signed metric at step 0
        self.waited = 0

    def on_test_end(self, logs: Logs) -> None:
        if self.context.step == 0:
            self._judge(logs)
            self.start, self.waited = self.score[0] if self.score else None, 0

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        if "val_loss" not in logs:
            return
        self._judge({name.removeprefix("val_"): logs[name] for name in logs if name.startswith("val_")})
        if self.patience and self.waited >= self.patience and not self.context.finished:
            log.info("Stopping early: no better validation %s in %d tries.", self.metric, self.waited)
            self.context.request_stop()

    def on_train_end(self, logs: Logs | None = None) -> None:
        if self.context.finished and self.score and self.start is not None:
            outcome = "beat it" if self.score[0] > self.start else "did not beat it, so it stands"
            log.info("The run began from a fitted head. On the validation split, its steps %s.", outcome)

    def get_state(self) -> dict[str, Any]:
        return {"score": self.score, "waited": self.waited, "margin": self.margin, "start": self.start}

    def set_state(self, state: dict[str, Any]) -> None:
        self.score, self.waited = state["score"], state["waited"]
        self.margin, self.start = state.get("margin"), state.get("start")

    def _judge(self, metrics: Logs) -> None:
        score = [self.sign * metrics[self.metric], -metrics["loss"]]
        self.waited += 1
        if not np.isfinite(score).all():
            return
        if self.score is None or score > self.score:
            self.score, self.waited = score, 0
            self.margin = metrics.get("margin") if self.forgiving else None
        elif self.margin is None or score[0] < self.score[0] - self.margin:
            return
        if self.context.is_chief and (self.start is None or score[0] > self.start):
            facts = {"step": self.context.step, f"val_{self.metric}": metrics[self.metric]}
            Checkpoint(state.weights_of(self.network, self.model), facts).write(self.checkpoints.best)


class Checkpoints(Callback):
    """Saves the run's state. It goes last, so that it stores what the other callbacks have just done."""

    def __init__(self, checkpoints: CheckpointFolder, network: keras.Model, config: CheckpointConfig) -> None:
        super().__init__()
        self.checkpoints, self.network, self.config = checkpoints, network, config
        self.every_steps = config.checkpoint_every_steps
        self.every_epochs = config.checkpoint_every_epochs or (None if self.every_steps else 1)

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self.saved, self.saved_at = self._mark(), time.monotonic()

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        context = self.context
        epoch_ends = context.step % context.steps_per_epoch == 0 or context.step == context.total_steps
        if not epoch_ends and (self.due or self._old()):
            self._save()

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        if self.due or self._old() or (self.every_epochs and (epoch + 1) % self.every_epochs == 0):
            self._save()

    def on_train_end(self, logs: Logs | None = None) -> None:
        if self._mark() != self.saved:
            self._save()

    def _old(self) -> bool:
        return time.monotonic() - self.saved_at >= 60 * self.config.checkpoint_every_minutes

    def _mark(self) -> tuple[int, int, bool]:
        return self.context.step, self.context.closed_at, self.model.stop_training

    def _save(self) -> None:
        step, arrays = self.context.step, state.capture(self.network, self.model)
        _require_finite_weights(arrays, step)
        checkpoint = Checkpoint(arrays, dataclasses.asdict(self.context.position()))
        self.checkpoints.save(checkpoint, step, self.config.keep_checkpoints)
        self.saved, self.saved_at = self._mark(), time.monotonic()
        log.debug("Saved %s.", self.checkpoints.at(step))


def _require_finite_weights(arrays: dict[str, np.ndarray], step: int) -> None:
    if not all(np.isfinite(array).all() for name, array in arrays.items() if name.startswith("network/")):
        raise diverged("The weights are no longer finite", step)
