"""One evaluation as a value, and its files, such as `eval.json` and `predictions.csv`. No TensorFlow."""

from __future__ import annotations

import csv
import dataclasses
import itertools
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
import numpy as np

from kerastrain import storage
from kerastrain.errors import InputError
from kerastrain.evaluation.achieved import Achieved
from kerastrain.evaluation.expected import Expected
from kerastrain.inference.provenance import Provenance
from kerastrain.report import Report
from kerastrain.runs import upgrade
from kerastrain.sources.corrections import as_line
from kerastrain.spreadsheet import csv_rows, restore
from kerastrain.tasks import scores_type
from kerastrain.tasks.results import Outcomes, Scores

if TYPE_CHECKING:
    from kerastrain.inference.decisions import CrossValidation

SCORES_NAME = "eval.json"
PREDICTIONS_NAME = "predictions.csv"
REPORT_NAME = "report.html"
SEEN_NAME = "seen_in_training.txt"
_FORMAT = 3


@dataclass(frozen=True)
class ScoredData:
    source: str = ""  # its last name only, since results are passed on to other people
    fingerprint: str = ""
    splits: tuple[str, ...] = ()
    trained_on: bool = False  # whether this is the data set that the model was trained with
    left_out: int = 0  # images of classes that the model lacks


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """What `evaluate` returns. The task's metrics, such as `accuracy`, are attributes of it too."""

    scores: Scores
    classes: tuple[str, ...] = field(default=(), repr=False)
    expected: Expected | None = None  # None when no image is new to the model
    data: ScoredData = field(default=ScoredData(), repr=False)
    model: Provenance = field(default_factory=Provenance, repr=False)
    export: str | None = field(default=None, repr=False)  # tells the exports of one set of weights apart
    # The scored images that were trained on, or are twins of such. None when that is not known.
    seen_in_training: int | None = None
    cross_validation: CrossValidation | None = field(default=None, repr=False)
    decisions: Achieved | None = field(default=None, repr=False)
    output: Path
    report: Report = field(default=Report(figures=()), repr=False)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "scores"), name)

    def to_json(self) -> dict[str, Any]:
        """The content of `eval.json`. Values may be dataclasses and arrays."""
        own = {key: x for key, x in vars(self).items() if key not in ("scores", "output", "report")}
        if self.cross_validation is not None:
            folded = dataclasses.asdict(self.cross_validation)
            own["cross_validation"] = folded.pop("metrics") | folded
        if (achieved := self.decisions) is not None:
            target = achieved.rates.get("target")
            own["decisions"] = vars(achieved) | {
                "target": target and vars(target) | {"cross_fitted": achieved.cross_fitted},
                "verdict": self.report.verdict.text if self.report.verdict else None,
                "notes": [(x.text, x.warning) for x in self.report.decisions],
            }
        return {"format_version": _FORMAT, "expected": None} | self.scores.to_json() | own


@dataclass(frozen=True, kw_only=True)
class StoredEvaluation:
    """An `eval.json` that was read back. Its other keys, such as `accuracy`, are attributes too."""

    task: str
    split: str
    num_examples: int
    expected: Expected | None = None
    data: ScoredData = field(default=ScoredData(), repr=False)
    model: Provenance = field(default_factory=Provenance, repr=False)
    export: str | None = field(default=None, repr=False)
    seen_in_training: int | None = None
    values: dict[str, Any] = field(default_factory=dict, repr=False)  # the whole file

    def __getattr__(self, name: str) -> Any:
        if name not in (values := object.__getattribute__(self, "values")):
            raise AttributeError(f"{SCORES_NAME} has no {name!r}")
        return json.loads(json.dumps(values[name]), object_hook=lambda fields: SimpleNamespace(**fields))


class Answer(NamedTuple):
    """One row of `predictions.csv`."""

    filename: str
    label: str
    figure: float  # see `Outcomes.per_image`
    group: int


def write_results(evaluation: Evaluation, outcomes: Outcomes, page: str) -> None:
    """Replaces nothing until all three files are written, and replaces `eval.json` last."""
    with (
        storage.publishing(evaluation.output / SCORES_NAME) as scores_path,
        storage.publishing(evaluation.output / PREDICTIONS_NAME) as predictions_path,
        storage.publishing(evaluation.output / REPORT_NAME) as report_path,
    ):
        # A line for each key. Plain indenting would give a large matrix a million lines.
        lines = ",\n".join(f'  "{key}": {_encoded(value)}' for key, value in evaluation.to_json().items())
        scores_path.write_text(f"{{\n{lines}\n}}\n", encoding="utf-8", errors="backslashreplace")
        _write_predictions(predictions_path, outcomes)
        report_path.write_text(page, encoding="utf-8", errors="backslashreplace")


def write_seen(output: Path, filenames: Sequence[str], seen: np.ndarray) -> None:
    """Lists the scored images that were trained on, for `--exclude`, when some but not all were."""
    if seen.any() and not seen.all():
        lines = filter(None, map(as_line, itertools.compress(filenames, seen)))
        storage.write_text(output / SEEN_NAME, "".join(f"{line}\n" for line in lines))


def read_seen(folder: Path) -> set[str]:
    """The lines that `write_seen` wrote."""
    path = folder / SEEN_NAME
    return set(path.read_text("utf-8", "replace").split("\n")) if path.is_file() else set()


def read_evaluation(folder: Path) -> StoredEvaluation:
    def parse(fields: dict[str, Any]) -> StoredEvaluation:
        fields = upgrade.evaluation(fields)
        stored, kind = msgspec.convert(fields, StoredEvaluation), scores_type(fields["task"])
        for metric in (kind.metrics[0], kind.per_image):
            msgspec.convert(fields[metric.key], float | None)
        return dataclasses.replace(stored, values=fields)

    return storage.read_versioned(folder / SCORES_NAME, _FORMAT, parse, "Repeat the evaluation.")


def read_answers(folder: Path, column: str) -> Iterator[Answer]:
    """Yields the rows of `predictions.csv`, each with its figure in `column`."""
    path = folder / PREDICTIONS_NAME
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            for number, row in enumerate(csv.DictReader(file)):
                group = int(row.get("group", number))
                yield Answer(restore(row["filename"]), restore(row["label"]), float(row[column]), group)
    except (OSError, ValueError, KeyError, TypeError, csv.Error) as error:
        raise InputError(f"Cannot read {path} ({error!r}). Repeat the evaluation.") from error


def _write_predictions(path: Path, outcomes: Outcomes) -> None:
    columns = {"filename": outcomes.filenames, **outcomes.columns()}
    if outcomes.groups is not None and len(np.unique(outcomes.groups)) < len(outcomes):
        columns["group"] = np.unique(outcomes.groups, return_inverse=True)[1].tolist()
    with csv_rows(path, columns) as write:
        for row in zip(*columns.values(), strict=True):
            write(row)


def _encoded(value: Any) -> str:
    """JSON in which the missing end of an interval is null, since JSON has no infinity."""
    if isinstance(value, np.ndarray):
        return "[" + ",\n    ".join(json.dumps(row.tolist(), separators=(",", ":")) for row in value) + "]"
    plain = json.loads(json.dumps(value, default=dataclasses.asdict), parse_constant=lambda _: None)
    return json.dumps(plain, ensure_ascii=False)
