"""A table's file to rows of text, however it was encoded and delimited."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from kerastrain.errors import InputError
from kerastrain.records import limits
from kerastrain.records.listing import IMAGE_SUFFIXES, head_of
from kerastrain.records.names import split_in
from kerastrain.text import read_text

_UP_TO_SUFFIX = re.compile(rf"(.*?(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))}))\s+(.*)", re.IGNORECASE)


class NoImagesNamed(InputError):
    """No column names an image, so this may be no table of labels at all."""


class Row(NamedTuple):
    line: int
    cells: list[str]


Rows = Callable[[], Iterator[Row]]


def table_text(path: Path, encoding: str | None, warn: Callable[[str], None]) -> str:
    if path.is_file() and path.stat().st_size > limits.MAX_TABLE_BYTES:
        raise InputError(f"it is above the limit of {limits.MAX_TABLE_BYTES:,} bytes. Is it the table?")
    if head_of(path).startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError("it is a spreadsheet's own file. Save it as CSV and give that.")
    if not encoding:
        return read_text(path, warn=lambda guess: warn(f"{guess[:-1]}, or pass --table_encoding."))
    try:
        return path.read_text(encoding).removeprefix("\ufeff")
    except UnicodeError:
        raise InputError(
            f"it is not in --table_encoding={encoding}. Correct the flag or leave it out."
        ) from None


def readings(text: str) -> list[Rows]:
    """The ways in which the text might be a table. The caller keeps the one whose cells name images."""
    if not text.strip():
        raise NoImagesNamed("the file is empty. Save the table again.")
    text = re.sub(r"(?m)^```\w*$", "", text)  # as pasted from a chat
    if re.match(r"(?:\s*(?:#|//).*\n)*\s*(?:\{|\[\s*\{)", text[:4096]):
        text = re.sub(r"(?m)^[ \t]*(?:#|//).*", "", text)
        rows = _json_rows(text)
        return [lambda: iter(rows)]
    sample = text[:65536]
    delimiters = sorted((mark for mark in ",\t;|" if mark in sample), key=sample.count, reverse=True)
    return [*(_delimited(text, mark) for mark in delimiters), lambda: _spaced(text)]


def _delimited(text: str, delimiter: str) -> Rows:
    def rows() -> Iterator[Row]:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        line = 1
        try:
            for cells in reader:
                if any(stripped := [_clean(cell) for cell in cells]):
                    yield Row(line, stripped)
                line = reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"line {line}: {error}. Look for a quotation mark that is never closed."
            ) from error

    return rows


def _spaced(text: str) -> Iterator[Row]:
    """`path label` or `path label split`. Paths and labels may hold spaces."""
    lines = text.split("\n")
    # The last word is a split only if it is one on every line and varies, as `bullet train` is a label.
    rests = {match[2] for match in map(_path_and_rest, map(_clean, lines)) if match}
    splits = {split_in(words[-1]) if len(words) > 1 else None for words in map(str.split, rests)}
    with_split = len(splits) > 1 and None not in splits
    for number, line in enumerate(map(_clean, lines), 1):
        if match := _path_and_rest(line):
            rest = match[2].rsplit(None, 1) if with_split else [match[2]]
            yield Row(number, [match[1], *(cell.strip('"') for cell in rest)])
        elif line:
            yield Row(number, [line] if line.lower().endswith(IMAGE_SUFFIXES) else line.split())


def _path_and_rest(line: str) -> re.Match[str] | None:
    return re.fullmatch(r'"([^"]*)"\s+(.*)', line) or _UP_TO_SUFFIX.fullmatch(line)


def _json_rows(text: str) -> list[Row]:
    whole = text.lstrip().startswith("[")
    objects: list[tuple[int, dict[str, object]]] = []
    for number, line in enumerate([text] if whole else text.split("\n"), 1):
        if line.strip():
            try:
                value = json.loads(line, parse_int=str, parse_float=str)  # Numbers stay as they were written.
            except (ValueError, RecursionError) as error:
                raise InputError(
                    f"line {number} is not JSON ({error}). Write one object on each line."
                ) from error
            for offset, entry in enumerate(value if whole else [value]):
                if not isinstance(entry, dict):
                    raise InputError(f"line {number + offset} is not a JSON object.")
                objects.append((number + offset, entry))
    keys = list({key: None for _, entry in objects for key in entry})
    return [
        Row(0, keys),
        *(Row(number, [_cell(entry.get(key)) for key in keys]) for number, entry in objects),
    ]


def _cell(value: object) -> str:
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    return "" if value is None else _clean(value) if isinstance(value, str) else json.dumps(value)


def _clean(cell: str) -> str:
    return cell.strip().strip("\ufeff\u200b\x1a\0")
