"""What a source gives the writer."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from kerastrain.errors import InputError
from kerastrain.records.depth import Range
from kerastrain.records.names import valid_text
from kerastrain.tasks import Task

Label = Hashable  # Only its source knows what it means.


@dataclass(frozen=True, slots=True)
class Item:
    """One image: a file, a file's bytes, uint8 or uint16 `[H, W, C]`, or the reason why there is none."""

    name: str
    content: Path | bytes | np.ndarray | InputError
    label: Label | None = None
    split: str | None = None  # None counts as training
    group: str | None = None  # such as a patient or a part; its images stay in one split


def _unsettled(labels: Sequence[Any]) -> tuple[Task, np.ndarray]:
    raise NotImplementedError("A source needs `targets_of` before it is written.")


@dataclass
class Source:
    format: str
    items: Iterable[Item]  # read once, lazily
    paths: Iterable[Path]  # the files that the items depend on; read at most once
    total: int | None = None
    # Given the distinct labels once all items are read, returns the task and each label's target.
    targets_of: Callable[[Sequence[Any]], tuple[Task, np.ndarray]] = field(default=_unsettled, kw_only=True)
    pixel_range: Range | None = None  # for 16-bit images, once one of them has been seen
    warnings: list[str] = field(default_factory=list)
    reading: list[str] = field(default_factory=list)  # where the labels and splits came from
    excluded: int = 0  # images that were found and left out of `items`; final once those are read
    relabelled: int = 0  # final once `targets_of` has been called
    list_digests: dict[str, str | None] = field(default_factory=dict)  # of --exclude and --relabel

    def warn(self, message: str) -> None:
        if valid_text(message) not in self.warnings:
            self.warnings.append(valid_text(message))

    def note(self, topic: str, text: str) -> None:
        self.reading.append(valid_text(f"{topic}: {text}."))
