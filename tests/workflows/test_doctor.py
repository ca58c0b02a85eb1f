"""Each check's failure. A healthy CPU is in tests/test_every_flag.py, and GPUs are in tests/gpu."""

import pytest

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


def test_a_tensorflow_that_does_not_import_ends_the_checks(monkeypatch):
    def load():
        raise ImportError("undefined symbol: x")

    monkeypatch.setattr(doctor.runtime, "load_tensorflow", load)
    diagnosis = kerastrain.doctor()
    assert not diagnosis.passed and "ImportError: undefined symbol: x" in diagnosis.checks[-1].text
