"""How well each class's images rank above the others, at any threshold: ROC and precision against recall."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

_RECALLS = np.linspace(0, 1, 101)


@dataclass(frozen=True)
class Curve:
    """Both curves of one class, as the strictest threshold that reaches each recall gives them."""

    name: str | None  # None for the mean of the classes
    roc_auc: float
    average_precision: float
    recall: list[float]
    false_positive_rate: list[float]
    precision: list[float]


def log_odds(log_probabilities: np.ndarray) -> np.ndarray:
    """Each class's log-odds against the rest, which keep the order of probabilities that round to 1."""
    top = np.arange(len(log_probabilities)), log_probabilities.argmax(1)
    others = log_probabilities.astype(np.float64)
    others[top] = -np.inf
    rest = np.log1p(-np.exp(others))
    rest[top] = np.logaddexp.reduce(others, 1)
    return np.clip(log_probabilities - rest, -1e30, 1e30).astype(np.float32)


def log_odds_of(logits: np.ndarray, classes: Sequence[int]) -> np.ndarray:
    """The log-odds that each image is of one of these classes."""
    others = np.delete(logits, classes, 1).astype(np.float64)
    return np.logaddexp.reduce(logits[:, classes].astype(np.float64), 1) - np.logaddexp.reduce(others, 1)


def mean_curve(curves: Collection[Curve]) -> Curve:
    figures = zip(*(list(vars(curve).values())[1:] for curve in curves), strict=True)
    return Curve(None, *(np.mean(values, 0).round(6).tolist() for values in figures))


def curve_of(name: str, own: np.ndarray, scores: np.ndarray) -> Curve:
    """`own` marks the class's images, which must be some but not all."""
    from sklearn import metrics

    alarms, recalls, _ = metrics.roc_curve(own, scores, drop_intermediate=False)
    area = float(metrics.auc(alarms, recalls))
    hits, false = recalls[1:] * own.sum(), alarms[1:] * (~own).sum()  # The first point selects nothing.
    precisions = hits / (hits + false)
    reached = np.searchsorted(recalls[1:], _RECALLS - 1e-9)
    points = (values.round(6).tolist() for values in (_RECALLS, alarms[1:][reached], precisions[reached]))
    return Curve(name, area, float(np.diff(recalls) @ precisions), *points)
