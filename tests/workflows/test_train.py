import csv
import errno
import json
import logging
import shutil
import signal

import keras
import numpy as np
import pytest
import tensorflow as tf

import kerastrain
from kerastrain import InputError, KerastrainError, storage
from kerastrain.main import main
from kerastrain.records.manifest import MANIFEST_NAME
from kerastrain.runs.checkpoints import CheckpointFolder
from kerastrain.runs.folder import RunFolder
from kerastrain.workflows import api
from kerastrain.workflows.train import advance as workflow
from tests.workflows.meddling import assert_identical, last_arrays, rows

QUICK = {"model": "lenet5", "image_size": 16, "batch_size": 8, "crop": "none", "flip": "none"}
BARE = {**QUICK, "export": False, "eval_split": "none"}


@pytest.fixture
def copy(tiny_run, tmp_path):
    return shutil.copytree(tiny_run, tmp_path / "copy")


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def test_a_run_learns_and_leaves_every_file(tiny_run):
    expected = (
        "run.flags run.json metrics.jsonl checkpoints tensorboard eval.json predictions.csv report.html"
    )
    assert {*expected.split(), "export"} <= {path.name for path in tiny_run.iterdir()}
    scores = json.loads((tiny_run / "eval.json").read_text())
    assert (scores["split"], scores["num_examples"]) == ("test", 15)
    epochs = [row for row in rows(tiny_run) if row["kind"] == "epoch"]
    assert [row["step"] for row in epochs] == [6, 12, 18] and epochs[-1]["loss"] < epochs[0]["loss"]

    (events,) = (tiny_run / "tensorboard").iterdir()
    records = map(tf.compat.v1.Event.FromString, tf.data.TFRecordDataset(str(events)).as_numpy_iterator())
    board = [
        value.simple_value for event in records for value in event.summary.value if value.tag == "train/loss"
    ]
    assert board == pytest.approx([row["loss"] for row in rows(tiny_run) if row["kind"] == "train"])


def test_run_flags_repeat_the_run(tiny_run, tmp_path):
    flags = [
        f"--flagfile={tiny_run / 'run.flags'}",
        f"--run_dir={tmp_path}",
        "--noexport",
        "--eval_split=none",
    ]
    assert main(flags) == 0
    assert_identical(tiny_run, tmp_path)


def test_a_finished_run_does_nothing(copy):
    before = files(copy)
    with pytest.raises(
        kerastrain.InputError, match=r"has finished, so changing --learning_rate .* no effect"
    ):
        kerastrain.train(run_dir=copy, learning_rate=0.5)
    run = kerastrain.train(run_dir=copy, log_every_steps=7)
    assert (run.state, run.step, run.export_path.name) == ("finished", 18, "1")
    stored = json.loads((copy / "eval.json").read_text())
    assert (run.accuracy, run.scores.num_examples) == (stored["accuracy"], 15)
    assert (run.expected.score, run.expected.basis) == (stored["expected"]["score"], "test")
    assert files(copy) == before


def test_history_has_every_epoch_of_a_run_that_was_lengthened(copy):
    history = kerastrain.train(run_dir=copy, epochs=5, validate_every_epochs=5, export=False).history
    assert (history["epoch"], history["step"]) == ([1, 2, 3, 4, 5], [6, 12, 18, 24, 30])
    assert history["loss"] == [row["loss"] for row in rows(copy) if row["kind"] == "epoch"]
    assert [value is None for value in history["val_accuracy"]] == [False, False, False, True, False]


def test_a_moved_run_gives_the_export_that_moved_with_it(copy):
    assert kerastrain.train(run_dir=copy).export_path == copy / "export" / "1"


