"""Fits each tag's calibration and threshold to held-out images. Log-odds and targets are `[N, tags]`."""

import numpy as np

from kerastrain.tasks import thresholds

LEAST_TO_CALIBRATE = 20
# Standard deviations of the priors on (log slope, shift): the part that all tags share, and each tag's own.
_SHARED, _OWN = np.array([[1.0], [2.0]]), np.array([[0.4], [0.7]])
_RIGHT_ANSWERS_ASSUMED = 2  # They keep the threshold of a tag with few examples near one half.
_MOST_LOG_ODDS = 30.0  # A threshold is stored as a probability, which must not round to 1.


def fit_calibration(log_odds: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Platt's slope and shift for each tag. A tag with few examples stays near those that suit all."""
    from scipy.optimize import minimize
    from scipy.special import expit

    known, present = ~np.isnan(targets), targets == 1
    spreads = np.hstack([_SHARED, np.repeat(_OWN, targets.shape[1], 1)])

    def line(point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        parts = point.reshape(2, -1) * spreads
        log_slopes, shifts = parts[:, :1] + parts[:, 1:]
        return np.exp(log_slopes), shifts

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        slopes, shifts = line(point)
        fitted = log_odds * slopes + shifts
        errors = known * (expit(fitted) - present)
        own = np.stack([(errors * log_odds).sum(0) * slopes, errors.sum(0)])
        gradient = np.hstack([own.sum(1, keepdims=True), own]) * spreads
        loss = (known * (np.logaddexp(0, fitted) - present * fitted)).sum()
        return loss + point @ point / 2, gradient.ravel() + point

    bounds = [(-6, 6)] * spreads.size
    return line(minimize(objective, np.zeros(spreads.size), jac=True, method="L-BFGS-B", bounds=bounds).x)


def thresholds_for_f1(log_odds: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Each tag's threshold on its probability: half the F1 that can be reached (Lipton, arXiv:1402.1892).

    That is far steadier than the cut that happens to score best. The F1 is the mean of the tag's own and that
    of all tags together, since a tag that cannot be learnt has its best F1 when every image gets it.
    """
    known, present = ~np.isnan(targets), targets == 1
    own = [_best_f1(log_odds[rows, tag], present[rows, tag]) for tag, rows in enumerate(known.T)]
    return (np.array(own) + _best_f1(log_odds[known], present[known])) / 4


def thresholds_for_target(
    log_odds: np.ndarray, targets: np.ndarray, rate: str, target: float, groups: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Thresholds that give each tag that "recall" or "precision", and whether each one is assured to."""
    fit = thresholds.for_recall if rate == "recall" else thresholds.for_precision
    found = [
        fit(scores[rows], wanted[rows], target, None if groups is None else groups[rows])
        if wanted.any()
        else thresholds.Threshold(0.0, False)
        for scores, wanted, rows in zip(log_odds.T, (targets == 1).T, ~np.isnan(targets).T, strict=True)
    ]
    cuts, assured = map(np.array, zip(*found, strict=True))
    return 1 / (1 + np.exp(-np.clip(cuts, -_MOST_LOG_ODDS, _MOST_LOG_ODDS))), assured


def _best_f1(scores: np.ndarray, present: np.ndarray) -> float:
    hits = np.append(0, np.cumsum(present[np.argsort(-scores, kind="stable")])) + _RIGHT_ANSWERS_ASSUMED
    return float(np.max(2 * hits / (np.arange(len(hits)) + present.sum() + 2 * _RIGHT_ANSWERS_ASSUMED)))
