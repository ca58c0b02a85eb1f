import json

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import softmax
from sklearn import metrics

from kerastrain.config.decisions import DecisionConfig
from kerastrain.errors import InputError
from kerastrain.tasks import Classes, read_task, task_for
from kerastrain.training.heads.logistic import fit_head
from tests.evaluation.made_up import answered, report_of

TASK = task_for(Classes(("ok", "dent", "crack")))


def calibrated(count, seed=0):
    """Logits whose softmax is the chance of each label."""
    random = np.random.default_rng(seed)
    logits = random.normal([1.5, 0, 0], 3, (count, 3)).astype(np.float32)
    return logits, (logits + random.gumbel(size=logits.shape)).argmax(1)


def outputs(task, logits):
    return {key: value.numpy() for key, value in task.decision.outputs(tf.constant(logits)).items()}


def notes(task):
    return report_of(task, answered(task, *calibrated(30))).decisions


def unfitted(**flags):
    """The task with these settings, and no held-out image."""
    return TASK.fitted(np.zeros((0, 3)), np.zeros(0, int), DecisionConfig(**flags))


@pytest.mark.parametrize("factor", [0.2, 4])
def test_the_temperature_undoes_a_wrong_scale(factor):
    logits, labels = calibrated(5000)
    task = TASK.fitted(logits * factor, labels, DecisionConfig())
    assert task.decision.temperature == pytest.approx(factor, rel=0.06)
    assert outputs(task, logits * factor)["probabilities"] == pytest.approx(softmax(logits, 1), abs=0.02)
    assert TASK.fitted(logits * factor, labels, DecisionConfig(calibrate=False)) == TASK


def test_no_mistake_gives_laplaces_confidence_and_too_few_images_change_nothing():
    labels = np.arange(48) % 2
    logits, task = np.eye(2, dtype=np.float32)[labels] * 30, task_for(Classes(("a", "b")))
    fitted = task.fitted(logits, labels, DecisionConfig())
    assert outputs(fitted, logits)["probabilities"].max(1) == pytest.approx(49 / 50, abs=1e-5)
    assert task.fitted(logits[:9], labels[:9], DecisionConfig()) == task
    assert task.fitted(logits, 1 - labels, DecisionConfig()).decision.temperature == 20


@pytest.mark.parametrize("activation", ["softmax", "sigmoid"])
@pytest.mark.parametrize("rate", ["recall", "precision"])
def test_an_operating_point_is_stored_and_met_on_fresh_images(rate, activation):
    config = DecisionConfig(positive_class="dent", **{f"target_{rate}": 0.93})
    task = read_task(TASK.classes, {"activation": activation}).fitted(*calibrated(8000), config)
    assert read_task(TASK.classes, json.loads(json.dumps(task.to_json()))) == task
    assert not any(note.warning for note in notes(task))
    logits, labels = calibrated(50_000, seed=1)
    answers = outputs(task, logits)["class_id"]
    measure = getattr(metrics, f"{rate}_score")
    assert measure(labels == 1, logits.argmax(1) == 1) < 0.9
    assert 0.93 <= measure(labels == 1, answers == 1) < 0.99
    assert np.array_equal(answers[answers != 1], 2 * logits[answers != 1][:, ::2].argmax(1))


def test_a_precision_without_a_class_says_which_answers_are_sure():
    task = TASK.fitted(*calibrated(4000), DecisionConfig(target_precision=0.95))
    logits, labels = calibrated(50_000, seed=1)
    answers = outputs(task, logits)
    assert np.array_equal(answers["class_id"], logits.argmax(1))
    assert 0.95 <= (answers["class_id"] == labels)[answers["sure"]].mean() < 0.97


def test_a_gate_rejects_when_all_defects_together_reach_the_threshold():
    logits = np.log(np.float32([[0.4, 0.29, 0.31], [0.75, 0.15, 0.1], [0.85, 0.1, 0.05]]))
    assert outputs(unfitted(good_class="ok"), logits)["class_id"].tolist() == [2, 0, 0]
    strict = unfitted(good_class="ok", threshold=0.2)
    assert outputs(strict, logits)["class_id"].tolist() == [2, 1, 0]
    assert strict.decision.cuts == {"rejecting a part": pytest.approx(0.2)}
    assert read_task(TASK.classes, json.loads(json.dumps(strict.to_json()))) == strict
    assert outputs(unfitted(positive_class="dent", threshold=0.12), logits)["class_id"].tolist() == [1, 1, 0]
    assert outputs(unfitted(threshold=0.8), logits)["sure"].tolist() == [False, False, True]


def test_a_gates_recall_is_of_all_defects_and_is_met_on_fresh_images():
    task = TASK.fitted(*calibrated(8000), DecisionConfig(good_class="ok", target_recall=0.95))
    logits, labels = calibrated(50_000, seed=1)
    outcomes = answered(task, logits, labels)
    rates, rejected = outcomes.rates(), outcomes.predicted != 0
    assert 0.95 <= rates["target"].value == metrics.recall_score(labels != 0, rejected) < 0.97
    assert rates["rejected"].value == rejected[labels == 0].mean()


