"""`manifest.json`: what a data set folder holds. It is written last, so it marks a whole data set."""

import dataclasses
import functools
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kerastrain.config.data import FULL_RANGE
from kerastrain.errors import InputError
from kerastrain.tasks import NEWEST_FORMAT, Task, read_task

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
    stored_task: dict[str, Any] = field(default_factory=dict)  # from `Task.to_json`; empty for single-label

    @functools.cached_property
    def task(self) -> Task:
        return read_task(self.classes, self.stored_task)

    @property
    def num_examples(self) -> int:
        return sum(split.num_examples for split in self.splits.values())

    def to_json(self) -> dict[str, Any]:
        fields = dataclasses.asdict(self)
        if stored := fields.pop("stored_task"):
            fields["task"] = stored
        return {"format_version": self.task.format_version, **fields}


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
    try:
        fields = json.loads(path.read_bytes())
        version = fields["format_version"]
        if version in range(1, NEWEST_FORMAT + 1):
            return _parse(fields)
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror}. Give a folder that `kerastrain convert` finished."
        ) from error
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(
            f"{path} is damaged ({type(error).__name__}: {error}). Convert the source again."
        ) from error
    raise InputError(
        f"{path} has format version {version}, and this kerastrain reads up to {NEWEST_FORMAT}. "
        "Upgrade kerastrain, or convert the source again."
    )


def _parse(fields: dict[str, Any]) -> Manifest:
    report = fields["conversion"]
    manifest = Manifest(
        classes=tuple(map(str, fields["classes"])),
        splits={
            name: Split(
                split["num_examples"],
                tuple(split["class_counts"]),
                tuple(Shard(**shard) for shard in split["shards"]),
                split["offsets_sha256"],
            )
            for name, split in fields["splits"].items()
        },
        channels=int(fields["channels"]),
        mean=tuple(map(float, fields["mean"])),
        std=tuple(map(float, fields["std"])),
        median_size=tuple(fields["median_size"]),
        raw_shape=tuple(fields["raw_shape"]) if fields["raw_shape"] else None,
        conversion=ConversionReport(
            **{
                **report,
                "skipped": tuple(Skipped(**skipped) for skipped in report["skipped"]),
                "warnings": tuple(report["warnings"]),
                "reading": tuple(report.get("reading", ())),
            }
        ),
        held_out=tuple(fields.get("held_out", ())),
        pixel_range=tuple(fields.get("pixel_range", FULL_RANGE)),
        stored_task=dict(fields.get("task", {})),
    )
    for name, split in manifest.splits.items():
        if name not in SPLITS or any(Path(shard.file).name != shard.file for shard in split.shards):
            raise ValueError(f"the split {name!r} or its shards have names that we do not write")
        in_shards = sum(shard.num_examples for shard in split.shards)
        one_each = manifest.task.target_shape or split.num_examples == sum(split.class_counts)
        if in_shards != split.num_examples or not one_each:
            raise ValueError(f"the counts of {name} do not add up")
        if len(split.class_counts) != len(manifest.classes):
            raise ValueError(f"{name} has another number of classes")
    return manifest
