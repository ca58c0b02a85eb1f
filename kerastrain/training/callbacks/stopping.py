"""Reasons to leave the loop early: time, a signal, or numbers that have gone wrong."""

import contextlib
import logging
import math
import time
from typing import Any

from kerastrain import signals
from kerastrain.errors import KerastrainError
from kerastrain.training.callbacks.base import Callback, Logs
from kerastrain.training.step import LEAST_LOSS_SCALE

log = logging.getLogger(__name__)

# Well above the 15 halvings that take the default scale to its floor.
MOST_SKIPS_IN_A_ROW = 50


def diverged(symptom: str, step: int) -> KerastrainError:
    return KerastrainError(
        f"{symptom} at step {step:,}. Any earlier checkpoints are intact. Lower --learning_rate, or add "
        "--warmup_fraction=0.1 or --clip_norm=1. --check_numerics names the layer where it starts."
    )


class Divergence(Callback):
    """Stops a run that can no longer learn."""

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        context, model = self.context, self.model
        if not math.isfinite(logs["loss"]):
            raise diverged(f"The loss is {logs['loss']}", context.step)
        if not logs.get("skipped_steps"):
            return
        in_a_row = int(model.counters.skipped_in_a_row.numpy())
        never_updated = in_a_row == context.step == context.total_steps
        # A falling scale may yet succeed, unless the forward pass is what overflows.
        falling = not model.fixed_loss_scale and logs["loss_scale"] > LEAST_LOSS_SCALE
        if falling and math.isfinite(logs["batch_loss"]):
            if never_updated:
                log.warning("Every step overflowed, so nothing was learnt. Lower --initial_loss_scale.")
        elif in_a_row >= MOST_SKIPS_IN_A_ROW or never_updated:
            fix = "Use --loss_scale=dynamic" if model.fixed_loss_scale else "Lower --learning_rate"
            raise KerastrainError(
                f"The last {in_a_row} steps, up to step {context.step:,}, all overflowed and were skipped "
                f"(loss scale {logs['loss_scale']:g}). {fix}, or use --precision=float32. "
                "--check_numerics names a layer whose output overflows."
            )


class TimeLimit(Callback):
    """Pauses the run after some minutes in this process."""

    def __init__(self, minutes: float) -> None:
        super().__init__()
        self.seconds = 60 * minutes

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self.started = time.monotonic()

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        if time.monotonic() - self.started >= self.seconds:
            self.context.request_pause()


class PauseOnSignal(Callback):
    """Until `cleanup` is closed, the first signal pauses the loop. A second Ctrl-C stops at once."""

    def __init__(self, cleanup: contextlib.ExitStack) -> None:
        super().__init__()
        self.cleanup = cleanup

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self.cleanup.enter_context(signals.handled_by(self._pause))

    def _pause(self, number: int, frame: Any) -> None:
        # Schedulers repeat their signal, so only Ctrl-C is taken as impatience.
        if self.context.signal == number == signals.CTRL_C:
            raise KeyboardInterrupt
        self.context.signal = number
        self.context.request_pause()
