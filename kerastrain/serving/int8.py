"""Scores a quantised file on held-out images, and refuses one that loses too much."""

import itertools
import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kerastrain.errors import InputError, KerastrainError
from kerastrain.evaluation.examples import computed
from kerastrain.evidence import Evidence
from kerastrain.inference.predictor import Arrays, Predictor
from kerastrain.pipeline.evaluation import evaluation_batches
from kerastrain.pipeline.reading import naming_damage
from kerastrain.progress import progress
from kerastrain.records.dataset import DataSet
from kerastrain.serving.description import Measured, Quantization
from kerastrain.serving.formats.model_file import ModelFile, to_pixels
from kerastrain.tasks.results import Answered, Scores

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
class _Scored:
    """One precision's results on the held-out images."""

    scores: Scores
    per_image: Evidence
    answers: Arrays  # each image's decisions or, for a task that makes none, its numbers
    accepted: np.ndarray | None

    def measured(self, file: ModelFile, exact: "_Scored") -> Measured:
        same = [
            np.abs(self.answers[key] - values) <= _SAME_VALUE * values.std(0)
            if values.dtype.kind == "f"
            else self.answers[key] == values
            for key, values in exact.answers.items()
        ]
        return Measured(
            size=len(file.content),
            seconds=seconds_for_one(file),
            score=self.scores.score,
            headline=self.scores.headline,
            agreement=float(np.column_stack(same).all(1).mean()),
            accepted=None if self.accepted is None else float(self.accepted.mean()),
        )


@dataclass(frozen=True)
class Quantizer:
    predictor: Predictor  # in float32
    data: DataSet
    split: str  # one that the weights were not fitted to
    max_drop: float  # in points

    def quantize(self, file: ModelFile, converted: Predictor) -> tuple[ModelFile, Quantization]:
        """Quantises and scores `file`, which was made from `converted` and answers as the predictor does."""
        small = file.quantized(converted, self._samples())
        exact, rough = self._float32, self._score(replace(self.predictor, model=small.forward), "int8")
        metric, change = exact.scores.per_image, rough.per_image.change_from(exact.per_image.values)
        measured = exact.measured(file, exact), rough.measured(small, exact)
        trial = Quantization(
            exact.scores.images, *measured, metric, change if change.num_groups > 1 else None
        )
        drop = 100 * (exact.scores.score - rough.scores.score)
        # A score by rank stays where all probabilities shift, and yet the answers cross their thresholds.
        if change.significant and metric.higher_is_better:
            drop = max(drop, -100 * change.value)
        if not drop <= self.max_drop + 1e-9:
            raise LosesTooMuch(
                f"--quantize=int8 loses {drop:.2f} points in {file.runtime} on {trial.images}, and "
                f"--max_accuracy_drop allows {self.max_drop:g}, so nothing was published.\n"
                + "".join(f"  {line}\n" for line in trial.lines())
                + f"Use --quantize=none, or accept the loss with --max_accuracy_drop={np.floor(drop + 1):g}."
            )
        return small, trial

    @cached_property
    def _float32(self) -> _Scored:
        return self._score(self.predictor, "float32")

    def _samples(self) -> Iterator[np.ndarray]:
        settings = self.predictor.preprocessing
        with naming_damage(self.data):
            for images, *_ in itertools.islice(evaluation_batches(self.data, "train", settings, 1), _SAMPLES):
                yield to_pixels(images, settings)

    def _score(self, predictor: Predictor, precision: str) -> _Scored:
        decision, catalog, kept = predictor.task.decision, self.data.catalog(self.split), []

        def batches() -> Iterator[Answered]:
            for outputs, targets, filenames in computed(predictor, self.data, self.split):
                keys = [key for key in decision.served if outputs[key].dtype.kind != "f"] or decision.served
                kept.append({key: outputs[key] for key in keys})
                yield outputs, targets, filenames
                advance(len(targets))

        with progress(f"Scoring {precision}", len(catalog)) as advance, naming_damage(self.data):
            outcomes = replace(decision.collect(batches()), groups=catalog.groups)
        answers = {key: np.concatenate([batch[key] for batch in kept]) for key in kept[0]}
        per_image = outcomes.evidence(outcomes.per_image)
        return _Scored(outcomes.scores(self.split), per_image, answers, outcomes.accepted)


def seconds_for_one(file: ModelFile, runs: int = 5) -> float:
    """Returns the median time for one image of the network's size, after a first run."""
    pixels, times = np.random.default_rng(0).integers(0, 256, (1, *file.settings.shape), np.uint8), []
    for _ in range(1 + runs):
        started = time.perf_counter()
        file.run(pixels)
        times.append(time.perf_counter() - started)
    return statistics.median(times[1:])
