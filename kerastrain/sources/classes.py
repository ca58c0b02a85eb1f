"""One task and one class map for all splits, from the labels that a source gave."""

import collections
import dataclasses
import math
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from kerastrain.config.data import SourceConfig
from kerastrain.errors import InputError, suggest
from kerastrain.records.names import canonical, in_natural_order
from kerastrain.records.source import Label, Source
from kerastrain.sources import cells
from kerastrain.sources.cells import DEFAULT_NAME, Values
from kerastrain.sources.tree import Tree
from kerastrain.tasks import Classes, Numbers, Tags, Targets, Task, task_for
from kerastrain.tasks.multi_label.targets import NO_TAG
from kerastrain.text import read_text

CLASS_LISTS = ("classes.txt", "labels.txt", "class_names.txt", "classnames.txt")


@dataclass
class LabelledSource(Source):
    """A source with what it says about its labels. A label is text, a class's number, or `Values`."""

    class_names: tuple[str, ...] = ()  # for numbered labels, when the source lists its classes
    listed_from_one: bool = False  # whether that list gives its names the numbers 1, 2 and so on
    label_names: dict[int, str] = field(default_factory=dict)  # names met while the items are read
    outputs: Tags | Numbers | None = None  # for `Values`; it has classes if the source lists them
    image_names: Collection[str] = ()  # of loose files, which are known before they are read

    def name_classes(self, lists: Iterable[Path], config: SourceConfig) -> None:
        """Names numbered labels by the first of `lists` that exists: one a line in order, or `0:name`."""
        if self.class_names or not (path := next(filter(Path.is_file, lists), None)):
            return
        text = read_text(path, config.table_encoding, self.warn, "save it as UTF-8, or pass --table_encoding")
        lines = [canonical(line) for line in text.split("\n") if line.strip()]
        self.class_names, self.paths = tuple(lines), [*self.paths, path]
        matches = [match for line in lines if (match := re.fullmatch(r"(\d{1,9})\s*[:,\t]\s*(\S.*)", line))]
        if matches and len(matches) == len(lines):
            numbers, self.class_names = zip(*sorted((int(m[1]), m[2]) for m in matches), strict=True)
            self.listed_from_one = numbers[0] > 0
            if numbers != tuple(range(self.listed_from_one, self.listed_from_one + len(numbers))):
                raise InputError(f"{path} skips or repeats a label. Give one line for each, or remove it.")


def class_lists(tree: Tree, file: str, names: Sequence[str] = CLASS_LISTS) -> list[Path]:
    """Where a list of classes may lie: beside `file`, or at the top of the source."""
    return [folder / name for folder in ((tree.root / file).parent, tree.root) for name in names]


def task_and_targets(
    labels: Sequence[Label], source: LabelledSource, wanted: str, known: Collection[str]
) -> tuple[Task, np.ndarray]:
    """The task, and its target for each of these distinct labels. `wanted` is the value of --task."""
    outputs, values = source.outputs, [label for label in labels if isinstance(label, tuple)]
    if outputs is None:
        classes, index = class_map(labels, source)
        if wanted in ("auto", "single_label"):
            return task_for(Classes(classes)), np.array([index[label] for label in labels])
        outputs = Tags(()) if wanted == "multi_label" else Numbers(())
        values = _read_names([classes[index[label]] for label in labels], outputs, known)
    elif wanted not in ("auto", name := outputs.task):
        raise InputError(f"--task={wanted}, but the source's labels are for {name}. Drop the flag.")
    if not outputs.classes:
        names = in_natural_order({name for label in values for name, _ in label})
        if not names:
            raise InputError("No image has a tag or a number. Check the source, and --label_column if given.")
        if (source.class_names or source.label_names) and all(map(str.isdecimal, names)):
            classes, index = class_map(list(map(int, names)), source)
            values = [tuple((classes[index[int(name)]], value) for name, value in label) for label in values]
        else:
            _warn_of_spellings(classes := tuple(names), source)
        outputs = dataclasses.replace(outputs, classes=classes)
    columns = {name: column for column, name in enumerate(outputs.classes)}
    targets = np.full((len(values), len(columns)), outputs.unstated, np.float32)
    for row, label in zip(targets, values, strict=True):
        for name, value in label:
            row[columns[name]] = value
    return task_for(outputs), targets


def _read_names(names: list[str], outputs: Tags | Numbers, known: Collection[str]) -> list[Values]:
    """Reads the names of classes, such as folders called `cat;dog` or `42`, as tags or numbers."""
    try:
        if isinstance(outputs, Numbers):
            return [((DEFAULT_NAME, number),) for number in map(cells.number_reader(names), names)]
        return list(map(cells.tag_values(names, known), names))
    except InputError as error:
        raise InputError(f"--task={outputs.task} does not fit the labels: {error}.") from error


def read_target(text: str, targets: Targets) -> np.ndarray:
    """Undoes `targets.describe`, for --relabel. Numbers may also be named, as in `width=3; depth=4`."""
    classes = targets.classes
    if isinstance(targets, Numbers):
        parts = cells.as_list(text) or [part.strip() for part in text.split(";")]
        named = {name.strip(): word.strip() for name, _, word in (part.rpartition("=") for part in parts)}
        parts = [named[name] for name in classes] if named.keys() >= set(classes) else parts
        given = [part for part in parts if part not in ("?", "")]
        if len(parts) != len(classes) or not given or not all(map(cells.is_number, given)):
            raise InputError(f"{text!r} does not give a number for {'; '.join(classes)}. Write one for each.")
        return np.array([cells.number_reader([p])(p) if p in given else math.nan for p in parts], np.float32)
    if isinstance(targets, Tags):
        meanings = {f"{tag}?": (number, math.nan) for number, tag in enumerate(classes)}
        meanings |= {tag: (number, 1.0) for number, tag in enumerate(classes)}
        target = np.zeros(len(classes), np.float32)
        for word in [] if text == NO_TAG and text not in classes else cells.TagReader([text], meanings)(text):
            if word not in meanings:
                raise InputError(f"{word!r} is not a tag.{suggest(word, classes)} Put ; between tags.")
            target[meanings[word][0]] = meanings[word][1]
        return target
    spellings = (text, cells.as_class(text), re.sub(r"(?<=\d)\.0+$", "", text))
    if (name := next((name for name in spellings if name in classes), None)) is None:
        name = next((name for name in classes if name.split() == text.split()), None)
    if name is None:
        hint = suggest(text, classes) or " A new class needs an image in the source."
        raise InputError(f"{text!r} is not one of the classes.{hint}")
    return np.array(classes.index(name))


def class_map(labels: Collection[Label], source: LabelledSource) -> tuple[tuple[str, ...], dict[Label, int]]:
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
    counts = collections.Counter(names)  # ImageNet has two classes called `crane`.
    names = [name if counts[name] == 1 else f"{name} ({label})" for label, name in enumerate(names)]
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


def _listed(numbers: list[int], source: LabelledSource) -> tuple[list[str], int]:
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
