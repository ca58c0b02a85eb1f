"""Tries what this machine can do, and says what to fix.

TensorFlow is imported inside the checks, since importing it is one of them.
"""

import contextlib
import logging
import os
import platform
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kerastrain import cuda, requirements, runtime
from kerastrain.config.data import ConvertConfig
from kerastrain.config.model import ModelConfig
from kerastrain.config.training import DeviceConfig
from kerastrain.errors import KerastrainError
from kerastrain.models.hardware import cpu_has_bfloat16
from kerastrain.storage import cache_folder
from kerastrain.version import VERSION

log = logging.getLogger(__name__)

# Rounding to float16 moves this network's update by a few percent. A faulty kernel moves it by its own size.
_MOST_DIFFERENCE = 0.15
_LEAST_ACCURACY = 0.9
_LEAST_FREE_BYTES = 10**9
_FIRST_TENSOR_CORES = (7, 0)
_FIRST_IN_NEW_CUDNN = (7, 5)


@dataclass(frozen=True)
class Examination:
    subject: str
    passed: bool
    text: str  # what was found; for a failure, the fix too


@dataclass(frozen=True)
class Diagnosis:
    """What `doctor` returns."""

    checks: list[Examination]

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)


def examine() -> Iterator[Examination]:
    """Yields each result as soon as it is known, so that a crash inside a driver shows where it was."""
    yield _attempt("Packages", _packages)
    yield _attempt("Cache", _cache)
    yield (tensorflow := _attempt("TensorFlow", _tensorflow))
    if not tensorflow.passed:
        return
    yield _attempt("CPU", _cpu)
    yield _attempt("GPU", _gpus)
    if os.environ.get("TF_CONFIG"):
        yield _attempt("Cluster", _cluster)
    yield _attempt("Mixed precision", _mixed_precision)
    yield _attempt("Train and export", _train_and_export)


def _attempt(subject: str, check: Callable[[], str]) -> Examination:
    try:
        with _without_progress_notes():
            return Examination(subject, True, check())
    except KerastrainError as error:
        return Examination(subject, False, str(error))
    except Exception as error:  # A broken installation can fail in any way.
        log.debug("The error came from here:", exc_info=True)
        cause = " ".join(str(error).split())[-400:]
        text = f"{type(error).__name__}: {cause} (--log_level=debug shows where.)"
        return Examination(subject, False, text)


def _packages() -> str:
    if fault := requirements.why_unmet("kerastrain"):
        raise KerastrainError(fault)
    extras = ", ".join(sorted(requirements.missing_extras() - {"dev", "gpu"}))
    return f"kerastrain {VERSION} on Python {platform.python_version()}." + (
        f" Extras that are not installed: {extras}." if extras else ""
    )


def _cache() -> str:
    folder, fix = cache_folder(), "name another folder in the variable KERASTRAIN_CACHE"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise KerastrainError(f"Cannot write in {folder}: {error.strerror}. Allow it, or {fix}.") from error
    free = shutil.disk_usage(folder).free
    if free < _LEAST_FREE_BYTES:
        raise KerastrainError(f"{folder} has only {free / 1e6:,.0f} MB free. Free some space, or {fix}.")
    return f"{folder} has {free / 1e9:,.0f} GB free."


def _tensorflow() -> str:
    runtime.load_tensorflow()
    import keras
    import tensorflow as tf

    if keras.backend.backend() != "tensorflow":
        raise KerastrainError(f"Keras runs on {keras.backend.backend()}. Set KERAS_BACKEND=tensorflow.")
    return f"{tf.__version__}, with Keras {keras.__version__}."


def _cpu() -> str:
    return (
        f"{runtime.cores()} {platform.machine()} cores, {'with' if cpu_has_bfloat16() else 'without'} "
        f"bfloat16, and {runtime.memory_bytes() / 2**30:.1f} GiB of memory."
    )