@pytest.mark.parametrize(
    ("caught", "defects", "shots", "ending", "warning"),
    [
        (38, 40, 1, "too few to confirm 95%.", True),
        (30, 40, 1, "that misses a recall of 95%.", True),
        (200, 200, 1, "that confirms a recall of 95%.", False),
        (200, 200, 20, "too few to confirm 95%.", True),
    ],
)
def test_the_verdict_counts_both_sides_and_judges_by_group(caught, defects, shots, ending, warning):
    point = {"threshold": 0.0, "rate": "recall", "target": 0.95}
    task = read_task(TASK.classes, {"good_class": "ok", "operating_point": point})
    labels = np.repeat([1, 0], [defects, 39])
    answers = np.repeat([2, 0, 1, 0], [caught, defects - caught, 23, 16])  # The wrong defect is still caught.
    report = report_of(task, answered(task, 5 * np.eye(3)[answers], labels, np.arange(len(labels)) // shots))
    assert (
        report.verdict.text == f"Caught {caught} of {defects} defects; rejected 23 of 39 good parts; {ending}"
    )
    assert report.verdict.warning == warning
    assert (report.galleries[0].title == "Not caught") == (caught < defects)


def test_each_row_of_the_gates_table_is_what_that_threshold_does():
    (logits, labels), task = calibrated(500), unfitted(good_class="ok", threshold=0.25)
    table = report_of(task, answered(task, logits, labels)).sections[0].parts[0]
    rows = list(map(table.cells, table.rows))
    assert len(rows) > 8 and "0.25 (in use)" in [row[0] for row in rows]
    for least, caught, rejected in rows:
        flagged = (
            outputs(unfitted(good_class="ok", threshold=float(least.split()[0])), logits)["class_id"] != 0
        )
        assert caught.startswith(f"{flagged[labels != 0].sum()} of {(labels != 0).sum()} ")
        assert rejected.startswith(f"{flagged[labels == 0].sum()} of {(labels == 0).sum()} ")


def test_a_target_that_cannot_be_promised_is_a_warning():
    logits, labels = calibrated(60)
    config = DecisionConfig(positive_class="crack", target_recall=0.99)
    note = notes(TASK.fitted(logits, labels, config))[-1]
    assert note.warning
    assert (
        f"at least 299 independent held-out 'crack' images, and there are {(labels == 2).sum()}" in note.text
    )
    task = TASK.fitted(logits, labels % 2, config)
    assert "there are 0. No threshold was set" in notes(task)[-1].text
    assert np.array_equal(outputs(task, logits)["class_id"], logits.argmax(1))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"positive_class": "Dent"}, "Did you mean dent"),
        ({"good_class": "good"}, "--good_class: .*The classes are: ok, dent"),
        ({"good_class": "ok", "positive_class": "dent"}, "Drop one"),
        ({"good_class": "ok", "threshold": 0.3, "target_recall": 0.9}, "both set the threshold"),
        ({"target_recall": 0.9}, "needs --positive_class"),
    ],
)
def test_a_wrong_request_is_refused(flags, message):
    with pytest.raises(InputError, match=message):
        TASK.decision.require(DecisionConfig(**flags))


def test_validation_tallies_equal_scikit_learns_and_pass_over_padding():
    logits, labels = calibrated(900)
    weights, found = np.float32(np.arange(900) < 800), {}
    for tally in (TASK.objective.tally("balanced_accuracy"), TASK.objective.tally("roc_auc")):
        parts = zip(*(np.split(values, 3) for values in (labels, logits, weights)), strict=True)
        found |= tally.read(tf.cast(sum(tally.count(*part) for part in parts), tf.float64))
    labels, probabilities = labels[:800], softmax(logits[:800].astype(float), 1)
    answers = probabilities.argmax(1)
    assert float(found["balanced_accuracy"]) == pytest.approx(
        metrics.balanced_accuracy_score(labels, answers)
    )
    assert float(found["macro_f1"]) == pytest.approx(metrics.f1_score(labels, answers, average="macro"))
    area = metrics.roc_auc_score(labels, probabilities, multi_class="ovr")
    assert float(found["roc_auc"]) == pytest.approx(area, abs=2e-4)
    assert 0.01 < found["margin"] < 0.02


def simulate_heads(seeds):
    """Fits a head and three targets as a run does. Gives each seed's rates on fresh images, and promises."""

    def draw(count, random):
        labels = random.choice(3, count, p=[0.6, 0.25, 0.15])
        return random.normal(2.2 * np.eye(3, 12)[labels]).astype(np.float32), labels

    configs = [
        DecisionConfig(positive_class="dent", target_recall=0.9),
        DecisionConfig(positive_class="dent", target_precision=0.9),
        DecisionConfig(target_precision=0.95),
    ]
    fresh, truth = draw(50_000, np.random.default_rng(10**6))
    rates, promised = [], []
    for seed in range(seeds):
        features, labels = draw(600, np.random.default_rng(seed))
        head, logits = fit_head(features, labels, TASK, np.arange(600) % 5), np.zeros((600, 3), np.float32)
        for rows, values in head.out_of_fold(features):
            logits[rows] = values
        tasks = [TASK.fitted(logits, labels, config) for config in configs]
        recall, precision, sure = (outputs(task, fresh @ head.kernel + head.bias) for task in tasks)
        rates.append(
            [
                (recall["class_id"][truth == 1] == 1).mean(),
                (truth[precision["class_id"] == 1] == 1).mean(),
                (sure["class_id"] == truth)[sure["sure"]].mean(),
            ]
        )
        promised.append([task.decision.operating_point.assured for task in tasks])
    return np.array(rates), np.array(promised)


@pytest.mark.slow
def test_targets_fitted_out_of_fold_hold_for_the_final_head_nine_times_in_ten():
    rates, promised = simulate_heads(200)
    assert promised.sum(0).min() >= 50
    assert (((rates >= [0.9, 0.9, 0.95]) & promised).sum(0) / promised.sum(0)).min() >= 0.9
