"""How much of a score, or of a difference between two scores, could be chance.

Images of one patient or part succeed and fail together, so the unit of evidence is the group. A few groups
also tend to look more alike than groups really are. Every interval therefore allows for one more group that
goes against the others. `benchmarks/coverage.py` measures how often the intervals hold the truth.

SciPy is imported late, so that help and mistakes stay quick.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

LEVEL = 0.05
# Wilson's interval is an approximation, which covers too little with fewer successes or failures than this.
_LEAST_FOR_WILSON = 15
_JACKKNIFE_BLOCKS = 20
_TINY = 1e-9  # stands for an error of 0, which has no logarithm

Statistic = Callable[[np.ndarray], float]


@dataclass(frozen=True)
class Estimate:
    """A figure with its 95% interval, and how much it rests on."""

    value: float
    interval: tuple[float, float]  # An end is infinite where one group cannot bound it.
    num_examples: int
    num_groups: int


@dataclass(frozen=True)
class Change(Estimate):
    """The mean difference between two sets of values for the same examples."""

    p_value: float  # two-sided, that there is no difference

    @property
    def significant(self) -> bool:
        return self.p_value < LEVEL


@dataclass(frozen=True, eq=False)
class Evidence:
    """A value for each held-out example, with its group. Without groups, the examples are independent.

    Evidence(correct, patients).share().interval
    Evidence(correct, patients).change_from(correct_before).p_value
    """

    values: np.ndarray
    groups: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.values)

    def only(self, rows: np.ndarray) -> Self:
        """The examples that a mask or a list of positions picks."""
        return type(self)(self.values[rows], None if self.groups is None else self.groups[rows])

    @property
    def num_groups(self) -> int:
        return len(self._sizes)

    @property
    def effective_count(self) -> float:
        """How many independent examples these are worth if those of one group are all alike (Kish)."""
        return len(self) / _typical(self._sizes)

    def share(self, out_of: np.ndarray | None = None) -> Estimate:
        """The mean of values from 0 to 1, such as an accuracy. With no examples it is 0, within 0 to 1.

        With `out_of`, each value is a part of that, and the share is the ratio of their sums, as an F1 is.
        """
        from scipy import stats

        hits, sizes = self._sums(self.values), self._sizes if out_of is None else self._sums(out_of)
        total = sizes.sum()
        if not total:
            return self._estimate(0.0, 0.0, 1.0)
        value = hits.sum() / total
        coins = sizes.max() == 1 and np.isin([hits, sizes], (0, 1)).all()
        if coins and min(hits.sum(), total - hits.sum()) >= _LEAST_FOR_WILSON:
            test = stats.binomtest(int(hits.sum()), int(total))
            return self._estimate(value, *test.proportion_ci(1 - LEVEL, "wilson"))
        variance = np.sum((hits - value * sizes) ** 2) / total**2
        return self._estimate(value, _lowest(value, variance, sizes), 1 - _lowest(1 - value, variance, sizes))

    def score(self, statistic: Statistic, weights: np.ndarray | None = None) -> Estimate:
        """A figure from 0 to 1 that is no mean, such as an average precision.

        `statistic` computes it from some rows of the values. `weights` say how much each example counts in
        it, where they differ: an average precision rests on the images that have the tag.
        """
        value, sizes = statistic(self.values), self._sizes if weights is None else self._sums(weights)
        if self.num_groups < 2 or not sizes.any():
            return self._estimate(value, 0.0, 1.0)
        without = self._left_out(statistic)
        # Such figures run high or low on few examples, so the interval also reaches the unbiased estimate.
        unbiased = np.clip(value - (len(without) - 1) * (without.mean() - value), 0, 1)
        variance, (low, high) = _jackknife_variance(without), sorted((value, unbiased))
        return self._estimate(value, _lowest(low, variance, sizes), 1 - _lowest(1 - high, variance, sizes))

    def skill(self, statistic: Statistic) -> Estimate:
        """A figure of the form 1 - error / error of a constant answer, such as R2. See `score`."""
        value = statistic(self.values)
        low, high = self._positive_interval(lambda rows: 1 - statistic(rows), sums=2)
        return self._estimate(value, 1 - high, 1 - low)

    def mean(self) -> Estimate:
        """The mean of values that are never negative and have no upper bound, such as errors."""
        return self._estimate(self.values.mean(), *self._positive_interval(np.mean, sums=1))

    def change_from(self, baseline: np.ndarray) -> Change:
        """Compares the values with another model's for the same examples, by a t test over the groups.

        Independent answers that are right or wrong get the p-value of McNemar's exact test.
        """
        from scipy import special, stats

        pair = np.array([self.values, baseline], float)
        changes = pair[0] - pair[1]
        value = float(changes.sum() / max(len(self), 1))
        if self.num_groups < 2:
            return Change(value, (-math.inf, math.inf), len(self), self.num_groups, 1.0)
        # One group is added that gains and one that loses, as Bonett and Price do for single examples. They
        # move as far as a typical group did, and at least as far as chance would if all its examples changed.
        sums, size = self._sums(changes), _typical(self._sizes)
        step = max(_typical(np.abs(sums)) * sums.any(), _typical(np.abs(changes)) * math.sqrt(size))
        if not changes.any():  # Nothing shows that a whole group could not change.
            step = size * (np.abs(pair).max() or 1)
        sums, sizes = np.append(sums, [step, -step]), np.append(self._sizes, [size, size])
        centre, error = sums.sum() / sizes.sum(), _standard_error(sums, sizes)
        degrees = max(self.effective_count - 1, 1)
        p_value = 2 * special.stdtr(degrees, -abs(centre) / error)
        if self.num_groups == len(self) and np.isin(pair, (0, 1)).all() and changes.any():
            p_value = stats.binomtest(np.count_nonzero(changes > 0), np.count_nonzero(changes)).pvalue
        half = _t_quantile(degrees) * error
        interval = float(min(centre, value) - half), float(max(centre, value) + half)
        return Change(value, interval, len(self), self.num_groups, float(p_value))

    def clearly_positive(self) -> bool:
        """Whether the mean is above its standard error: enough to prefer a candidate, not to proclaim it."""
        if self.num_groups < 2:
            return False
        return bool(self.values.mean() > _standard_error(self._sums(self.values), self._sizes))

    @cached_property
    def _members(self) -> np.ndarray:
        """Each example's group, numbered from 0 without gaps."""
        return np.arange(len(self)) if self.groups is None else np.unique(self.groups, return_inverse=True)[1]

    @cached_property
    def _sizes(self) -> np.ndarray:
        return np.bincount(self._members).astype(float)

    def _sums(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._members, values)

    def _left_out(self, statistic: Statistic) -> np.ndarray:
        """The statistic without each group in turn. Many groups are dealt into blocks of like size."""
        # In the source's order, which may follow the target, all blocks would be alike.
        shuffled = np.random.default_rng(0).permutation(self.num_groups)
        places = np.argsort(np.lexsort((shuffled, self._sizes)))
        blocks = places[self._members] % _JACKKNIFE_BLOCKS
        return np.array([statistic(self.values[blocks != block]) for block in np.unique(blocks)])

    def _positive_interval(self, statistic: Statistic, sums: int) -> tuple[float, float]:
        """An interval on a log scale, for a statistic that is made of that many sums of errors."""
        if self.num_groups < 2:
            return 0.0, math.inf
        count, without = self.effective_count, np.log(np.maximum(self._left_out(statistic), _TINY))
        # If a group's errors were all alike, the log of a sum of their squares would vary by 2 / count.
        # That doubt is given the weight of one group.
        variance = _jackknife_variance(without) + sums * 2 / count**2
        half = _t_quantile(min(count, len(without)) - 1) * math.sqrt(variance)
        value = max(statistic(self.values), _TINY)
        return value * math.exp(-half), value * math.exp(min(half, 100))

    def _estimate(self, value: float, low: float, high: float) -> Estimate:
        interval = float(min(low, value)), float(max(high, value))
        return Estimate(float(value), interval, len(self), self.num_groups)


