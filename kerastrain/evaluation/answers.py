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
def writing(path: Path, columns: Sequence[str]) -> Iterator[Write]:
    """Yields a function that writes one prediction, in the format that the suffix names."""
    if path.suffix.lower() == ".jsonl":
        with path.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
            yield lambda prediction: file.write(_json_line(prediction))
        return
    blank = [None] * len(columns)
    with csv_rows(path, ("filename", *columns, "error")) as write:
        yield lambda row: write((row.filename, *(row.cells() if row.error is None else blank), row.error))


def _json_line(prediction: Prediction) -> str:
    row = {"filename": prediction.filename, **_rounded(prediction.to_json()), "error": prediction.error}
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
