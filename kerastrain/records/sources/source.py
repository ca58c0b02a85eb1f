"""What every source format gives the writer, and what it is given."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from kerastrain.errors import InputError
from kerastrain.records.listing import has_image_suffix, is_image, walk
from kerastrain.records.names import valid_text

Label = str | int


@dataclass(frozen=True, slots=True)
class Item:
    """One image: a file, a file's bytes, uint8 `[H, W, C]`, or the reason why there is none."""

    name: str
    content: Path | bytes | np.ndarray | InputError
    label: Label | None = None  # text is sorted into classes; numbers keep their order
    split: str | None = None  # None counts as training


@dataclass
class Source:
    format: str
    items: Iterable[Item]  # read once, lazily
    files: Callable[[], Iterable[Path]]  # everything that the items depend on
    total: int | None = None
    class_names: tuple[str, ...] = ()  # for numbered labels, when the source lists its classes
    label_names: dict[int, str] = field(default_factory=dict)  # names met while the items are read
    warnings: list[str] = field(default_factory=list)

    def warn(self, message: str) -> None:
        self.warnings.append(valid_text(message))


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

    @cached_property
    def images(self) -> list[str]:
        return [name for name in self.names if is_image(self.root, name)]

    @cached_property
    def others(self) -> list[str]:
        images = {name for name in self.images if not has_image_suffix(name)}
        return [name for name in self.names if not has_image_suffix(name) and name not in images]

    def paths(self, names: Iterable[str]) -> Iterable[Path]:
        return (self.root / name for name in names)
