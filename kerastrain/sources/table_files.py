"""A file to rows of text: delimited text, JSON, a spreadsheet, Parquet, XML or a MATLAB file."""

import contextlib
import csv
import functools
import io
import json
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from kerastrain.errors import InputError
from kerastrain.records import limits
from kerastrain.records.listing import IMAGE_SUFFIXES, has_image_suffix, head_of
from kerastrain.records.names import canonical, split_in
from kerastrain.sources.nested import Fields, as_text, clean, flattened, json_records
from kerastrain.text import read_text

TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".lst", ".list", ".tab", ".jsonl", ".ndjson")
SUFFIXES = (*TEXT_SUFFIXES, ".json", ".xlsx", ".xlsm", ".xls", ".ods", ".parquet", ".mat", ".xml")
_UP_TO_SUFFIX = re.compile(rf"(.*?(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))}))\s+(.*)", re.IGNORECASE)
_END = "\x1a end of the table"


class TextRow(NamedTuple):
    line: int  # 0 for a header that the format itself declares
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


Cut = Callable[[], Iterable[TextRow]]  # one way to divide a file into rows and cells


@dataclass(frozen=True)
class Sheet:
    """One table of a file. Which of its `cuts` is right shows in the images that the cells then name."""

    title: str  # empty unless the file has several
    cuts: Sequence[Cut]
    classes: dict[str, tuple[str, ...]] = field(default_factory=dict)  # declared for columns of numbers


def read_sheets(path: Path, encoding: str | None, warn: Callable[[str], None]) -> list[Sheet]:
    """Reads a file of any table format. An error states only the cause."""
    if path.is_file() and path.stat().st_size > limits.MAX_TABLE_BYTES:
        raise InputError(f"it is above the limit of {limits.MAX_TABLE_BYTES:,} bytes. Is it the table?")
    head = head_of(path, 128)
    for mark, kind, read in _BINARY:
        if re.match(mark, head):
            try:
                return read(path)
            except InputError:
                raise
            except Exception as error:  # Each library has its own errors for damaged input.
                raise InputError(f"it cannot be read as {kind} ({error}). Save it as CSV.") from error
    return [Sheet("", _cuts(table_text(path, encoding, warn)))]


def table_text(path: Path, encoding: str | None, warn: Callable[[str], None]) -> str:
    if not encoding:
        return read_text(path, warn=warn, fix="save it as UTF-8, or pass --table_encoding")
    try:
        return path.read_text(encoding).removeprefix("\ufeff")
    except UnicodeError:
        raise InputError(f"it is not in --table_encoding={encoding}. Correct or drop the flag.") from None


def _cuts(text: str) -> list[Cut]:
    if not text.strip():
        raise InputError("the file is empty. Save the table again.")
    if re.match(r'(?:\s*(?:#|//).*\n)*\s*(?:\{|\[\s*[{["])', text[:4096]):
        plain = re.sub(r"(?m)^[ \t]*(?:#|//).*", "", text)
        return [functools.partial(as_rows, records) for records in json_records(plain)]
    sample = text[:65536]
    delimiters = sorted((mark for mark in ",\t;|" if mark in sample), key=sample.count, reverse=True)
    # A path before its label; an id with spaces, alone or before its label; a path after or amid other cells.
    ways = (_after_path, lambda x: [x.strip('"')], lambda x: x.rsplit(None, 1), str.split, _after_first_word)
    return [
        *(functools.partial(_delimited, text, mark) for mark in delimiters),
        *(functools.partial(_spaced, text, way) for way in ways),
    ]


@contextlib.contextmanager
def long_cells() -> Iterator[None]:
    """Lets the csv module read cells as long as the table. Its limit is global, so it is put back."""
    before = csv.field_size_limit(limits.MAX_TABLE_BYTES - 1)
    try:
        yield
    finally:
        csv.field_size_limit(before)


def _delimited(text: str, delimiter: str) -> Iterator[TextRow]:
    reader, line = csv.reader(io.StringIO(f"{text}\n{_END}"), delimiter=delimiter, skipinitialspace=True), 1
    for cells in reader:
        if cells == [_END]:
            return
        if cells and cells[-1].endswith(_END):
            raise InputError(f"a quotation mark on line {line} is never closed. Close or remove it.")
        if any(stripped := list(map(clean, cells))):
            yield TextRow(line, stripped)
        line = reader.line_num + 1


def _after_first_word(line: str) -> list[str]:
    return line.split(None, 1)


def _after_path(line: str) -> list[str]:
    if match := re.fullmatch(r'"([^"]*)"\s+(.*)', line) or _UP_TO_SUFFIX.fullmatch(line):
        return [match[1], match[2].strip('"')]
    return [line] if has_image_suffix(line) else line.split(None, 1)


def _spaced(text: str, cut: Callable[[str], list[str]]) -> Iterator[TextRow]:
    """Cuts each line, and then what follows a path: `1 2 3` is three cells, and `Boeing 707` is one."""
    lines = ((number, line) for number, line in enumerate(map(clean, io.StringIO(text)), 1) if line)
    finer = _finer_cut(text[:65536].split("\n")) if cut is _after_path else None
    for number, line in lines:
        cells = cut(line)
        yield TextRow(number, [cells[0], *finer(cells[1])] if finer and len(cells) > 1 else cells)


