"""What is read from the machine: its memory, and why NVIDIA's driver shows no GPU."""

from types import SimpleNamespace

import psutil
import pytest

from kerastrain import cuda, runtime
from kerastrain.pipeline import tuning


@pytest.mark.parametrize(
    ("groups", "files", "limit"),
    [
        (None, {}, None),
        ("0::/", {"memory.max": "max"}, None),
        ("0::/", {"memory.max": "4096"}, 4096),
        ("0::/slurm/job/step", {"slurm/job/memory.max": "2048", "slurm/job/step/memory.max": "max"}, 2048),
        ("3:cpu:/x\n4:memory:/docker/x", {"memory/memory.limit_in_bytes": "1024"}, 1024),
    ],
)
def test_memory_is_the_machines_or_a_lower_limit(tmp_path, groups, files, limit):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert runtime.memory_bytes(tmp_path) == (limit or psutil.virtual_memory().total)


def test_the_memory_cache_is_an_eighth_of_that_unless_it_is_given(monkeypatch):
    monkeypatch.setattr(tuning, "memory_bytes", lambda: 64 * 2**30)
    assert [tuning.cache_bytes(megabytes) for megabytes in (None, 3, 0)] == [8 * 2**30, 3 * 2**20, 0]


@pytest.fixture
def machine(monkeypatch):
    """Stands in for a machine with NVIDIA's driver. Returns the libraries that get loaded."""

    def make(status=0, version=12040, missing=()):
        def report_version(pointer):
            pointer._obj.value = version

        def load(name):
            if name in missing:
                raise OSError(name)
            loaded.append(name)
            return SimpleNamespace(cuInit=lambda flags: status, cuDriverGetVersion=report_version)

        loaded = []
        monkeypatch.setattr(cuda.ctypes, "CDLL", load)
        monkeypatch.setattr(cuda.importlib.util, "find_spec", lambda name: None)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        return loaded

    return make


@pytest.mark.parametrize(
    ("state", "built", "words"),
    [
        ({"status": 100}, True, "--gpus=all"),
        ({"status": 803}, True, "CUDA error 803"),
        ({"version": 11080}, True, "CUDA 11.8"),
        ({}, False, "built without CUDA"),
        ({"missing": ["libcudnn.so.9"]}, True, "libcudnn.so.9 cannot be loaded. Run: pip install"),
        ({}, True, "TF_CPP_MIN_LOG_LEVEL=0"),
    ],
)
def test_a_driver_without_a_gpu_is_explained(machine, state, built, words):
    machine(**state)
    assert words in cuda.why_no_gpu(built_with_cuda=built)


def test_nothing_is_said_or_loaded_without_a_driver_and_nothing_said_of_hidden_gpus(machine, monkeypatch):
    loaded = machine(missing=["libcuda.so.1"])
    cuda.preload()
    assert cuda.why_no_gpu(built_with_cuda=True) is None and not loaded
    machine(status=100)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    assert cuda.why_no_gpu(built_with_cuda=True) is None
