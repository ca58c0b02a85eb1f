"""Measures how often each kind of 95% interval holds the truth, and how often `compare` finds a false winner.

python benchmarks/coverage.py [TRIALS]

Images come in groups, whose members are alike by a given correlation. The truth is the same figure on a very
large sample. Each line gives the worst of the settings for one number of groups.
"""

import functools
import itertools
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from kerastrain.evidence import Change, Estimate, Evidence, widened_for_folds

GROUPS = (5, 10, 30, 100)
SIZES = ("single", "equal", "unequal")
CORRELATIONS = (0.0, 0.3, 0.7, 1.0)
QUALITIES = (0.5, 0.8, 0.95)
_TAG_SHARES = np.array([0.5, 0.3, 0.15])


@dataclass
class Sample:
    """Some groups of images."""

    rng: np.random.Generator
    groups: np.ndarray
    correlation: float

    @classmethod
    def draw(cls, rng: np.random.Generator, count: int, sizes: str, correlation: float) -> "Sample":
        unequal = np.ceil(rng.lognormal(1.8, 1.0, count)).astype(int)
        members = unequal if sizes == "unequal" else {"single": 1, "equal": 10}[sizes]
        return cls(rng, np.repeat(np.arange(count), members), correlation)

    def normal(self, *shape: int) -> np.ndarray:
        """Standard normal numbers for each image, which correlate within a group."""
        shared = self.rng.normal(size=(self.groups[-1] + 1, *shape))[self.groups]
        own = self.rng.normal(size=shared.shape)
        return np.sqrt(self.correlation) * shared + np.sqrt(1 - self.correlation) * own

    def tags(self, quality: float) -> tuple[np.ndarray, np.ndarray]:
        """Which tags each image has, and a score that is on the right side of 0 as often as `quality`."""
        present = self.normal(len(_TAG_SHARES)) < ndtri(_TAG_SHARES)
        return present, np.where(present, 1, -1) * ndtri(quality) + self.normal(len(_TAG_SHARES))


def accuracy(sample: Sample, quality: float) -> Estimate:
    return Evidence(sample.normal() < ndtri(quality), sample.groups).share()


def f1(sample: Sample, quality: float) -> Estimate:
    present, scores = sample.tags(quality)
    hits, out_of = 2 * (present & (scores > 0)).sum(1), present.sum(1) + (scores > 0).sum(1)
    return Evidence(hits, sample.groups).share(out_of)


def mean_average_precision(sample: Sample, quality: float) -> Estimate:
    def statistic(rows: np.ndarray) -> float:
        found = np.take_along_axis(rows[:, 0], np.argsort(-rows[:, 1], 0), 0)
        precisions = found.cumsum(0) / np.arange(1, len(rows) + 1)[:, None]
        counts = found.sum(0)
        return (
            float(np.mean((precisions * found).sum(0)[counts > 0] / counts[counts > 0])) if found.any() else 0
        )

    present, scores = sample.tags(quality)
    return Evidence(np.stack([present, scores], 1), sample.groups).score(statistic, present.sum(1))


def r2(sample: Sample, quality: float) -> Estimate:
    def statistic(rows: np.ndarray) -> float:
        return 1 - float(np.mean(rows[:, 1] ** 2) / rows[:, 0].var())

    errors = np.sqrt(1 - quality) * sample.normal()
    return Evidence(np.column_stack([sample.normal(), errors]), sample.groups).skill(statistic)


def mean_error(sample: Sample, quality: float) -> Estimate:
    return Evidence(np.abs(sample.normal()) ** (0.5 + quality / 2), sample.groups).mean()


def change_in_accuracy(sample: Sample, quality: float, lead: float = 0.3) -> Change:
    hardness = sample.normal()
    first, second = ((hardness + sample.normal()) / np.sqrt(2) < ndtri(quality) + x for x in (0, lead))
    return Evidence(second, sample.groups).change_from(first)


def change_in_error(sample: Sample, quality: float, lead: float = 0.3) -> Change:
    shared = quality * sample.normal()
    first, second = (np.abs(shared + (1 - x) * sample.normal()) for x in (0, lead))
    return Evidence(second, sample.groups).change_from(first)


