"""Finds the file that a table's cell means: a path from any usual base, a bare name, or an id."""

import collections
import os
import posixpath
import re
from functools import cached_property
from pathlib import Path

from kerastrain.errors import InputError
from kerastrain.records.listing import has_image_suffix, walk
from kerastrain.records.names import canonical, split_of_file


class SeveralMatches(InputError):
    """More than one file fits the cell."""


class ImageFinder:
    def __init__(self, bases: list[Path], searched: Path, confine_to: Path | None) -> None:
        """Paths are tried from each of `bases`, and then looked for under `searched`."""
        self._bases, self._searched, self._confine_to = bases, searched, confine_to

    def find(self, cell: str, split: str | None = None) -> Path | InputError:
        name = cell.replace("\\", "/")
        for base in self._bases:
            path = os.path.normpath(base / name)
            # os.path answers False for names that no file can have, where pathlib raises.
            if os.path.isfile(path) and (not self._confine_to or Path(path).is_relative_to(self._confine_to)):  # noqa: PTH113
                return Path(path)
        matches = self._matches(name)
        if len(matches) > 1:  # train/1.png and test/1.png
            matches = [
                match for match in matches if split_of_file(posixpath.dirname(match)) == (split or "train")
            ] or matches
        if len(matches) > 1:
            return SeveralMatches(f"could be {matches[0]} or {matches[1]}; give fuller paths, or --image_dir")
        return self._searched / matches[0] if matches else InputError("the file is missing")

    def _matches(self, name: str) -> list[str]:
        wanted = posixpath.normpath(canonical(name))
        foreign = bool(re.match(r"/|[A-Za-z]:/|\.\./", wanted))
        candidates = self._by_name.get(posixpath.basename(wanted).casefold(), [])
        # Windows ignores case, so its tables need not match it; an exact match still comes first.
        for fold in (str, str.casefold):
            ending = "/" + fold(wanted)
            matches = []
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
                return matches
        return []

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        index = collections.defaultdict(list)
        for name in filter(has_image_suffix, walk(self._searched, strict=False)):
            base = canonical(posixpath.basename(name)).casefold()
            index[base].append(name)
            index[posixpath.splitext(base)[0]].append(name)
        return index
