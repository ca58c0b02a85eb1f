"""What happens when a new version answers otherwise than the one that is being served."""

import dataclasses
import math
import shutil

import pytest

import kerastrain
from kerastrain.serving.changes import LosesAnswers
from kerastrain.tasks import Classes, Tags, read_task, task_for
from kerastrain.workflows.load import open_export


@pytest.fixture
def said(publish, trained, caplog):
    """Publishes a task, and gives the level and text of what was said of the change."""

    def said(task, **flags):
        caplog.clear()
        with caplog.at_level("INFO", "kerastrain"):
            publish(dataclasses.replace(trained, task=task), **flags)
        return [(x.levelname, x.getMessage()) for x in caplog.records if "Compared" in x.getMessage()]

    return said


def classes(names):
    return task_for(Classes(tuple(names)))


def version_names(base):
    return sorted(path.name for path in base.iterdir() if path.is_dir())


def test_another_order_is_said(said):
    assert said(classes("abc")) == said(classes("abc")) == []
    ((level, text),) = said(classes("acb"))
    assert level == "INFO" and "version 3 gives another number to 'c', 'b'." in text


@pytest.mark.parametrize(
    ("task", "change"),
    [
        (classes("abd"), "no longer knows 'c'; it adds 'd'."),
        (task_for(Tags(tuple("abc"))), "is multi_label, not single_label."),
    ],
)
def test_a_lost_class_or_task_needs_force_and_can_be_withdrawn(task, change, said, tmp_path):
    base = tmp_path / "my run/export"
    said(classes("abc"))
    with pytest.raises(LosesAnswers, match=f"{change} Repeat the command with --force"):
        said(task, export_format="saved_model,onnx")
    assert version_names(base) == ["1"]
    ((level, text),) = said(task, force=True)
    assert level == "WARNING" and text.endswith(f"{change} To go back, rename {base / '2'} to 2.withdrawn.")
    (base / "2").rename(base / "2.withdrawn")
    assert open_export(base).task == classes("abc")
    assert said(classes("abc")) == []
    assert version_names(base) == ["1", "2.withdrawn", "3"]


def test_a_folder_that_is_not_ours_hides_no_loss(said, tmp_path):
    said(classes("abc"))
    (tmp_path / "my run/export/2").mkdir()
    with pytest.raises(LosesAnswers):
        said(classes("abd"))


def test_a_lower_number_replaces_nothing(said):
    said(classes("abc"), model_version=5)
    assert said(classes("xyz"), model_version=2) == []


def test_another_threshold_is_said_with_both_values(said):
    def finding_b(probability):
        point = {"rate": "recall", "target": 0.9, "assured": True, "evidence": 50}
        point["threshold"] = math.log(probability / (1 - probability))
        return read_task(tuple("abc"), {"positive_class": "b", "operating_point": point})

    assert said(finding_b(0.25)) == said(finding_b(0.25)) == []
    ((level, text),) = said(finding_b(0.6))
    assert level == "WARNING" and "moves the threshold for answering 'b' from 0.25 to 0.6." in text
    ((_, text),) = said(classes("abc"))
    assert "from 0.6 to none." in text


def test_other_preprocessing_is_said(publish, trained, caplog):
    publish()
    with caplog.at_level("INFO", "kerastrain"):
        publish(
            dataclasses.replace(trained, preprocessing=dataclasses.replace(trained.preprocessing, mean=0.1))
        )
    assert "version 2 prepares images with another mean. To go back" in caplog.text


def test_train_keeps_a_refused_run_and_force_is_not_remembered(said, tiny_run, tmp_path):
    run, base = shutil.copytree(tiny_run, tmp_path / "run"), tmp_path / "my run/export"
    weights = {path: path.stat().st_mtime_ns for path in run.glob("checkpoints/*")}
    said(classes(["blue", "green", "grey"]))
    with pytest.raises(LosesAnswers, match=r"no longer knows 'grey'.*with --force.*run is kept"):
        kerastrain.train(run_dir=run, export_dir=base)
    assert version_names(base) == ["1"]
    assert kerastrain.train(run_dir=run, export_dir=base, force=True).export_path == base / "2"
    assert {path: path.stat().st_mtime_ns for path in run.glob("checkpoints/*")} == weights
    assert "force" not in (run / "run.flags").read_text()
    said(classes(["blue", "green", "grey"]), force=True)
    with pytest.raises(LosesAnswers):
        kerastrain.export(run, export_dir=base)
    with pytest.raises(LosesAnswers):
        kerastrain.train(run_dir=run, model_name="another")
