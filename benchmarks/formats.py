"""One image of 224 px through one network in each export format, and through each small network."""

import statistics
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import kerastrain
from benchmarks.timing import Figures
from kerastrain.config.model import ModelConfig
from kerastrain.config.pipeline import Preprocessing
from kerastrain.config.serving import ServingConfig
from kerastrain.inference.predictor import Predictor
from kerastrain.models.build import build_network
from kerastrain.serving.formats.model_file import file_type
from kerastrain.serving.loader import Query, run_in_cpp
from kerastrain.tasks import Classes, task_for
from kerastrain.workflows.export import publish

_FORMATS = ("saved_model", "onnx", "litert")
_SETTINGS = Preprocessing(image_size=224, resize="squash")
_PIXELS = np.random.default_rng(0).integers(0, 256, (1, *_SETTINGS.shape), np.uint8)
_WARM_UP, _REQUESTS = 3, 30


def write_all(folder: str, model: str) -> Figures:
    """The weights are random, which costs the same time, so the int8 files are not scored."""
    network = build_network(ModelConfig(model=model), _SETTINGS.shape, 5)
    for weight in network.model.trainable_weights:
        if weight.name == "gamma":  # A converter might drop a residual branch that is scaled to zero.
            weight.assign(np.ones(weight.shape))
    predictor = Predictor(network, _SETTINGS, task_for(Classes(tuple("abcde"))))
    for name, file in publish(predictor, ServingConfig(export_format=_FORMATS), Path(folder)).files.items():
        exact = file_type(name)(file.path.read_bytes(), _SETTINGS)
        Path(folder, f"{name}.float32").write_bytes(exact.content)
        Path(folder, f"{name}.int8").write_bytes(exact.quantized(predictor, "int8", [_PIXELS]).content)
    return {}


def small_model(data: str, weights: str) -> Figures:
    """Heads on these frozen weights, as a LiteRT file of 16-bit weights, scored on 30% of the photos."""
    flags: dict[str, Any] = {"export_format": "litert", "quantize": "float16", "test_fraction": 0.3}
    flags |= {"image_size": 224, "freeze": "backbone", "epochs": 0}
    with tempfile.TemporaryDirectory() as run_dir:
        run = kerastrain.train(data, run_dir, pretrained=weights, **flags)
        assert run.export and run.accuracy is not None
        file = file_type("litert")(run.export.files["litert"].path.read_bytes(), _SETTINGS)
    return {
        "ms": 1000 * file.seconds_for_one(),
        "megabytes": len(file.content) / 1e6,
        "accuracy": 100 * run.accuracy,
    }


def saved_model(folder: str) -> Figures:
    version, request = Path(folder, "1"), Query("pixels", {"pixels": _PIXELS})
    replies = run_in_cpp(version, [request] * (_WARM_UP + _REQUESTS), onednn=True)
    if replies[0].error:
        raise RuntimeError(replies[0].error)
    return {
        "ms": 1000 * statistics.median(reply.seconds for reply in replies[_WARM_UP:]),
        "megabytes": sum(path.stat().st_size for path in version.rglob("*") if path.is_file()) / 1e6,
    }


def model_file(folder: str, name: str, precision: str) -> Figures:
    file = file_type(name)(Path(folder, f"{name}.{precision}").read_bytes(), _SETTINGS)
    return {"ms": 1000 * file.seconds_for_one(), "megabytes": len(file.content) / 1e6}
