"""`run.json`: what a run was asked to do, and how far it has come."""

import dataclasses
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any, Literal

import msgspec

from kerastrain import storage
from kerastrain.config.data import FULL_RANGE
from kerastrain.config.training import TrainConfig
from kerastrain.records.cache import CONVERTER_REVISION
from kerastrain.runs import upgrade
from kerastrain.storage import Location
from kerastrain.tasks import Task, read_task

FORMAT_VERSION = 3
# `trained` means that the evaluation and the export are still to do.
State = Literal["training", "paused", "trained", "finished"]


@dataclass(frozen=True)
class Unlabelled:
    """The shards of the pictures that only a teacher labels."""

    count: int = 0
    fingerprint: str = ""


@dataclass(frozen=True)
class RunData:
    """The shards that the run trains on."""

    path: str
    fingerprint: str
    classes: tuple[str, ...]
    task: dict[str, Any] = field(default_factory=dict)  # from `Task.to_json`
    trained_on: tuple[str, ...] = ("train",)  # the splits that the weights are fitted to
    pixel_range: tuple[int, int] = FULL_RANGE  # the manifest's, which prediction and the export apply too
    basic_dicom: bool = False  # likewise
    converter: int = CONVERTER_REVISION  # the rules by which a source became these shards
    unlabelled: Unlabelled = Unlabelled()


@dataclass(frozen=True)
class Trial:
    """A model that the run tried, with its mean `Task.merit` on images that it was not fitted to."""

    name: str
    score: float | None = None  # None where a budget ruled it out before it was fitted
    num_examples: int = 0
    method: str = ""
    kept: bool = False
    relative_loss: float | None = None  # its loss over that of a constant answer; the search compares these
    footprint: dict[str, float] = field(default_factory=dict)  # under a budget: megabytes and milliseconds


@dataclass(frozen=True)
class Devices:
    kind: str = "CPU"
    cpu_cores: int = 1
    strategy: str = "single"
    replicas: int = 1
    workers: int = 1


@dataclass(frozen=True)
class Progress:
    step: int = 0
    total_steps: int = 0
    steps_per_epoch: int = 0
    state: State = "training"


@dataclass(frozen=True)
class Cost:
    """A figure is None where it was not measured."""

    pflop: float | None = None
    train_seconds: float | None = None
    step_ms: float | None = None
    images_per_second: float | None = None
    input_wait: float | None = None  # the share of the time that went on waiting for images


@dataclass(frozen=True)
class Results:
    accuracy: float | None = None
    export: str | None = None  # the version's folder


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    settings: dict[str, Any]  # by flag name, as they are shown and inherited; `config` is their typed form
    data: RunData
    versions: dict[str, str] = field(default_factory=dict)
    devices: Devices = Devices()
    choices: dict[str, str] = field(default_factory=dict)  # why each flag that we picked has its value
    candidates: tuple[Trial, ...] = ()
    objects: dict[str, Any] = field(default_factory=dict)  # see `runs.objects`
    object_digests: dict[str, str] = field(default_factory=dict)
    progress: Progress = Progress()
    cost: Cost = Cost()
    results: Results = Results()
    folder: str | None = None  # where the run lay when this was written

    @cached_property
    def config(self) -> TrainConfig:
        return TrainConfig.pick(self.settings)

    @property
    def task(self) -> Task:
        return read_task(self.data.classes, self.data.task).trained_with(self.config.loss)

    def to_json(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **dataclasses.asdict(self)}

    def write(self, path: Path) -> None:
        storage.write_json(path, self.to_json() | {"folder": Location.of(path).parent.resolve().address})

    @classmethod
    def read(cls, path: Path) -> "RunRecord":
        def parse(fields: dict[str, Any]) -> "RunRecord":
            return msgspec.convert(upgrade.run_record(fields), cls)

        record = storage.read_versioned(path, FORMAT_VERSION, parse, "Restore it from a copy.")
        return record._moved_to(Location.of(path).parent.resolve())

    def _moved_to(self, folder: Location) -> "RunRecord":
        """Makes the paths that lay inside the run follow it, when it has been moved or copied."""
        old, export = self.folder, self.results.export
        if old is None:
            return self

        def moved(path: Any) -> Any:
            inside = isinstance(path, str) and PurePath(path).is_relative_to(old)
            return (folder / PurePath(path).relative_to(old)).address if inside else path

        return dataclasses.replace(
            self,
            settings={name: moved(value) for name, value in self.settings.items()},
            data=dataclasses.replace(self.data, path=moved(self.data.path)),
            results=dataclasses.replace(self.results, export=moved(export)),
            folder=folder.address,
        )
