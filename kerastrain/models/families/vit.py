"""Vision Transformers: the plain one (arXiv:2010.11929) and DINOv2 (arXiv:2304.07193).

Layer names are timm's, with underscores for dots. Tokens travel as one [images * tokens, width] matrix, so
that each product fuses with its bias, its GELU or its shortcut. The shortcuts, LayerNorm and softmax are
float32 in every precision. Only ops that the ONNX and LiteRT converters take are used.
"""

import functools
import logging
import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kerastrain.config.model import ModelConfig
from kerastrain.models import layers
from kerastrain.models.network import Network, Tensors, in_keras_layout
from kerastrain.models.precision import widen
from kerastrain.models.transfer import renamed, resize_positions

log = logging.getLogger(__name__)

# From transformers' names to timm's, and then to ours where those differ.
_RENAMES = (
    (r"^(vit|dinov2)\.", ""),
    (r"^embeddings\.patch_embeddings\.projection|^patch_embed\.proj", "patch.embed"),
    (r"^embeddings\.position_embeddings", "pos_embed"),
    (r"^embeddings\.", ""),
    (r"^encoder\.layer\.", "blocks."),
    (r"layernorm_before", "norm1"),
    (r"layernorm_after", "norm2"),
    (r"attention\.attention\.", "attn."),
    (r"attention\.output\.dense", "attn.proj"),
    (r"intermediate\.dense", "mlp.fc1"),
    (r"output\.dense", "mlp.fc2"),
    (r"layer_scale1\.lambda1|ls1\.gamma", "attn.proj.scale"),
    (r"layer_scale2\.lambda1|ls2\.gamma", "mlp.fc2.scale"),
    (r"^layernorm\.", "norm."),
    (r"^classifier\.", "head."),
)
_UNUSED = ("mask_token", "pooler.")  # for pretraining; no classifier reads them


def vit(images: keras.KerasTensor, outputs: int, config: ModelConfig, *, dinov2: bool) -> Network:
    """DINOv2 scales each branch, and its features hold the mean patch token as well as the class token."""
    patches = embed_patches(images, config)
    grid = patches.shape[1:3]
    tokens = 1 + math.prod(grid)
    x = Tokens(dtype="float32", name="tokens")(patches)
    x, block_inputs, attended = encode(x, tokens, config, gelu, scaled=dinov2)
    stages = [*block_inputs[1:], x]
    pooled = [stages[block - 1] for block in config.pooled_blocks]
    x = LayerNorm(config.layer_norm_epsilon, dtype="float32", name="norm")(x)
    features = TokenPool(tokens, with_patches=dinov2, dtype="float32", name="pool")(x)
    if pooled:
        features = JoinPooled(tokens, dtype="float32", name="join")([features, *pooled])
    logits = layers.head(outputs, kernel_initializer=_uniform())(layers.dropout(features, config.dropout, 0))
    read = functools.partial(_read, grid=grid, dinov2=dinov2)
    return Network.of(
        images,
        logits,
        block_inputs=block_inputs,
        last_map=attended,  # The class token reads the patches for the last time there.
        features=features,
        token_grid=grid,
        class_tokens=1,
        stages=stages,
        read_published=read,
    )


def embed_patches(images: keras.KerasTensor, config: ModelConfig) -> keras.KerasTensor:
    """Gives a vector for each whole patch, as `[images, rows, columns, width]`."""
    patch, (rows, columns), width = config.size_step, images.shape[1:3], config.transformer_size[1]
    if rows % patch or columns % patch:
        log.warning(
            "--model=%s reads whole patches of %d px, so it misses the last %d rows and %d columns. "
            "Make --image_size a multiple of %d.",
            *(config.model, patch, rows % patch, columns % patch, patch),
        )
    return layers.Conv2D(width, patch, patch, kernel_initializer=_uniform(), name="patch_embed")(images)


def encode(
    x: keras.KerasTensor, tokens: int, config: ModelConfig, activation: Any, *, scaled: bool = False
) -> tuple[keras.KerasTensor, list[keras.KerasTensor], keras.KerasTensor]:
    """Runs all the blocks on a matrix with `tokens` rows for each example.

    Returns the last block's output, each block's input, and what the last attention read.
    """
    depth, width, heads, _ = config.transformer_size
    block_inputs = []
    for index in range(depth):
        block_inputs.append(x)
        name = f"blocks_{index}"
        attended = LayerNorm(config.layer_norm_epsilon, name=f"{name}_norm1")(x)
        y = dense(3 * width, f"{name}_attn_qkv")(attended)
        y = Attention(heads, tokens, name=f"{name}_attn")(y)
        y = dense(width, f"{name}_attn_proj", scaled=scaled)(y)
        x = keras.layers.Add(dtype="float32", name=f"{name}_add")([y, x])
        x = feed_forward(x, name, config, activation, scaled=scaled)
    return x, block_inputs, attended


