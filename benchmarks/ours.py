"""kerastrain's side: the code that `kerastrain train` runs, with its default settings for speed.

The suite starts this with oneDNN on, as `kerastrain.load_tensorflow` would.
"""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import psutil
import tensorflow as tf

import kerastrain
from benchmarks.timing import Figures, Laps, throughput
from kerastrain.config.model import DEFAULT_WEIGHTS, ModelConfig
from kerastrain.config.pipeline import InputConfig
from kerastrain.models.build import build_network
from kerastrain.models.flops import forward_flops
from kerastrain.pipeline.order import Order
from kerastrain.pipeline.training import training_batches
from kerastrain.pipeline.tuning import cache_bytes
from kerastrain.records.dataset import DataSet
from kerastrain.runs.folder import RunFolder

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_PHOTOS = {**IMAGENET, "crop": "resized", "crop_area": (0.08, 1.0), "flip": "random"}
_TRAIN_ONLY: dict[str, Any] = {"export": False, "eval_split": "none"}
_TINY: dict[str, Any] = {**_TRAIN_ONLY, "model": "lenet5", "batch_size": 100}


class _Every(keras.callbacks.Callback):
    def __init__(self, steps: int, action: Callable[[kerastrain.Context], Any]) -> None:
        super().__init__()
        self.every_steps, self.action = steps, action

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if self.model.context.step % self.every_steps == 0:
            self.action(self.model.context)


def cifar10_input(data: str, batch: int, seconds: float) -> Figures:
    return _input(data, batch, seconds, {**IMAGENET, "image_size": 32, "crop": "pad", "flip": "random"})


def photo_input(data: str, batch: int, seconds: float) -> Figures:
    return _input(data, batch, seconds, _PHOTOS)


def lenet5_epoch(data: str, precision: str = "float32") -> Figures:
    laps = Laps(warm_up=1)
    hooks = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: laps.lap())
    _train(data, recipe="lenet5_mnist", epochs=2, precision=precision, callbacks=[hooks])
    return laps.figures()


def resnet_step(data: str, model: str, size: int, batch: int, steps: int, **flags: Any) -> Figures:
    laps = Laps(warm_up=2)
    settings = {"presets": False, "optimizer": "momentum", "learning_rate": 0.01, "schedule": "constant"}
    # A scale this low never overflows, and a skipped step would be cheaper than a real one.
    settings |= {"initial_loss_scale": 16, "callbacks": [_Every(1, lambda _: laps.lap())], **flags}
    cost = _train(
        data, model=model, image_size=size, batch_size=batch, steps=steps + 2, **_PHOTOS, **settings
    )
    flops = 3 * batch * forward_flops(build_network(ModelConfig(model=model), (size, size, 3), 5).model)
    figures = laps.figures()
    return figures | {"input_wait": cost["input_wait"], "gflops": flops / figures["seconds"] / 1e9}


def fine_tuning_step(data: str, batch: int, steps: int) -> Figures:
    laps = Laps(warm_up=2)
    settings = {"pretrained": DEFAULT_WEIGHTS, "freeze": "none", "fit_head": False}
    _train(data, batch_size=batch, steps=steps + 2, callbacks=[_Every(1, lambda _: laps.lap())], **settings)
    return laps.figures()


def matrix_multiply() -> Figures:
    matrix, best = tf.random.normal((3072, 3072)), float("inf")
    for _ in range(6):
        started = time.perf_counter()
        tf.matmul(matrix, matrix).numpy()
        best = min(best, time.perf_counter() - started)
    return {"gflops": 2 * 3072**3 / best / 1e9}


def memory(data: str, epochs: int, cache_megabytes: int) -> Figures:
    """The most memory in use at any step of the second epoch or before, and of the whole run."""
    used: list[float] = []
    hooks = _Every(10, lambda _: used.append(psutil.Process().memory_info().rss / 1e6))
    _train(data, **_TINY, epochs=epochs, cache_megabytes=cache_megabytes, callbacks=[hooks])
    return {"megabytes": max(used), "growth": max(used) / max(used[: 2 * len(used) // epochs])}


def pause(data: str, run_dir: str, step: int) -> Figures:
    hooks = _Every(step, kerastrain.Context.request_pause)
    kerastrain.train(data, run_dir, **_TINY, epochs=1, cache_megabytes=0, callbacks=[hooks])
    return {"bytes": max(RunFolder(Path(run_dir)).checkpoints.path.glob("step-*")).stat().st_size}


def resume(run_dir: str) -> Figures:
    """Processor time from the call to the end of the first step, and of the save after it."""
    started = time.process_time()
    kerastrain.train(run_dir=run_dir, cache_megabytes=0, max_minutes=1e-9)
    return {"cpu_seconds": time.process_time() - started}


def _input(data: str, batch: int, seconds: float, flags: dict[str, Any]) -> Figures:
    shards = DataSet.open(data)
    order = Order(num_examples=shards.manifest.splits["train"].num_examples, step_size=batch, seed=0)
    batches = training_batches(shards, InputConfig.of(flags), order, cache_bytes(None))
    return throughput(batches, lambda _: batch, seconds)


def _train(data: str, **flags: Any) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as run_dir:
        kerastrain.train(data, run_dir, **_TRAIN_ONLY | flags)
        return vars(RunFolder(Path(run_dir)).read_record().cost)
