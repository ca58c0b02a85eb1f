"""A backbone's features, kept in the cache by each image's content, so that none is computed twice."""

import contextlib
import functools
import hashlib
import json
import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import keras
import numpy as np
import tensorflow as tf

from kerastrain import storage
from kerastrain.config.model import MODELS, PATCHES, POOLED, SUMMARIES, TRAINING_ONLY, ModelConfig
from kerastrain.config.pipeline import Preprocessing
from kerastrain.errors import KerastrainError
from kerastrain.inference.feature_cache import MAIN_TABLE, FeatureCache
from kerastrain.models import packing
from kerastrain.models.flops import forward_flops
from kerastrain.models.network import Network
from kerastrain.parallel import ordered_map
from kerastrain.pipeline.evaluation import evaluation_batches
from kerastrain.pipeline.reading import naming_damage
from kerastrain.progress import progress
from kerastrain.records.dataset import DataSet

log = logging.getLogger(__name__)

# Raise this when the same weights and settings would give other features.
_REVISION = 3
# Eight images of 224 pixels. The activations of more no longer fit a CPU's cache.
_PIXELS_PER_BATCH = 8 * 224 * 224
# One batch alone leaves cores idle in its small ops, and at the end of each large one.
_BATCHES_AT_ONCE = 2
# Up to so many images, a pass keeps every part, whichever were asked for. A head may want the others later.
_FEW_IMAGES = 5000
_VALUES_HELD, _IMAGES_UNPACKED = 200_000_000, 64

