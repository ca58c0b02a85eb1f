"""Fits a linear head to fixed features until it converges, and picks its penalty by cross-validation.

scikit-learn's linear models copy the features for every fold and hold all the logits at once. This works
through the rows in chunks, and serves every task through `Objective.head_loss`.

The penalty is first the same in every direction. With few examples a second one is tried, which is stronger
where the features vary within a class (within-class covariance normalisation).
"""

from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

from kerastrain.evidence import Evidence
from kerastrain.runtime import cores
from kerastrain.tasks import Task

# scikit-learn's C, for features whose variances add up to 1.
_STRENGTHS = tuple(3.0**power for power in range(-2, 12))
# The search stops once the mean held-out loss falls by less. With separable classes it would never rise.
_LEAST_GAIN = 5e-4
# This many held-out examples are enough to pick a strength. Further folds are fitted at that strength only.
_ENOUGH_TO_PICK = 5000
# With more feature values than this, the examples outweigh the penalty, and its shape matters little.
_MOST_VALUES_TO_WHITEN = 4_000_000
_SHRINKAGE = 3  # times the mean within-class variance, added in every direction
_VALUES_PER_CHUNK = 2_000_000
_MOST_ITERATIONS = 300
_TOLERANCE = 1e-7  # on the objective's relative fall in one iteration; float32 can tell no less


