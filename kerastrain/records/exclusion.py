"""`--exclude`: a list of images to leave out."""

import hashlib
import os
import posixpath
from collections.abc import Iterable
from pathlib import Path

from kerastrain.records.names import canonical
from kerastrain.records.source import Item
from kerastrain.text import read_text


class ImageNames:
    """The images that a file names: each as `inspect` shows it, or by a path from here or from the file."""

    def __init__(self, names: Iterable[str], file: Path | None) -> None:
        self._names: dict[str, list[str]] = {}
        bases = [Path.cwd(), file.parent] if file else []
        for name in names:
            paths = [os.path.realpath(base / name.replace("\\", "/").replace("\0", "")) for base in bases]
            for spelling in (name, *paths):
                self._names.setdefault(_key(spelling), []).append(name)

    def matching(self, item: Item) -> list[str]:
        if not self._names:
            return []
        names = self._names.get(_key(item.name), [])
        if isinstance(item.content, Path):
            names = names + self._names.get(_key(os.path.realpath(item.content)), [])
        return names


class Exclusion:
    """A line names an image. Lines that start with # are comments."""

    def __init__(self, path: Path | None) -> None:
        lines = [line.strip().strip('"') for line in read_text(path).split("\n")] if path else []
        self._unused = {line: None for line in lines if line and not line.startswith("#")}
        self.digest = hashlib.sha256("\n".join(sorted(self._unused)).encode()).hexdigest() if path else None
        self._names = ImageNames(self._unused, path)

    def drops(self, item: Item) -> bool:
        lines = self._names.matching(item)
        for line in lines:
            self._unused.pop(line, None)
        return bool(lines)

    @property
    def unused(self) -> list[str]:
        return list(self._unused)


def as_line(name: str) -> str | None:
    """An image's name as a line of the list, which drops quotes and takes # for a comment."""
    name = name.strip()
    if not name or {"\n", "\r"} & set(name):
        return None
    return ("./" if name[0] in '#"' else "") + name + ("/" if name[-1] == '"' else "")


def _key(name: str) -> str:
    return posixpath.normpath(canonical(name).replace("\\", "/"))
