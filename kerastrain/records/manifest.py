"""`manifest.json`: what a data set folder holds. It is written last, so it marks a whole data set."""

import dataclasses
import functools
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from kerastrain import storage
from kerastrain.config.data import FULL_RANGE
from kerastrain.errors import InputError
from kerastrain.tasks import Task, read_task

FORMAT_VERSION = 3
MANIFEST_NAME = "manifest.json"
SPLITS = ("train", "validation", "test")


@dataclass(frozen=True)
class Shard:
    file: str
    num_examples: int
    num_bytes: int
    sha256: str


@dataclass(frozen=True)
class Split:
    num_examples: int
    class_counts: tuple[int, ...]  # `Task.counts`
    shards: tuple[Shard, ...]
    offsets_sha256: str = ""


@dataclass(frozen=True)
class Skipped:
    file: str
    reason: str


@dataclass(frozen=True)
class ConversionReport:
    """What conversion did. `found` = written + skipped + excluded + unlabelled."""

    source_format: str = ""
    settings: dict[str, Any] = field(default_factory=dict)
    found: int = 0
    skipped: tuple[Skipped, ...] = ()
    excluded: int = 0
    unlabelled: int = 0
    changed: dict[str, int] = field(default_factory=dict)  # images by kind of change
    warnings: tuple[str, ...] = ()
    reading: tuple[str, ...] = ()  # where the labels and splits came from, and what was ignored


@dataclass(frozen=True)
class Manifest:
    classes: tuple[str, ...]
    splits: dict[str, Split]  # only splits that have examples
    channels: int  # 1 when every image is grey, else 3
    mean: tuple[float, ...]  # per channel, on 0..1, of the training split
    std: tuple[float, ...]
    median_size: tuple[int, int]  # height, width
    raw_shape: tuple[int, int, int] | None  # set when every record is `raw` with this one shape
    conversion: ConversionReport = field(default_factory=ConversionReport)
    held_out: tuple[str, ...] = ()  # the splits that conversion cut from the source's training images
    pixel_range: tuple[int, int] = FULL_RANGE  # the samples of 16-bit images that became black and white
    num_deep: int = 0  # how many images had such samples
    basic_dicom: bool = False  # whether DICOM files were shown as `encoding.store` does with this option
    twins_grouped: bool = True  # whether the groups join the shots of one object
    stored_task: dict[str, Any] = field(default_factory=dict)  # from `Task.to_json`; empty for single-label

    @functools.cached_property
    def task(self) -> Task:
        return read_task(self.classes, self.stored_task)

    @property
    def num_examples(self) -> int:
        return sum(split.num_examples for split in self.splits.values())

    def to_json(self) -> dict[str, Any]:
        fields = dataclasses.asdict(self)
        return {"format_version": FORMAT_VERSION, "task": fields.pop("stored_task"), **fields}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Manifest":
        """Reads every version. Up to 2, the number told the task and not the layout."""
        if fields["format_version"] < 3:
            changed = fields["conversion"]["changed"]
            fields = fields | {
                "num_deep": sum(changed[change] for change in changed if "rescaled" in change),
                "basic_dicom": any(change.startswith("DICOM") for change in changed),
                "twins_grouped": False,
            }
        manifest = msgspec.convert(fields | {"stored_task": fields.get("task", {})}, cls)
        for name, split in manifest.splits.items():
            if name not in SPLITS or any(Path(shard.file).name != shard.file for shard in split.shards):
                raise ValueError(f"the split {name!r} or its shards have names that we do not write")
            in_shards, counts = sum(shard.num_examples for shard in split.shards), split.class_counts
            if in_shards != split.num_examples or not manifest.task.targets.adds_up(counts, in_shards):
                raise ValueError(f"the counts of {name} do not add up")
            if len(counts) != len(manifest.classes):
                raise ValueError(f"{name} has another number of classes")
        return manifest


def shard_name(split: str, index: int, count: int) -> str:
    return f"{split}-{index:05d}-of-{count:05d}.tfrecord"


def offsets_name(split: str) -> str:
    # The split comes last so that other programs' `train*` matches only shards.
    return f"offsets-{split}.npy"


def holds_data_set(folder: Path) -> bool:
    """Whether conversion wrote this folder, whole or not. Other tools also write a manifest.json."""
    try:
        if not (folder / MANIFEST_NAME).is_file():
            return False
        if any((folder / offsets_name(split)).exists() for split in SPLITS):
            return True
        with (folder / MANIFEST_NAME).open("rb") as file:
            head = file.read(4096)
    except OSError:
        return False
    return b'"format_version"' in head and b'"classes"' in head


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST_NAME
    if not path.is_file():
        raise InputError(f"{folder} has no {MANIFEST_NAME}. Give a folder that `convert` finished.")
    return storage.read_versioned(path, FORMAT_VERSION, Manifest.from_json, "Convert the source again.")
