"""Tells the user how the run is going."""

import contextlib
import logging
import time
from typing import Any

from kerastrain.progress import Advance, progress
from kerastrain.text import duration
from kerastrain.training.callbacks.base import Callback, Logs
from kerastrain.training.context import Context

log = logging.getLogger(__name__)

_SECONDS_BEFORE_ESTIMATE = 3.0
_SECONDS_WORTH_A_LINE = 0.5
_SHOWN = {"loss": "loss {:.4f}", "accuracy": "accuracy {:.2%}", "f1": "F1 {:.3f}", "mae": "MAE {:.4g}"}


def describe(logs: Logs) -> str:
    parts = [
        prefix + form.format(logs[start + name])
        for start, prefix in (("", ""), ("val_", "validation "))
        for name, form in _SHOWN.items()
        if start + name in logs
    ]
    if "loss_scale" in logs:
        parts.append(f"loss scale {logs['loss_scale']:.10g}, {logs['skipped_steps']:.0f} skipped")
    return ", ".join(parts)


def _step_time(context: Context, steps_before: int, seconds_before: float) -> str:
    steps = context.timed_steps - steps_before
    return f", {1000 * (context.step_seconds - seconds_before) / steps:.1f} ms a step" if steps else ""


class ProgressBar(Callback):
    """Shows a bar on a terminal, and plain lines elsewhere, until `cleanup` is closed."""

    def __init__(self, cleanup: contextlib.ExitStack) -> None:
        super().__init__()
        self.cleanup = cleanup
        self.advance: Advance | None = None

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        step = self.context.step
        if self.advance is None:  # Begun after the first step, whose tracing would spoil the estimate.
            self.advance = self.cleanup.enter_context(progress("Training", self.context.total_steps, step))
            self.step = step
        self.advance(step - self.step, f"loss {logs['loss']:.4f}")
        self.step = step


class LossMonitor(Callback):
    """Prints the mean loss and step time of the last `every_steps` steps."""

    def __init__(self, every_steps: int) -> None:
        super().__init__()
        self.every_steps = every_steps

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self.last = self.model.totals.read(), 0, 0.0

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        if not self.due:
            return
        context = self.context
        sums, steps, seconds = self.last
        self.last = self.model.totals.read(), context.timed_steps, context.step_seconds
        loss = self.model.totals.means_since(sums)["loss"]
        line = f"Step {context.step:,}: " + ("skipped" if loss is None else f"loss {loss:.4f}")
        log.info("%s%s", line, _step_time(context, steps, seconds))


class Timer(Callback):
    """Prints an estimate and each epoch's results, and adds up the run's time over all its processes."""

    def __init__(self, *, epoch_lines: bool = True) -> None:
        super().__init__()
        self.epoch_lines = epoch_lines
        self.earlier = {"seconds": 0.0, "timed_steps": 0, "step_seconds": 0.0, "input_seconds": 0.0}
        self.started, self.estimated = time.monotonic(), False

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self.epoch_started = time.monotonic(), self.context.timed_steps, self.context.step_seconds

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        context = self.context
        if self.estimated or context.step_seconds < _SECONDS_BEFORE_ESTIMATE:
            return
        self.estimated = True
        left = (context.total_steps - context.step) * context.step_seconds / context.timed_steps
        log.info("The remaining steps will take about %s.", duration(left))

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        context = self.context
        started, steps, seconds = self.epoch_started
        notable = (
            "val_loss" in logs or context.finished or time.monotonic() - started >= _SECONDS_WORTH_A_LINE
        )
        if not (notable and self.epoch_lines):
            return
        times = duration(time.monotonic() - started) + _step_time(context, steps, seconds)
        log.info("Epoch %d/%d: %s (%s)", epoch + 1, context.total_epochs, describe(logs), times)

    def get_state(self) -> dict[str, Any]:
        own = {name: getattr(self.context, name) for name in self.earlier if name != "seconds"}
        own["seconds"] = time.monotonic() - self.started
        return {name: value + own[name] for name, value in self.earlier.items()}

    def set_state(self, state: dict[str, Any]) -> None:
        self.earlier = state
