"""Fetches files from the Hugging Face Hub into its cache, where later runs find them without a network."""

import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from kerastrain.errors import InputError
from kerastrain.models.published import CONFIG, WEIGHTS

log = logging.getLogger(__name__)


class Pin(NamedTuple):
    revision: str
    licence: str


_FROM_IMAGENET = "Apache-2.0; trained on ImageNet, whose terms are for research"
# The weights that we pick or advise. Their owners may change `main`, so a name without @REVISION means these.
PINNED = {
    "facebook/dinov2-small": Pin("ed25f3a31f01632728cabb09d1542f84ab7b0056", "Apache-2.0"),
    "facebook/dinov2-base": Pin("f9e44c814b77203eaa57a6bdbbd535f21ede1415", "Apache-2.0"),
    "google/vit-base-patch16-224": Pin("3f49326eb077187dfe1c2a2bb15fbd74e6ab91e3", _FROM_IMAGENET),
    "microsoft/resnet-50": Pin("34c2154c194f829b11125337b98c8f5f9965ff19", _FROM_IMAGENET),
    "timm/resnet18.a1_in1k": Pin("491b427b45c94c7fb0e78b5474cc919aff584bbf", _FROM_IMAGENET),
    "timm/resnet50.a1_in1k": Pin("767268603ca0cb0bfe326fa87277f19c419566ef", _FROM_IMAGENET),
}

_PATIENCE_SECONDS = 10
_BUSY = (429, 503)
_WAITS = (1, 4, 15)  # seconds before each new try, unless the Hub names a wait
_LONGEST_WAIT = 60


class WeightsUnavailable(InputError):
    """The weights are not in the cache and cannot be downloaded."""


def cached(name: str, file: str, revision: str | None) -> Path | None:
    import huggingface_hub

    found = huggingface_hub.try_to_load_from_cache(name, file, revision=revision)
    return Path(found) if isinstance(found, str) else None


def fetch(name: str, file: str, revision: str | None) -> Path:
    """Returns the file's place in the cache, downloading it on first use."""
    import huggingface_hub

    def download() -> Path:
        # One request first: the download itself retries for minutes when there is no network.
        url = huggingface_hub.hf_hub_url(name, file, revision=revision)
        size = huggingface_hub.get_hf_file_metadata(url, timeout=_PATIENCE_SECONDS).size or 0
        if file == WEIGHTS:
            licence = PINNED[name].licence if name in PINNED else "see its page on Hugging Face"
            log.info("Downloading %s (%.0f MB; licence: %s).", name, size / 1e6, licence)
        return Path(huggingface_hub.hf_hub_download(name, file, revision=revision))

    try:
        return cached(name, file, revision) or _patiently(download)
    except Exception as error:  # the HTTP library's errors differ between versions of huggingface_hub
        raise WeightsUnavailable(
            f"Cannot download --pretrained={name}: {_cause(error, file, revision)}, give a local folder with "
            f"{CONFIG} and {WEIGHTS}, or train from scratch with --pretrained=none."
        ) from error


def _patiently(download: Callable[[], Path]) -> Path:
    for wait in _WAITS:
        try:
            return download()
        except Exception as error:
            if _status(error) not in _BUSY:
                raise
            asked = vars(error)["response"].headers.get("Retry-After", "")
            seconds = min(int(asked), _LONGEST_WAIT) if asked.isdecimal() else wait
            log.info("Hugging Face is busy (HTTP %d). Trying again in %d s.", _status(error), seconds)
            time.sleep(seconds)
    return download()


def _status(error: Exception) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def _cause(error: Exception, file: str, revision: str | None) -> str:
    status = _status(error)
    if status in _BUSY:
        return f"Hugging Face is busy (HTTP {status}). Try later, set HF_TOKEN for a higher limit"
    if status not in (401, 403, 404):
        reason = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        return f"{reason}. Check the network"
    at = f" at revision {revision}" if revision else ""
    token = "" if status == 404 else " (for a gated or private model, accept its terms and set HF_TOKEN)"
    return (
        f"there is no such local path, and Hugging Face has no {file} under that name{at} that you may read "
        f"(HTTP {status}). Check the name{token}"
    )
