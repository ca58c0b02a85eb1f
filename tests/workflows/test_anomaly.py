"""`--task=anomaly` from MVTec's layout to every export, with a tiny DINOv2."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

import kerastrain
from kerastrain import InputError
from kerastrain.main import main
from tests.stand_ins import tiny_weights

PATCH, CELLS = 14, 6


def paint(folder, count, seed, masks=None, defect=False):
    """Patches of random greys. A defect is one red patch, whose place is in the file's name."""
    random = np.random.default_rng(seed)
    folder.mkdir(parents=True)
    for index in range(count):
        patches, mask = random.integers(60, 160, (CELLS, CELLS, 1)).repeat(3, 2), np.zeros((CELLS, CELLS))
        row, column = random.integers(CELLS, size=2)
        if defect:
            patches[row, column] = 255, 0, 0
        mask[row, column] = 255
        for place, ending, cells in ((folder, "", patches), (masks, "_mask", mask))[: 1 + bool(masks)]:
            place.mkdir(parents=True, exist_ok=True)
            pixels = cells.repeat(PATCH, 0).repeat(PATCH, 1).astype(np.uint8)
            Image.fromarray(pixels).save(place / f"{index}-{row}-{column}{ending}.png")
    return folder


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    return {"pretrained": tiny_weights(tmp_path_factory.mktemp("hub")), "image_size": PATCH * CELLS}


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    paint(folder / "train/good", 100, 0)
    paint(folder / "test/good", 120, 1)
    paint(folder / "test/stain", 30, 2, folder / "ground_truth/stain", defect=True)
    return folder


@pytest.fixture(scope="module")
def run(parts, flags, tmp_path_factory):
    return kerastrain.train(parts, tmp_path_factory.mktemp("runs") / "run", **flags, export=False)


def stored(folder):
    return json.loads((folder / "eval.json").read_text())


def test_training_images_of_one_class_give_a_detector_that_finds_the_defects(run):
    scores, page = stored(run.run_dir), (run.run_dir / "report.html").read_text()
    assert (scores["task"], scores["roc_auc"], scores["expected"]["basis"]) == ("anomaly", 1, "test")
    assert (scores["located"]["hits"], scores["located"]["count"]) == (30, 30)
    assert scores["decisions"]["verdict"].startswith("Caught 30 of 30 defects; rejected ")
    assert 0.01 <= scores["decisions"]["rates"]["rejected"]["value"] <= 0.1
    assert all(words in page for words in ("Heat map", "wrong place", "enough to train a classifier"))


def test_defects_that_are_only_in_the_test_split_raise_no_warning(parts, tmp_path, caplog):
    kerastrain.convert(parts, tmp_path / "shards")
    assert "no training image" not in caplog.text


def test_another_rate_moves_the_bar_and_other_changes_are_refused(run, parts, tmp_path):
    folder = shutil.copytree(run.run_dir, tmp_path / "run")
    again = kerastrain.train(parts, folder, false_alarm_rate=0.3)
    assert again.scores.model.weights_sha256 == run.scores.model.weights_sha256
    assert 0.2 <= again.scores.decisions.rates["rejected"].value <= 0.4
    for change in ({"good_class": "stain"}, {"task": "single_label"}, {"epochs": 3}):
        with pytest.raises(InputError, match=f"--{next(iter(change))}"):
            kerastrain.train(parts, folder, **change)


def test_the_flagfile_repeats_the_run(run, tmp_path):
    again = kerastrain.train(flagfile=run.run_dir / "run.flags", run_dir=tmp_path, eval_split="none")
    assert kerastrain.load(again.run_dir).provenance.weights_sha256 == run.scores.model.weights_sha256


def test_new_data_may_name_its_classes_otherwise(run, tmp_path):
    paint(tmp_path / "new/OK", 5, 3)
    paint(tmp_path / "new/burn", 4, 4, defect=True)
    scores = kerastrain.evaluate(run.run_dir, data=tmp_path / "new", output=tmp_path / "scores")
    assert (scores.roc_auc, scores.decisions.rates["caught"].text) == (1, "4 of 4")


