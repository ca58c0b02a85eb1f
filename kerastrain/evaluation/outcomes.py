"""What the model said about each example: a few numbers each, however many classes there are."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Outcomes:
    filenames: list[str]
    labels: np.ndarray
    predicted: np.ndarray
    confidence: np.ndarray  # the probability of the predicted class
    losses: np.ndarray  # minus the log of the label's probability
    ranks: np.ndarray  # classes placed ahead of the label; 0 when the answer is right

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def correct(self) -> np.ndarray:
        return self.labels == self.predicted

    def confident_mistakes(self, count: int) -> np.ndarray:
        """Positions of wrong answers, surest first. The loss orders those that round to certainty."""
        wrong = np.flatnonzero(~self.correct)
        return wrong[np.lexsort((-self.losses[wrong], -self.confidence[wrong]))[:count]]


def collect(batches: Iterable[tuple[np.ndarray, np.ndarray, Sequence[str]]]) -> Outcomes:
    """Reduces batches of (log probabilities `[N, K]`, labels, file names) as they come."""
    filenames: list[str] = []
    columns = []
    for log_probabilities, labels, names in batches:
        own = np.take_along_axis(log_probabilities, labels[:, None], axis=1)
        # A tie goes to the lower class number, as it does in argmax.
        earlier = np.arange(log_probabilities.shape[1]) < labels[:, None]
        ranks = ((log_probabilities > own) | (log_probabilities == own) & earlier).sum(axis=1)
        confidence = np.exp(log_probabilities.max(axis=1).astype(np.float64))
        losses = 0.0 - own[:, 0].astype(np.float64)
        columns.append((labels.astype(np.int64), log_probabilities.argmax(axis=1), confidence, losses, ranks))
        filenames.extend(names)
    return Outcomes(filenames, *(np.concatenate(column) for column in zip(*columns, strict=True)))
