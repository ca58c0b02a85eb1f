"""The process: its cores, its import path, and settings that must precede TensorFlow's import."""

import contextlib
import logging
import os
import pkgutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kerastrain.errors import InputError

log = logging.getLogger(__name__)


def load_tensorflow() -> None:
    """Imports TensorFlow tuned and quiet. Variables that the user has set are left alone."""
    if "tensorflow" in sys.modules:
        return
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    # The banners about CUDA and oneDNN are printed before the log level is read.
    with _stderr_to_log():
        import tensorflow as tf

        tf.config.list_physical_devices()
    if os.environ["TF_CPP_MIN_LOG_LEVEL"] == "3":
        tf.get_logger().setLevel(logging.ERROR)
        logging.getLogger("absl").setLevel(logging.ERROR)


def cores() -> int:
    """Counts the cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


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
def _stderr_to_log() -> Iterator[None]:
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
