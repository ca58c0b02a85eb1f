"""What is measured, and against whom. Each measure runs one round and returns figures by contender."""

import itertools
import os
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.timing import Figures, in_fresh_process
from benchmarks.workloads import Workloads
from kerastrain.config.model import DEFAULT_WEIGHTS, TIMM_WEIGHTS
from kerastrain.models.hardware import cpu_has_bfloat16
from kerastrain.models.pretrained import describe_pretrained
from kerastrain.records.dataset import DataSet
from kerastrain.serving.launch import FROZEN_WEIGHTS

Round = dict[str, Figures]

OURS = "kerastrain"
_INPUT_SECONDS = 4.0
_DEFAULT_TORCH = Path(__file__).resolve().parents[1] / ".venv-peers/bin/python"
TORCH_PYTHON = os.environ.get("KERASTRAIN_TIMM_PYTHON") or (_DEFAULT_TORCH.exists() and str(_DEFAULT_TORCH))


@dataclass(frozen=True)
class Measure:
    title: str
    run: Callable[[Workloads], Round]
    figure: str  # the one that ratios are taken of
    targets: dict[str, str] = field(default_factory=dict)


def _ours(function: str, **arguments: Any) -> Figures:
    return in_fresh_process(f"ours:{function}", arguments, TF_ENABLE_ONEDNN_OPTS="1")


def _keras(function: str, **arguments: Any) -> Round:
    return {
        "Keras fit": in_fresh_process(f"keras_peers:{function}", arguments),
        "Keras fit, oneDNN on": in_fresh_process(
            f"keras_peers:{function}", arguments, TF_ENABLE_ONEDNN_OPTS="1"
        ),
    }


def _torch(name: str, function: str, **arguments: Any) -> Round:
    return {name: in_fresh_process(function, arguments, TORCH_PYTHON)} if TORCH_PYTHON else {}


def cifar10_input(data: Workloads) -> Round:
    settings = {"batch": 128, "seconds": _INPUT_SECONDS}
    return {
        OURS: _ours("cifar10_input", data=data.cifar10, **settings),
        "PNG records": in_fresh_process("keras_peers:cifar10_input", {"data": data.cifar10_pngs, **settings}),
    }


def _photo_input(shards: Path, folder: Path) -> Round:
    settings = {"batch": 32, "seconds": _INPUT_SECONDS}
    return {
        OURS: _ours("photo_input", data=shards, **settings),
        "Model Garden's way": in_fresh_process("keras_peers:photo_input", {"data": shards, **settings}),
        **_torch("timm", "torch_peers:photo_input", data=folder, **settings),
    }


def lenet5_epoch(data: Workloads) -> Round:
    return {
        OURS: _ours("lenet5_epoch", data=data.mnist),
        "ours, mixed_float16": _ours("lenet5_epoch", data=data.mnist, precision="mixed_float16"),
        **_keras("lenet5_epoch", data=data.mnist_arrays),
        **_torch("PyTorch", "torch_peers:lenet5_epoch", data=data.mnist_arrays),
    }


def _resnet_step(data: Workloads, **settings: Any) -> Round:
    ours = _ours("resnet_step", data=data.photos, **settings)
    return {
        OURS: ours | {"share_of_matmul": ours["gflops"] / _ours("matrix_multiply")["gflops"]},
        "ours, mixed_float16": _ours("resnet_step", data=data.photos, precision="mixed_float16", **settings),
        **_keras("resnet_step", data=data.photos, **settings),
        **_torch(
            "PyTorch",
            "torch_peers:resnet_step",
            data=data.photo_folder,
            bfloat16=cpu_has_bfloat16(),
            **settings,
        ),
    }


