"""Results of models that never existed, for tests that need no network."""

import dataclasses

import numpy as np

from kerastrain.reports import pictures
from kerastrain.reports.page import Training, render
from kerastrain.runs.record import RunData, RunRecord
from kerastrain.tasks.results import Mistake
from kerastrain.tasks.single_label.scores import collect, score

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


def outcomes_of(log_probabilities, labels, batch_size=64):
    names = [f"image {index}.jpg" for index in range(len(labels))]
    cuts = [slice(start, start + batch_size) for start in range(0, len(labels), batch_size)]
    return collect((log_probabilities[cut], labels[cut], names[cut]) for cut in cuts)


def page(classes, count=400, filenames=("a.jpg", "b.jpg"), metrics=(), skill=3.0):
    """A report in which every kind of users' text is one of `classes` or `filenames`."""
    text = classes[0]
    scores = score(outcomes_of(*answers(len(classes), count, skill=skill)), classes, "test")
    scores = dataclasses.replace(
        scores, data={"name": text, "source": text}, model={"model": text, "step": 5}
    )
    picture = pictures.of_pixels(np.full((8, 8, 3), 200, np.uint8))
    mistakes = [(Mistake(0, name, classes[0], classes[1], "90%"), picture) for name in filenames]
    settings = {"data": text, "mean": [0.5, 0.25]}
    record = RunRecord(settings=settings, data=RunData(text, "0", tuple(classes)), choices={"data": text})
    return render(text, scores, mistakes, Training(record, metrics, [(picture, text)]))
