"""Progress: a bar on a terminal, and its text as an occasional log line anywhere else."""

import contextlib
import logging
import sys
import time
from collections.abc import Iterator
from typing import Protocol

from rich import progress as bars
from rich.console import Console

from kerastrain.text import printable

log = logging.getLogger(__name__)

SECONDS_BETWEEN_LINES = 15.0


class Advance(Protocol):
    def __call__(self, count: int = 1, note: str = "") -> None: ...


@contextlib.contextmanager
def progress(title: str, total: int | None, done: int = 0) -> Iterator[Advance]:
    """Yields `advance(count, note)`. It shows nothing unless the log level is info or lower."""
    figures = (
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(),
        bars.TextColumn("{task.fields[note]}", markup=False),
    )
    bar = bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(bar_width=24),
        *figures,
        console=Console(stderr=True, soft_wrap=True),  # Log lines printed above the bar stay whole.
        transient=True,
        refresh_per_second=4,
        speed_estimate_period=600,
    )
    task = bar.add_task(printable(title), total=total, completed=done, note="")
    drawn, logged_at = sys.stderr.isatty() and log.isEnabledFor(logging.INFO), time.monotonic()

    def advance(count: int = 1, note: str = "") -> None:
        nonlocal logged_at
        bar.update(task, advance=count, note=printable(note))
        if not drawn and time.monotonic() - logged_at >= SECONDS_BETWEEN_LINES:
            logged_at = time.monotonic()
            log.info(
                "%s: %s", title, " ".join(column.render(bar.tasks[0]).plain for column in figures).strip()
            )

    with bar if drawn else contextlib.nullcontext():
        yield advance
