"""A head for what shows in a few pixels. It scores each patch, and pools the scores by log-sum-exp.

Only the images have labels. The patches that speak for one get most of the gradient, so the scores come to
mark them (multiple-instance learning).
"""

import functools
import math
from collections.abc import Callable
from concurrent.futures import Executor

import numpy as np
from scipy.optimize import minimize

from kerastrain.models.packing import unpack
from kerastrain.tasks import Task
from kerastrain.training.heads.ridge import Fitted

_AXES, _PATCHES_FOR_AXES = 128, 25_000
_SHRINKAGE = 1.0  # times the mean variance, added in every direction before whitening
_PENALTY, _ITERATIONS = 4.0, 20  # The penalty is on the squared weights, against the summed loss.
# The higher, the less it takes for one patch to outweigh the rest. The blend gets a head of each kind.
SHARPNESS = {"middle_patches": 1, "last_patches": 2}
_PATCHES_PER_CHUNK = 4096


def fit_patches(
    packed: np.ndarray,
    targets: np.ndarray,
    task: Task,
    folds: np.ndarray,
    constant: np.ndarray,
    on_step: Callable[[], None],
    sharpness: float,
    pool: Executor,
) -> Fitted:
    """The head's logits are `bias + logsumexp(sharpness * patches @ kernel) / sharpness`.

    The fits without each fold and the one to all images run side by side, as one wide product.
    """
    count, patches = len(packed), math.prod(packed["codes"].shape[1:3])
    mean, basis = _whitening(unpack(packed[: max(1, _PATCHES_FOR_AXES // patches)]))
    size = max(1, _PATCHES_PER_CHUNK // patches)
    chunks = [slice(first, first + size) for first in range(0, count, size)]
    whitened = list(
        pool.map(lambda rows: (unpack(packed[rows]).reshape(-1, len(mean)) - mean) @ basis, chunks)
    )

    penalty = _PENALTY / count
    learns = np.arange(folds.max() + 2)[:, None] != folds  # The last fit leaves nothing out.
    shares = learns / learns.sum(1, keepdims=True)
    shape = len(learns), len(task.classes), basis.shape[1] + 1  # with the bias last

    def forward(weights: np.ndarray, chunk: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the logits `[fits, images, outputs]`, and each patch's share in them."""
        scores = (sharpness * weights[..., :-1].reshape(-1, chunk.shape[1]) @ chunk.T).reshape(
            *shape[:2], -1, patches
        )
        peaks = scores.max(-1, keepdims=True)
        scores -= peaks
        np.exp(np.maximum(scores, -30, out=scores), out=scores)  # Far smaller numbers would be slow.
        totals = scores.sum(-1, keepdims=True)
        scores /= totals
        logits = (peaks + np.log(totals / patches))[..., 0] / sharpness + weights[..., -1:]
        return logits.transpose(0, 2, 1) + constant, scores

    def loss(weights: np.ndarray, rows: slice, chunk: np.ndarray) -> tuple[float, np.ndarray]:
        """The chunk's share of the loss, and its gradient."""
        logits, attention = forward(weights, chunk)
        repeated = np.concatenate([targets[rows]] * len(learns))
        losses, slopes = task.objective.head_loss(logits.reshape(-1, shape[1]), repeated)
        slopes = (slopes.reshape(logits.shape) * shares[:, rows, None]).transpose(0, 2, 1)
        attention *= slopes[..., None].astype(np.float32)
        of_kernel = (attention.reshape(-1, len(chunk)) @ chunk).reshape(*shape[:2], -1)
        return losses @ shares[:, rows].ravel(), np.dstack([of_kernel, slopes.sum(-1)])

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        weights = point.reshape(shape).astype(np.float32)
        value, gradient = penalty * np.square(weights[..., :-1]).sum(dtype=float), 2 * penalty * weights
        gradient[..., -1] = 0
        for own_value, own_gradient in pool.map(functools.partial(loss, weights), chunks, whitened):
            value += own_value
            gradient += own_gradient
        return value, gradient.ravel().astype(float)

    start, options = np.zeros(math.prod(shape)), {"maxiter": _ITERATIONS}
    found = minimize(
        objective, start, method="L-BFGS-B", jac=True, callback=lambda _: on_step(), options=options
    )
    weights = found.x.reshape(shape).astype(np.float32)
    logits = np.concatenate([forward(weights, chunk)[0] for chunk in whitened], 1)
    kernel = basis @ weights[-1, :, :-1].T
    bias = weights[-1, :, -1] + constant - mean @ kernel - math.log(patches) / sharpness
    return Fitted(kernel, bias, logits[folds, np.arange(count)])


def _whitening(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The patches' mean, and the matrix to their largest principal axes at about unit variance."""
    patches = sample.reshape(-1, sample.shape[-1])
    centred = patches - (mean := patches.mean(0))
    variances, axes = (part[..., -_AXES:] for part in np.linalg.eigh(centred.T @ centred / len(centred)))
    return mean, axes / np.sqrt(np.abs(variances) + _SHRINKAGE * np.abs(variances).mean() + 1e-8)
