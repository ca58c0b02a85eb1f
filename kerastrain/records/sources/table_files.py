"""A file to rows of text: delimited text, JSON, a spreadsheet, Parquet, XML or a MATLAB file."""

import collections
import csv
import functools
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from kerastrain.errors import InputError
from kerastrain.records import limits
from kerastrain.records.listing import IMAGE_SUFFIXES, has_image_suffix, head_of
from kerastrain.records.names import split_in
from kerastrain.text import read_text

DELIMITED = (".csv", ".tsv", ".jsonl", ".ndjson")
LISTS = (".txt", ".lst", ".list", ".tab")
NOT_DONE = "(no annotation)"  # the label of a Label Studio task that is still open
_UP_TO_SUFFIX = re.compile(rf"(.*?(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))}))\s+(.*)", re.IGNORECASE)


class NoImagesNamed(InputError):
    """No column names an image, so this may be no table of labels at all."""


class Row(NamedTuple):
    line: int  # 0 for a header that the format itself declares
    cells: list[str]


Rows = Callable[[], Iterator[Row]]


def sheets(path: Path, encoding: str | None, warn: Callable[[str], None]) -> dict[str, list[Rows]]:
    """The file's tables, by the name of their sheet if it has several, each with its possible readings."""
    if path.is_file() and path.stat().st_size > limits.MAX_TABLE_BYTES:
        raise InputError(f"it is above the limit of {limits.MAX_TABLE_BYTES:,} bytes. Is it the table?")
    head = head_of(path, 128)
    for mark, kind, read in _BINARY:
        if re.match(mark, head):
            try:
                return {name: [rows.__iter__] for name, rows in read(path).items()}
            except Exception as error:  # Each library has its own errors for damaged input.
                raise InputError(f"it cannot be read as {kind} ({error}). Save it as CSV.") from error
    return {"": readings(table_text(path, encoding, warn))}


def table_text(path: Path, encoding: str | None, warn: Callable[[str], None]) -> str:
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
    if re.match(r'(?:\s*(?:#|//).*\n)*\s*(?:\{|\[\s*[{["])', text[:4096]):
        return [rows.__iter__ for rows in _json_readings(re.sub(r"(?m)^[ \t]*(?:#|//).*", "", text))]
    sample = text[:65536]
    delimiters = sorted((mark for mark in ",\t;|" if mark in sample), key=sample.count, reverse=True)
    # An id with spaces, alone or before its label; then a label or an id before a path.
    cuts = (lambda line: [line], lambda line: line.rsplit(None, 1), lambda line: line.split(None, 1))
    return [
        *(_delimited(text, mark) for mark in delimiters),
        functools.partial(_spaced, text),
        *(functools.partial(_cut, text, cut) for cut in cuts),
    ]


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


def _cut(text: str, cut: Callable[[str], list[str]]) -> Iterator[Row]:
    for number, line in enumerate(map(_clean, io.StringIO(text)), 1):
        if line:
            yield Row(number, cut(line))


def _json_readings(text: str) -> list[list[Row]]:
    def parse(content: str) -> Any:
        return json.loads(content, parse_int=str, parse_float=str)  # Numbers stay as they were written.

    try:
        whole = parse(text)
        return [_rows(enumerate(records, 1)) for records in _arrangements(whole)]
    except (ValueError, RecursionError) as error:
        if not re.match(r"\s*\{.*\}\s*\n", text):
            raise InputError(f"it is not valid JSON ({error}). Save or export it again.") from error
    records = []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            records += [(number, _record(parse(line)))] if line.strip() else []
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"line {number} is not JSON ({error}). Write one object on each line."
            ) from error
    return [_rows(records)]


def _arrangements(value: Any) -> Iterator[list[dict[str, str]]]:
    """A JSON object may be one record, a column under each key, or a map from names, classes or splits."""
    if isinstance(value, dict):
        lists = {key: child for key, child in value.items() if isinstance(child, list) and child}
        if {"images", "annotations"} <= set(lists) and isinstance(lists["images"][0], dict):
            yield _coco(value)
            return
        if not lists:
            yield [_record(value)]
        elif len(lists) > 1 and len(set(map(len, lists.values()))) == 1:
            yield [_record(dict(zip(lists, row, strict=True))) for row in zip(*lists.values(), strict=True)]
    yield list(_records(value, "key"))


def _records(value: Any, column: str) -> Iterator[dict[str, str]]:
    """The keys above a record become its first cells."""
    if not isinstance(value, dict):
        yield from map(_record, value if isinstance(value, list) else [value])
        return
    # Scalars beside lists describe the file, as `version` does.
    nested = {key: child for key, child in value.items() if isinstance(child, list | dict)}
    lists = {key: child for key, child in nested.items() if isinstance(child, list)}
    alike = len(nested) > 3 and not lists and len({tuple(child) for child in nested.values()}) == 1
    for key, child in (value if any(map(has_image_suffix, value)) else lists or nested or value).items():
        for record in (
            [_record(child)] if alike or has_image_suffix(key) else _records(child, f"inner {column}")
        ):
            yield {column: _clean(key), **record}


