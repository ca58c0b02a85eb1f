"""The files that the user pointed at, and the question that is asked when they can be read in two ways."""

import fnmatch
import glob
import posixpath
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from kerastrain.errors import InputError
from kerastrain.records.listing import has_image_suffix, is_image, walk

Flags = dict[str, Any]  # values for fields of `SourceConfig`


class Question(InputError):
    """The source has several sensible readings, or a conflict. Each answer is tried before it is shown."""

    def __init__(self, message: str, *answers: Flags) -> None:
        super().__init__(message)
        self.answers = answers


@dataclass(frozen=True)
class Tree:
    """All the files under a folder, or just one."""

    root: Path
    names: list[str]  # from `root`, with forward slashes
    shown: str  # what messages call it
    single: bool = False
    unpacked: bool = False  # from an archive, so nothing in it may refer to files outside

    @classmethod
    def at(cls, path: Path) -> "Tree":
        if path.is_dir():
            return cls(path.resolve(), list(walk(path)), f"{path}")
        return cls(path.parent.resolve(), [path.name], f"{path}", single=True)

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


def chosen(name: str, patterns: Sequence[str]) -> bool:
    """Whether the `patterns` of --tables allow this file, or this `file#sheet`."""
    spellings = (name, posixpath.basename(name), name.partition("#")[0])
    return not patterns or any(fnmatch.fnmatchcase(s, p) for s in spellings for p in patterns)


def only_tables(names: Iterable[str]) -> Flags:
    """The value of --tables that picks these. A name that starts with `*` is a pattern already."""
    patterns = (
        name if posixpath.basename(name)[0] == "*" else glob.escape(name).replace(",", "?") for name in names
    )
    return {"tables": tuple(patterns) or ("none",)}
