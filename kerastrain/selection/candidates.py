"""A candidate is a backbone, a view of the picture and a way to fit. The user's flags rule some out."""

import enum
import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from kerastrain.config.model import GOOD_PATCHES, TIMM_WEIGHTS
from kerastrain.config.optimization import AveragingConfig, LossConfig, OptimizerConfig, ScheduleConfig
from kerastrain.config.pipeline import AugmentConfig, CropConfig
from kerastrain.config.training import LEVELS, ChoiceConfig, DebugConfig
from kerastrain.records.dataset import DataSet
from kerastrain.records.mirroring import mirror_changes_labels
from kerastrain.runs.folder import RunFolder
from kerastrain.runs.record import Unlabelled
from kerastrain.storage import Location

SMALL_SIDE = 64
_LONG, _SHAPES_READ = 1.6, 100  # A camera's 3:2 is not long: published weights have seen it squashed.
LEAST_SIDE_FOR_PATCHES = 56  # Below it, DINOv2 has fewer than four patches to a side.


class Need(enum.Flag):
    """What a flag needs of a candidate, if it is to have an effect."""

    NOTHING = 0
    STEPS = enum.auto()  # the training loop
    BACKBONE = enum.auto()  # a backbone that learns
    FRESH_HEAD = enum.auto()  # A rate that suits a new head would spoil a fitted one.
    CONVOLUTIONS = enum.auto()


_FLAGS_THAT_NEED = {
    Need.STEPS: (
        *("epochs", "steps", "early_stopping_patience", "callbacks", "dropout", "clip_norm", "clip_value"),
        *("sens", *LossConfig().values(), *AveragingConfig().values(), *DebugConfig().values()),
    ),
    Need.STEPS | Need.FRESH_HEAD: (*OptimizerConfig().values(), *ScheduleConfig().values()),
    Need.STEPS | Need.BACKBONE: (
        *("backbone_rate", "layer_decay", "train_blocks", *CropConfig().values(), *AugmentConfig().values()),
    ),
    Need.CONVOLUTIONS: (
        *("batch_norm_epsilon", "batch_norm_momentum", "batch_norm_precision", "synchronized_batch_norm"),
        *("freeze_batch_norm", "norm_bias_rate", "stem", "initializer"),
    ),
}


@dataclass(frozen=True)
class Backbone:
    weights: str | None  # a value of --pretrained, or None to train from scratch
    model: str | None = None  # a value of --model, where the weights do not name one
    offers: Need = Need.CONVOLUTIONS

    @property
    def run(self) -> RunFolder | None:
        """The run that the weights come from, if they do."""
        return RunFolder(Location.of(self.weights)) if self.weights and is_run(self.weights) else None

    @property
    def is_small(self) -> bool:
        """Whether it is one of the published networks that even a CPU fine-tunes in minutes."""
        return self.weights in TIMM_WEIGHTS.values()

    @property
    def is_published(self) -> bool:
        """Whether the weights come without a head for these targets, unlike a run's or a Keras file's."""
        return bool(self.weights and not self.run and not self.weights.endswith((".keras", ".h5")))


@dataclass(frozen=True)
class View:
    size: int | tuple[int, int] | None = None  # None takes the size that the backbone was made for.


_BY_STEPS = Need.STEPS | Need.FRESH_HEAD
_FOR_SPEED = "for speed (--freeze=none trains every layer)"


class Fit(enum.Enum):
    """A way to fit: the flags that spell it, the needs that it meets, and why it is picked."""

    HEAD = {"freeze": "backbone", "fit_head": True, "epochs": 0}, Need.NOTHING, _FOR_SPEED
    HEAD_BY_STEPS = {"freeze": "backbone"}, _BY_STEPS, _FOR_SPEED
    FINE_TUNE = {"freeze": "none", "fit_head": True}, Need.STEPS | Need.BACKBONE, "to tune from a fitted head"
    REFIT = FINE_TUNE[0] | {"fit_validation": True}, FINE_TUNE[1], "to tune on every image"
    GOOD_PARTS = {**HEAD[0], "heads": (GOOD_PATCHES,), "familiarity": False}, Need.NOTHING, "for good parts"
    STEPS = {"freeze": "none"}, _BY_STEPS | Need.BACKBONE, ""

    def __init__(self, flags: Mapping[str, Any], offers: Need, reason: str) -> None:
        self.flags, self.offers, self.reason = flags, offers, reason


