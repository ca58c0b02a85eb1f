"""Judgements that several tasks share: whether a model may overrule a label, and whether a target was met."""

import numpy as np

from kerastrain.report import Finding
from kerastrain.tasks.results import Rate

_LEAST_GROUPS = 5
_RARE_SHARE, _LEAST_RECALL = 0.5, 0.75


def may_overrule(right: np.ndarray, groups: np.ndarray, rivals: np.ndarray | int) -> np.ndarray:
    """Whether held-out answers know one class well enough to call its labels wrong.

    `right` and `groups` are of the class's images, and `rivals` counts the images of the class that is
    answered instead. A group is held out whole, so a class of few groups is hardly seen by its own judge.
    And a model that misses much of a rare class is more likely weak than right.
    """
    rare = len(right) < _RARE_SHARE * np.asarray(rivals)
    recognised = right.sum() >= _LEAST_RECALL * len(right)
    return (len(np.unique(groups)) >= _LEAST_GROUPS) & (recognised | ~rare)


def verdict(counted: str, rate: Rate, name: str, target: float) -> Finding:
    """Ends the sentence `counted` with what the interval of the rate called `name` says of its target."""
    (low, high), goal = rate.interval, f"{100 * target:g}%"
    if low >= target:
        return Finding(f"{counted}; that confirms a {name} of {goal}.")
    if high < target:
        return Finding(f"{counted}; that misses a {name} of {goal}.", True)
    return Finding(f"{counted}; too few to confirm {goal}{'' if name == 'recall' else f' {name}'}.", True)
