"""Runs the parts of `parallel.spread` as Ray tasks. Ray runs a part again if its worker is lost."""

import contextlib
import functools
import logging
import os
import secrets
import signal
import site
import socket
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kerastrain import parallel, signals
from kerastrain.errors import InputError, KerastrainError
from kerastrain.runtime import load_tensorflow
from kerastrain.version import VERSION

log = logging.getLogger(__name__)

_SECONDS_TO_CONNECT = 10
_TOKEN = secrets.token_hex()  # of every local cluster, since Ray reads it once in a process
_SAME_PACKAGES = "Install the same versions of Python, kerastrain and its extras on every node."


@contextlib.contextmanager
def connected(cluster: str | None) -> Iterator[None]:
    """Spreads work over the cluster at HOST:PORT, or over a `local` one that lasts as long as this block."""
    if cluster is None:
        yield
        return
    if cluster != "local":
        _require_reachable(cluster)
    with contextlib.ExitStack() as stack:
        with _environment(_private_settings(stack) if cluster == "local" else {}):
            import ray

            if ray.is_initialized():
                raise InputError("--cluster: this process has joined Ray already. Call ray.shutdown() first.")
            stack.callback(ray.shutdown)
            try:
                with signals.handled_by(signal.SIG_DFL):  # This puts back the handlers that Ray replaces.
                    ray.init(
                        cluster, include_dashboard=False, log_to_driver=False, logging_level=logging.ERROR
                    )
            except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
                raise KerastrainError(
                    f"--cluster={cluster}: {error}\nRun the command on one of the nodes. {_SAME_PACKAGES}"
                ) from error
        nodes = sum(node["Alive"] for node in ray.nodes())
        log.info("Ray has %d core(s) on %d node(s).", ray.cluster_resources().get("CPU", 0), nodes)
        stack.enter_context(parallel.using(_lend))
        yield


@contextlib.contextmanager
def _environment(settings: dict[str, str]) -> Iterator[None]:
    before = dict(os.environ)
    os.environ.update(settings, RAY_USAGE_STATS_ENABLED="0")
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


def _private_settings(stack: contextlib.ExitStack) -> dict[str, str]:
    """The variables under which a new cluster asks no cloud, and listens on loopback alone."""
    # Even with reports off, Ray asks for cloud metadata unless the home folder holds this file.
    home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": str(home),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN", _TOKEN),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On Linux too, this means loopback.
    }


def _require_reachable(address: str) -> None:
    """Refuses a wrong address, which Ray would go on trying for minutes."""
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _SECONDS_TO_CONNECT).close()
    except (OSError, ValueError, OverflowError) as error:
        raise InputError(
            f"--cluster={address} does not answer ({error}). Give local, or the HOST:PORT that "
            "`ray start --head` printed."
        ) from error


@contextlib.contextmanager
def _lend(function: parallel.Function, threads: int) -> Iterator[tuple[parallel.Function, int]]:
    """A function that runs on TensorFlow names its `device`, CPU or GPU."""
    import ray

    resources, device = ray.cluster_resources(), getattr(function, "device", None)
    gpus = int(device == "GPU" and device in resources)
    # Without max_calls=0, Ray would start a new process for each part on a GPU.
    task, stored = ray.remote(num_gpus=gpus, max_calls=0)(_run_part), ray.put(function)

    def run(part: Any) -> Any:
        try:
            return ray.get(task.remote(VERSION, (stored, device), part))  # A tuple's items stay unfetched.
        except ray.exceptions.RayError as error:
            if isinstance(error, ray.exceptions.RayTaskError) and not isinstance(error, ImportError):
                raise error.cause from error
            raise KerastrainError(f"A part failed on the cluster: {error}\n{_SAME_PACKAGES}") from error

    # One part for each worker is on its way while another is worked on.
    yield run, 2 * int(resources.get("GPU" if gpus else "CPU", 1))


def _run_part(version: str, stored: tuple[Any, str | None], part: Any) -> Any:
    if version != VERSION:
        raise KerastrainError(f"A node has kerastrain {VERSION}, not {version}. {_SAME_PACKAGES}")
    return _fetched(*stored)(part)


@functools.lru_cache(maxsize=1)
def _fetched(stored: Any, device: str | None) -> parallel.Function:
    """A worker fetches the function once, and keeps to the core and any GPU that Ray gave it."""
    import ray

    os.environ["TF_NUM_INTRAOP_THREADS"] = "1"
    if not ray.get_gpu_ids():
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
    if device:
        load_tensorflow()
    return ray.get(stored)
