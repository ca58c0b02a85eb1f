"""Fetches files from the Hugging Face Hub into its cache, where later runs find them without a network."""

import logging
from pathlib import Path
from typing import NamedTuple

import tenacity

from kerastrain.errors import InputError
from kerastrain.models.published import CONFIG, WEIGHTS

log = logging.getLogger(__name__)


class Pin(NamedTuple):
    revision: str
    licence: str


# By name, since huggingface_hub changes the library that they come from. The last is a proxy's own page.
_NO_NETWORK = ("OfflineModeIsEnabled", "ConnectError", "ConnectTimeout", "ProxyError", "FileMetadataError")
_FROM_IMAGENET = "Apache-2.0; trained on ImageNet, whose terms are for research"
# The weights that we pick or advise. Their owners may change `main`, so a name without @REVISION means these.
PINNED = {
    "facebook/dinov2-small": Pin("ed25f3a31f01632728cabb09d1542f84ab7b0056", "Apache-2.0"),
    "facebook/dinov2-base": Pin("f9e44c814b77203eaa57a6bdbbd535f21ede1415", "Apache-2.0"),
    "google/siglip2-base-patch16-224": Pin("75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2", "Apache-2.0"),
    "google/vit-base-patch16-224": Pin("3f49326eb077187dfe1c2a2bb15fbd74e6ab91e3", _FROM_IMAGENET),
    "microsoft/resnet-50": Pin("34c2154c194f829b11125337b98c8f5f9965ff19", _FROM_IMAGENET),
    "timm/efficientnet_b0.ra_in1k": Pin("1b5383e5f79cc0f7fc067e372f8f26a5fa73f26a", _FROM_IMAGENET),
    "timm/mobilenetv3_large_100.ra_in1k": Pin("96f46a1c52932f27492dff66c72378eb99b443a7", _FROM_IMAGENET),
    "timm/mobilenetv3_small_100.lamb_in1k": Pin("76b303ec28c466e9df37f4745dfb7aef20ab87ae", _FROM_IMAGENET),
    "timm/resnet18.a1_in1k": Pin("491b427b45c94c7fb0e78b5474cc919aff584bbf", _FROM_IMAGENET),
    "timm/resnet50.a1_in1k": Pin("767268603ca0cb0bfe326fa87277f19c419566ef", _FROM_IMAGENET),
}


class WeightsUnavailable(InputError):
    """The weights are not in the cache and cannot be downloaded."""

    def __init__(self, reason: str) -> None:
        """`reason` gives the cause and its fix, for a caller that offers other ways out than training's."""
        super().__init__(reason)
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.reason} Or train from scratch with --pretrained=none."


class HubBusy(WeightsUnavailable):
    """A fault that will pass. No other weights may stand in, or one command would give two models."""


def cached(name: str, file: str, revision: str | None) -> Path | None:
    import huggingface_hub

    found = huggingface_hub.try_to_load_from_cache(name, file, revision=revision)
    return Path(found) if isinstance(found, str) else None


def fetch(name: str, file: str, revision: str | None) -> Path:
    """Returns the file's place in the cache, downloading it on first use."""
    try:
        return cached(name, file, revision) or _download(name, file, revision)
    except Exception as error:  # The HTTP library's errors differ between versions of huggingface_hub.
        raise _explained(error, name, file, revision) from error


def _status(error: BaseException) -> int:
    return getattr(getattr(error, "response", None), "status_code", 0)


# The library waits out rate limits and retries all else, but for a server's error on the file itself.
@tenacity.retry(
    retry=tenacity.retry_if_exception(lambda error: _status(error) >= 500),
    stop=tenacity.stop_after_attempt(3),
    wait=tenacity.wait_fixed(2),
    reraise=True,
)
def _download(name: str, file: str, revision: str | None) -> Path:
    import huggingface_hub

    if file == WEIGHTS:
        licence = PINNED[name].licence if name in PINNED else "see its page on Hugging Face"
        log.info("Downloading %s (licence: %s).", name, licence)
    return Path(huggingface_hub.hf_hub_download(name, file, revision=revision))


def _explained(error: BaseException, name: str, file: str, revision: str | None) -> WeightsUnavailable:
    from huggingface_hub import constants, errors

    cause = (error.__cause__ or error) if isinstance(error, errors.LocalEntryNotFoundError) else error
    said = str(cause).strip().partition("\n")[0].rstrip(".") or type(cause).__name__
    if (status := _status(cause)) in (401, 403, 404):
        at = f" at revision {revision}" if revision else ""
        token = "" if status == 404 else " (for a gated or private model, accept its terms and set HF_TOKEN)"
        lasts = True
        text = (
            f"there is no such local path, and Hugging Face has no {file} under that name{at} that you may "
            f"read (HTTP {status}). Check the name{token}"
        )
    elif status:
        lasts = False
        text = f"Hugging Face is busy (HTTP {status}). Try later, set HF_TOKEN for a higher limit"
    elif type(cause).__name__ in _NO_NETWORK:
        lasts = file == CONFIG or constants.HF_HUB_OFFLINE  # A network that gave the first file will return.
        text = f"{said}. Check the network (without one, HF_HUB_OFFLINE=1 spares the wait)"
    else:
        lasts = False
        text = f"{said}. Repeat the command when that is mended"
    return (WeightsUnavailable if lasts else HubBusy)(
        f"Cannot download --pretrained={name}: {text}, or give a local folder with {CONFIG} and {WEIGHTS}."
    )
