"""Fits a linear head to fixed features until it converges, and picks its penalty by cross-validation.

scikit-learn's linear models copy the features for every fold and hold all the logits at once. This works
through the rows in chunks, and serves every task through `Objective.head_loss`.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

from kerastrain.runtime import cores
from kerastrain.tasks import Task

# scikit-learn's C, for features whose variances add up to 1.
_STRENGTHS = tuple(3.0**power for power in range(-2, 12))
# The search stops once the mean held-out loss falls by less. With separable classes it would never rise.
_LEAST_GAIN = 5e-4
# This many held-out logits are enough to pick a strength. Further folds are fitted at that strength only.
_ENOUGH_TO_PICK = 10_000
_VALUES_PER_CHUNK = 2_000_000
_MOST_ITERATIONS = 300
# On the objective's relative fall in one iteration. Float32 can tell no less than the first. The second
# leaves the held-out loss the same to two digits, and is approached as the products of an iteration grow.
_TOLERANCES, _TOLERANCE_PER_PRODUCT = (1e-7, 1e-4), 1e-12


@dataclass(frozen=True)
class Head:
    weights: np.ndarray  # the kernel `[width, outputs]`, with the bias as one more row
    penalty: float  # The objective is the summed loss plus half of this times the kernel's squared norm.
    folds: np.ndarray  # the fold of each example
    fold_weights: tuple[np.ndarray, ...]  # for each fold, those fitted without it; empty with a single fold

    @property
    def kernel(self) -> np.ndarray:
        return self.weights[:-1]

    @property
    def bias(self) -> np.ndarray:
        return self.weights[-1]

    def out_of_fold(self, features: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields some rows at a time, with the logits of a head that never saw them."""
        for fold, weights in enumerate(self.fold_weights):
            for rows in _chunks(np.flatnonzero(self.folds[: len(features)] == fold), max(weights.shape)):
                yield rows, features[rows] @ weights[:-1] + weights[-1]

    def held_out(self, features: np.ndarray) -> np.ndarray:
        """The out-of-fold logits of all the examples, or of the first ones. A single fold gives none."""
        logits = np.zeros((len(features) if self.fold_weights else 0, len(self.bias)), np.float32)
        for rows, values in self.out_of_fold(features):
            logits[rows] = values
        return logits


def fit_head(
    features: np.ndarray,
    targets: np.ndarray,
    task: Task,
    folds: np.ndarray,
    *,
    bias: bool = True,
    on_step: Callable[[], None] = lambda: None,
) -> Head:
    """Each group of images, such as a patient's, must lie in one of the `folds`."""
    # NumPy and SciPy each have BLAS threads that spin after a call, and take the cores from the other's.
    # So a small problem shares the cores out among its folds instead.
    small = features.size < _VALUES_PER_CHUNK
    with threadpool_limits(1 if small else None, "blas"), ThreadPoolExecutor(cores() if small else 1) as pool:
        return _cross_validated(_Problem(features, targets, task, bias, on_step), folds, pool)


def _cross_validated(problem: "_Problem", folds: np.ndarray, pool: Executor) -> Head:
    count = int(folds.max()) + 1
    everything = np.arange(len(folds))
    if count < 2:  # There is nothing to validate on.
        penalty = problem.variance / 100
        return Head(problem.solve(everything, penalty, problem.zeros), penalty, folds, ())

    logits = np.cumsum(np.bincount(folds)) * len(problem.curvatures)
    pickers = range(min(count, 1 + int(np.searchsorted(logits, _ENOUGH_TO_PICK))))
    best_loss, penalty, solutions = np.inf, 0.0, [problem.zeros] * len(pickers)
    for trial in (problem.variance / strength for strength in _STRENGTHS):
        # A fold starts from its own last solution. Another fold's has seen its held-out examples.
        others = (everything[folds != fold] for fold in pickers)
        tried = list(pool.map(problem.solve, others, [trial] * len(pickers), solutions))
        loss = sum(problem.loss(everything[folds == fold], tried[fold])[0] for fold in pickers)
        if loss >= best_loss - _LEAST_GAIN * np.isin(folds, pickers).sum():
            break
        best_loss, penalty, solutions = loss, trial, tried
        problem.measure_curvatures(everything[folds != 0], tried[0])
    for fold in range(len(pickers), count):
        solutions.append(problem.solve(everything[folds != fold], penalty, problem.zeros))
    return Head(problem.solve(everything, penalty, np.mean(solutions, 0)), penalty, folds, tuple(solutions))


