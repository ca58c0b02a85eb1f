"""Opens what a run left behind: its model, from a checkpoint or an export.

TensorFlow is loaded only for what needs it, which an ONNX or LiteRT file does not.
"""

import logging
from pathlib import Path
from typing import Any

from kerastrain import storage
from kerastrain.config.evaluation import PredictorConfig
from kerastrain.config.serving import FILE_FORMATS, FORMAT_BY_SUFFIX, FORMATS, SAVED_MODEL
from kerastrain.errors import InputError, KerastrainError
from kerastrain.inference.predictor import Predictor
from kerastrain.runs.folder import RunFolder
from kerastrain.runtime import load_tensorflow
from kerastrain.serving import versions
from kerastrain.serving.formats.model_file import open_model_file

log = logging.getLogger(__name__)


def open_predictor(config: PredictorConfig, model: Any = None) -> Predictor:
    """Opens a run or an export. `model` is what `train` was given, for a run that could not store it."""
    if config.export_dir is not None:
        return open_export(config.export_dir)
    assert config.run_dir is not None
    return open_run(RunFolder(config.run_dir), config.checkpoint, model)


def open_run(folder: RunFolder, checkpoint: str = "auto", model: Any = None) -> Predictor:
    """A checkpoint with its calibration and thresholds, which are fitted now if these weights have none."""
    load_tensorflow()
    from kerastrain.inference.decisions import Decisions, path_of
    from kerastrain.workflows.decide import cached_features, decide, wants_decisions
    from kerastrain.workflows.run_data import run_data

    predictor, record = Predictor.of_run(folder, checkpoint, model), folder.read_record()
    if not wants_decisions(record):
        return predictor
    decisions = Decisions.read(folder, predictor)
    if decisions is not None and decisions.summary.config == record.config.decisions:
        return decisions.applied_to(predictor)
    log.info("Calibrating the weights of step %s.", f"{predictor.provenance.step:,}")
    try:
        data = run_data(folder)
    except InputError as error:
        cause = (
            f"{predictor.provenance.checkpoint} is not calibrated yet, and the data that {folder.path} "
            f"was trained on has changed or gone ({record.config.data})."
        )
        asked = record.config.decisions
        if asked.target or asked.threshold or asked.good_class:
            raise InputError(
                f"{cause} Its threshold cannot be set. Put it back, or use an export."
            ) from error
        log.warning("%s Its probabilities stay as they are, and it gives no familiarity.", cause)
        return predictor
    decisions = decide(folder, predictor, data, cached_features(record, predictor), model)
    try:
        decisions.write(path_of(folder, predictor))
    except KerastrainError as error:  # A run that is read-only can still be used.
        log.debug("%s", error)
    return decisions.applied_to(predictor)


def open_export(place: Path) -> Predictor:
    """Loads a model file, a version folder, or the highest version in a folder of them or in a run.

    Where a folder holds several formats, the SavedModel comes first.
    """
    if (name := FORMAT_BY_SUFFIX.get(place.suffix)) and storage.fetch(place) and place.is_file():
        return open_model_file(name, place)
    version = place if versions.format_of(place) else _newest_version(place)
    storage.fetch(version)
    name = versions.format_of(version) or SAVED_MODEL
    if name != SAVED_MODEL:
        return open_model_file(name, version / FILE_FORMATS[name].file_name)
    load_tensorflow()
    from kerastrain.serving.formats.saved_model import open_saved_model

    return open_saved_model(version)


def _newest_version(place: Path) -> Path:
    for base in (place, RunFolder(place).export):
        for name in FORMATS:
            if found := versions.list_versions(versions.folder_of(base, name)):
                return found[max(found)]
    raise InputError(
        f"--export_dir: {place} holds no exported model. Give a run, a version folder such as RUN/export/1, "
        "or the folder above it."
    )
