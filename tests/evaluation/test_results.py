import csv
import dataclasses
import errno
import json

import numpy as np
import pytest

from kerastrain.errors import InputError, KerastrainError
from kerastrain.evaluation import results
from kerastrain.evaluation.expected import Expected
from kerastrain.tasks import Classes, Numbers, task_for
from tests.evaluation.made_up import AWKWARD_NAMES, answers


def write(folder, seed=0):
    log_probabilities, labels = answers(5, 80, seed)
    outputs = {"log_probabilities": log_probabilities, "class_id": log_probabilities.argmax(1)}
    names = [f"image {index}.jpg" for index in range(80)]
    outcomes = task_for(Classes(AWKWARD_NAMES)).decision.collect([(outputs, labels, names)])
    results.write_results(
        results.Evaluation(scores=outcomes.scores("test"), output=folder), outcomes, f"{seed}"
    )
    return np.exp(log_probabilities), labels


def test_files_hold_the_documented_values(tmp_path):
    probabilities, labels = write(tmp_path)
    correct = probabilities.argmax(axis=1) == labels
    scores = json.loads((tmp_path / "eval.json").read_bytes())
    assert (scores["split"], scores["num_examples"], scores["accuracy"]) == ("test", 80, correct.mean())
    assert tuple(row["name"] for row in scores["per_class"]) == AWKWARD_NAMES
    assert np.sum(scores["confusion_matrix"], axis=1).tolist() == np.bincount(labels).tolist()

    with (tmp_path / "predictions.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [float(row["confidence"]) for row in rows] == pytest.approx(probabilities.max(axis=1))
    assert [float(row["label_probability"]) for row in rows] == pytest.approx(
        probabilities[range(80), labels]
    )
    assert "'=HYPERLINK(A1)" in {row["label"] for row in rows}
    expected = [(f"image {i}.jpg", AWKWARD_NAMES[labels[i]], correct[i], i) for i in range(80)]
    assert list(results.read_answers(tmp_path, "correct")) == expected


def test_stored_scores_have_the_attributes_of_fresh_ones(tmp_path):
    probabilities, labels = write(tmp_path)
    stored = results.read_evaluation(tmp_path)
    assert stored.accuracy == (probabilities.argmax(1) == labels).mean()
    assert stored.per_class[0].recall == (probabilities.argmax(1) == 0)[labels == 0].mean()
    assert not hasattr(stored, "r2")


def test_an_interval_with_no_lower_end_is_valid_json(tmp_path):
    truth = np.arange(9.0)[:, None]
    outcomes = task_for(Numbers(("weight",))).decision.collect([({"value": truth + 1}, truth, ["a"] * 9)])
    outcomes = dataclasses.replace(outcomes, groups=np.zeros(9, int))
    scores = outcomes.scores("test")
    evaluation = results.Evaluation(scores=scores, expected=Expected.of(outcomes, scores), output=tmp_path)
    results.write_results(evaluation, outcomes, "")
    assert "Infinity" not in (tmp_path / "eval.json").read_text()
    assert results.read_evaluation(tmp_path).expected == Expected(0.85, (None, 1.0), 1, "test", 9)


def test_a_huge_matrix_is_left_out(tmp_path, monkeypatch):
    monkeypatch.setattr("kerastrain.tasks.single_label.scores.MAX_MATRIX_CLASSES", 4)
    write(tmp_path)
    assert results.read_evaluation(tmp_path).confusion_matrix is None


def test_a_full_disk_leaves_the_earlier_results_whole(tmp_path, monkeypatch):
    write(tmp_path)
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(results, "csv_rows", full)
    with pytest.raises(KerastrainError, match="disk is full"):
        write(tmp_path, seed=1)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("text", "fix"), [("{", "Repeat"), ("[]", "Repeat"), ('{"format_version": 9}', "Upgrade")]
)
def test_unreadable_scores_say_what_to_do(tmp_path, text, fix):
    (tmp_path / "eval.json").write_text(text)
    with pytest.raises(InputError, match=f"eval.json.*{fix}"):
        results.read_evaluation(tmp_path)
