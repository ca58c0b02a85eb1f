"""Answers for image files, a batch at a time."""

import contextlib
import hashlib
import itertools
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from kerastrain import storage
from kerastrain.config.evaluation import PredictConfig
from kerastrain.errors import InputError
from kerastrain.evaluation import answers
from kerastrain.evaluation.achieved import Unfamiliar
from kerastrain.evaluation.inputs import input_files
from kerastrain.evidence import Evidence
from kerastrain.inference.images import read_pixels
from kerastrain.inference.predictor import Predictor
from kerastrain.parallel import has_workers, spread
from kerastrain.progress import progress
from kerastrain.records.images import content_or_fault
from kerastrain.runtime import load_tensorflow
from kerastrain.serving.formats.model_file import ModelFile
from kerastrain.tasks.results import Prediction
from kerastrain.workflows.load import open_predictor

log = logging.getLogger(__name__)

_ERRORS_LOGGED = 5
_HEAT_MAP_SIDE = 1024
_LONGEST_NAME = 255  # bytes, on the usual file systems
_TOO_FEW_TO_TRACE = 4  # Tracing the default network takes as long as it saves on so many images.


@dataclass(frozen=True)
class Predictions:
    num_files: int
    num_errors: int
    output: Path | None
    rows: list[Prediction] = field(repr=False)  # empty when they went to `output`
    heat_maps: dict[str, Path] = field(default_factory=dict, repr=False)  # by the image's file name
    num_not_accepted: int = 0
    drift: Unfamiliar | None = None  # set where more files are unfamiliar than chance explains


def run(config: PredictConfig, model: Any = None) -> Predictions:
    files = input_files(config.input, config.image_dir)
    heat_maps = _heat_map_places(files, config)
    predictor = open_predictor(config.predictor, model)
    predictor.task.require_flags(["top_k"] if config.top_k != PredictConfig.top_k else [])
    top_k = min(config.top_k, len(predictor.classes))
    rows: list[Prediction] = []
    errors, not_accepted, refused, bar = 0, 0, bytearray(), predictor.provenance.familiarity_bar
    columns = predictor.task.decision.prediction_columns(top_k)
    with (
        _writer(config, columns, predictor.verdicts, rows) as write,
        progress("Predicting", len(files)) as advance,
    ):
        predictions = classify(predictor, files, top_k, config.predictor.batch_size)
        for file, prediction in zip(files, predictions, strict=True):
            write(prediction)
            not_accepted += prediction.accepted is False
            if bar and prediction.familiarity is not None:
                refused.append(bool(bar.refuses(prediction.familiarity, prediction.accepted)))
            if prediction.error is not None:
                errors += 1
                heat_maps.pop(f"{file}", None)
            if prediction.error and config.output and errors <= _ERRORS_LOGGED:
                log.warning("%s: %s", prediction.filename, prediction.error)
            advance()
    if heat_maps:
        _draw_heat_maps(predictor, heat_maps)
    drift = None
    if bar and sum(refused) > 1:  # One photo is no drift, and the test would import SciPy.
        unfamiliar = Unfamiliar.of(bar, Evidence(np.frombuffer(refused, bool)))
        drift = unfamiliar if unfamiliar.drift else None
    return Predictions(len(files), errors, config.output, rows, heat_maps, not_accepted, drift)


def classify(
    predictor: Predictor, files: Sequence[Path], top_k: int, batch_size: int | None
) -> Iterator[Prediction]:
    """Yields one prediction for each file, in order."""
    eager = len(files) <= _TOO_FEW_TO_TRACE
    if eager or not has_workers():
        return _classified(predictor, files, (f"{path}" for path in files), top_k, batch_size, eager)
    size = batch_size or predictor.batch_size  # A part is one batch, since answers can depend on the batch.

    def read(first: int) -> tuple[list[Any], list[str]]:
        paths = files[first : first + size]
        return list(map(content_or_fault, paths)), [f"{path}" for path in paths]

    parts = spread(_Part.of(predictor, top_k), range(0, len(files), size), read=read, threads=1)
    return itertools.chain.from_iterable(predictions for _, predictions in parts)


