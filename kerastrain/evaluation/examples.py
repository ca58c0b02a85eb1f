"""The examples that one evaluation covers."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from kerastrain.inference.embeddings import Embedder
from kerastrain.inference.predictor import Predictor
from kerastrain.pipeline.evaluation import evaluation_batches
from kerastrain.pipeline.reading import naming_damage
from kerastrain.progress import progress
from kerastrain.records.dataset import Catalog, DataSet, Record
from kerastrain.records.manifest import SPLITS
from kerastrain.tasks.results import Answered, Outcomes

_FEATURES_PER_BATCH = 1024
_FEATURES_HELD = 2**14  # images; a large split's features are not all in memory at once


def splits_of(data: DataSet, split: str) -> list[str]:
    if split == "all":
        return [name for name in SPLITS if name in data.manifest.splits]
    data.require_split(split)
    return [split]


def computed(
    predictor: Predictor,
    data: DataSet,
    split: str,
    batch_size: int | None = None,
    embedder: Embedder | None = None,
    rows: np.ndarray | None = None,
) -> Iterator[Answered]:
    """Yields the model's outputs for a split, or its ascending `rows`. `embedder` caches its backbone."""
    if embedder is None:
        # The mask ends at the last row, so that the records after it are not read.
        wanted = None if rows is None else np.bincount(rows).astype(bool)
        size = batch_size or predictor.batch_size
        for images, targets, names in evaluation_batches(data, split, predictor.preprocessing, size, wanted):
            yield predictor.compute(images), targets.numpy(), [name.decode() for name in names.numpy()]
        return
    catalog = data.catalog(split)
    rows = np.arange(len(catalog)) if rows is None else rows
    for first in range(0, len(rows), _FEATURES_HELD):
        held = rows[first : first + _FEATURES_HELD]
        features = embedder.head_inputs(data, split, held)
        for start in range(0, len(held), _FEATURES_PER_BATCH):
            part = slice(start, start + _FEATURES_PER_BATCH)
            names = [catalog.filenames[row] for row in held[part]]
            yield predictor.compute_from(features[part]), catalog.labels[held[part]], names


@dataclass(frozen=True)
class Examples:
    data: DataSet
    split: str  # one of the data's, or "all"
    source: str  # what the user calls the data
    labels: np.ndarray  # the model's number for each of the data's classes
    trained_on: bool  # whether these are the splits that the model was trained with

    @property
    def splits(self) -> list[str]:
        return splits_of(self.data, self.split)

    @property
    def count(self) -> int:
        return sum(self.data.manifest.splits[split].num_examples for split in self.splits)

    @property
    def name(self) -> str:
        return Path(self.source).name

    @property
    def catalog(self) -> Catalog:
        return self.data.catalog(*self.splits)

    def in_splits(self, names: Collection[str]) -> np.ndarray:
        """Marks the records that lie in one of the named splits."""
        counts = [self.data.manifest.splits[split].num_examples for split in self.splits]
        return np.repeat([split in names for split in self.splits], counts)

    def answer(
        self, predictor: Predictor, batch_size: int | None, embedder: Embedder | None = None
    ) -> tuple[Outcomes, np.ndarray]:
        """The outcomes, and the position of each among the records. Unknown classes are passed over."""
        masks, targets = [], self.data.manifest.task.targets

        def batches() -> Iterator[Answered]:
            for split in self.splits:
                for outputs, own, filenames in computed(predictor, self.data, split, batch_size, embedder):
                    labels, known = targets.renumbered(own, self.labels, len(predictor.classes))
                    masks.append(known)
                    if names := list(itertools.compress(filenames, known)):
                        yield {key: rows[known] for key, rows in outputs.items()}, labels[known], names
                    advance(len(labels))

        with progress("Evaluating", self.count) as advance, naming_damage(self.data):
            outcomes = predictor.task.decision.collect(batches())
        positions = np.flatnonzero(np.concatenate(masks))
        return replace(outcomes, groups=self.catalog.groups[positions]), positions

    def records(self, positions: Sequence[int]) -> Iterator[Record]:
        return self.data.read_records(self.splits, positions)
