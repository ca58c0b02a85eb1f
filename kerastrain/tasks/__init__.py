"""What a model is asked to answer. Each kind of task is a package here, and a row of `TASKS`."""

from collections.abc import Mapping, Sequence
from typing import Any

from kerastrain.errors import InputError
from kerastrain.tasks.multi_label import MultiLabel
from kerastrain.tasks.regression import Regression
from kerastrain.tasks.single_label import SingleLabel
from kerastrain.tasks.task import Task

TASKS: dict[str, type[Task]] = {task.name: task for task in (SingleLabel, MultiLabel, Regression)}
NEWEST_FORMAT = max(task.format_version for task in TASKS.values())

Targets, Classes, Tags, Numbers = Task, SingleLabel, MultiLabel, Regression


def task_for(targets: Any) -> Task:
    return targets


def read_task(classes: Sequence[str], stored: Mapping[str, Any]) -> Task:
    """The task that `Task.to_json` stored. A file that names no task is single-label."""
    options = dict(stored)
    return task_named(options.pop("name", SingleLabel.name))(tuple(classes), **options)


def task_named(name: str) -> type[Task]:
    if name not in TASKS:
        raise InputError(f"This kerastrain does not know the task {name!r}. Upgrade kerastrain.")
    return TASKS[name]
