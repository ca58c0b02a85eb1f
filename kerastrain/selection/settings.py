"""Turns a candidate into the value of every flag that the user left open, with the reason for each."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kerastrain.config.model import HEADS, MODELS, TRAINING_ONLY, ModelConfig
from kerastrain.config.pipeline import Preprocessing
from kerastrain.config.serving import FILE_FORMATS
from kerastrain.errors import InputError
from kerastrain.models.hardware import cpu_has_bfloat16
from kerastrain.models.pretrained import describe_pretrained
from kerastrain.selection.candidates import SMALL_SIDE, Backbone, Candidate, Fit, Job
from kerastrain.selection.presets import Preset, preset_for

_BLOCKS_ON_A_CPU = 4
_ROWS_LOGGED = 200


class Pick(NamedTuple):
    value: Any
    reason: str  # empty where nobody would ask


Picks = dict[str, Pick]  # by flag name; as with any dictionaries, the right side of `|` wins


@dataclass(frozen=True)
class Settings:
    values: dict[str, Any]  # by flag name, the user's own included
    reasons: dict[str, str]  # for those that were picked

    @property
    def model(self) -> ModelConfig:
        return ModelConfig.pick(self.values)

    @property
    def preprocessing(self) -> Preprocessing:
        return Preprocessing.pick(self.values)


def settings_for(candidate: Candidate, job: Job) -> Settings:
    picks = _network(candidate, job)
    model = _settled(picks, job).model
    picks = _input(model, job) | picks
    picks |= _scaling(picks, job)
    preset = preset_for(model, fitted_head=_settled(picks, job).values.get("fit_head", False))
    if model.freeze != "backbone" and job.given.get("presets", True):
        picks |= _augmentation(job, preset.least_crop)
    picks |= _precision(model, _settled(picks, job).preprocessing, job)
    if "megabytes" in job.limits and FILE_FORMATS.keys() & job.given.get("export_format", ()):
        picks |= _because("for --max_megabytes", quantize="float16")
    if "train" in job.data.manifest.splits:
        examples = job.examples + job.unlabelled.count * job.given.get("distil", candidate.taught)
        epochs = job.given.get("epochs", candidate.fit.flags.get("epochs"))
        picks = _steps(preset, job, examples, epochs) | picks
    return _settled(picks, job)


def _because(reason: str, **values: Any) -> Picks:
    return {flag: Pick(value, reason) for flag, value in values.items()}


def _settled(picks: Picks, job: Job) -> Settings:
    """The user's flags over the picks, as the task adapts those."""
    objective = job.data.manifest.task.objective
    given = {flag: value for flag, value in job.given.items() if (flag, value) != ("precision", "auto")}
    if given.get("steps") is None and given.get("epochs") is None:
        given.pop("epochs", None)
    picks = {flag: pick for flag, pick in picks.items() if flag not in (*given, *objective.unused_flags)}
    values = {flag: objective.flag_defaults.get(flag, pick.value) for flag, pick in picks.items()}
    return Settings(values | given, {flag: pick.reason for flag, pick in picks.items() if pick.reason})


def _network(candidate: Candidate, job: Job) -> Picks:
    """The candidate's own flags, over those that its weights bring."""
    backbone, view, fit = candidate.backbone, candidate.view, candidate.fit
    picks = _from_weights(backbone) if backbone.weights else _from_scratch(candidate, job)
    if backbone.weights and not backbone.run:
        picks |= _whole_picture(job)
    own = {"pretrained": backbone.weights, "image_size": view.size}
    picks |= _because(candidate.reason, **{flag: value for flag, value in own.items() if value})
    picks |= _because(fit.reason, **fit.flags)
    if candidate.taught:
        picks |= _because(candidate.reason, distil=True)
    if fit == Fit.HEAD:
        picks |= _because("by their out-of-fold loss", heads=HEADS)
    model = _settled(picks, job).model
    tuned = backbone.is_published and model.freeze == "none" and "freeze" not in job.given
    if tuned and model.is_transformer and not job.gpu:
        picks |= _because(
            "for speed on a CPU (--freeze=none trains every layer)", train_blocks=_BLOCKS_ON_A_CPU
        )
    return picks


def _from_weights(backbone: Backbone) -> Picks:
    source, model = str(backbone.weights), backbone.model
    if backbone.run:
        stored = backbone.run.read_record().settings
        flags = {*ModelConfig().values(), *Preprocessing().values()} - {*TRAINING_ONLY}
        brought = {flag: value for flag, value in stored.items() if flag in flags}
    else:
        brought = describe_pretrained(source, model).settings
    if not (model or "model" in brought):
        raise InputError(f"--pretrained={source} does not say which network it is for. Add --model.")
    if model and brought.get("model", model) != model:
        raise InputError(
            f"--pretrained={source} holds a {brought['model']}, but --model={model}. Drop one of them."
        )
    return _because("from the weights", **brought)


