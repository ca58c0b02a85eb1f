"""The one owner of a run's paths and its lock."""

import contextlib
import dataclasses
import json
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kerastrain import storage
from kerastrain.errors import InputError
from kerastrain.runs.checkpoints import CheckpointFolder
from kerastrain.runs.held_out import HeldOut
from kerastrain.runs.record import RunRecord, State

_LOCK_NAME = ".lock"


@dataclass(frozen=True)
class Seen:
    """The digests of the images that a run's weights have been trained on."""

    own: np.ndarray
    inherited: np.ndarray  # by the runs that its starting weights came from


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.flags = path / "run.flags"
        self.record = path / "run.json"
        self.metrics = path / "metrics.jsonl"
        self.checkpoints = CheckpointFolder(path / "checkpoints")
        self.tensorboard = path / "tensorboard"
        self.export = path / "export"
        self.evaluations = path / "evaluations"
        self.network = path / "network.safetensors"  # a copy of a network that `train` was given as an object
        self.arrays = path / "arrays.npz"  # the images and labels that `train` was given as arrays
        self.seen = path / "seen.npz"
        self.index = path / "index.safetensors"
        self.held_out = path / "held_out.safetensors"
        self.lessons = path / "lessons.safetensors"  # a student's targets, so it resumes without its teacher
        self.decisions = path / "decisions"  # each set of weights' calibration, thresholds and familiarity
        self.trials = path / "trials"  # the runs of the search and of --folds, and their results

    def holds_run(self) -> bool:
        return self.record.is_file()

    def found(self) -> bool:
        """Like `holds_run`, for a place that no flag names: a run in a store is fetched if it can be."""
        with contextlib.suppress(InputError):
            return storage.exists(self.record) and storage.fetch(self.path) and self.holds_run()
        return False

    def has_begun(self) -> bool:
        """Whether there is anything to lose. A run that never saved may start again with any flags."""
        return self.holds_run() and bool(self.checkpoints.steps())

    def has_finished(self) -> bool:
        return self.has_begun() and self.read_record().progress.state == "finished"

    def read_record(self) -> RunRecord:
        if not self.holds_run():
            raise InputError(
                f"{self.path} is not a run: it has no run.json. Give the --run_dir of a training."
            )
        return RunRecord.read(self.record)

    def update_record(self, **changes: Any) -> None:
        """Replaces some fields of the `RunRecord`."""
        dataclasses.replace(self.read_record(), **changes).write(self.record)

    def note_progress(self, step: int, state: State, **changes: Any) -> None:
        progress = dataclasses.replace(self.read_record().progress, step=step, state=state)
        self.update_record(progress=progress, **changes)

    def read_seen(self) -> Seen | None:
        """None where the run has no list, as when it was deleted."""
        if not self.seen.exists():
            return None
        try:
            with np.load(self.seen) as stored:
                return Seen(stored["own"], stored["inherited"])
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise InputError(f"{self.seen} is damaged. Restore it from a copy, or delete it.") from error

    def write_seen(self, seen: Seen) -> None:
        with storage.publishing(self.seen) as partial:
            np.savez(partial, own=seen.own, inherited=seen.inherited)

    def read_held_out(self) -> HeldOut | None:
        return HeldOut.read(self.held_out) if self.held_out.exists() else None

    def read_metrics(self) -> list[dict[str, Any]]:
        """The rows of `metrics.jsonl`, less a last line that a kill cut short."""
        rows = []
        for line in self.metrics.read_bytes().splitlines() if self.metrics.exists() else []:
            with contextlib.suppress(ValueError):
                rows.append(json.loads(line))
        return rows

    def require_usable(self) -> None:
        """Refuses a place where training would overwrite files that are not a run's."""
        storage.require_writable("run_dir", self.path)
        names = storage.names(self.path)
        storage.fetch(self.path if self.record.name in names else self.record)
        if self.holds_run():
            return
        ours = (self.flags, self.metrics, self.checkpoints.path, self.export)
        results = (self.path / name for name in ("eval.json", "predictions.csv", "report.html"))
        for path in (*ours, *results):
            if path.name in names:
                raise InputError(
                    f"--run_dir: {self.path} has no run.json, yet holds {path.name}, which a run would "
                    "overwrite. Name a new folder."
                )

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Makes this process the only trainer."""

        def refuse() -> None:
            raise InputError(
                f"--run_dir: another process is training in {self.path}. "
                "Wait for it, stop it, or name another folder."
            )

        with storage.locked(self.path / _LOCK_NAME, refuse, keep_unsent=True):
            storage.fetch(self.path)
            for folder in (self.path, self.checkpoints.path):
                storage.remove_partials(folder)
            yield
