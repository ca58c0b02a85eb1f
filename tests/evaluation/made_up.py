"""Results of models that never existed, for tests that need no network."""

import dataclasses

import numpy as np

from kerastrain.reports import pictures
from kerastrain.reports.page import Training, render
from kerastrain.runs.record import RunData, RunRecord
from kerastrain.tasks import Classes, task_for

AWKWARD_NAMES = (
    "<script>document.title='run'</script>",
    '"><img src=x onerror="document.title=\'run\'">',
    "=HYPERLINK(A1)",
    "[bold red]x[/] {{ 7*7 }} &amp;",
    "\x1b[2J café 猫",
)


def answers(num_classes, count, seed=0, skill=3.0):
    """Log probabilities and labels of a model that is often right."""
    random = np.random.default_rng(seed)
    labels = random.integers(num_classes, size=count)
    logits = random.normal(size=(count, num_classes)) * 1.5
    logits[np.arange(count), labels] += skill
    return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True)), labels


def outcomes_of(log_probabilities, labels, classes=None, batch_size=64):
    """The outcomes of a single-label model with nothing fitted."""
    task = task_for(Classes(tuple(classes or map(str, range(log_probabilities.shape[1])))))
    outputs = {"log_probabilities": log_probabilities, "class_id": log_probabilities.argmax(1)}
    names = [f"image {index}.jpg" for index in range(len(labels))]
    cuts = [slice(start, start + batch_size) for start in range(0, len(labels), batch_size)]
    return task.decision.collect(
        ({key: rows[cut] for key, rows in outputs.items()}, labels[cut], names[cut]) for cut in cuts
    )


def answered(task, logits, targets, groups=None):
    """The outcomes of any task for these logits."""
    outputs = {key: np.asarray(rows) for key, rows in task.decision.outputs(np.float32(logits)).items()}
    outcomes = task.decision.collect([(outputs, targets, [f"{n}.png" for n in range(len(targets))])])
    return dataclasses.replace(outcomes, groups=groups)


def report_of(task, outcomes):
    return task.report(outcomes, outcomes.scores("test"), outcomes.rates())


def drawn(report, text="run", metrics=(), settings=None):
    """The page of a report, with `text` wherever the run has users' text."""
    picture = pictures.of_pixels(np.full((8, 8, 3), 200, np.uint8))
    settings = settings or {"data": text, "mean": [0.5, 0.25]}
    record = RunRecord(settings=settings, data=RunData(text, "0", ("a", "b")), choices={"data": text})
    report = dataclasses.replace(report, lead=text, facts={"Data": text})
    training = Training(record, metrics, [(picture, text)], 5)
    return render(text, report, dict.fromkeys(report.mistakes, picture), training)
