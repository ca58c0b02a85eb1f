"""The examples that one evaluation covers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kerastrain.inference.predictor import Predictor
from kerastrain.pipeline.evaluation import evaluation_batches
from kerastrain.pipeline.reading import naming_damage
from kerastrain.progress import progress
from kerastrain.records.dataset import DataSet, Record
from kerastrain.records.manifest import SPLITS
from kerastrain.tasks.results import Outcomes
from kerastrain.tasks.task import Answered


def splits_of(data: DataSet, split: str) -> list[str]:
    if split == "all":
        return [name for name in SPLITS if name in data.manifest.splits]
    data.require_split(split)
    return [split]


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

    def answer(self, predictor: Predictor, batch_size: int) -> tuple[Outcomes, np.ndarray]:
        """The outcomes, and the position of each among the records. Unknown classes are passed over."""
        masks, task = [], self.data.manifest.task

        def batches() -> Iterator[Answered]:
            for split in self.splits:
                stored = evaluation_batches(self.data, split, predictor.preprocessing, batch_size)
                for images, own_labels, filenames in stored:
                    labels, known = task.renumbered(own_labels.numpy(), self.labels, len(predictor.classes))
                    masks.append(known)
                    if names := [name.decode() for name in filenames.numpy()[known]]:
                        outputs = {key: rows[known] for key, rows in predictor.compute(images).items()}
                        yield outputs, labels[known], names
                    advance(len(labels))

        with progress("Evaluating", self.count) as advance, naming_damage(self.data):
            return predictor.task.collect(batches()), np.flatnonzero(np.concatenate(masks))

    def records(self, positions: Sequence[int]) -> Iterator[Record]:
        return self.data.read_records(self.splits, positions)
