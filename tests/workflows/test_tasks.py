"""Tags and numbers, from the table to the served answer."""

import csv
import json
import signal

import keras
import numpy as np
import pytest

import kerastrain
from kerastrain.errors import InputError
from kerastrain.main import main
from kerastrain.serving import loader
from tests.workflows.meddling import assert_identical, last_arrays, run_forked
from tests.workflows.meddling import rows as logged_rows
from tests.workflows.painted import TABLES, TAGS, paint
from tests.workflows.test_distributed import as_flags

TINY = {"model": "fastnet", "widths": "8", "block_depth": 1, "batch_size": 16}


@pytest.fixture(scope="module")
def painted(tmp_path_factory):
    return paint(tmp_path_factory.mktemp("painted"))


@pytest.fixture(scope="module", params=TABLES)
def table(request, painted):
    return painted / TABLES[request.param]


@pytest.fixture(scope="module")
def run(table, tmp_path_factory):
    return kerastrain.train(table, tmp_path_factory.mktemp("run"), epochs=20, **TINY)


def rows_of(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_a_network_from_scratch_learns_the_task_that_the_table_shows(run, table):
    stored = json.loads((run.run_dir / "eval.json").read_text())
    assert TABLES[stored["task"]] == table.name
    assert stored["r2" if stored["task"] == "regression" else "mean_average_precision"] > 0.85
    settings = json.loads((run.run_dir / "run.json").read_text())["settings"]
    assert (settings["flip"] == "none") == (stored["task"] == "regression")
    report = (run.run_dir / "report.html").read_text()
    assert f"{run.expected.score:.3f}" in report and TAGS[2] not in report
    assert str(run.run_dir.parent) not in report  # It holds the photos too.
    again = kerastrain.train(flagfile=run.run_dir / "run.flags", run_dir=run.run_dir)
    assert (again.expected, again.accuracy) == (run.expected, None)


def test_the_cpp_loader_serves_what_was_evaluated_and_predict_agrees(run, table, painted, tmp_path):
    rows, predictor = rows_of(run.run_dir / "predictions.csv"), kerastrain.load(run.run_dir)
    paths = [painted / row["filename"] for row in rows]
    files = np.array([path.read_bytes() for path in paths], object)
    (reply,) = loader.run_in_cpp(run.export_path, [loader.Query("serving_default", {"image_bytes": files})])
    kerastrain.predict(paths, export_dir=run.export_path, output=tmp_path / "answers.csv")
    answers = rows_of(tmp_path / "answers.csv")

    def numbers(rows, prefix):
        return [[float(row[f"{prefix}_{name}"]) for name in predictor.classes] for row in rows]

    main_output, *_ = served = predictor.task.decision.served
    prefixes = ("predicted", "value") if main_output == "value" else ("probability", "probability")
    for found in (*map(numbers, (rows, answers), prefixes), predictor.predict(paths)[main_output]):
        np.testing.assert_allclose(reply.outputs[main_output], found, 1e-4, 1e-6)
    if "selected" in served:
        selected = [set(np.compress(marks, TAGS)) for marks in reply.outputs["selected"]]
        assert selected == [set(row["predicted"].split("; ")) - {""} for row in rows]
        assert selected == [set(row["tags"].split("; ")) - {""} for row in answers]
    else:
        for end in ("low", "high"):
            np.testing.assert_allclose(reply.outputs[end], numbers(answers, end), 1e-4, 1e-4)
        assert (reply.outputs["low"] < reply.outputs["value"]).all()
        images, _ = next(iter(kerastrain.dataset(table, "test", batch_size=32)))
        np.testing.assert_allclose(predictor.keras_model(images), reply.outputs["value"], 1e-4, 1e-6)


def test_a_repeated_command_says_what_its_score_rests_on(run, capsys):
    assert main(["train", f"--flagfile={run.run_dir / 'run.flags'}", f"--run_dir={run.run_dir}"]) == 0
    printed = capsys.readouterr().out
    assert f"{run.expected.score:.3f} (95% interval" in printed
    assert f"from {run.scores.num_examples} test images" in printed


def test_new_data_is_matched_by_name_and_compared(run, table, painted, tmp_path, capsys):
    rows = [row for row in rows_of(table) if row.pop("split") == "test"]
    with (tmp_path / "new.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0])[::-1])
        writer.writeheader()
        writer.writerows(rows)
    new = {"data": tmp_path / "new.csv", "image_dir": painted, "output": tmp_path / "new"}
    assert kerastrain.evaluate(run.run_dir, **new).score == pytest.approx(run.scores.score, 1e-5)
    kerastrain.evaluate(run.run_dir, split="validation", output=tmp_path / "other")
    assert main(["compare", str(run.run_dir), str(run.run_dir), str(tmp_path / "other")]) == 0
    printed = capsys.readouterr().out
    assert "no significant difference (p = 1)" in printed and f"{run.expected.score:.3f}" in printed


def test_inspect_and_dataset_show_the_targets_as_the_user_gave_them(table, tmp_path, capsys):
    assert main(["inspect", f"--data={table}", f"--output={tmp_path}"]) == 0
    assert (
        "an image, at most 3" if table.name == "tags.csv" else "grams:      50"
    ) in capsys.readouterr().out
    rows = [list(row.values())[1:-1] for row in rows_of(table) if row["split"] == "train"]
    given = np.float32([[cell or "nan" for cell in row] for row in rows])
    found = np.concatenate([targets for _, targets in kerastrain.dataset(table, "train", batch_size=32)])
    np.testing.assert_array_equal(np.sort(found, 0), np.sort(given, 0))


def test_a_flag_that_does_not_apply_is_refused_by_name(run, table, painted, tmp_path):
    flags = {"smoothing_spread": "others"} if table.name == "tags.csv" else {"class_weights": "balanced"}
    for flag, value in (flags | {"positive_class": "red", "best_metric": "accuracy"}).items():
        with pytest.raises(InputError, match=f"--{flag}.* the task"):
            kerastrain.train(table, tmp_path, **TINY, **{flag: value})
    with pytest.raises(InputError, match="--top_k does not apply to the task"):
        kerastrain.predict(painted / "images/0.png", run_dir=run.run_dir, top_k=1)


@pytest.mark.thorough
def test_a_gate_starts_with_its_verdict_and_takes_a_new_threshold_with_no_training(painted, tmp_path, capsys):
    kinds = [
        (painted / row["file"], ("ok", "dent", "ok", "crack")[n % 4])
        for n, row in enumerate(rows_of(painted / "tags.csv"))
    ]
    (tmp_path / "parts.csv").write_text(
        "filename,label\n" + "".join(f"{path},{kind}\n" for path, kind in kinds)
    )
    flags = TINY | {
        "data": tmp_path / "parts.csv",
        "run_dir": tmp_path / "run",
        "epochs": 1,
        "test_fraction": 0.3,
    }
    rejected, aim = [], {"target_recall": 0.95}
    for _ in range(2):
        assert main(["train", *as_flags(flags | {"good_class": "ok"} | aim)]) == 0
        printed, rows = capsys.readouterr(), rows_of(tmp_path / "run/predictions.csv")
        defects, good = (
            [x["predicted"] != "ok" for x in rows if (x["label"] == "ok") == ok] for ok in (False, True)
        )
        verdict = (
            f"Caught {sum(defects)} of {len(defects)} defects; rejected {sum(good)} of {len(good)} good parts"
        )
        assert printed.out.lstrip().startswith(verdict)
        assert ("Epoch 1" in printed.err) == ("target_recall" in aim)
        report = (tmp_path / "run/report.html").read_text()
        assert verdict in report and str(tmp_path.parent) not in report
        served = kerastrain.load(tmp_path / "run/export").predict([path for path, _ in kinds])
        rejected.append(served["class_name"] != "ok")
        of_defect = 1 - served["probabilities"][:, 2]
        aim = {"threshold": float(np.median(of_defect))}
    assert rejected[0].sum() > rejected[1].sum() > 0
    np.testing.assert_array_equal(rejected[1], of_defect >= aim["threshold"])


@pytest.mark.thorough
def test_a_head_is_fitted_to_another_runs_features_and_then_fine_tuned(run, table, tmp_path):
    flags = {"pretrained": run.run_dir, "fit_head": True, "export": False}
    assert kerastrain.train(table, tmp_path / "head", epochs=0, folds=3, **flags).scores.score > 0.85
    tuned = kerastrain.train(table, tmp_path / "tuned", epochs=2, learning_rate=0.01, **flags)
    assert tuned.scores.score > 0.85


@pytest.mark.thorough
def test_a_keras_loss_and_metric_get_values_in_the_users_units(painted, tmp_path):
    objects = {"loss": keras.losses.Huber(100.0), "metrics": {"own": keras.metrics.mean_absolute_error}}
    flags = {"label_column": "grams", "epochs": 1, "export": False, "clip_norm": 1}
    kerastrain.train(painted / "values.csv", tmp_path, **TINY, **flags, **objects)
    last = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[-1])
    assert last["val_own"] == pytest.approx(last["val_mae"], 1e-5) and 10 < last["val_mae"] < 5000


@pytest.mark.thorough
def test_a_killed_run_in_mixed_precision_with_mixup_ends_bit_identical(table, tmp_path):
    values = TINY | {"data": table, "steps": 60, "precision": "mixed_float16", "mixup": 0.4, "dropout": 0.1}
    values |= {"checkpoint_every_steps": 7, "export": False, "eval_split": "none"}
    flags = as_flags(values | ({"class_weights": "balanced"} if table.name == "tags.csv" else {}))
    for name, kill in (("whole", None), ("cut", {"step": 17, "name": "SIGKILL"}), ("cut", None)):
        status, output = run_forked([*flags, f"--run_dir={tmp_path / name}"], tmp_path / "log", kill)
        assert status == (-signal.SIGKILL if kill else 0), output
    assert "Resuming" in output
    assert_identical(tmp_path / "whole", tmp_path / "cut")


@pytest.mark.thorough
def test_two_replicas_agree_with_one(table, tmp_path):
    values = {"data": table, "model": "lenet5", "image_size": 16, "batch_size": 8, "steps": 10, "mixup": 0.4}
    values |= {"optimizer": "sgd", "export": False, "eval_split": "none"}
    kerastrain.train(run_dir=tmp_path / "one", **values)
    flags = as_flags(values | {"run_dir": tmp_path / "two", "cpu_replicas": 2})
    status, output = run_forked(flags, tmp_path / "log")
    assert status == 0 and "2 x CPU" in output, output
    one, two = (last_arrays(tmp_path / name) for name in ("one", "two"))
    for name in (name for name in one if name.startswith("network/")):
        np.testing.assert_allclose(one[name], two[name], atol=1e-5, err_msg=name)
    one, two = (logged_rows(tmp_path / name)[-1] for name in ("one", "two"))
    validated = [name for name in one if name.startswith("val_")]
    assert len(validated) > 1
    assert [two[name] for name in validated] == pytest.approx([one[name] for name in validated], 1e-4)
