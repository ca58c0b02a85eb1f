"""Checkpoint files: named arrays and a JSON state in one safetensors file, with a checksum."""

import json
import logging
import re
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from kerastrain import storage
from kerastrain.errors import InputError
from kerastrain.storage import Location

log = logging.getLogger(__name__)

_STATE, _CHECKSUM = "state.json", "checksum.crc32"
_NAME = re.compile(r"step-(\d+)\.safetensors")


class DamagedCheckpoint(InputError):
    """A file that can be read, but is not a whole checkpoint."""


@dataclass(frozen=True)
class Checkpoint:
    arrays: dict[str, np.ndarray]
    state: dict[str, Any]

    def to_bytes(self) -> bytes:
        arrays = {name: np.asarray(array, order="C") for name, array in self.arrays.items()}
        arrays[_STATE] = np.frombuffer(json.dumps(self.state).encode(), np.uint8)
        return safetensors.numpy.save(arrays | {_CHECKSUM: _checksum(arrays)})

    @classmethod
    def from_bytes(cls, content: bytes) -> "Checkpoint":
        arrays = safetensors.numpy.load(content)
        if arrays.pop(_CHECKSUM) != _checksum(arrays):
            raise ValueError("its checksum is wrong")
        state = json.loads(arrays.pop(_STATE).tobytes())
        return cls(arrays, state)

    def write(self, path: Path) -> None:
        storage.write_bytes(path, self.to_bytes())

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        try:
            content = path.read_bytes()
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
        try:
            return cls.from_bytes(content)
        except (safetensors.SafetensorError, KeyError, ValueError, TypeError) as error:
            raise DamagedCheckpoint(f"{path} is damaged, or is not a checkpoint ({error}).") from error


@dataclass(frozen=True)
class CheckpointFolder:
    """A run's `checkpoints/` folder."""

    path: Path

    @property
    def best(self) -> Path:
        return self.path / "best.safetensors"

    def at(self, step: int) -> Path:
        return self.path / f"step-{step:08d}.safetensors"

    def steps(self) -> list[int]:
        names = (entry.name for entry in self.path.iterdir()) if self.path.is_dir() else ()
        return sorted(int(match[1]) for name in names if (match := _NAME.fullmatch(name)))

    def save(self, checkpoint: Checkpoint, step: int, keep: int) -> None:
        checkpoint.write(self.at(step))
        for old in [saved for saved in self.steps() if saved <= step][:-keep]:
            storage.remove(self.at(old))

    def newest(self) -> tuple[Path, Checkpoint] | None:
        """The newest whole checkpoint, or None when none was ever saved."""
        steps = self.steps()
        for step in reversed(steps):
            try:
                return self.at(step), Checkpoint.read(self.at(step))
            except DamagedCheckpoint as error:
                log.warning("%s Trying the one before.", error)
        if steps:
            raise InputError(
                f"Every checkpoint in {self.path} is damaged. Restore one from a copy, or start again in a "
                "new --run_dir."
            )
        return None

    def choose(self, wanted: str) -> tuple[Path, Checkpoint]:
        """The checkpoint that a value of --checkpoint names."""
        if wanted == "auto" and self.best.exists():
            try:
                return self.best, Checkpoint.read(self.best)
            except DamagedCheckpoint as error:
                log.warning("%s Using the last checkpoint.", error)
        if wanted in ("auto", "last"):
            if newest := self.newest():
                return newest
            raise InputError(f"{self.path} holds no checkpoint yet. Train first.")
        if wanted == "best":
            path, fix = self.best, "The run has not been validated; use --checkpoint=last."
        elif wanted.isdecimal():
            path = self.at(int(wanted))
            fix = f"The saved steps are: {', '.join(map(str, self.steps())) or 'none'}."
        else:
            path, fix = Location.of(wanted), "Check the path."
        if not path.is_file():
            raise InputError(f"--checkpoint={wanted}: there is no checkpoint {path}. {fix}")
        return path, Checkpoint.read(path)

    def set_aside_after(self, step: int) -> None:
        """Keeps the damaged files that `newest` passed over from counting as kept checkpoints."""
        for later in (saved for saved in self.steps() if saved > step):
            self.at(later).replace(self.at(later).with_suffix(".damaged"))
            storage.remove(self.at(later))  # A store still has it under the old name.


def _checksum(arrays: dict[str, np.ndarray]) -> np.ndarray:
    value = 0
    for name, array in sorted(arrays.items()):
        value = zlib.crc32(f"{name} {array.dtype} {array.shape}".encode(), value)
        value = zlib.crc32(array.reshape(-1).view(np.uint8).data, value)
    return np.array(value, np.int64)