def mobilenet_step(data: Workloads) -> Round:
    """Every layer trains, in all but the row that freezes BatchNorm as our fine-tuning does."""
    sizes = {"size": 224, "batch": 16, "steps": 8}
    ours = {"data": data.photos, "model": "mobilenet_v3_large", "variant": "timm", **sizes}
    theirs = {"data": data.photo_folder, "model": "mobilenetv3_large_100", **sizes}
    figures = {
        OURS: _ours("resnet_step", **ours),
        "ours, frozen BatchNorm": _ours("resnet_step", freeze_batch_norm=True, **ours),
        **_torch("PyTorch", "torch_peers:resnet_step", bfloat16=False, **theirs),
    }
    if cpu_has_bfloat16():
        figures |= _torch("PyTorch, bfloat16", "torch_peers:resnet_step", bfloat16=True, **theirs)
    return figures


def small_models(data: Workloads) -> Round:
    """The default model stands as ours, so a ratio is a small model's time over its time."""
    return {
        name: in_fresh_process(
            "formats:small_model", {"data": data.photo_folder, "weights": weights}, TF_ENABLE_ONEDNN_OPTS="1"
        )
        for name, weights in {OURS: DEFAULT_WEIGHTS, **TIMM_WEIGHTS}.items()
    }


def conversion_speed(data: Workloads) -> Round:
    source = {"source": data.long_photo_folder}
    return {
        OURS: in_fresh_process("conversion:with_kerastrain", source),
        "serial script": in_fresh_process("conversion:with_a_serial_script", source),
    }


def conversion_memory(data: Workloads) -> Round:
    return {
        name: in_fresh_process(
            "conversion:with_kerastrain", {"source": data.generated_photos(count, (160, 120))}
        )
        for name, count in ((OURS, 2000), ("10x the images", 20_000))
    }


def _export_latency(data: Workloads, *, onednn: bool) -> Round:
    def served(export: str, frozen: int) -> Figures:
        arguments = {"export": data.exports / export, "photo": data.request, "onednn": onednn}
        return in_fresh_process("export:latency", arguments, sys.executable, **{FROZEN_WEIGHTS: str(frozen)})

    # Ours is served as its printed command would.
    figures = {OURS: served("ours", 1), "plain Keras export": served("plain", 0)}
    return figures | ({"the same, frozen": served("plain", 1)} if onednn else {})


def _format_latency(data: Workloads, model: str) -> Round:
    """The SavedModel stands as ours, so a ratio is another format's time over its time."""
    folder = {"folder": data.every_format(model)}
    figures = {OURS: in_fresh_process("formats:saved_model", folder, sys.executable, **{FROZEN_WEIGHTS: "1"})}
    for name, precision in itertools.product(("onnx", "litert"), ("float32", "int8")):
        arguments = {**folder, "name": name, "precision": precision}
        figures[f"{name}, {precision}"] = in_fresh_process("formats:model_file", arguments)
    return figures


def training_memory(data: Workloads) -> Round:
    return {
        OURS: _ours("memory", data=data.noise(3000), epochs=20, cache_megabytes=16),
        "10x the data": _ours("memory", data=data.noise(30_000), epochs=2, cache_megabytes=16),
    }


def _default_run(data: Path, cache: str, **flags: Any) -> Figures:
    """In a new folder, unless the flags name one."""
    with tempfile.TemporaryDirectory() as run_dir:
        arguments = {"data": data, "run_dir": run_dir, **flags}
        return in_fresh_process("defaults:default_run", arguments, KERASTRAIN_CACHE=cache)


def _transformers(name: str, function: str, **arguments: Any) -> Round:
    weights = Path(str(describe_pretrained(DEFAULT_WEIGHTS).path)).parent
    return _torch(name, f"transformers_peers:{function}", weights=weights, **arguments)


def _against_script(data: Path, function: str, **arguments: Any) -> Round:
    script = _transformers("the script", function, data=data, bfloat16=cpu_has_bfloat16(), **arguments)
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryDirectory() as another:
        low = _default_run(data, another, effort="low")
        return {OURS: _default_run(data, cache), "ours, low effort": low, **script}


