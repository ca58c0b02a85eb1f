import csv
import errno
import json

import numpy as np
import pytest

from kerastrain.errors import InputError, KerastrainError
from kerastrain.evaluation import results
from kerastrain.tasks.single_label.scores import score
from tests.evaluation.made_up import AWKWARD_NAMES, answers, outcomes_of


def write(folder, seed=0):
    log_probabilities, labels = answers(5, 80, seed)
    outcomes = outcomes_of(log_probabilities, labels)
    results.write_results(folder, score(outcomes, AWKWARD_NAMES, "test"), outcomes, f"page {seed}")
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
    expected = [(f"image {i}.jpg", AWKWARD_NAMES[labels[i]], correct[i]) for i in range(80)]
    assert list(results.read_answers(tmp_path, "correct")) == expected


def test_a_huge_matrix_is_left_out(tmp_path, monkeypatch):
    monkeypatch.setattr("kerastrain.tasks.single_label.scores.MAX_MATRIX_CLASSES", 4)
    write(tmp_path)
    assert results.read_scores(tmp_path)["confusion_matrix"] is None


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
        results.read_scores(tmp_path)
