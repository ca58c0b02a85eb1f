"""Compares a quantised file with float32 on the run's images, and refuses one that loses too much.

A score on a few held-out images turns on a single near tie. So the loss is taken from the answers that
change, on the training images too, and each counts by how far its probability moved.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kerastrain.config.serving import ServingConfig
from kerastrain.errors import KerastrainError
from kerastrain.evaluation.examples import computed
from kerastrain.inference.embeddings import Embedder
from kerastrain.inference.predictor import Arrays, Predictor
from kerastrain.pipeline.evaluation import evaluation_batches
from kerastrain.pipeline.reading import naming_damage
from kerastrain.progress import progress
from kerastrain.records.dataset import DataSet
from kerastrain.serving.description import Measured, Quantization
from kerastrain.serving.formats.model_file import ModelFile, to_pixels
from kerastrain.tasks.results import Answered, Outcomes

_SAMPLES = 64  # training images that set the activations' ranges; shards are stored shuffled
_MOST_IMAGES = 2000  # of each split; a point is then 20 images
_SAME_VALUE = 0.1  # Two predicted numbers agree when they are within this many standard deviations.


class LosesTooMuch(KerastrainError):
    """The quantised model loses more than --max_accuracy_drop allows."""


@dataclass(frozen=True)
class Quantizer:
    predictor: Predictor  # in float32
    config: ServingConfig
    data: DataSet
    embedder: Embedder | None = None  # the cache of the predictor's features, if its backbone was frozen
    trained_on: tuple[str, ...] = ("train",)

    def quantize(self, file: ModelFile, converted: Predictor) -> tuple[ModelFile, Quantization]:
        """Quantises and judges `file`, which was made from `converted` and answers as the predictor does."""
        precision, allowed, split = (
            self.config.quantize,
            self.config.max_accuracy_drop,
            next(iter(self._rows)),
        )
        small = file.quantized(converted, precision, self._samples())
        exact, exact_answers = self._float32
        rough, answers = self._answer(replace(self.predictor, model=small.forward), precision, None)
        changed, moved, loss = self._differences(exact_answers, answers)
        before, after = exact.scores(split), rough.scores(split)
        change = rough.evidence(rough.per_image).change_from(exact.per_image)
        trial = Quantization(
            precision,
            before.images + " that it has learnt, so not a score to quote" * (split in self.trained_on),
            Measured(len(file.content), file.seconds_for_one(), _known(before.score), before.headline),
            Measured(len(small.content), small.seconds_for_one(), _known(after.score), after.headline),
            num_compared=len(changed),
            agreement=1 - float(changed.mean()),
            shift=float(moved.mean()),
            loss=100 * max(float(loss.mean()), before.score - after.score if change.significant else 0),
        )
        if not trial.loss <= allowed + 1e-9:
            safer = "--quantize=float16" if precision == "int8" else "--quantize=none"
            raise LosesTooMuch(
                f"--quantize={precision} loses {trial.loss:.2f} points in {file.runtime}, and "
                f"--max_accuracy_drop allows {allowed:g}, so nothing was published.\n"
                + "".join(f"  {line}\n" for line in trial.lines())
                + f"Use {safer}, or accept the loss with --max_accuracy_drop={np.floor(trial.loss + 1):g}."
            )
        return small, trial

    @cached_property
    def _rows(self) -> dict[str, np.ndarray]:
        """The images to compare, by split. The first split is scored too. The test split decides nothing."""
        splits = self.data.manifest.splits
        present = [split for split in ("validation", "train") if split in splits]
        return {split: np.arange(min(splits[split].num_examples, _MOST_IMAGES)) for split in present}

    @cached_property
    def _float32(self) -> tuple[Outcomes, Arrays]:
        return self._answer(self.predictor, "float32", self.embedder)

    def _samples(self) -> Iterator[np.ndarray]:
        settings = self.predictor.preprocessing
        with naming_damage(self.data):
            for images, *_ in itertools.islice(evaluation_batches(self.data, "train", settings, 1), _SAMPLES):
                yield to_pixels(images, settings)

    def _answer(self, model: Predictor, precision: str, embedder: Embedder | None) -> tuple[Outcomes, Arrays]:
        """Returns the first split's outcomes, and what is served for every image."""
        decision, kept, outcomes = model.task.decision, [], []

        def batches(split: str) -> Iterator[Answered]:
            for outputs, targets, names in computed(
                model, self.data, split, None, embedder, self._rows[split]
            ):
                kept.append([outputs[key] for key in decision.served])
                yield outputs, targets, names
                advance(len(targets))

        total = sum(map(len, self._rows.values()))
        with progress(f"Scoring {precision}", total) as advance, naming_damage(self.data):
            for split, rows in self._rows.items():
                groups = self.data.catalog(split).groups[rows]
                outcomes.append(replace(decision.collect(batches(split)), groups=groups))
        columns = (np.concatenate(column) for column in zip(*kept, strict=True))
        return outcomes[0], {
            key: x.reshape(total, -1) for key, x in zip(decision.served, columns, strict=True)
        }

    def _differences(self, exact: Arrays, rough: Arrays) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each image: whether its answer changed, how far its main output moved, and what that loses."""
        decision = self.predictor.task.decision
        main, decided = decision.served[0], [key for key in exact if exact[key].dtype.kind != "f"]
        unit = 1 if decision.classifies else np.maximum(exact[main].std(0), 1e-12)
        gaps = np.abs(rough[main] - exact[main]) / unit
        moved = gaps.max(1)
        if not decided:
            return moved > _SAME_VALUE, moved, (gaps**2).mean(1)  # which is what R2 loses
        changed = np.hstack([exact[key] != rough[key] for key in decided]).max(1)
        return changed, moved, changed * np.minimum(moved, 1)


def _known(score: float) -> float | None:
    """Good parts alone give no score, and JSON has no NaN."""
    return None if np.isnan(score) else score
