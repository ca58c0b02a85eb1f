"""Shows what is in a data set: counts, sizes, damage, duplicates and pictures."""

import collections
import dataclasses
import math
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kerastrain import storage
from kerastrain.config.inspect import InspectConfig
from kerastrain.config.pipeline import InputConfig
from kerastrain.errors import InputError
from kerastrain.evidence import taking_turns
from kerastrain.pipeline.training import augmented_samples
from kerastrain.records.contact_sheet import TILE, contact_sheet, in_rows, tile
from kerastrain.records.dataset import DataSet
from kerastrain.records.encoding import record_image
from kerastrain.records.images import from_pixels
from kerastrain.records.survey import Duplicates, Survey, survey
from kerastrain.selection.table import input_for
from kerastrain.sources.corrections import as_line
from kerastrain.workflows.convert import open_data

SUMMARY_NAME = "inspection.json"
_FILES = ("raw.png", "augmented.png", "duplicates.png", "duplicates.txt")
_GROUPS_SHOWN, _MEMBERS_SHOWN = 24, 6
_MAX_COPIES = 8


@dataclass(frozen=True)
class Inspection:
    data: DataSet
    survey: Survey
    input: InputConfig | None  # how the augmented images were made; None without a training split
    files: dict[str, Path]  # what was written, by name

    @property
    def imbalance(self) -> float:
        """The largest class over the smallest that has images, in the training split if there is one."""
        counts = next(iter(self.data.manifest.splits.values())).class_counts
        return max(*counts, 1) / min(filter(None, counts), default=1)

    @property
    def group_sizes(self) -> np.ndarray:
        """How many images each group has. No split or fold divides a group."""
        return np.unique(self.data.catalog(*self.data.manifest.splits).groups, return_counts=True)[1]

    @property
    def target_facts(self) -> dict[str, str]:
        """What the counts do not tell of the targets in the training split, or in the first there is."""
        manifest = self.data.manifest
        return manifest.task.targets.facts(self.data.catalog(next(iter(manifest.splits))).labels)


def run(config: InspectConfig, given: Collection[str]) -> Inspection:
    if config.output:
        _require_own(config.output)
    data = open_data(config.data, config.conversion, given)
    data.verify()
    output = config.output or storage.cache_folder() / "inspections" / data.fingerprint[:20]
    storage.hold(output)
    chosen = {name: value for name, value in config.input.values().items() if name in given}
    settings = input_for(data, chosen) if "train" in data.manifest.splits else None
    found = survey(data)
    contents = {"raw.png": _raw_sheet(data, config.sheet_images)}
    if settings:
        images, labels = augmented_samples(data, settings, config.sheet_images, config.seed)
        names = map(data.manifest.task.targets.describe, labels)
        entries = [(from_pixels(pixels).image, name) for pixels, name in zip(images, names, strict=True)]
        contents["augmented.png"] = contact_sheet(in_rows(entries))
    if found.duplicates:
        contents["duplicates.png"] = _duplicates_sheet(data, found.duplicates)
        exclude = config.conversion.exclude
        if not exclude or exclude.resolve() != (output / "duplicates.txt").resolve():
            contents["duplicates.txt"] = _exclusion_list(data, found).encode()
    inspection = Inspection(
        data, found, settings, {name: output / name for name in [*contents, SUMMARY_NAME]}
    )
    # The summary comes first: it marks the folder as ours, also if we are stopped half way.
    storage.write_json(output / SUMMARY_NAME, _summary(inspection))
    for name in _FILES:
        if name in contents:
            storage.write_bytes(output / name, contents[name])
        elif name.endswith(".png"):  # The list may be the --exclude file of this very command.
            (output / name).unlink(missing_ok=True)
    return inspection


def _require_own(output: Path) -> None:
    taken = [name for name in _FILES if (output / name).exists()]
    if taken and not (output / SUMMARY_NAME).exists():
        raise InputError(
            f"--output: {output / taken[0]} exists and is not from `inspect`. Give another folder."
        )


def _raw_sheet(data: DataSet, count: int) -> bytes:
    """A contact sheet with the classes in equal shares, so that rare ones show too."""
    split, task = next(iter(data.manifest.splits)), data.manifest.task
    labels = data.catalog(split).labels
    strata = task.targets.strata(labels)
    chosen = sorted(taking_turns(strata, count), key=lambda row: strata[row])
    images = (tile(record_image(record, TILE)) for record in data.read_records(split, chosen))
    return contact_sheet(in_rows(list(zip(images, map(task.targets.describe, labels[chosen]), strict=True))))


def _duplicates_sheet(data: DataSet, groups: tuple[Duplicates, ...]) -> bytes:
    shown = [group.members[:_MEMBERS_SHOWN] for group in groups[:_GROUPS_SHOWN]]
    records = data.read_records(list(data.manifest.splits), [m.index for members in shown for m in members])
    images = (tile(record_image(record, TILE)) for record in records)
    return contact_sheet([[(next(images), f"{m.split}: {m.label}") for m in members] for members in shown])


def _exclusion_list(data: DataSet, found: Survey) -> str:
    # Beside a fixed camera's pictures, and in a long chain of frames, a look-alike need not be a copy.
    copies = [g for g in found.duplicates if g.exact or (not found.scenes and len(g.members) <= _MAX_COPIES)]
    # The copy that is scored stays. Where labels disagree, none can be trusted.
    dropped = {
        member
        for group in copies
        for member in group.members
        if group.labels_disagree or member.file != group.members[-1].file
    }
    # No class loses all of its images in a split.
    for split in data.manifest.splits:
        lost = collections.Counter(member.label for member in dropped if member.split == split)
        counts = dict(zip(data.manifest.classes, data.manifest.splits[split].class_counts, strict=True))
        dropped = {m for m in dropped if m.split != split or lost[m.label] < counts.get(m.label, math.inf)}
    lines = ["# For --exclude. Images named on a line of their own are left out; edit a copy as you see fit."]
    for group in found.duplicates:
        lines += ["", f"# {group.kind}"]
        for member in group.members:
            if member not in dropped:
                lines.append(f"# kept, in {member.split}: {member.file}".replace("\n", " "))
            elif line := as_line(member.file):
                lines.append(line)
    return "\n".join(lines) + "\n"


def _summary(inspection: Inspection) -> dict[str, Any]:
    manifest, found = inspection.data.manifest, inspection.survey
    spread = ("least", "median", "most")
    return {
        "format_version": 1,
        "fingerprint": inspection.data.fingerprint,
        "task": manifest.task.name,
        "targets": inspection.target_facts,
        "counts": {
            name: dict(zip(manifest.classes, split.class_counts, strict=True))
            for name, split in manifest.splits.items()
        },
        "imbalance": inspection.imbalance,
        "num_groups": len(inspection.group_sizes),
        "height": dict(zip(spread, found.heights, strict=True)),
        "width": dict(zip(spread, found.widths, strict=True)),
        "formats": found.formats,
        "grey_images": found.grey_images,
        "mean": manifest.mean,
        "std": manifest.std,
        "input": inspection.input.values() if inspection.input else None,
        "look_alike_classes": found.scenes,
        "duplicates": list(map(dataclasses.asdict, found.duplicates)),
    }