def _finer_cut(lines: list[str]) -> Callable[[str], list[str]] | None:
    rows = (_after_path(line) for line in map(clean, lines[:-1] or lines) if line and line[0] != "#")
    rests = [cells[1].split() for cells in rows if len(cells) > 1]
    body = rests[1:] or rests  # The first may be titles.
    if len(set(map(len, body))) == 1:
        numeric = [
            all(re.fullmatch(r"-?[\d.]+", word) for word in words) for words in zip(*body, strict=True)
        ]
        if all(numeric) or (len(numeric) > 2 and any(numeric)):
            return str.split
    # The last word is a split only if it is one on every line and varies, as `bullet train` is a label.
    splits = {split_in(words[-1]) if len(words) > 1 else None for words in body}
    return (lambda rest: rest.rsplit(None, 1)) if len(splits) > 1 and None not in splits else None


def as_rows(records: Iterable[tuple[int, Fields]]) -> list[TextRow]:
    titles: dict[str, None] = {}
    rows = []
    for number, record in records:
        titles |= dict.fromkeys(record)
        rows.append(TextRow(number, [record.get(title, "") for title in titles]))
    return [TextRow(0, list(map(clean, titles))), *rows]


def of_records(records: Iterable[Any], classes: dict[str, tuple[str, ...]] | None = None) -> list[Sheet]:
    return [Sheet("", [as_rows(enumerate(map(flattened, records), 1)).copy], classes or {})]


def _spreadsheet(path: Path) -> list[Sheet]:
    from python_calamine import CalamineWorkbook, MergedCellsNotSupported

    _require_compact(path)
    with path.open("rb") as file:
        book = CalamineWorkbook.from_filelike(file)
    found = {}
    for name in book.sheet_names:
        try:
            sheet = book.get_sheet_by_name(name, load_merged_cells=True)
            merged = sheet.merged_cell_ranges
        except MergedCellsNotSupported:
            sheet, merged = book.get_sheet_by_name(name, load_merged_cells=False), []
        grid = [list(map(as_text, line)) for line in sheet.to_python(False, preserve_errors=True)]
        for (top, left), (bottom, _) in merged:  # A merged cell speaks for all its rows.
            for line in grid[top + 1 : bottom + 1]:
                line[left : left + 1] = grid[top][left : left + 1]
        if rows := [TextRow(number, cells) for number, cells in enumerate(grid, 1) if any(cells)]:
            found[name] = rows
    return [Sheet(name if len(found) > 1 else "", [rows.copy]) for name, rows in found.items()]


def _require_compact(path: Path) -> None:
    """Refuses a sheet with a far cell before the library sets memory aside for every cell up to it."""
    with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as book:
        limits.require_expansion(sum(member.file_size for member in book.infolist()), path)
        for name in (name for name in book.namelist() if re.fullmatch(r"xl/worksheets/[^/]*\.xml", name)):
            filled = re.findall(rb'c [^>]*?r="([A-Z]{1,3})(\d{1,7})"[^>]*(?<!/)>', book.read(name))
            column = max((letters for letters, _ in filled), key=lambda x: (len(x), x), default=b"")
            width = sum((letter - 64) * 26**place for place, letter in enumerate(reversed(column)))
            height = max((int(row) for _, row in filled), default=0)
            if limits.is_too_sparse(width * height, len(filled)):
                raise InputError(
                    f"a sheet reaches column {column.decode()} and row {height:,} with only {len(filled):,} "
                    f"cells filled, {limits.SPARSE_LIMIT}. Delete the stray cell far from the table."
                )


def _parquet(path: Path) -> list[Sheet]:
    from pyarrow import parquet

    with parquet.ParquetFile(path) as file:
        records = (record for batch in file.iter_batches(1024) for record in batch.to_pylist())
        return of_records(records, declared_classes(file.schema_arrow))


def declared_classes(schema: Any) -> dict[str, tuple[str, ...]]:
    """The class names that Hugging Face's description of a Parquet file gives its columns of numbers."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {
            title: tuple(canonical(str(name)) for name in inner["names"])
            for title, feature in features.items()
            # A list of tags wraps its ClassLabel in one of two ways.
            if (inner := feature[0] if isinstance(feature, list) else feature.get("feature", feature))
            and inner.get("_type") == "ClassLabel"
        }
    except (TypeError, LookupError, ValueError, AttributeError):
        return {}


def _matlab(path: Path) -> list[Sheet]:
    """The longest variables are the columns; an array of structures is flattened."""
    from scipy.io import loadmat

    variables = loadmat(path, simplify_cells=True)
    arrays = {k: v for k, v in variables.items() if isinstance(v, list) or getattr(v, "ndim", 0) == 1}
    longest = max(map(len, arrays.values()), default=0)
    columns = {key: values for key, values in arrays.items() if len(values) == longest}
    rows = zip(*columns.values(), strict=True)
    return of_records(dict(zip(columns, row, strict=True)) if len(row) > 1 else row[0] for row in rows)


def _xml(path: Path) -> list[Sheet]:
    """A record for each tag inside an element that names an image, as CVAT writes them."""
    images = (e for e in ElementTree.parse(path).iter() if any(map(has_image_suffix, e.attrib.values())))
    return of_records(
        {**inner.attrib, **image.attrib} for image in images for inner in list(image) or [image]
    )


# Formats that a library reads: how the file starts, what messages call it, and its reader.
_BINARY: tuple[tuple[bytes, str, Callable[[Path], list[Sheet]]], ...] = (
    (rb"PK\x03\x04|\xd0\xcf\x11\xe0", "a spreadsheet", _spreadsheet),
    (rb"PAR1[\x00-\x1f]", "Parquet", _parquet),
    (rb"MATLAB \d", "a MATLAB file", _matlab),
    (rb"(\xef\xbb\xbf)?\s*<(\?xml|annotations)", "XML", _xml),
)
