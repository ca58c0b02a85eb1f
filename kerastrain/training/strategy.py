"""Picks the tf.distribute strategy, and lets workers agree on small things."""

import collections
import contextlib
import faulthandler
import itertools
import json
import logging
import os
import signal
from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from kerastrain import signals
from kerastrain.config.training import DeviceConfig
from kerastrain.errors import InputError, PeerLost
from kerastrain.models.precision import on_cpu

log = logging.getLogger(__name__)

_EXAMPLE = '{"cluster": {"worker": ["host1:2222", "host2:2222"]}, "task": {"type": "worker", "index": 0}}'
_Implementation = tf.distribute.experimental.CommunicationImplementation
_HOSTS_GROUP = 2**20  # A strategy numbers its own groups of devices from 1.
_SUM_NUMBERS: dict[int, Iterator[int]] = collections.defaultdict(lambda: itertools.count(1))
_TIMEOUTS: dict[tf.distribute.Strategy, float] = {}
_STRATEGIES: dict[Hashable, tf.distribute.Strategy] = {}


class ClusterRole(NamedTuple):
    """The cluster in TF_CONFIG, and this process's task in it."""

    chief: tuple[str, ...]
    worker: tuple[str, ...]
    task_type: str
    task_id: int

    @property
    def addresses(self) -> tuple[str, ...]:
        return self.chief + self.worker


class Cluster:
    """The processes behind a strategy. Every one must call `sum` and `pass_on` in the same order.

    On a `line` above 0, that holds only for the two processes that use the line.
    """

    def __init__(self, strategy: tf.distribute.Strategy) -> None:
        self.strategy = strategy
        self.replicas: int = strategy.num_replicas_in_sync
        self.kind, self.workers, self.rank = "single", 1, 0
        if isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy):
            resolver = strategy.cluster_resolver
            jobs = resolver.cluster_spec().as_dict()
            self.kind, self.workers = "multi_worker", max(1, sum(map(len, jobs.values())))
            self.rank = resolver.task_id + ("chief" in jobs and resolver.task_type != "chief") if jobs else 0
        elif isinstance(strategy, tf.distribute.MirroredStrategy):
            self.kind = "mirrored"
        self.is_chief = self.rank == 0

    def sum(self, values: Sequence[int] | np.ndarray, line: int = 0, *, patient: bool = False) -> np.ndarray:
        """Adds whole numbers over the workers. If `patient`, it waits for as long as they live."""
        array = np.asarray(values, np.int64)
        if self.workers == 1:
            return array
        # Workers wait here while the chief saves or downloads. In NCCL, their GPUs would spin meanwhile.
        with tf.device("CPU:0"):
            return tf.raw_ops.CollectiveReduceV2(
                input=array,
                group_size=2 if line else self.workers,
                group_key=_HOSTS_GROUP + line,
                instance_key=next(_SUM_NUMBERS[line]),
                ordering_token=[],
                merge_op="Add",
                final_op="Id",
                communication_hint="ring",
                timeout_seconds=0 if patient else _TIMEOUTS.get(self.strategy, 0),
            ).numpy()

    def pass_on(self, content: bytes = b"", line: int = 0, *, patient: bool = False) -> bytes:
        """Returns to all the bytes that one of them gives, so that only the chief needs the run folder."""
        size = int(self.sum([len(content)], line, patient=patient)[0])
        words = np.zeros(size // 8 + 1, np.int64)
        words.view(np.uint8)[: len(content)] = np.frombuffer(content, np.uint8)
        return self.sum(words, line).tobytes()[:size]

    @contextlib.contextmanager
    def noticing_lost_peers(self) -> Iterator[None]:
        errors = tf.errors
        lost = (
            errors.UnavailableError,
            errors.DeadlineExceededError,
            errors.AbortedError,
            errors.CancelledError,
        )
        try:
            yield
        except tf.errors.OpError as error:
            collective = "collective ops is aborted" in error.message.lower()
            if self.workers == 1 or not (collective or isinstance(error, lost)):
                raise
            log.debug("%s", error.message)
            raise PeerLost(
                "Another worker has died, or did not answer within --peer_timeout. "
                "Start all workers again; the run goes on from its last checkpoint."
            ) from error


def open_cluster(config: DeviceConfig) -> Cluster:
    """Sets up the devices and joins the other workers. Call it before any other TensorFlow op."""
    if config.cpu_replicas > 1:
        _split_cpu(config.cpu_replicas)
    if config.strategy == "multi_worker" or (config.strategy == "auto" and os.environ.get("TF_CONFIG")):
        place = read_tf_config()
        if place and len(place.addresses) > 1:
            strategy = _once(place, lambda: _join(place, config.peer_timeout))
            _TIMEOUTS[strategy] = config.peer_timeout
            return Cluster(strategy)
    if on_cpu():
        devices = tf.config.list_logical_devices("CPU")[: config.cpu_replicas]
    else:
        devices = tf.config.list_logical_devices("GPU")
    if config.strategy == "mirrored" or (config.strategy != "single" and len(devices) > 1):
        return Cluster(_once(tuple(devices), lambda: tf.distribute.MirroredStrategy(devices)))
    return Cluster(tf.distribute.get_strategy())


def _once(key: Hashable, make: Callable[[], tf.distribute.Strategy]) -> tf.distribute.Strategy:
    """Makes each strategy once. A second would number its collectives from 1 again, and clash."""
    if key not in _STRATEGIES:
        _STRATEGIES[key] = make()
    return _STRATEGIES[key]


def _split_cpu(count: int) -> None:
    """Splits the CPU into `count` devices. It hides the GPUs, so that every choice is made for the CPU."""
    try:
        tf.config.set_visible_devices([], "GPU")
        cpu = tf.config.list_physical_devices("CPU")[0]
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * count)
    except RuntimeError as error:
        raise InputError("--cpu_replicas needs a process in which TensorFlow has not yet run.") from error


