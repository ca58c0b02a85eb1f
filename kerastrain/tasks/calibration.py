"""Whether probabilities mean what they say."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kerastrain.charts import Chart, Series


@dataclass(frozen=True)
class Bin:
    """The statements whose probability is above `low` and at most `high`."""

    low: float
    high: float
    count: int
    confidence: float  # their mean probability
    accuracy: float  # the share of them that are true


def reliability(probabilities: np.ndarray, true: np.ndarray, num_bins: int) -> tuple[Bin, ...]:
    """Sorts statements into bins of equal width, and leaves out the empty ones."""
    edges = np.linspace(0, 1, num_bins + 1)
    bins = np.searchsorted(edges[1:-1], probabilities)
    counts, said, found = (np.bincount(bins, weights) for weights in (None, probabilities, true))
    return tuple(
        Bin(float(edges[i]), float(edges[i + 1]), int(count), float(said[i] / count), float(found[i] / count))
        for i, count in enumerate(counts)
        if count
    )


def error(bins: Sequence[Bin]) -> float:
    """The expected calibration error."""
    gaps = [abs(row.accuracy - row.confidence) for row in bins]
    return float(np.average(gaps, weights=[row.count for row in bins]))


def diagram(bins: Sequence[Bin]) -> Chart:
    found = Series("found", [(row.confidence, row.accuracy) for row in bins])
    return Chart("Reliability", [found, Series("ideal", [(0, 0), (1, 1)], "guide")], "probability")
