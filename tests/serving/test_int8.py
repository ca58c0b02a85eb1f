"""A quantised file is scored before it is published."""

import csv
import dataclasses
from types import SimpleNamespace

import keras
import numpy as np
import onnx
import pytest

import kerastrain
from kerastrain.cli.export import show
from kerastrain.config.pipeline import Preprocessing
from kerastrain.config.serving import FILE_FORMATS, ServingConfig
from kerastrain.errors import InputError
from kerastrain.serving.int8 import LosesTooMuch, Quantizer, held_out_split
from kerastrain.tasks import read_task
from kerastrain.workflows.export import publish
from tests.stand_ins import predictor_of
from tests.workflows import painted

SETTINGS = Preprocessing(image_size=16)


def strongest_colour(classes, ballast=0.0):
    """Is always right. A weight of `ballast` on an input of 0 changes nothing, but takes up the 8 bits."""
    layers = keras.layers
    steps = [layers.AveragePooling2D(16), layers.Conv2D(512, 1, activation="relu")]
    steps += [layers.Conv2D(512, 1, activation="relu"), layers.Flatten(), layers.Dense(3)]
    network = keras.Sequential([keras.Input(SETTINGS.shape), *steps])
    spread = np.eye(3)[np.arange(512) % 3] * (np.arange(512) < 510)[:, None]
    head = spread[:, [("red", "green", "blue").index(name) for name in classes]] / 20
    head[-1] = ballast
    network.set_weights(
        [spread.T[None, None], np.zeros(512), np.eye(512)[None, None], np.zeros(512), head, np.zeros(3)]
    )
    return predictor_of(network, SETTINGS, classes)


def quantize(data, base, formats, ballast=0.0, **flags):
    config = ServingConfig(export_format=formats, quantize="int8", **flags)
    predictor = strongest_colour(data.manifest.classes, ballast)
    return publish(predictor, config, base, held_out=(data, "validation"))


def test_a_model_that_quantises_well(tiny_data, tiny_photos, tmp_path, capsys, caplog):
    export = quantize(tiny_data, tmp_path, "onnx,litert")
    show(export)
    printed = capsys.readouterr().out
    for file in export.files.values():
        exact, small = file.check.trial.float32, file.check.trial.int8
        assert file.path.stat().st_size == small.size < 0.3 * exact.size
        assert (exact.score, small.score, small.agreement) == (1, 1, 1)
        assert exact.describe() in printed and small.describe() in printed
        names = kerastrain.load(file.path).predict(sorted(tiny_photos.glob("test/*/0.jpg")))["class_name"]
        assert names.tolist() == ["blue", "green", "red"]
    assert "changes by 0.0% (95% interval -" in printed
    assert "15 validation images" in printed and "WARNING" not in caplog.text
    assert {node.domain for node in onnx.load(export.files["onnx"].path).graph.node} == {""}


@pytest.mark.parametrize("name", FILE_FORMATS)
def test_a_model_that_quantises_badly_publishes_nothing(name, tiny_data, tmp_path):
    with pytest.raises(LosesTooMuch, match=r"(?s)loses 66\.67 points.*33\.3% agreement.*drop=67"):
        quantize(tiny_data, tmp_path, ("saved_model", name), ballast=1000)
    assert [path.name for path in tmp_path.iterdir()] == [".export.lock"]


def test_a_loss_can_be_accepted(tiny_data, tmp_path):
    export = quantize(tiny_data, tmp_path, "onnx", ballast=1000, max_accuracy_drop=67)
    assert export.check.trial.int8.score == pytest.approx(1 / 3)


def quantizing_to(change, predictor, data):
    """Scores a stand-in for a file, whose int8 form gives the logits after `change`."""

    def stand_in(change):
        return SimpleNamespace(
            forward=lambda images: predictor.outputs(change(predictor.forward(images)["logits"])),
            quantized=lambda *_: stand_in(change),
            run=lambda pixels: None,
            **{"content": b"", "settings": SETTINGS, "runtime": "a stand-in"},
        )

    return Quantizer(predictor, data, "validation", 1.0).quantize(stand_in(change), predictor)[1]


def test_the_change_has_an_interval_by_group(tiny_photos, tmp_path):
    """Fifteen photos of three objects say less than fifteen of fifteen."""
    rows = [
        f"{x},{x.parent.name},{x.parts[-3]},{x.parent}" for x in sorted(tiny_photos.glob("[tv][ra]*/*/*"))
    ]
    (tmp_path / "labels.csv").write_text("\n".join(["filename,label,split,object", *rows]))
    changes = []
    for column in ("object", "filename"):
        table = tmp_path / "labels.csv"
        data = kerastrain.convert(table, tmp_path / column, label_column="label", group_column=column)
        changes.append(quantizing_to(lambda x: x, strongest_colour(data.manifest.classes), data).change)
    few, many = changes
    assert [(x.value, x.num_examples, x.num_groups) for x in changes] == [(0, 15, 3), (0, 15, 15)]
    assert few.interval[0] < many.interval[0] < 0


