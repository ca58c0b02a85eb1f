"""Default runs, with a tiny DINOv2 in place of the real one."""

import dataclasses
import json
import logging
import re
import shlex
import shutil

import numpy as np
import pytest
from PIL import Image

import kerastrain
from kerastrain.config.model import HEADS
from kerastrain.evaluation import examples
from kerastrain.main import main
from kerastrain.runs.folder import RunFolder
from kerastrain.selection import presets, search
from kerastrain.serving.footprint import Footprint
from kerastrain.workflows.train import budget, trials
from tests.workflows.meddling import last_arrays
from tests.workflows.test_embed import computed

QUICK = {"export": False}


def kept(run):
    return [one.name for one in RunFolder(run.run_dir).read_record().candidates if one.kept]


def assert_same_weights(first, second):
    first, second = last_arrays(first), last_arrays(second)
    assert first.keys() == second.keys()
    assert all(np.array_equal(first[name], second[name]) for name in first)


def test_photos_get_a_fitted_head_and_more_photos_cost_only_their_own_features(
    tiny_hub, tiny_photos, tmp_path, caplog, capsys
):
    caplog.set_level(logging.INFO, "kerastrain")
    photos = shutil.copytree(tiny_photos, tmp_path / "photos")
    run = kerastrain.train(photos, tmp_path / "run", **QUICK)
    assert (run.accuracy, run.total_steps) == (1, 0)
    assert kept(run) == ["frozen facebook/dinov2-small at 56 px"]
    assert kept(run)[0] in (run.run_dir / "report.html").read_text()
    assert len(RunFolder(run.run_dir).read_held_out().rows) == 48
    assert sum(computed(caplog)) >= 48 + 15

    Image.open(photos / "train/red/0.jpg").rotate(90).save(photos / "train/red/new.jpg")
    (photos / "train/red/1.jpg").rename(photos / "train/blue/relabelled.jpg")
    with pytest.raises(kerastrain.InputError, match="same recipe") as refusal:
        kerastrain.train(photos, run.run_dir)
    assert main(shlex.split(str(refusal.value).splitlines()[-1])[1:]) == 0
    assert RunFolder(tmp_path / "run-2").read_record().progress.total_steps == 0
    assert re.findall(r"Computing the features of (\d+)", capsys.readouterr().err) == ["1"]


def test_the_verdict_comes_first_and_then_one_score(tiny_hub, tiny_photos, tmp_path, capsys):
    flags = [f"--data={tiny_photos}", f"--run_dir={tmp_path / 'run'}", "--good_class=green", "--noexport"]
    assert main(["train", *flags]) == 0
    printed = capsys.readouterr()
    assert re.match(r"Caught 10 of 10 \w+.*rejected 0 of 5", printed.out)
    assert printed.out.count("Expected accuracy") == 1 and "accuracy" not in printed.err


def test_a_split_is_scored_alike_from_a_few_features_at_a_time(tiny_hub, tiny_photos, tmp_path, monkeypatch):
    whole = kerastrain.train(tiny_photos, tmp_path / "whole", **QUICK).scores
    monkeypatch.setattr(examples, "_FEATURES_HELD", 4)
    parts = kerastrain.train(tiny_photos, tmp_path / "parts", **QUICK).scores
    assert (parts.num_examples, parts.accuracy) == (15, 1)
    assert parts.loss == pytest.approx(whole.loss, abs=1e-6)


def test_a_warm_start_from_a_fitted_head_fits_another(tiny_hub, tiny_photos, tmp_path):
    two = shutil.copytree(tiny_photos, tmp_path / "two", ignore=shutil.ignore_patterns("blue"))
    parent = kerastrain.train(two, tmp_path / "a", heads=HEADS, **QUICK)
    child = kerastrain.train(tiny_photos, tmp_path / "b", pretrained=parent.run_dir, **QUICK)
    assert (child.total_steps, child.accuracy) == (0, 1)
    assert kerastrain.load(child.run_dir).embed(tiny_photos / "test/red/0.jpg").shape == (1, 32)


def test_a_fitted_head_with_no_validation_split_can_be_trained_on(tiny_hub, tiny_photos, tmp_path):
    run = kerastrain.train(tiny_photos / "train", tmp_path, val_fraction=0, **QUICK)
    assert kept(run)
    longer = kerastrain.train(run_dir=tmp_path, epochs=1)
    assert (longer.state, longer.step > 0) == ("finished", True)


