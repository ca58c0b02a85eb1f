"""Calibration, targets and familiarity, from a run's flags to what is served."""

import csv
import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from scipy import stats
from scipy.special import softmax
from sklearn import metrics

import kerastrain
from kerastrain.errors import InputError
from kerastrain.inference.embeddings import Embedder
from kerastrain.inference.predictor import Predictor
from kerastrain.main import main
from kerastrain.records.dataset import DataSet
from kerastrain.runs.folder import RunFolder

HEAD = {"model": "fastnet", "widths": (8, 16), "image_size": 16, "fit_head": True, "export": False}


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def column(rows, name):
    return np.array([float(row[name]) for row in rows])


def assert_served_as_evaluated(run, photos):
    rows = read_csv(run / "predictions.csv")
    files = [photos / row["filename"] for row in rows]
    version = str(kerastrain.load(run / "export").source)
    signature = tf.saved_model.load(version).signatures["serving_default"]
    served = signature(image_bytes=tf.constant([file.read_bytes() for file in files]))
    for answers in (
        {key: value.numpy() for key, value in served.items()},
        kerastrain.load(run).predict(files),
    ):
        assert answers["class_id"].tolist() == column(rows, "predicted_id").tolist()
        assert answers["accepted"].tolist() == column(rows, "accepted").tolist()
        assert answers["familiarity"] == pytest.approx(column(rows, "familiarity"), abs=2e-3)
        own = answers["probabilities"][np.arange(len(rows)), answers["class_id"]]
        assert own == pytest.approx(column(rows, "confidence"), abs=1e-4)


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    """Noisy grey pictures, of which the rarer `dent` ones are a little redder: the classes overlap."""
    folder, random = tmp_path_factory.mktemp("parts"), np.random.default_rng(0)
    for split, count in (("train", 240), ("validation", 60), ("test", 150)):
        for index in range(count):
            dent = index % 3 == 0
            colour = random.normal([120 + 22 * dent, 120, 120], 10)
            pixels = random.normal(colour, 12, (16, 16, 3)).clip(0, 255).astype(np.uint8)
            path = folder / split / ("dent" if dent else "ok") / f"{index}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(path)
    return folder


@pytest.fixture(scope="module")
def head_run(parts, tmp_path_factory):
    """A fitted head, with the number of images that went through any backbone."""
    passed, compute, forward = [], Embedder._compute, Predictor.compute
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Embedder, "_compute", lambda *given: passed.append(len(given[2])) or compute(*given))
        patch.setattr(Predictor, "compute", lambda *given: passed.append(len(given[1])) or forward(*given))
        flags = {"positive_class": "dent", "target_recall": 0.9, "precision": "mixed_bfloat16"}
        run = kerastrain.train(parts, tmp_path_factory.mktemp("runs") / "head", epochs=0, **HEAD, **flags)
    return run, sum(passed)


def test_a_run_is_calibrated_on_its_validation_images_and_served_so(tiny_run, tiny_data, tiny_photos):
    loaded = kerastrain.load(tiny_run)
    assert loaded.provenance.decisions.fitted_on.splits == ("validation",)
    raw, files = Predictor.of_run(RunFolder(tiny_run)), sorted((tiny_photos / "test").rglob("*.jpg"))
    logits = np.stack([row["logits"] for row in raw.each(files)])
    assert abs(loaded.task.decision.temperature - 1) > 0.1
    expected = softmax(logits / loaded.task.decision.temperature, 1)
    assert loaded.predict(files)["probabilities"] == pytest.approx(expected, abs=1e-5)
    assert_served_as_evaluated(tiny_run, tiny_photos)


def test_a_fitted_head_sees_each_image_once_and_is_scored_in_float32(head_run, tmp_path):
    run, passed = head_run
    assert passed == 240 + 150
    plain = kerastrain.evaluate(run.run_dir, output=tmp_path)
    assert (run.scores.accuracy, run.scores.decisions.rates) == (
        plain.accuracy,
        plain.decisions.rates,
    )
    assert run.scores.loss == pytest.approx(plain.loss, abs=1e-5)
    assert plain.cross_validation == run.scores.cross_validation


