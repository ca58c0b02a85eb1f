"""Reads timm's ResNets, as published on Hugging Face, without PyTorch."""

from __future__ import annotations

import json
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from kerastrain.config.model import MODELS
from kerastrain.config.pipeline import Preprocessing
from kerastrain.errors import InputError
from kerastrain.models.transfer import assign
from kerastrain.text import read_text

if TYPE_CHECKING:
    import keras

log = logging.getLogger(__name__)

CONFIG = "config.json"
WEIGHTS = "model.safetensors"

_ARCHITECTURES = [name for name in MODELS if name.startswith("resnet")]
_EPSILON = 1e-5
_TORCH_NAMES = {
    "kernel": "weight",
    "bias": "bias",
    "gamma": "weight",
    "beta": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}


def read_settings(path: Path, source: str) -> dict[str, Any]:
    """The model and the preprocessing that a config.json describes, by flag name."""
    text = read_text(path)
    try:
        config = json.loads(text)
        model = config["architecture"]
        published = config.get("pretrained_cfg", config)  # older files are flat
        channels, size, _ = published["input_size"]
        preprocessing = Preprocessing(
            image_size=size,
            channels=channels,
            mean=published["mean"],
            std=published["std"],
            resize="squash" if published.get("crop_mode") == "squash" else "crop",
            crop_fraction=published.get("crop_pct", 0.875),
            interpolation=published.get("interpolation", "bicubic"),
        )
    except (ValueError, KeyError, TypeError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise InputError(
            f"--pretrained={source}: {path.name} is not a timm configuration ({cause}). "
            "Use one of timm's ResNets, such as timm/resnet50.a1_in1k."
        ) from error
    if model not in _ARCHITECTURES:
        raise InputError(
            f"--pretrained={source} is a {model}, and of timm's models we read {', '.join(_ARCHITECTURES)}. "
            "Use one of those, such as timm/resnet50.a1_in1k."
        )
    return {
        "model": model,
        "stem": "imagenet",
        **{name: getattr(preprocessing, name) for name in vars(preprocessing)},
    }


def load(network: keras.Model, path: Path, source: str) -> bool:
    """Returns whether the head was left fresh."""
    targets = {}
    for layer in network.layers:
        prefix = "fc" if layer.name == "head" else layer.name.replace("_", ".")
        for weight in layer.weights:
            targets[f"{prefix}.{_TORCH_NAMES.get(weight.name, weight.name)}"] = weight
    fresh_head = assign(network, targets, _read(path, source), source)
    if any(getattr(layer, "epsilon", _EPSILON) != _EPSILON for layer in network.layers):
        log.warning(
            "%s was trained with --batch_norm_epsilon=%g; another changes its answers.", source, _EPSILON
        )
    return fresh_head


def _read(path: Path, source: str) -> dict[str, np.ndarray]:
    """The tensors in Keras's layout."""
    import safetensors.numpy

    try:
        tensors = safetensors.numpy.load_file(path)
    except (safetensors.SafetensorError, OSError, TypeError) as error:
        raise InputError(
            f"--pretrained={source}: cannot read {path}: {error}. Replace it with a complete copy, "
            "or delete it if it is a cached download."
        ) from error
    return {
        # DistributedDataParallel and torch.compile add these prefixes.
        name.removeprefix("module.").removeprefix("_orig_mod."): (
            tensor.transpose(2, 3, 1, 0) if tensor.ndim == 4 else tensor.T
        ).astype(np.float32)
        for name, tensor in tensors.items()
        if not name.endswith("num_batches_tracked")
    }
