"""Helps TensorFlow find NVIDIA's libraries, and explains a GPU that it cannot use."""

import contextlib
import ctypes
import importlib.util
import os
from pathlib import Path

_DRIVER = "libcuda.so.1"
_SOLVER = "libcusolver.so.11"
# TensorFlow 2.21 ignores every GPU unless all of these load.
LIBRARIES = (
    "libcudart.so.12",
    "libcublas.so.12",
    "libcublasLt.so.12",
    "libcudnn.so.9",
    "libcufft.so.11",
    _SOLVER,
    "libcusparse.so.12",
)
INSTALL = "pip install 'tensorflow[and-cuda]>=2.21,<2.22'"
_NO_DEVICE = 100  # CUDA_ERROR_NO_DEVICE


def preload() -> None:
    """Loads pip's cuSOLVER, since its folder is missing from the library path that TensorFlow 2.21 uses."""
    if _load(_DRIVER):
        find_library(_SOLVER)


def find_library(name: str) -> str | None:
    """Loads a library from the system's path or from pip's `nvidia` packages. Returns where it was."""
    packages = importlib.util.find_spec("nvidia")
    folders = (packages and packages.submodule_search_locations) or ()
    from_pip = [str(path) for folder in folders for path in Path(folder).glob(f"*/lib/{name}")]
    return next((place for place in (name, *from_pip) if _load(place)), None)


def driver_version() -> tuple[int, int] | None:
    """Returns the newest CUDA that the driver supports, or None on a machine without NVIDIA's driver."""
    if not (driver := _load(_DRIVER)):
        return None
    number = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(number))
    return number.value // 1000, number.value % 1000 // 10


def why_no_gpu(*, built_with_cuda: bool) -> str | None:
    """Returns the cause and the fix, or None if there is no driver or the user has hidden the GPUs."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    driver, version = _load(_DRIVER), driver_version()
    if not driver or not version or visible in ("", "-1"):
        return None
    status = driver.cuInit(0)
    if status == _NO_DEVICE:
        hint = (
            f"CUDA_VISIBLE_DEVICES is {visible}" if visible else "a container needs `docker run --gpus=all`"
        )
        cause = f"it shows this process no GPU. Check `nvidia-smi`; {hint}."
    elif status:
        cause = (
            f"it does not start (CUDA error {status}). Check `nvidia-smi`; a driver update needs a reboot."
        )
    elif version < (12, 0):
        cause = f"it supports CUDA {version[0]}.{version[1]}, and TensorFlow needs 12. Update the driver."
    elif not built_with_cuda:
        cause = f"this TensorFlow is built without CUDA. Uninstall it, and run: {INSTALL}"
    elif missing := [name for name in LIBRARIES if not find_library(name)]:
        cause = f"{', '.join(missing)} cannot be loaded. Run: {INSTALL}"
    else:
        cause = (
            "TensorFlow accepts no GPU, though every library loads. If it was imported first, call "
            "kerastrain.load_tensorflow() before that. To see its own reason, set TF_CPP_MIN_LOG_LEVEL=0."
        )
    return f"Using the CPU. NVIDIA's driver is installed, but {cause}"


def _load(name: str) -> ctypes.CDLL | None:
    with contextlib.suppress(OSError):
        return ctypes.CDLL(name)
    return None
