"""Ordered work in bounded memory: on threads, or on the workers of a cluster.

With `spread`, this process plans the parts, reads what each needs and merges the results. Workers only
compute, so they need no access to the files, and one that is lost leaves nothing half written.
"""

import collections
import contextlib
import contextvars
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")

Function = Callable[[Any], Any]
# Takes a function and its threads here. Lends a stand-in that runs on any worker, and its number of threads.
Workers = Callable[[Function, int], contextlib.AbstractContextManager[tuple[Function, int]]]

_WORKERS: contextvars.ContextVar[Workers | None] = contextvars.ContextVar("workers", default=None)


def ordered_map(
    function: Callable[[Job], Result], jobs: Iterable[Job], *, threads: int, ahead: int
) -> Iterator[Result]:
    """Yields each job's result in order, with at most `ahead` further jobs begun.

    `Executor.map` would read all the jobs first; its `buffersize` needs Python 3.14.
    """
    pending: collections.deque[Future[Result]] = collections.deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for job in jobs:
            pending.append(pool.submit(function, job))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def spread(
    function: Callable[[Any], Result], jobs: Iterable[Job], *, read: Callable[[Job], Any], threads: int
) -> Generator[tuple[Job, Result], None, None]:
    """Yields each job with `function(read(job))`, in order. Only `function` may run on another machine."""
    workers = _WORKERS.get()
    with workers(function, threads) if workers else contextlib.nullcontext((function, threads)) as lent:
        run, threads = lent
        yield from ordered_map(lambda job: (job, run(read(job))), jobs, threads=threads, ahead=2 * threads)


def has_workers() -> bool:
    return _WORKERS.get() is not None


@contextlib.contextmanager
def using(workers: Workers | None) -> Iterator[None]:
    """Makes `spread` use these workers, or this process alone."""
    token = _WORKERS.set(workers)
    try:
        yield
    finally:
        _WORKERS.reset(token)
