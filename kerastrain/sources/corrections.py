"""`--exclude` and `--relabel`: tables that leave images out of a source, or give them another label."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from kerastrain.config.data import ConversionConfig
from kerastrain.records.classes import without_emptied
from kerastrain.records.depth import RangeChoice
from kerastrain.records.exclusion import Exclusion, as_line
from kerastrain.records.relabelling import Correction, Relabelling, as_digest, read_corrections
from kerastrain.records.source import Item, Source
from kerastrain.records.splitting import TEST, TRAIN
from kerastrain.tasks import Task

__all__ = ["Correction", "Exclusion", "as_digest", "as_line", "corrected", "list_digests", "read_corrections"]


def list_digests(config: ConversionConfig) -> dict[str, str | None]:
    """Digests of the --exclude and --relabel files, which count by their content and not their path."""
    return {"exclude": Exclusion(config.exclude).digest, "relabel": Relabelling(config.relabel).digest}


def corrected(source: Source, config: ConversionConfig) -> Source:
    """Applies --exclude and --relabel to `source`, and returns it."""
    source.list_digests = list_digests(config)
    exclusion = Exclusion(config.exclude)
    relabelling = Relabelling(config.relabel, config.max_side, RangeChoice(config, source.pixel_range).value)
    items, targets_of = source.items, source.targets_of
    noted: list[Item] = []

    def kept() -> Iterator[Item]:
        for item in items:
            if exclusion.drops(item) | relabelling.drops(item):
                source.excluded += 1
            elif item.label is not None and relabelling._find(item):
                noted.append(item)
                yield dataclasses.replace(item, label=[len(noted) - 1].__repr__().encode())  # type: ignore[arg-type]
            else:
                yield item

    def settled(labels: Sequence[Any]) -> tuple[Task, np.ndarray]:
        changing = {row: noted[int(x[1:-1])] for row, x in enumerate(labels) if isinstance(x, bytes)}
        before = [changing[row].label if row in changing else x for row, x in enumerate(labels)]
        numbers = {label: number for number, label in enumerate(collections.Counter(before))}
        task, distinct = targets_of(list(numbers))
        targets = distinct[[numbers[label] for label in before]]
        for row, item in changing.items():
            relabelling.note(item, row)
        changed = relabelling.apply(targets, task)
        if not task.target_shape:
            task = dataclasses.replace(task, classes=without_emptied(task.classes, targets, distinct, source))
        source.relabelled = len(changed)
        sides = [TEST if changing[row].split == "test" else TRAIN for row in changed]
        relabelling.report(np.array(sides), source.warn)
        if unused := exclusion.unused:
            source.warn(f"{len(unused):,} line(s) of --exclude match no image, such as {unused[0]!r}.")
        return task, targets

    source.items, source.targets_of = kept(), settled
    return source