def feed_forward(
    x: keras.KerasTensor, name: str, config: ModelConfig, activation: Any, *, scaled: bool = False
) -> keras.KerasTensor:
    """The second half of a block: an MLP on each token, with its shortcut."""
    _, width, _, hidden = config.transformer_size
    y = LayerNorm(config.layer_norm_epsilon, name=f"{name}_norm2")(x)
    y = dense(hidden, f"{name}_mlp_fc1", activation)(y)
    y = dense(width, f"{name}_mlp_fc2", scaled=scaled)(y)
    return keras.layers.Add(dtype="float32", name=f"{name}_out")([y, x])


def dense(units: int, name: str, activation: Any = None, *, scaled: bool = False) -> keras.Layer:
    return TokenDense(units, activation, scaled=scaled, kernel_initializer=_uniform(), name=name)


def _uniform() -> keras.Initializer:
    """Has the usual deviation of 0.02, and is drawn much faster than a truncated normal."""
    return keras.initializers.RandomUniform(-0.035, 0.035)


def _read(tensors: Tensors, grid: tuple[int, int], dinov2: bool) -> dict[str, np.ndarray]:
    from_timm = "pos_embed" in tensors
    # A published DINOv2 classifier reads features that are not scaled to unit length, so it is of no use.
    unused = (*_UNUSED, "head.") if dinov2 else _UNUSED
    found = {name: x for name, x in renamed(tensors, _RENAMES).items() if not name.startswith(unused)}
    found = with_joined_attention(found)
    found = in_keras_layout({name: x for name, x in found.items() if x.ndim != 3}) | {
        name: x[0] for name, x in found.items() if x.ndim == 3
    }
    side = math.isqrt(len(found.get("pos_embed", ())))
    if "cls_token" in found and len(found.get("pos_embed", ())) == side**2 + 1:
        positions = found.pop("pos_embed")
        found["tokens.class_token"] = found.pop("cls_token")[0] + positions[0]
        # timm smooths the embeddings as it resizes them, and transformers does not.
        square = positions[1:].reshape(side, side, -1)
        found["tokens.positions"] = resize_positions(square, grid, antialias=from_timm)
    return found


def with_joined_attention(tensors: Tensors) -> dict[str, np.ndarray]:
    """Joins each block's `attn.query`, `attn.key` and `attn.value` into the one product that we use."""
    found = dict(tensors)
    for query in [name for name in found if ".attn.query." in name]:
        names = [query.replace("query", part) for part in ("query", "key", "value")]
        if all(name in found for name in names):
            found[query.replace("query", "qkv")] = np.concatenate([found.pop(name) for name in names])
    return found


@layers.serializable
def gelu(x: tf.Tensor) -> tf.Tensor:
    """The exact GELU, in the form that oneDNN fuses. TensorFlow's own uses Erfc, which ONNX lacks."""
    return (x * 0.5) * (tf.math.erf(x * math.sqrt(0.5)) + 1.0)


@layers.serializable
class Tokens(keras.Layer):
    """Adds each patch's position, puts the class token first, and stacks all images' tokens in one matrix."""

    def build(self, shape: Any) -> None:
        self.class_token = self.add_weight(shape[-1:], _uniform(), name="class_token")
        self.positions = self.add_weight(shape[1:], _uniform(), name="positions")

    def call(self, patches: tf.Tensor) -> tf.Tensor:
        rows, columns, width = self.positions.shape
        # The class token's place is padded and filled by the sum, so the batch size need not be known.
        padded = tf.pad(tf.reshape(patches, (-1, rows * columns, width)), ((0, 0), (1, 0), (0, 0)))
        added = tf.concat([tf.reshape(weight, (-1, width)) for weight in self.weights], 0)
        return tf.reshape(padded + added, (-1, width))

    def compute_output_shape(self, shape: Any) -> Any:
        return None, shape[-1]


