"""Picks whatever the user left open, from the data, the weights and the hardware, and notes why."""

import logging
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from kerastrain.config.model import (
    DEFAULT_WEIGHTS,
    MODELS,
    PHOTO_MODEL,
    SMALL_IMAGE_MODEL,
    TRAINING_ONLY,
    ModelConfig,
)
from kerastrain.config.optimization import AveragingConfig, LossConfig, OptimizerConfig, ScheduleConfig
from kerastrain.config.pipeline import AugmentConfig, CropConfig, InputConfig, Preprocessing
from kerastrain.config.training import DebugConfig
from kerastrain.errors import InputError
from kerastrain.models.hardware import cpu_has_bfloat16
from kerastrain.models.pretrained import WeightsUnavailable, describe_pretrained, is_at_hand
from kerastrain.records.dataset import DataSet
from kerastrain.records.mirroring import mirror_changes_labels
from kerastrain.runs.folder import RunFolder
from kerastrain.tasks import Task
from kerastrain.workflows.train import presets
from kerastrain.workflows.train.presets import Preset

log = logging.getLogger(__name__)

# Used when a flag needs a convolutional network, or when offline with only these in the cache.
_RESNET_WEIGHTS = ("timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k")
_LOW_EFFORT_SIZE = 126  # a third of the cost of 224
_BLOCKS_ON_A_CPU = 4
SMALL_SIDE = 64
_LEAST_STEPS_PER_EPOCH = 12
_IMAGES_PER_GPU = 32  # With many fewer, a GPU idles and BatchNorm's statistics are noisy.
_ROWS_LOGGED = 200

_BATCH_NORM_FLAGS = ("batch_norm_epsilon", "batch_norm_momentum", "synchronized_batch_norm", "norm_bias_rate")
_OPTIMIZER_FLAGS = (*OptimizerConfig().values(), *ScheduleConfig().values())
_BACKBONE_FLAGS = (
    "backbone_rate",
    "layer_decay",
    "train_blocks",
    *CropConfig().values(),
    *AugmentConfig().values(),
)
# Only the training loop can follow these.
_LOOP_FLAGS = (
    *("epochs", "steps", "early_stopping_patience", "callbacks"),
    *("dropout", "clip_norm", "clip_value", "sens"),
    *_OPTIMIZER_FLAGS,
    *LossConfig().values(),
    *AveragingConfig().values(),
    *DebugConfig().values(),
)


class Choices:
    """Flag values, with the reason for each one that we picked."""

    def __init__(self, given: Mapping[str, Any], task: Task) -> None:
        self.values, self.task = dict(given), task
        self.reasons: dict[str, str] = {}

    def offer(self, reason: str, **values: Any) -> None:
        for name, value in values.items():
            if name not in self.values and name not in self.task.unused_flags:
                self.values[name], self.reasons[name] = self.task.flag_defaults.get(name, value), reason


def choose(
    given: Mapping[str, Any],
    data: DataSet,
    *,
    gpu: bool,
    replicas: int,
    picks: Mapping[str, Any] | None = None,
) -> Choices:
    """Fills in the flags that were not given. `picks` are what the search tries, or has found best."""
    choices = Choices(given, data.manifest.task)
    choices.offer("by the candidates' scores", **picks or {})
    if choices.values.get("precision") == "auto":
        del choices.values["precision"]
    if choices.values.get("precision") == "O3":
        choices.offer("for level O3", batch_norm_precision="float16")
    _choose_model(choices, data, gpu)
    _choose_what_trains(choices, given, gpu)
    _choose_input(choices, data)
    choices.offer("for the hardware", precision=fastest_precision(choices.values, gpu=gpu))
    _choose_training(choices, data, replicas, gpus=replicas if gpu else 0)
    if choices.values.get("epochs") == 0:  # These wait for a later command that raises --epochs.
        unused = {*_LOOP_FLAGS, "batch_size", "validate_every_epochs", "checkpoint_every_epochs"} - {"epochs"}
        choices.reasons = {name: why for name, why in choices.reasons.items() if name not in unused}
    return choices


