"""Opens what a run left behind: its model, its data and its input settings."""

import hashlib
import logging
from pathlib import Path

from kerastrain.config.data import ConversionConfig
from kerastrain.config.model import ModelConfig
from kerastrain.config.pipeline import InputConfig, Preprocessing
from kerastrain.errors import InputError
from kerastrain.models.build import build_network
from kerastrain.models.trained import TrainedModel
from kerastrain.records.dataset import DataSet
from kerastrain.runs.checkpoints import Checkpoint, CheckpointFolder, DamagedCheckpoint
from kerastrain.runs.folder import RunFolder
from kerastrain.training.state import restore_for_inference
from kerastrain.workflows.convert import open_data

log = logging.getLogger(__name__)


def load_trained(folder: RunFolder, checkpoint: str = "auto") -> TrainedModel:
    """Rebuilds the network in float32, with averaged weights where the run keeps them."""
    record = folder.read_record()
    path, saved = _choose(CheckpointFolder(folder.checkpoints), checkpoint)
    settings, classes = record["settings"], tuple(record["data"]["classes"])
    preprocessing = Preprocessing.pick(settings)
    for_inference = {"freeze": "none", "synchronized_batch_norm": False, "batch_norm_precision": "float32"}
    network = build_network(ModelConfig.pick(settings | for_inference), preprocessing.shape, len(classes))
    restore_for_inference(network, saved.arrays)
    digest = hashlib.sha256()
    for weight in network.weights:
        digest.update(weight.numpy().tobytes())
    provenance = {
        "run_dir": str(folder.path.resolve()),
        "model": settings["model"],
        "checkpoint": path.name,
        "step": saved.state["step"],
        "weights_sha256": digest.hexdigest(),
        "data_fingerprint": record["data"]["fingerprint"],
        "versions": record["versions"],
    }
    return TrainedModel(network, preprocessing, classes, provenance)


def run_data(folder: RunFolder) -> DataSet:
    """The run's shards; converted again from their source if the cache has been cleared."""
    record = folder.read_record()
    settings, stored = record["settings"], record["data"]
    try:
        if Path(stored["path"]).exists():
            data = DataSet.open(stored["path"])
        else:
            data = open_data(settings["data"], ConversionConfig.pick(settings))
    except InputError as error:
        raise InputError(f"Cannot open the data of {folder.path}; give it with --data. {error}") from error
    if data.fingerprint != stored["fingerprint"]:
        raise InputError(
            f"{settings['data']} has changed since {folder.path} was trained on it. Give the data as --data."
        )
    return data


def run_input(folder: RunFolder) -> InputConfig:
    return InputConfig.pick(folder.read_record()["settings"])


def _choose(checkpoints: CheckpointFolder, wanted: str) -> tuple[Path, Checkpoint]:
    if wanted == "auto" and checkpoints.best.exists():
        try:
            return checkpoints.best, Checkpoint.read(checkpoints.best)
        except DamagedCheckpoint as error:
            log.warning("%s Using the last checkpoint.", error)
    if wanted in ("auto", "last"):
        if newest := checkpoints.newest():
            return newest
        raise InputError(f"{checkpoints.path} holds no checkpoint yet. Train first.")
    if wanted == "best":
        path, fix = checkpoints.best, "The run has not been validated; use --checkpoint=last."
    elif wanted.isdecimal():
        path, fix = (
            checkpoints.at(int(wanted)),
            f"The saved steps are: {', '.join(map(str, checkpoints.steps())) or 'none'}.",
        )
    else:
        path, fix = Path(wanted).expanduser(), "Check the path."
    if not path.is_file():
        raise InputError(f"--checkpoint={wanted}: there is no checkpoint {path}. {fix}")
    return path, Checkpoint.read(path)