Key = TypeVar("Key")
Arrays = dict[str, np.ndarray]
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
        self.architecture, self.preprocessing = architecture, preprocessing
        # Heads change no part of the readout, so networks that differ only in those share one cache.
        self.network, self._votes = network.plain or network, network.votes
        self.work = Work()
        self._traced: dict[tuple[str, ...], Callable[[tf.Tensor], dict[str, tf.Tensor]]] = {}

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
        settings = [_architecture_key(self.architecture), _pixels_key(self.preprocessing), policies]
        digest = hashlib.sha256(json.dumps([_REVISION, *settings], sort_keys=True).encode())
        for weight in backbone.weights:
            digest.update(np.ascontiguousarray(weight.numpy()).data)
        height, width, _ = self.preprocessing.shape
        name = f"{self.network.model.name}-{height}x{width}-{digest.hexdigest()[:20]}.sqlite"
        return storage.cache_folder() / "embeddings" / name

    @functools.cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each part that this network gives of one image."""
        return {name: tuple(tensor.shape[1:]) for name, tensor in self._tensors.items()}

    def of_data(self, data: DataSet, *splits: str, rows: np.ndarray | None = None) -> np.ndarray:
        """Features `[N, width]` in the order of `data.catalog(*splits)`, or of its ascending `rows` only."""
        return self.read(data, *splits, rows=rows, parts=[POOLED])[POOLED]

    def head_inputs(self, data: DataSet, split: str, rows: np.ndarray | None = None) -> np.ndarray:
        """What the network's `backbone` gives: the pooled features, and then any other heads' votes."""
        if self._votes is None:
            return self.of_data(data, split, rows=rows)
        rows, inputs = np.arange(len(data.catalog(split))) if rows is None else rows, []
        parts = list(self._votes.heads)
        size = max(1, _VALUES_HELD // sum(math.prod(self.shapes[part]) for part in parts))
        for first in range(0, len(rows), size):
            found = self.read(
                data, split, rows=rows[first : first + size], parts=[POOLED, *parts], exact=True
            )
            for start in range(0, len(found[POOLED]), _IMAGES_UNPACKED):
                few = {part: values[start : start + _IMAGES_UNPACKED] for part, values in found.items()}
                read = {part: packing.unpack(few[part]) if part in PATCHES else few[part] for part in parts}
                inputs.append(np.hstack([few[POOLED], self._votes(read)[0]]))
        return np.concatenate(inputs)

    def read(
        self,
        data: DataSet,
        *splits: str,
        rows: np.ndarray | None = None,
        parts: Sequence[str],
        exact: bool = False,
    ) -> Arrays:
        """Like `of_data`, for any `parts` of `models.readout`. Patches come packed: see `packing`.

        They have 8 bits, which is enough to learn from. With `exact` they have 16, for answers to score.
        """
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
            return self._read(digests[chosen], load, parts, exact)

    def of_digests(self, digests: np.ndarray, load: Loader) -> np.ndarray:
        """Looks each image up, and computes the others. One that `load` passes over gets a row of NaN."""
        return self._read(digests, load, [POOLED], exact=False)[POOLED]

    def _read(self, digests: np.ndarray, load: Loader, parts: Sequence[str], exact: bool) -> Arrays:
        def table(part: str) -> str:
            return MAIN_TABLE if part == POOLED else f"exact_{part}" if exact and part in PATCHES else part

        def stored(part: str, values: np.ndarray) -> np.ndarray:
            return packing.pack(values, np.uint16 if exact else np.uint8) if part in PATCHES else values

        def blank(part: str) -> np.ndarray:
            one = stored(part, np.zeros((1, *self.shapes[part]), np.float32))
            return np.repeat(one if part in PATCHES else one + np.nan, len(digests), 0)

        result, keys = {part: blank(part) for part in parts}, digests.astype(np.int64).tolist()
        spare = [part for part in self.shapes if not (exact and part in PATCHES)]
        kept = tuple(sorted({POOLED, *parts, *(spare if len(keys) <= _FEW_IMAGES else ())}))
        with contextlib.closing(FeatureCache(self.path, [*map(table, kept)])) as cache:
            found = np.ones(len(keys), bool)
            for part, values in result.items():
                for index, content in enumerate(cache.read(table(part), keys)):
                    if content is None:
                        found[index] = False
                    else:
                        values[index : index + 1] = np.frombuffer(content, values.dtype)
            if found.all():
                return result
            missing = np.flatnonzero(~found)
            log.info(
                "Computing the features of %s images; %s more are cached.",
                *(f"{n:,}" for n in (len(missing), found.sum())),
            )
            for positions, computed in self._compute(load(missing), len(missing), kept):
                batch = {part: stored(part, values) for part, values in computed.items()}
                for part, values in result.items():
                    values[positions] = batch[part]
                # Whole batches are saved, so a killed run goes on with the same batches, and the same bits.
                cache.write([keys[at] for at in positions], {table(part): batch[part] for part in kept})
        return result

    def of_batches(
        self, batches: Iterable[tuple[Key, tf.Tensor]], parts: tuple[str, ...] = (POOLED,)
    ) -> Iterator[tuple[Key, Arrays]]:
        """Yields each batch's key with its parts, in order, in float32, and without the cache."""
        backbone = self._backbone(parts)
        busy: set[int] = set()

        def timed() -> Iterator[tuple[Key, tf.Tensor]]:
            asked = time.perf_counter()
            for batch in batches:
                self.work.waited += 0 if busy else time.perf_counter() - asked
                busy.add(id(batch))
                yield batch
                asked = time.perf_counter()

        def embed(batch: tuple[Key, tf.Tensor]) -> tuple[Key, Arrays]:
            features = {part: values.numpy() for part, values in backbone(batch[1]).items()}
            busy.discard(id(batch))
            return batch[0], features

        return ordered_map(embed, timed(), threads=_BATCHES_AT_ONCE, ahead=_BATCHES_AT_ONCE)

    def _compute(
        self, batches: Iterator[tuple[np.ndarray, tf.Tensor]], count: int, parts: tuple[str, ...]
    ) -> Iterator[tuple[np.ndarray, Arrays]]:
        started = time.perf_counter()
        with progress("Features", count) as advance:
            for positions, features in self.of_batches(batches, parts):
                if not np.isfinite(features[POOLED]).all():
                    raise KerastrainError(
                        "The backbone's features are not finite numbers. Check --pretrained, --mean and "
                        "--std, or use --precision=float32."
                    )
                yield positions, features
                self.work.images += len(positions)
                advance(len(positions))
        self.work.seconds += time.perf_counter() - started

    @functools.cached_property
    def _tensors(self) -> dict[str, keras.KerasTensor]:
        others = SUMMARIES + PATCHES if self.network.stages else ()
        return {POOLED: self.network.backbone.output, **self.network.readout(others)}

    def _backbone(self, parts: tuple[str, ...]) -> Callable[[tf.Tensor], dict[str, tf.Tensor]]:
        if parts not in self._traced:
            model = keras.Model(self.network.parts.images, {part: self._tensors[part] for part in parts})

            def forward(images: tf.Tensor) -> dict[str, tf.Tensor]:
                return {part: tf.cast(x, tf.float32) for part, x in model(images, training=False).items()}

            images = tf.TensorSpec((None, *self.preprocessing.shape))
            self._traced[parts] = tf.function(forward, autograph=False).get_concrete_function(images)
        return self._traced[parts]


def _architecture_key(config: ModelConfig) -> dict[str, Any]:
    """The settings that this model reads and that shape its features."""
    unread = {flag for row in MODELS.values() for flag in row.flags} - set(
        config.facts.flags if config.facts else ()
    )
    unread |= {"dropout", "initializer", "batch_norm_momentum", "heads", *TRAINING_ONLY}
    return {name: value for name, value in config.values().items() if name not in unread}


def _pixels_key(settings: Preprocessing) -> dict[str, Any]:
    """The settings, spelt alike wherever they give the same pixels."""
    values = settings.values()
    values |= {name: np.resize(values[name], settings.channels).tolist() for name in ("mean", "std")}
    return values if settings.resize == "crop" else values | {"crop_fraction": 1.0}
