"""A file to rows of text: delimited text, JSON, a spreadsheet, Parquet, XML or a MATLAB file."""

import csv
import functools
import io
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from xml.etree import ElementTree

from kerastrain.errors import InputError
from kerastrain.records import limits
from kerastrain.records.listing import IMAGE_SUFFIXES, has_image_suffix, head_of
from kerastrain.records.names import split_in
from kerastrain.sources.nested import Row, as_rows, as_text, clean, flattened, json_readings
from kerastrain.text import read_text

DELIMITED = (".csv", ".tsv", ".jsonl", ".ndjson")
LISTS = (".txt", ".lst", ".list", ".tab")
_UP_TO_SUFFIX = re.compile(rf"(.*?(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))}))\s+(.*)", re.IGNORECASE)


class NoImagesNamed(InputError):
    """No column names an image, so this may be no table of labels at all."""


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
        return [rows.__iter__ for rows in json_readings(re.sub(r"(?m)^[ \t]*(?:#|//).*", "", text))]
    sample = text[:65536]
    delimiters = sorted((mark for mark in ",\t;|" if mark in sample), key=sample.count, reverse=True)
    # An id with spaces, alone or before its label; a label or an id before a path; a path amid other cells.
    cuts = (lambda x: [x], lambda x: x.rsplit(None, 1), lambda x: x.split(None, 1), str.split)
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
                if any(stripped := [clean(cell) for cell in cells]):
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
    rests = {match[2] for match in map(_path_and_rest, map(clean, lines)) if match}
    splits = {split_in(words[-1]) if len(words) > 1 else None for words in map(str.split, rests)}
    with_split = len(splits) > 1 and None not in splits
    for number, line in enumerate(map(clean, lines), 1):
        if match := _path_and_rest(line):
            rest = match[2].rsplit(None, 1) if with_split else [match[2]]
            yield Row(number, [match[1], *(cell.strip('"') for cell in rest)])
        elif line:
            yield Row(number, [line] if line.lower().endswith(IMAGE_SUFFIXES) else line.split())


def _path_and_rest(line: str) -> re.Match[str] | None:
    return re.fullmatch(r'"([^"]*)"\s+(.*)', line) or _UP_TO_SUFFIX.fullmatch(line)


def _cut(text: str, cut: Callable[[str], list[str]]) -> Iterator[Row]:
    for number, line in enumerate(map(clean, io.StringIO(text)), 1):
        if line:
            yield Row(number, cut(line))


def _spreadsheet(path: Path) -> dict[str, list[Row]]:
    from python_calamine import CalamineWorkbook

    with path.open("rb") as file:
        book = CalamineWorkbook.from_filelike(file)
    found = {}
    for name in book.sheet_names:
        lines = enumerate(book.get_sheet_by_name(name).to_python(skip_empty_area=False), 1)
        if rows := [Row(number, cells) for number, line in lines if any(cells := list(map(as_text, line)))]:
            found[name] = rows
    return found if len(found) > 1 else {"": next(iter(found.values()), [])}


def _parquet(path: Path) -> dict[str, list[Row]]:
    from pyarrow import parquet

    with parquet.ParquetFile(path) as file:
        records = (record for batch in file.iter_batches(1024) for record in batch.to_pylist())
        return {"": as_rows(enumerate(map(flattened, records), 1))}


def _feather(path: Path) -> dict[str, list[Row]]:
    from pyarrow import feather

    return {"": as_rows(enumerate(map(flattened, feather.read_table(path).to_pylist()), 1))}


def _matlab(path: Path) -> dict[str, list[Row]]:
    """The longest variables are the columns; an array of structures is flattened."""
    from scipy.io import loadmat

    variables = loadmat(path, simplify_cells=True)
    arrays = {k: v for k, v in variables.items() if isinstance(v, list) or getattr(v, "ndim", 0) == 1}
    longest = max(map(len, arrays.values()), default=0)
    columns = {key: values for key, values in arrays.items() if len(values) == longest}
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    return {
        "": as_rows(enumerate((flattened(row if len(row) > 1 else list(row.values())) for row in rows), 1))
    }


def _xml(path: Path) -> dict[str, list[Row]]:
    """A record for each tag inside an element that names an image, as CVAT writes them."""
    images = (e for e in ElementTree.parse(path).iter() if any(map(has_image_suffix, e.attrib.values())))
    records = ({**inner.attrib, **image.attrib} for image in images for inner in list(image) or [image])
    return {"": as_rows(enumerate(records, 1))}


# Formats that a library reads: how the file starts, what messages call it, and its reader.
_BINARY: tuple[tuple[bytes, str, Callable[[Path], dict[str, list[Row]]]], ...] = (
    (rb"PK\x03\x04|\xd0\xcf\x11\xe0", "a spreadsheet", _spreadsheet),
    (rb"PAR1[\x00-\x1f]", "Parquet", _parquet),
    (rb"ARROW1", "Feather", _feather),
    (rb"MATLAB \d", "a MATLAB file", _matlab),
    (rb"(\xef\xbb\xbf)?\s*<(\?xml|annotations)", "XML", _xml),
)
SUFFIXES = (
    *DELIMITED,
    *LISTS,
    ".json",
    ".xlsx",
    ".xlsm",
    ".xls",
    ".ods",
    ".parquet",
    ".feather",
    ".mat",
    ".xml",
)
