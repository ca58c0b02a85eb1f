"""The files that hold `predict`'s rows."""

import contextlib
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from kerastrain.spreadsheet import csv_rows
from kerastrain.tasks.results import Prediction

Write = Callable[[Prediction], object]


@contextlib.contextmanager
def writing(path: Path, columns: Sequence[str], verdicts: Sequence[str]) -> Iterator[Write]:
    """Yields a function that writes one prediction, in the format that the suffix names.

    `columns` are the task's, and `verdicts` are those of `familiarity` and `accepted` that the model gives.
    """
    if path.suffix.lower() == ".jsonl":
        with path.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
            yield lambda prediction: file.write(_json_line(prediction, verdicts))
        return
    blank = [None] * (len(columns) + len(verdicts))

    def cells(row: Prediction) -> list[object]:
        given = {"familiarity": row.familiarity, "accepted": int(bool(row.accepted))}
        return [*row.cells(), *(given[name] for name in verdicts)]

    with csv_rows(path, ("filename", *columns, *verdicts, "error")) as write:
        yield lambda row: write((row.filename, *(cells(row) if row.error is None else blank), row.error))


def _json_line(prediction: Prediction, verdicts: Sequence[str]) -> str:
    answer = prediction.to_json() | {name: getattr(prediction, name) for name in verdicts}
    row = {"filename": prediction.filename, **_rounded(answer), "error": prediction.error}
    # Left as they are, these three would end the line for some readers.
    breaks = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}
    return json.dumps(row, ensure_ascii=False).translate(breaks) + "\n"


def _rounded(value: Any) -> Any:
    """JSON values, with floats cut to the seven digits that float32 has."""
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_rounded(item) for item in value]
    return float(f"{value:.7g}") if isinstance(value, float) else value
