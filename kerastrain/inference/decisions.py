"""What was fitted to held-out images for one set of a run's weights, and the file that keeps it."""

import dataclasses
import logging
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from kerastrain.errors import newer_format
from kerastrain.inference.familiarity import Familiarity
from kerastrain.inference.predictor import Predictor
from kerastrain.inference.provenance import DecisionSummary
from kerastrain.runs import upgrade
from kerastrain.runs.checkpoints import Checkpoint, DamagedCheckpoint
from kerastrain.runs.folder import RunFolder
from kerastrain.tasks import Task, read_task
from kerastrain.tasks.results import Interval, Rate

log = logging.getLogger(__name__)

_FORMAT = 3


@dataclass(frozen=True)
class CrossValidation:
    """The scores of a run's training images, each answered by weights that were fitted without its fold."""

    folds: int
    splits: tuple[str, ...]
    num_examples: int
    num_groups: int | None  # None where shots of one object may lie in several folds
    headline: str
    score: float
    interval: Interval
    metrics: dict[str, float]  # the task's, by their keys in `eval.json`


@dataclass(frozen=True, eq=False)
class Decisions:
    task: Task  # with its calibration and thresholds
    familiarity: Familiarity | None
    summary: DecisionSummary
    digests: np.ndarray  # of the images that the task was fitted to
    cross_validation: CrossValidation | None
    # What a gate or target achieved on those images, when each was judged by a threshold fitted without it.
    cross_fitted: dict[str, Rate]

    def applied_to(self, predictor: Predictor) -> Predictor:
        provenance = dataclasses.replace(predictor.provenance, decisions=self.summary)
        return dataclasses.replace(
            predictor, task=self.task, familiarity=self.familiarity, provenance=provenance
        )

    def write(self, path: Path) -> None:
        arrays = {"digests": self.digests}
        if self.familiarity is not None:
            arrays |= {"centres": self.familiarity.centres, "ordinary": self.familiarity.ordinary}
        state = {
            "format_version": _FORMAT,
            "task": self.task.to_json(),
            "summary": self.summary,
            "cross_validation": self.cross_validation,
            "cross_fitted": self.cross_fitted,
        }
        Checkpoint(arrays, msgspec.to_builtins(state)).write(path)

    @classmethod
    def read(cls, folder: RunFolder, predictor: Predictor) -> "Decisions | None":
        """The decisions stored for the predictor's weights, or None if their file is missing or damaged."""
        path = path_of(folder, predictor)
        if not path.is_file():
            return None
        try:
            stored = upgrade.decisions(Checkpoint.read(path), Familiarity.fit)
        except DamagedCheckpoint as error:
            log.warning("%s Passing over it.", error)
            return None
        arrays, state, familiarity = stored.arrays, stored.state, None
        if state["format_version"] > _FORMAT:
            raise newer_format(path, state["format_version"], _FORMAT)
        summary = msgspec.convert(state["summary"], DecisionSummary)
        if "centres" in arrays:
            familiarity = Familiarity(arrays["centres"], arrays["ordinary"], summary.config.false_alarm_rate)
        return cls(
            read_task(predictor.classes, state["task"]),
            familiarity,
            summary,
            arrays["digests"],
            msgspec.convert(state["cross_validation"], CrossValidation | None),
            msgspec.convert(state["cross_fitted"], dict[str, Rate]),
        )


def path_of(folder: RunFolder, predictor: Predictor) -> Path:
    return folder.decisions / f"{predictor.provenance.weights_sha256[:16]}.safetensors"