def test_a_target_is_reported_on_other_images(head_run):
    run, _ = head_run
    rows, stored = (
        read_csv(run.run_dir / "predictions.csv"),
        json.loads((run.run_dir / "eval.json").read_text()),
    )
    labels, answers = (np.array([row[name] == "dent" for row in rows]) for name in ("label", "predicted"))
    target = stored["decisions"]["target"]
    assert (target["count"], target["value"]) == (50, pytest.approx(metrics.recall_score(labels, answers)))
    assert target["interval"][0] < target["value"] and target["value"] >= 0.9
    assert (column(rows, "confidence")[answers] < 0.5).any()  # so the threshold is in use
    assert stored["decisions"]["verdict"].startswith(f"Caught {target['hits']} of 50 'dent' images")
    assert (stored["expected"]["basis"], stored["expected"]["score"]) == ("test", stored["accuracy"])


def test_cross_validation_and_new_flags_need_no_training(head_run, tmp_path, capsys):
    folder = RunFolder(shutil.copytree(head_run[0].run_dir, tmp_path / "run"))
    assert main(["train", f"--run_dir={folder.path}", "--positive_class=", "--target_precision=0.9"]) == 0
    stored, held = json.loads((folder.path / "eval.json").read_text()), folder.read_held_out()
    labels = DataSet.open(folder.read_record().data.path).catalog(*held.splits).labels
    found, answers = stored["cross_validation"], held.logits.argmax(1)
    assert found["accuracy"] == found["score"] == pytest.approx(metrics.accuracy_score(labels, answers))
    assert found["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(labels, answers))
    plain = stats.binomtest(int((labels == answers).sum()), len(labels)).proportion_ci(method="wilson")
    assert np.ptp(found["interval"]) == pytest.approx(2**0.5 * np.ptp(plain))
    assert "ross-validation" not in capsys.readouterr().out  # The test split is the one score to quote.
    rows = read_csv(folder.path / "predictions.csv")
    accepted, right = column(rows, "accepted") == 1, column(rows, "correct")
    assert stored["decisions"]["target"]["value"] == pytest.approx(right[accepted].mean())
    assert right[accepted].mean() > right.mean() and 0.2 < accepted.mean() < 0.9


def test_predict_says_what_is_unfamiliar(head_run, parts, tmp_path, capsys):
    stripes = np.zeros((16, 16, 3), np.uint8)
    stripes[::2, :, 1] = 255
    Image.fromarray(stripes).save(tmp_path / "stripes.png")
    (tmp_path / "empty.png").touch()
    inputs, output = [tmp_path / "stripes.png", tmp_path / "empty.png", parts / "test"], tmp_path / "a.csv"
    assert main(["predict", f"--run_dir={head_run[0].run_dir}", f"--output={output}", *map(str, inputs)]) == 0
    strange, unread, *usual = read_csv(output)
    refused = 1 + sum(row["accepted"] == "0" for row in usual)
    assert f"1 of them with an error, {refused} of them not accepted" in capsys.readouterr().out
    assert (strange["familiarity"], strange["accepted"], strange["error"]) == ("0", "0", "")
    assert strange["class_name"] and (unread["familiarity"], unread["accepted"]) == ("", "")
    assert 0.88 < column(usual, "accepted").mean() < 1
    assert column(usual, "familiarity").mean() == pytest.approx(0.5, abs=0.1)
    assert sum(row["class_name"] == "dent" and float(row["probability"]) < 0.5 for row in usual)


def test_repeating_a_finished_gate_gives_its_verdict_first(head_run, capsys):
    assert main(["train", f"--run_dir={head_run[0].run_dir}"]) == 0
    assert capsys.readouterr().out.strip().startswith(head_run[0].scores.report.verdict.text)


def test_validation_images_that_copy_training_images_set_nothing(parts, tmp_path):
    photos = shutil.copytree(parts, tmp_path / "photos", ignore=shutil.ignore_patterns("test"))
    shutil.copytree(parts / "train" / "dent", photos / "validation" / "dent" / "copies")
    run = kerastrain.train(photos, tmp_path / "run", steps=1, **HEAD | {"fit_head": False}).scores
    summary = run.model.decisions
    assert (run.num_examples, run.seen_in_training, run.expected.num_examples) == (140, 80, 60)
    assert summary.fitted_on.num_examples == summary.familiarity.ordinary_images == 60


def test_a_small_validation_split_yields_to_cross_validation(head_run, tmp_path, capsys):
    flags = [f"--run_dir={head_run[0].run_dir}", "--split=validation", f"--output={tmp_path}"]
    assert main(["eval", *flags]) == 0
    stored, shown = json.loads((tmp_path / "eval.json").read_text()), capsys.readouterr().out
    expected, folded = stored["expected"], stored["cross_validation"]
    assert (expected["basis"], expected["interval"]) == ("cross_validation", folded["interval"])
    assert stored["decisions"]["target"]["cross_fitted"] and shown.startswith("Caught ")
    in_use = next(line for line in shown.splitlines() if "(in use)" in line)
    assert "{hits} of {count} ".format(**stored["decisions"]["target"]) in in_use  # as in the verdict
    assert f"Expected accuracy {folded['score']:.1%}" in shown


def test_the_false_alarm_rate_sets_the_share_that_is_refused(head_run, tmp_path):
    folder = shutil.copytree(head_run[0].run_dir, tmp_path / "run")
    unfamiliar = kerastrain.train(run_dir=folder, false_alarm_rate=0.4).scores.decisions.unfamiliar
    assert unfamiliar.share == pytest.approx(0.4, abs=0.12) and not unfamiliar.drift


def test_predict_tells_a_drift_from_the_usual_few_alarms(head_run, parts, tmp_path, capsys):
    for file in sorted((parts / "test" / "ok").iterdir())[:20]:
        Image.fromarray(np.array(Image.open(file)) // np.uint8([2, 1, 1])).save(tmp_path / file.name)
    for folders, drifts in (([parts / "test"], False), ([parts / "test", tmp_path], True)):
        assert main(["predict", f"--run_dir={head_run[0].run_dir}", *map(str, folders)]) == 0
        assert ("more than chance explains" in capsys.readouterr().out) == drifts


def test_other_weights_get_their_own_calibration_while_the_data_is_there(tiny_run, tmp_path, caplog):
    folder = RunFolder(shutil.copytree(tiny_run, tmp_path / "run"))
    best, earlier = kerastrain.load(folder.path), str(folder.checkpoints.steps()[0])
    assert kerastrain.load(folder.path, checkpoint=earlier).task.decision.temperature not in (
        1,
        best.task.decision.temperature,
    )
    record = json.loads(folder.record.read_text())
    record["data"]["path"] = record["settings"]["data"] = str(tmp_path / "gone")
    folder.record.write_text(json.dumps(record))
    assert kerastrain.load(folder.path).task == best.task
    shutil.rmtree(folder.decisions)
    assert (
        kerastrain.load(folder.path).task.decision.temperature == 1 and "is not calibrated yet" in caplog.text
    )
    for gate in ({"target_precision": 0.9}, {"threshold": 0.8}, {"good_class": best.classes[0]}):
        folder.record.write_text(json.dumps(record | {"settings": record["settings"] | gate}))
        with pytest.raises(InputError, match="Its threshold cannot be set"):
            kerastrain.load(folder.path)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"best_metric": "auc"}, "Use auto, balanced_accuracy"),
        ({"positive_class": "Red"}, "Did you mean red"),
        ({"target_precision": 0.9, "val_fraction": 0}, "--target_precision needs a validation split"),
    ],
)
def test_a_wrong_request_is_refused_before_training(tiny_photos, tmp_path, flags, message):
    with pytest.raises(InputError, match=message):
        kerastrain.train(tiny_photos / "train", tmp_path / "run", model="fastnet", epochs=1, **flags)
    assert not RunFolder(tmp_path / "run").has_begun()


