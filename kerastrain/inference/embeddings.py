"""A backbone's features, kept in the cache by each image's content, so that none is computed twice."""

import contextlib
import functools
import hashlib
import json
import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kerastrain import storage
from kerastrain.config.model import PATCHES, POOLED, SUMMARIES, TRAINING_ONLY, ModelConfig
from kerastrain.config.pipeline import Preprocessing
from kerastrain.errors import KerastrainError
from kerastrain.inference.feature_cache import MAIN_TABLE, FeatureCache
from kerastrain.inference.portable import CALLS_PER_DEVICE, Arrays, Portable, calls_at_once
from kerastrain.models import packing
from kerastrain.models.build import unread_flags
from kerastrain.models.flops import forward_flops
from kerastrain.models.network import Network
from kerastrain.models.precision import on_cpu
from kerastrain.parallel import spread
from kerastrain.pipeline.evaluation import batch_decoder
from kerastrain.pipeline.reading import naming_damage
from kerastrain.progress import progress
from kerastrain.records.dataset import DataSet

log = logging.getLogger(__name__)

# Raise this when the same weights and settings would give other features.
_REVISION = 3
# Eight images of 224 pixels. The activations of more no longer fit a CPU's cache.
_PIXELS_PER_BATCH = 8 * 224 * 224
# Up to so many images, a pass keeps every part, whichever were asked for. A head may want the others later.
_FEW_IMAGES = 5000
_VALUES_HELD, _IMAGES_UNPACKED = 200_000_000, 64

# Takes the positions of a batch of images to their bytes.
Fetch = Callable[[np.ndarray], Sequence[Any]]
# Takes those to normalised `images`. If it may leave some out, it also gives each one's `faults`, or "".
Decode = Callable[[Any], Mapping[str, Any]]