@layers.serializable
class LayerNorm(keras.Layer):
    """Normalises each row in float32."""

    def __init__(self, epsilon: float, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self.epsilon = epsilon

    def build(self, shape: Any) -> None:
        self.gamma = self.add_weight(shape[-1:], "ones", autocast=False, name="gamma")
        self.beta = self.add_weight(shape[-1:], "zeros", autocast=False, name="beta")

    def call(self, x: tf.Tensor) -> tf.Tensor:
        x = tf.cast(x, tf.float32)
        # Not tf.nn.batch_normalization: once the weights are constants, TensorFlow fuses that form into
        # an op whose epsilon is always 0.001.
        centred = x - tf.reduce_mean(x, 1, keepdims=True)
        factor = tf.math.rsqrt(tf.reduce_mean(tf.square(centred), 1, keepdims=True) + self.epsilon)
        return tf.cast(centred * layers.as_weighting(factor) * self.gamma + self.beta, self.compute_dtype)

    def compute_output_shape(self, shape: Any) -> Any:
        return shape


@layers.serializable
class TokenDense(layers.Dense):
    """A dense layer that, when `scaled`, multiplies each output by a learnt factor (LayerScale)."""

    # Dense's own versions of these know only of a kernel and a bias.
    save_own_variables = keras.Layer.save_own_variables
    load_own_variables = keras.Layer.load_own_variables

    def __init__(self, *args: Any, scaled: bool, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.scaled = scaled

    def build(self, shape: Any) -> None:
        super().build(shape)
        if self.scaled:
            self.scale = self.add_weight((self.units,), "ones", autocast=False, name="scale")

    def call(self, inputs: tf.Tensor, training: bool | None = None) -> tf.Tensor:
        if not self.scaled:
            return super().call(inputs)
        # Scaling the weights costs less than scaling the outputs, and leaves a product that fuses.
        inputs = widen(inputs)
        kernel, bias = (
            tf.cast(tf.cast(weight, tf.float32) * self.scale, inputs.dtype)
            for weight in (self.kernel, self.bias)
        )
        return tf.cast(layers.add_bias(tf.matmul(inputs, kernel), bias), self.compute_dtype)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "scaled": self.scaled}


@layers.serializable
class Attention(keras.Layer):
    """Mixes the tokens of each image. A row of its input holds a token's query, key and value."""

    def __init__(self, heads: int, tokens: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.heads, self.tokens = heads, tokens

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        width = inputs.shape[-1] // 3
        split = tf.reshape(widen(inputs), (-1, self.tokens, 3, self.heads, width // self.heads))
        # Unlike unstacking, splitting the first axis copies nothing.
        query, key, value = (tf.squeeze(x, 0) for x in tf.split(tf.transpose(split, (2, 0, 3, 1, 4)), 3))
        scores = tf.matmul(query * (width // self.heads) ** -0.5, key, transpose_b=True)
        # The bfloat16 kernel works in float32 inside, so casts would only cost time.
        wide = scores if scores.dtype == tf.bfloat16 else tf.cast(scores, tf.float32)
        shares = tf.cast(layers.as_weighting(tf.nn.softmax(wide)), value.dtype)
        mixed = tf.transpose(tf.matmul(shares, value), (0, 2, 1, 3))
        return tf.cast(tf.reshape(mixed, (-1, width)), self.compute_dtype)

    def compute_output_shape(self, shape: Any) -> Any:
        return None, shape[-1] // 3


@layers.serializable
class TokenPool(keras.Layer):
    """Gives each image's class token; `with_patches`, joined to its mean patch token, at unit length."""

    def __init__(self, tokens: int, *, with_patches: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.tokens, self.with_patches = tokens, with_patches

    def call(self, x: tf.Tensor) -> tf.Tensor:
        x = tf.reshape(x, (-1, self.tokens, x.shape[-1]))
        if not self.with_patches:
            return x[:, 0]
        return at_unit_length(tf.concat([x[:, 0], tf.reduce_mean(x[:, 1:], 1)], 1))

    def compute_output_shape(self, shape: Any) -> Any:
        return None, shape[-1] * (2 if self.with_patches else 1)


@layers.serializable
class JoinPooled(keras.Layer):
    """Joins the last features to the mean patch tokens of earlier blocks, each at a fixed length."""

    def __init__(self, tokens: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.tokens = tokens

    def call(self, inputs: list[tf.Tensor]) -> tf.Tensor:
        features, *blocks = inputs
        means = (tf.reduce_mean(tf.reshape(x, (-1, self.tokens, x.shape[-1]))[:, 1:], 1) for x in blocks)
        # Most of such a mean is common to all images. At twice the length it varies as the last features do.
        return tf.concat([at_unit_length(features), *(2 * at_unit_length(mean) for mean in means)], 1)

    def compute_output_shape(self, shapes: Any) -> Any:
        return None, sum(shape[-1] for shape in shapes)


@layers.serializable
def at_unit_length(rows: tf.Tensor) -> tf.Tensor:
    squared_length = tf.maximum(tf.reduce_sum(tf.square(rows), 1, keepdims=True), 1e-12)
    return rows * layers.as_weighting(tf.math.rsqrt(squared_length))
