"""Ordered work on threads, in bounded memory. Decoders and hashes release the interpreter's lock."""

import collections
import contextlib
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from kerastrain.runtime import cores

Job = TypeVar("Job")
Result = TypeVar("Result")

_MAX_THREADS = 16
_JOBS_PER_TASK = 8


@contextlib.contextmanager
def map_images(
    function: Callable[[Job], Result], jobs: Iterable[Job], is_light: Callable[[Job], bool]
) -> Iterator[Iterator[Result]]:
    """Yields the results in order. Light jobs run in the caller's thread, as handing them over costs more."""
    threads = min(cores(), _MAX_THREADS)
    pool = ThreadPoolExecutor(threads, "decode")

    def run(task: list[Job]) -> list[Result]:
        return [function(job) for job in task]

    def results() -> Iterator[Result]:
        pending: collections.deque[Future[list[Result]]] = collections.deque()
        task: list[Job] = []
        for job in jobs:
            if not task and not pending and is_light(job):
                yield function(job)
                continue
            task.append(job)
            if len(task) == _JOBS_PER_TASK:
                pending.append(pool.submit(run, task))
                task = []
                if len(pending) > 2 * threads:
                    yield from pending.popleft().result()
        pending.append(pool.submit(run, task))
        while pending:
            yield from pending.popleft().result()

    with warnings.catch_warnings():
        # Pillow warns of odd metadata and large photos without naming the file.
        warnings.filterwarnings("ignore", module=r"PIL\.")
        try:
            yield results()
        finally:
            pool.shutdown(cancel_futures=True)
