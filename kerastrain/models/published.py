"""Reads networks as timm and transformers publish them, without PyTorch."""

from __future__ import annotations

import json
import logging
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from kerastrain.config.model import MODELS, TIMM_WEIGHTS, ModelConfig
from kerastrain.config.pipeline import Preprocessing
from kerastrain.errors import InputError
from kerastrain.models.transfer import assign, renamed
from kerastrain.text import read_text

if TYPE_CHECKING:
    from kerastrain.models.network import Network

log = logging.getLogger(__name__)

CONFIG = "config.json"
PREPROCESSOR = "preprocessor_config.json"
WEIGHTS = "model.safetensors"

Settings = dict[str, Any]  # values by flag name

_ADVICE = (
    "Use a DINOv2, SigLIP, plain ViT, ResNet, MobileNet v3 or EfficientNet B0 from transformers or timm, "
    "such as facebook/dinov2-small."
)
_BATCH_NORM_EPSILON = 1e-5
_RESNETS = {name: facts.arguments for name, facts in MODELS.items() if "counts" in facts.arguments}
_TIMM_MOBILE = {name.removeprefix("timm/").partition(".")[0]: model for model, name in TIMM_WEIGHTS.items()}
_TIMM_VIT = re.compile(r"vit_(tiny|small|base|large)_patch(\d+)_(\d+|dinov2)")
_TIMM_SIZES = {"tiny": (12, 192, 3), "small": (12, 384, 6), "base": (12, 768, 12), "large": (24, 1024, 16)}
_FILTERS = {2: "bilinear", 3: "bicubic"}  # by Pillow's numbers
# DistributedDataParallel and torch.compile add prefixes, and torchvision calls the head fc.
_RENAMES = ((r"^(module\.)?(_orig_mod\.)?", ""), (r"^fc\.", "head."))
_NOT_FOR_IMAGES = re.compile(r"text_model\.|logit_(scale|bias)$|.*num_batches_tracked$")
# What transformers assumes for a setting that a SigLIP's configuration leaves out.
_SIGLIP = {"num_hidden_layers": 12, "hidden_size": 768, "num_attention_heads": 12, "intermediate_size": 3072}


class _Unsupported(Exception):
    """The configuration is sound, but describes a network or a preprocessing that we do not build."""


def read_settings(path: Path, source: str, find_preprocessor: Callable[[], Path | None]) -> Settings:
    """Reads the model and the preprocessing that a config.json describes.

    transformers keeps the preprocessing in a second file, which is looked for only when it is needed.
    """
    try:
        config = _read_json(path)
        if "architecture" in config or "model_type" not in config:
            model, preprocessing = _timm_model(config), _timm_preprocessing(config)
        else:
            if config["model_type"] not in _TRANSFORMERS:
                raise _Unsupported(f"is a {config['model_type']}")
            model = _TRANSFORMERS[config["model_type"]](config)
            preprocessing = {"channels": config.get("num_channels", 3)}
            if (found := find_preprocessor()) is None:
                log.warning("%s has no %s, so the model's usual preprocessing is used.", source, PREPROCESSOR)
                preprocessing |= _transformers_preprocessing(_USUAL_PREPROCESSORS[config["model_type"]])
            else:
                path = found
                preprocessing |= _transformers_preprocessing(_read_json(path))
    except _Unsupported as error:
        raise InputError(f"--pretrained={source} {error}, which we do not build. {_ADVICE}") from None
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, ZeroDivisionError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise InputError(
            f"--pretrained={source}: {path.name} is not a timm configuration, nor one of transformers "
            f"({cause}). {_ADVICE}"
        ) from error
    try:
        checked = vars(ModelConfig(**model)) | vars(Preprocessing(**preprocessing))
    except InputError as error:
        raise InputError(f"--pretrained={source} brings a setting that we cannot use: {error}") from error
    return {name: checked[name] for name in model | preprocessing}


