"""Files written by released versions must open and resume for ever. Never regenerate the fixtures."""

import dataclasses
import json
import shutil
from pathlib import Path

import pytest

import kerastrain
from kerastrain.records.dataset import DataSet
from kerastrain.runs.folder import RunFolder
from tests.workflows.meddling import rows


@pytest.fixture
def v1(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(Path(__file__).parents[1] / "fixtures/v1", tmp_path / "v1")


def test_a_version_1_run_gives_its_old_answers_and_resumes_to_its_old_end(v1):
    expected = json.loads((v1 / "expected.json").read_text())
    DataSet.open(v1 / "data").verify()
    scores = kerastrain.evaluate(v1 / "run", data=v1 / "data", checkpoint="last")
    assert scores.loss == pytest.approx(expected["paused_test_loss"], abs=1e-4)

    run = kerastrain.train(v1 / "data", v1 / "run", export=False, eval_split="none")
    assert (run.state, run.step) == ("finished", 12)
    # Other CPUs round differently, and float16 magnifies that.
    assert rows(v1 / "run") == [pytest.approx(row, abs=2e-3) for row in expected["rows"]]


@pytest.mark.parametrize("task", ["multi_label", "regression"])
def test_a_version_2_run_of_tags_or_numbers_gives_its_old_answers(task, tmp_path):
    v2 = shutil.copytree(Path(__file__).parents[1] / "fixtures/v2" / task, tmp_path / "v2")
    expected, data = json.loads((v2 / "expected.json").read_text()), DataSet.open(v2 / "data")
    data.verify()
    assert (data.manifest.task.name, data.fingerprint) == (task, expected["fingerprint"])
    assert (
        list(map(data.manifest.task.targets.describe, data.catalog("test").labels)) == expected["test_labels"]
    )
    scores = kerastrain.evaluate(v2 / "run", data=v2 / "data")
    assert (scores.score, scores.loss) == pytest.approx(expected["score_and_loss"], abs=1e-4)


@pytest.mark.parametrize("file", ["data/manifest.json", "run/run.json"])
def test_a_newer_format_is_refused(v1, file):
    (v1 / file).write_text(json.dumps(json.loads((v1 / file).read_text()) | {"format_version": 9}))
    with pytest.raises(kerastrain.InputError, match="Upgrade kerastrain"):
        kerastrain.train(v1 / "data", v1 / "run")


def test_a_run_without_its_data_says_what_to_give(v1):
    record = RunFolder(v1 / "run").read_record()
    RunFolder(v1 / "run").update_record(data=dataclasses.replace(record.data, path=str(v1 / "gone")))
    with pytest.raises(kerastrain.InputError, match="give it with --data"):
        kerastrain.train(run_dir=v1 / "run")
