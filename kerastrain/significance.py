"""How much of a score, or of a difference between scores, could be chance."""

import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

LEVEL = 0.05
_Z = NormalDist().inv_cdf(1 - LEVEL / 2)


def wilson_interval(successes: float, trials: float) -> tuple[float, float]:
    """The 95% Wilson score interval, which stays honest for few trials and near 0% or 100%."""
    centre = (successes + _Z**2 / 2) / (trials + _Z**2)
    half = _Z * math.sqrt(successes * (trials - successes) / trials + _Z**2 / 4) / (trials + _Z**2)
    return 0.0 if successes == 0 else centre - half, 1.0 if successes == trials else centre + half


def ratio_interval(numerators: np.ndarray, denominators: np.ndarray) -> tuple[float, float]:
    """A 95% interval for the ratio of two sums over the examples, such as an F1, by the delta method."""
    total = float(denominators.sum()) or 1.0
    ratio = float(numerators.sum()) / total
    half = _Z * float(np.linalg.norm(numerators - ratio * denominators)) / total
    return ratio - half, ratio + half


def mcnemar_p_value(gained: int, lost: int) -> float:
    """The exact two-sided McNemar test, from the examples that only one of two models gets right."""
    changed = gained + lost
    log_scale = math.lgamma(changed + 1) - changed * math.log(2)
    tail = math.fsum(
        math.exp(log_scale - math.lgamma(count + 1) - math.lgamma(changed - count + 1))
        for count in range(min(gained, lost) + 1)
    )
    return min(1.0, 2 * tail)


def paired_interval(gained: int, lost: int, trials: int) -> tuple[float, float]:
    """A 95% interval for a change in accuracy on the same examples (Bonett and Price's adjusted Wald)."""
    up, down = (gained + 1) / (trials + 2), (lost + 1) / (trials + 2)
    half = _Z * math.sqrt((up + down - (up - down) ** 2) / (trials + 2))
    return max(-1.0, up - down - half), min(1.0, up - down + half)


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusts for making several comparisons, among which one is more likely to look good by luck."""
    adjusted, floor = [0.0] * len(p_values), 0.0
    for place, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        floor = max(floor, min(1.0, (len(p_values) - place) * p_values[index]))
        adjusted[index] = floor
    return adjusted


def paired_t_test(changes: np.ndarray) -> tuple[tuple[float, float], float]:
    """A 95% interval for the mean of the examples' changes, and the two-sided p-value that it is zero."""
    from scipy import stats

    if len(changes) < 2:
        return (-math.inf, math.inf), 1.0
    mean, error = float(changes.mean()), float(stats.sem(changes))
    if not error:
        return (mean, mean), float(mean == 0)
    law = stats.t(len(changes) - 1)
    half = error * float(law.ppf(1 - LEVEL / 2))
    return (mean - half, mean + half), 2 * float(law.sf(abs(mean) / error))


def grouped_interval(hits: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
    """Wilson's interval for the share of `hits`, widened as far as a group's examples succeed together."""
    members = np.unique(groups, return_inverse=True)[1]
    share, sizes = float(hits.mean()), np.bincount(members)
    spread = float(((np.bincount(members, hits) - share * sizes) ** 2).sum())
    # Where all went one way, or there is one group, nothing shows that a group is more than one example.
    least = len(hits) ** 2 / float((sizes**2).sum())
    worth = share * (1 - share) * len(hits) ** 2 / spread if spread > 1e-9 else least
    trials = min(max(worth, 1), len(hits))
    return wilson_interval(share * trials, trials)


def jackknife_interval(score: float, without: Sequence[float]) -> tuple[float, float]:
    """A 95% interval for any score, from its values when each of some equal blocks is left out in turn."""
    from scipy import stats

    count = len(without)
    half = math.sqrt((count - 1) * np.var(without)) * float(stats.t(count - 1).ppf(1 - LEVEL / 2))
    return score - half, score + half


def clearly_positive(gains: np.ndarray) -> bool:
    """Whether the mean gain is above its standard error."""
    return bool(gains.mean() > gains.std() / math.sqrt(len(gains)))
