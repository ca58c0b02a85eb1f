"""Heat maps: the places in an image that spoke for the model's answer.

A network with patch heads scores each place itself. In any other, a place's evidence is its gradient times
its difference from the image's average place. That is taken at the pixels, which are sharp, and at the
network's feature maps, which follow whole objects, and the two are added.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

import keras
import numpy as np
import tensorflow as tf
from PIL import Image

from kerastrain.config.pipeline import Preprocessing
from kerastrain.errors import InputError
from kerastrain.inference.predictor import Predictor
from kerastrain.models.graph import Parts
from kerastrain.models.layers import explaining
from kerastrain.models.network import Network
from kerastrain.pipeline.preprocess import fit_to_input, normalise

# The backward pass keeps every activation, about 150 MB for a small transformer's image of 224 pixels.
_PIXELS_PER_BATCH = 4 * 224 * 224
_BLUR = 1 / 32  # of the image's side; the evidence of single pixels is noisy
# From no evidence to the most. The colours get lighter, so they read in grey too.
_COLOURS = np.array([(0, 0, 40), (110, 20, 130), (220, 50, 50), (255, 160, 0), (255, 255, 170)])


class Explainer:
    """Draws the heat maps of one model."""

    def __init__(self, predictor: Predictor) -> None:
        if not isinstance(predictor.model, Network):
            raise InputError("A heat map needs the network's layers, which an export lacks. Use --run_dir.")
        self.network, self.task, self.preprocessing = predictor.model, predictor.task, predictor.preprocessing

    def pictures(
        self, images: Iterable[np.ndarray], side: int, about: Iterable[int | None] = ()
    ) -> Iterator[Image.Image]:
        """Yields each image under its heat map. The arguments are those of `maps`."""
        return itertools.starmap(coloured, self.maps(images, side, about))

    def maps(
        self, images: Iterable[np.ndarray], side: int, about: Iterable[int | None] = ()
    ) -> Iterator[tuple[Image.Image, np.ndarray]]:
        """Yields each uint8 `[H, W, C]` image in grey, shrunk to at most `side`, and its pixels' heat.

        `about` may name, for each image, the output to explain in place of the model's answer.
        """

        def shrunk(pixels: np.ndarray) -> tuple[tf.Tensor, Image.Image]:
            grey = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels).convert("L")
            grey.thumbnail((side, side))
            return fit_to_input(tf.constant(pixels), self.preprocessing), grey

        size = min(64, max(1, _PIXELS_PER_BATCH // math.prod(self.preprocessing.size)))
        waiting = zip(map(shrunk, images), itertools.chain(about, itertools.repeat(None)), strict=False)
        while batch := list(itertools.islice(waiting, size)):
            maps = self.heat(tf.stack([fitted for (fitted, _), _ in batch]), [output for _, output in batch])
            for ((_, grey), _), heat in zip(batch, maps, strict=True):
                yield grey, heat_on_image(heat, grey.size, self.preprocessing)

    def heat(self, fitted: tf.Tensor, about: Sequence[int | None]) -> np.ndarray:
        """Takes uint8 images of the network's size to maps `[N, H, W]` whose peak is 1."""
        inputs, (model, parts) = normalise(fitted, self.preprocessing), self._opened
        if self.network.patch_scores:
            logits, *maps = (np.asarray(x, np.float32) for x in model(inputs, training=False))
            weights = np.stack(list(map(self.task.decision.explained, logits, about)))[:, None, None]
            return _scaled(np.sum([self._evidence(scores, weights) for scores in maps], 0))
        # Op by op, since tracing would take longer than the few images that are usually explained.
        with explaining(), tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(inputs)
            logits, *maps = keras.tree.flatten(model(inputs, training=False))
        weights = np.stack(list(map(self.task.decision.explained, np.asarray(logits, np.float32), about)))
        try:
            gradients = tape.gradient(logits, [inputs, *maps], tf.cast(weights, logits.dtype), "zero")
        except (LookupError, tf.errors.UnimplementedError) as error:
            reason = str(error).strip().partition("\n")[0]
            raise InputError(f"A heat map needs a gradient that this network lacks: {reason}") from error
        heat = self._evidence(np.asarray(inputs), np.asarray(gradients[0]))
        if parts and maps:
            grids = ([parts.on_grid(np.asarray(x, np.float32)) for x in xs] for xs in (maps, gradients[1:]))
            heat += _scaled(np.sum(list(map(self._evidence, *grids)), 0))
        return _scaled(heat)

    def _evidence(self, values: np.ndarray, gradients: np.ndarray) -> np.ndarray:
        """Takes values and their gradients, `[N, rows, columns, channels]`, to maps `[N, H, W]` on 0..1."""
        evidence = np.maximum(((values - values.mean((1, 2), keepdims=True)) * gradients).sum(-1), 0)
        down, across = map(_spreading, evidence.shape[1:], self.preprocessing.size)
        return _scaled(down @ evidence @ across.T)

    @functools.cached_property
    def _opened(self) -> tuple[keras.Model, Parts | None]:
        """A model that gives the patch scores, or else the feature maps, after the logits."""
        try:
            parts = self.network.parts
        except InputError:  # A user's network need not have parts. Its pixels are then all there is.
            return self.network.model, None
        maps = self.network.patch_scores or [x for x in parts.feature_maps if x is not parts.images]
        return keras.Model(parts.images, [parts.logits, *maps]), parts


def heat_on_image(heat: np.ndarray, size: tuple[int, int], settings: Preprocessing) -> np.ndarray:
    """Undoes the resizing, cropping or padding. `size` is a width and a height. A cropped edge gets 0."""
    seen = np.array(heat.shape[::-1])
    scale = seen / size
    if settings.resize != "squash":
        scale[:] = scale.min() if settings.resize == "pad" else scale.max() / settings.crop_fraction
    box = *((seen - scale * size) / 2), *((seen + scale * size) / 2)
    laid = Image.fromarray(heat.astype(np.float32))
    return np.asarray(laid.transform(size, Image.Transform.EXTENT, box, Image.Resampling.BILINEAR))


def coloured(grey: Image.Image, heat: np.ndarray) -> Image.Image:
    steps = np.linspace(0, 1, len(_COLOURS))
    colours = np.stack([np.interp(heat, steps, channel) for channel in _COLOURS.T], -1)
    cover = 0.45 + 0.45 * heat[..., None]
    return Image.fromarray(
        np.round(cover * colours + (1 - cover) * np.asarray(grey)[..., None]).astype(np.uint8)
    )


def _spreading(cells: int, pixels: int) -> np.ndarray:
    """Returns the `[pixels, cells]` matrix that enlarges and blurs one axis."""
    distances = (np.arange(pixels)[:, None] + 0.5) / pixels - (np.arange(cells) + 0.5) / cells
    weights = np.exp(-0.5 * (distances / math.hypot(_BLUR, 0.4 / cells)) ** 2)
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def _scaled(maps: np.ndarray) -> np.ndarray:
    return maps / np.maximum(maps.max((1, 2), keepdims=True), np.finfo(np.float32).tiny)
