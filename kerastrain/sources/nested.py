"""Nested values to flat records of text: JSON as it is usually arranged, Label Studio's and COCO's too."""

import collections
import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any

from kerastrain.errors import InputError
from kerastrain.records.limits import MAX_DEPTH
from kerastrain.records.listing import has_image_suffix
from kerastrain.spreadsheet import restore

Fields = dict[str, str]  # one record's cells, by their titles
TOO_DEEP = f"its values are nested deeper than the limit of {MAX_DEPTH} levels. Save it as a plain table."


def json_records(text: str) -> list[list[tuple[int, Fields]]]:
    """Returns each way to read JSON or JSON Lines as numbered records."""
    try:
        return [list(enumerate(records, 1)) for records in _arrangements(_parse(text))]
    except json.JSONDecodeError as error:
        if not re.match(r"\s*\{.*\}\s*\n", text):
            raise InputError(f"it is not valid JSON ({error}). Save or export it again.") from error
    records = []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            records += [(number, record) for record in _entry(_parse(line))] if line.strip() else []
        except json.JSONDecodeError as error:
            raise InputError(f"line {number} is not JSON ({error}). Write one object a line.") from error
    return [records]


def _parse(text: str) -> Any:
    try:
        return json.loads(text, parse_int=str, parse_float=str)  # Numbers stay as they were written.
    except RecursionError:
        raise InputError(TOO_DEEP) from None


def json_fields(text: str) -> Fields:
    """The cells of the one record in `text`, or none if it is no JSON."""
    with contextlib.suppress(ValueError):
        return flattened(_parse(text))
    return {}


def _arrangements(value: Any) -> Iterator[list[Fields]]:
    """A JSON object may be one record, a column under each key, or a map from names, classes or splits."""
    if isinstance(value, dict):
        lists = {key: child for key, child in value.items() if isinstance(child, list) and child}
        if "images" in lists and "annotations" in value and isinstance(lists["images"][0], dict):
            yield _coco(value)
            return
        if len(lists) > 1 and len(set(map(len, lists.values()))) == 1:
            yield [flattened(dict(zip(lists, row, strict=True))) for row in zip(*lists.values(), strict=True)]
        yield _entry(value)
    yield list(_records(value, "key", 0))


def _records(value: Any, title: str, depth: int) -> Iterator[Fields]:
    """The keys above a record become its first cells."""
    if not isinstance(value, dict) or depth > 2:
        for entry in value if isinstance(value, list) else [value]:
            yield from _entry(entry)
        return
    # Scalars beside lists describe the file, as `version` does.
    nested = {key: child for key, child in value.items() if isinstance(child, list | dict)}
    lists = {key: child for key, child in nested.items() if isinstance(child, list)}
    alike = len(nested) > 3 and not lists and len({tuple(child) for child in nested.values()}) == 1
    for key, child in (value if any(map(has_image_suffix, value)) else lists or nested or value).items():
        if alike or has_image_suffix(key):
            yield {title: clean(key), **flattened(child if isinstance(child, dict) else {"value": child})}
        else:
            yield from (
                {title: clean(key), **inner} for inner in _records(child, f"inner {title}", depth + 1)
            )


def _entry(value: Any) -> list[Fields]:
    """One record, or for a Label Studio task one for each annotator's answer."""
    if isinstance(value, list):
        value = {f"column {number}": cell for number, cell in enumerate(value, 1)}
    is_task = isinstance(value, dict) and isinstance(value.get("data"), dict)
    notes = value.get("annotations", value.get("completions")) if is_task else None
    if not isinstance(notes, list):
        return [flattened(value)]
    done = [note for note in notes if isinstance(note, dict) and not note.get("was_cancelled")]
    answers = [{**_answers(note), "annotator": str(number)} for number, note in enumerate(done, 1)]
    return [flattened(value["data"]) | answer for answer in answers or [{"annotator": ""}]]


def _answers(annotation: dict[str, Any]) -> Fields:
    """One annotator's choices for each question."""
    answers: dict[str, list[str]] = collections.defaultdict(list)
    for result in annotation.get("result") or ():
        if isinstance(result, dict) and (picks := _picks(result.get("value"))):
            answers[str(result.get("from_name", "label"))] += picks
    return {question: as_text(sorted(set(picks))) for question, picks in answers.items()}


def _picks(value: Any) -> list[str] | None:
    """The classes in Label Studio's results: choices, whole paths of a taxonomy, or regions' labels."""
    found = None
    for result in value if isinstance(value, list) else [value]:
        for kind, picks in result.items() if isinstance(result, dict) else ():
            if isinstance(picks, list) and re.fullmatch("choices|taxonomy|.+labels", kind):
                paths = (pick if isinstance(pick, list) else [pick] for pick in picks)
                found = (found or []) + ["/".join(map(as_text, path)) for path in paths]
    return found


def from_label_studio(cell: str) -> str:
    """Turns a CSV cell such as `{"choices": ["a", "b"]}` into a plain list. Any other stays as it is."""
    with contextlib.suppress(ValueError):
        if cell.startswith(('{"', '[{"')) and (picks := _picks(_parse(cell))) is not None:
            return as_text(picks)
    return cell


def _coco(value: dict[str, Any]) -> list[Fields]:
    """One record for each image, with the list of the classes that it shows."""
    names = {entry.get("id"): entry.get("name") for entry in map(flattened, value.get("categories") or ())}
    shown: dict[str, dict[str, None]] = collections.defaultdict(dict)
    for note in value["annotations"] or ():
        if isinstance(note, dict):
            category = as_text(note.get("category_id"))
            shown[as_text(note.get("image_id"))][names.get(category) or category] = None
    return [{**x, "label": as_text(list(shown[x.get("id", "")]))} for x in map(flattened, value["images"])]


def flattened(value: Any, prefix: str = "", depth: int = 0) -> Fields:
    """Joins nested keys with dots. A list of plain values stays one cell."""
    if depth > MAX_DEPTH:
        raise InputError(TOO_DEEP)
    if isinstance(value, list | dict):
        if prefix and len(value if isinstance(value, dict) else ()) <= 1 and (picks := _picks(value)):
            value = picks
        elif isinstance(value, list) and any(isinstance(child, list | dict) for child in value):
            parts = [flattened(child, prefix, depth + 1) for child in value]
            titles = dict.fromkeys(title for part in parts for title in part)
            lists = {title: as_text([part.get(title, "") for part in parts]) for title in titles}
            return parts[0] if len(parts) == 1 else lists
    if not isinstance(value, dict):
        return {prefix.removesuffix(".") or "value": as_text(value)}
    fields: Fields = {}
    for key, child in value.items():
        fields |= flattened(child, f"{prefix}{key}.", depth + 1)
    return fields


def as_text(value: object) -> str:
    """A typed value as the cell that a CSV file would hold."""
    if isinstance(value, list | bool):
        return json.dumps(value, default=str, ensure_ascii=False)
    if value is None or value != value:  # pandas writes a gap as NaN.
        return ""
    return clean(str(int(value) if isinstance(value, float) and value.is_integer() else value))


def clean(cell: str) -> str:
    """Drops stray spaces and marks, and the apostrophe by which our own tables guard against formulas."""
    cell = cell.strip().strip("\ufeff\u200b\x1a\0")
    return restore(cell) if "'" in cell else cell
