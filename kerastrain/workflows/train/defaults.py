"""Picks whatever the user left open, from the data, the weights and the hardware, and notes why."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from kerastrain.config.model import (
    MODELS,
    PHOTO_MODEL,
    SMALL_IMAGE_MODEL,
    TRAINING_ONLY,
    ModelConfig,
    hub_name,
)
from kerastrain.config.pipeline import AugmentConfig, CropConfig, InputConfig, Preprocessing
from kerastrain.errors import InputError
from kerastrain.models.pretrained import WeightsUnavailable, describe_pretrained
from kerastrain.records.dataset import DataSet
from kerastrain.runs.folder import RunFolder
from kerastrain.workflows.train import presets
from kerastrain.workflows.train.presets import Preset

SMALL_SIDE = 64
_LEAST_STEPS_PER_EPOCH = 12
_IMAGES_PER_GPU = 32  # With many fewer, a GPU idles and BatchNorm's statistics are noisy.
# ResNet-50's features are several points better, and cost a minute or two more for this many photos.
_FEW_PHOTOS = 2000
_ROWS_LOGGED = 200


class Choices:
    """Flag values, with the reason for each one that we picked."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self.values = dict(given)
        self.reasons: dict[str, str] = {}

    def offer(self, reason: str, **values: Any) -> None:
        for name, value in values.items():
            if name not in self.values:
                self.values[name], self.reasons[name] = value, reason


def choose(given: Mapping[str, Any], data: DataSet, *, gpu: bool, replicas: int) -> Choices:
    choices = Choices(given)
    if choices.values.get("precision") == "auto":
        del choices.values["precision"]
    choices.offer("for the hardware", precision="mixed_float16" if gpu else "float32")
    if choices.values["precision"] == "O3":
        choices.offer("for level O3", batch_norm_precision="float16")
    _choose_model(choices, data, gpu)
    _choose_input(choices, data)
    _choose_training(choices, data, replicas, gpus=replicas if gpu else 0)
    return choices


def input_for(data: DataSet, given: Mapping[str, Any]) -> InputConfig:
    """What training from scratch would feed the network."""
    choices = Choices(given)
    choices.offer("", model=SMALL_IMAGE_MODEL if _is_small(data) else PHOTO_MODEL)
    _choose_input(choices, data)
    return InputConfig.pick(choices.values)


def is_run(source: str) -> bool:
    return RunFolder(Path(source).expanduser()).holds_run()


def _is_small(data: DataSet) -> bool:
    return max(data.manifest.median_size) <= SMALL_SIDE


def _choose_model(choices: Choices, data: DataSet, gpu: bool) -> None:
    values = choices.values
    picks_weights = not {"model", "pretrained"} & values.keys() and not _is_small(data)
    if picks_weights:
        examples = data.require_split("train").num_examples
        affordable = gpu or (examples <= _FEW_PHOTOS and _may_freeze(values))
        choices.offer(
            f"for {examples:,} photos on a {'GPU' if gpu else 'CPU'}",
            pretrained=f"timm/resnet{50 if affordable else 18}.a1_in1k",
        )
    source = ModelConfig.pick({"pretrained": values.get("pretrained")}).pretrained
    if source is None:
        values["pretrained"] = None
        if _is_small(data):
            choices.offer("for small images", model=SMALL_IMAGE_MODEL)
        choices.offer("for photos", model=PHOTO_MODEL)
        flags = facts.flags if (facts := MODELS.get(values["model"])) else ()
        if _is_small(data) and "stem" in flags and "image_size" not in values:
            choices.offer("for small images", stem="small")
        if "widths" in flags:
            widths = (64, 256, 256) if gpu else (32, 64, 128)
            side = np.min(values.get("image_size", min(*data.manifest.median_size, SMALL_SIDE)))
            choices.offer("for the hardware", widths=widths + widths[-1:] * int(side > 48))
        return

    try:
        brought = _settings_of(source, values.get("model"))
    except WeightsUnavailable as error:
        if not picks_weights:
            raise
        raise WeightsUnavailable(f"Photos are best learnt from pretrained weights. {error}") from error
    if values.get("model", brought.get("model")) != brought.get("model", values.get("model")):
        raise InputError(
            f"--pretrained={source} holds a {brought['model']}, but --model={values['model']}. "
            "Drop one of them."
        )
    if "model" not in values | brought:
        raise InputError(f"--pretrained={source} does not say which network it is for. Add --model.")
    choices.offer("from the weights", **brought)
    if hub_name(source) and not gpu and _may_freeze(values):
        choices.offer("for speed on a CPU (--freeze=none trains every layer)", freeze="backbone")


