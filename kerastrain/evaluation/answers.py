"""`predict`'s rows, and the files that hold them."""

import contextlib
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from kerastrain.evaluation.spreadsheet import csv_rows


@dataclass(frozen=True)
class Choice:
    class_name: str
    class_id: int
    probability: float


@dataclass(frozen=True)
class Prediction:
    filename: str
    top: tuple[Choice, ...] = ()  # most probable first; empty when the file could not be read
    error: str | None = None


Write = Callable[[Prediction], object]


@contextlib.contextmanager
def writing(path: Path, top_k: int) -> Iterator[Write]:
    """Yields a function that writes one prediction, in the format that the suffix names."""
    if path.suffix.lower() == ".jsonl":
        with path.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
            yield lambda prediction: file.write(_json_line(prediction))
        return
    endings = ["", *(f"_{place}" for place in range(2, top_k + 1))]
    columns = [name + ending for ending in endings for name in ("class_name", "class_id", "probability")]
    with csv_rows(path, ("filename", *columns, "error")) as write:

        def write_row(prediction: Prediction) -> None:
            cells = [value for choice in prediction.top for value in vars(choice).values()]
            write((prediction.filename, *(cells or [None] * len(columns)), prediction.error))

        yield write_row


def _json_line(prediction: Prediction) -> str:
    top = [vars(choice) | {"probability": float(f"{choice.probability:.7g}")} for choice in prediction.top]
    best = top[0] if top else {"class_name": None, "class_id": None, "probability": None}
    row = {"filename": prediction.filename, **best, "top": top, "error": prediction.error}
    # Left as they are, these three would end the line for some readers.
    breaks = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}
    return json.dumps(row, ensure_ascii=False).translate(breaks) + "\n"
