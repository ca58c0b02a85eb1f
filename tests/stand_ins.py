"""Predictors, run records and published weights for tests that train or download nothing."""

from kerastrain.inference.predictor import Predictor
from kerastrain.models.network import Network
from kerastrain.runs.folder import RunFolder
from kerastrain.runs.record import RunData, RunRecord
from kerastrain.tasks import Classes, task_for
from tests.models.test_published import IMAGENET, publish, recorded


def predictor_of(model, preprocessing, classes):
    network = model if isinstance(model, Network) else Network(model)
    return Predictor(network, preprocessing, task_for(Classes(tuple(classes))))


def write_record(folder, settings=(), **fields):
    settings = {"data": "elsewhere", "run_dir": str(folder), **dict(settings)}
    RunRecord(settings=settings, data=RunData("gone", "0", ()), **fields).write(RunFolder(folder).record)


def tiny_weights(folder):
    """A DINOv2 of two narrow blocks with seeded weights, as the hub would give it, for 56 px."""
    recording = recorded("dinov2")
    config = recording["config"] | {"patch_size": 14, "image_size": 70}
    shapes = recording["shapes"] | {"embeddings.patch_embeddings.projection.weight": [16, 3, 14, 14]}
    sizes = {"size": {"shortest_edge": 64}, "do_center_crop": True, "crop_size": {"height": 56, "width": 56}}
    folder.mkdir(parents=True, exist_ok=True)
    return publish(folder, config, IMAGENET | sizes, shapes)
