"""Answers for image files, a batch at a time."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from kerastrain import storage
from kerastrain.config.evaluation import PredictConfig
from kerastrain.evaluation import answers
from kerastrain.evaluation.inputs import input_files
from kerastrain.inference.predictor import Predictor
from kerastrain.progress import progress
from kerastrain.tasks.results import Prediction
from kerastrain.workflows.load import open_predictor

log = logging.getLogger(__name__)

_ERRORS_LOGGED = 5


@dataclass(frozen=True)
class Predictions:
    num_files: int
    num_errors: int
    output: Path | None
    rows: list[Prediction] = field(repr=False)  # empty when they went to `output`


def run(config: PredictConfig, model: Any = None) -> Predictions:
    files = input_files(config.input)
    predictor = open_predictor(config.predictor, model)
    predictor.task.require_flags(["top_k"] if config.top_k != PredictConfig.top_k else [])
    top_k = min(config.top_k, len(predictor.classes))
    rows: list[Prediction] = []
    errors = 0
    columns = predictor.task.prediction_columns(top_k)
    with (
        _writer(config, columns, predictor.verdicts, rows) as write,
        progress("Predicting", len(files)) as advance,
    ):
        for prediction in classify(predictor, files, top_k, config.predictor.batch_size):
            write(prediction)
            errors += prediction.error is not None
            if prediction.error and config.output and errors <= _ERRORS_LOGGED:
                log.warning("%s: %s", prediction.filename, prediction.error)
            advance()
    return Predictions(len(files), errors, config.output, rows)


def classify(
    predictor: Predictor, files: Sequence[Path], top_k: int, batch_size: int | None
) -> Iterator[Prediction]:
    """Yields one prediction for each file, in order."""
    for path, row in zip(files, predictor.each(files, batch_size), strict=True):
        verdicts = {} if isinstance(row, str) else {name: row[name].item() for name in predictor.verdicts}
        yield replace(predictor.task.prediction(storage.with_urls(str(path)), row, top_k), **verdicts)


@contextlib.contextmanager
def _writer(
    config: PredictConfig, columns: list[str], verdicts: list[str], rows: list[Prediction]
) -> Iterator[answers.Write]:
    if config.output is None:
        yield rows.append
        return
    with storage.publishing(config.output) as partial:
        with answers.writing(partial, columns, verdicts) as write:
            yield write
        config.require_free_output()  # Something else may have made it meanwhile.
