"""What was fitted to held-out images for one set of a run's weights, and the file that keeps it."""

import dataclasses
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from kerastrain.config.decisions import DecisionConfig
from kerastrain.inference.familiarity import Familiarity
from kerastrain.inference.predictor import Predictor
from kerastrain.inference.provenance import DecisionSummary
from kerastrain.runs.checkpoints import Checkpoint, DamagedCheckpoint
from kerastrain.runs.folder import RunFolder
from kerastrain.tasks import Task, read_task

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Decisions:
    task: Task  # with its calibration and thresholds
    familiarity: Familiarity | None
    # JSON values that travel in every export: `settings`, `fitted_on`, `familiarity` and `answers`.
    summary: dict[str, Any]
    digests: np.ndarray  # of the images that the task was fitted to
    cross_validation: dict[str, Any] | None
    # How often the target was met on those images, when each was judged by a threshold fitted without it.
    cross_fitted: dict[str, Any] | None

    @property
    def config(self) -> DecisionConfig:
        return DecisionConfig.pick(self.summary["settings"])

    def applied_to(self, predictor: Predictor) -> Predictor:
        provenance = dataclasses.replace(
            predictor.provenance, decisions=msgspec.convert(self.summary, DecisionSummary)
        )
        return dataclasses.replace(
            predictor, task=self.task, familiarity=self.familiarity, provenance=provenance
        )

    def write(self, path: Path) -> None:
        arrays = {"digests": self.digests}
        if self.familiarity is not None:
            arrays |= {"reference": self.familiarity.reference, "held_out": self.familiarity.held_out}
        state = {name: getattr(self, name) for name in ("summary", "cross_validation", "cross_fitted")}
        Checkpoint(arrays, state | {"task": self.task.to_json()}).write(path)

    @classmethod
    def read(cls, folder: RunFolder, predictor: Predictor) -> "Decisions | None":
        """The decisions stored for the predictor's weights, or None if their file is missing or damaged."""
        path = path_of(folder, predictor)
        if not path.is_file():
            return None
        try:
            stored = Checkpoint.read(path)
        except DamagedCheckpoint as error:
            log.warning("%s Passing over it.", error)
            return None
        arrays, state, familiarity = stored.arrays, dict(stored.state), None
        if "reference" in arrays:
            rate = state["summary"]["settings"]["false_alarm_rate"]
            familiarity = Familiarity(arrays["reference"], arrays["held_out"], rate)
        task = read_task(predictor.classes, state.pop("task"))
        return cls(task, familiarity, digests=arrays["digests"], **state)


def path_of(folder: RunFolder, predictor: Predictor) -> Path:
    return folder.decisions / f"{predictor.provenance.get('weights_sha256', '')[:16]}.safetensors"
