"""A quantised file is compared with float32 before it is published."""

import csv
import dataclasses
import shutil
from types import SimpleNamespace

import keras
import numpy as np
import onnx
import pytest

import kerastrain
from kerastrain.cli.export import show
from kerastrain.config.pipeline import Preprocessing
from kerastrain.config.serving import ServingConfig
from kerastrain.serving.quantization import LosesTooMuch, Quantizer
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


def quantize(predictor, data, base, formats, precision="int8", **flags):
    config = ServingConfig(export_format=formats, quantize=precision, **flags)
    return publish(predictor, config, base, quantizer=Quantizer(predictor, config, data))


@pytest.mark.parametrize(("precision", "ballast", "share"), [("int8", 0, 0.3), ("float16", 1000, 0.52)])
def test_a_model_that_quantises_well(precision, ballast, share, tiny_data, tiny_photos, tmp_path, capsys):
    """Sixteen bits also hold the model that eight would ruin."""
    predictor = strongest_colour(tiny_data.manifest.classes, ballast)
    export = quantize(predictor, tiny_data, tmp_path, "onnx,litert", precision)
    show(export)
    printed = capsys.readouterr().out
    for file in export.files.values():
        trial = file.check.trial
        exact, small = trial.float32, trial.quantized
        assert file.path.stat().st_size == small.size < share * exact.size
        assert (exact.score, small.score, trial.agreement, trial.loss) == (1, 1, 1, 0)
        assert exact.describe() in printed and small.describe() in printed
        names = kerastrain.load(file.path).predict(sorted(tiny_photos.glob("test/*/0.jpg")))["class_name"]
        assert names.tolist() == ["blue", "green", "red"]
    assert "15 validation images" in printed and "100.0% of 63 images" in printed
    assert {node.domain for node in onnx.load(export.files["onnx"].path).graph.node} == {""}


@pytest.mark.parametrize("name", ["onnx", "litert"])
def test_a_model_that_quantises_badly_publishes_nothing(name, tiny_data, tmp_path):
    predictor = strongest_colour(tiny_data.manifest.classes, ballast=1000)
    with pytest.raises(LosesTooMuch, match=r"(?s)loses 66\.67 points.*33\.3% of 63.*=float16.*drop=67"):
        quantize(predictor, tiny_data, tmp_path, ("saved_model", name))
    assert [path.name for path in tmp_path.iterdir()] == [".export.lock"]


def quantizing_to(change, predictor, data, trained_on=("train",), **flags):
    """Judges a stand-in for a file, whose int8 form gives the logits after `change`."""
    stand_in = SimpleNamespace(
        forward=lambda images: predictor.outputs(change(predictor.forward(images)["logits"].numpy())),
        quantized=lambda *_: stand_in,
        seconds_for_one=lambda: 0.0,
        **{"content": b"", "runtime": "a stand-in"},
    )
    config = ServingConfig(export_format="onnx", quantize="int8", **flags)
    return Quantizer(predictor, config, data, None, trained_on).quantize(stand_in, predictor)[1]


def first_is_wrong(batch_size):
    """Turns the first answer of the batch of that size to the next class."""
    return lambda x: np.concatenate([np.roll(x[:1], len(x) == batch_size, 1), x[1:]])


def test_one_near_tie_among_few_held_out_images_refuses_nothing(tiny_data):
    unsure = read_task(tiny_data.manifest.classes, {"temperature": 20})
    predictor = dataclasses.replace(strongest_colour(tiny_data.manifest.classes), task=unsure)
    trial = quantizing_to(first_is_wrong(15), predictor, tiny_data)
    assert (trial.quantized.score, trial.agreement) == pytest.approx((14 / 15, 62 / 63))
    assert 0 < trial.loss < 0.2


def test_a_score_on_images_that_the_heads_have_learnt_says_so(tiny_data):
    predictor, both = strongest_colour(tiny_data.manifest.classes), ("train", "validation")
    assert "not a score to quote" in quantizing_to(np.copy, predictor, tiny_data, both).lines()[0]
    assert "not a score to quote" not in quantizing_to(np.copy, predictor, tiny_data).lines()[0]


def test_a_sure_answer_that_is_lost_counts_in_full_even_on_a_training_image(tiny_data):
    sure = read_task(tiny_data.manifest.classes, {"temperature": 0.05})
    predictor = dataclasses.replace(strongest_colour(tiny_data.manifest.classes), task=sure)
    with pytest.raises(LosesTooMuch, match=r"loses 1\.59 points"):  # one of 63
        quantizing_to(first_is_wrong(48), predictor, tiny_data)
    assert quantizing_to(first_is_wrong(48), predictor, tiny_data, max_accuracy_drop=2).quantized.score == 1


def test_tags_that_cross_their_thresholds_are_a_loss_though_their_order_holds(tiny_photos, tmp_path):
    photos = sorted(tiny_photos.glob("[tv][ra]*/*/*"))
    rows = [f"{x},{x.parent.name},{x.parts[-3]}" for x in photos]
    (tmp_path / "labels.csv").write_text("\n".join(["filename,tags,split", *rows]))
    data = kerastrain.convert(tmp_path / "labels.csv", tmp_path / "shards", task="multi_label")
    predictor = strongest_colour(data.manifest.classes)
    logits = predictor.keras_model(np.array([[[[0.67, 0.24, 0.24]] * 16] * 16], np.float32))
    shifts = [-float(np.max(logits) + np.min(logits)) / 2] * 3
    task = read_task(predictor.classes, {"name": "multi_label", "slopes": [1] * 3, "shifts": shifts})
    with pytest.raises(LosesTooMuch, match=r"(?s)int8: .*precision 1.* 0\.0% of 63 images"):
        quantizing_to(lambda x: x - 9, dataclasses.replace(predictor, task=task), data)


def test_a_refusal_in_train_still_gives_the_score_and_the_report(tiny_run, tmp_path, monkeypatch, caplog):
    def refuse(*_):
        raise LosesTooMuch("It loses.")

    monkeypatch.setattr(Quantizer, "quantize", refuse)
    run_dir = shutil.copytree(tiny_run, tmp_path / "run")
    with caplog.at_level("INFO"), pytest.raises(LosesTooMuch, match="The run is kept"):
        kerastrain.train(run_dir=run_dir, export_format="litert", quantize="int8")
    assert "Expected accuracy" in caplog.text and str(run_dir / "report.html") in caplog.text


@pytest.mark.thorough
def test_eval_and_predict_run_the_published_files(tiny_run, tiny_photos, tmp_path):
    flags = {"export_format": "onnx,litert", "quantize": "int8", "max_accuracy_drop": 100}
    for name, file in kerastrain.export(tiny_run, export_dir=tmp_path, **flags).files.items():
        scores = kerastrain.evaluate(
            export_dir=file.path, split="validation", output=tmp_path / f"{name}-eval"
        )
        assert scores.score == file.check.trial.quantized.score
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
    file = quantize(predictor, tiny_data, tmp_path, "onnx", max_accuracy_drop=100).files["onnx"]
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
        assert trial.float32.score == pytest.approx(run.scores.score) and metric in trial.quantized.headline
        assert trial.agreement > 0.5 and trial.quantized.size < trial.float32.size
        assert kerastrain.evaluate(export_dir=file.path, split="validation").score == trial.quantized.score
