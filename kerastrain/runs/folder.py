"""The one owner of a run's paths, lock and format version."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock

from kerastrain import storage
from kerastrain.errors import InputError, newer_format

FORMAT_VERSION = 1
_LOCK_NAME = ".lock"


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def flags(self) -> Path:
        return self.path / "run.flags"

    @property
    def record(self) -> Path:
        return self.path / "run.json"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def tensorboard(self) -> Path:
        return self.path / "tensorboard"

    @property
    def export(self) -> Path:
        return self.path / "export"

    @property
    def evaluations(self) -> Path:
        return self.path / "evaluations"

    def holds_run(self) -> bool:
        return self.record.is_file()

    def read_record(self) -> dict[str, Any]:
        """`run.json`; docs/training.md lists its keys."""
        if not self.holds_run():
            raise InputError(
                f"{self.path} is not a run: it has no run.json. Give the --run_dir of a training."
            )
        try:
            record = json.loads(self.record.read_text(encoding="utf-8"))
            version = int(record["format_version"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{self.record} is damaged ({error}). Restore it from a copy.") from error
        if version > FORMAT_VERSION:
            raise newer_format(self.record, version, FORMAT_VERSION)
        return record

    def update_record(self, **changes: Any) -> None:
        record = self.read_record() if self.holds_run() else {"format_version": FORMAT_VERSION}
        storage.write_json(self.record, record | changes)

    def read_metrics(self) -> list[dict[str, Any]]:
        """The rows of `metrics.jsonl`, less a last line that a kill cut short."""
        rows = []
        for line in self.metrics.read_bytes().splitlines() if self.metrics.exists() else []:
            with contextlib.suppress(ValueError):
                rows.append(json.loads(line))
        return rows

    def require_usable(self) -> None:
        """Refuses a place where training would overwrite files that are not a run's."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"--run_dir: {self.path} is a file. Name a new folder.")
        if self.holds_run():
            return
        ours = (self.flags, self.metrics, self.checkpoints, self.export)
        results = (self.path / name for name in ("eval.json", "predictions.csv", "report.html"))
        for path in (*ours, *results):
            if path.exists():
                raise InputError(
                    f"--run_dir: {self.path} has no run.json, yet holds {path.name}, which a run would "
                    "overwrite. Name a new folder."
                )

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Makes this process the only trainer. The system frees the lock when a process dies."""
        lock = filelock.FileLock(self.path / _LOCK_NAME)
        with storage.explain_write_errors(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire(timeout=0)
            except filelock.Timeout:
                raise InputError(
                    f"--run_dir: another process is training in {self.path}. "
                    "Wait for it, stop it, or name another folder."
                ) from None
        try:
            for folder in (self.path, self.checkpoints):
                storage.remove_partials(folder)
            yield
        finally:
            lock.release()
