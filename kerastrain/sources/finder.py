"""Finds the file that a table's cell means: a path from any usual base, a bare name, an id or a URL."""

import collections
import filecmp
import os
import posixpath
import re
import urllib.parse
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from kerastrain.config.data import SourceConfig
from kerastrain.errors import InputError
from kerastrain.records.listing import has_image_suffix, walk
from kerastrain.records.names import canonical, split_in, split_of_file
from kerastrain.records.source import Tree

_FEW = 8
_FOREIGN = re.compile(r"/|[A-Za-z]:/|\.\./")


class SeveralMatches(InputError):
    """More than one file fits the cell."""

    def __init__(self, matches: list[str]) -> None:
        super().__init__(f"could be {matches[0]} or {matches[1]}; give fuller paths, or --image_dir")
        self.matches = matches


class ImageIndex:
    """The images under a folder, by the endings of their paths."""

    def __init__(self, folder: Path, names: list[str] | None = None) -> None:
        self.folder, self.is_whole, self._names = folder, names is not None, names
        self._by_parent: dict[tuple[str, ...], dict[str, list[str]]] = {}
        self._answers: dict[str, list[str]] = {}

    @classmethod
    def for_tables(cls, tree: Tree, images: list[str], config: SourceConfig) -> "ImageIndex":
        if config.image_dir:
            return cls(config.image_dir.resolve())
        return cls(tree.root, None if tree.single else images)

    def has(self, name: str) -> bool:
        """Whether an image has this file name, with or without its extension."""
        return canonical(name).casefold() in self._by_name

    @cached_property
    def folders(self) -> set[str]:
        return {posixpath.dirname(name) for names in self._by_name.values() for name in names}

    @cached_property
    def suffixes(self) -> set[str]:
        return {posixpath.splitext(names[0])[1].lower() for names in self._by_name.values()}

    @cached_property
    def top(self) -> str:
        return posixpath.commonpath(list(self.folders))

    @cached_property
    def folder_names(self) -> set[str]:
        return {part.casefold() for path in self.folders for part in path.split("/")} - {""}

    def matches(self, name: str) -> list[str]:
        if name in self._answers:
            return self._answers[name]
        wanted = posixpath.normpath(canonical(name))
        foreign = bool(_FOREIGN.match(wanted))
        candidates, matches = self._candidates(wanted.casefold().split("/")), []
        # Windows ignores case, so its tables need not match it; an exact match still comes first.
        for fold in (str, str.casefold):
            ending = "/" + fold(wanted)
            for candidate in candidates:
                whole = "/" + fold(canonical(candidate))
                # A path from another computer or folder ends in ours; a short one is the end of ours.
                if any(
                    spelling.endswith(ending)
                    or (ending.endswith(spelling) and (foreign or spelling.count("/") > 1))
                    for spelling in (whole, posixpath.splitext(whole)[0])
                ):
                    matches.append(candidate)
            if matches:
                break
        if len(candidates) > _FEW:
            self._answers[name] = matches
        return matches

    def _candidates(self, parts: list[str]) -> list[str]:
        """Narrows by one folder after another, since thousands of images may be called `view1.jpg`."""
        candidates = self._by_name.get(parts[-1], [])
        for depth in range(1, len(parts)):
            if len(candidates) <= _FEW:
                break
            if (ending := tuple(parts[-depth:])) not in self._by_parent:
                self._by_parent[ending] = collections.defaultdict(list)
                for name in candidates:
                    parent = "".join(canonical(name).casefold().split("/")[-depth - 1 : -depth])
                    self._by_parent[ending][parent].append(name)
            parents = self._by_parent[ending]
            candidates = [name for key in dict.fromkeys([parts[-depth - 1], ""]) for name in parents[key]]
        return candidates

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        index = collections.defaultdict(list)
        names = self._names if self._names is not None else walk(self.folder, strict=False)
        for name in names if self.is_whole else filter(has_image_suffix, names):
            base = canonical(posixpath.basename(name)).casefold()
            for key in {base, posixpath.splitext(base)[0]}:
                index[key].append(name)
        return index


