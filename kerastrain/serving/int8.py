"""Scores a quantised file on held-out images, and refuses one that loses too much."""

import itertools
import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kerastrain.errors import InputError, KerastrainError
from kerastrain.inference.predictor import Arrays, Predictor
from kerastrain.pipeline.evaluation import evaluation_batches
from kerastrain.pipeline.reading import naming_damage
from kerastrain.progress import progress
from kerastrain.records.dataset import DataSet
from kerastrain.serving.description import Measured, Quantization
from kerastrain.serving.formats.model_file import ModelFile, to_pixels
from kerastrain.tasks.results import Scores
from kerastrain.tasks.task import Answered

_SAMPLES = 64  # training images that set the activations' ranges; shards are stored shuffled
_SAME_VALUE = 0.1  # Two predicted numbers agree when they are within this many standard deviations.


class LosesTooMuch(KerastrainError):
    """The quantised model scores worse than --max_accuracy_drop allows."""


def held_out_split(data: DataSet, trained_on: Sequence[str]) -> str:
    """Returns the split to score on: validation, or test if that is missing or was trained on."""
    for split in ("validation", "test"):
        if split in data.manifest.splits and split not in trained_on:
            return split
    raise InputError(
        "--quantize is scored on held-out images before it is published, and this run has none. "
        "Train with a validation split, or use --quantize=none."
    )


@dataclass(frozen=True)
class Quantizer:
    predictor: Predictor  # in float32
    data: DataSet
    split: str  # one that the weights were not fitted to
    max_drop: float  # in points

    def quantize(self, file: ModelFile, converted: Predictor) -> tuple[ModelFile, Quantization]:
        """`file` was made from `converted`, and has been checked to answer as the predictor does."""
        small = file.quantized(converted, self._samples())
        scores, answers = self._score(Predictor(small.forward, small.settings, self.predictor.task), "int8")
        exact, exact_answers = self._float32
        trial = Quantization(
            images=exact.images,
            float32=self._measured(file, exact, exact_answers),
            int8=self._measured(small, scores, answers),
        )
        drop = 100 * (exact.score - scores.score)
        if not drop <= self.max_drop + 1e-9:
            before, after = (x.describe() for x in (trial.float32, trial.int8))
            raise LosesTooMuch(
                f"--quantize=int8 loses {drop:.2f} points in {file.runtime} on {exact.images}, and "
                f"--max_accuracy_drop allows {self.max_drop:g}, so nothing was published.\n"
                f"  float32: {before}\n  int8:    {after}\n"
                f"Use --quantize=none, or accept the loss with --max_accuracy_drop={np.floor(drop + 1):g}."
            )
        return small, trial

    @cached_property
    def _float32(self) -> tuple[Scores, Arrays]:
        return self._score(self.predictor, "float32")

    def _samples(self) -> Iterator[np.ndarray]:
        settings = self.predictor.preprocessing
        with naming_damage(self.data):
            for images, *_ in itertools.islice(evaluation_batches(self.data, "train", settings, 1), _SAMPLES):
                yield to_pixels(images, settings)

    def _score(self, predictor: Predictor, name: str) -> tuple[Scores, Arrays]:
        """The scores, and each image's decisions; for a task that makes none, its numbers."""
        task, kept = predictor.task, []

        def batches() -> Iterator[Answered]:
            stored = evaluation_batches(self.data, self.split, predictor.preprocessing, predictor.batch_size)
            for images, targets, filenames in stored:
                outputs = {key: np.asarray(values) for key, values in predictor.forward(images).items()}
                if not np.isfinite(outputs[task.decision.served[0]]).all():
                    raise LosesTooMuch(f"In {name}, the answers are not finite, so nothing was published.")
                keys = [
                    key for key in task.decision.served if outputs[key].dtype.kind != "f"
                ] or task.decision.served
                kept.append({key: outputs[key] for key in (*keys, "accepted") if key in outputs})
                yield outputs, targets.numpy(), [filename.decode() for filename in filenames.numpy()]
                advance(len(targets))

        count = self.data.manifest.splits[self.split].num_examples
        with progress(f"Scoring {name}", count) as advance, naming_damage(self.data):
            scores = task.score(task.decision.collect(batches()), self.split)
        return scores, {key: np.concatenate([batch[key] for batch in kept]) for key in kept[0]}

    def _measured(self, file: ModelFile, scores: Scores, answers: Arrays) -> Measured:
        exact = self._float32[1]
        same = [
            np.abs(values - exact[key]) <= _SAME_VALUE * exact[key].std(0)
            if values.dtype.kind == "f"
            else values == exact[key]
            for key, values in answers.items()
            if key != "accepted"
        ]
        return Measured(
            size=len(file.content),
            seconds=seconds_for_one(file),
            score=scores.score,
            headline=scores.headline,
            agreement=float(np.column_stack(same).all(1).mean()),
            accepted=float(answers["accepted"].mean()) if "accepted" in answers else None,
        )


def seconds_for_one(file: ModelFile, runs: int = 5) -> float:
    """Returns the median time for one image of the network's size, after a first run."""
    pixels, times = np.random.default_rng(0).integers(0, 256, (1, *file.settings.shape), np.uint8), []
    for _ in range(1 + runs):
        started = time.perf_counter()
        file.run(pixels)
        times.append(time.perf_counter() - started)
    return statistics.median(times[1:])