def _from_scratch(candidate: Candidate, job: Job) -> Picks:
    picks = _because(candidate.reason, model=candidate.backbone.model)
    flags = facts.flags if (facts := MODELS.get(str(candidate.backbone.model))) else ()
    if "stem" in flags and job.is_small and "image_size" not in job.given:
        picks |= _because("for small images", stem="small")
    if "widths" in flags:
        widths = (64, 256, 256) if job.gpu else (32, 64, 128)
        side = np.min(job.given.get("image_size", min(*job.data.manifest.median_size, SMALL_SIDE)))
        picks |= _because("for the hardware", widths=widths + widths[-1:] * int(side > 48))
    return picks


def _whole_picture(job: Job) -> Picks:
    if job.given.keys() & {"resize", "crop_fraction"}:
        return {}
    return _because("so that nothing is cut away", resize="squash", crop_fraction=1.0)


def _input(model: ModelConfig, job: Job) -> Picks:
    """The preprocessing, as far as neither the candidate nor its weights give it."""
    manifest, facts = job.data.manifest, model.facts
    side = max(min(manifest.median_size), model.least_image_size) if job.is_small else 224
    spread = [value if value > 0.01 else 1.0 for value in manifest.std]  # A blank channel has none.
    mean, std = np.round(manifest.mean, 4).tolist(), np.round(spread, 4).tolist()
    picks = _because("from the data", image_size=side, mean=mean, std=std)
    if facts and (facts.keeps_size or not job.is_small):
        picks |= _because("for the model", image_size=facts.photo_size or facts.image_size)
    if facts and facts.mean:
        picks |= _because("for the model", mean=facts.mean, std=facts.std)
    square = manifest.raw_shape and manifest.raw_shape[0] == manifest.raw_shape[1]
    return picks if square else picks | _whole_picture(job)


def _scaling(picks: Picks, job: Job) -> Picks:
    """Makes the channels, the mean and the deviation agree."""
    values = _settled(picks, job).values
    in_colour = 3 in (np.size(values["mean"]), np.size(values["std"]))
    channels = picks.get("channels", Pick(3 if in_colour else job.data.manifest.channels, "from the data"))
    if values.get("channels", channels.value) != 1:
        return {"channels": channels}
    grey = {flag: [round(float(np.mean(values[flag])), 4)] for flag in ("mean", "std")}
    return {"channels": channels} | {flag: Pick(value, picks[flag].reason) for flag, value in grey.items()}


def _augmentation(job: Job, least_crop: float) -> Picks:
    manifest, small = job.data.manifest, job.is_small
    reason, crop = "for small images" if small else "for photos", "pad" if small else "resized"
    picks = _because(reason, crop=crop)
    if job.given.get("crop", crop) == crop:
        padding = {"crop_padding": max(1, min(manifest.median_size) // 16), "padding_mode": "reflect"}
        picks |= _because(reason, **padding if small else {"crop_area": (least_crop, 1.0)})
    # Small grey images are nearly always digits, letters or scans, which gain little from a mirror.
    if "flip" in job.given or not manifest.task.objective.mirrors or (small and manifest.channels == 1):
        return picks
    if job.mirror_changes_labels:
        return picks | _because("since a mirror seems to change these images' labels", flip="none")
    return picks | _because(reason, flip="alternate" if small else "random")


def _precision(model: ModelConfig, preprocessing: Preprocessing, job: Job) -> Picks:
    if job.given.get("precision") == "O3":
        return _because("for level O3", batch_norm_precision="float16")
    return _because("for the hardware", precision=fastest_precision(model, preprocessing, gpu=job.gpu))


def fastest_precision(model: ModelConfig, preprocessing: Preprocessing, *, gpu: bool) -> str:
    """Picks by the table of models and not by a timing, so that a command always makes the same choice."""
    least = model.facts and model.facts.bfloat16_from
    gains = least and min(preprocessing.size) >= least and cpu_has_bfloat16()
    return "mixed_float16" if gpu else "mixed_bfloat16" if gains else "float32"


def _steps(preset: Preset, job: Job, examples: int, epochs: float | None) -> Picks:
    """A run of no steps gets these too, without reasons, for a later command that raises --epochs."""
    given = job.given
    reason, accumulated = "" if epochs == 0 else preset.purpose, given.get("accumulation_steps", 1)
    batch = given.get("batch_size") or preset.batch_for(examples // accumulated, job.replicas, job.gpu)
    picks = _because(reason, batch_size=batch)
    steps = given.get("steps")
    if steps is None:
        epochs = preset.epochs_for(examples) if epochs is None else epochs
        picks, steps = picks | _because(reason, epochs=epochs), epochs * examples / (batch * accumulated)
    picks |= _because("", log_every_steps=min(100, max(1, round(steps / _ROWS_LOGGED))))
    if not given.get("presets", True):
        return picks
    picks |= _because(reason, **preset.optimizer_for(given.get("optimizer")), **preset.others)
    if any("batch_norm" in flag for flag in given):  # They would have no effect on frozen layers.
        picks.pop("freeze_batch_norm", None)
    drops = given.get("drop_at_epochs") or given.get("drop_at_steps")
    if drops:
        picks |= _because("for the drops", schedule="piecewise")
    if drops or "schedule" in given:  # A named schedule means its published form, without our warm-up.
        picks |= _because("", warmup_fraction=0.0)
    return picks