@dataclass(frozen=True)
class Candidate:
    backbone: Backbone
    view: View
    fit: Fit
    reason: str = field(default="by the candidates' scores", compare=False)  # for the backbone and the view
    taught: bool = False  # whether it learns from a teacher too


@dataclass(frozen=True)
class Job:
    """All that the choice of a model depends on."""

    data: DataSet
    given: Mapping[str, Any]  # the user's flags, which always stand
    gpu: bool = False
    replicas: int = 1
    unlabelled: Unlabelled = Unlabelled()

    @property
    def asks_for_student(self) -> bool:
        return self.given.get("distil", bool(self.given.get("teacher") or self.given.get("unlabelled")))

    @property
    def effort(self) -> str:
        return ChoiceConfig.pick(self.given).effort

    @property
    def limits(self) -> dict[str, float]:
        """The most megabytes and milliseconds that the published model may take, as far as they are given."""
        units = ("megabytes", "milliseconds")
        return {unit: self.given[f"max_{unit}"] for unit in units if self.given.get(f"max_{unit}")}

    @property
    def examples(self) -> int:
        return self.data.require_split("train").num_examples

    @property
    def is_small(self) -> bool:
        """Whether the images are small ones, such as digits or tiles, and not photos."""
        return max(self.data.manifest.median_size) <= SMALL_SIDE

    @cached_property
    def aspect(self) -> float:
        """Height over width, where nearly all the pictures are long in the same direction. Otherwise 1."""
        records = itertools.islice(
            self.data.iter_records(next(iter(self.data.manifest.splits))), _SHAPES_READ
        )
        low, median, high = np.quantile([one.height / one.width for one in records], (0.1, 0.5, 0.9))
        return float(median) if low > _LONG or high < 1 / _LONG else 1.0

    @cached_property
    def mirror_changes_labels(self) -> bool:
        return mirror_changes_labels(self.data, self.data.manifest.task)

    @cached_property
    def needs(self) -> Need:
        given, needs = self.given, Need.NOTHING
        for need, flags in _FLAGS_THAT_NEED.items():
            if any(given.get(flag) not in (None, (), []) for flag in flags):
                needs |= need
        if given.get("distil"):
            needs |= Need.STEPS | Need.BACKBONE
        precision = given.get("precision", "auto")
        if LEVELS.get(precision, precision) == "mixed_float16":  # Only steps scale the loss.
            needs |= Need.STEPS
        if precision == "O3" or np.min(given.get("image_size", np.inf)) < LEAST_SIDE_FOR_PATCHES:
            needs |= Need.CONVOLUTIONS
        if not given.get("presets", True):
            needs |= Fit.STEPS.offers
        return needs & ~_BY_STEPS if given.get("epochs") == 0 else needs

    @property
    def tuning(self) -> Fit:
        """How a rival is fine-tuned: on the validation images too, unless something needs them."""
        given, manifest = self.given, self.data.manifest
        spare = "validation" not in manifest.splits or has_spare_validation(
            self.data, given.get("eval_split")
        )
        needed = "best_metric" in given or given.get("checkpoint") == "best"
        return Fit.REFIT if given.get("fit_validation", spare and not needed) else Fit.FINE_TUNE

    def conflicts(self, candidate: Candidate) -> tuple[int, int]:
        """Counts the user's flags that the candidate contradicts, and their needs that it leaves unmet."""
        spelt = candidate.fit.flags.items()
        contradicted = sum(self.given.get(flag) not in (None, value) for flag, value in spelt)
        return contradicted, len(self.needs & ~(candidate.backbone.offers | candidate.fit.offers))


def has_spare_validation(data: DataSet, eval_split: str | None) -> bool:
    """Whether we cut a validation split from the training images, and a test split gives the score."""
    return (
        "validation" in data.manifest.held_out
        and "test" in data.manifest.splits
        and eval_split != "validation"
    )


def is_run(weights: str) -> bool:
    """Whether a value of --pretrained names a run's folder."""
    return RunFolder(Location.of(weights)).holds_run()
