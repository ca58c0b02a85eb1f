"""Thresholds on a score that meet a target for recall or precision on new images, not only on these."""

from typing import NamedTuple

import numpy as np

# A threshold is assured when the exact one-sided bound at this level is on the right side of the target.
CONFIDENCE = 0.95


class Threshold(NamedTuple):
    value: float  # scores of at least this are selected
    assured: bool  # False when the examples are too few, or the model too weak, to promise the target


def for_recall(
    scores: np.ndarray, wanted: np.ndarray, target: float, groups: np.ndarray | None = None
) -> Threshold:
    """The strictest threshold that is sure to select that share of the `wanted`; failing that, all of them.

    It is then lowered for as long as that lets in nothing unwanted. At least one example must be wanted.
    """
    found = np.sort(scores[wanted])[::-1]
    trials = independent(wanted, groups)
    enough = _lower_bound(np.arange(1, len(found) + 1) * trials / len(found), trials) >= target
    lowest = found[enough.argmax() if enough.any() else -1]
    next_unwanted = np.max(scores, where=~wanted & (scores < lowest), initial=-np.inf)
    return Threshold(_just_below(scores[scores > next_unwanted].min(), scores), bool(enough.any()))


def for_precision(
    scores: np.ndarray, wanted: np.ndarray, target: float, groups: np.ndarray | None = None
) -> Threshold:
    """Selects as many of the `wanted` as it can while their share of the selected is sure to be `target`.

    Failing that, the share need only be reached on these examples; failing that too, it comes nearest.
    """
    order = np.argsort(-scores, kind="stable")
    ends = np.flatnonzero(np.diff(scores[order], append=-np.inf))  # No threshold divides equal scores.
    hits, counts = np.cumsum(wanted[order])[ends], ends + 1
    worth = independent(wanted, groups) / wanted.sum() if wanted.any() else 1
    bounds = _lower_bound(hits * worth, counts * worth)
    tiers = (bounds >= target, hits / counts >= target, bounds == bounds.max())
    allowed = next(tier for tier in tiers if tier.any())
    cut = np.argmax(np.where(allowed, hits, -1))  # Of equals this takes the first, which is the strictest.
    return Threshold(_just_below(scores[order[ends[cut]]], scores), bool(bounds[cut] >= target))


def independent(counted: np.ndarray, groups: np.ndarray | None) -> float:
    """How many independent examples the `counted` ones are worth, if those of one group were all alike."""
    if groups is None or not counted.any():
        return float(counted.sum())
    sizes = np.unique(groups[counted], return_counts=True)[1]
    return float(sizes.sum() ** 2 / (sizes**2).sum())


def examples_needed(target: float) -> int:
    """The fewest examples that can assure a rate of `target`, if none of them goes wrong."""
    return int(np.ceil(np.log(1 - CONFIDENCE) / np.log(target)))


def _lower_bound(successes: np.ndarray, trials: np.ndarray | float) -> np.ndarray:
    """Clopper and Pearson's one-sided bound on a rate."""
    from scipy.special import betaincinv

    bounds = betaincinv(np.maximum(successes, 1e-9), trials - successes + 1, 1 - CONFIDENCE)
    return np.where(successes > 0, bounds, 0.0)


def _just_below(lowest: float, scores: np.ndarray) -> float:
    """Halfway to the next score down, so that rounding moves no example across."""
    below = scores[scores < lowest]
    return float((lowest + below.max()) / 2 if len(below) else lowest - 1)
