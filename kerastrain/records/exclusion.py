"""`--exclude`: a list of images to leave out."""

import hashlib
import os
import posixpath
from pathlib import Path

from kerastrain.records.names import canonical
from kerastrain.records.sources.source import Item
from kerastrain.text import read_text


class Exclusion:
    """A line is an image's name as `inspect` shows it, or its path. Lines that start with # are comments."""

    def __init__(self, path: Path | None) -> None:
        lines = [line.strip().strip('"') for line in read_text(path).split("\n")] if path else []
        self._unused = {line: None for line in lines if line and not line.startswith("#")}
        self.digest = hashlib.sha256("\n".join(sorted(self._unused)).encode()).hexdigest() if path else None
        self._lines: dict[str, list[str]] = {}
        bases = [Path.cwd(), path.parent] if path else []
        for line in self._unused:
            paths = [os.path.realpath(base / line.replace("\\", "/").replace("\0", "")) for base in bases]
            for spelling in (line, *paths):
                self._lines.setdefault(_key(spelling), []).append(line)

    def drops(self, item: Item) -> bool:
        if not self._lines:
            return False
        lines = self._lines.get(_key(item.name), [])
        if isinstance(item.content, Path):
            lines = lines + self._lines.get(_key(os.path.realpath(item.content)), [])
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
