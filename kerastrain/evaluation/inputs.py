"""The image files that `predict`'s arguments stand for."""

import csv
import io
import os
from collections.abc import Iterable
from pathlib import Path

from kerastrain.errors import InputError
from kerastrain.records.listing import image_files
from kerastrain.text import read_text

_LIST_SUFFIXES = (".txt", ".lst", ".list")
_TABLE_SUFFIXES = (".csv", ".tsv")
_ROWS_SEARCHED = 100


def input_files(inputs: Iterable[Path], image_dir: Path | None = None) -> list[Path]:
    """The files, in the order given. A listed file need not exist: its row of answers will say so."""
    files: list[Path] = []
    for path in inputs:
        suffix = path.suffix.lower()
        if path.is_dir():
            found = list(image_files(path))
        elif suffix in _LIST_SUFFIXES:
            found = [_locate(line, path) for line in read_text(path).split("\n") if line.strip()]
        elif suffix in _TABLE_SUFFIXES:
            found = [_locate(cell, path) for cell in _path_column(path) if cell.strip()]
        else:
            found = [path]
        if not found:
            raise InputError(f"--input: {path} holds no images. Name image files, folders or lists of files.")
        files.extend(found)
    return files


def _path_column(table: Path) -> list[str]:
    """The first column that names a file, under whichever separator yields one."""
    text = read_text(table)
    # Likeliest first, since a wrong separator can fit the first row and cut later names short.
    for delimiter in sorted("\t;,", key=text.partition("\n")[0].count, reverse=True):
        rows = _rows(text, delimiter, table)
        for start, row in enumerate(rows[:_ROWS_SEARCHED]):
            for column, cell in enumerate(row):
                if _is_file(_locate(cell, table)):
                    cells = [row[column] if len(row) > column else "" for row in rows]
                    # Above it are headings, and perhaps files that are missing.
                    return [cell for cell in cells[:start] if Path(cell.strip()).suffix] + cells[start:]
    raise InputError(
        f"--input: no column of {table} names a file that exists. Give paths from {table.parent}, or in full."
    )


def _rows(text: str, delimiter: str, table: Path) -> list[list[str]]:
    try:
        return list(csv.reader(io.StringIO(text), delimiter=delimiter))
    except csv.Error as error:
        raise InputError(f"--input: {table} is not a table ({error}). List one path on each line.") from error


def _locate(entry: str, listing: Path) -> Path:
    """The file that an entry names: relative to the list's folder, or else to the current one."""
    tidy = entry.strip().strip('"')  # Windows quotes the paths that it copies.
    spellings = dict.fromkeys((entry, tidy, tidy.replace("\\", "/")))
    places = (base / spelling for spelling in spellings for base in (listing.parent, Path()))
    return next(filter(_is_file, places), listing.parent / tidy)


def _is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (it does not raise on an impossible name)
