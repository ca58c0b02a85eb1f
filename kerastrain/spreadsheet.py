"""CSV files in which users' text stays text when a spreadsheet opens them."""

import contextlib
import csv
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

# A formula starts a cell. Where the list separator is a semicolon or a tab, so does what follows one.
_CELL_START = r"(?:^|(?<=[;\t\r\n]))"
_FORMULA = r"(?=['\"\s]*[-+=@＝＋－＠])"
_ARMED = re.compile(_CELL_START + _FORMULA)
_DISARMED = re.compile(_CELL_START + "'" + _FORMULA)
_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")


def inert(text: str) -> str:
    """Puts an apostrophe ahead of what would be read as a formula. A label such as -1 is left alone."""
    return text if _NUMBER.fullmatch(text) else _ARMED.sub("'", text)


def restore(cell: str) -> str:
    """Undoes `inert`."""
    return _DISARMED.sub("", cell)


@contextlib.contextmanager
def csv_rows(path: Path, header: Iterable[str]) -> Iterator[Callable[[Iterable[object]], None]]:
    """Yields a function that writes one row, with floats to seven significant digits."""
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        yield lambda row: writer.writerow(map(_cell, row))


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.7g}"
    return inert(value) if isinstance(value, str) else value
