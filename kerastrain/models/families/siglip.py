"""The image tower of SigLIP and SigLIP 2 (arXiv:2502.14786): a Vision Transformer with no class token.

One learnt query attends to the last block's patches. The features are what it gathers, at unit length.
"""

import functools
import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kerastrain.config.model import ModelConfig
from kerastrain.models import layers
from kerastrain.models.families import vit
from kerastrain.models.network import Network, Tensors, in_keras_layout
from kerastrain.models.transfer import renamed, resize_positions

# From transformers' names to ours, for the blocks of either tower.
BLOCK_RENAMES = (
    (r"^encoder\.layers\.", "blocks."),
    (r"layer_norm(\d)", r"norm\1"),
    (r"self_attn\.q_proj", "attn.query"),
    (r"self_attn\.k_proj", "attn.key"),
    (r"self_attn\.v_proj", "attn.value"),
    (r"self_attn\.out_proj", "attn.proj"),
)
_RENAMES = (
    (r"^vision_model\.", ""),
    (r"^embeddings\.patch_embedding", "patch.embed"),
    (r"^post_layernorm", "norm"),
    (r"^head\.attention\.out_proj", "pool.proj"),
    (r"^head\.layernorm", "pool.norm2"),
    (r"^head\.(attention\.)?", "pool."),
    *BLOCK_RENAMES,
)


def siglip(images: keras.KerasTensor, outputs: int, config: ModelConfig) -> Network:
    _, width, heads, _ = config.transformer_size
    patches = vit.embed_patches(images, config)
    grid = patches.shape[1:3]
    x = Positions(dtype="float32", name="tokens")(patches)
    x, block_inputs, _ = vit.encode(x, math.prod(grid), config, tanh_gelu)
    normalised = vit.LayerNorm(config.layer_norm_epsilon, name="norm")(x)
    pooled = vit.dense(2 * width, "pool_kv")(normalised)
    pooled = AttentionPool(heads, math.prod(grid), dtype="float32", name="pool")(pooled)
    pooled = vit.feed_forward(vit.dense(width, "pool_proj")(pooled), "pool", config, tanh_gelu)
    features = layers.Activation(vit.at_unit_length, dtype="float32", name="features")(pooled)
    return Network.of(
        images,
        layers.head(outputs)(layers.dropout(features, config.dropout, 0)),
        block_inputs=block_inputs,
        last_map=normalised,
        features=features,
        token_grid=grid,
        stages=[*block_inputs[1:], x],
        read_published=functools.partial(_read, grid=grid),
    )


def _read(tensors: Tensors, grid: tuple[int, int]) -> dict[str, np.ndarray]:
    found = vit.with_joined_attention(renamed(tensors, _RENAMES))
    special = (
        "embeddings.position_embedding.weight",
        "pool.probe",
        "pool.in_proj_weight",
        "pool.in_proj_bias",
    )
    if not all(name in found for name in special):  # They are not a SigLIP's, which the caller explains.
        return found
    positions, probe, kernel, bias = map(found.pop, special)
    side, width = math.isqrt(len(positions)), probe.size
    return (
        in_keras_layout(found)
        | {
            "tokens.positions": resize_positions(positions.reshape(side, side, -1), grid),
            "pool.query": kernel[:width] @ probe.ravel() + bias[:width],  # It is the same for every image.
            "pool.kv.weight": kernel[width:].T,
            "pool.kv.bias": bias[width:],
        }
    )


@layers.serializable
def tanh_gelu(x: tf.Tensor) -> tf.Tensor:
    return tf.nn.gelu(x, approximate=True)


@layers.serializable
class Positions(keras.Layer):
    """Adds each token's position, and stacks all examples' tokens in one matrix."""

    def build(self, shape: Any) -> None:
        self.positions = self.add_weight(shape[1:], "random_uniform", name="positions")

    def call(self, tokens: tf.Tensor) -> tf.Tensor:
        return tf.reshape(tokens + self.positions, (-1, tokens.shape[-1]))

    def compute_output_shape(self, shape: Any) -> Any:
        return None, shape[-1]


@layers.serializable
class AttentionPool(keras.Layer):
    """Gives a weighted mean of each image's values. A row of its input holds a token's key and value."""

    def __init__(self, heads: int, tokens: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.heads, self.tokens = heads, tokens

    def build(self, shape: Any) -> None:
        self.query = self.add_weight((shape[-1] // 2,), "zeros", name="query")

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        width = inputs.shape[-1] // 2
        shape = self.heads, width // self.heads
        key, value = tf.split(tf.reshape(inputs, (-1, self.tokens, 2 * self.heads, shape[1])), 2, 2)
        scores = tf.reduce_sum(key * tf.reshape(self.query * shape[1] ** -0.5, shape), 3, keepdims=True)
        shares = layers.as_weighting(tf.nn.softmax(scores, 1))
        return tf.reshape(tf.reduce_sum(shares * value, 1), (-1, width))

    def compute_output_shape(self, shape: Any) -> Any:
        return None, shape[-1] // 2
