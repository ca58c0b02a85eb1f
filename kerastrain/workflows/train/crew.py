"""The chief alone plans, searches and writes. The other workers in TF_CONFIG wait for its orders.

An order is to compute features, which happens here, or anything else that `next_order`'s caller knows.
"""

import contextlib
import functools
import io
import json
import logging
import queue
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import msgspec
import numpy as np
import tensorflow as tf

from kerastrain import parallel, signals
from kerastrain.errors import KerastrainError
from kerastrain.inference.embeddings import Arrays, Extraction
from kerastrain.inference.portable import CALLS_PER_DEVICE, Portable
from kerastrain.training.strategy import Cluster

log = logging.getLogger(__name__)

# The workers keep the last backbone that they were sent.
_backbone: dict[str, Portable] = {}


def order(cluster: Cluster, kind: str, **details: Any) -> None:
    cluster.pass_on(json.dumps({"kind": kind, **details}).encode())


def next_order(cluster: Cluster) -> dict[str, Any]:
    """Computes features for the chief until it orders something else, however long that takes."""
    with signals.handled_by(signal.SIG_DFL):  # No Python code runs while a worker waits.
        while (found := json.loads(cluster.pass_on(patient=True)))["kind"] == "features":
            decode = Portable(cluster.pass_on())
            if content := cluster.pass_on():
                _backbone["last"] = Portable(content)
            serve = functools.partial(_serve, cluster, Extraction(decode, _backbone["last"], found["exact"]))
            with ThreadPoolExecutor(len(lines := _lines(cluster, cluster.rank))) as pool:
                log.info(
                    "Computed the features of %s images for the chief.", f"{sum(pool.map(serve, lines)):,}"
                )
    return found


def from_chief(cluster: Cluster, compute: Callable[[], np.ndarray]) -> np.ndarray:
    """What the chief computes, with the others' help, on every worker."""
    if cluster.workers == 1:
        return compute()
    if not cluster.is_chief:
        next_order(cluster)
        return _unpacked(cluster.pass_on())["values"]
    content = _packed({"values": (values := compute())})
    order(cluster, "take")
    cluster.pass_on(content)
    return values


@contextlib.contextmanager
def lend(cluster: Cluster, function: Any, threads: int) -> Iterator[tuple[parallel.Function, int]]:
    """The `parallel.Workers` of a strategy: they take the features of records, which travel as graphs."""
    shared = isinstance(function, Extraction) and isinstance(function.decode, Portable)
    if not shared or cluster.workers == 1:
        yield function, CALLS_PER_DEVICE * cluster.replicas if shared else threads
        return
    graphs = function.decode, None if _backbone.get("last") is function.backbone else function.backbone
    contents = [graph.to_bytes() if graph else b"" for graph in graphs]
    order(cluster, "features", exact=function.exact)
    for content in contents:
        cluster.pass_on(content)
    _backbone["last"] = function.backbone
    lines = [line for rank in range(1, cluster.workers) for line in _lines(cluster, rank)]
    free: queue.SimpleQueue[int | None] = queue.SimpleQueue()
    for line in (*lines, *[None] * threads):
        free.put(line)

    def run(records: Sequence[bytes]) -> Arrays:
        line, answer = free.get(), b""
        try:
            if line is not None:
                cluster.pass_on(msgspec.msgpack.encode(records), line)
                answer = cluster.pass_on(line=line)
            return _unpacked(answer) if answer else function(records)
        finally:
            free.put(line)

    try:
        yield run, len(lines) + threads
    finally:
        for line in lines:
            cluster.pass_on(b"", line)


def _lines(cluster: Cluster, rank: int) -> range:
    """The numbers of a worker's lines to the chief, each of which carries one batch at a time."""
    count = CALLS_PER_DEVICE * cluster.replicas // cluster.workers
    return range(rank * count, (rank + 1) * count)


def _serve(cluster: Cluster, extraction: Extraction, line: int) -> int:
    """Answers batches until the chief has no more. Returns the number of images."""
    count = 0
    while content := cluster.pass_on(line=line, patient=True):
        records, answer = msgspec.msgpack.decode(content), b""
        # Given no answer, the chief computes the batch itself, and so meets and explains any fault.
        with contextlib.suppress(KerastrainError, tf.errors.OpError):
            answer = _packed(extraction(records))
            count += len(records)
        cluster.pass_on(answer, line)
    return count


def _packed(arrays: dict[str, Any]) -> bytes:
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


def _unpacked(content: bytes) -> Arrays:
    return dict(np.load(io.BytesIO(content)))