class _Problem:
    def __init__(
        self, features: np.ndarray, targets: np.ndarray, task: Task, bias: bool, on_step: Callable[[], None]
    ) -> None:
        self.features, self.targets, self.task, self.bias = features, targets, task, bias
        self.on_step = on_step
        count, width = features.shape
        self.zeros = np.zeros((width + 1, len(task.classes)), np.float32)
        self.mean = features.mean(0, np.float64).astype(np.float32) * bias
        centred = (features[rows] - self.mean for rows in _chunks(np.arange(count), width))
        covariance = sum(chunk.T @ chunk for chunk in centred) / count
        variances, axes = np.linalg.eigh(covariance)
        # With fewer examples than features, the best kernel has no part along the other axes.
        self.variances, self.axes = np.maximum(variances[-count:], 0), np.ascontiguousarray(axes[:, -count:])
        self.variance = float(variances.sum()) or 1.0
        self.measure_curvatures(np.arange(count), self.zeros)

    def measure_curvatures(self, rows: np.ndarray, weights: np.ndarray) -> None:
        """Estimates an example's curvature along each output. It is about half of the slope's size."""
        rows = next(_chunks(rows, max(weights.shape)))
        logits = self.features[rows] @ weights[:-1] + weights[-1]
        sizes = np.abs(self.task.objective.head_loss(logits, self.targets[rows])[1]).mean(0)
        self.curvatures = (sizes + sizes.mean()) / 4 + 1e-6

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
        steepness = len(rows) * self.curvatures
        of_kernel = (np.outer(self.variances, steepness) + penalty) ** -0.5
        scales = np.vstack([of_kernel, self.bias * steepness**-0.5]).astype(np.float32)

        def weights_at(point: np.ndarray) -> np.ndarray:
            step = point.reshape(len(scales), -1).astype(np.float32) * scales
            kernel = self.axes @ step[:-1]
            return start + np.vstack([kernel, step[-1] - self.mean @ kernel])

        def objective(point: np.ndarray, unit: float) -> tuple[float, np.ndarray]:
            self.on_step()
            weights = weights_at(point)
            value, gradient = self.loss(rows, weights)
            value += penalty / 2 * float(np.square(weights[:-1]).sum(dtype=np.float64))
            of_kernel = gradient[:-1] + penalty * weights[:-1] - np.outer(self.mean, gradient[-1])
            slopes = np.vstack([self.axes.T @ of_kernel, gradient[-1]]) * scales
            return value / unit, slopes.ravel().astype(float) / unit

        tolerance = np.clip(_TOLERANCE_PER_PRODUCT * len(rows) * start.size, *_TOLERANCES)
        options = {"maxiter": _MOST_ITERATIONS, "ftol": tolerance, "maxcor": 5}
        origin = np.zeros(len(scales) * start.shape[1])
        # Below 1 SciPy's tolerances are absolute, and separable classes have losses far below it.
        unit = float(np.clip(objective(origin, 1)[0], 1e-9, 1))
        return weights_at(minimize(objective, origin, (unit,), "L-BFGS-B", jac=True, options=options).x)


def _chunks(rows: np.ndarray, width: int) -> Iterator[np.ndarray]:
    size = max(1, _VALUES_PER_CHUNK // width)
    return (rows[start : start + size] for start in range(0, len(rows), size))
