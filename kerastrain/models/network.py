"""A Keras model together with its parts: blocks, features and head."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from kerastrain.config.model import GOOD_PATCHES, PATCHES, POOLED
from kerastrain.errors import InputError
from kerastrain.models import graph
from kerastrain.models.good_patches import GoodPatches, Highest
from kerastrain.models.heads import VotedDense, Votes
from kerastrain.models.layers import Dense, Whitening
from kerastrain.models.readout import Readout, spaced

Tensors = Mapping[str, np.ndarray]

# Biases, a normalisation's scale and shift, and a transformer's position embeddings, whatever their rank.
_NOT_DECAYED = ("bias", "beta", "gamma", "positions")
_TORCH_NAMES = {
    "kernel": "weight",
    "gamma": "weight",
    "beta": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}


def in_keras_layout(tensors: Tensors) -> dict[str, np.ndarray]:
    """Transposes PyTorch's convolution and dense kernels, which have their outputs first."""
    return {name: x.transpose(2, 3, 1, 0) if x.ndim == 4 else x.T for name, x in tensors.items()}


@dataclass(frozen=True)
class Network:
    """`model` takes normalised float32 images to float32 logits. Every part shares its variables.

    Our families say where their parts are. Any other model is traced when a part is first asked for.
    """

    model: keras.Model
    known_parts: graph.Parts | None = None
    # Gives the tensors of a published PyTorch file the names in `published_weights`, and Keras's layout.
    read_published: Callable[[Tensors], dict[str, np.ndarray]] = in_keras_layout
    stages: Sequence[keras.KerasTensor] = ()  # the outputs that `readout` reads; only our families have them
    plain: "Network | None" = None  # the network that `with_heads` made this one from
    # Each patch's score for each output, `[N, rows, columns, outputs]`, from every head that gives one.
    patch_scores: Sequence[keras.KerasTensor] = ()

    @classmethod
    def of(
        cls,
        images: keras.KerasTensor,
        logits: keras.KerasTensor,
        *,
        block_inputs: Sequence[keras.KerasTensor],
        last_map: keras.KerasTensor,
        features: keras.KerasTensor,
        token_grid: tuple[int, int] | None = None,
        class_tokens: int = 0,
        stages: Sequence[keras.KerasTensor] = (),
        read_published: Callable[[Tensors], dict[str, np.ndarray]] = in_keras_layout,
    ) -> Self:
        """Makes a family's network. `block_inputs` are what each block after the first one reads.

        A heat map reads those and `last_map`. A transformer names its blocks' outputs as `stages`. Other
        networks' are their maps of each size.
        """
        model = keras.Model(images, logits)
        blocks: list[list[keras.Layer]] = [[]]
        for layer in model.layers[1:]:
            blocks[-1].append(layer)
            if layer.output is features:
                break
            if any(layer.output is tensor for tensor in block_inputs):
                blocks.append([])
        # Every depth of a transformer counts: late blocks gather the summary in a few background patches.
        maps = [*block_inputs, last_map]
        maps = maps[1:] if token_grid else graph.last_of_each_size(maps)
        parts = graph.Parts(images, blocks, maps, features, logits, token_grid, class_tokens)
        return cls(model, parts, read_published, spaced(stages or maps) if maps else ())

    @cached_property
    def parts(self) -> graph.Parts:
        return self.known_parts or graph.trace_parts(self.model)

    @cached_property
    def stock_model(self) -> keras.Model:
        """The model for users. One that others wrote is a copy with Keras's own layers back in place."""
        return self.model if self.known_parts else graph.with_stock_layers(self.model)

    @cached_property
    def backbone(self) -> keras.Model:
        """Takes images to the features that the head reads, one vector for each image."""
        features = self.parts.features
        if len(features.shape) > 2:
            features = keras.layers.Flatten(dtype=features.dtype, name="flat_features")(features)
        return keras.Model(self.parts.images, features, name="backbone")

    def readout(self, parts: Sequence[str]) -> dict[str, keras.KerasTensor]:
        """These parts of what `models.readout` lists, as tensors that follow from `self.parts.images`."""
        grid = self.parts.token_grid
        return (
            Readout(parts, grid, self.parts.class_tokens, name="readout")(list(self.stages)) if parts else {}
        )

    @property
    def takes_heads(self) -> bool:
        """Whether heads can read more of it than the pooled features."""
        layer = self.head_layer
        return bool(self.stages) and type(layer) is Dense and layer.output is self.parts.logits

    def with_heads(self, heads: Sequence[str]) -> Self:
        """The same backbone and linear head, and further `heads` that as yet vote for nothing."""
        if not (parts := [part for part in heads if part != POOLED]):
            return self
        if GOOD_PATCHES in parts and not self.stages:
            raise InputError(f"{self.model.name} gives no patches to learn good parts from. Drop --model.")
        if GOOD_PATCHES not in parts and not self.takes_heads:
            raise InputError(
                f"--heads: {self.model.name} gives only its pooled features. Use --heads=pooled."
            )
        old: Any = self.head_layer
        read = self.readout(PATCHES if GOOD_PATCHES in parts else parts)
        if GOOD_PATCHES in parts:
            voter: Votes = GoodPatches(count := math.prod(read[PATCHES[0]].shape[1:3]), name="votes")
            head = Highest(count, name="highest")
        else:
            voter, head = Votes(old.units, name="votes"), VotedDense.from_config(old.get_config())
        votes, *scores = voter(read)
        features = keras.layers.Concatenate(dtype="float32", name="with_votes")([old.input, votes])
        logits = head(features)
        head.set_weights(old.get_weights()[: len(head.weights)])
        model = keras.Model(self.parts.images, logits, name=self.model.name)
        known = replace(self.parts, features=features, logits=logits)
        return replace(self, model=model, known_parts=known, plain=self, patch_scores=scores)

    @cached_property
    def votes(self) -> Votes | None:
        return next((layer for layer in self.model.layers if isinstance(layer, Votes)), None)

    def embedding(self, features: tf.Tensor) -> tf.Tensor:
        """The pooled features among those that `backbone` gives."""
        return features if self.votes is None else features[:, : -self.votes.outputs]

    def maps(self, features: tf.Tensor) -> dict[str, tf.Tensor]:
        """The `heat_map` among what `backbone` gives, if the votes are the patches' own scores."""
        if not isinstance(self.votes, GoodPatches):
            return {}
        return {
            "heat_map": tf.reshape(features[:, -self.votes.outputs :], (-1, *self.patch_scores[0].shape[1:3]))
        }

    @cached_property
    def head(self) -> keras.Model:
        """Takes features to logits. It starts at `head_layer`, or at the dropout just before that."""
        features = self.parts.features
        head = keras.Model(features, self.parts.logits, name="head")
        if len(features.shape) == 2:
            return head
        flat = keras.Input((self.feature_size,), dtype=features.dtype)
        unflatten = keras.layers.Reshape(features.shape[1:], dtype=features.dtype, name="unflat_features")
        return keras.Model(flat, head(unflatten(flat)), name="head")

    @property
    def head_layer(self) -> keras.Layer | None:
        return graph.head_layer(self.model)

    @property
    def feature_size(self) -> int:
        return int(np.prod(self.parts.features.shape[1:]))

    @property
    def blocks(self) -> Sequence[Sequence[keras.Layer]]:
        """The backbone's layers, block by block from the image up."""
        return self.parts.blocks

    @property
    def head_has_bias(self) -> bool:
        return getattr(self.head_layer, "bias", None) is not None

    def set_head(self, kernel: np.ndarray, bias: np.ndarray | None = None) -> None:
        """Makes the logits `features @ kernel + bias`."""
        layer, scale = self.head_layer, self._logit_scale
        if layer is None or scale is None:
            raise InputError(
                f"The head of {self.model.name} is not linear, so it cannot take fitted weights. "
                "End the network in a Dense layer."
            )
        if self.head_has_bias:
            layer.bias.assign(np.zeros(layer.bias.shape) if bias is None else np.asarray(bias) / scale)
        elif bias is not None and np.any(bias):
            raise ValueError(f"The head of {self.model.name} has no bias. Fit one without.")
        layer.kernel.assign(np.reshape(kernel, layer.kernel.shape) / scale)

    @cached_property
    def _logit_scale(self) -> float | None:
        """The constant that multiplies the head layer's output, or None if the head does more than that."""
        layer, outputs = self.head_layer, self.model.outputs[0].shape[-1]
        if layer is None or not hasattr(layer, "kernel"):
            return None
        if np.prod(layer.kernel.shape) != self.feature_size * outputs:
            return None
        # It is tried with random weights, because a head of zeros would look linear whatever follows it.
        random, kept = np.random.default_rng(0), layer.get_weights()
        kernel, *bias = trial = [random.normal(size=weight.shape) for weight in kept]
        features = random.normal(size=(8, self.feature_size)).astype(np.float32)
        layer.set_weights(trial)
        try:
            with tf.device("CPU"):  # A GPU may multiply float32 at reduced precision.
                found = np.asarray(self.head(features, training=False), np.float64)
        finally:
            layer.set_weights(kept)
        expected = features @ kernel.reshape(-1, outputs) + sum(bias)
        scale = float(np.sum(found * expected) / np.sum(expected**2))
        scale = 1.0 if abs(scale - 1) < 0.01 else scale  # so that rounding does not touch the weights
        return scale if np.abs(found - scale * expected).max() < 0.02 * np.abs(found).max() else None

    def freeze(self, train_blocks: int = 0) -> None:
        """Leaves the head and the last `train_blocks` blocks to train.

        Keras runs a frozen BatchNorm layer in inference mode.
        """
        for block in self.blocks[: max(0, len(self.blocks) - train_blocks)]:
            for layer in block:
                layer.trainable = False

    def depth(self, variable: keras.Variable) -> int:
        """How far the variable lies below the head: 0 in the head, 1 in the last block, and so on."""
        return self._depths.get(id(variable), 0)

    @cached_property
    def _depths(self) -> dict[int, int]:
        return {
            id(variable): depth
            for depth, block in enumerate(reversed(self.blocks), 1)
            for layer in block
            for variable in layer.variables
        }

    @staticmethod
    def decays(variable: keras.Variable) -> bool:
        """Whether the variable is a kernel, which is all that weight decay shrinks by default."""
        return len(variable.shape) > 1 and variable.name not in _NOT_DECAYED

    @property
    def published_weights(self) -> dict[str, keras.Variable]:
        """The weights by their PyTorch names. A layer's name is its PyTorch name with _ for each dot."""
        return {
            f"{layer.name.replace('_', '.')}.{_TORCH_NAMES.get(weight.name, weight.name)}": weight
            for layer in self.model.layers
            for weight in layer.weights
        }

    @property
    def needs_whitening(self) -> bool:
        """Whether the network still waits for `fit_whitening`. One with trained weights does not."""
        return bool(self._unfitted_whitening())

    def fit_whitening(self, images: np.ndarray) -> None:
        """Fits any whitening layer that is not yet fitted to a thousand or so normalised images."""
        for layer in self._unfitted_whitening():
            layer.fit(np.asarray(images))

    def _unfitted_whitening(self) -> list[Whitening]:
        return [layer for layer in self.model.layers if isinstance(layer, Whitening) and not layer.fitted]