@dataclass(frozen=True)
class ImageFinder:
    """Paths are tried from each of `bases`, and then looked for in the index."""

    bases: list[Path]
    index: ImageIndex
    confined: bool = False  # to the index's folder
    ids: Mapping[str, str] = field(default_factory=dict)  # the paths that another table gives to ids
    moved: bool = False  # whether a path may start with folders that are not here

    @classmethod
    def for_table(cls, tree: Tree, name: str, index: ImageIndex, config: SourceConfig) -> "ImageFinder":
        folder = (tree.root / name).parent
        bases = [index.folder] if config.image_dir else [folder, tree.root]
        if tree.single and not config.image_dir:
            # annotations/train.csv beside images/, or paths as they were typed in the shell
            bases = [folder, folder.parent, folder.parent / "images", Path.cwd()]
        return cls(bases, index, tree.unpacked and not config.image_dir, moved=not config.as_released)

    def find(self, cell: str, split: str | None = None) -> Path | InputError:
        name = self.ids.get(cell, cell).replace("\\", "/")
        if self.index.is_whole and "/" not in name and not (self.index.has(name) or self._converted(name)):
            return InputError("the file is missing")
        for base in self.bases:
            path = os.path.normpath(os.path.join(base, name))  # noqa: PTH118
            # os.path answers False for names that no file can have, where pathlib raises.
            if os.path.isfile(path) and (not self.confined or Path(path).is_relative_to(self.index.folder)):  # noqa: PTH113
                return Path(path)
        matches = self.index.matches(name)
        if self.moved and not matches:
            matches = self._as_uploaded(name) or self._under_other_folders(name) or self._converted(name)
        if len(matches) > 1:  # train/1.png and test/1.png
            matches = [
                match for match in matches if split_of_file(posixpath.dirname(match)) == (split or "train")
            ] or matches
        if len(matches) > 1:
            return SeveralMatches(matches)
        return self.index.folder / matches[0] if matches else InputError("the file is missing")

    def choose(self, several: SeveralMatches, cells: Iterable[str]) -> Path | InputError:
        """Picks the file beside the table, the one whose folder the row names, or one of equal copies."""
        paths = [self.index.folder / name for name in several.matches]
        paths = [path for path in paths if path.is_relative_to(self.bases[0])] or paths
        for text in cells:
            paths = [p for p in paths if text in p.parts[len(self.index.folder.parts) : -1]] or paths
        try:
            return paths[0] if all(filecmp.cmp(paths[0], path, False) for path in paths[1:]) else several
        except OSError:
            return several

    def _as_uploaded(self, name: str) -> list[str]:
        """Matches a labelling tool's URL, with or without Label Studio's random prefix to an upload."""
        if not re.match(r"\w+://|/data/", name):
            return []
        path = "/" + urllib.parse.unquote(name.partition("?d=")[2] or name.partition("?")[0]).lstrip("/")
        base = posixpath.basename(path)
        spellings = (path, base, re.sub("^[0-9a-f]{8}-", "", base))
        return next(filter(None, map(self.index.matches, spellings)), [])

    def _converted(self, name: str) -> list[str]:
        """Matches by stem if no image has the cell's suffix, as when a table names DICOM files now in PNG."""
        stem, suffix = posixpath.splitext(name)
        gone = self.moved and has_image_suffix(name) and suffix.lower() not in self.index.suffixes
        return self.index.matches(stem) if gone else []

    def _under_other_folders(self, name: str) -> list[str]:
        """Drops a path's first folders while they are unknown here, so never its class or its split."""
        parts = name.split("/")
        if len(parts) < 2 or not self.index.has(parts[-1]):
            return []
        known = (
            index
            for index, part in enumerate(parts[:-1])
            if part.casefold() in self.index.folder_names or split_in(part)
        )
        if (start := next(known, None)) is not None:
            return self.index.matches("/".join(parts[start:]))
        # A bare name is enough only for an image above all folders, where there is none to confuse.
        matches = self.index.matches(parts[-1]) if _FOREIGN.match(name) else []
        return [match for match in matches if posixpath.dirname(match) == self.index.top]
