"""What a model says of its origin. It travels in every export and evaluation, so it holds no path."""

import contextlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from kerastrain import storage
from kerastrain.config.decisions import DecisionConfig
from kerastrain.errors import KerastrainError
from kerastrain.runs.folder import RunFolder

# How deep in a run its exports and evaluations lie, as in RUN/export/onnx/1.
_DEPTH_IN_RUN = 3

Method = Literal["validation", "out of fold"]


@dataclass(frozen=True)
class FittedOn:
    """The held-out images that a calibration and thresholds were fitted to."""

    method: Method
    splits: tuple[str, ...]
    num_examples: int


@dataclass(frozen=True)
class FamiliarityBar:
    """How the bar for unfamiliar pictures was set."""

    false_alarm_rate: float  # the share of ordinary images that fall below it
    reference_images: int  # the training images that the centres are averages of
    ordinary_images: int  # those that set the bar
    held_out: bool  # whether the backbone never learnt from them
    from_scratch: bool = False
    ordinary_groups: int | None = None

    def refuses(self, familiarity: Any, accepted: Any) -> Any:
        """Tells from a model's two verdicts which images are unfamiliar, and not merely unsure."""
        return np.logical_not(accepted) & (familiarity <= self.false_alarm_rate)


@dataclass(frozen=True)
class DecisionSummary:
    settings: dict[str, Any]  # by flag name; `config` is their typed form
    fitted_on: FittedOn | None = None
    familiarity: FamiliarityBar | None = None
    answers: tuple[str, ...] = ()  # which of `familiarity` and `accepted` the model gives

    @property
    def config(self) -> DecisionConfig:
        return DecisionConfig.pick(self.settings)


@dataclass(frozen=True)
class Provenance:
    model: str = ""  # the network's name
    checkpoint: str = ""  # the file's name
    step: int | None = None
    weights_sha256: str = ""
    data_fingerprint: str = ""
    versions: dict[str, str] = field(default_factory=dict)
    decisions: DecisionSummary | None = None

    @property
    def familiarity_bar(self) -> FamiliarityBar | None:
        return self.decisions.familiarity if self.decisions else None

    def note_run(self, run_dir: Path) -> None:
        """Notes in this machine's cache where the run lies, so that `find_run` finds it from anywhere."""
        with contextlib.suppress(KerastrainError):  # A cache that cannot be written costs only the link.
            storage.write_text(self._note, storage.Location.of(run_dir).resolve().address)

    def find_run(self, near: Path) -> RunFolder | None:
        """The run behind an export or an evaluation at `near`: one that holds it, or the one last noted."""
        place = near.resolve()
        homes = [place, *place.parents[:_DEPTH_IN_RUN]]
        with contextlib.suppress(OSError, KerastrainError):
            homes.append(storage.Location.of(self._note.read_text("utf-8", "surrogateescape")))
        runs = filter(RunFolder.found, map(RunFolder, homes))
        return next(
            (run for run in runs if run.read_record().data.fingerprint == self.data_fingerprint), None
        )

    @property
    def _note(self) -> Path:
        return storage.cache_folder() / "runs" / f"{self.weights_sha256[:20]}.txt"
