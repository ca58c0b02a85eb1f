"""Finds the image that a table's cell means: a path from any usual base, a bare name, an id or a URL."""

import bisect
import collections
import filecmp
import os
import posixpath
import re
import urllib.parse
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path

from kerastrain.errors import InputError
from kerastrain.records.listing import has_image_suffix, walk
from kerastrain.records.names import canonical, split_in, split_of_file
from kerastrain.sources.words import is_bare_split

_FEW = 50


class SeveralMatches(InputError):
    """More than one file fits the cell."""

    def __init__(self, matches: Sequence[str]) -> None:
        super().__init__(f"could be {matches[0]} or {matches[1]}; give fuller paths, or --image_dir")
        self.matches = matches


class Missing(InputError):
    """No file fits the cell."""


class Names:
    """The paths of some images, looked up by their endings."""

    def __init__(self, listed: Callable[[], Iterable[str]]) -> None:
        """`listed` is called when the first name is looked up."""
        self._listed = listed
        self._endings: dict[int, dict[str, list[str]]] = {}

    @classmethod
    def under(cls, folder: Path) -> "Names":
        return cls(lambda: filter(has_image_suffix, walk(folder, strict=False)))

    @cached_property
    def all(self) -> dict[str, None]:
        return dict.fromkeys(self._listed())

    @cached_property
    def _folders(self) -> set[str]:
        return set(map(posixpath.dirname, self.all))

    @cached_property
    def _folder_names(self) -> set[str]:
        return {_fold(part) for folder in self._folders for part in folder.split("/")}

    @cached_property
    def _suffixes(self) -> set[str]:
        return {posixpath.splitext(name)[1].lower() for name in self.all}

    def matches(self, cell: str) -> Sequence[str]:
        """The images that `cell` could mean. Windows ignores case, but an exact match comes first."""
        path = cell.replace("\\", "/")
        if path in self.all:
            return [path]
        found = self._by_ending(posixpath.normpath(path))
        if not found and re.match(r"\w+://|/data/", path):
            # A labelling tool's URL, with or without Label Studio's random prefix to an upload.
            path = urllib.parse.unquote(path.partition("?d=")[2] or path.partition("?")[0])
            base = posixpath.basename(path)
            spellings = (path, base, re.sub("^[0-9a-f]{8}-", "", base))
            found = next(filter(None, map(self._by_ending, spellings)), [])
        stem, suffix = posixpath.splitext(path)
        if not found and has_image_suffix(path) and suffix.lower() not in self._suffixes:
            found = self._by_ending(stem)  # The images have been saved in another format since.
        if 1 < len(found) <= _FEW:
            return [name for name in found if canonical(path) in canonical(name)] or found
        return found

    def _by_ending(self, path: str) -> Sequence[str]:
        """Drops a path's first folders, but never stops just below a class or a split that does not fit."""
        parts = _fold(path).split("/")
        by_name = self._ending_in(1)
        if parts[-1] not in by_name:  # A spreadsheet drops the zeros before an id.
            return by_name.get(f"#{path}", []) if path.isdecimal() else []
        for start in range(len(parts)):
            depth, dropped = len(parts) - start, parts[start - 1]
            found = self._ending_in(depth).get("/".join(parts[start:]), [])
            if start and found:
                foreign = dropped not in self._folder_names and not split_in(dropped)
                if not (foreign and (depth > 1 or len(self._folders) == 1)):
                    whole = (name for name in found[:_FEW] if name.count("/") == depth - 1)
                    found = list(whole) if foreign or depth > 1 or len(self._folders) == 1 else []
            if found:
                return found
        return []

    def _ending_in(self, depth: int) -> dict[str, list[str]]:
        """The images by the last `depth` parts of their paths, with and without the extension."""
        if depth not in self._endings:
            index = collections.defaultdict(list)
            for name in (name for name in self.all if name.count("/") + 1 >= depth):
                ending = _fold("/".join(name.split("/")[-depth:]))
                stem = posixpath.splitext(ending)[0]
                padded = [f"#{stem.lstrip('0') or 0}"] if stem[0] == "0" and stem.isdecimal() else []
                for key in {ending, stem, *padded}:
                    index[key].append(name)
            self._endings[depth] = dict(index)
        return self._endings[depth]

    def starting_with(self, cell: str) -> list[str]:
        """A few file names that go on from `cell`, for a message."""
        names = sorted(map(posixpath.basename, self.all))
        start = bisect.bisect(names, cell)
        return [name for name in names[start : start + 4] if name.startswith(cell)]


def _fold(name: str) -> str:
    return (name if name.isascii() else canonical(name)).casefold()


class Finder:
    """Tries a cell from each of `bases`, and then among the `names` under `folder`. It gives whole paths."""

    def __init__(self, bases: Sequence[Path], folder: Path, names: Names, *, confined: bool = False) -> None:
        """If `confined`, nothing outside `folder` is found."""
        self.names, self._confined = names, confined
        self._bases, self._folder = [_prefix(base) for base in dict.fromkeys(bases)], _prefix(folder)

    @classmethod
    def beside(cls, table: Path, image_dir: Path | None, here: Path, names: Names) -> "Finder":
        """For a table that was named by itself. `here` is the current folder."""
        folder = image_dir or table.parent
        # annotations/train.csv beside images/, or paths as they were typed in the shell
        bases = [folder] if image_dir else [folder, folder.parent, folder.parent / "images", here]
        return cls(bases, folder, names)

    def matches(self, cell: str) -> Sequence[str]:
        if not cell or len(cell) > 4096:
            return []
        return self._direct(cell) or [self._folder + name for name in self.names.matches(cell)[:_FEW]]

    def _direct(self, cell: str) -> list[str]:
        for base in self._bases:
            path = os.path.normpath(os.path.join(base, cell.replace("\\", "/")))  # noqa: PTH118
            # os.path answers False for names that no file can have, where pathlib raises.
            if os.path.isfile(path) and (not self._confined or path.startswith(self._folder)):  # noqa: PTH113
                return [path]
        return []

    def find(self, cell: str, split: str | None = None, row: Iterable[str] = ()) -> str | InputError:
        """The cell's one file. Among several, the row's split and its other cells may tell."""
        found = self.matches(cell)
        if len(found) > 1:
            found = self._narrowed(found, cell, split, row)
        if len(found) > 1:
            return SeveralMatches([path.removeprefix(self._folder) for path in found])
        return found[0] if found else Missing("the file is missing" if cell else "the row names no image")

    def _narrowed(self, found: Sequence[str], cell: str, split: str | None, row: Iterable[str]) -> list[str]:
        for text in row:  # its class, its patient or its split
            split = split_in(text) if is_bare_split(text) else split
            if text and (inner := self.names.matches(f"{text}/{cell}")) and len(inner) < len(found):
                found = [self._folder + name for name in inner]
        start = len(self._folder)
        tests: tuple[Callable[[str], bool], ...] = (
            lambda path: split_of_file(posixpath.dirname(path[start:])) == (split or "train"),
            lambda path: path.startswith(self._bases[0]),
        )
        for test in tests:
            found = list(filter(test, found)) or found
        if len({posixpath.splitext(path)[0] for path in found}) == 1:  # a photo and its mask or copy
            found = [path for path in found if path.lower().endswith((".jpg", ".jpeg"))] or found
        try:
            return (
                [found[0]] if all(filecmp.cmp(found[0], path, False) for path in found[1:]) else list(found)
            )
        except OSError:
            return list(found)


def _prefix(folder: Path) -> str:
    return os.path.join(folder, "")  # noqa: PTH118
