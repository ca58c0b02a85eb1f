"""A linear head in closed form: ridge regression on the features' principal axes."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from scipy.linalg import cho_factor, cho_solve, eigh

from kerastrain.tasks import Task

_PENALTIES = 4.0 ** np.arange(-3, 4)  # for features whose variances add up to 1
_MOST_AXES, _ROWS_FOR_AXES = 1024, 1200


@dataclass(frozen=True)
class Fitted:
    """A head's weights, and each example's logits from weights that were fitted without its fold."""

    kernel: np.ndarray
    bias: np.ndarray
    held_out: np.ndarray
    centre: np.ndarray = field(default_factory=lambda: np.zeros(0))  # the features' mean, for a ridge head


def fit_ridge(
    features: np.ndarray,
    targets: np.ndarray,
    task: Task,
    folds: np.ndarray,
    constant: np.ndarray,
    on_step: Callable[[], None],
) -> Fitted:
    """Fits what the `constant` logits get wrong, by least squares, with the best penalty out of fold.

    For classes that is one-hot targets less their shares. The logits are modest until a blend scales them.
    """
    wanted = -task.objective.head_loss(np.tile(constant, (len(targets), 1)), targets)[1].astype(np.float32)
    mean, axes = _axes(features[:_ROWS_FOR_AXES])
    values = np.column_stack([features @ axes - mean @ axes, np.ones(len(features), np.float32)])
    held = [folds == fold for fold in np.unique(folds)]
    grams = [(values[rows].T @ values[rows]).astype(float) for rows in held]
    moments = [(values[rows].T @ wanted[rows]).astype(float) for rows in held]
    gram, moment = np.sum(grams, 0), np.sum(moments, 0)

    def solve(gram: np.ndarray, moment: np.ndarray, penalty: float) -> np.ndarray:
        # Rounding grows with the number of rows, and must not outweigh the penalty. The bias is nearly free.
        diagonal = np.append(np.full(axes.shape[1], penalty + 1e-6 * len(values)), 1e-3)
        return cho_solve(cho_factor(gram + np.diag(diagonal)), moment).astype(np.float32)

    least, best = np.inf, (0.0, wanted)
    for penalty in _PENALTIES[::-1]:
        on_step()
        answers = np.zeros_like(wanted)
        for rows, own_gram, own_moment in zip(held, grams, moments, strict=True):
            answers[rows] = values[rows] @ solve(gram - own_gram, moment - own_moment, penalty)
        if (error := np.square(answers - wanted).sum(dtype=float)) >= least:
            break
        least, best = error, (penalty, answers)
    weights = solve(gram, moment, best[0])
    kernel = axes @ weights[:-1]
    return Fitted(kernel, constant + weights[-1] - mean @ kernel, constant + best[1], mean)


def _axes(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean, and a matrix to the principal axes of the standardised features. Neither reads targets."""
    mean, variances = sample.mean(0), sample.var(0)
    # A value that hardly varies here may do so in new images, so its scale is bounded.
    scales = (len(mean) * (variances + 0.01 * variances.mean() + 1e-10)) ** -0.5
    if len(mean) <= min(len(sample), _MOST_AXES):
        return mean, np.diag(scales)
    centred = (sample - mean) * scales
    squares, vectors = eigh(centred @ centred.T, driver="evd")
    kept = np.flatnonzero(squares > 1e-5 * squares[-1] + 1e-9)[-_MOST_AXES:]
    return mean, scales[:, None] * (centred.T @ (vectors[:, kept] / np.sqrt(squares[kept])))
