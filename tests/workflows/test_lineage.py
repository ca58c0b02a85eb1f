import json
import shutil

import numpy as np
import pytest

import kerastrain
from kerastrain.cli.dispatch import dispatch
from kerastrain.config.data import ConversionConfig
from kerastrain.errors import InputError
from kerastrain.runs.folder import RunFolder
from kerastrain.runs.record import RunData
from kerastrain.workflows import evaluate, lineage
from kerastrain.workflows.convert import open_data
from kerastrain.workflows.run_data import run_data
from tests.records.making import encoded, photo, picture, placed, put
from tests.stand_ins import write_record
from tests.workflows.test_evaluate import colour_model

CLASSES = ("red", "blue")


def photos(folder, numbers, names="{}/{}.png"):
    return put(folder, {names.format(CLASSES[n % 2], n): encoded(picture(n)) for n in numbers})


def names(data, split):
    return set(data.catalog(split).filenames)


def begin(path, source, pretrained=None, **flags):
    """Does what `train` does with its data, and leaves a run that has begun. Returns that data."""
    folder, pretrained = RunFolder(path), pretrained and str(pretrained)
    data = lineage.data_for_warm_start(open_data(str(source), ConversionConfig.of(flags)), folder, pretrained)
    write_record(path, {"data": str(source), "pretrained": pretrained, **flags})
    folder.update_record(data=RunData(str(data.folder), data.fingerprint, data.manifest.classes))
    lineage.remember(folder, data, pretrained, ("train",))
    folder.checkpoints.path.mkdir()
    folder.checkpoints.at(1).touch()
    return data


def test_a_warm_start_holds_out_only_what_no_ancestor_trained_on(tmp_path):
    first = begin(tmp_path / "a", photos(tmp_path / "1", range(100)), split_seed=1)
    begin(tmp_path / "b", photos(tmp_path / "2", range(200, 220)), tmp_path / "a", val_fraction=0)
    shutil.rmtree(tmp_path / "a")
    source = photos(tmp_path / "3", range(140))
    flags = {"val_fraction": 0.1, "test_fraction": 0.1}
    plain = open_data(str(source), ConversionConfig(**flags))
    assert names(plain, "validation") & names(first, "train")

    data = begin(tmp_path / "c", source, tmp_path / "b/checkpoints/best.safetensors", **flags)
    data.verify()
    for split in ("validation", "test"):
        assert not names(data, split) & names(first, "train")
        assert names(data, split) >= names(plain, split) - names(first, "train")
        assert data.manifest.splits[split].class_counts == (7, 7)
    assert {name: label for name, (_, label) in placed(data).items()} == {
        name: label for name, (_, label) in placed(plain).items()
    }

    # The run finds this split again with its parents and the cache gone.
    for gone in (tmp_path / "b", data.folder):
        shutil.rmtree(gone)
    assert run_data(RunFolder(tmp_path / "c")).fingerprint == data.fingerprint
    again = lineage.data_for_warm_start(plain, RunFolder(tmp_path / "c"), str(tmp_path / "b"))
    assert again.fingerprint == data.fingerprint


def test_the_sources_own_validation_split_only_loses_the_seen_groups(tmp_path, caplog):
    begin(tmp_path / "a", photos(tmp_path / "1", [10, 12, 21]), val_fraction=0)
    source = photos(tmp_path / "2", range(10), "train/{}/{:02}.png")
    photos(source, [12, 13, 31, 41], "val/{}/{}.png")
    photos(source, [21], "test/{}/{}.png")
    data = begin(tmp_path / "b", source, tmp_path / "a", group_pattern=r"(\d)\d\.png")
    assert names(data, "validation") == {"val/blue/31.png", "val/blue/41.png"}
    assert names(data, "test") == {"test/blue/21.png"}
    assert "2 held-out image(s)" in caplog.text


def test_a_parent_that_saw_everything_leaves_no_validation_split(tmp_path, caplog):
    source = photos(tmp_path / "1", range(20))
    begin(tmp_path / "a", source, val_fraction=0)
    assert list(begin(tmp_path / "b", source, tmp_path / "a").manifest.splits) == ["train"]
    assert "no validation split" in caplog.text


def test_a_run_without_a_list_is_known_by_its_data(tmp_path):
    first = begin(tmp_path / "a", photos(tmp_path / "1", range(20)))
    begin(tmp_path / "b", photos(tmp_path / "2", range(20, 30)), tmp_path / "a", val_fraction=0)
    folder = RunFolder(tmp_path / "b")
    listed = lineage.trained_images(folder)
    assert len(listed) == 18 + 10
    for run in "ab":
        RunFolder(tmp_path / run).seen.unlink()
    np.testing.assert_array_equal(lineage.trained_images(folder), listed)
    for gone in (first.folder, tmp_path / "1"):
        shutil.rmtree(gone)
    assert lineage.trained_images(RunFolder(tmp_path / "a")) is None
    folder.seen.write_bytes(b"PK")
    with pytest.raises(InputError, match=r"seen\.npz is damaged"):
        lineage.trained_images(folder)


def test_eval_counts_training_images_in_a_renamed_copy_and_says_so_first(tmp_path, monkeypatch, capsys):
    files = {n: encoded(photo(n), "JPEG") for n in range(16)}
    source = put(tmp_path / "1", {f"{CLASSES[n % 2]}/{n}.jpg": files[n] for n in range(10)})
    begin(tmp_path / "run", source, val_fraction=0, max_side=70)
    copy = put(tmp_path / "2", {f"{CLASSES[n % 2]}/#{n}.jpg": files[n] for n in range(4, 16)})
    monkeypatch.setattr(evaluate, "open_predictor", lambda *_: colour_model())
    output = tmp_path / "out"
    assert not dispatch(["eval", f"--run_dir={tmp_path / 'run'}", f"--data={copy}", f"--output={output}"])
    lead, *rest = capsys.readouterr().out.splitlines()
    assert "Scored on 6 images" in lead and "leaves out 6 that are not new" in lead
    assert any("6 of these 12" in line for line in rest)
    scores = json.loads((output / "eval.json").read_text())
    assert (scores["seen_in_training"], scores["num_examples"]) == (6, 12)

    rest = kerastrain.evaluate(tmp_path / "run", data=copy, exclude=output / "seen_in_training.txt")
    assert (rest.seen_in_training, rest.num_examples) == (0, 6)
    assert rest.accuracy == scores["expected"]["score"]


@pytest.mark.thorough
def test_training_from_a_run_keeps_its_training_images_out_of_validation(tmp_path):
    source = photos(tmp_path / "photos", range(40))
    flags = {"model": "fastnet", "widths": (8, 16), "image_size": 16, "steps": 1, "export": False}
    parent = kerastrain.train(source, tmp_path / "a", **flags, eval_split="none")
    child = kerastrain.train(source, tmp_path / "b", **flags, pretrained=parent.run_dir, split_seed=1)
    assert (child.scores.split, child.scores.num_examples, child.scores.seen_in_training) == (
        "validation",
        4,
        0,
    )
    assert kerastrain.train(source, tmp_path / "b", steps=2).state == "finished"
    assert kerastrain.evaluate(tmp_path / "b", data=source).seen_in_training == 0
    assert kerastrain.evaluate(tmp_path / "b", data=source, split="all").seen_in_training == 36
