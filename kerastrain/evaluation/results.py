"""Writes an evaluation's files, such as `eval.json` and `predictions.csv`, and reads them back."""

import csv
import dataclasses
import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kerastrain import storage
from kerastrain.errors import InputError
from kerastrain.records.exclusion import as_line
from kerastrain.spreadsheet import csv_rows, restore
from kerastrain.tasks import NEWEST_FORMAT, task_named
from kerastrain.tasks.results import Outcomes, Scores

SCORES_NAME = "eval.json"
PREDICTIONS_NAME = "predictions.csv"
REPORT_NAME = "report.html"
SEEN_NAME = "seen_in_training.txt"


def write_results(output: Path, scores: Scores, outcomes: Outcomes, report: str) -> None:
    """Replaces nothing until all three files are written, and replaces `eval.json` last."""
    with (
        storage.publishing(output / SCORES_NAME) as scores_path,
        storage.publishing(output / PREDICTIONS_NAME) as predictions_path,
        storage.publishing(output / REPORT_NAME) as report_path,
    ):
        with scores_path.open("w", encoding="utf-8", errors="backslashreplace") as file:
            file.writelines(map(storage.with_urls, _json_pieces(scores)))
        _write_predictions(predictions_path, outcomes, scores.classes)
        report_path.write_text(storage.with_urls(report), encoding="utf-8", errors="backslashreplace")


def write_seen(output: Path, filenames: Sequence[str], seen: np.ndarray) -> None:
    """Lists the scored images that were trained on, for `--exclude`, when some but not all were."""
    if seen.any() and not seen.all():
        lines = filter(None, map(as_line, itertools.compress(filenames, seen)))
        storage.write_text(output / SEEN_NAME, "".join(f"{line}\n" for line in lines))


def read_seen(folder: Path) -> set[str]:
    """The lines that `write_seen` wrote."""
    path = folder / SEEN_NAME
    return set(path.read_text("utf-8", "replace").split("\n")) if path.is_file() else set()


def read_scores(folder: Path) -> dict[str, Any]:
    return storage.read_versioned(folder / SCORES_NAME, NEWEST_FORMAT, dict, "Repeat the evaluation.")


def read_answers(folder: Path, column: str) -> Iterator[tuple[str, str, float]]:
    """Yields each example's file name, its label, and its figure in `column`."""
    path = folder / PREDICTIONS_NAME
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            for row in csv.DictReader(file):
                yield restore(row["filename"]), restore(row["label"]), float(row[column])
    except (OSError, ValueError, KeyError, TypeError, csv.Error) as error:
        raise InputError(f"Cannot read {path} ({error!r}). Repeat the evaluation.") from error


def _write_predictions(path: Path, outcomes: Outcomes, classes: list[str]) -> None:
    columns = {"filename": outcomes.filenames, **outcomes.columns(classes)}
    if outcomes.familiarity is not None:
        columns["familiarity"] = outcomes.familiarity.tolist()
    if outcomes.accepted is not None:
        columns["accepted"] = outcomes.accepted.astype(int).tolist()
    with csv_rows(path, columns) as write:
        for row in zip(*columns.values(), strict=True):
            write(row)


def _json_pieces(scores: Scores) -> Iterator[str]:
    """One line for each row of a table. Plain indenting would give a large matrix a million lines."""
    encode = json.JSONEncoder(ensure_ascii=False, default=dataclasses.asdict).encode
    values, tables = {}, {}
    for name, value in scores.to_json().items():
        if isinstance(value, np.ndarray):
            tables[name] = (json.dumps(row.tolist(), separators=(",", ":")) for row in value)
        elif isinstance(value, tuple) and all(map(dataclasses.is_dataclass, value)):
            tables[name] = (encode(row) for row in value)
        else:
            values[name] = value
    yield f'{{\n  "format_version": {task_named(scores.task).format_version}'
    for name, value in values.items():
        yield f',\n  "{name}": {encode(value)}'
    for name, lines in tables.items():
        yield f',\n  "{name}": ['
        yield from (f"{',' if index else ''}\n    {line}" for index, line in enumerate(lines))
        yield "\n  ]"
    yield "\n}\n"
