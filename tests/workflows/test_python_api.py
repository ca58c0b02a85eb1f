"""`load`, `dataset`, and objects as arguments of `train`."""

import csv
import json
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import kerastrain
from kerastrain import InputError
from tests.workflows.meddling import assert_identical, rows

BARE = {"export": False, "eval_split": "none", "batch_size": 8}


@pytest.fixture(scope="module")
def predictor(tiny_run):
    return kerastrain.load(tiny_run)


@pytest.fixture(scope="module")
def arrays():
    """Dark and bright grey images."""
    labels = np.arange(48) % 2
    images = np.random.default_rng(0).integers(0, 100, (48, 8, 8)) + 150 * labels[:, None, None]
    return images.astype(np.uint8), labels


def small_model():
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Conv2D(4, 3, activation="relu"), keras.layers.GlobalAveragePooling2D()]
    return keras.Sequential([keras.Input((8, 8, 1)), *layers, keras.layers.Dense(2)])


def test_every_form_of_an_image_gets_the_evaluated_answer(predictor, tiny_run, tiny_photos):
    row = next(csv.DictReader((tiny_run / "predictions.csv").read_text("utf-8-sig").splitlines()))
    path = tiny_photos / row["filename"]
    with Image.open(path) as image:
        pixels = np.asarray(image)
        answers = predictor.predict([path, str(path), path.read_bytes(), image, pixels, pixels / 255])
    assert answers["class_name"].tolist() == [row["predicted"]] * 6
    np.testing.assert_allclose(answers["probabilities"].max(1), float(row["confidence"]), atol=1e-4)
    assert predictor.predict(pixels)["probabilities"].shape == (1, 3)


def test_an_export_answers_and_embeds_as_its_run_does(predictor, tiny_run, tiny_photos):
    files = sorted(tiny_photos.glob("test/*/0.jpg"))
    export = kerastrain.load(tiny_run / "export")
    assert export.classes == predictor.classes == ("blue", "green", "red")
    ours, theirs = predictor.predict(files), export.predict(files)
    served = tf.saved_model.load(tiny_run / "export/1").signatures["serving_default"]
    assert ours.keys() == theirs.keys() == served.structured_outputs.keys()
    np.testing.assert_allclose(theirs["probabilities"], ours["probabilities"], atol=1e-5)
    np.testing.assert_allclose(export.embed(files), predictor.embed(files), atol=1e-4)
    with pytest.raises(InputError, match="Load the run"):
        _ = export.keras_model


def test_a_second_call_traces_nothing(predictor, monkeypatch):
    predictor.predict(np.zeros((9, 9, 3), np.uint8))
    monkeypatch.setattr(tf, "function", None)
    monkeypatch.setattr(type(predictor.model.backbone), "__call__", None)
    assert len(predictor.predict(np.zeros((2, 30, 20, 1), np.uint8))["class_id"]) == 2


@pytest.mark.parametrize(
    ("images", "message"),
    [
        ([], "No images"),
        ("nowhere.jpg", "nowhere.jpg"),
        (np.full((8, 8, 3), -2.0), "as if normalised"),
        (np.full((8, 8, 3), 1.2), "Clip them"),
        (np.zeros((3, 8, 8), np.uint8), "channels first"),
    ],
)
def test_what_is_no_image_is_named(predictor, images, message):
    with pytest.raises(InputError, match=message):
        predictor.predict(images)


def test_the_training_split_is_one_whole_epoch_in_a_new_order_each_time(tiny_data):
    batches = kerastrain.dataset(tiny_data, "train", batch_size=20, image_size=8)
    first, second = (list(batches.as_numpy_iterator()) for _ in range(2))
    assert batches.class_names == ["blue", "green", "red"]
    assert len(batches) == 3 and [len(labels) for _, labels in first] == [20, 20, 8]
    sums = [np.concatenate([x.sum((1, 2, 3)) for x, _ in epoch]).tolist() for epoch in (first, second)]
    assert sums[0] != sums[1] and sorted(sums[0]) == sorted(sums[1]) and len(set(sums[0])) == 48


def test_the_keras_model_takes_the_batches_of_dataset(predictor, tiny_data, tiny_run):
    ((images, labels),) = kerastrain.dataset(tiny_data.folder, "test", **predictor.preprocessing.values())
    accuracy = np.mean(np.argmax(predictor.keras_model(images), 1) == labels)
    assert accuracy == json.loads((tiny_run / "eval.json").read_text())["accuracy"]


