"""Nested values to flat rows of text: JSON in its usual arrangements, Label Studio's and COCO's included."""

import collections
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from kerastrain.errors import InputError
from kerastrain.records.listing import has_image_suffix

NOT_DONE = "(no annotation)"  # the label of a Label Studio task that is still open


class Row(NamedTuple):
    line: int  # 0 for a header that the format itself declares
    cells: list[str]


def json_readings(text: str) -> list[list[Row]]:
    def parse(content: str) -> Any:
        return json.loads(content, parse_int=str, parse_float=str)  # Numbers stay as they were written.

    try:
        whole = parse(text)
        return [as_rows(enumerate(records, 1)) for records in _arrangements(whole)]
    except (ValueError, RecursionError) as error:
        if not re.match(r"\s*\{.*\}\s*\n", text):
            raise InputError(f"it is not valid JSON ({error}). Save or export it again.") from error
    records: dict[int, Any] = {}
    for number, line in enumerate(text.split("\n"), 1):
        try:
            records |= {number: parse(line)} if line.strip() else {}
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"line {number} is not JSON ({error}). Write one object on each line."
            ) from error
    return [as_rows(zip(records, map(flattened, _as_tasks(list(records.values()))), strict=True))]


def _arrangements(value: Any) -> Iterator[list[dict[str, str]]]:
    """A JSON object may be one record, a column under each key, or a map from names, classes or splits."""
    if isinstance(value, dict):
        lists = {key: child for key, child in value.items() if isinstance(child, list) and child}
        if {"images", "annotations"} <= set(lists) and isinstance(lists["images"][0], dict):
            yield _coco(value)
            return
        if isinstance(value.get("labels"), dict) and "classes" in lists:
            names = {str(number): as_text(name) for number, name in enumerate(lists["classes"])}
            labels = {name: as_text(label) for name, label in value["labels"].items()}
            yield [{"id": name, "label": names.get(label, label)} for name, label in labels.items()]
        if not lists:
            yield [flattened(value)]
        elif len(lists) > 1 and len(set(map(len, lists.values()))) == 1:
            yield [flattened(dict(zip(lists, row, strict=True))) for row in zip(*lists.values(), strict=True)]
    yield list(_records(_as_tasks(value) if isinstance(value, list) else value, "key"))


def _records(value: Any, column: str) -> Iterator[dict[str, str]]:
    """The keys above a record become its first cells."""
    if not isinstance(value, dict):
        yield from map(flattened, value if isinstance(value, list) else [value])
        return
    # Scalars beside lists describe the file, as `version` does.
    nested = {key: child for key, child in value.items() if isinstance(child, list | dict)}
    lists = {key: child for key, child in nested.items() if isinstance(child, list)}
    alike = len(nested) > 3 and not lists and len({tuple(child) for child in nested.values()}) == 1
    for key, child in (value if any(map(has_image_suffix, value)) else lists or nested or value).items():
        for record in (
            [flattened(child)] if alike or has_image_suffix(key) else _records(child, f"inner {column}")
        ):
            yield {column: clean(key), **record}


def flattened(value: Any, prefix: str = "") -> dict[str, str]:
    """Flattens an entry: nested keys are joined with dots, and a list of one is its element."""
    if isinstance(value, list) and len(value) == 1:
        return flattened(value[0], prefix)
    if isinstance(value, list) and not prefix:
        value = {f"column {number}": cell for number, cell in enumerate(value, 1)}
    if not isinstance(value, dict):
        return {prefix.removesuffix(".") or "value": as_text(value)}
    return {
        name: cell
        for key, child in value.items()
        for name, cell in flattened(child, f"{prefix}{key}.").items()
    }


def _as_tasks(values: list[Any]) -> list[Any]:
    """Gives Label Studio's tasks a column for each question. Anything else stays as it is."""
    if not all(isinstance(value, dict) and isinstance(value.get("data"), dict) for value in values):
        return values
    notes = [value.get("annotations", value.get("completions")) for value in values]
    if not all(isinstance(listed, list) for listed in notes):
        return values
    done = [
        [_answers(a) for a in listed if isinstance(a, dict) and not a.get("was_cancelled")]
        for listed in notes
    ]
    questions = list(dict.fromkeys(question for answers in done for one in answers for question in one))
    titles = {q: q for q in questions} if len(questions) > 1 else {"".join(questions): "label"}
    return [
        value["data"] | {title: _vote(answers, q) if answers else NOT_DONE for q, title in titles.items()}
        for value, answers in zip(values, done, strict=True)
    ]


def _answers(annotation: dict[str, Any]) -> dict[str, tuple[str, ...]]:
    """One annotator's classes for each question: its choices, a taxonomy's leaves, or else its regions'."""
    chosen: dict[str, set[str]] = collections.defaultdict(set)
    drawn: dict[str, set[str]] = collections.defaultdict(set)
    for result in annotation.get("result") or ():
        given = result.get("value") if isinstance(result, dict) else None
        for kind, picks in given.items() if isinstance(given, dict) else ():
            if isinstance(picks, list) and (kind in ("choices", "taxonomy") or kind.endswith("labels")):
                names = (as_text(pick[-1] if isinstance(pick, list) and pick else pick) for pick in picks)
                answers = drawn if kind.endswith("labels") else chosen
                answers[str(result.get("from_name", kind))].update(names)
    return {question: tuple(sorted(names)) for question, names in (chosen or drawn).items()}


def _vote(answers: list[dict[str, tuple[str, ...]]], question: str) -> list[str] | None:
    """The classes that most annotators gave, and none if they are evenly split."""
    votes = collections.Counter(answer[question] for answer in answers if answer.get(question))
    ranked = [*votes.most_common(2), ((), 0), ((), 0)]
    return list(ranked[0][0]) if ranked[0][1] > ranked[1][1] else None


def _coco(value: dict[str, Any]) -> list[dict[str, str]]:
    """One record for each image and class that it shows."""
    names = {entry.get("id"): entry.get("name") for entry in map(flattened, value.get("categories") or ())}
    shown: dict[str | None, dict[str | None, None]] = collections.defaultdict(dict)
    for note in map(flattened, value["annotations"]):
        shown[note.get("image_id")][names.get(note.get("category_id")) or note.get("category_id")] = None
    return [
        {**image, "label": label or ""}
        for image in map(flattened, value["images"])
        for label in shown.get(image.get("id"), [None])
    ]


def as_rows(records: Iterable[tuple[int, dict[str, str]]]) -> list[Row]:
    keys: dict[str, None] = {}
    rows = []
    for number, record in records:
        keys |= dict.fromkeys(record)
        rows.append(Row(number, [record.get(key, "") for key in keys]))
    return [Row(0, list(keys)), *rows]


def as_text(value: object) -> str:
    if value is None or (isinstance(value, list) and not value):
        return ""
    if isinstance(value, list | bool):
        return json.dumps(value, default=str)
    return clean(str(int(value) if isinstance(value, float) and value.is_integer() else value))


def clean(cell: str) -> str:
    return cell.strip().strip("\ufeff\u200b\x1a\0")