@pytest.mark.thorough
def test_small_images_train_from_scratch_and_a_kill_in_the_search_changes_nothing(
    tiny_hub, tmp_path, monkeypatch
):
    monkeypatch.setitem(presets.FOR_MODELS, "fast", dataclasses.replace(presets.FAST, epochs=(4, 4)))
    data = kerastrain.convert("sample", tmp_path / "all")
    records = list(data.iter_records("train"))[:150]
    images = np.stack([np.frombuffer(record.encoded, np.uint8).reshape(28, 28) for record in records])
    np.savez(tmp_path / "set.npz", images=images, labels=[record.label for record in records])
    whole = kerastrain.train(tmp_path / "set.npz", tmp_path / "whole", **QUICK)
    assert kept(whole) == ["fastnet from scratch at 28 px"]
    assert len(RunFolder(whole.run_dir).read_record().candidates) == 2

    def killed(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(trials, "_answers", killed)
        kerastrain.train(tmp_path / "set.npz", tmp_path / "killed", **QUICK)
    assert kept(kerastrain.train(run_dir=tmp_path / "killed")) == kept(whole)
    assert_same_weights(whole.run_dir, tmp_path / "killed")
    assert [path.suffix for path in RunFolder(tmp_path / "killed").trials.iterdir()] == [".safetensors"]


@pytest.mark.thorough
def test_a_winner_of_fine_tuning_learns_the_validation_images_and_decides_by_its_trials(
    tiny_hub, tiny_photos, tmp_path, monkeypatch
):
    photos = shutil.copytree(tiny_photos, tmp_path / "photos", ignore=shutil.ignore_patterns("validation"))
    data = kerastrain.convert(photos, tmp_path / "shards", val_fraction=0.25)
    monkeypatch.setattr(search, "_beats", lambda challenger, best, job: "tuned" in challenger.trial.name)
    monkeypatch.setattr(trials, "_ENOUGH_ANSWERS", 12)
    flags = {"effort": "high", "pretrained": tiny_hub, "image_size": 28, "batch_size": 6, **QUICK}
    run = kerastrain.train(data, tmp_path / "run", **flags)
    folder, train = RunFolder(run.run_dir), data.manifest.splits["train"].num_examples
    record, held_out = folder.read_record(), folder.read_held_out()
    assert kept(run) == [f"fine-tuned {tiny_hub} at 28 px"]
    assert record.data.trained_on == ("train", "validation")
    assert record.progress.steps_per_epoch == len(data.catalog("train", "validation")) // 6 > train // 6
    assert "val_loss" not in run.history
    assert len(list(folder.trials.iterdir())) == len(set(held_out.folds)) == 2  # No trial ran twice.
    loaded = kerastrain.load(run.run_dir)
    assert loaded.provenance.step == run.total_steps
    decisions = loaded.provenance.decisions
    assert (decisions.fitted_on.method, decisions.fitted_on.num_examples) == (
        "out of fold",
        len(held_out.rows),
    )
    assert decisions.familiarity.held_out
    np.testing.assert_array_equal(loaded.familiarity.ordinary, held_out.likeness)

    again = {"flagfile": folder.flags, "run_dir": tmp_path / "again"}
    assert main(["train", *(f"--{name}={value}" for name, value in again.items()), "--max_minutes=1e-9"]) == 0
    assert RunFolder(tmp_path / "again").read_record().progress.state == "paused"
    shutil.copytree(folder.trials, RunFolder(tmp_path / "again").trials)
    kerastrain.train(run_dir=tmp_path / "again")
    assert_same_weights(run.run_dir, tmp_path / "again")


def test_a_budget_that_nothing_meets_is_refused_before_training_with_the_nearest(tiny_data, tmp_path):
    with pytest.raises(
        kerastrain.InputError, match=r"--max_megabytes=0.1. The nearest is lenet5 .* 0.24\d meg"
    ):
        kerastrain.train(tiny_data, tmp_path, model="lenet5", max_megabytes=0.1)
    assert not RunFolder(tmp_path).has_begun()


@pytest.mark.thorough
def test_a_budget_takes_the_first_model_that_meets_it_and_shows_its_price(
    tiny_hub, tiny_data, tmp_path, monkeypatch
):
    times = iter([30, 20, 5])
    monkeypatch.setattr(budget, "measure", lambda *_: Footprint(1, next(times, 99)))
    run = kerastrain.train(tiny_data, tmp_path, max_milliseconds=25, **QUICK)
    tried = RunFolder(tmp_path).read_record().candidates
    assert kept(run) == ["frozen timm/mobilenetv3_large_100.ra_in1k at 56 px"]
    assert [one.footprint["milliseconds"] for one in tried] == [20, 30]
    assert "1 megabytes; 30 milliseconds" in (tmp_path / "report.html").read_text().replace(".0 m", " m")


@pytest.mark.thorough
def test_the_published_file_is_no_larger_than_it_was_measured(tiny_data, tmp_path):
    pytest.importorskip("ai_edge_litert")
    flags = {"model": "lenet5", "steps": 20, "export_format": "litert", "max_megabytes": 0.2}
    kerastrain.train(tiny_data, tmp_path, max_accuracy_drop=100, **flags)
    (measured,), (file,) = RunFolder(tmp_path).trials.iterdir(), tmp_path.rglob("*.tflite")
    assert 0.9 < file.stat().st_size / 1e6 / json.loads(measured.read_text())["megabytes"] <= 1

    with pytest.raises(kerastrain.InputError, match=r"litert export has 0.2\d+ MB.*--max_megabytes=0.2,"):
        kerastrain.export(tmp_path, export_format="litert")
    with pytest.raises(kerastrain.InputError, match="saved_model export has"):
        kerastrain.train(run_dir=tmp_path, export_format="saved_model", quantize="none")
    assert [path.name for path in RunFolder(tmp_path).export.rglob("model*")] == [file.name]
    assert kerastrain.export(tmp_path, export_format="litert", force=True).version == 2


def test_flags_that_would_spoil_the_score_or_do_nothing_are_refused(tiny_data, tmp_path):
    with pytest.raises(kerastrain.InputError, match="augmentation would have no effect"):
        kerastrain.train(tiny_data, tmp_path, model="lenet5", freeze="backbone", flip="random")
    with pytest.raises(kerastrain.InputError, match="would train on the images that give the score"):
        kerastrain.train(tiny_data, tmp_path, model="lenet5", fit_validation=True, eval_split="validation")


@pytest.mark.thorough
def test_folds_train_a_network_again_without_each_fold(tiny_data, tmp_path):
    flags = {"model": "lenet5", "epochs": 12, "batch_size": 8, "folds": 2, **QUICK}
    held_out = RunFolder(kerastrain.train(tiny_data, tmp_path, **flags).run_dir).read_held_out()
    assert np.bincount(held_out.folds).tolist() == [24, 24]
    assert (held_out.logits.argmax(1) == tiny_data.catalog("train").labels).mean() > 0.9
