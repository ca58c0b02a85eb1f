"""The cost of a fitted head: retraining from the cache of features, and memory as the images grow."""

import resource
import sqlite3
import tempfile
import time
from typing import Any

import kerastrain
from benchmarks.timing import Figures
from kerastrain.storage import cache_folder


def default_run(data: str) -> Figures:
    """A whole run with no flags, and how many images' features it had to compute."""
    before, started = _cached_images(), time.perf_counter()
    with tempfile.TemporaryDirectory() as run_dir:
        kerastrain.train(data, run_dir)
    seconds, computed = time.perf_counter() - started, _cached_images() - before
    return {"seconds": seconds, "cpu_seconds": time.process_time(), "features_computed": computed}


def head_memory(data: str, width: int) -> Figures:
    """The backbone is a cheap one with random weights, since only the width of its features matters."""
    flags: dict[str, Any] = {
        "model": "fastnet",
        "widths": (width,),
        "block_depth": 1,
        "image_size": 4,
        "freeze": "backbone",
    }
    with tempfile.TemporaryDirectory() as run_dir:
        kerastrain.train(data, run_dir, fit_head=True, epochs=0, export=False, cache_megabytes=0, **flags)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return {"megabytes": peak / 1e6, "features_megabytes": _cached_images() * width * 4 / 1e6}


def _cached_images() -> int:
    files = (cache_folder() / "embeddings").glob("*.sqlite")
    return sum(sqlite3.connect(file).execute("SELECT COUNT(*) FROM images").fetchone()[0] for file in files)