def read_tf_config() -> ClusterRole | None:
    """Parses TF_CONFIG. Returns None for the empty `{}` that some schedulers give a job of one machine."""
    text = os.environ.get("TF_CONFIG")
    if not text:
        raise InputError(f"--strategy=multi_worker needs the variable TF_CONFIG, such as {_EXAMPLE}.")
    try:
        settings = json.loads(text)
        if settings == {}:
            return None
        jobs, task = settings["cluster"], settings["task"]
        addresses = [address for job in jobs.values() for address in job]
        if others := set(jobs) - {"chief", "master", "worker"}:
            raise ValueError(f"only chief, master and worker tasks train, not {', '.join(sorted(others))}")
        chief = (*jobs.get("chief", ()), *jobs.get("master", ()))  # Some schedulers still use the older name.
        if len(chief) > 1:
            raise ValueError("it has more than one chief or master")
        if not 0 <= int(task["index"]) < len(jobs[task["type"]]):
            raise ValueError(f"there is no {task['type']} number {task['index']}")
        if len(set(addresses)) < len(addresses) or not all(
            a.rpartition(":")[2].isdecimal() for a in addresses
        ):
            raise ValueError("each task needs a host:port of its own")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"TF_CONFIG is not usable: {cause}. It should look like {_EXAMPLE}.") from error
    kind = "worker" if task["type"] == "worker" else "chief"
    return ClusterRole(chief, tuple(jobs.get("worker", ())), kind, int(task["index"]))


def _join(place: ClusterRole, timeout: float) -> tf.distribute.Strategy:
    log.info(
        "Waiting for the workers at %s. If one is still absent after %g s (--peer_timeout), this one exits.",
        ", ".join(place.addresses),
        timeout,
    )
    _bypass_proxy(place.addresses)
    jobs = {"chief": place.chief, "worker": place.worker}
    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
        tf.train.ClusterSpec({name: list(addresses) for name, addresses in jobs.items() if addresses}),
        task_type=place.task_type,
        task_id=place.task_id,
        num_accelerators={"GPU": len(tf.config.get_visible_devices("GPU"))},
    )
    # AUTO, the default, never picks NCCL across workers.
    implementation = _Implementation.RING if on_cpu() else _Implementation.NCCL
    options = tf.distribute.experimental.CommunicationOptions(
        timeout_seconds=timeout, implementation=implementation
    )
    # The constructor waits for ever and lets no Python code run, so the timer and signals must not need any.
    with Path(os.devnull).open("w") as nowhere, signals.handled_by(signal.SIG_DFL):
        faulthandler.dump_traceback_later(timeout, file=nowhere, exit=True)
        try:
            return tf.distribute.MultiWorkerMirroredStrategy(resolver, options)
        except tf.errors.OpError as error:
            raise PeerLost(
                f"Could not join the workers in TF_CONFIG: {error.message.splitlines()[0]}. "
                "Check that the addresses are right and the ports free, and start all workers again."
            ) from error
        finally:
            faulthandler.cancel_dump_traceback_later()


def _bypass_proxy(addresses: Sequence[str]) -> None:
    """Keeps gRPC from reaching the other workers through the web proxy that many clusters set."""
    listed = os.environ.get("no_grpc_proxy", os.environ.get("no_proxy", ""))  # noqa: SIM112 (gRPC's spelling)
    hosts = [address.rpartition(":")[0].strip("[]") for address in addresses]
    os.environ["no_grpc_proxy"] = ",".join(filter(None, [listed, *hosts]))  # noqa: SIM112
