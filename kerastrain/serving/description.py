"""What a version says about itself: in a SavedModel's `assets.extra` folder, or beside a model file."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from kerastrain import storage
from kerastrain.config.data import FULL_RANGE
from kerastrain.config.pipeline import Preprocessing
from kerastrain.errors import InputError
from kerastrain.tasks import Task, read_task

EXTRAS = Path("assets.extra")
EXAMPLE = EXTRAS / "example.jpg"
PROVENANCE, LABELS = "provenance.json", "labels.txt"
_SCHEMA_VERSION = 3


@dataclass(frozen=True)
class Measured:
    """One precision of a model file, on held-out images."""

    size: int  # in bytes
    seconds: float  # for one image
    score: float  # `Scores.score`
    headline: str
    agreement: float  # the share of images that get float32's answer
    accepted: float | None  # the share that is accepted, where the model says

    def describe(self) -> str:
        size = f"{self.size / 1e6:,.1f} MB" if self.size >= 1e6 else f"{self.size / 1e3:.0f} kB"
        accepted = "" if self.accepted is None else f", {self.accepted:.1%} accepted"
        return (
            f"{size}, {1000 * self.seconds:.1f} ms an image, {self.headline}, "
            f"{self.agreement:.1%} agreement{accepted}"
        )


@dataclass(frozen=True)
class Trial:
    """What quantising cost and gained."""

    images: str  # in words
    float32: Measured
    int8: Measured


@dataclass(frozen=True)
class Check:
    loader: str  # "c++", "python" where that loader cannot be opened, or a model file's runtime
    largest_difference: float  # from Keras, in the task's main output, before any quantising
    trial: Trial | None = None


@dataclass(frozen=True)
class Description:
    task: Task
    preprocessing: Preprocessing
    signatures: dict[str, Any]  # the flags that shape the signatures, or the file
    provenance: dict[str, Any]
    identity: str  # equal for two exports of the same weights and settings
    check: Check
    pixel_range: tuple[int, int] = FULL_RANGE

    def write(self, version: Path) -> None:
        fields = {"classes": self.task.classes, **vars(self), "check": msgspec.to_builtins(self.check)}
        fields |= {"task": self.task.to_json(), "preprocessing": self.preprocessing.values()}
        text = json.dumps({"format_version": _SCHEMA_VERSION, **fields}, indent=2)
        (_folder(version) / PROVENANCE).write_text(text + "\n", encoding="utf-8")
        # Line N is class N, so a line break within a name becomes a space.
        lines = "".join(" ".join(name.splitlines()) + "\n" for name in self.task.classes)
        (_folder(version) / LABELS).write_bytes(lines.encode("utf-8", "backslashreplace"))

    @classmethod
    def read(cls, version: Path) -> "Description":
        path = _folder(version, storage.exists) / PROVENANCE
        if not (storage.fetch(path) and path.is_file()):
            raise InputError(
                f"{version} has no {path.relative_to(version)}, so its classes and preprocessing are "
                "unknown. Give a whole version folder that `kerastrain export` wrote."
            )
        return storage.read_versioned(path, _SCHEMA_VERSION, cls._parse, "Export the run again.")

    @classmethod
    def _parse(cls, fields: dict[str, Any]) -> "Description":
        return cls(
            task=read_task(fields["classes"], fields.get("task", {})),
            preprocessing=Preprocessing.of(fields["preprocessing"]),
            signatures=dict(fields["signatures"]),
            provenance=dict(fields["provenance"]),
            identity=fields["identity"],
            check=msgspec.convert(fields["check"], Check),
            pixel_range=tuple(fields.get("pixel_range", FULL_RANGE)),
        )


def _folder(version: Path, exists: Callable[[Path], bool] = Path.exists) -> Path:
    return version / EXTRAS if exists(version / "saved_model.pb") else version
