"""The signals that ask a job to stop."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

CTRL_C = signal.SIGINT
# SIGHUP is what a dropped SSH connection sends.
_STOPPING = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextlib.contextmanager
def handled_by(handler: Callable[[int, Any], None] | signal.Handlers) -> Iterator[None]:
    """Installs `handler` for a while. Signals that are ignored, as under `nohup`, stay ignored."""
    before = {}
    if threading.current_thread() is threading.main_thread():
        for number in _STOPPING:
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                before[number] = signal.signal(number, handler)
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)
