"""What a version says about itself: in a SavedModel's `assets.extra` folder, or beside a model file."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from kerastrain import storage
from kerastrain.config.pipeline import Preprocessing
from kerastrain.config.serving import ServingConfig
from kerastrain.errors import InputError
from kerastrain.inference.predictor import Predictor
from kerastrain.inference.provenance import Provenance
from kerastrain.runs import upgrade
from kerastrain.tasks import Task, read_task
from kerastrain.version import VERSION

EXTRAS = Path("assets.extra")
EXAMPLE = EXTRAS / "example.jpg"
PROVENANCE, LABELS = "provenance.json", "labels.txt"
_SCHEMA_VERSION = 3


@dataclass(frozen=True)
class Measured:
    """One precision of a model file."""

    size: int  # in bytes
    seconds: float  # for one image, on one thread
    score: float | None  # `Scores.score`
    headline: str

    def describe(self) -> str:
        size = f"{self.size / 1e6:,.1f} MB" if self.size >= 1e6 else f"{self.size / 1e3:.0f} kB"
        return f"{size}, {1000 * self.seconds:.1f} ms an image, {self.headline}"


@dataclass(frozen=True)
class Quantization:
    """What quantising cost and gained."""

    precision: str
    images: str  # those that were scored, in words
    float32: Measured
    quantized: Measured
    num_compared: int
    agreement: float  # the share of the compared images that get float32's answer
    shift: float  # the mean of each one's largest change in a probability, or in standard deviations
    loss: float  # in points

    def lines(self) -> list[str]:
        return [
            f"float32: {self.float32.describe()} on {self.images}",
            f"{self.precision + ':':8} {self.quantized.describe()}",
            f"{self.agreement:.1%} of {self.num_compared:,} images get the same answer, and the numbers move "
            f"by {self.shift:.3f} on average. That loses {self.loss:.2f} points.",
        ]


@dataclass(frozen=True)
class Check:
    loader: str  # "c++", "python" where that loader cannot be opened, or a model file's runtime
    largest_difference: float  # from Keras, in the task's main output, before any quantising
    trial: Quantization | None = None


@dataclass(frozen=True)
class Description:
    """`provenance.json`. It is handed on with the model, so it names no place and no image."""

    task: Task
    preprocessing: Preprocessing
    signatures: dict[str, Any]  # the flags that shape the signatures, or the file
    provenance: Provenance
    check: Check
    pixel_range: tuple[int, int]
    basic_dicom: bool
    written_by: str | None = VERSION

    @classmethod
    def of(cls, model: Predictor, config: ServingConfig, format_name: str, check: Check) -> "Description":
        flags = config.shaping_flags(format_name)
        return cls(
            model.task,
            model.preprocessing,
            flags,
            model.provenance,
            check,
            model.pixel_range,
            model.basic_dicom,
        )

    def predictor(self, forward: Callable[..., Any], version: Path) -> Predictor:
        """Returns the model that this describes, given the function that its file holds."""
        return Predictor(
            forward,
            self.preprocessing,
            self.task,
            self.provenance,
            pixel_range=self.pixel_range,
            basic_dicom=self.basic_dicom,
            source=version,
        )

    def write(self, version: Path) -> None:
        fields = {"format_version": _SCHEMA_VERSION, "classes": self.task.classes, **vars(self)}
        fields |= {"task": self.task.to_json(), "preprocessing": self.preprocessing.values()}
        text = json.dumps(fields, indent=2, default=msgspec.to_builtins)
        (_folder(version) / PROVENANCE).write_text(text + "\n", encoding="utf-8")
        (_folder(version) / LABELS).write_bytes(labels_text(self.task.classes))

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
        fields = upgrade.export_description(fields)
        return cls(
            task=read_task(fields["classes"], fields["task"]),
            preprocessing=Preprocessing.of(fields["preprocessing"]),
            signatures=msgspec.convert(fields["signatures"], dict[str, Any]),
            provenance=msgspec.convert(fields["provenance"], Provenance),
            check=msgspec.convert(fields["check"], Check),
            pixel_range=msgspec.convert(fields["pixel_range"], tuple[int, int]),
            basic_dicom=msgspec.convert(fields["basic_dicom"], bool),
            written_by=fields.get("written_by"),
        )


def labels_text(classes: Iterable[str]) -> bytes:
    """Line N is class N, so a line break within a name becomes a space."""
    return "".join(" ".join(name.splitlines()) + "\n" for name in classes).encode("utf-8", "backslashreplace")


def _folder(version: Path, exists: Callable[[Path], bool] = Path.exists) -> Path:
    return version / EXTRAS if exists(version / "saved_model.pb") else version