def _classified(
    predictor: Predictor,
    images: Sequence[Any],
    names: Iterable[str],
    top_k: int,
    batch_size: int | None,
    eager: bool = False,
) -> Iterator[Prediction]:
    for name, row in zip(names, predictor.each(images, batch_size, eager=eager), strict=True):
        verdicts = {} if isinstance(row, str) else {key: row[key].item() for key in predictor.verdicts}
        yield replace(predictor.task.decision.prediction(name, row, top_k), **verdicts)


@dataclass(frozen=True)
class _Part:
    """What a cluster's worker does with a batch of files."""

    predictor: Predictor
    top_k: int
    device: str | None = None  # TensorFlow's, if it is needed

    @classmethod
    def of(cls, predictor: Predictor, top_k: int) -> "_Part":
        if isinstance(getattr(predictor.model, "__self__", None), ModelFile):
            return cls(predictor, top_k)
        from kerastrain.inference.portable import Portable

        if not hasattr(predictor.forward, "graph"):
            raise InputError("--cluster cannot run an export of release 0.1. Export its run again.")
        forward = Portable(predictor.forward)
        return cls(replace(predictor, model=forward, familiarity=None), top_k, forward.device)

    def __call__(self, batch: tuple[list[Any], list[str]]) -> list[Prediction]:
        return list(_classified(self.predictor, *batch, self.top_k, len(batch[0])))


def _heat_map_places(files: Sequence[Path], config: PredictConfig) -> dict[str, Path]:
    """Repeats the folders in which the files' paths differ, so that no two maps have one name."""
    if config.explain is None:
        return {}
    paths = {f"{file}": Path(os.path.abspath(file)) for file in files}  # noqa: PTH100 (it keeps links' names)
    common = os.path.commonpath([path.parent for path in paths.values()])
    places = {
        name: config.explain / path.parent.relative_to(common) / _heat_map_name(path.name)
        for name, path in paths.items()
    }
    written = (place.with_suffix(ending) for place in places.values() for ending in (".png", ".npy"))
    if not config.overwrite and (taken := next(filter(os.path.lexists, written), None)):
        raise InputError(f"--explain: {taken} exists. Name another folder, or add --overwrite.")
    return places


def _heat_map_name(image_name: str) -> str:
    """The image's name and an ending. A name that would be too long is cut, and told apart by a digest."""
    name, ending = os.fsencode(image_name), ".heat.png"
    if len(name + ending.encode()) > _LONGEST_NAME:
        ending = f"-{hashlib.sha256(name).hexdigest()[:8]}{ending}"
        image_name = name[: _LONGEST_NAME - len(ending)].decode(errors="ignore")
    return image_name + ending


def _draw_heat_maps(predictor: Predictor, places: dict[str, Path]) -> None:
    load_tensorflow()
    from kerastrain.inference.heat_maps import Explainer, coloured

    images = (read_pixels(name, predictor.pixel_range, basic_dicom=predictor.basic_dicom) for name in places)
    maps = Explainer(predictor).maps(images, _HEAT_MAP_SIDE)
    with progress("Heat maps", len(places)) as advance:
        for place, (grey, heat) in zip(places.values(), maps, strict=True):
            with storage.publishing(place) as partial:
                coloured(grey, heat).save(partial, "PNG", compress_level=2)
            with storage.publishing(place.with_suffix(".npy")) as partial, partial.open("wb") as file:
                np.save(file, heat.astype(np.float16))
            advance()


@contextlib.contextmanager
def _writer(
    config: PredictConfig, columns: list[str], verdicts: Sequence[str], rows: list[Prediction]
) -> Iterator[answers.Write]:
    if config.output is None:
        yield rows.append
        return
    with storage.publishing(config.output) as partial:
        with answers.writing(partial, columns, verdicts) as write:
            yield write
        config.require_free_output()  # Something else may have made it meanwhile.