def test_tags_that_cross_their_thresholds_are_a_loss_though_their_order_holds(tiny_photos, tmp_path):
    photos = sorted(tiny_photos.glob("[tv][ra]*/*/*"))
    rows = [f"{x},{x.parent.name},{x.parts[-3]}" for x in photos]
    (tmp_path / "labels.csv").write_text("\n".join(["filename,tags,split", *rows]))
    data = kerastrain.convert(tmp_path / "labels.csv", tmp_path / "shards", task="multi_label")
    predictor = strongest_colour(data.manifest.classes)
    logits = predictor.keras_model(np.array([[[[0.67, 0.24, 0.24]] * 16] * 16], np.float32))
    shifts = [-float(np.max(logits) + np.min(logits)) / 2] * 3
    task = read_task(predictor.classes, {"name": "multi_label", "slopes": [1] * 3, "shifts": shifts})
    with pytest.raises(LosesTooMuch, match=r"(?s)loses 100\.00 points.*int8: .*precision 1"):
        quantizing_to(lambda x: x - 9, dataclasses.replace(predictor, task=task), data)


def test_the_test_split_is_the_last_resort(tiny_data):
    assert held_out_split(tiny_data, ("train",)) == "validation"
    assert held_out_split(tiny_data, ("train", "validation")) == "test"


def test_training_without_held_out_images_is_refused_before_it_starts(tiny_photos, tmp_path):
    flags = {"model": "lenet5", "val_fraction": 0, "export_format": "onnx", "quantize": "int8"}
    with pytest.raises(InputError, match="this run has none"):
        kerastrain.train(tiny_photos / "train", tmp_path, **flags)
    assert not list(tmp_path.glob("checkpoints/*"))


@pytest.mark.thorough
def test_eval_and_predict_run_the_published_files(tiny_run, tiny_photos, tmp_path):
    flags = {"export_format": "onnx,litert", "quantize": "int8", "max_accuracy_drop": 100}
    for name, file in kerastrain.export(tiny_run, export_dir=tmp_path, **flags).files.items():
        scores = kerastrain.evaluate(
            export_dir=file.path, split="validation", output=tmp_path / f"{name}-eval"
        )
        assert scores.score == file.check.trial.int8.score
        output = tmp_path / f"{name}.csv"
        kerastrain.predict(tiny_photos / "validation", export_dir=file.path.parent, output=output)
        rows = list(csv.DictReader(output.read_text("utf-8-sig").splitlines()))
        assert np.mean([f"/{row['class_name']}/" in row["filename"] for row in rows]) == scores.accuracy


@pytest.mark.thorough
def test_a_depthwise_network_keeps_float_activations(tiny_data, tmp_path):
    steps = [keras.layers.Conv2D(128, 3), keras.layers.DepthwiseConv2D(3), keras.layers.Conv2D(64, 1)]
    steps += [keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(3)]
    network = keras.Sequential([keras.Input(SETTINGS.shape), *steps])
    predictor = predictor_of(network, SETTINGS, tiny_data.manifest.classes)
    config = ServingConfig(export_format="onnx", quantize="int8", max_accuracy_drop=100)
    file = publish(predictor, config, tmp_path, held_out=(tiny_data, "validation")).files["onnx"]
    graph = onnx.load(file.path).graph
    assert sum(x.data_type == onnx.TensorProto.INT8 for x in graph.initializer) == 3
    assert not any("Quantize" in node.op_type for node in graph.node)
    pixels = np.random.default_rng(0).integers(0, 256, (2, *SETTINGS.shape), np.uint8)
    expected = predictor.embed(pixels)
    assert np.abs(kerastrain.load(file.path).embed(pixels) - expected).max() < 0.03 * np.abs(expected).max()


@pytest.mark.thorough
@pytest.mark.parametrize(("task", "metric"), [("multi_label", "precision"), ("regression", "R2")])
def test_other_tasks_are_exported_and_judged_by_their_own_score(task, metric, tmp_path):
    table = painted.paint(tmp_path / "data") / painted.TABLES[task]
    flags = {"model": "fastnet", "widths": (16, 32), "epochs": 6, "batch_size": 8, "eval_split": "validation"}
    run = kerastrain.train(table, tmp_path / "run", task=task, export_format="onnx,litert", **flags)
    images = sorted(table.parent.glob("images/1?.png"))
    expected = kerastrain.load(run.run_dir).predict(images)
    for file in run.export.files.values():
        answers = kerastrain.load(file.path).predict(images)
        assert answers.keys() == expected.keys()
        for key, values in expected.items():
            np.testing.assert_allclose(answers[key], values, 1e-4, 0.02 if key == "familiarity" else 1e-5)
    export = kerastrain.export(
        run.run_dir, export_format="onnx,litert", quantize="int8", max_accuracy_drop=20
    )
    for file in export.files.values():
        trial = file.check.trial
        assert trial.float32.score == pytest.approx(run.scores.score) and metric in trial.int8.headline
        assert trial.int8.agreement > 0.5 and trial.int8.size < trial.float32.size
        assert kerastrain.evaluate(export_dir=file.path, split="validation").score == trial.int8.score