def _read_json(path: Path) -> Any:
    """Reads a configuration, in which null means the same as a setting that is left out."""
    return json.loads(
        read_text(path),
        object_pairs_hook=lambda pairs: {key: value for key, value in pairs if value is not None},
    )


def _require(config: Mapping[str, Any], **supported: Any) -> None:
    """Refuses settings that we would otherwise ignore. One that is absent has the supported value."""
    for name, value in supported.items():
        if config.get(name, value) != value:
            raise _Unsupported(f"asks for {name}={json.dumps(config[name])}")


def _timm_model(config: Mapping[str, Any]) -> Settings:
    name = config["architecture"]
    _require(config, model_args={})
    if name in _RESNETS:
        _require(config, global_pool="avg")
        return {"model": name, "stem": "imagenet"}
    if name in _TIMM_MOBILE:
        _require(config, global_pool="avg")
        return {"model": _TIMM_MOBILE[name], "variant": "timm"}
    if not (found := _TIMM_VIT.fullmatch(name)):
        raise _Unsupported(f"is a {name}")
    _require(config, global_pool="token")
    depth, width, heads = _TIMM_SIZES[found[1]]
    model = "dinov2" if found[3] == "dinov2" else "vit"
    return _transformer(model, int(found[2]), (depth, width, heads, 4 * width), 1e-6)


def _timm_preprocessing(config: Mapping[str, Any]) -> Settings:
    published = config.get("pretrained_cfg", config)  # older files are flat
    channels, height, width = published["input_size"]
    if published.get("crop_mode") not in (None, "center", "squash"):
        _require(published, crop_mode="center")
    return {
        "image_size": _side({"height": height, "width": width}),
        "channels": channels,
        "mean": published["mean"],
        "std": published["std"],
        "resize": "squash" if published.get("crop_mode") == "squash" else "crop",
        "crop_fraction": published.get("crop_pct", 0.875),
        "interpolation": published.get("interpolation", "bicubic"),
    }


def _transformer(model: str, patch: int, size: tuple[int, ...], epsilon: float) -> Settings:
    return {"model": model, "patch_size": patch, "transformer_size": size, "layer_norm_epsilon": epsilon}


def _transformers_vit(config: Mapping[str, Any]) -> Settings:
    _require(config, hidden_act="gelu", qkv_bias=True, use_swiglu_ffn=False)
    model, width = config["model_type"], config["hidden_size"]
    hidden = int(width * config["mlp_ratio"]) if model == "dinov2" else config["intermediate_size"]
    size = config["num_hidden_layers"], width, config["num_attention_heads"], hidden
    return _transformer(model, config["patch_size"], size, config["layer_norm_eps"])


def siglip_tower(tower: Mapping[str, Any]) -> Settings:
    """Reads a SigLIP's `vision_config` or `text_config`."""
    _require(tower, hidden_act="gelu_pytorch_tanh", vision_use_head=True)
    size = tuple(tower.get(name, usual) for name, usual in _SIGLIP.items())
    return _transformer("siglip", tower.get("patch_size", 16), size, tower.get("layer_norm_eps", 1e-6))


def _transformers_resnet(config: Mapping[str, Any]) -> Settings:
    bottleneck = config["layer_type"] == "bottleneck"
    _require(
        config,
        embedding_size=64,
        hidden_sizes=[(256 if bottleneck else 64) * 2**stage for stage in range(4)],
        hidden_act="relu",
        downsample_in_first_stage=False,
        downsample_in_bottleneck=False,
    )
    for name, arguments in _RESNETS.items():
        if arguments == {"counts": tuple(config["depths"]), "bottleneck": bottleneck}:
            return {"model": name, "stem": "imagenet"}
    raise _Unsupported(f"is a ResNet with {config['depths']} {config['layer_type']} blocks")