def embeddings(_: Workloads) -> Round:
    return {
        OURS: in_fresh_process("defaults:embeddings", {"seconds": _INPUT_SECONDS}),
        **_transformers("PyTorch", "embeddings", bfloat16=cpu_has_bfloat16(), seconds=_INPUT_SECONDS),
        **_transformers("OpenVINO", "openvino_embeddings", seconds=_INPUT_SECONDS),
    }


def fine_tuning_step(data: Workloads) -> Round:
    settings = {"batch": 16, "steps": 3}
    return {
        OURS: _ours("fine_tuning_step", data=data.photos, **settings),
        **_transformers("PyTorch", "fine_tuning_step", bfloat16=cpu_has_bfloat16(), **settings),
    }


def retraining(data: Workloads) -> Round:
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryDirectory() as run_dir:
        first = _default_run(data.fewer_photos, cache)
        second = _default_run(data.photo_folder, cache, run_dir=run_dir)
        threshold = _default_run(data.photo_folder, cache, run_dir=run_dir, target_precision=0.97)
    return {OURS: second, "the first run": first, "a new threshold": threshold}


def first_answer(data: Workloads) -> Round:
    return {
        name: in_fresh_process("defaults:first_answer", {"photo": data.request, flag: data.default_run})
        for name, flag in ((OURS, "run_dir"), ("from its export", "export_dir"))
    }


def head_memory(data: Workloads) -> Round:
    figures = {}
    for name, count in ((OURS, 10_000), ("10x the images", 100_000)):
        with tempfile.TemporaryDirectory() as cache:
            arguments = {"data": data.noise(count, side=8), "width": 768}
            figures[name] = in_fresh_process("defaults:head_memory", arguments, KERASTRAIN_CACHE=cache)
    return figures


def head_fit(_: Workloads) -> Round:
    sizes = {OURS: (2000, 10, False), "10x the images": (20_000, 10, False), "300 tags": (2000, 300, True)}
    return {
        name: in_fresh_process("defaults:head_fit", {"images": images, "outputs": outputs, "tags": tags})
        for name, (images, outputs, tags) in sizes.items()
    }


def resume_cost(data: Workloads) -> Round:
    shards = data.noise(30_000)
    steps, figures = DataSet.open(shards).manifest.splits["train"].num_examples // 100, {}
    for name, step in ((OURS, 3), ("at the epoch's end", steps - 3)):
        with tempfile.TemporaryDirectory() as run_dir:
            figures[name] = _ours("pause", data=shards, run_dir=run_dir, step=step)
            figures[name] |= _ours("resume", run_dir=run_dir)
    return figures


_STEP_TARGETS = {"Keras fit": "at least 1.8", "PyTorch": "at least 1.1", "ours, mixed_float16": "at most 1.5"}
_EXPORT_TARGETS = {"plain Keras export": "at least 1.3"}
_PHOTO_TARGETS = {"Model Garden's way": "at least 2", "timm": "at least 3"}


def _transfer(name: str) -> Measure:
    """As is usual, the script crops photos, and squashes other pictures."""
    return Measure(
        f"No flags on {name}, against frozen features and scikit-learn",
        lambda data: _against_script(
            data.transfer_set(name), "linear_probe", crop=name in ("flowers", "pets")
        ),
        "seconds",
        {"the script": "at least 1, and twice that of low effort"},
    )


# These run only when they are named, since all but the first need --data to hold transfer/.
TRANSFER = {
    name: _transfer(name) for name in ("flowers", "pets", "eurosat", "xray", "leaves", "cells", "steering")
}

