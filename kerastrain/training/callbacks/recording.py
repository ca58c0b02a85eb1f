"""Writes the run's curves to `metrics.jsonl` and TensorBoard."""

import contextlib
import json
import math
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf

from kerastrain import storage
from kerastrain.errors import KerastrainError
from kerastrain.training.callbacks.base import Callback, Logs


class Recorder(Callback):
    """Writes a row of metrics every `every_steps` steps and after each epoch.

    A checkpoint holds the number of rows, so a resumed run drops the rows that it will write again.
    """

    def __init__(self, path: Path, tensorboard: Path | None, every_steps: int, step_size: int) -> None:
        super().__init__()
        self.path, self.every_steps, self.step_size = path, every_steps, step_size
        self.folder = tensorboard
        self.board: tf.summary.SummaryWriter | None = None
        self.rows, self.trimmed = 0, False
        self.timing = 0, 0.0

    def on_train_begin(self, logs: Logs | None = None) -> None:
        self.sums = self.model.totals.read()

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self.epoch_started = time.monotonic()

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        context = self.context
        if not (self.due or context.step == context.total_steps):
            return
        steps, seconds = context.timed_steps - self.timing[0], context.step_seconds - self.timing[1]
        row = {
            **self.model.totals.means_since(self.sums),
            "learning_rate": logs["learning_rate"],
            "loss_scale": logs.get("loss_scale"),
            "skipped_steps": int(logs.get("skipped_steps", 0)),
            "images_per_second": round(self.step_size * steps / seconds, 1) if steps else None,
            "step_ms": round(1000 * seconds / steps, 3) if steps else None,
        }
        self.sums, self.timing = self.model.totals.read(), (context.timed_steps, context.step_seconds)
        self._write("train", row)

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        row = {
            name: value
            for name, value in logs.items()
            if name in self.model.totals.names or (name.startswith("val_") and name != "val_margin")
        }
        self._write("epoch", row | {"seconds": round(time.monotonic() - self.epoch_started, 3)})

    def on_train_end(self, logs: Logs | None = None) -> None:
        self._trim()
        if self.board:
            with self._explaining_board_errors():
                self.board.flush()

    def get_state(self) -> dict[str, Any]:
        if self.path.exists():
            with storage.explain_write_errors(self.path):
                storage.sync(self.path)
        return {"rows": self.rows, "sums": self.sums}

    def set_state(self, state: dict[str, Any]) -> None:
        self.rows, self.sums = state["rows"], state["sums"]

    def _write(self, kind: str, values: dict[str, float | None]) -> None:
        self._trim()
        finite = {name: v if v is not None and math.isfinite(v) else None for name, v in values.items()}
        row = {"kind": kind, "step": self.context.step, "epoch": self.context.epoch + 1, **finite}
        with storage.explain_write_errors(self.path), self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row) + "\n")
        self.rows += 1
        if self.folder:
            self._draw(kind, finite)

    def _trim(self) -> None:
        if self.trimmed:
            return
        self.trimmed = True
        with storage.explain_write_errors(self.path):
            self.path.touch()
            whole = [
                line for line in self.path.read_bytes().splitlines(keepends=True) if line.endswith(b"\n")
            ]
            self.rows = min(self.rows, len(whole))
            os.truncate(self.path, sum(map(len, whole[: self.rows])))

    def _draw(self, kind: str, values: dict[str, float | None]) -> None:
        # One event for the row: an op for each value would cost as much as a small network's step.
        summary = tf.compat.v1.Summary()
        for name, value in values.items():
            if value is not None:
                summary.value.add(tag=f"{kind}/{name}", simple_value=value)
        with self._explaining_board_errors():
            self.board = self.board or tf.summary.create_file_writer(str(self.folder), flush_millis=10_000)
            with self.board.as_default():
                tf.summary.experimental.write_raw_pb(summary.SerializeToString(), self.context.step)

    @contextlib.contextmanager
    def _explaining_board_errors(self) -> Iterator[None]:
        try:
            yield
        except tf.errors.OpError as error:
            raise KerastrainError(
                f"Cannot write to {self.folder}; the disk may be full. The checkpoints are intact. "
                "Free some space, or add --notensorboard, and repeat the command."
            ) from error
