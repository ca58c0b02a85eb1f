import base64
import csv
import io
import json
import re
import shutil

import keras
import numpy as np
import pytest
from PIL import Image

import kerastrain
from kerastrain.cli.dispatch import dispatch
from kerastrain.config.data import ConversionConfig
from kerastrain.config.pipeline import Preprocessing
from kerastrain.errors import InputError, KerastrainError
from kerastrain.runs.folder import RunFolder
from kerastrain.workflows import evaluate
from kerastrain.workflows.convert import open_data
from tests.stand_ins import predictor_of, write_record

COLOURS = {"red": (200, 0, 0), "green": (0, 200, 0), "blue": (0, 0, 200)}


def colour_model(gain=5.0):
    """Answers with the strongest channel, so the right result is known without running anything."""
    network = keras.Sequential(
        [keras.Input((8, 8, 3)), keras.layers.GlobalAveragePooling2D(), keras.layers.Rescaling(gain)]
    )
    return predictor_of(network, Preprocessing(image_size=8), tuple(COLOURS))


def paint(folder, **colours_by_class):
    for name, colours in colours_by_class.items():
        (folder / name).mkdir(parents=True)
        for index, colour in enumerate(colours):
            Image.new("RGB", (9 + index, 9), COLOURS[colour]).save(folder / name / f"{index}.png")
    return folder


def rows_of(folder):
    with (folder / "predictions.csv").open(encoding="utf-8", newline="") as file:
        return {row["filename"]: row for row in csv.DictReader(file)}


@pytest.fixture
def colours(tmp_path, monkeypatch):
    """`eval` with the colour model, in a run that was trained on other data."""
    write_record(tmp_path / "run")
    monkeypatch.setattr(evaluate, "open_predictor", lambda *_: colour_model())
    return lambda data, **flags: kerastrain.evaluate(tmp_path / "run", data=data, **flags)


@pytest.fixture
def run(tiny_run, tmp_path):
    return shutil.copytree(tiny_run, tmp_path / "run")


def test_every_image_of_a_new_folder_is_scored_by_class_name(tmp_path, colours):
    photos = paint(tmp_path / "new photos", blue=["blue"] * 12, Red=["red"] * 8 + ["green"] * 3)
    scores = colours(photos, batch_size=5)
    assert scores.output == tmp_path / "run" / "evaluations" / "new_photos-all"
    assert scores.confusion_matrix.tolist() == [[8, 3, 0], [0, 0, 0], [0, 0, 12]]
    logit = 5 * 200 / 255
    assert scores.loss == pytest.approx(np.log(np.exp(logit) + 2) - logit * 20 / 23, rel=1e-5)
    wrong = {name for name, row in rows_of(scores.output).items() if row["correct"] == "0"}
    assert wrong == {"Red/8.png", "Red/9.png", "Red/10.png"}


def test_splits_are_honoured_and_all_joins_them(tmp_path, colours):
    paint(tmp_path / "data" / "train", red=["red"] * 4, blue=["blue"] * 4)
    paint(tmp_path / "data" / "test", red=["red"], blue=["red"] * 2)
    found = [colours(tmp_path / "data", split=split) for split in ("auto", "all")]
    assert [(scores.split, scores.num_examples) for scores in found] == [("test", 3), ("all", 11)]


def test_each_mistake_shows_its_own_picture_when_classes_are_skipped(tmp_path, colours):
    photos = paint(tmp_path / "p", amber=["blue"] * 9, red=["red"] * 5 + ["green"], blue=["red", "blue"])
    with pytest.raises(InputError, match="'amber'"):
        colours(photos)
    scores = colours(photos, unknown_classes="skip", num_shards=3, batch_size=2)
    assert (scores.num_examples, scores.data.left_out) == (8, 9)
    page = (scores.output / "report.html").read_text(encoding="utf-8")
    shown = {
        name: Image.open(io.BytesIO(base64.b64decode(content))).getpixel((0, 0))
        for content, name in re.findall(r'<img src="data:image/png;base64,([^"]+)" alt="([^"]+)"', page)
        if name != "Heat map"
    }
    assert shown == {"red/5.png": COLOURS["green"], "blue/0.png": COLOURS["red"]}


def test_other_results_are_never_replaced(tmp_path, colours):
    first, second = (paint(tmp_path / day / "photos", red=[day], blue=["blue"]) for day in ("red", "green"))
    assert [colours(data).output.name for data in (first, second, first)] == [
        "photos-all",
        "photos-all-2",
        "photos-all",
    ]
    (tmp_path / "report.html").write_text("mine")
    for output in (tmp_path, tmp_path / "run"):
        with pytest.raises(InputError, match="--output"):
            colours(first, output=output)
    assert (tmp_path / "report.html").read_text() == "mine"


def test_shards_of_another_pixel_range_are_refused(tmp_path, colours):
    (tmp_path / "deep" / "red").mkdir(parents=True)
    Image.fromarray(np.arange(81, dtype=np.uint16).reshape(9, 9) * 800).save(tmp_path / "deep/red/a.png")
    shards = kerastrain.convert(tmp_path / "deep", tmp_path / "shards", pixel_range=(0, 40_000)).folder
    with pytest.raises(InputError, match="Give the image files, with --pixel_range=0,65535"):
        colours(shards)
    assert colours(tmp_path / "deep", pixel_range=(0, 65535)).num_examples == 1