def _may_freeze(values: Mapping[str, Any]) -> bool:
    steers_backbone = {
        "backbone_rate",
        "layer_decay",
        "train_blocks",
        *CropConfig().values(),
        *AugmentConfig().values(),
    } & values.keys()
    return values.get("freeze") != "none" and not steers_backbone and values.get("presets", True)


def _settings_of(source: str, model: str | None) -> dict[str, Any]:
    if not is_run(source):
        return describe_pretrained(source, model).settings
    settings = RunFolder(Path(source).expanduser()).read_record().settings
    names = [*ModelConfig().values(), *Preprocessing().values()]
    return {name: settings[name] for name in names if name in settings and name not in TRAINING_ONLY}


def _choose_input(choices: Choices, data: DataSet) -> None:
    values, manifest, small = choices.values, data.manifest, _is_small(data)
    facts = MODELS.get(values["model"])
    if facts and (facts.keeps_size or not small):
        choices.offer("for the model", image_size=facts.photo_size or facts.image_size)
    least = ModelConfig.pick(values).least_image_size
    choices.offer("from the data", image_size=max(min(manifest.median_size), least) if small else 224)

    if facts and facts.mean:
        choices.offer("for the model", mean=facts.mean, std=facts.std)
    in_colour = any(np.size(values.get(flag, 0)) == 3 for flag in ("mean", "std"))
    choices.offer("from the data", channels=3 if in_colour else manifest.channels)
    spread = [value if value > 0.01 else 1.0 for value in manifest.std]  # A blank channel has none.
    choices.offer("from the data", mean=np.round(manifest.mean, 4).tolist(), std=np.round(spread, 4).tolist())
    for flag in ("mean", "std"):
        if values["channels"] == 1 and flag in choices.reasons:
            values[flag] = [round(float(np.mean(values[flag])), 4)]

    if not values.get("presets", True) or values.get("freeze") == "backbone":
        return
    if small:
        choices.offer("for small images", crop="pad")
        # Grey ones are often digits or letters, which a mirror would change.
        if manifest.channels == 3:
            choices.offer("for small images", flip="alternate")
    else:
        choices.offer("for photos", crop="resized", flip="random")
    if small and values["crop"] == "pad":
        padding = max(1, min(manifest.median_size) // 16)
        choices.offer("for small images", crop_padding=padding, padding_mode="reflect")
    if not small and values["crop"] == "resized":
        choices.offer("for photos", crop_area=(0.35, 1.0))


def _preset(values: Mapping[str, Any]) -> Preset:
    if values.get("freeze") == "backbone":
        return presets.HEAD_ONLY
    if (facts := MODELS.get(values["model"])) and facts.preset:
        return presets.FOR_MODELS[facts.preset]
    return presets.FINE_TUNE if values["pretrained"] else presets.FROM_SCRATCH


def _choose_training(choices: Choices, data: DataSet, replicas: int, *, gpus: int) -> None:
    values, preset = choices.values, _preset(choices.values)
    examples, accumulated = data.require_split("train").num_examples, values.get("accumulation_steps", 1)
    batch = max(preset.batch_size, _IMAGES_PER_GPU * gpus)
    while batch > 8 * max(gpus, 1) and examples < _LEAST_STEPS_PER_EPOCH * batch * accumulated:
        batch //= 2
    batch = min(batch, examples // accumulated)
    choices.offer(preset.purpose, batch_size=max(1, batch // replicas) * replicas)
    if values.get("steps") is None and values.get("epochs") is None:
        values.pop("epochs", None)
        choices.offer(preset.purpose, epochs=preset.epochs_for(examples))
    steps = values.get("steps") or values["epochs"] * examples / (values["batch_size"] * accumulated)
    choices.offer("", log_every_steps=min(100, max(1, round(steps / _ROWS_LOGGED))))
    if not values.get("presets", True):
        return
    if values.get("drop_at_epochs") or values.get("drop_at_steps"):
        choices.offer("for the drops", schedule="piecewise")
    if "schedule" in values:  # A named schedule means its published form, without our warm-up.
        choices.offer("", warmup_fraction=0.0)
    choices.offer(preset.purpose, **preset.optimizer_for(values.get("optimizer")), **preset.others)
