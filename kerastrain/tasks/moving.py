# mypy: ignore-errors
"""The names that callers still use from before `Task` was split. It goes when they have moved."""

import dataclasses
import types

import numpy as np

from kerastrain import report, tasks
from kerastrain.errors import InputError, suggest
from kerastrain.tasks import multi_label, regression, results, single_label, vector
from kerastrain.tasks.multi_label import cells as tag_cells
from kerastrain.tasks.regression import cells as number_cells
from kerastrain.tasks.task import Targets, Task


def _forward(self, name):
    if name.startswith("_") or name in ("kind", "decision"):
        raise AttributeError(name)
    name = {
        "read_target": "parse",
        "marks": "presence",
        "target_shape": "shape",
        "require_decisions": "require",
    }.get(name, name)
    for part in (self.targets, self.objective, self.decision):
        if hasattr(part, name):
            return getattr(part, name)
    raise AttributeError(name)


def _parse(self, text):
    if self.label_form == "name":
        if text not in self.classes:
            hint = suggest(text, self.classes) or " A new class needs an image in the source."
            raise InputError(f"{text!r} is not one of the classes.{hint}")
        return np.array(self.classes.index(text))
    if self.label_form == "names":
        target = np.zeros(len(self.classes), np.float32)
        for word in tag_cells.tags_in("" if text == "(no tag)" else text, ";"):
            tag = word if word in self.classes else word.removesuffix("?")
            if tag not in self.classes:
                raise InputError(f"{tag!r} is not a tag.{suggest(tag, self.classes)} Put ; between tags.")
            target[self.classes.index(tag)] = 1 if tag == word else np.nan
        return target

    def refuse(_):
        raise InputError(f"the comma in {text!r} may mark decimals or thousands. Write it with a point.")

    words = [word.strip() for word in text.split(";")]
    known = [word for word in words if word != "?"]
    if len(words) != len(self.classes) or not known or not all(map(number_cells.is_number, known)):
        raise InputError(
            f"{text!r} does not give a number for {'; '.join(self.classes)}. Write one for each."
        )
    return np.array(
        [np.nan if x == "?" else number_cells.number_reader([x], refuse)(x) for x in words], np.float32
    )


def _reader(self, texts, warn):
    if self.label_form == "names":
        return tag_cells.reader(texts)
    number, name = number_cells.number_reader(texts, warn), (*self.classes, "value")[0]
    return lambda text: ((name, number(text)),)


def _targets_of(self, labels):
    columns = {name: column for column, name in enumerate(self.classes)}
    targets = np.full((len(labels), len(columns)), self.unstated, np.float32)
    for row, label in zip(targets, labels, strict=True):
        for name, value in label:
            row[columns[name]] = value
    return targets


def _named(name):
    kind = {one.task: one for one in (tasks.Classes, tasks.Tags, tasks.Numbers)}[name]
    return kind


def _score(self, outcomes, split):
    scores = outcomes.scores(split)
    return dataclasses.replace(scores, drawn=lambda: self.report(outcomes, scores, {}))


class _Reads(type):
    def __instancecheck__(cls, thing):
        return isinstance(getattr(thing, "targets", None), cls.kind)

    def __subclasscheck__(cls, kind):
        return issubclass(kind, cls.kind)

    def __call__(cls, *parts, **options):
        return cls.kind(*parts, **options)


def _yardstick(kind):
    rows = {x.title: (lambda scores, x=x: x.text(scores[x.key])) for x in kind.metrics}
    name = {"correct": "right", "f1": "share", "error": "error"}[kind.per_image.column]
    return types.SimpleNamespace(**vars(kind.per_image), rows=rows, kind=name)


def _summary(self):
    table, span = self.drawn().summary[-1], self.metrics[0].span(self.interval)
    lines = [f"{self.headline} on {self.images} (95% interval {span})"]
    return types.SimpleNamespace(headings=table.headings, rows=table.rows, lines=lines)


def _trials(self, outcomes):
    if getattr(outcomes, "gated", False) and outcomes.aim:
        if not outcomes.flagged:
            return outcomes.accepted, outcomes.correct
        wanted, answered = (np.isin(x, outcomes.flagged) for x in (outcomes.labels, outcomes.predicted))
        return wanted if outcomes.aim == "recall" else answered, wanted & answered
    return None


def _collect(self, batches):
    outcomes = self.decision.collect(batches)
    type(outcomes).last_task = self
    return outcomes


def _notes(self):
    import sys

    return [(x.text, x.warning) for x in sys.modules[self.kind.report.__module__]._decisions(self.decision)]


Task.__getattr__ = _forward
Task.score, Task.target_trials, Task.fitted_notes, Task.collect = _score, _trials, _notes, _collect
Task.nouns = type("Nouns", (), {"__get__": lambda _, task, kind: (task.targets if task else Targets).nouns})()
Task.measured = lambda self, values: tasks.task_for(self.targets.measured(values))
Task.centred = property(lambda self: not self.targets.shape)
Task.format_version = property(lambda self: 1 + len(self.targets.shape))
Targets.parse = Targets.read_target = _parse
Targets.targets, Targets.name = property(lambda self: self), property(lambda self: self.task)
Targets.target_shape = property(lambda self: self.shape)
Targets.reader, Targets.targets_of = _reader, _targets_of
vector.VectorTask = _Reads("VectorTask", (), {"kind": vector.VectorTargets})
multi_label.MultiLabel = _Reads("MultiLabel", (), {"kind": tasks.Tags})
regression.Regression = _Reads("Regression", (), {"kind": tasks.Numbers})
single_label.SingleLabel = lambda classes, **options: tasks.read_task(classes, options)
regression.DEFAULT_NAME, tasks.NEWEST_FORMAT, tasks.task_named = "value", 2, _named
for _kind in (tasks.Classes, tasks.Tags, tasks.Numbers):
    _kind.scores_type, _kind.format_version = tasks.scores_type(_kind.task), 1 + (_kind is not tasks.Classes)
    _kind.scores_type.yardstick = _yardstick(_kind.scores_type)
results.Finding, results.Mistake, results.Yardstick = report.Finding, report.Mistake, object
results.Scores.summary, results.Scores.findings = _summary, lambda self: list(self.drawn().findings)
results.Scores.classes = None
results.Outcomes.mistakes = lambda self, *_: self.last_task.report(self, self.scores(""), {}).mistakes