@dataclass(frozen=True)
class Extraction:
    """The work on one batch, on whichever machine: from the images' bytes to the rows of the cache."""

    decode: Decode
    backbone: Portable
    exact: bool

    @property
    def device(self) -> str:
        return self.backbone.device

    def __call__(self, contents: Sequence[Any]) -> Arrays:
        started = time.perf_counter()
        decoded = dict(self.decode(contents))
        images, ready = decoded.pop("images"), time.perf_counter()
        found = self.backbone(images) if len(images) else {}
        if not np.isfinite(found.get(POOLED, 0)).all():
            raise KerastrainError(
                "The backbone's features are not finite numbers. Check --pretrained, --mean and "
                "--std, or use --precision=float32."
            )
        rows = {part: _stored(part, values, self.exact) for part, values in found.items()}
        return rows | decoded | {"seconds": np.diff([started, ready, time.perf_counter()])}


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
        self._traced: dict[tuple[str, ...], Portable] = {}

    @property
    def batch_size(self) -> int:
        height, width, _ = self.preprocessing.shape
        gpu_factor = 1 if on_cpu() else 8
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
        if self.architecture.facts is None:
            # No setting tells what a user's own network does with its weights, but an answer does.
            noise = np.random.default_rng(0).standard_normal((1, *self.preprocessing.shape), np.float32)
            digest.update(np.asarray(backbone(noise, training=False)).tobytes())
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
        read = functools.cache(lambda: data.reader(splits))

        def decoder() -> Decode:
            return Portable(batch_decoder(data, self.preprocessing))

        with naming_damage(data):
            return self._read(digests[chosen], lambda at: list(read()(chosen[at])), decoder, parts, exact)[0]

    def of_digests(
        self, digests: np.ndarray, fetch: Fetch, decode: Decode
    ) -> tuple[np.ndarray, dict[int, str]]:
        """Looks each image up, and computes the others. Also returns the faults, whose rows are NaN."""
        found, faults = self._read(digests, fetch, lambda: decode, [POOLED], exact=False)
        return found[POOLED], faults

    def _read(
        self,
        digests: np.ndarray,
        fetch: Fetch,
        decoder: Callable[[], Decode],
        parts: Sequence[str],
        exact: bool,
    ) -> tuple[Arrays, dict[int, str]]:
        def table(part: str) -> str:
            return MAIN_TABLE if part == POOLED else f"exact_{part}" if exact and part in PATCHES else part

        def blank(part: str) -> np.ndarray:
            one = _stored(part, np.zeros((1, *self.shapes[part]), np.float32), exact)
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
                return result, {}
            missing, faults = np.flatnonzero(~found), dict[int, str]()
            log.info(
                "Computing the features of %s images; %s more are cached.",
                *(f"{n:,}" for n in (len(missing), found.sum())),
            )
            extraction = Extraction(decoder(), self.traced(kept), exact)
            for positions, batch in self._compute(extraction, missing, fetch, faults):
                for part, values in result.items():
                    values[positions] = batch[part]
                # Whole batches are saved, so a killed run goes on with the same batches, and the same bits.
                cache.write([keys[at] for at in positions], {table(part): batch[part] for part in kept})
        return result, faults

    def _compute(
        self, extraction: Extraction, missing: np.ndarray, fetch: Fetch, faults: dict[int, str]
    ) -> Iterator[tuple[np.ndarray, Arrays]]:
        """Yields the positions and rows of each batch's readable images, and notes the others' `faults`."""
        size, started, spent = self.batch_size, time.perf_counter(), np.zeros(2)

        def timed(positions: np.ndarray) -> Sequence[Any]:
            asked, contents = time.perf_counter(), fetch(positions)
            spent[0] += time.perf_counter() - asked
            return contents

        batches = (missing[first : first + size] for first in range(0, len(missing), size))
        results = spread(extraction, batches, read=timed, threads=calls_at_once())
        with progress("Features", len(missing)) as advance, contextlib.closing(results):
            for asked, batch in results:
                advance(len(asked))
                spent[:] += batch["seconds"]
                faults |= {
                    int(at): str(why) for at, why in zip(asked, batch.get("faults", ()), strict=False) if why
                }
                if POOLED in batch:
                    yield np.array([at for at in asked if at not in faults]), batch
                    self.work.images += len(batch[POOLED])
        seconds = time.perf_counter() - started
        self.work.seconds += seconds
        # A device waits while all of its calls are reading or decoding.
        self.work.waited += seconds * float(spent[0] / spent.sum()) ** CALLS_PER_DEVICE

    @functools.cached_property
    def _tensors(self) -> dict[str, keras.KerasTensor]:
        others = SUMMARIES + PATCHES if self.network.stages else ()
        return {POOLED: self.network.backbone.output, **self.network.readout(others)}

    def traced(self, parts: tuple[str, ...]) -> Portable:
        """Takes normalised images to these parts, in float32, and without the cache."""
        if parts not in self._traced:
            model = keras.Model(self.network.parts.images, {part: self._tensors[part] for part in parts})

            def forward(images: tf.Tensor) -> dict[str, tf.Tensor]:
                return {part: tf.cast(x, tf.float32) for part, x in model(images, training=False).items()}

            images = tf.TensorSpec((None, *self.preprocessing.shape))
            self._traced[parts] = Portable(
                tf.function(forward, autograph=False).get_concrete_function(images)
            )
        return self._traced[parts]


def _stored(part: str, values: np.ndarray, exact: bool) -> np.ndarray:
    return packing.pack(values, np.uint16 if exact else np.uint8) if part in PATCHES else values


def _architecture_key(config: ModelConfig) -> dict[str, Any]:
    """The settings that this model reads and that shape its features."""
    unread = {*unread_flags(config.facts), *TRAINING_ONLY}
    unread |= {"dropout", "initializer", "batch_norm_momentum", "heads"}
    return {name: value for name, value in config.values().items() if name not in unread}


def _pixels_key(settings: Preprocessing) -> dict[str, Any]:
    """The settings, spelt alike wherever they give the same pixels."""
    values = settings.values()
    values |= {name: np.resize(values[name], settings.channels).tolist() for name in ("mean", "std")}
    return values if settings.resize == "crop" else values | {"crop_fraction": 1.0}