@pytest.mark.parametrize(
    ("command", "flag", "others"),
    [
        ("train", "export_dir", {"data": "sample", "run_dir": "new"}),
        ("train", "export_dir", {"run_dir": "copy", "epochs": 9}),
        ("train", "run_dir", {"data": "sample"}),
        ("export", "export_dir", {"run_dir": "copy"}),
        ("evaluate", "output", {"run_dir": "copy"}),
        ("predict", "output", {"run_dir": "copy", "input": "copy"}),
        ("inspect", "output", {"data": "sample"}),
    ],
)
def test_an_output_that_cannot_be_written_is_refused_before_any_work(
    copy, monkeypatch, command, flag, others
):
    monkeypatch.chdir(copy.parent)
    monkeypatch.setattr(api, "load_tensorflow", None)
    (copy.parent / "afile").touch()
    with pytest.raises(InputError, match=f"--{flag}: afile is a file"):
        getattr(kerastrain, command)(**others, **{flag: "afile/models.csv"})


def test_sigmoid_focal_is_scored_through_its_sigmoids(tiny_data, tiny_photos, tmp_path):
    kerastrain.train(tiny_data.folder, tmp_path, **BARE, steps=2, loss="sigmoid_focal")
    model = kerastrain.load(tmp_path)
    images, _ = next(iter(kerastrain.dataset(tiny_data, "test", **model.preprocessing.values())))
    sigmoids = tf.sigmoid(model.keras_model(images)).numpy() ** (1 / model.task.decision.temperature)
    expected = sigmoids / sigmoids.sum(1, keepdims=True)
    np.testing.assert_allclose(model.compute(images)["probabilities"], expected, atol=1e-5)


def test_a_run_can_be_lengthened_but_not_cut_below_its_step(copy, caplog):
    caplog.set_level(logging.INFO)
    with pytest.raises(InputError, match="has done 18"):
        kerastrain.train(run_dir=copy, steps=10)
    # Half the batch, twice: the fix that running out of memory suggests.
    run = kerastrain.train(run_dir=copy, steps=20, batch_size=4, accumulation_steps=2, export=False)
    assert run.step == 20 and "20 steps, not 18" in caplog.text
    assert [row["step"] for row in rows(copy) if row["kind"] == "train"] == list(range(1, 21))


@pytest.mark.parametrize(
    "change", [{"model": "lenet"}, {"image_size": 20}, {"batch_size": 4}, {"ema_decay": 0.5}, {"seed": 1}]
)
def test_a_change_that_makes_resuming_wrong_is_named(copy, change):
    before = files(copy)
    with pytest.raises(InputError, match=f"changes --{next(iter(change))}"):
        kerastrain.train(run_dir=copy, epochs=9, **change)
    assert files(copy) == before


def test_other_images_or_classes_are_refused(copy, tiny_photos, tmp_path):
    photos = shutil.copytree(tiny_photos, tmp_path / "photos")
    (photos / "train/red/0.jpg").unlink()
    with pytest.raises(InputError, match="the images in --data"):
        kerastrain.train(photos, copy)
    for folder in photos.glob("*/red"):
        folder.rename(folder.with_name("rose"))
    with pytest.raises(InputError, match="new: rose"):
        kerastrain.train(photos, copy)


def test_a_second_trainer_and_a_folder_of_other_files_are_refused(copy, tmp_path):
    with RunFolder(copy).locked(), pytest.raises(InputError, match="another process"):
        kerastrain.train(run_dir=copy, epochs=9)
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(InputError, match="would overwrite"):
        kerastrain.train("sample", tmp_path)


