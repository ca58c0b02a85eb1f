"""`kerastrain convert`."""

import shlex
from typing import Any

from kerastrain.cli.output import say, table
from kerastrain.workflows import api

_SKIPPED_SHOWN = 20


def run(values: dict[str, Any]) -> None:
    data = api.convert(**values)
    manifest, report = data.manifest, data.manifest.conversion
    for line in report.reading:
        say(line)
    say()
    table(
        ["Split", "Images", "Shards", "MB"],
        [
            [
                name,
                f"{split.num_examples:,}",
                len(split.shards),
                f"{sum(s.num_bytes for s in split.shards) / 1e6:,.1f}",
            ]
            for name, split in manifest.splits.items()
        ],
    )
    say()
    left_out = {
        "skipped": len(report.skipped),
        "excluded": report.excluded,
        "without a label": report.unlabelled,
    }
    say(
        f"Found {report.found:,} images ({report.source_format}): {manifest.num_examples:,} written"
        + "".join(f", {count:,} {fate}" for fate, count in left_out.items() if count)
        + "."
    )
    for skipped in report.skipped[:_SKIPPED_SHOWN]:
        say(f"  skipped {skipped.file}: {skipped.reason}")
    if len(report.skipped) > _SKIPPED_SHOWN:
        say(f"  and {len(report.skipped) - _SKIPPED_SHOWN:,} more, listed in manifest.json")
    names = ", ".join(manifest.classes[:10]) + (", ..." if len(manifest.classes) > 10 else "")
    say(f"{manifest.task.targets.nouns[1].capitalize()} ({len(manifest.classes):,}): {names}")
    if report.changed:
        say("Changed: " + "; ".join(f"{count:,} {change}" for change, count in report.changed.items()) + ".")
    folder = shlex.quote(f"{values['output']}")
    say(f"\nNext:\n  kerastrain inspect --data={folder}")
    say(f"  kerastrain train --data={folder} --run_dir=runs/first")