def fastest_precision(values: Mapping[str, Any], *, gpu: bool) -> str:
    """Picks by the table of models and not by a timing, so that a command always makes the same choice."""
    if gpu:
        return "mixed_float16"
    least = facts.bfloat16_from if (facts := MODELS.get(values["model"])) else None
    gains = least is not None and np.min(values["image_size"]) >= least
    return "mixed_bfloat16" if gains and cpu_has_bfloat16() else "float32"


def steers_training(given: Mapping[str, Any]) -> bool:
    """Whether the user's flags ask for more than a fitted head."""
    scaled = given.get("precision", "auto") not in ("auto", "float32", "mixed_bfloat16")
    return scaled or _sets(given, _LOOP_FLAGS) or not _may_freeze(given) or given.get("fit_head") is False


def narrows_to_scratch(given: Mapping[str, Any]) -> bool:
    """Whether the user's flags for small images are meant for the network that trains from scratch."""
    shaping = (*MODELS[SMALL_IMAGE_MODEL].flags, *_BATCH_NORM_FLAGS, *Preprocessing().values())
    return _sets(given, (*shaping, "batch_size", "accumulation_steps", "max_minutes"))


def _sets(given: Mapping[str, Any], flags: Iterable[str]) -> bool:
    return any(given.get(flag) not in (None, (), []) for flag in flags)


def input_for(data: DataSet, given: Mapping[str, Any]) -> InputConfig:
    """What training from scratch would feed the network."""
    choices = Choices(given, data.manifest.task)
    choices.offer("", model=SMALL_IMAGE_MODEL if is_small(data) else PHOTO_MODEL)
    _choose_input(choices, data)
    return InputConfig.pick(choices.values)


def is_run(source: str) -> bool:
    return RunFolder(Path(source).expanduser()).holds_run()


def is_small(data: DataSet) -> bool:
    return max(data.manifest.median_size) <= SMALL_SIDE


def _choose_model(choices: Choices, data: DataSet, gpu: bool) -> None:
    values = choices.values
    if not {"model", "pretrained"} & values.keys() and not is_small(data):
        choices.offer("for photos", pretrained=_default_weights(values))
        if values.get("effort") == "low":
            choices.offer("for low effort", image_size=_LOW_EFFORT_SIZE)
    source = ModelConfig.pick({"pretrained": values.get("pretrained")}).pretrained
    if source is None:
        values["pretrained"] = None
        if is_small(data):
            choices.offer("for small images", model=SMALL_IMAGE_MODEL)
        choices.offer("for photos", model=PHOTO_MODEL)
        flags = facts.flags if (facts := MODELS.get(values["model"])) else ()
        if is_small(data) and "stem" in flags and "image_size" not in values:
            choices.offer("for small images", stem="small")
        if "widths" in flags:
            widths = (64, 256, 256) if gpu else (32, 64, 128)
            side = np.min(values.get("image_size", min(*data.manifest.median_size, SMALL_SIDE)))
            choices.offer("for the hardware", widths=widths + widths[-1:] * int(side > 48))
        return

    brought = _settings_of(source, values.get("model"))
    if not is_run(source):
        _offer_whole_picture(choices)
    if values.get("model", brought.get("model")) != brought.get("model", values.get("model")):
        raise InputError(
            f"--pretrained={source} holds a {brought['model']}, but --model={values['model']}. "
            "Drop one of them."
        )
    if "model" not in values | brought:
        raise InputError(f"--pretrained={source} does not say which network it is for. Add --model.")
    choices.offer("from the weights", **brought)