def test_a_plain_folder_needs_no_defect(flags, tmp_path, capsys):
    words = [f"--data={paint(tmp_path / 'photos', 30, 5)}", f"--run_dir={tmp_path / 'run'}", "--task=anomaly"]
    words += ["--noexport", *(f"--{name}={value}" for name, value in flags.items())]
    assert main(words) == main(words) == main(["compare", *[str(tmp_path / "run")] * 2]) == 0
    said, scores = capsys.readouterr().out, stored(tmp_path / "run")
    assert "No defect was scored" in said and "nan" not in said.split()
    assert (scores["roc_auc"], scores["expected"]) == (None, None)


def test_a_few_defects_are_all_scored_and_none_is_learnt(flags, tmp_path):
    paint(tmp_path / "photos/ok", 40, 6)
    paint(tmp_path / "photos/bad", 5, 7, defect=True)
    run = kerastrain.train(tmp_path / "photos", tmp_path / "run", task="anomaly", export=False, **flags)
    assert run.scores.report.verdict.text.startswith("Caught 5 of 5 defects")

    (tmp_path / "photos/ok").rename(tmp_path / "photos/sound")
    with pytest.raises(InputError, match="--good_class must name"):
        kerastrain.train(tmp_path / "photos", tmp_path / "named", task="anomaly", **flags)
    flags = flags | {"task": "anomaly", "good_class": "sound", "export": False}
    assert kerastrain.train(tmp_path / "photos", tmp_path / "named", **flags).expected.score == 1


@pytest.mark.parametrize(
    ("count", "more", "words"),
    [
        (6, {}, "8 different good parts"),
        (12, {"epochs": 2}, "one pass"),
        (12, {"threshold": 0.5}, "does not apply"),
    ],
)
def test_what_cannot_work_is_refused(flags, tmp_path, count, more, words):
    paint(tmp_path / "photos/good", count, 8)
    with pytest.raises(InputError, match=words):
        kerastrain.train(tmp_path / "photos", tmp_path / "run", **flags, **more)


@pytest.mark.thorough
def test_every_format_gives_the_score_the_verdict_and_the_map(run, parts, tmp_path):
    files = [*sorted(parts.glob("test/stain/*"))[:3], *sorted(parts.glob("test/good/*"))[:3]]
    wanted = kerastrain.load(run.run_dir).predict(files)
    assert wanted.keys() == {"anomaly_score", "anomalous", "heat_map"}
    for path, heat in zip(files[:3], wanted["heat_map"], strict=False):
        assert "{}-{}".format(*divmod(heat.argmax(), CELLS)) == path.stem.partition("-")[2]
    kerastrain.export(run.run_dir, export_dir=tmp_path / "all", export_format="saved_model,onnx,litert")
    places = [tmp_path / "all", *tmp_path.glob("all/**/*.onnx"), *tmp_path.glob("all/**/*.tflite")]
    assert len(places) == 3
    for place in places:
        found = kerastrain.load(place).predict(files)
        for key, values in wanted.items():
            np.testing.assert_allclose(found[key], values, rtol=2e-3)
    answers = kerastrain.predict(files, export_dir=places[1], output=tmp_path / "answers.jsonl")
    first = json.loads(answers.output.read_text().splitlines()[0])
    assert first["anomalous"] is True and np.shape(first["heat_map"]) == (CELLS, CELLS)
    scores = kerastrain.evaluate(export_dir=places[1], data=parts, output=tmp_path / "scores")
    assert (scores.roc_auc, scores.located.hits) == (1, 30)


@pytest.mark.thorough
def test_a_convolutional_run_can_be_the_backbone_and_a_smaller_file_needs_no_defect(tiny_run, tmp_path):
    photos = paint(tmp_path / "photos/good", 20, 9)
    smaller = {"export_format": "onnx", "quantize": "float16", "max_accuracy_drop": 20}
    run = kerastrain.train(photos.parent, tmp_path / "run", pretrained=tiny_run, **smaller)
    files, (exported,) = sorted(photos.iterdir()), run.run_dir.glob("export/**/*.onnx")
    own, served = (kerastrain.load(place).predict(files) for place in (run.run_dir, exported))
    np.testing.assert_allclose(served["heat_map"], own["heat_map"], rtol=0.05)