Figure = Callable[[Sample, float], Estimate]
FIGURES: tuple[Figure, ...] = (
    *(accuracy, f1, mean_average_precision, r2, mean_error),
    *(change_in_accuracy, change_in_error),
)


def estimates(
    figure: Figure, count: int, sizes: str, correlation: float, quality: float, trials: int
) -> Iterator[Estimate]:
    rng = np.random.default_rng(trials)  # so that a short trial and a full one share no luck
    return (figure(Sample.draw(rng, count, sizes, correlation), quality) for _ in range(trials))


@functools.cache
def truth(figure: Figure, quality: float) -> float:
    return figure(Sample.draw(np.random.default_rng(1), 100_000, "single", 0), quality).value


def settings() -> Iterator[tuple[str, float, float]]:
    every = itertools.product(SIZES, CORRELATIONS, QUALITIES)
    return (setting for setting in every if setting[0] != "single" or setting[1] == 0)


def covered(figure: Figure, count: int, sizes: str, correlation: float, quality: float, trials: int) -> float:
    """The share of the intervals that hold the truth."""
    true, found = truth(figure, quality), estimates(figure, count, sizes, correlation, quality, trials)
    return float(np.mean([one.interval[0] <= true <= one.interval[1] for one in found]))


def undecided(change: Callable[..., Change], *setting: Any) -> float:
    """The share of the comparisons of two equally good models that name no winner."""
    found = estimates(functools.partial(change, lead=0), *setting)
    return 1 - float(np.mean([one.significant for one in found if isinstance(one, Change)]))


def cross_validated(count: int, signal: float, trials: int) -> tuple[float, float]:
    """How often the plain and the widened interval of five folds hold the final model's true accuracy.

    The model is ridge regression. Each group is one image, since shots of one object only repeat its answer.
    """
    rng, scales, held = np.random.default_rng(trials), np.arange(1, 25) ** -0.5, []
    labels, folds, shift = np.arange(count) % 2 * 2 - 1, np.arange(count) // 2 % 5, signal * np.eye(24)[2]

    def fitted(features: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return np.linalg.solve(
            features[rows].T @ features[rows] + 5 * np.eye(24), labels[rows] @ features[rows]
        )

    for _ in range(trials):
        features = rng.normal(size=(count, 24)) * scales + np.outer(labels, shift)
        weights = np.array([fitted(features, folds != fold) for fold in range(6)])  # The last has every fold.
        found = Evidence((features * weights[folds]).sum(1) * labels > 0).share()
        true = ndtr(weights[-1] @ shift / np.linalg.norm(weights[-1] * scales))
        intervals = found.interval, widened_for_folds(found.value, found.interval)
        held.append([low <= true <= high for low, high in intervals])
    return tuple(np.mean(held, 0))


def worst(measure: Callable[..., float], trials: int) -> tuple[float, tuple[str, float, float]]:
    """The lowest figure and its setting. A short trial of all settings picks three for the full one."""
    suspects = sorted(settings(), key=lambda setting: measure(*setting, trials // 12))[:3]
    return min((measure(*setting, trials), setting) for setting in suspects)


def main(trials: int) -> None:
    for count in GROUPS:
        plain, wide = np.min([cross_validated(count, signal, trials) for signal in (0, 0.3, 0.8)], 0)
        print(
            f"cross-validation, {count} groups: covers {wide:.1%}, and {plain:.1%} if not widened", flush=True
        )
    for figure, count in itertools.product(FIGURES, GROUPS):
        share, setting = worst(functools.partial(covered, figure, count), trials)
        print(f"{figure.__name__}, {count} groups: covers {share:.1%} at {setting}", flush=True)
    for change, count in itertools.product((change_in_accuracy, change_in_error), GROUPS):
        share, setting = worst(functools.partial(undecided, change, count), trials)
        print(
            f"{change.__name__}, {count} groups: a false winner in {1 - share:.1%} at {setting}", flush=True
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1500)
