"""One task and one class map for all splits, from the labels that a source gave."""

import collections
import dataclasses
from collections.abc import Collection, Sequence

import numpy as np

from kerastrain.errors import InputError
from kerastrain.records.names import in_natural_order
from kerastrain.records.source import Label, Source
from kerastrain.tasks import Task, task_named
from kerastrain.tasks.vector import Values, VectorTask


def task_and_targets(labels: Collection[Label], source: Source, wanted: str) -> tuple[Task, np.ndarray]:
    """The task, and its target for each of these distinct labels. `wanted` is the value of --task."""
    task, values = source.task, [label for label in labels if isinstance(label, tuple)]
    if task is None:
        classes, index = class_map(labels, source)
        numbers = np.array([index[label] for label in labels])
        named = task_named("single_label" if wanted == "auto" else wanted)
        if not issubclass(named, VectorTask):
            return named(classes), numbers
        task = named(())
        values = _read_names([classes[number] for number in numbers], task, source)
    elif wanted not in ("auto", task.name):
        raise InputError(f"--task={wanted}, but the source's labels are for {task.name}. Drop the flag.")
    if not task.classes:
        names = in_natural_order({name for label in values for name, _ in label})
        if not names:
            raise InputError(
                f"No image has a {task.nouns[0]}. Check the source, and --label_column if given."
            )
        if (source.class_names or source.label_names) and all(map(str.isdecimal, names)):
            classes, index = class_map(list(map(int, names)), source)
            values = [tuple((classes[index[int(name)]], value) for name, value in label) for label in values]
        else:
            _warn_of_spellings(classes := tuple(names), source)
        task = dataclasses.replace(task, classes=classes)
    return task, task.targets_of(values)


def _read_names(names: list[str], task: VectorTask, source: Source) -> list[Values]:
    """Reads the names of classes, such as folders called `cat;dog` or `42`, as the task's labels."""
    try:
        return list(map(task.reader(names, source.warn), names))
    except InputError as error:
        cause = str(error).partition("; ")[0]
        raise InputError(f"--task={task.name}: the label {cause}. Rename it, or drop the flag.") from error


def class_map(labels: Collection[Label], source: Source) -> tuple[tuple[str, ...], dict[Label, int]]:
    """Returns the class names in label order, and the class of each label. Adds to the source's warnings."""
    numbers = sorted(label for label in labels if isinstance(label, int))
    index: dict[Label, int]
    if len(numbers) < len(labels):
        names = in_natural_order({str(label) for label in labels})
        position = {name: number for number, name in enumerate(names)}
        index = {label: position[str(label)] for label in labels}
    elif source.class_names:
        names, first = _listed(numbers, source)
        index = {number: number - first for number in numbers}
    else:
        # Only labels that occur become classes, so counting from 1 or with gaps leaves none empty.
        names = [source.label_names.get(number) or str(number) for number in numbers]
        index = {number: position for position, number in enumerate(numbers)}
        if numbers != list(range(len(numbers))):
            source.warn(
                f"The source's {len(numbers):,} labels run from {numbers[0]} to {numbers[-1]}; "
                f"they are now 0 to {len(numbers) - 1}, in the same order."
            )
    names = _distinct(names)
    _warn_of_spellings(names, source)
    return tuple(names), index


def _warn_of_spellings(names: Sequence[str], source: Source) -> None:
    spellings = collections.defaultdict(list)
    for name in names:
        spellings[" ".join(name.casefold().split())].append(name)
    for alike in spellings.values():
        if len(alike) > 1:
            source.warn(
                f"The labels {' and '.join(map(repr, alike))} differ only in case or spacing, and are "
                "separate classes. If they are one class, spell them alike."
            )


def without_emptied(
    classes: tuple[str, ...], labels: np.ndarray, had_images: np.ndarray, source: Source
) -> tuple[str, ...]:
    """Removes the classes whose every image was relabelled, as when two are merged. Renumbers `labels`."""
    emptied = np.setdiff1d(had_images, labels)
    for label in emptied:
        source.warn(f"--relabel moves every image of {classes[label]!r}, so that is no longer a class.")
    labels -= np.searchsorted(emptied, labels)
    return tuple(classes[label] for label in np.setdiff1d(range(len(classes)), emptied))


def _listed(numbers: list[int], source: Source) -> tuple[list[str], int]:
    """The listed names, and the label of the first."""
    names = list(source.class_names)
    from_one = source.listed_from_one or numbers[-1] == len(names)
    if numbers[0] >= 1 and (from_one or names[0].lower() == "background"):
        names = names if from_one else names[1:]
        if numbers[-1] <= len(names):
            source.warn("The source's labels start at 1; they now start at 0.")
            return names, 1
    if numbers[0] < 0 or numbers[-1] >= len(names):
        raise InputError(
            f"The labels run from {numbers[0]} to {numbers[-1]}, but the list of class names beside the data "
            f"has {len(source.class_names)}. Give it one name a line for every label, or remove it."
        )
    return names, 0


def _distinct(names: Sequence[str]) -> list[str]:
    """Adds its label to each name that repeats, as ImageNet's `crane` does."""
    counts = collections.Counter(names)
    return [name if counts[name] == 1 else f"{name} ({label})" for label, name in enumerate(names)]