# By `model_type`: how to read the config, and what to assume for a folder without its preprocessing.
_TRANSFORMERS: dict[str, Callable[[Mapping[str, Any]], Settings]] = {
    "dinov2": _transformers_vit,
    "vit": _transformers_vit,
    "siglip": lambda config: siglip_tower(config["vision_config"]),
    "resnet": _transformers_resnet,
}
_IMAGENET = {"image_mean": MODELS["dinov2"].mean, "image_std": MODELS["dinov2"].std, "resample": 3}
_USUAL_PREPROCESSORS: dict[str, Settings] = {
    "dinov2": {**_IMAGENET, "size": 256, "do_center_crop": True, "crop_size": 224},
    "vit": {"image_mean": 0.5, "image_std": 0.5, "size": 224},
    "siglip": {"image_mean": 0.5, "image_std": 0.5, "size": 224},
    "resnet": {**_IMAGENET, "size": 224, "crop_pct": 0.875},
}


def _transformers_preprocessing(config: Mapping[str, Any]) -> Settings:
    _require(config, do_resize=True, do_rescale=True, rescale_factor=1 / 255)
    if (resample := config.get("resample", 2)) not in _FILTERS:
        raise _Unsupported(f"asks for resample={resample}")
    size, resize, fraction = _side(config["size"]), "squash", 1.0
    if config.get("do_center_crop"):
        crop = _side(config["crop_size"])
        size, resize, fraction = crop, "crop", crop / size
    elif config.get("crop_pct") and size < 384:  # ConvNeXt's processor, which the ResNets use
        resize, fraction = "crop", config["crop_pct"]
    if _sets_both_sides(config):
        resize = "squash"
    normalises = config.get("do_normalize", True)
    return {
        "image_size": size,
        "mean": config["image_mean"] if normalises else 0.0,
        "std": config["image_std"] if normalises else 1.0,
        "resize": resize,
        "crop_fraction": fraction,
        "interpolation": _FILTERS[resample],
    }


def _sets_both_sides(config: Mapping[str, Any]) -> bool:
    """Whether a preprocessor resizes to a height and a width, and not by the shortest edge."""
    if isinstance(config["size"], int):
        processor = config.get("image_processor_type") or config.get("feature_extractor_type", "")
        return processor.startswith(("DeiT", "ViT"))
    return "height" in config["size"]


def _side(size: int | Mapping[str, int]) -> int:
    """Reads a square's side from a number, a `shortest_edge`, or a height and a width."""
    sides = {size} if isinstance(size, int) else set(size.values())
    if len(sides) != 1:
        raise _Unsupported(f"asks for the size {json.dumps(size)}")
    return sides.pop()


def load(network: Network, path: Path, source: str) -> bool:
    """Loads a .safetensors file with PyTorch's names. Returns whether the head was left fresh."""
    tensors = network.read_published(read_tensors(path, source, lambda name: not _NOT_FOR_IMAGES.match(name)))
    fresh_head = assign(network, network.published_weights, tensors, source)
    norms = (layer for layer in network.model.layers if hasattr(layer, "moving_mean"))
    if any(norm.epsilon != _BATCH_NORM_EPSILON for norm in norms):
        log.warning(
            "%s was trained with --batch_norm_epsilon=%g; another changes its answers.",
            *(source, _BATCH_NORM_EPSILON),
        )
    return fresh_head


def read_tensors(path: Path, source: str, wanted: Callable[[str], bool]) -> dict[str, np.ndarray]:
    """Reads the tensors whose names are `wanted`, as float32. The others take no memory."""
    import safetensors

    try:
        with safetensors.safe_open(path, "numpy") as file:
            tensors = {name: file.get_tensor(name) for name in filter(wanted, file.keys())}
    except (safetensors.SafetensorError, OSError, TypeError) as error:
        raise InputError(
            f"--pretrained={source}: cannot read {path}: {error}. Replace it with a complete copy, "
            "or delete it if it is a cached download."
        ) from error
    return {name: x.astype(np.float32, copy=False) for name, x in renamed(tensors, _RENAMES).items()}
