"""Any number of tags for each image. A target is 1 for a tag that is there and 0 for one that is not."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from kerastrain.config.decisions import DecisionConfig
from kerastrain.config.optimization import LossConfig
from kerastrain.errors import InputError, suggest
from kerastrain.tasks.multi_label import cells, decisions, scores
from kerastrain.tasks.multi_label.predictions import TagPrediction
from kerastrain.tasks.multi_label.scores import MultiLabelOutcomes, MultiLabelScores
from kerastrain.tasks.results import Doubts
from kerastrain.tasks.task import Answered, Tally
from kerastrain.tasks.vector import Values, VectorTask

if TYPE_CHECKING:
    import tensorflow as tf

NO_TAG = "(no tag)"
# Odds against a tag. Among an image's many tags, one is often a little doubtful by chance.
_DOUBTED_ODDS, _SUSPECT_ODDS = 3, 20


@dataclasses.dataclass(frozen=True)
class MultiLabel(VectorTask):
    # Whether a tag that a label does not name is absent, as in a list of tags, or else not known.
    lists_all: bool = True
    shares: tuple[float, ...] = ()  # of the training images that have each tag
    # Fitted to held-out images. The served log-odds are slope * the trained log-odds + shift.
    slopes: tuple[float, ...] = ()
    shifts: tuple[float, ...] = ()
    thresholds: tuple[float, ...] = ()  # the least probability at which each tag is selected
    aim: str = ""  # of the thresholds, in words
    unassured: tuple[str, ...] = ()  # the tags whose held-out images cannot promise that aim

    name = "multi_label"
    nouns = ("tag", "tags")
    metrics = ("f1",)
    best_metrics: ClassVar = {"mean_average_precision": 1, "f1": 1, "loss": -1}
    merit_name = "F1 per image"
    served = ("probabilities", "selected")
    scores_type = MultiLabelScores
    unused_flags = ("smoothing_spread", "top_k")
    flag_defaults: ClassVar = {"label_smoothing": 0.0, "crop_area": (0.7, 1.0)}  # A crop may lose a tag.

    @property
    def unstated(self) -> float:
        return 0.0 if self.lists_all else math.nan

    @property
    def scaling(self) -> tuple[np.ndarray, np.ndarray]:
        """Logits are log-odds relative to a tag's share, so an untrained network starts at the right rate."""
        ones = np.ones(len(self.classes), np.float32)
        return ones, _log_odds(self.shares or ones / 2)

    def reader(self, texts: Iterable[str], warn: Callable[[str], None]) -> Callable[[str], Values]:
        return cells.reader(texts)

    def measured(self, targets: np.ndarray) -> Self:
        shares = (self.counts(targets) + 0.5) / ((~np.isnan(targets)).sum(0) + 1)
        return dataclasses.replace(self, shares=tuple(shares.tolist()))

    def counts(self, targets: np.ndarray) -> np.ndarray:
        return (targets == 1).sum(0)

    def facts(self, targets: np.ndarray) -> dict[str, str]:
        each = (targets == 1).sum(1)
        bare = (each == 0).sum()
        return {
            "Tags": f"{each.mean():.1f} an image, at most {each.max():,}; {bare:,} image(s) have none",
            "Not known": f"{np.isnan(targets).mean():.1%} of the pairs of an image and a tag",
        }

    def strata(self, targets: np.ndarray) -> np.ndarray:
        """Each image's rarest tag, or the number of tags if it has none."""
        order = np.argsort(self.counts(targets), kind="stable")
        present = (targets == 1)[:, order]
        return np.where(present.any(1), order[present.argmax(1)], len(order))

    @property
    def strata_names(self) -> Sequence[str]:
        return (*self.classes, NO_TAG)

    def marks(self, targets: np.ndarray) -> np.ndarray:
        return targets == 1

    def loss(self, config: LossConfig, counts: Sequence[int]) -> Callable[[tf.Tensor, tf.Tensor], tf.Tensor]:
        from kerastrain.tasks.multi_label.losses import build_loss

        loss = build_loss(config, self.shares or [0.5] * len(self.classes))
        return lambda targets, logits: loss(targets, self.unscaled(logits))

    def measures(self) -> dict[str, Any]:
        from kerastrain.tasks.multi_label.losses import image_f1

        return {"f1": lambda targets, logits: image_f1(targets, self.unscaled(logits))}

    def tally(self, best_metric: str) -> Tally | None:
        from kerastrain.tasks.multi_label.tally import PrecisionTally

        return PrecisionTally(self) if best_metric == "mean_average_precision" else None

    def head_loss(self, logits: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        from scipy.special import expit

        log_odds = self.unscaled(logits)
        return scores.cross_entropy(log_odds, targets), np.nan_to_num(expit(log_odds) - targets)

    def merit(self, logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return scores.image_f1(self.unscaled(logits) >= 0, targets)

    def require_decisions(self, config: DecisionConfig) -> None:
        if config.positive_class is not None:
            raise InputError(
                f"--positive_class does not apply to the task {self.name}, where --target_recall and "
                "--target_precision hold for every tag. Drop it."
            )

    def fitted(
        self,
        logits: np.ndarray,
        targets: np.ndarray,
        config: DecisionConfig,
        groups: np.ndarray | None = None,
    ) -> Self:
        log_odds = self.unscaled(logits).astype(np.float64)
        slopes = shifts = thresholds = np.zeros(0)
        aim, assured = "", np.ones(len(self.classes), bool)
        if config.calibrate and len(targets) >= decisions.LEAST_TO_CALIBRATE:
            slopes, shifts = decisions.fit_calibration(log_odds, targets)
            log_odds = log_odds * slopes + shifts
            aim, thresholds = "F1", decisions.thresholds_for_f1(log_odds, targets)
        if config.target:
            aim = "a {} of {:g}".format(*config.target)
            thresholds, assured = decisions.thresholds_for_target(log_odds, targets, *config.target, groups)
        return dataclasses.replace(
            self,
            slopes=tuple(slopes.tolist()),
            shifts=tuple(shifts.tolist()),
            thresholds=tuple(thresholds.tolist()),
            aim=aim,
            unassured=tuple(itertools.compress(self.classes, ~assured)),
        )

    def fitted_notes(self) -> list[tuple[str, bool]]:
        notes = []
        if self.aim:
            calibrated = "probability is calibrated, and its " * bool(self.slopes)
            notes.append((f"Each tag's {calibrated}threshold is fitted for {self.aim}.", False))
        if self.unassured:
            more = f" or {len(self.unassured) - 3:,} more" if len(self.unassured) > 3 else ""
            names = ", ".join(map(repr, self.unassured[:3])) + more
            text = f"The held-out images cannot promise {self.aim} for {names}. Add examples, or aim lower."
            notes.append((text, True))
        return notes

    def outputs(self, logits: tf.Tensor) -> dict[str, tf.Tensor]:
        import tensorflow as tf

        log_odds = self.unscaled(logits)
        if self.slopes:
            log_odds = log_odds * np.array(self.slopes, np.float32) + np.array(self.shifts, np.float32)
        return {
            "probabilities": tf.sigmoid(log_odds),
            "selected": log_odds >= _log_odds(self._thresholds),  # Probabilities round to 1.
            "log_odds": log_odds,
        }

    def collect(self, batches: Iterable[Answered]) -> MultiLabelOutcomes:
        return scores.collect(batches)

    def score(self, outcomes: MultiLabelOutcomes, split: str) -> MultiLabelScores:
        return scores.score(outcomes, self.classes, self._thresholds, split)

    def describe(self, target: np.ndarray) -> str:
        return scores.listed(self.classes, np.asarray(target)) or NO_TAG

    def read_target(self, text: str) -> np.ndarray:
        target = np.zeros(len(self.classes), np.float32)
        for word in cells.tags_in("" if text == NO_TAG else text, ";"):
            tag = word if word in self.classes else word.removesuffix("?")
            if tag not in self.classes:
                raise InputError(f"{tag!r} is not a tag.{suggest(tag, self.classes)} Put ; between tags.")
            target[self.classes.index(tag)] = 1 if tag == word else np.nan
        return target

    def doubts(self, logits: np.ndarray, targets: np.ndarray, groups: Any = None) -> Doubts:
        """The doubt is the probability that the image's worst tag, given or left out, is the other way."""
        from scipy.special import expit

        against = np.nan_to_num(self.unscaled(logits) * (1 - 2 * targets), nan=-np.inf)
        worst = against.max(1)
        flipped = against > np.log(_DOUBTED_ODDS)
        suggested = np.where(flipped, 1 - targets, targets)
        return Doubts(suggested, expit(worst.astype(float)), worst > np.log(_SUSPECT_ODDS))

    def prediction(self, filename: str, outputs: Mapping[str, np.ndarray] | str, top_k: int) -> TagPrediction:
        if isinstance(outputs, str):
            return TagPrediction(filename, error=outputs)
        probabilities = dict(zip(self.classes, outputs["probabilities"].tolist(), strict=True))
        order = np.argsort(-outputs["log_odds"], kind="stable")
        return TagPrediction(
            filename, tuple(self.classes[tag] for tag in order if outputs["selected"][tag]), probabilities
        )

    def prediction_columns(self, top_k: int) -> list[str]:
        return ["tags", *(f"probability_{tag}" for tag in self.classes)]

    @property
    def _thresholds(self) -> tuple[float, ...]:
        return self.thresholds or (0.5,) * len(self.classes)


def _log_odds(probabilities: Any) -> np.ndarray:
    probabilities = np.asarray(probabilities, np.float64)
    return (np.log(probabilities) - np.log1p(-probabilities)).astype(np.float32)
