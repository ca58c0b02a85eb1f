"""What a model is asked to answer. Each kind of task is a package here, and a row of `TASKS`."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from kerastrain.errors import InputError
from kerastrain.tasks import anomaly, multi_label, regression, single_label
from kerastrain.tasks.anomaly.targets import Parts
from kerastrain.tasks.anomaly.targets import to_learn as to_learn
from kerastrain.tasks.multi_label.targets import Tags
from kerastrain.tasks.regression.targets import Numbers
from kerastrain.tasks.results import Scores
from kerastrain.tasks.single_label.targets import Classes
from kerastrain.tasks.task import Kind, Targets, Task

TASKS = {
    Classes.task: single_label.KIND,
    Tags.task: multi_label.KIND,
    Numbers.task: regression.KIND,
    Parts.task: anomaly.KIND,
}


def task_for(targets: Targets) -> Task:
    """The task of these targets, with nothing fitted yet."""
    kind = _kind_named(targets.task)
    return Task(kind, kind.decision(targets))


def read_task(classes: Sequence[str], stored: Mapping[str, Any]) -> Task:
    """The task that `Task.to_json` or `Targets.stored` gave. One with no name is single-label."""
    kind = _kind_named(stored.get("name", Classes.task))
    return Task(kind, msgspec.convert({**stored, "targets": {**stored, "classes": classes}}, kind.decision))


def scores_type(name: str) -> type[Scores]:
    return _kind_named(name).scores


def _kind_named(name: str) -> Kind:
    if name not in TASKS:
        raise InputError(f"This kerastrain does not know the task {name!r}. Upgrade kerastrain.")
    return TASKS[name]