def test_a_diverged_model_is_not_given_a_score(tmp_path):
    data = open_data(str(paint(tmp_path / "p", red=["red"], blue=["blue"])), ConversionConfig())
    write_record(tmp_path / "run")
    with pytest.raises(KerastrainError, match="diverged"):
        evaluate.evaluate_own(RunFolder(tmp_path / "run"), colour_model(np.nan), data, "train", tmp_path)


def test_the_checkpoint_and_a_moved_export_repeat_trainings_scores(run):
    expected = json.loads((run / "eval.json").read_bytes())
    for scores in (kerastrain.evaluate(run), kerastrain.evaluate(export_dir=run / "export")):
        assert scores.output.parent == run / "evaluations"
        assert (scores.split, scores.accuracy) == ("test", expected["accuracy"])
        assert scores.loss == pytest.approx(expected["loss"], abs=1e-4)
    page = (run / "report.html").read_text(encoding="utf-8")
    assert all(f'id="{section}"' in page for section in ("training", "samples", "settings"))


def test_an_export_elsewhere_finds_its_run_and_no_result_holds_a_path(run, tiny_data, tmp_path):
    own = kerastrain.evaluate(run)
    moved = kerastrain.evaluate(export_dir=shutil.move(run / "export", tmp_path / "a" / "b" / "c"))
    assert (moved.output.parent, moved.seen_in_training) == (run / "evaluations", 0)
    assert moved.output != own.output
    for file in (run / "evaluations").glob("*/*"):
        assert str(tmp_path.parent) not in file.read_text(encoding="utf-8")


def test_resized_copies_of_training_images_never_count_in_the_expected_score(tmp_path, capsys):
    random = np.random.default_rng(0)

    def photo(path, channel):
        pixels = random.integers(0, 140, (6, 6, 3), np.uint8)
        pixels[..., channel] += 100
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).resize((96, 96), Image.Resampling.BICUBIC).save(path)

    for index in range(24):
        name = ("red", "green")[index % 2]
        photo(original := tmp_path / "old" / name / f"{index}.png", index % 2)
        photo(tmp_path / "new" / name / f"{index}.png", (index + (index < 6)) % 2)
        Image.open(original).resize((70, 70)).save(tmp_path / "new" / name / f"copy{index}.jpg")
    flags = {"model": "fastnet", "widths": (8, 16), "image_size": 16, "fit_head": True, "epochs": 0}
    kerastrain.train(tmp_path / "old", tmp_path / "run", val_fraction=0, export=False, **flags)
    assert dispatch(["eval", f"--run_dir={tmp_path / 'run'}", f"--data={tmp_path / 'new'}"]) == 0
    stored = json.loads((tmp_path / "run/evaluations/new-all/eval.json").read_text())
    expected = stored["expected"]
    assert (stored["accuracy"], stored["seen_in_training"]) == (42 / 48, 24)
    assert (expected["score"], expected["num_groups"], expected["basis"]) == (18 / 24, 24, "test")
    shown = capsys.readouterr().out
    assert shown.index("Expected accuracy 75.0%") < shown.index("87.5% (not to be quoted: 24 of them")
    assert "Scored on 24 images" in shown and "Balanced accuracy 75.0%" in shown


def test_exclude_applies_to_the_runs_own_data_and_training_images_are_flagged(run, tiny_data, capsys):
    dropped, *kept = (record.filename for record in tiny_data.iter_records("train"))
    (run / "exclude.txt").write_text(f"{dropped}\n", encoding="utf-8")
    assert dispatch(["eval", f"--run_dir={run}", "--split=train", f"--exclude={run / 'exclude.txt'}"]) == 0
    (output,) = (run / "evaluations").iterdir()
    assert sorted(rows_of(output)) == sorted(kept)
    assert "was trained on images scored here" in capsys.readouterr().out


def test_the_training_source_is_split_as_training_split_it(tmp_path, colours):
    photos = paint(tmp_path / "photos", red=["red"] * 10, blue=["blue"] * 10)
    for path in photos.rglob("*.png"):  # unlike each other, or they would be kept on one side
        Image.effect_noise((16, 16), 60).save(path)
    settings = {"val_fraction": 0.3, "split_seed": 4}
    write_record(tmp_path / "run", {"data": str(photos), **settings})
    held_out = open_data(str(photos), ConversionConfig(**settings)).iter_records("validation")
    assert list(rows_of(colours(photos).output)) == [record.filename for record in held_out]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({}, "--run_dir or --export_dir"),
        ({"export_dir": ".", "checkpoint": "last"}, "Drop --checkpoint"),
        ({"run_dir": ".", "checkpoint": "bset"}, "Did you mean best"),
        ({"run_dir": ".", "data": "no such folder"}, "--data"),
    ],
)
def test_bad_flags_are_named(flags, message):
    with pytest.raises(InputError, match=message):
        kerastrain.evaluate(**flags)
