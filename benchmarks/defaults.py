"""What a user with no flags waits for: the whole run, its features, its export and an answer."""

import itertools
import json
import resource
import sqlite3
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import kerastrain
from benchmarks.timing import Figures, processor_seconds, since_launch, throughput
from kerastrain.config.model import HEADS, PATCHES, ModelConfig
from kerastrain.config.pipeline import Preprocessing
from kerastrain.models.hardware import cpu_has_bfloat16
from kerastrain.models.packing import pack
from kerastrain.storage import cache_folder
from kerastrain.tasks import Classes, Tags, task_for
from kerastrain.training.heads.blend import fit_blend


def default_run(data: str, run_dir: str, **flags: Any) -> Figures:
    """A whole run from the process's start. Without a test split, the score is cross-validated."""
    before = _cached_images()
    run = kerastrain.train(data, run_dir, **flags)
    figures = {"seconds": since_launch(), "processor_seconds": processor_seconds()}
    results = json.loads((run.run_dir / "eval.json").read_text())
    tested = results["split"] == "test"
    score = results.get("accuracy", results.get("r2")) if tested else results["cross_validation"]["score"]
    return figures | {"score": 100 * score, "features_computed": _cached_images() - before}


def embeddings(seconds: float) -> Figures:
    """The weights are random, which costs the same time."""
    kerastrain.load_tensorflow()
    import tensorflow as tf

    from kerastrain.inference.embeddings import Embedder
    from kerastrain.inference.portable import calls_at_once
    from kerastrain.models.build import build_network
    from kerastrain.parallel import ordered_map

    policy = "mixed_bfloat16" if cpu_has_bfloat16() else "float32"
    model, settings = ModelConfig(model="dinov2"), Preprocessing(image_size=224)
    embedder = Embedder(build_network(model, settings.shape, 5, policy=policy), model, settings)
    batches = itertools.repeat(tf.random.normal((embedder.batch_size, *settings.shape)))
    features = ordered_map(embedder.traced(("pooled",)), batches, threads=calls_at_once(), ahead=2)
    return throughput(features, lambda batch: len(batch["pooled"]), seconds)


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


def head_fit(images: int, outputs: int, tags: bool) -> Figures:
    """All heads, on made-up parts of DINOv2-S's sizes in which a few directions vary most."""
    random = np.random.default_rng(0)
    causes = random.standard_normal((images, 64), np.float32)
    odds = causes @ random.standard_normal((64, outputs), np.float32) + random.logistic(
        size=(images, outputs)
    )
    names = tuple(map(str, range(outputs)))
    targets = (odds > 16).astype(np.float32) if tags else odds.argmax(1)
    task = task_for((Tags(names) if tags else Classes(names)).measured(targets))
    shapes = dict(zip(HEADS, [(768,), (6912,), (10368,), (16, 16, 384), (16, 16, 384)], strict=True))
    seconds = 0.0

    def made_up(part: str, rows: np.ndarray) -> np.ndarray:
        mixing = np.random.default_rng(0).standard_normal((64, shapes[part][-1]), np.float32)
        common = (rows / np.arange(1, 65, dtype=np.float32) ** 0.5) @ mixing
        values = random.standard_normal((len(rows), *shapes[part]), np.float32)
        return pack(values + common[:, None, None], np.uint8) if part in PATCHES else values + common

    def read(parts: Sequence[str], count: int) -> dict[str, np.ndarray]:
        nonlocal seconds
        seconds += processor_seconds()
        chunks = np.array_split(causes[:count], count // 100)
        found = {part: np.concatenate([made_up(part, rows) for rows in chunks]) for part in parts}
        seconds -= processor_seconds()
        return found

    seconds -= processor_seconds()
    fit_blend(read, shapes, targets, task, np.arange(images) % 5, np.arange(images))
    return {"processor_seconds": seconds + processor_seconds()}


def _cached_images() -> int:
    files = (cache_folder() / "embeddings").glob("*.sqlite")
    return sum(sqlite3.connect(file).execute("SELECT COUNT(*) FROM images").fetchone()[0] for file in files)
