"""Predictors and run records for tests that train nothing."""

from kerastrain.inference.predictor import Predictor
from kerastrain.models.network import Network
from kerastrain.runs.folder import RunFolder
from kerastrain.runs.record import RunData, RunRecord
from kerastrain.tasks.single_label import SingleLabel


def predictor_of(model, preprocessing, classes, provenance=()):
    network = model if isinstance(model, Network) else Network(model)
    return Predictor(network, preprocessing, SingleLabel(tuple(classes)), dict(provenance))


def write_record(folder, settings=(), **fields):
    settings = {"data": "elsewhere", "run_dir": str(folder), "conversion_version": 2, **dict(settings)}
    RunRecord(settings=settings, data=RunData("gone", "0", ()), **fields).write(RunFolder(folder).record)