def _default_weights(values: Mapping[str, Any]) -> str:
    convolutional = _sets(values, (*_BATCH_NORM_FLAGS, "batch_norm_precision", "stem", "initializer"))
    too_small = np.min(values.get("image_size", 224)) < 4 * (MODELS["dinov2"].patch_size or 1)
    wanted = _RESNET_WEIGHTS[0] if convolutional or too_small else DEFAULT_WEIGHTS
    try:
        describe_pretrained(wanted)
    except WeightsUnavailable as error:
        for cached in filter(is_at_hand, reversed(_RESNET_WEIGHTS)):
            log.warning("%s cannot be downloaded, so the cached %s stands in for it.", wanted, cached)
            return cached
        raise WeightsUnavailable(f"Photos are best learnt from pretrained weights. {error}") from error
    return wanted


def _choose_what_trains(choices: Choices, given: Mapping[str, Any], gpu: bool) -> None:
    """Published weights start from a fitted head. A head that a run or a file trained is trained on."""
    values = choices.values
    source = ModelConfig.pick({"pretrained": values["pretrained"]}).pretrained
    if source is not None and is_run(source) and not steers_training(given):
        parent = RunFolder(Path(source).expanduser()).read_record().config
        if parent.choice.fit_head and parent.model.freeze == "backbone":
            choices.offer("as in that run (--freeze=none trains every layer)", freeze="backbone")
            choices.offer("to fit the head to convergence", fit_head=True, epochs=0)
    if source is None or is_run(source) or source.endswith((".keras", ".h5")):
        return
    if _may_freeze(given) and (not gpu or given.get("effort") == "low"):
        choices.offer("for speed (--freeze=none trains every layer)", freeze="backbone")
    if values.get("freeze") == "backbone":
        if not steers_training(given) or given.get("epochs") == 0:
            choices.offer("to fit the head to convergence", fit_head=True, epochs=0)
        return
    if values.get("presets", True) and not _sets(given, _OPTIMIZER_FLAGS):
        choices.offer("to fine-tune from a fitted head", fit_head=True)
    if not gpu and "freeze" not in given and _is_transformer(values):
        choices.offer("for speed on a CPU (--freeze=none trains every layer)", train_blocks=_BLOCKS_ON_A_CPU)


def _may_freeze(given: Mapping[str, Any]) -> bool:
    return given.get("freeze") != "none" and not _sets(given, _BACKBONE_FLAGS) and given.get("presets", True)


def _is_transformer(values: Mapping[str, Any]) -> bool:
    return bool((facts := MODELS.get(values["model"])) and facts.patch_size)


def _offer_whole_picture(choices: Choices) -> None:
    if not {"resize", "crop_fraction"} & choices.values.keys():
        choices.offer("so that nothing is cut away", resize="squash", crop_fraction=1.0)


def _settings_of(source: str, model: str | None) -> dict[str, Any]:
    if not is_run(source):
        return describe_pretrained(source, model).settings
    settings = RunFolder(Path(source).expanduser()).read_record().settings
    names = [*ModelConfig().values(), *Preprocessing().values()]
    return {name: settings[name] for name in names if name in settings and name not in TRAINING_ONLY}


def _choose_input(choices: Choices, data: DataSet) -> None:
    values, manifest, small = choices.values, data.manifest, is_small(data)
    facts = MODELS.get(values["model"])
    if facts and (facts.keeps_size or not small):
        choices.offer("for the model", image_size=facts.photo_size or facts.image_size)
    if manifest.raw_shape is None or manifest.raw_shape[0] != manifest.raw_shape[1]:
        _offer_whole_picture(choices)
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
    reason = "for small images" if small else "for photos"
    choices.offer(reason, crop="pad" if small else "resized")
    task = manifest.task
    # Small grey images are nearly always digits, letters or scans, which gain little from a mirror.
    if "flip" not in values and task.mirrors and not (small and manifest.channels == 1):
        if mirror_changes_labels(data, task):
            choices.offer("since a mirror seems to change these images' labels", flip="none")
        choices.offer(reason, flip="alternate" if small else "random")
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
    if not values["pretrained"]:
        return presets.FROM_SCRATCH
    if not _is_transformer(values):
        return presets.FINE_TUNE
    return presets.FINE_TUNE_LAST_BLOCKS if values.get("train_blocks") else presets.FINE_TUNE_TRANSFORMER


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
