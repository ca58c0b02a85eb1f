"""The process: its cores and memory, its import path, and settings that must precede TensorFlow's import."""

import contextlib
import functools
import gc
import logging
import os
import pkgutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import psutil

from kerastrain import cuda
from kerastrain.errors import InputError, KerastrainError

log = logging.getLogger(__name__)

_REINSTALL = "Install kerastrain in a new virtual environment."


def load_tensorflow() -> None:
    """Imports TensorFlow tuned and quiet, and finds the GPUs. Variables that the user has set are kept."""
    # By default it takes all of a GPU's memory at once, and leaves none for `predict` beside a run.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    if "tensorflow" not in sys.modules:
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        os.environ.setdefault("GRPC_VERBOSITY", "NONE")
        os.environ["KERAS_BACKEND"] = "tensorflow"
    _import_once()


@functools.cache
def _import_once() -> None:
    ours, level = "tensorflow" not in sys.modules, os.environ.get("TF_CPP_MIN_LOG_LEVEL")
    cuda.preload()
    # The banners about CUDA and oneDNN are printed before the log level is read.
    quiet = stderr_to_log() if ours and level != "0" else contextlib.nullcontext()
    with quiet, _freeze_gc() if ours else contextlib.nullcontext():
        try:
            import tensorflow as tf
        except Exception as error:  # Beside the wrong NumPy or protobuf, it fails in any way.
            from kerastrain import requirements  # It is slow to import, and seldom needed.

            fix = requirements.why_unmet("kerastrain", "tensorflow") or _REINSTALL
            raise KerastrainError(
                f"TensorFlow cannot be imported ({type(error).__name__}: {error}). {fix}"
            ) from error
        gpus = tf.config.list_physical_devices("GPU")
    if ours and level == "3":
        tf.get_logger().setLevel(logging.ERROR)
        logging.getLogger("absl").setLevel(logging.ERROR)
    if not gpus and (reason := cuda.why_no_gpu(built_with_cuda=tf.test.is_built_with_cuda())):
        log.warning("%s", reason)


@contextlib.contextmanager
def _freeze_gc() -> Iterator[None]:
    """Spares the garbage collector the objects of an import, on which it would spend seconds of a command."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if collecting:
            gc.enable()


def cores() -> int:
    """Counts the cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def memory_bytes(root: Path = Path("/")) -> int:
    """Returns the machine's memory, or the limit that a container or a scheduler sets if that is lower."""
    limits = [psutil.virtual_memory().total]
    groups = root / "proc/self/cgroup"
    for line in groups.read_text().splitlines() if groups.exists() else ():
        _, controller, path = line.split(":", 2)
        name = "memory.limit_in_bytes" if controller else "memory.max"  # versions 1 and 2 of cgroups
        own = PurePosixPath(path)
        for group in (own, *own.parents):
            with contextlib.suppress(OSError, ValueError):  # There is no such limit, or it is "max".
                limits.append(int((root / "sys/fs/cgroup" / controller / f".{group}" / name).read_text()))
    return min(limits)


def import_named(flag: str, name: str) -> Any:
    """Returns the user's object that `--flag` names as `package.module:name`."""
    try:
        with current_folder_importable():
            return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"--{flag}: cannot load {name}: {error}. Write package.module:name, for a module that is "
            "installed or in the current folder."
        ) from error


@contextlib.contextmanager
def current_folder_importable() -> Iterator[None]:
    """Puts the current folder on the import path, as `python -m` does and an installed command does not."""
    folder = str(Path.cwd())
    sys.path.insert(0, folder)
    try:
        yield
    finally:
        sys.path.remove(folder)


@contextlib.contextmanager
def stderr_to_log() -> Iterator[None]:
    """Sends what is written to standard error, by C++ code too, to the debug log."""
    sys.stderr.flush()
    original = os.dup(2)
    with tempfile.TemporaryFile() as held:
        os.dup2(held.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(original, 2)
            os.close(original)
            held.seek(0)
            for line in held.read().decode(errors="replace").splitlines():
                log.debug("%s", line)
