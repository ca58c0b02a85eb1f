# mypy: ignore-errors
"""The names that callers still use from before `Task` was split. It goes when they have moved."""

import numpy as np

from kerastrain import tasks
from kerastrain.errors import InputError, suggest
from kerastrain.tasks import multi_label, regression, vector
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


def _named(name):
    kind = {one.task: one for one in (tasks.Classes, tasks.Tags, tasks.Numbers)}[name]
    return kind


class _Reads(type):
    def __instancecheck__(cls, thing):
        return isinstance(getattr(thing, "targets", None), cls.kind)

    def __subclasscheck__(cls, kind):
        return issubclass(kind, cls.kind)

    def __call__(cls, *parts, **options):
        return cls.kind(*parts, **options)


Task.__getattr__ = _forward
Targets.parse = Targets.read_target = _parse
Targets.targets, Targets.name = property(lambda self: self), property(lambda self: self.task)
Targets.target_shape = property(lambda self: self.shape)
Targets.reader = _reader
vector.VectorTask = _Reads("VectorTask", (), {"kind": vector.VectorTargets})
multi_label.MultiLabel = _Reads("MultiLabel", (), {"kind": tasks.Tags})
regression.Regression = _Reads("Regression", (), {"kind": tasks.Numbers})
tasks.task_named = _named
