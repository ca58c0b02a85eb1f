"""Each check's failure. A healthy CPU is in tests/test_every_flag.py, and GPUs are in tests/gpu."""

import importlib.metadata
import os
import subprocess
import sys

import pytest
import tensorflow as tf

import kerastrain
from kerastrain.main import main
from kerastrain.training import agreement
from kerastrain.workflows import doctor


@pytest.fixture(autouse=True)
def without_training(monkeypatch):
    monkeypatch.setattr(doctor, "_train_and_export", lambda: "Left out.")
    monkeypatch.setattr(agreement, "compare_with_float32", lambda *_: agreement.Agreement(0.01, True, False))


def failures():
    return {check.subject: check.text for check in kerastrain.doctor().checks if not check.passed}


def test_a_failure_gives_status_1_and_the_other_checks_still_run(monkeypatch, capsys):
    monkeypatch.setattr(doctor.cuda, "why_no_gpu", lambda **_: "libcudnn.so.9 cannot be loaded.")
    assert main(["doctor"]) == 1
    out, err = capsys.readouterr()
    assert [line.split()[:3] for line in out.splitlines() if "FAILED" in line] == [
        ["FAILED", "GPU", "libcudnn.so.9"]
    ]
    assert "Left out." in out and "These checks failed: GPU." in err


def test_a_wrong_version_is_a_fault_and_a_missing_extra_is_not(monkeypatch):
    needs = ["numpy", 'absent-package; extra == "heif"', 'absent-package; extra == "dev"']
    monkeypatch.setattr("importlib.metadata.requires", lambda name: needs)
    assert next(doctor.examine()).text.endswith("not installed: heif.") and not failures()
    needs.append("keras<3")
    assert failures()["Packages"].endswith("Run: pip install 'keras<3'")


def test_a_bad_cache_and_a_bad_cluster_are_named(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("KERASTRAIN_CACHE", str(tmp_path / "file/cache"))
    monkeypatch.setenv("TF_CONFIG", '{"cluster": {"worker": ["a:1"]}}')
    found = failures()
    assert "KERASTRAIN_CACHE" in found.pop("Cache") and "lacks 'task'" in found.pop("Cluster") and not found


@pytest.mark.parametrize(
    ("found", "words"),
    [
        ((0.5, True, True), "--xla=false"),
        ((float("nan"), True, False), "nan"),
        ((0, False, False), "not skipped"),
    ],
)
def test_a_wrong_step_is_a_fault(monkeypatch, found, words):
    monkeypatch.setattr(agreement, "compare_with_float32", lambda *_: agreement.Agreement(*found))
    assert words in failures()["Mixed precision"]


@pytest.mark.parametrize(
    ("capability", "cudnn", "fails"),
    [((7, 0), "9.11.0.98", True), ((6, 1), "9.10.2.21", False), ((7, 5), "9.17.1.4", False)],
)
def test_a_card_that_cudnn_has_dropped_gets_the_pin(monkeypatch, capability, cudnn, fails):
    version = importlib.metadata.version
    monkeypatch.setattr(
        importlib.metadata, "version", lambda name: cudnn if "cudnn" in name else version(name)
    )
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: ["card"])
    monkeypatch.setattr(
        tf.config.experimental, "get_device_details", lambda _: {"compute_capability": capability}
    )
    check = next(check for check in doctor.examine() if check.subject == "GPU")
    assert (not check.passed, "pip install 'nvidia-cudnn-cu12>=9.3,<9.11'" in check.text) == (fails, fails)


def test_a_tensorflow_that_does_not_import_is_traced_to_the_package_at_fault(tmp_path):
    (tmp_path / "tensorflow.py").write_text("raise AttributeError('no _tf_api_names')")
    for name, metadata in {
        "numpy": "Version: 2.6.0",
        "kerastrain": "Version: 1\nRequires-Dist: numpy<2.6",
    }.items():
        (tmp_path / f"{name}-1.dist-info").mkdir()
        (tmp_path / f"{name}-1.dist-info/METADATA").write_text(f"Name: {name}\n{metadata}\n")
    path = os.pathsep.join([str(tmp_path), *sys.path])
    command = [sys.executable, "-P", "-m", "kerastrain.main", "doctor"]
    result = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
    last = " ".join(result.stdout.split()).partition("FAILED TensorFlow")[2]
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert "no _tf_api_names" in last and last.endswith("numpy is 2.6.0. Run: pip install 'numpy<2.6'")