def test_a_run_of_keras_objects_resumes_and_exports_with_none_of_them(arrays, tmp_path):
    def objects():
        return {
            "model": small_model(),
            "loss": keras.losses.CategoricalCrossentropy(label_smoothing=0.1),
            "optimizer": keras.optimizers.Adam(0.05),
            "metrics": [keras.metrics.SparseTopKCategoricalAccuracy(1, name="top1")],
        }

    kerastrain.train(arrays, tmp_path / "whole", epochs=3, **BARE, **objects())
    paused = kerastrain.train(arrays, tmp_path / "cut", epochs=3, max_minutes=1e-9, **BARE, **objects())
    assert paused.state == "paused"
    moved = shutil.move(tmp_path / "cut", tmp_path / "moved")
    run = kerastrain.train(run_dir=moved, export=True, eval_split="validation")
    assert_identical(tmp_path / "whole", moved)
    last = rows(moved)[-1]
    assert last["top1"] == pytest.approx(last["accuracy"]) and run.accuracy == 1
    assert rows(moved)[0]["learning_rate"] == pytest.approx(0.05)
    assert kerastrain.load(run.export_path).predict(arrays[0])["class_id"].tolist() == arrays[1].tolist()
    scores = kerastrain.evaluate(moved, data=(arrays[0][:10], 1 - arrays[1][:10]))
    assert (scores.num_examples, scores.accuracy) == (10, 0)
    with pytest.raises(InputError, match="began with other data"):
        kerastrain.train((arrays[0][:40], arrays[1][:40]), moved)


def test_what_a_run_cannot_store_is_asked_for_again(arrays, tmp_path):
    def model(shape, classes):
        layers = [keras.layers.Lambda(lambda x: 2 * x), keras.layers.Flatten(), keras.layers.Dense(classes)]
        return keras.Sequential([keras.Input(shape), *layers])

    def loss(labels, logits):
        return tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)

    kerastrain.train(arrays, tmp_path, steps=2, max_minutes=1e-9, model=model, loss=loss, **BARE)
    with pytest.raises(InputError, match=r"Pass loss= to kerastrain\.train again"):
        kerastrain.train(run_dir=tmp_path, model=model)
    assert kerastrain.train(run_dir=tmp_path, model=model, loss=loss).state == "finished"
    with pytest.raises(InputError, match="Pass model= to"):
        kerastrain.load(tmp_path)
    assert kerastrain.evaluate(tmp_path, model=model, split="train").accuracy > 0.9


def test_a_flag_that_an_object_would_override_is_refused(arrays, tmp_path):
    with pytest.raises(InputError, match="learning_rate has no effect on an object given as optimizer="):
        kerastrain.train(arrays, tmp_path, optimizer=keras.optimizers.SGD(), learning_rate=0.1)


def test_dataset_names_a_flag_that_shards_ignore(tiny_data, caplog):
    kerastrain.dataset(tiny_data, "train", val_fraction=0.3)
    assert "Ignoring --val_fraction=0.3" in caplog.text


def test_dataset_takes_arrays_and_converts_them_once(arrays, tmp_path, monkeypatch):
    monkeypatch.setenv("KERASTRAIN_CACHE", str(tmp_path))
    images, labels = arrays
    for _ in range(2):
        batches = kerastrain.dataset(
            {"train": arrays, "test": (images[:5], labels[:5])}, "test", mean=0, std=1, image_size=8
        )
    ((pixels, targets),) = batches
    given = zip(images[:5].tolist(), labels.tolist(), strict=False)
    found = zip(np.rint(pixels[..., 0] * 255).tolist(), targets.numpy().tolist(), strict=True)
    assert sorted(found) == sorted(given) and batches.class_names == ["0", "1"]
    assert len(kerastrain.cache().entries) == 2  # the arrays and their shards


def test_without_run_dir_each_call_gets_a_new_folder(arrays, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs/run-7").mkdir(parents=True)
    with pytest.raises(InputError, match="--data is required"):
        kerastrain.train()
    runs = [kerastrain.train(arrays, model=small_model(), steps=steps, **BARE) for steps in (1, 2)]
    assert [run.run_dir for run in runs] == [tmp_path / "runs/run-8", tmp_path / "runs/run-9"]
    assert [kerastrain.train(run_dir=run.run_dir).step for run in runs] == [1, 2]
