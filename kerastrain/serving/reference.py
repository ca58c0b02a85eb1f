"""Keras's answers for some images, against which an export of any format is checked."""

import functools

import numpy as np
import tensorflow as tf

from kerastrain.errors import KerastrainError
from kerastrain.inference.predictor import Arrays, Outputs, Predictor

_TOLERANCE = 2e-4
_FILE_TOLERANCE = 1e-3  # Other runtimes have other kernels, and approximate exp, erf and the sigmoid.
_RANK_TOLERANCE = 0.02  # Familiarity is a rank, which rounding moves where held-out images lie close.
_ROUNDING = 1e-6
_LEAST_PROBABILITY = 1e-30
# As a share of the images' contrast: far below one grey level, and far above float32's rounding.
_NUDGE = 1e-3


class CheckFailed(KerastrainError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"The export failed its check and was not published: {cause}")


class AnswersDiffer(CheckFailed):
    """The export runs, but its answers are not Keras's."""


class Reference:
    """Compares whatever the predictor answers, so a new task or answer needs no change here."""

    def __init__(self, predictor: Predictor, images: np.ndarray) -> None:
        self.predictor, self.images = predictor, images  # The images are normalised.

    @functools.cached_property
    def answers(self) -> Arrays:
        answers = self._answer(self.images)
        if not all(np.isfinite(values).all() for values in answers.values() if values.dtype.kind == "f"):
            raise CheckFailed("the network's answers are not finite. Export an earlier --checkpoint.")
        return answers

    def compare(self, where: str, served: Arrays, rows: np.ndarray) -> float:
        """Refuses answers that are not Keras's for these rows. Returns the main output's largest gap."""
        for key, values in served.items():
            expected = self.answers[key][rows]
            if (values.shape, values.dtype) != (expected.shape, expected.dtype):
                raise CheckFailed(
                    f"{where} gives {key} as {values.dtype} {list(values.shape)}, "
                    f"not {expected.dtype} {list(expected.shape)}."
                )
            close = key == "familiarity" and np.abs(values - expected).max() <= _RANK_TOLERANCE
            if not close and not self._agrees(key, values, rows):
                gap = f" by {np.abs(values - expected).max():.2g}" if values.dtype.kind == "f" else ""
                raise AnswersDiffer(f"{where} differs from Keras{gap} in {key}.")
        main = self.predictor.task.decision.served[0]
        return float(np.abs(served[main] - self.answers[main][rows]).max())

    def _agrees(self, key: str, values: np.ndarray, rows: np.ndarray) -> bool:
        expected = self.answers[key]
        if key == "probabilities":
            # Compared as logarithms, where neither a saturated softmax nor a flat one hides an error.
            # Rounding grows with the logits, and so does the tolerance.
            ours, theirs = (np.log(np.maximum(x, _LEAST_PROBABILITY)) for x in (values, expected))
            return bool(np.abs(ours - theirs[rows]).max() <= _TOLERANCE * max(1, np.abs(theirs).max()))
        # Rounding may tip a near tie or a threshold. If so, it tips for Keras on nudged images too.
        return _is_among(values, expected[None], rows) or _is_among(values, self._nudged[key], rows)

    @functools.cached_property
    def _nudged(self) -> Arrays:
        """The answers for the images as they are and nudged in four directions, along a new first axis."""
        noise = np.random.default_rng(0).standard_normal((2, *self.images.shape), np.float32)
        steps = _NUDGE * self.images.std() * np.concatenate([noise, -noise])
        every = [self.answers, *(self._answer(self.images + step) for step in steps)]
        return {key: np.stack([answers[key] for answers in every]) for key in self.answers}

    def _answer(self, images: np.ndarray) -> Arrays:
        with tf.device("/CPU:0"):  # A GPU may multiply float32 at reduced precision.
            return {key: value.numpy() for key, value in self._outputs(tf.constant(images)).items()}

    def _outputs(self, images: tf.Tensor) -> Outputs:
        return self.predictor.answers_of(self.predictor.forward(images), tf.gather)


class FileReference(Reference):
    """For a model file, which gives the logits and the embedding too, and no text."""

    def _outputs(self, images: tf.Tensor) -> Outputs:
        return self.predictor.forward(images)

    def _agrees(self, key: str, values: np.ndarray, rows: np.ndarray) -> bool:
        if values.dtype.kind != "f":
            return super()._agrees(key, values, rows)
        expected = self.answers[key]
        return bool(
            np.abs(values - expected[rows]).max() <= _FILE_TOLERANCE * max(np.abs(expected).max(), 0.1)
        )


def _is_among(values: np.ndarray, candidates: np.ndarray, rows: np.ndarray) -> bool:
    """Tells whether each value equals one of its candidates or, if it is a float, lies in their range."""
    if values.dtype.kind != "f":
        return bool((values == candidates[:, rows]).any(0).all())
    margin = _TOLERANCE * np.ptp(candidates, (0, 1)) + _ROUNDING * np.abs(candidates).max((0, 1))
    least, most = candidates[:, rows].min(0) - margin, candidates[:, rows].max(0) + margin
    return bool(((least <= values) & (values <= most)).all())
