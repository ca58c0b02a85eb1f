"""A backbone's features, kept in the cache by each image's content, so that none is computed twice."""

import collections
import contextlib
import functools
import hashlib
import json
import logging
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
import tensorflow as tf

from kerastrain import storage
from kerastrain.config.model import ModelConfig
from kerastrain.config.pipeline import Preprocessing
from kerastrain.errors import KerastrainError
from kerastrain.models.flops import forward_flops
from kerastrain.models.network import Network
from kerastrain.pipeline.evaluation import evaluation_batches
from kerastrain.pipeline.reading import naming_damage
from kerastrain.progress import progress
from kerastrain.records.dataset import DataSet

log = logging.getLogger(__name__)

# Raise this when the same weights and settings would give other features.
_REVISION = 1
# Eight images of 224 pixels. The activations of more no longer fit a CPU's cache.
_PIXELS_PER_BATCH = 8 * 224 * 224
# One batch alone leaves cores idle in its small ops, and at the end of each large one.
_BATCHES_AT_ONCE = 2
_SECONDS_FOR_OTHER_WRITERS = 600

Key = TypeVar("Key")
# Takes the positions of the images that the cache lacks. Yields some of them at a time, with their pixels.
Loader = Callable[[np.ndarray], Iterator[tuple[np.ndarray, tf.Tensor]]]


@dataclass
class Work:
    """What an `Embedder` has had to compute."""

    images: int = 0
    seconds: float = 0.0
    waited: float = 0.0  # the seconds that went on waiting for images


class Embedder:
    def __init__(self, network: Network, architecture: ModelConfig, preprocessing: Preprocessing) -> None:
        self.network, self.architecture, self.preprocessing = network, architecture, preprocessing
        self.work = Work()

    @property
    def batch_size(self) -> int:
        height, width, _ = self.preprocessing.shape
        gpu_factor = 8 if tf.config.get_visible_devices("GPU") else 1
        return gpu_factor * min(max(_PIXELS_PER_BATCH // (height * width), 1), 256)

    @functools.cached_property
    def flops(self) -> int:
        """Of one image."""
        return forward_flops(self.network.model)

    @functools.cached_property
    def path(self) -> Path:
        """The cache file of these weights, this preprocessing and this precision."""
        backbone = self.network.backbone
        policies = sorted({layer.compute_dtype for layer in backbone.layers})
        architecture = self.architecture.for_inference().values()
        if not self.architecture.pooled_blocks:
            del architecture["pooled_blocks"]
        settings = [architecture, self.preprocessing.values(), policies]
        digest = hashlib.sha256(json.dumps([_REVISION, *settings], sort_keys=True).encode())
        for weight in backbone.weights:
            digest.update(np.ascontiguousarray(weight.numpy()).data)
        height, width, _ = self.preprocessing.shape
        name = f"{self.network.model.name}-{height}x{width}-{digest.hexdigest()[:20]}.sqlite"
        return storage.cache_folder() / "embeddings" / name

    def of_data(self, data: DataSet, *splits: str, rows: np.ndarray | None = None) -> np.ndarray:
        """Features `[N, width]` in the order of `data.catalog(*splits)`, or of its ascending `rows` only."""
        digests = data.catalog(*splits).digests
        chosen = np.arange(len(digests)) if rows is None else rows

        def load(missing: np.ndarray) -> Iterator[tuple[np.ndarray, tf.Tensor]]:
            wanted, done = np.isin(np.arange(len(digests)), chosen[missing]), 0
            ends = np.cumsum([data.manifest.splits[split].num_examples for split in splits])
            for split, mask in zip(splits, np.split(wanted, ends[:-1]), strict=True):
                if mask.any():
                    for images, *_ in evaluation_batches(
                        data, split, self.preprocessing, self.batch_size, mask
                    ):
                        yield missing[done : done + len(images)], images
                        done += len(images)

        with naming_damage(data):
            return self.of_digests(digests[chosen], load)

    def of_digests(self, digests: np.ndarray, load: Loader) -> np.ndarray:
        """Looks each image up, and computes the others. One that `load` passes over gets a row of NaN."""
        features = np.full((len(digests), self.network.feature_size), np.nan, np.float32)
        keys = digests.astype(np.int64).tolist()
        with self._database() as database:
            found = np.zeros(len(keys), bool)
            for index, key in enumerate(keys):
                if row := database.execute("SELECT features FROM images WHERE digest = ?", (key,)).fetchone():
                    features[index], found[index] = np.frombuffer(row[0], "<f4"), True
            if found.all():
                return features
            missing = np.flatnonzero(~found)
            log.info(
                "Computing the features of %s images; %s more are cached.",
                *(f"{n:,}" for n in (len(missing), found.sum())),
            )
            for positions, computed in self._compute(load(missing), len(missing)):
                features[positions] = computed
                # Whole batches are saved, so a killed run goes on with the same batches, and the same bits.
                with database:
                    database.executemany(
                        "INSERT OR IGNORE INTO images VALUES (?, ?)",
                        ((keys[at], features[at].astype("<f4").tobytes()) for at in positions),
                    )
        return features

    def of_batches(self, batches: Iterable[tuple[Key, tf.Tensor]]) -> Iterator[tuple[Key, np.ndarray]]:
        """Yields each batch's key with its features, in order, and without the cache."""
        backbone = self._backbone
        running: collections.deque[tuple[Key, Future[np.ndarray]]] = collections.deque()

        def oldest() -> tuple[Key, np.ndarray]:
            key, job = running.popleft()
            return key, job.result()

        with ThreadPoolExecutor(_BATCHES_AT_ONCE) as pool:
            asked = time.perf_counter()
            for key, images in batches:
                if all(job.done() for _, job in running):
                    self.work.waited += time.perf_counter() - asked
                running.append((key, pool.submit(lambda x: backbone(x).numpy(), images)))
                if len(running) > _BATCHES_AT_ONCE:
                    yield oldest()
                asked = time.perf_counter()
            while running:
                yield oldest()

    def _compute(
        self, batches: Iterator[tuple[np.ndarray, tf.Tensor]], count: int
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        started = time.perf_counter()
        with progress("Features", count) as advance:
            for positions, features in self.of_batches(batches):
                if not np.isfinite(features).all():
                    raise KerastrainError(
                        "The backbone's features are not finite numbers. Check --pretrained, --mean and "
                        "--std, or use --precision=float32."
                    )
                yield positions, features
                self.work.images += len(positions)
                advance(len(positions))
        self.work.seconds += time.perf_counter() - started

    @functools.cached_property
    def _backbone(self) -> Callable[[tf.Tensor], tf.Tensor]:
        function = tf.function(
            lambda images: tf.cast(self.network.backbone(images, training=False), tf.float32), autograph=False
        )
        return function.get_concrete_function(tf.TensorSpec((None, *self.preprocessing.shape)))

    @contextlib.contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        with storage.explain_write_errors(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.touch()  # `kerastrain cache` prunes by the time of last use.
        try:
            with contextlib.closing(sqlite3.connect(self.path, _SECONDS_FOR_OTHER_WRITERS)) as database:
                database.execute("PRAGMA page_size = 32768")  # A row of a few KB would waste much of 4 KB.
                database.execute("CREATE TABLE IF NOT EXISTS images (digest INTEGER UNIQUE, features BLOB)")
                yield database
        except sqlite3.Error as error:
            raise KerastrainError(
                f"Cannot use the cache file {self.path}: {error}. Free some space, delete the file, or name "
                "another folder in the variable KERASTRAIN_CACHE."
            ) from error