MEASURES = {
    "default_run": Measure(
        "600 photos to a checked export and a report, against a script that only computes features",
        lambda data: _against_script(data.photo_folder, "features_only"),
        "seconds",
        {"the script": "at least 1.1"},
    ),
    "embeddings": Measure(
        "DINOv2-S features at 224 px",
        embeddings,
        "images_per_second",
        {"PyTorch": "at least 1.5", "OpenVINO": "at least 0.9"},
    ),
    "fine_tuning": Measure(
        "DINOv2-S: a fine-tuning step of 16", fine_tuning_step, "seconds", {"PyTorch": "at least 1.15"}
    ),
    "head_fit": Measure(
        "Fitting every head to 2,000 images of 10 classes",
        head_fit,
        "processor_seconds",
        {"10x the images": "at most 12"},
    ),
    "first_answer": Measure("`predict` of one photo, beyond importing TensorFlow", first_answer, "seconds"),
    "checked_export": Measure(
        "Exporting and checking the default model",
        lambda data: {OURS: in_fresh_process("defaults:checked_export", {"run_dir": data.default_run})},
        "seconds",
    ),
    "cifar10_input": Measure(
        "Input: CIFAR-10, pad, crop, flip", cifar10_input, "images_per_second", {"PNG records": "at least 8"}
    ),
    "photo_input": Measure(
        "Input: JPEGs, 224 px random resized crop",
        lambda data: _photo_input(data.photos, data.photo_folder),
        "images_per_second",
        _PHOTO_TARGETS,
    ),
    "camera_input": Measure(
        "Input: the same at 3 megapixels",
        lambda data: _photo_input(data.large_photos, data.large_photo_folder),
        "images_per_second",
        _PHOTO_TARGETS,
    ),
    "lenet5": Measure(
        "LeNet-5: an epoch of MNIST",
        lenet5_epoch,
        "seconds",
        _STEP_TARGETS | {"Keras fit": "at least 3", "PyTorch": "at least 1.5"},
    ),
    "resnet18": Measure(
        "ResNet-18: a step of 32 at 112 px",
        lambda data: _resnet_step(data, model="resnet18", size=112, batch=32, steps=24),
        "seconds",
        _STEP_TARGETS | {"PyTorch": "at least 1.15"},
    ),
    "resnet50": Measure(
        "ResNet-50: a step of 16 at 224 px",
        lambda data: _resnet_step(data, model="resnet50", size=224, batch=16, steps=2),
        "seconds",
        _STEP_TARGETS,
    ),
    "mobilenet": Measure(
        "MobileNet v3, large: a step of 16 at 224 px", mobilenet_step, "seconds", {"PyTorch": "at least 1.15"}
    ),
    "small_models": Measure(
        "One image through each small model in LiteRT, and the default", small_models, "ms"
    ),
    "conversion": Measure(
        "Conversion of a JPEG folder",
        conversion_speed,
        "images_per_second",
        {"serial script": "at least 1.7"},
    ),
    "conversion_memory": Measure(
        "Conversion: 2,000 and 20,000 images",
        conversion_memory,
        "megabytes",
        {"10x the images": "at most 1.3"},
    ),
    "export": Measure(
        "Export: one JPEG through ResNet-18, oneDNN off",
        lambda data: _export_latency(data, onednn=False),
        "ms",
        _EXPORT_TARGETS,
    ),
    "export_onednn": Measure(
        "Export: the same with oneDNN on",
        lambda data: _export_latency(data, onednn=True),
        "ms",
        _EXPORT_TARGETS,
    ),
    "formats": Measure(
        "Formats: one image through DINOv2-S, against the SavedModel",
        lambda data: _format_latency(data, "dinov2"),
        "ms",
    ),
    "formats_resnet18": Measure(
        "Formats: the same through ResNet-18", lambda data: _format_latency(data, "resnet18"), "ms"
    ),
    "memory": Measure(
        "Training memory above the cache budget (growth: 20 epochs against 2)",
        training_memory,
        "megabytes",
        {"10x the data": "at most 1.2"},
    ),
    "retraining": Measure(
        "A default run again, after 5% more photos", retraining, "seconds", {"the first run": "at least 4"}
    ),
    "head_memory": Measure(
        "A fitted head: 10,000 and 100,000 images",
        head_memory,
        "megabytes",
        {"10x the images": "at most features_megabytes more"},
    ),
    "resume": Measure("Resuming at the start and at the end of an epoch", resume_cost, "cpu_seconds"),
}