def test_a_pause_a_signal_in_validation_and_a_damaged_checkpoint_change_nothing(tiny_data, tmp_path, caplog):
    class SignalInValidation(keras.callbacks.Callback):
        def on_test_begin(self, logs=None):
            if self.model.context.step == 12:
                signal.raise_signal(signal.SIGTERM)

    flags = {**BARE, "data": tiny_data.folder, "epochs": 3, "log_every_steps": 4}
    kerastrain.train(run_dir=tmp_path / "whole", **flags)
    flags["run_dir"] = tmp_path / "cut"
    paused = kerastrain.train(**flags | {"eval_split": "auto", "max_minutes": 1e-9})
    assert (paused.state, paused.step, paused.scores.num_examples) == ("paused", 1, 15)

    for _ in range(2):
        with pytest.raises(kerastrain.Interrupted, match="after saving step 12"):
            kerastrain.train(**flags, callbacks=[SignalInValidation()])
        if "damaged" not in caplog.text:
            CheckpointFolder(tmp_path / "cut/checkpoints").at(12).write_bytes(b"damaged")
    assert "step-00000012.safetensors is damaged" in caplog.text
    assert kerastrain.train(**flags).state == "finished"
    assert_identical(tmp_path / "whole", tmp_path / "cut")


def test_a_run_killed_after_training_does_only_the_rest(copy, monkeypatch):
    folder = RunFolder(copy)
    folder.note_progress(18, "trained")
    (copy / "eval.json").unlink()
    monkeypatch.setattr(workflow, "fit", None)
    run = kerastrain.train(run_dir=copy)
    assert run.export.reused and (copy / "eval.json").exists()
    assert folder.read_record().progress.state == "finished"


def test_a_full_disk_stops_the_run_and_keeps_the_last_checkpoint(copy, monkeypatch):
    def sync(path):
        if path.suffix == ".safetensors":
            raise OSError(errno.ENOSPC, "No space left on device")

    before = files(copy / "checkpoints")
    monkeypatch.setattr(storage.disk, "sync", sync)
    with pytest.raises(KerastrainError, match="disk is full"):
        kerastrain.train(run_dir=copy, epochs=4)
    assert files(copy / "checkpoints") == before


def test_out_of_memory_suggests_a_batch_and_accumulation(tiny_data, tmp_path):
    def allocate(logs):
        tf.random.uniform([2**45])

    with pytest.raises(KerastrainError, match="--batch_size=4 --accumulation_steps=2"):
        hook = keras.callbacks.LambdaCallback(on_train_begin=allocate)
        kerastrain.train(tiny_data.folder, tmp_path, **BARE, callbacks=[hook])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"precision": "mixed_float16", "loss_scale": 1e30}, "all overflowed.*--loss_scale=dynamic"),
        ({"optimizer": "sgd", "learning_rate": 1e20}, "The loss is nan"),
        ({"precision": "O2", "std": 1e-7, "check_numerics": True}, "Layer conv1 is the first"),
    ],
)
def test_a_run_that_cannot_learn_stops_with_a_message(tiny_data, tmp_path, flags, message):
    with pytest.raises(KerastrainError, match=message):
        kerastrain.train(tiny_data.folder, tmp_path, **BARE, steps=60, **flags)


def test_weights_that_are_not_finite_never_replace_a_checkpoint(tiny_data, tmp_path):
    class Spoil(keras.callbacks.Callback):
        every_steps = 1

        def on_train_batch_end(self, batch, logs=None):
            if self.model.context.step == 12:  # the second epoch's last, so no loss shows it
                weight = self.model.network.weights[0]
                weight.assign(weight * np.nan)

    with pytest.raises(KerastrainError, match="weights are no longer finite at step 12"):
        kerastrain.train(tiny_data.folder, tmp_path, **BARE, epochs=3, callbacks=[Spoil()])
    assert all(np.isfinite(array).all() for array in last_arrays(tmp_path).values())


def test_early_stopping_keeps_the_best_checkpoint(tiny_data, tmp_path):
    frozen = {"optimizer": "sgd", "learning_rate": 1e-30, "early_stopping_patience": 2}
    run = kerastrain.train(tiny_data.folder, tmp_path, **BARE | frozen | {"eval_split": "auto", "epochs": 9})
    assert (run.state, run.step, run.scores.model.step) == ("finished", 18, 6)


