"""`kerastrain inspect`."""

from __future__ import annotations

import shlex
from typing import TYPE_CHECKING, Any

from kerastrain.cli.output import say, table
from kerastrain.text import some
from kerastrain.workflows import api

if TYPE_CHECKING:
    from kerastrain.records.manifest import Manifest
    from kerastrain.workflows.inspect import Inspection

_CLASSES_SHOWN, _GROUPS_SHOWN, _MEMBERS_SHOWN = 40, 10, 4


def run(values: dict[str, Any]) -> None:
    inspection = api.inspect(**values)
    manifest, survey = inspection.data.manifest, inspection.survey
    _show_counts(manifest)
    say()
    for topic, fact in inspection.target_facts.items():
        say(f"{topic + ':':<11} {fact}")
    if (sizes := inspection.group_sizes).max() > 1:
        say(f"Groups:     {len(sizes):,}; the largest has {sizes.max():,} images")
    for title, (least, median, most) in (("Width: ", survey.widths), ("Height:", survey.heights)):
        say(f"{title}     {least:,}" + (f" to {most:,}, median {median:,}" if least < most else ""))
    stored = ", ".join(f"{count:,} {format}" for format, count in survey.formats.items())
    say(f"Stored as:  {stored}; {survey.grey_images:,} grey")
    say(f"Mean:       {', '.join(f'{value:.4f}' for value in manifest.mean)}")
    say(f"Std:        {', '.join(f'{value:.4f}' for value in manifest.std)}")
    shards = sum(len(split.shards) for split in manifest.splits.values())
    say(f"Shards:     all {shards:,} match their checksums")
    _show_duplicates(inspection)
    if survey.scenes:
        say(
            f"Look-alikes: most images of {', '.join(survey.scenes)} look nearly the same, as from a fixed "
            "camera. They are not counted as copies."
        )
    say("\nWritten:")
    for path in inspection.files.values():
        say(f"  {path}")
    if listed := inspection.files.get("duplicates.txt"):
        say(f"\nTo leave the copies out, add --exclude={shlex.quote(str(listed))}")


def _show_counts(manifest: Manifest) -> None:
    counts = list(zip(*(split.class_counts for split in manifest.splits.values()), strict=True))
    rows = zip(manifest.classes, counts, strict=True)
    shown = [[name, *(f"{count:,}" for count in (*row, sum(row)))] for name, row in rows]
    if len(counts) > _CLASSES_SHOWN:  # the largest and the smallest
        order, half = sorted(range(len(counts)), key=lambda label: -sum(counts[label])), _CLASSES_SHOWN // 2
        gap = [f"({len(counts) - 2 * half:,} more in inspection.json)"]
        shown = [*(shown[label] for label in order[:half]), gap, *(shown[label] for label in order[-half:])]
    totals = [f"{split.num_examples:,}" for split in manifest.splits.values()]
    headings = [manifest.task.targets.nouns[0].capitalize(), *manifest.splits, "all"]
    table(headings, [*shown, ["all images", *totals, f"{manifest.num_examples:,}"]])


def _show_duplicates(inspection: Inspection) -> None:
    groups = inspection.survey.duplicates
    if not groups:
        say("Duplicates: none")
        return
    exact = sum(group.exact for group in groups)
    say(
        f"Duplicates: {len(groups):,} group(s), {exact:,} exact and {len(groups) - exact:,} near; "
        f"{sum(group.crosses_splits for group in groups):,} cross splits, "
        f"{sum(group.labels_disagree for group in groups):,} disagree on the label"
    )
    for group in groups[:_GROUPS_SHOWN]:
        members = [f"{member.file} ({member.split}, {member.label})" for member in group.members]
        say(f"  {group.kind}: {some(members, _MEMBERS_SHOWN)}")
    if len(groups) > _GROUPS_SHOWN:
        say(f"  and {len(groups) - _GROUPS_SHOWN:,} more group(s), in inspection.json")
