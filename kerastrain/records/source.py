"""What every source format gives the writer, and what it is given."""

import itertools
import json
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from kerastrain.config.data import SourceConfig
from kerastrain.errors import InputError
from kerastrain.records.depth import Range
from kerastrain.records.listing import has_image_suffix, is_image, walk
from kerastrain.records.names import canonical, valid_text
from kerastrain.tasks import Task
from kerastrain.tasks.vector import Values, VectorTask
from kerastrain.text import read_text

Label = str | int | Values
USUAL_LISTS = ("classes.txt", "labels.txt", "class_names.txt")


class Undecided(InputError):
    """The source can be read in more than one way. Each choice is its meaning and the flags that make it."""

    def __init__(self, message: str, *choices: tuple[str, dict[str, Any]]) -> None:
        super().__init__(message)
        self.choices = choices


@dataclass(frozen=True, slots=True)
class Item:
    """One image: a file, a file's bytes, uint8 or uint16 `[H, W, C]`, or the reason why there is none."""

    name: str
    content: Path | bytes | np.ndarray | InputError
    label: Label | None = None  # text is sorted into classes; numbers keep their order
    split: str | None = None  # None counts as training
    group: str | None = None  # such as a patient or a part; its images stay in one split


@dataclass
class Source:
    format: str
    items: Iterable[Item]  # read once, lazily
    paths: Iterable[Path]  # the files that the items depend on; read at most once
    total: int | None = None
    class_names: tuple[str, ...] = ()  # for numbered labels, when the source lists its classes
    listed_from_one: bool = False  # whether that list gives its names the numbers 1, 2 and so on
    label_names: dict[int, str] = field(default_factory=dict)  # names met while the items are read
    pixel_range: Range | None = None  # for 16-bit images, once one of them has been seen
    warnings: list[str] = field(default_factory=list)
    task: VectorTask | None = None  # where the labels are `Values`; it has classes if the source lists them
    # Where the labels and splits came from, and what was ignored.
    reading: list[str] = field(default_factory=list)
    # Given the distinct labels once all items are read, returns the task and each label's target.
    targets_of: Callable[[Sequence[Any]], tuple[Task, np.ndarray]] = field(default=None)  # type: ignore[arg-type]
    excluded: int = 0  # images that were found and left out of `items`; final once those are read
    relabelled: int = 0  # final once `targets_of` has been called
    list_digests: dict[str, str | None] = field(default_factory=dict)  # of --exclude and --relabel

    def warn(self, message: str) -> None:
        self.warnings.append(valid_text(message))

    def note(self, topic: str, text: str) -> None:
        self.reading.append(valid_text(f"{topic}: {text}."))

    def name_classes(self, path: Path | None, config: SourceConfig) -> "Source":
        """Takes the names of numbered labels from a class list, if there is one."""
        if path:
            self.class_names, first = read_class_list(path, config, self.warn)
            self.listed_from_one = first == 1 and not config.as_released
            self.paths = itertools.chain(self.paths, [path])
        return self


@dataclass(frozen=True)
class Tree:
    """The files that the user pointed at: all under a folder, or just one."""

    root: Path
    names: list[str]  # from `root`, with forward slashes
    shown: str  # what messages call it
    single: bool = False
    unpacked: bool = False  # from an archive, so nothing in it may refer to files outside

    @classmethod
    def at(cls, path: Path) -> "Tree":
        if path.is_dir():
            return cls(path.resolve(), list(walk(path)), str(path))
        return cls(path.parent.resolve(), [path.name], str(path), single=True)

    def without(self, *paths: Path | None) -> "Tree":
        """Leaves out the files that flags name, such as a list for --exclude."""
        inside = [path.resolve() for path in paths if path and path.resolve().is_relative_to(self.root)]
        if self.single or not inside:
            return self
        names = {path.relative_to(self.root).as_posix() for path in inside}
        return replace(self, names=[other for other in self.names if other not in names])

    @cached_property
    def images(self) -> list[str]:
        return [name for name in self.names if is_image(self.root, name)]

    @cached_property
    def others(self) -> list[str]:
        images = {name for name in self.images if not has_image_suffix(name)}
        return [name for name in self.names if not has_image_suffix(name) and name not in images]

    def paths(self, names: Iterable[str]) -> Iterable[Path]:
        return (self.root / name for name in names)


def as_cell(values: Sequence[object]) -> str:
    """Tags or a number from a file that has types, as a table's cell would hold them for --task to read."""
    plain = [int(value) if isinstance(value, float) and value.is_integer() else value for value in values]
    return canonical(str(plain[0]) if len(plain) == 1 else json.dumps(plain, ensure_ascii=False))


def as_label(value: object) -> Label | None:
    """Keeps a whole number or a text. Gives None for other numbers, and for -1, a hidden label."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return int(value) if value == value and value != -1 and value % 1 == 0 else None
    return None if value is None else canonical(str(value)) or None


def some(names: Iterable[str], shown: int = 3) -> str:
    """Lists the first few names for a message."""
    names = list(names)
    more = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + more


def find_class_list(folder: Path, names: tuple[str, ...] = USUAL_LISTS) -> Path | None:
    return next((folder / name for name in names if (folder / name).is_file()), None)


def read_class_list(
    path: Path, config: SourceConfig, warn: Callable[[str], None]
) -> tuple[tuple[str, ...], int]:
    """Reads one name a line in label order, or TF-Slim's `0:name`. Also returns the first name's number."""
    text = read_text(
        path,
        "cp1252" if config.as_released else config.table_encoding,
        lambda guess: warn(f"{guess[:-1]}, or pass --table_encoding."),
    )
    lines = [canonical(line) for line in text.split("\n") if line.strip()]
    matches = [match for line in lines if (match := re.fullmatch(r"(\d{1,9})\s*[:,\t]\s*(\S.*)", line))]
    if not matches or len(matches) < len(lines):
        return tuple(lines), 0
    numbered = sorted((int(match[1]), match[2]) for match in matches)
    first = min(numbered[0][0], 1)
    if [number for number, _ in numbered] != list(range(first, first + len(numbered))):
        raise InputError(f"{path} skips or repeats a label. Give it one line for every label, or remove it.")
    return tuple(name for _, name in numbered), first
