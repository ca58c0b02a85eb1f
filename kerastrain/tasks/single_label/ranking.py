"""How well each class's images rank above the others, at any threshold: ROC and precision against recall."""

from collections.abc import Sequence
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


def class_curves(odds: np.ndarray, labels: np.ndarray, classes: Sequence[str]) -> dict[int, Curve]:
    """Each class against the rest, by its number. A class with all of the images, or none, has no curve."""
    present = np.unique(labels).tolist()
    if len(present) < 2 or not odds.size:
        return {}
    return {label: _curve(classes[label], labels == label, odds[:, label]) for label in present}


def shown(curves: dict[int, Curve], labels: np.ndarray, positive: int | None) -> tuple[Curve, ...]:
    """The curves to draw: the positive class's, else the rarer of two, else the mean and the weakest."""
    if positive is not None and positive in curves:
        return (curves[positive],)
    if len(curves) <= 2:
        return tuple(curves[label] for label in sorted(curves, key=np.bincount(labels).__getitem__)[:1])
    figures = zip(*(list(vars(curve).values())[1:] for curve in curves.values()), strict=True)
    mean = Curve(None, *(np.mean(values, 0).round(6).tolist() for values in figures))
    return mean, min(curves.values(), key=lambda curve: curve.average_precision)


def _curve(name: str, own: np.ndarray, scores: np.ndarray) -> Curve:
    from sklearn import metrics

    alarms, recalls, _ = metrics.roc_curve(own, scores, drop_intermediate=False)
    area = float(metrics.auc(alarms, recalls))
    hits, false = recalls[1:] * own.sum(), alarms[1:] * (~own).sum()  # The first point selects nothing.
    precisions = hits / (hits + false)
    reached = np.searchsorted(recalls[1:], _RECALLS - 1e-9)
    points = (values.round(6).tolist() for values in (_RECALLS, alarms[1:][reached], precisions[reached]))
    return Curve(name, area, float(np.diff(recalls) @ precisions), *points)