@pytest.mark.thorough
def test_a_fitted_head_stands_when_fine_tuning_spoils_it_and_its_threshold_is_served(parts, tmp_path):
    flags = HEAD | {"export": True, "positive_class": "dent", "target_recall": 0.9}
    run = kerastrain.train(parts, tmp_path / "run", steps=2, learning_rate=5, optimizer="adamw", **flags)
    assert (run.step, run.export.provenance.step) == (2, 0)
    assert run.scores.cross_validation.num_examples == 240
    assert_served_as_evaluated(run.run_dir, parts)


@pytest.mark.thorough
def test_images_that_chose_a_threshold_do_not_vouch_for_it(parts, tmp_path):
    flags = HEAD | {"fit_head": False, "positive_class": "dent", "target_recall": 0.7}
    run = kerastrain.train(parts, tmp_path / "run", epochs=2, eval_split="validation", **flags)
    assert run.scores.decisions.cross_fitted and run.scores.cross_validation is None
    shutil.copytree(parts / "validation", tmp_path / "mixed")
    shutil.copytree(parts / "test" / "dent", tmp_path / "mixed" / "dent" / "new")
    achieved = kerastrain.evaluate(run.run_dir, data=tmp_path / "mixed").decisions
    assert (achieved.rates["target"].count, achieved.cross_fitted) == (50, False)
