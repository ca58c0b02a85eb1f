"""Runs of the second release: a fitted head with its exports, and a paused run. Their cache is gone."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import kerastrain
from kerastrain.runs.folder import RunFolder
from kerastrain.workflows.run_data import run_data
from tests.release.conftest import FIXTURES
from tests.release.sources import SOURCES
from tests.release.test_stored import scored_files


@pytest.fixture
def written():
    return "v2_photos"


def test_a_fitted_head_finds_its_split_again_and_scores_the_same(project, expected):
    for data in (None, "photos"):
        scores, old = kerastrain.evaluate("fitted", data=data), expected["fitted"]
        assert scored_files(scores) == old["test"]
        assert (scores.accuracy, scores.loss) == pytest.approx((old["accuracy"], old["loss"]), abs=1e-4)


@pytest.mark.parametrize("place", ["", "/export/1", "/export/onnx/1", "/export/litert/1"])
def test_the_answers_are_the_same_without_the_data(project, expected, place):
    old = expected["fitted"]
    images = [Path(name).read_bytes() for name in old["files"]]
    shutil.rmtree("photos")
    answers = kerastrain.load("fitted" + place).predict(images)
    assert answers.keys() >= old["answers"].keys()
    # A run's familiarity is fitted again, in a form that holds no single image's features.
    for key in old["answers"].keys() - (set() if place else {"familiarity", "accepted"}):
        wanted = old["answers"][key]
        if answers[key].dtype.kind == "f":
            assert answers[key] == pytest.approx(np.array(wanted), abs=1e-3), key
        else:
            assert answers[key].tolist() == wanted, key


@pytest.mark.parametrize("data", [None, "labels.csv"])
def test_a_paused_run_resumes_to_its_old_end(project, expected, data):
    run, old = kerastrain.train(data, "paused"), expected["paused"]
    assert (run.state, run.step) == ("finished", old["last_step"])
    assert scored_files(run.scores) == old["validation"]
    assert run.scores.loss == pytest.approx(old["loss"], abs=2e-3)


def test_a_paused_run_refuses_changed_labels(project):
    Path("labels.csv").write_text(Path("labels.csv").read_text().replace("0-0.jpg,green", "0-0.jpg,red"))
    with pytest.raises(kerastrain.InputError, match="changes the images in --data"):
        kerastrain.train("labels.csv", "paused")
    with pytest.raises(kerastrain.InputError, match="--pretrained=paused"):
        kerastrain.train(run_dir="paused")


def test_the_flagfile_of_a_run_repeats_it(project):
    run = kerastrain.train(flagfile="paused/run.flags", run_dir="again", steps=1, eval_split="none")
    assert RunFolder(run.run_dir).read_record().config.model.widths == (4, 8)


@pytest.mark.parametrize("name", SOURCES)
def test_other_sources_convert_to_their_old_records(project, expected, name):
    shutil.rmtree("photos")
    shutil.copytree(FIXTURES / "v1_photos/photos", "photos")
    source, flags = SOURCES[name]()
    record, old = json.loads(Path("paused/run.json").read_text()), expected["sources"][name]
    record["settings"] |= {"data": str(project / source), "val_fraction": 0.1} | flags
    record["data"]["fingerprint"] = old["fingerprint"]
    Path("paused/run.json").write_text(json.dumps(record))
    assert sorted(run_data(RunFolder(Path("paused"))).catalog("validation").filenames) == old["validation"]