def _gpus() -> str:
    import tensorflow as tf

    gpus, driver = tf.config.get_visible_devices("GPU"), cuda.driver_version()
    if not gpus:
        if reason := cuda.why_no_gpu(built_with_cuda=tf.test.is_built_with_cuda()):
            raise KerastrainError(reason)
        if driver:
            return "None, since this process hides them (CUDA_VISIBLE_DEVICES or --cpu_replicas)."
        return "None, and no NVIDIA driver. If there is a card, install the driver, then 'kerastrain[gpu]'."
    details = [tf.config.experimental.get_device_details(gpu) for gpu in gpus]
    names = [entry.get("device_name", "GPU") for entry in details]
    text = ", ".join(f"{names.count(name)} x {name}" for name in dict.fromkeys(names)) + "."
    if driver:
        text += f" The driver supports CUDA {driver[0]}.{driver[1]}, and the libraries load."
    oldest = min(entry.get("compute_capability", _FIRST_IN_NEW_CUDNN) for entry in details)
    cudnn = requirements.installed("nvidia-cudnn-cu12")
    if oldest < _FIRST_IN_NEW_CUDNN and cudnn and cudnn.release >= (9, 11):
        raise KerastrainError(
            f"cuDNN {cudnn} has dropped cards below compute capability 7.5, and one here has {oldest[0]}."
            f"{oldest[1]}. Run: pip install 'nvidia-cudnn-cu12>=9.3,<9.11'"
        )
    if oldest < _FIRST_TENSOR_CORES:
        text += " Without tensor cores, --precision=float32 may be faster than the default."
    return text


def _cluster() -> str:
    from kerastrain.training.strategy import read_tf_config

    if not (place := read_tf_config()):
        return "TF_CONFIG is empty, so this machine trains alone."
    return (
        f"TF_CONFIG makes this {place.task_type} {place.task_id} among {len(place.addresses)} tasks. "
        "The others were not contacted."
    )


def _mixed_precision() -> str:
    from kerastrain.training.agreement import compare_with_float32
    from kerastrain.training.strategy import open_cluster

    cluster = open_cluster(DeviceConfig(strategy=_local_strategy()))
    found = compare_with_float32(ModelConfig(model="fastnet", widths=(16, 32)), 16, cluster.strategy)
    where = f"on {cluster.replicas} devices" if cluster.replicas > 1 else "on one device"
    step = f"A float16 update {where}{', compiled with XLA,' if found.compiled else ''}"
    text = f"{step} is {found.difference:.1%} from float32's on the CPU."
    remedies = ["--xla=false"] * found.compiled + ["--strategy=single"] * (cluster.replicas > 1)
    remedies.append("--precision=float32")
    fix = f"Check the driver and the libraries; until then try {' or '.join(remedies)}."
    if not found.difference <= _MOST_DIFFERENCE:
        raise KerastrainError(f"{text} Rounding explains {_MOST_DIFFERENCE:.0%} at most. {fix}")
    if not found.skips_overflow:
        raise KerastrainError(f"A step that overflowed was not skipped. {fix}")
    return f"{text} An overflow is skipped."


def _train_and_export() -> str:
    """Goes from images to a checked export, on classes that differ in colour."""
    from kerastrain.runs.objects import Objects
    from kerastrain.runs.resuming import Request
    from kerastrain.workflows.convert import run as convert
    from kerastrain.workflows.train.run import run as train

    labels = np.arange(192) % 3
    images = np.random.default_rng(0).integers(0, 128, (len(labels), 16, 16, 3), np.uint8)
    images[np.arange(len(labels)), :, :, labels] += 127
    flags: dict[str, Any] = {"model": "lenet5", "image_size": 16, "steps": 80, "strategy": _local_strategy()}
    flags |= {"presets": False, "optimizer": "adam", "learning_rate": 0.003}
    with tempfile.TemporaryDirectory() as folder:
        arrays, data = f"{folder}/colours.npz", f"{folder}/data"
        np.savez(arrays, images=images, labels=labels)
        convert(ConvertConfig.of({"input": arrays, "output": data}))
        run = train(Request.of(flags | {"data": data, "run_dir": Path(folder, "run")}, Objects()))
    assert run.export is not None and run.accuracy is not None
    if run.accuracy < _LEAST_ACCURACY:
        raise KerastrainError(
            f"A small network got only {run.accuracy:.0%} of a trivial task right. Check the driver and the "
            "libraries; CUDA_VISIBLE_DEVICES=-1 trains on the CPU."
        )
    loader = "TensorFlow's C++ loader" if run.export.check.loader == "c++" else "Python"
    return (
        f"A small network got {run.accuracy:.0%} of a trivial task right. In {loader}, its export is within "
        f"{run.export.check.largest_difference:.0e} of Keras."
    )


def _local_strategy() -> str:
    """Every GPU of this machine, and never the cluster in TF_CONFIG, which would wait for its workers."""
    import tensorflow as tf

    return "mirrored" if len(tf.config.get_visible_devices("GPU")) > 1 else "single"


@contextlib.contextmanager
def _without_progress_notes() -> Iterator[None]:
    logger = logging.getLogger("kerastrain")
    before = logger.level
    if not logger.isEnabledFor(logging.DEBUG):
        logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(before)