def test_shards_without_validation_say_how_to_get_one(tiny_photos, tmp_path, caplog):
    shards = kerastrain.convert(tiny_photos / "train", tmp_path / "shards", val_fraction=0).folder
    with pytest.raises(InputError, match=f"kerastrain convert --input={shards} .* --val_fraction=0.1"):
        kerastrain.train(shards, tmp_path / "run", **BARE, early_stopping_patience=2, val_fraction=0.2)
    assert "Ignoring --val_fraction=0.2" in caplog.text


def test_a_run_scales_numbers_by_its_own_measures_and_not_by_the_manifests(tiny_hub, tmp_path):
    levels = np.random.default_rng(0).uniform(20, 230, 80)
    images = np.broadcast_to(levels[:, None, None, None], (80, 66, 66, 3)).astype(np.uint8)
    np.savez(tmp_path / "set.npz", images=images, labels=levels)
    shards = kerastrain.convert(tmp_path / "set.npz", tmp_path / "shards", task="regression").folder
    manifest = json.loads((shards / MANIFEST_NAME).read_text())
    # The second release measured these with any mistyped value among them.
    manifest["task"] = {"name": "regression", "means": [1400.0], "deviations": [11000.0]}
    (shards / MANIFEST_NAME).write_text(json.dumps(manifest))
    kerastrain.train(shards, tmp_path / "run", effort="low", export=False, eval_split="none")
    (deviation,), (mean,) = RunFolder(tmp_path / "run").read_record().task.targets.scaling
    assert (mean, deviation) == pytest.approx((levels.mean(), levels.std()), rel=0.1)
    resumed = kerastrain.train(run_dir=tmp_path / "run", steps=1, learning_rate=1e-9)
    assert resumed.history["val_mae"][0] < 0.5 * levels.std()


def test_debugging_flags(tiny_data, tmp_path, capfd):
    flags = {**BARE, "data": tiny_data.folder, "steps": 3, "checkpoint_every_steps": 1, "keep_checkpoints": 2}
    with pytest.raises(InputError, match="Did you mean conv1"):
        kerastrain.train(run_dir=tmp_path, **flags, print_tensors="conv_1")
    kerastrain.train(run_dir=tmp_path, **flags, print_tensors="conv1", profile_steps=(2, 2))
    assert capfd.readouterr().err.count("conv1: [8 12 12 6]") == 3
    assert list(tmp_path.glob("tensorboard/plugins/profile/*/*.xplane.pb"))
    assert CheckpointFolder(tmp_path / "checkpoints").steps() == [2, 3]

    kerastrain.train(run_dir=tmp_path / "eager", **flags, eager=True)
    for name, values in last_arrays(tmp_path).items():
        np.testing.assert_allclose(last_arrays(tmp_path / "eager")[name], values, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "message"), [("nowhere:Thing", "cannot load"), ("builtins:object", "is not a")]
)
def test_a_bad_callback_is_explained(tiny_data, tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        kerastrain.train(tiny_data.folder, tmp_path, **BARE, callbacks=[name])


def test_the_export_of_a_mixed_run_answers_original_files_as_evaluation_did(tiny_photos, tmp_path):
    run = kerastrain.train(tiny_photos, tmp_path, **QUICK, precision="mixed_float16", steps=12, ema_decay=0.5)
    assert run.export.check.loader == "c++" and run.accuracy > 0.6
    evaluated = list(csv.DictReader((tmp_path / "predictions.csv").read_text("utf-8-sig").splitlines()))
    originals = [(tiny_photos / row["filename"]).read_bytes() for row in evaluated]
    served = tf.saved_model.load(run.export_path).signatures["serving_default"](tf.constant(originals))
    confidence = [float(row["confidence"]) for row in evaluated]
    np.testing.assert_allclose(served["probabilities"].numpy().max(1), confidence, atol=1e-4)
    assert [name.decode() for name in served["class_name"].numpy()] == [row["predicted"] for row in evaluated]
