"""SigLIP 2's text tower (arXiv:2502.14786), which places a class's name among its image tower's features."""

import json
from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np
import safetensors

from kerastrain.config.model import SIGLIP_WEIGHTS, ModelConfig
from kerastrain.errors import InputError
from kerastrain.models import hub, published
from kerastrain.models.families import siglip, vit
from kerastrain.models.network import Network, in_keras_layout
from kerastrain.models.transfer import renamed

_RENAMES = ((r"^text_model\.", ""), (r"^final_layer_norm", "norm"), *siglip.BLOCK_RENAMES)
_WORDS, _PLACES = (f"text_model.embeddings.{part}_embedding.weight" for part in ("token", "position"))


def describe_names(names: Sequence[str]) -> np.ndarray:
    """A unit vector for each name. An image's features have the largest product with its class's."""
    import sentencepiece

    try:
        config, pieces, weights = (
            hub.fetch(SIGLIP_WEIGHTS, file, hub.PINNED[SIGLIP_WEIGHTS].revision)
            for file in (published.CONFIG, "tokenizer.model", published.WEIGHTS)
        )
    except hub.WeightsUnavailable as error:
        raise InputError(f"--classes needs SigLIP 2. {error.reason} Or drop --classes.") from error
    captions = [f"a photo of {name.replace('_', ' ').lower()}." for name in names]  # It learnt lower case.
    tokens = sentencepiece.SentencePieceProcessor(str(pieces)).encode(captions, add_eos=True)
    settings = published.siglip_tower(json.loads(config.read_bytes())["text_config"])
    return encode(tokens, ModelConfig.pick(settings), weights)


def encode(captions: Sequence[list[int]], config: ModelConfig, weights: Path) -> np.ndarray:
    """A caption is padded with token 0, which is attended to like any other, and read at its last place."""
    tensors = published.read_tensors(
        weights, SIGLIP_WEIGHTS, lambda name: name.startswith("text") and name != _WORDS
    )
    places = tensors.pop(_PLACES)
    length, width = places.shape
    with safetensors.safe_open(weights, "numpy") as file:
        words = file.get_slice(_WORDS)  # The whole table is 786 MB.
        rows = [
            np.stack([words[token] for token in (one + [0] * length)[:length]]) + places for one in captions
        ]
    tokens = keras.Input((width,))
    x = vit.encode(tokens, length, config, siglip.tanh_gelu)[0]
    x = vit.dense(width, "head")(vit.LayerNorm(config.layer_norm_epsilon, name="norm")(x))
    tower, values = (
        Network(keras.Model(tokens, x)),
        in_keras_layout(vit.with_joined_attention(renamed(tensors, _RENAMES))),
    )
    for name, weight in tower.published_weights.items():
        weight.assign(values[name])
    # One batch of the model is one caption.
    return np.asarray(
        vit.at_unit_length(tower.model.predict(np.concatenate(rows), length, 0)[length - 1 :: length])
    )
