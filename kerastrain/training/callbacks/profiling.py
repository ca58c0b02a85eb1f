"""Traces a range of steps for TensorBoard's profiler."""

import logging
from pathlib import Path

import tensorflow as tf

from kerastrain.training.callbacks.base import Callback, Logs

log = logging.getLogger(__name__)


class Profiler(Callback):
    """Traces steps `first` to `last`, both included and counted from 1."""

    def __init__(self, folder: Path, first: int, last: int) -> None:
        super().__init__()
        self.folder, self.first, self.last = folder, first, last
        self.tracing = False

    def on_train_begin(self, logs: Logs | None = None) -> None:
        context = self.context
        if self.first > context.total_steps or self.last <= context.step:
            log.warning(
                "--profile_steps traces nothing: steps %d to %d remain.",
                context.step + 1,
                context.total_steps,
            )
        self._aim()

    def on_train_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        if not self.tracing and self.first <= self.context.step + 1 <= self.last:
            tf.profiler.experimental.start(str(self.folder))
            self.tracing = True

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        if self.context.step >= self.last:
            self.on_train_end()
        self._aim()

    def on_train_end(self, logs: Logs | None = None) -> None:
        if self.tracing:
            self.tracing = False
            tf.profiler.experimental.stop()
            log.info("Wrote the trace to %s.", self.folder)

    def _aim(self) -> None:
        """Makes the loop hand back control at the next edge of the range."""
        edges = [edge for edge in (self.first - 1, self.last) if edge > self.context.step]
        self.every_steps = edges[0] if edges else None
