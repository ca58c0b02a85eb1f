"""Weights to start from: where they are, what settings they bring, and loading them.

`describe_pretrained` does not import TensorFlow, so a bad source is answered at once.
"""

from __future__ import annotations

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kerastrain.config.model import hub_name
from kerastrain.config.options import require_path
from kerastrain.errors import InputError
from kerastrain.models import keras_files, timm_files
from kerastrain.models.transfer import transfer_weights

if TYPE_CHECKING:
    import keras

__all__ = ["Pretrained", "WeightsUnavailable", "describe_pretrained", "load_pretrained", "transfer_weights"]

log = logging.getLogger(__name__)

_PATIENCE_SECONDS = 10
_PICKLES = (".pt", ".pth", ".bin", ".pkl", ".ckpt")


class WeightsUnavailable(InputError):
    """The weights are not in the cache and cannot be downloaded."""


@dataclass(frozen=True)
class Pretrained:
    source: str
    path: Path  # the local file that holds the weights
    settings: dict[str, Any]  # values by flag name: the model and its preprocessing, as far as known


def describe_pretrained(source: str | Path) -> Pretrained:
    """Finds the weights, downloading them on first use, and reads the settings that they bring."""
    source = str(source)
    if name := hub_name(source):
        # The settings come first, so that weights which we cannot use are not downloaded.
        settings = timm_files.read_settings(_fetch(name, timm_files.CONFIG), source)
        return Pretrained(source, _fetch(name, timm_files.WEIGHTS), settings)
    path = _local_file(source)
    if path.suffix.lower() != ".safetensors":
        return Pretrained(source, path, keras_files.read_settings(path, source))
    config = path.with_name(timm_files.CONFIG)
    return Pretrained(source, path, timm_files.read_settings(config, source) if config.exists() else {})


def load_pretrained(network: keras.Model, source: str | Path) -> bool:
    """Loads the weights. Returns whether the head was left fresh, as it is for another class count.

    Any other mismatch is an `InputError`, and leaves the network as it was.
    """
    found = describe_pretrained(source)
    reader = timm_files if found.path.suffix.lower() == ".safetensors" else keras_files
    return reader.load(network, found.path, found.source)


def _local_file(source: str) -> Path:
    path = Path(source).expanduser()
    require_path("pretrained", path)
    if path.is_dir():
        files = sorted(file for file in path.iterdir() if not file.name.startswith("."))
        usable = [file for file in files if _is_usable(file)]
        if path / timm_files.WEIGHTS in usable:
            return path / timm_files.WEIGHTS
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


def _fetch(name: str, file: str) -> Path:
    import huggingface_hub as hub

    try:
        if isinstance(cached := hub.try_to_load_from_cache(name, file), str):
            return Path(cached)
        # One request first: the download itself retries for minutes when there is no network.
        size = hub.get_hf_file_metadata(hub.hf_hub_url(name, file), timeout=_PATIENCE_SECONDS).size
        if file == timm_files.WEIGHTS:
            log.info("Downloading %s (%.0f MB).", name, (size or 0) / 1e6)
        return Path(hub.hf_hub_download(name, file))
    except Exception as error:  # the HTTP library's errors differ between versions of huggingface_hub
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status in (401, 403, 404):
            cause = (
                f"there is no such local path, and Hugging Face has no {file} under that name that you may "
                f"read (HTTP {status}). Check the name"
            )
        else:
            reason = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
            cause = f"{reason}. Check the network"
        raise WeightsUnavailable(
            f"Cannot download --pretrained={name}: {cause}, give a local folder with {timm_files.CONFIG} "
            f"and {timm_files.WEIGHTS}, or train from scratch with --pretrained=none."
        ) from error