def _record(value: Any, prefix: str = "") -> dict[str, str]:
    """Flattens an entry: nested keys are joined with dots, and a list of one is its element."""
    if isinstance(value, list) and len(value) == 1:
        return _record(value[0], prefix)
    if isinstance(value, list) and not prefix:
        value = {f"column {number}": cell for number, cell in enumerate(value, 1)}
    if not isinstance(value, dict):
        return {prefix.removesuffix(".") or "value": _cell(value)}
    if isinstance(value.get("data"), dict) and isinstance(value.get("annotations"), list):
        done = [
            note for note in value["annotations"] if isinstance(note, dict) and not note.get("was_cancelled")
        ]
        value = {**value["data"], "label": _choices(done) if done else NOT_DONE}
    return {
        name: cell for key, child in value.items() for name, cell in _record(child, f"{prefix}{key}.").items()
    }


def _choices(annotations: list[Any]) -> list[str] | None:
    """Label Studio's classes for an image: those of most annotators, and none if they are evenly split."""
    votes = collections.Counter(
        tuple(c for result in a.get("result") or () for c in result.get("value", {}).get("choices", ()))
        for a in annotations
    )
    del votes[()]
    ranked = [*votes.most_common(2), ((), 0), ((), 0)]
    return list(ranked[0][0]) if ranked[0][1] > ranked[1][1] else None


def _coco(value: dict[str, Any]) -> list[dict[str, str]]:
    """One record for each image and class that it shows."""
    names = {entry.get("id"): entry.get("name") for entry in map(_record, value.get("categories") or ())}
    shown: dict[str | None, dict[str | None, None]] = collections.defaultdict(dict)
    for note in map(_record, value["annotations"]):
        shown[note.get("image_id")][names.get(note.get("category_id")) or note.get("category_id")] = None
    return [
        {**image, "label": label or ""}
        for image in map(_record, value["images"])
        for label in shown.get(image.get("id"), [None])
    ]


def _rows(records: Iterable[tuple[int, dict[str, str]]]) -> list[Row]:
    keys: dict[str, None] = {}
    rows = []
    for number, record in records:
        keys |= dict.fromkeys(record)
        rows.append(Row(number, [record.get(key, "") for key in keys]))
    return [Row(0, list(keys)), *rows]


def _spreadsheet(path: Path) -> dict[str, list[Row]]:
    from python_calamine import CalamineWorkbook

    with path.open("rb") as file:
        book = CalamineWorkbook.from_filelike(file)
    found = {}
    for name in book.sheet_names:
        lines = enumerate(book.get_sheet_by_name(name).to_python(skip_empty_area=False), 1)
        if rows := [Row(number, cells) for number, line in lines if any(cells := list(map(_cell, line)))]:
            found[name] = rows
    return found if len(found) > 1 else {"": next(iter(found.values()), [])}


def _parquet(path: Path) -> dict[str, list[Row]]:
    from pyarrow import parquet

    with parquet.ParquetFile(path) as file:
        records = (record for batch in file.iter_batches(1024) for record in batch.to_pylist())
        return {"": _rows(enumerate(map(_record, records), 1))}


def _matlab(path: Path) -> dict[str, list[Row]]:
    """The longest variables are the columns; an array of structures is flattened."""
    from scipy.io import loadmat

    variables = loadmat(path, simplify_cells=True)
    arrays = {k: v for k, v in variables.items() if isinstance(v, list) or getattr(v, "ndim", 0) == 1}
    longest = max(map(len, arrays.values()), default=0)
    columns = {key: values for key, values in arrays.items() if len(values) == longest}
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    return {"": _rows(enumerate((_record(row if len(row) > 1 else list(row.values())) for row in rows), 1))}


def _xml(path: Path) -> dict[str, list[Row]]:
    """A record for each tag inside an element that names an image, as CVAT writes them."""
    images = (e for e in ElementTree.parse(path).iter() if any(map(has_image_suffix, e.attrib.values())))
    records = ({**inner.attrib, **image.attrib} for image in images for inner in list(image) or [image])
    return {"": _rows(enumerate(records, 1))}


def _cell(value: object) -> str:
    if value is None or (isinstance(value, list) and not value):
        return ""
    if isinstance(value, list | bool):
        return json.dumps(value, default=str)
    return _clean(str(int(value) if isinstance(value, float) and value.is_integer() else value))


def _clean(cell: str) -> str:
    return cell.strip().strip("\ufeff\u200b\x1a\0")


# Formats that a library reads: how the file starts, what messages call it, and its reader.
_BINARY: tuple[tuple[bytes, str, Callable[[Path], dict[str, list[Row]]]], ...] = (
    (rb"PK\x03\x04|\xd0\xcf\x11\xe0", "a spreadsheet", _spreadsheet),
    (rb"PAR1[\x00-\x1f]", "Parquet", _parquet),
    (rb"MATLAB \d", "a MATLAB file", _matlab),
    (rb"(\xef\xbb\xbf)?\s*<(\?xml|annotations)", "XML", _xml),
)
SUFFIXES = (*DELIMITED, *LISTS, ".json", ".xlsx", ".xlsm", ".xls", ".ods", ".parquet", ".mat", ".xml")
