"""What a user with no flags waits for: the whole run, its features, its export and an answer."""

import itertools
import json
import resource
import sqlite3
import tempfile
import time
from pathlib import Path
from typing import Any

import kerastrain
from benchmarks.timing import Figures, since_launch, throughput
from kerastrain.config.model import ModelConfig
from kerastrain.config.pipeline import Preprocessing
from kerastrain.models.hardware import cpu_has_bfloat16
from kerastrain.storage import cache_folder


def default_run(data: str, run_dir: str) -> Figures:
    """A whole run from the process's start. Without a test split, the score is cross-validated."""
    before = _cached_images()
    run = kerastrain.train(data, run_dir)
    seconds = since_launch()
    results = json.loads((run.run_dir / "eval.json").read_text())
    accuracy = results["accuracy"] if results["split"] == "test" else results["cross_validation"]["score"]
    return {"seconds": seconds, "accuracy": 100 * accuracy, "features_computed": _cached_images() - before}


def embeddings(seconds: float) -> Figures:
    """The weights are random, which costs the same time."""
    kerastrain.load_tensorflow()
    import tensorflow as tf

    from kerastrain.inference.embeddings import Embedder
    from kerastrain.models.build import build_network

    policy = "mixed_bfloat16" if cpu_has_bfloat16() else "float32"
    model, settings = ModelConfig(model="dinov2"), Preprocessing(image_size=224)
    embedder = Embedder(build_network(model, settings.shape, 5, policy=policy), model, settings)
    batches = enumerate(itertools.repeat(tf.random.normal((embedder.batch_size, *settings.shape))))
    return throughput(embedder.of_batches(batches), lambda batch: len(batch[1]["pooled"]), seconds)


def first_answer(photo: str, **model: Any) -> Figures:
    """`predict` of one photo, after TensorFlow has been imported."""
    kerastrain.load_tensorflow()
    started = time.perf_counter()
    kerastrain.predict(photo, **model)
    return {"seconds": time.perf_counter() - started}


def checked_export(run_dir: str) -> Figures:
    kerastrain.load_tensorflow()
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        kerastrain.export(Path(run_dir), export_dir=folder)
        return {"seconds": time.perf_counter() - started}


def head_memory(data: str, width: int) -> Figures:
    """The backbone is one block of the default's, with random weights: only its features' width matters."""
    flags: dict[str, Any] = {
        "model": "dinov2",
        "transformer_size": (1, width // 2, 1, width // 2),
        "image_size": 14,
        "freeze": "backbone",
    }
    with tempfile.TemporaryDirectory() as run_dir:
        kerastrain.train(data, run_dir, fit_head=True, epochs=0, export=False, cache_megabytes=0, **flags)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return {"megabytes": peak / 1e6, "features_megabytes": _cached_images() * width * 4 / 1e6}


def _cached_images() -> int:
    files = (cache_folder() / "embeddings").glob("*.sqlite")
    return sum(sqlite3.connect(file).execute("SELECT COUNT(*) FROM images").fetchone()[0] for file in files)
