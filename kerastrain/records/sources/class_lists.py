"""Lists of class names that lie beside a source whose labels are numbers."""

import re
from pathlib import Path

from kerastrain.errors import InputError
from kerastrain.records.names import canonical
from kerastrain.text import read_text

USUAL_LISTS = ("classes.txt", "labels.txt", "class_names.txt")


def find_class_list(folder: Path, names: tuple[str, ...] = USUAL_LISTS) -> list[Path]:
    """The first of `names` that is there, or nothing."""
    return [folder / name for name in names if (folder / name).is_file()][:1]


def read_class_list(paths: list[Path]) -> tuple[str, ...]:
    """One name a line in label order, or TF-Slim's `0:name`."""
    if not paths:
        return ()
    lines = [canonical(line) for line in read_text(paths[0]).split("\n") if line.strip()]
    matches = [match for line in lines if (match := re.fullmatch(r"(\d{1,9})\s*[:,\t]\s*(\S.*)", line))]
    if not matches or len(matches) < len(lines):
        return tuple(lines)
    numbered = sorted((int(match[1]), match[2]) for match in matches)
    first = min(numbered[0][0], 1)
    if [number for number, _ in numbered] != list(range(first, first + len(numbered))):
        raise InputError(
            f"{paths[0]} skips or repeats a label. Give it one line for every label, or remove it."
        )
    return tuple(name for _, name in numbered)