def widened_for_folds(score: float, interval: tuple[float, float], least: float = 0) -> tuple[float, float]:
    """The interval of a cross-validated score of at most 1, from the one that its answers alone would give.

    Each image is answered by a model that learnt from the others, so two like images with unlike labels are
    wrong together. The variance is doubled to allow for that (see arXiv:2104.00673).
    """
    low, high = (score + math.sqrt(2) * (end - score) for end in interval)
    return max(low, least), min(high, 1.0)


def places_in_groups(groups: np.ndarray) -> np.ndarray:
    """For each example, how many of its group come before it."""
    order = np.argsort(groups, kind="stable")
    return (np.arange(len(groups)) - np.searchsorted(groups[order], groups[order]))[np.argsort(order)]


def taking_turns(groups: np.ndarray, count: int) -> np.ndarray:
    """The ascending positions of `count` examples: the first of each group, then the second, and so on."""
    return np.sort(np.argsort(places_in_groups(groups), kind="stable")[:count])


def _typical(sizes: np.ndarray) -> float:
    """The size of the group that an example drawn at random is in."""
    return float(sizes @ sizes / sizes.sum()) if sizes.any() else 1.0


def _lowest(share: float, variance: float, sizes: np.ndarray) -> float:
    """The lower end of a share's interval, from its variance between groups of these sizes.

    This is Gaffke's bound: add a typical group that fails wholly, weigh the groups at random, and take a low
    quantile of the share. A Beta law with the same mean and variance gives the quantile. For groups of one
    size that each succeed or fail whole, that is Clopper and Pearson's exact bound.
    """
    from scipy import special

    if share <= 0:
        return 0.0
    count = sizes.sum() / _typical(sizes)
    mean = share * count / (count + 1)
    spread = (variance * count**2 + count * (share - mean) ** 2 + mean**2) / (count + 1) / (count + 2)
    trials = max(mean * (1 - mean) / spread - 1, 1.0)
    return float(special.betaincinv(mean * trials, (1 - mean) * trials, LEVEL / 2))


def _standard_error(sums: np.ndarray, sizes: np.ndarray) -> float:
    """The standard error of a mean, from each group's sum and size."""
    return math.sqrt(_jackknife_variance((sums.sum() - sums) / (sizes.sum() - sizes)))


def _jackknife_variance(without: np.ndarray) -> float:
    """The variance of a statistic, from its values without each part in turn. It allows for unequal parts."""
    return float((len(without) - 1) * without.var())


def _t_quantile(degrees: float) -> float:
    from scipy import special

    return float(special.stdtrit(max(degrees, 1), 1 - LEVEL / 2))
