"""Weights to start from: where they are, what settings they bring, and loading them.

Only loading imports TensorFlow, so a bad source is answered at once.
"""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kerastrain import storage
from kerastrain.config.model import IMAGENET, MODELS, hub_name, is_path
from kerastrain.errors import InputError
from kerastrain.models import hub, keras_files, published
from kerastrain.models.hub import WeightsUnavailable
from kerastrain.models.transfer import assign_in_order

if TYPE_CHECKING:
    from kerastrain.models.network import Network

_PICKLES = (".pt", ".pth", ".bin", ".pkl", ".ckpt")


@dataclass(frozen=True)
class Pretrained:
    source: str
    path: Path | None  # the local file that holds the weights; None for `imagenet`, whose file Keras keeps
    settings: dict[str, Any]  # values by flag name: the model and its preprocessing, as far as known


def describe_pretrained(source: str | Path, model: str | None = None) -> Pretrained:
    """Finds the weights, downloading them on first use, and reads the settings that they bring.

    Only `imagenet` needs `model`, the user's --model. Keras downloads those weights when they are loaded.
    """
    source = str(source)
    if name := hub_name(source):
        return _describe_on_hub(source, name)
    if not is_path(source):
        return Pretrained(source, None, _imagenet_settings(model))
    path = _local_file(source)
    if path.suffix.lower() != ".safetensors":
        return Pretrained(source, path, keras_files.read_settings(path, source))
    config, preprocessor = path.with_name(published.CONFIG), path.with_name(published.PREPROCESSOR)
    if not storage.fetch(config):
        return Pretrained(source, path, {})
    settings = published.read_settings(
        config, source, lambda: preprocessor if storage.fetch(preprocessor) else None
    )
    return Pretrained(source, path, settings)


def load_pretrained(network: Network, source: str | Path) -> bool:
    """Loads the weights. Returns whether the head was left fresh, as it is for another class count.

    Any other mismatch is an `InputError`, and leaves the network as it was.
    """
    found = describe_pretrained(source, network.model.name)
    if found.path is None:
        return assign_in_order(network, _imagenet_weights(network.model.name), found.source)
    reader = published if found.path.suffix.lower() == ".safetensors" else keras_files
    return reader.load(network, found.path, found.source)


def _revision(source: str, name: str) -> str | None:
    return source.partition("@")[2] or (hub.PINNED[name].revision if name in hub.PINNED else None)


def _describe_on_hub(source: str, name: str) -> Pretrained:
    config = hub.fetch(name, published.CONFIG, _revision(source, name))
    commit = config.parent.name  # Cache folders are named by commit. A branch could move between files.
    # The settings come first, so that weights which we cannot use are not downloaded.
    settings = published.read_settings(
        config, source, lambda: hub.fetch(name, published.PREPROCESSOR, commit)
    )
    return Pretrained(source, hub.fetch(name, published.WEIGHTS, commit), settings)


def _imagenet_settings(model: str | None) -> dict[str, Any]:
    facts = MODELS.get(model or "")
    if facts is None or not facts.from_keras:
        instead = f", not for --model={model}" if model else ""
        raise InputError(
            f"--pretrained={IMAGENET} is for Inception, MobileNet, EfficientNet and ConvNeXt{instead}. "
            "Use one, such as --model=mobilenet_v3_small, or a Hugging Face name, such as "
            "--pretrained=timm/resnet50.a1_in1k without --model."
        )
    scaling = {"channels": 3, "mean": facts.mean, "std": facts.std}
    return {"model": model, "image_size": facts.image_size, "crop_fraction": 0.875, **scaling}


def _imagenet_weights(model: str) -> list[Any]:
    from kerastrain.models.families.applications import imagenet_weights

    try:
        return imagenet_weights(model)
    except Exception as error:  # Keras raises a bare Exception when a download fails.
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise WeightsUnavailable(
            f"Keras cannot get --pretrained={IMAGENET} for --model={model}: {reason}. Check the network, "
            "or put a whole copy of the file in ~/.keras/models."
        ) from error


def _local_file(source: str) -> Path:
    path = storage.Location.of(source)
    storage.require_path("pretrained", path)
    if path.is_dir():
        files = sorted(file for file in path.iterdir() if not file.name.startswith("."))
        usable = [file for file in files if _is_usable(file)]
        if path / published.WEIGHTS in usable:
            return path / published.WEIGHTS
        if len(usable) > 1:
            raise InputError(
                f"--pretrained={source} holds several weight files. Name one, such as {usable[0]}."
            )
        path = next(iter(usable or [file for file in files if file.suffix in _PICKLES]), path)
    if _is_usable(path):
        return path
    if path.suffix in _PICKLES:
        raise InputError(
            f"--pretrained={source}: {path.name} is a pickle, which could run code, so it is not opened. "
            "Save its state dict with safetensors.torch.save_file, and give that file."
        )
    raise InputError(
        f"--pretrained={source} holds no weights that we read. Give a Hugging Face name, a run, a folder "
        "with model.safetensors, or a .safetensors, .keras or .weights.h5 file."
    )


def _is_usable(path: Path) -> bool:
    return path.suffix.lower() in (".safetensors", ".keras", ".h5") and path.is_file()
