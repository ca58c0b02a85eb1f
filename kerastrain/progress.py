"""Progress: a bar on a terminal, an occasional log line anywhere else."""

import contextlib
import logging
import sys
import time
from collections.abc import Iterator
from typing import Protocol

from rich import progress as bars
from rich.console import Console

from kerastrain.text import duration, printable

log = logging.getLogger(__name__)

SECONDS_BETWEEN_LINES = 15.0


class Advance(Protocol):
    def __call__(self, count: int = 1, note: str = "") -> None: ...


@contextlib.contextmanager
def progress(title: str, total: int | None, done: int = 0) -> Iterator[Advance]:
    """Yields `advance(count, note)`. Silent unless the log level is info or lower."""
    if not (sys.stderr.isatty() and log.isEnabledFor(logging.INFO)):
        yield _Lines(title, total, done)
        return
    with bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(bar_width=24),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(),
        bars.TextColumn("{task.fields[note]}", markup=False),
        console=Console(stderr=True, soft_wrap=True),  # Log lines printed above the bar stay whole.
        transient=True,
        refresh_per_second=4,
    ) as bar:
        task = bar.add_task(printable(title), total=total, completed=done, note="")
        yield lambda count=1, note="": bar.update(task, advance=count, note=printable(note))


class _Lines:
    def __init__(self, title: str, total: int | None, done: int) -> None:
        self.title, self.total, self.first, self.done = title, total, done, done
        self.started = self.shown = time.monotonic()

    def __call__(self, count: int = 1, note: str = "") -> None:
        self.done += count
        now = time.monotonic()
        if now - self.shown < SECONDS_BETWEEN_LINES or self.done == self.first:
            return
        self.shown = now
        line = f"{self.title}: {self.done:,}"
        if self.total:
            left = (now - self.started) * max(self.total - self.done, 0) / (self.done - self.first)
            line += f"/{self.total:,}, {duration(left)} left"
        log.info("%s", f"{line}  {note}".rstrip())
