"""Thresholds on a score that meet a target for recall or precision on new images, not only on these."""

from typing import NamedTuple

import numpy as np

from kerastrain.evidence import Evidence, places_in_groups

_RISK = 0.05  # that a threshold is assured, and misses its target on new images
_CHANCES_PER_LOG = 2  # From simulation: where every cut falls just short, under 5% are then assured.


class Threshold(NamedTuple):
    value: float  # scores of at least this are selected
    assured: bool  # False when the examples are too few, or the model too weak, to promise the target


def for_recall(scores: np.ndarray, wanted: np.ndarray, target: float, groups: np.ndarray) -> Threshold:
    """The strictest threshold that is sure to select that share of the `wanted`; failing that, all of them.

    How many to select follows from their number alone, so no cut is picked for looking good. The threshold is
    then lowered for as long as that lets in nothing unwanted. At least one example must be wanted.
    """
    found = np.sort(scores[wanted])[::-1]
    trials = Evidence(found, groups[wanted]).effective_count
    enough = _lower_bound(np.arange(1, len(found) + 1) * trials / len(found), trials, _RISK) >= target
    lowest = found[enough.argmax() if enough.any() else -1]
    next_unwanted = np.max(scores, where=~wanted & (scores < lowest), initial=-np.inf)
    return Threshold(_just_below(scores[scores > next_unwanted].min(), scores), bool(enough.any()))


def for_precision(scores: np.ndarray, wanted: np.ndarray, target: float, groups: np.ndarray) -> Threshold:
    """Selects as many of the `wanted` as it can while their share of the selected is sure to be `target`.

    Failing that, it settles for less and less: a cut that would be sure had it been the only one tried, one
    that reaches the share on these examples, and the one that comes nearest.
    """
    order = np.argsort(-scores, kind="stable")
    ends = np.flatnonzero(np.diff(scores[order], append=-np.inf))  # No threshold divides equal scores.
    hits, counts = np.cumsum(wanted[order])[ends], ends + 1
    # This is `Evidence.effective_count` of the examples above each cut.
    trials = counts.astype(float) ** 2 / np.cumsum(2 * places_in_groups(groups[order]) + 1)[ends]
    # One of many cuts may pass by luck. Neighbours share most of their examples, so that chance grows only
    # with the logarithm of the range of sizes at which a cut can pass (Miller and Siegmund, 1982).
    sizes = trials[counts * target <= wanted.sum()].max(initial=1) / examples_needed(target)
    risk = _RISK / (1 + _CHANCES_PER_LOG * np.log(max(sizes, 1)))
    bounds, alone = (_lower_bound(hits / counts * trials, trials, level) for level in (risk, _RISK))
    tiers = (bounds >= target, alone >= target, hits / counts >= target, bounds == bounds.max())
    allowed = next(tier for tier in tiers if tier.any())
    cut = np.argmax(np.where(allowed, hits, -1))  # Of equals this takes the first, which is the strictest.
    return Threshold(_just_below(scores[order[ends[cut]]], scores), bool(bounds[cut] >= target))


FOR_RATE = {"recall": for_recall, "precision": for_precision}


def examples_needed(target: float) -> int:
    """The fewest examples that can assure a rate of `target`, if none of them goes wrong."""
    return int(np.ceil(np.log(_RISK) / np.log(target)))


def _lower_bound(successes: np.ndarray, trials: np.ndarray | float, risk: float) -> np.ndarray:
    """Clopper and Pearson's one-sided bound on a rate."""
    from scipy.special import betaincinv

    bounds = betaincinv(np.maximum(successes, 1e-9), trials - successes + 1, risk)
    return np.where(successes > 0, bounds, 0.0)


def _just_below(lowest: float, scores: np.ndarray) -> float:
    """Halfway to the next score down, so that rounding moves no example across."""
    below = scores[scores < lowest]
    return float((lowest + below.max()) / 2 if len(below) else lowest - 1)