@dataclass(frozen=True)
class Head:
    weights: np.ndarray  # the kernel `[width, outputs]`, with the bias as one more row
    penalty: float  # The objective is the summed loss plus half of this times the kernel's squared norm.
    folds: np.ndarray  # the fold of each example
    fold_weights: tuple[np.ndarray, ...]  # for each fold, those fitted without it; empty with a single fold
    whitened: bool = False  # whether that norm was taken after whitening the features within the classes

    @property
    def kernel(self) -> np.ndarray:
        return self.weights[:-1]

    @property
    def bias(self) -> np.ndarray:
        return self.weights[-1]

    def out_of_fold(self, features: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields some rows at a time, with the logits of a head that never saw them."""
        for fold, weights in enumerate(self.fold_weights):
            for rows in _chunks(np.flatnonzero(self.folds == fold), max(weights.shape)):
                yield rows, features[rows] @ weights[:-1] + weights[-1]


def fit_head(
    features: np.ndarray,
    targets: np.ndarray,
    task: Task,
    folds: np.ndarray,
    groups: np.ndarray | None = None,
    *,
    bias: bool = True,
) -> Head:
    """Each of the `groups`, such as a patient's images, must lie in one of the `folds`."""
    # NumPy and SciPy each have BLAS threads that spin after a call, and take the cores from the other's.
    # So a small problem shares the cores out among its folds instead.
    small = features.size < _VALUES_PER_CHUNK
    with threadpool_limits(1 if small else None, "blas"), ThreadPoolExecutor(cores() if small else 1) as pool:
        problem = _Problem(features, targets, task, bias)
        head = _cross_validated(problem, folds, pool)
        few = features.size <= _MOST_VALUES_TO_WHITEN and len(folds) <= _ENOUGH_TO_PICK
        return _whitened_if_better(problem, head, groups, pool) if few and head.fold_weights else head


def _cross_validated(problem: "_Problem", folds: np.ndarray, pool: Executor) -> Head:
    count = int(folds.max()) + 1
    everything = np.arange(len(folds))
    if count < 2:  # There is nothing to validate on.
        penalty = problem.variance / 100
        return Head(problem.solve(everything, penalty, problem.zeros), penalty, folds, ())

    pickers = range(min(count, 1 + int(np.searchsorted(np.cumsum(np.bincount(folds)), _ENOUGH_TO_PICK))))
    best_loss, penalty, solutions = np.inf, 0.0, [problem.zeros] * len(pickers)
    for trial in (problem.variance / strength for strength in _STRENGTHS):
        # A fold starts from its own last solution. Another fold's has seen its held-out examples.
        others = (everything[folds != fold] for fold in pickers)
        tried = list(pool.map(problem.solve, others, [trial] * len(pickers), solutions))
        loss = sum(problem.loss(everything[folds == fold], tried[fold])[0] for fold in pickers)
        if loss >= best_loss - _LEAST_GAIN * np.isin(folds, pickers).sum():
            break
        best_loss, penalty, solutions = loss, trial, tried
    for fold in range(len(pickers), count):
        solutions.append(problem.solve(everything[folds != fold], penalty, problem.zeros))
    return Head(problem.solve(everything, penalty, np.mean(solutions, 0)), penalty, folds, tuple(solutions))


def _whitened_if_better(plain: "_Problem", head: Head, groups: np.ndarray | None, pool: Executor) -> Head:
    """Refits on whitened features, and returns that head if its held-out loss is clearly lower than `head`'s.

    The penalty keeps its strength, to which the whitened fit is not sensitive.
    """
    features, targets, task, folds = plain.features, plain.targets, plain.task, head.folds
    strata = task.targets.strata(targets)

    def fitted(rows: np.ndarray) -> tuple[np.ndarray, float]:
        basis = _whitening(features[rows], strata[rows])  # It reads the targets, so each fold has its own.
        problem = _Problem(features[rows] @ basis, targets[rows], task, plain.bias)
        penalty = head.penalty * problem.variance / plain.variance
        weights = problem.solve(np.arange(len(rows)), penalty, problem.zeros)
        return np.vstack([basis @ weights[:-1], weights[-1]]), penalty

    def losses(one: Head) -> np.ndarray:
        result = np.zeros(len(folds))
        for rows, logits in one.out_of_fold(features):
            result[rows] = task.objective.head_loss(logits, targets[rows])[0]
        return result

    others = (np.flatnonzero(folds != fold) for fold in range(len(head.fold_weights)))
    fold_weights = tuple(weights for weights, _ in pool.map(fitted, others))
    gains = losses(head) - losses(replace(head, fold_weights=fold_weights))
    if not Evidence(gains, groups).clearly_positive():
        return head
    return Head(*fitted(np.arange(len(folds))), folds, fold_weights, whitened=True)


def _whitening(features: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """The matrix that shrinks the directions in which examples of one class differ most."""
    residuals = features.astype(np.float64)
    for stratum in np.unique(strata):
        residuals[strata == stratum] -= residuals[strata == stratum].mean(0)
    scatter, identity = residuals.T @ residuals, np.eye(features.shape[1])
    scatter /= scatter.diagonal().mean() or 1.0
    return solve_triangular(cholesky(scatter + _SHRINKAGE * identity), identity).astype(np.float32)


class _Problem:
    def __init__(self, features: np.ndarray, targets: np.ndarray, task: Task, bias: bool) -> None:
        self.features, self.targets, self.task, self.bias = features, targets, task, bias
        count, width = features.shape
        self.zeros = np.zeros((width + 1, len(task.classes)), np.float32)
        self.mean = features.mean(0, np.float64).astype(np.float32) * bias
        centred = (features[rows] - self.mean for rows in _chunks(np.arange(count), width))
        covariance = sum(chunk.T @ chunk for chunk in centred) / count
        variances, axes = np.linalg.eigh(covariance)
        # With fewer examples than features, the best kernel has no part along the other axes.
        self.variances, self.axes = np.maximum(variances[-count:], 0), np.ascontiguousarray(axes[:, -count:])
        self.variance = float(variances.sum()) or 1.0

    def loss(self, rows: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
        """The summed loss of these rows, and its gradient."""
        total, gradient = 0.0, np.zeros_like(weights)
        for chunk in _chunks(rows, max(weights.shape)):
            features = self.features[chunk]
            logits = (features @ weights[:-1] + weights[-1]).astype(np.float64)  # or small losses round to 0
            losses, slopes = self.task.objective.head_loss(logits, self.targets[chunk])
            total += float(losses.sum(dtype=np.float64))
            gradient[:-1] += features.T @ slopes.astype(np.float32)
            gradient[-1] += slopes.sum(0)
        return total, gradient

    def solve(self, rows: np.ndarray, penalty: float, start: np.ndarray) -> np.ndarray:
        """Runs L-BFGS along the features' principal axes, scaled so that all are about equally steep."""
        # The loss's curvature is near 0.1 for each example, shared among the outputs.
        steepness = 0.1 * len(rows) / start.shape[1]
        scales = np.append((steepness * self.variances + penalty) ** -0.5, self.bias * steepness**-0.5)
        scales = scales.astype(np.float32)[:, None]

        def weights_at(point: np.ndarray) -> np.ndarray:
            step = point.reshape(len(scales), -1).astype(np.float32) * scales
            kernel = self.axes @ step[:-1]
            return start + np.vstack([kernel, step[-1] - self.mean @ kernel])

        def objective(point: np.ndarray, unit: float) -> tuple[float, np.ndarray]:
            weights = weights_at(point)
            value, gradient = self.loss(rows, weights)
            value += penalty / 2 * float(np.square(weights[:-1]).sum(dtype=np.float64))
            of_kernel = gradient[:-1] + penalty * weights[:-1] - np.outer(self.mean, gradient[-1])
            slopes = np.vstack([self.axes.T @ of_kernel, gradient[-1]]) * scales
            return value / unit, slopes.ravel().astype(float) / unit

        options = {"maxiter": _MOST_ITERATIONS, "ftol": _TOLERANCE, "maxcor": 5}
        origin = np.zeros(len(scales) * start.shape[1])
        # Below 1 SciPy's tolerances are absolute, and separable classes have losses far below it.
        unit = float(np.clip(objective(origin, 1)[0], 1e-9, 1))
        return weights_at(minimize(objective, origin, (unit,), "L-BFGS-B", jac=True, options=options).x)


def _chunks(rows: np.ndarray, width: int) -> Iterator[np.ndarray]:
    size = max(1, _VALUES_PER_CHUNK // width)
    return (rows[start : start + size] for start in range(0, len(rows), size))
