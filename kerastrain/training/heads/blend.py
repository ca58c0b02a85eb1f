"""Fits several heads to one backbone's readout, and weights them by their out-of-fold loss (stacking).

No one head suits every data set: early stages hold the textures that decide some, and mislead on others.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

from kerastrain.config.model import PATCHES, POOLED
from kerastrain.progress import progress
from kerastrain.runtime import cores
from kerastrain.tasks import Task
from kerastrain.training.heads.logistic import fit_head
from kerastrain.training.heads.patches import SHARPNESS, fit_patches
from kerastrain.training.heads.ridge import Fitted, fit_ridge

LOGISTIC = "logistic"  # the head that every network has, and the only one that always learns from all images
# The others learn from as many of the first images as these allow. Shards are shuffled.
_MOST_IMAGES, _MOST_PATCHES, _MOST_PATCH_SCORES = 8000, 800_000, 8_000_000
_MOST_PATCH_OUTPUTS = 20  # With more, a patch head's time nears the backbone's.
# Calibration and a score need no more logits than the first, which take 80 MB. The weights need far fewer.
_MOST_LOGITS_KEPT, _MOST_LOGITS_WEIGHED = 20_000_000, 300_000
# On the squared weights, against each group's loss: the logistic head's, another's, and a bias. They spread
# the weight over equal heads, and favour the first where there is little evidence.
_PENALTIES = 0.25, 1.0, 10.0
_LEAST_SHARE = 0.05
_FLOPS_PER_VALUE = {LOGISTIC: 5e4, "ridge": 6e3, "patches": 300}  # from the benchmark `head_fit`

# Takes parts' names and a count to those parts of the first so many images.
Reader = Callable[[Sequence[str], int], Mapping[str, np.ndarray]]


@dataclass(frozen=True)
class Blend:
    """The logits are `bias` and the sum of each head's own times its weight."""

    heads: dict[str, Fitted]
    weights: dict[str, float]
    shares: dict[str, float]  # the weights as they would be if all heads' logits varied alike; they sum to 1
    bias: np.ndarray
    held_out: np.ndarray  # the out-of-fold logits of the first images; none if there is but one fold


def fit_blend(
    read: Reader,
    shapes: Mapping[str, tuple[int, ...]],
    targets: np.ndarray,
    task: Task,
    folds: np.ndarray,
    groups: np.ndarray,
    *,
    bias: bool = True,
    prune: bool = True,
) -> Blend:
    """Fits a head to each part in `shapes`. With `prune`, those that add little are left out."""
    constant = task.objective.best_constant(targets)
    constant = np.maximum(constant, constant.max() - math.log(10 * len(targets)))  # for a class with no image
    counts = {part: min(_most_images(part, shape, task), len(targets)) for part, shape in shapes.items()}
    counts = {part: count for part, count in counts.items() if bias and len(np.unique(folds[:count])) > 1}
    if prune and len(task.classes) > _MOST_PATCH_OUTPUTS:
        counts = {part: count for part, count in counts.items() if part not in PATCHES}
    # The smallest sample is read first, and with all parts, so that no image needs a second pass.
    parts: dict[str, np.ndarray] = {}
    for count in sorted({*counts.values(), len(targets)}):
        found = read([POOLED, *(part for part in counts if counts[part] >= count and part != POOLED)], count)
        parts |= {part: found[part] for part in counts if counts[part] == count}

    heads = {}
    with progress("Fitting the heads", 1 + len(counts)) as advance:

        def alive() -> None:
            advance(0)

        head = fit_head(found[POOLED], targets, task, folds, bias=bias, on_step=alive)
        held_out = head.held_out(found[POOLED][: _MOST_LOGITS_KEPT // len(constant)])
        heads[LOGISTIC] = Fitted(head.kernel, head.bias, held_out)
        del found
        # BLAS's own threads spin between these small products, and take far longer on a busy machine.
        with threadpool_limits(1, "blas"), ThreadPoolExecutor(cores()) as pool:

            def given(part: str) -> tuple[np.ndarray, np.ndarray, Task, np.ndarray, np.ndarray, Callable]:
                return parts.pop(part), targets[: counts[part]], task, folds[: counts[part]], constant, alive

            ridges = {part: pool.submit(fit_ridge, *given(part)) for part in counts if part not in PATCHES}
            for part in counts:
                advance(note=part)
                if part in ridges:
                    heads[part] = ridges[part].result()
                else:
                    heads[part] = fit_patches(*given(part), SHARPNESS[part], pool)
            return _Weighing(targets, task, folds, groups, constant).best(heads, prune=prune)


def blend_flops(shapes: Mapping[str, tuple[int, ...]], images: int, task: Task) -> float:
    """Roughly the arithmetic that a backbone would do in the time that `fit_blend` takes."""
    outputs = len(task.classes)
    total = _FLOPS_PER_VALUE[LOGISTIC] * images * shapes[POOLED][0] * outputs**0.5
    for part, shape in shapes.items():
        values = min(images, _most_images(part, shape, task)) * math.prod(shape)
        if part not in PATCHES:
            total += _FLOPS_PER_VALUE["ridge"] * values
        elif outputs <= _MOST_PATCH_OUTPUTS:
            total += _FLOPS_PER_VALUE["patches"] * values * outputs
    return total


def _most_images(part: str, shape: tuple[int, ...], task: Task) -> int:
    patches = min(_MOST_PATCHES, _MOST_PATCH_SCORES // len(task.classes))
    return min(_MOST_IMAGES, patches // math.prod(shape[:2])) if part in PATCHES else _MOST_IMAGES


@dataclass(frozen=True)
class _Weighing:
    """Finds weights of at least 0, and a bias, for the heads' departures from the best constant answer."""

    targets: np.ndarray
    task: Task
    folds: np.ndarray
    groups: np.ndarray
    constant: np.ndarray

    def best(self, heads: dict[str, Fitted], *, prune: bool) -> Blend:
        while prune and len(heads) > 1:
            shares = self.shares(heads)
            if shares[least := min(list(heads)[1:], key=shares.__getitem__)] >= _LEAST_SHARE:
                break
            del heads[least]
        if len(heads) > 1:
            return self.blend(heads)
        only = heads[LOGISTIC]
        return Blend(heads, {LOGISTIC: 1.0}, {LOGISTIC: 1.0}, np.zeros_like(only.bias), only.held_out)

    def shares(self, heads: Mapping[str, Fitted]) -> dict[str, float]:
        departures, _ = self._departures(heads)
        weights = self._solve(departures, np.arange(departures.shape[1]))[0] + 1e-9
        return dict(zip(heads, (weights / weights.sum()).tolist(), strict=True))

    def blend(self, heads: dict[str, Fitted]) -> Blend:
        departures, spreads = self._departures(heads)
        rows = np.arange(departures.shape[1])
        # The held-out logits give the score to quote, so a fold's weights have not seen it either.
        held_out = np.zeros(departures.shape[1:], np.float32)
        for fold in np.unique(folds := self.folds[rows]):
            weights, bias = self._solve(departures, rows[folds != fold])
            held_out[folds == fold] = (
                self.constant + bias + np.tensordot(weights, departures[:, folds == fold], 1)
            )
        weights, bias = self._solve(departures, rows)
        weights = weights / spreads
        bias = bias + (1 - weights.sum()) * self.constant
        return Blend(
            heads, dict(zip(heads, weights.tolist(), strict=True)), self.shares(heads), bias, held_out
        )

    def _departures(self, heads: Mapping[str, Fitted]) -> tuple[np.ndarray, np.ndarray]:
        """`[heads, images, outputs]` at unit spread, for the images that all answered; and the spreads."""
        count = min(len(head.held_out) for head in heads.values())
        departures = np.stack([head.held_out[:count] - self.constant for head in heads.values()], dtype="f")
        spreads = np.sqrt(np.square(departures).mean((1, 2))) + 1e-6
        return departures / spreads[:, None, None], spreads

    def _solve(self, departures: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
        heads, _, outputs = departures.shape
        rows = rows[: _MOST_LOGITS_WEIGHED // outputs]
        departures, targets = departures[:, rows].astype(float), self.targets[rows]
        # More shots of one object add less evidence than more objects do.
        shots = len(rows) / len(np.unique(self.groups[rows]))
        penalties = math.sqrt(shots) * np.repeat(_PENALTIES, (1, heads - 1, outputs))
        scales = np.append(np.full(heads, outputs**-0.5), np.ones(outputs))  # so that all are about as steep

        def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
            values = point * scales
            logits = self.constant + values[heads:] + np.tensordot(values[:heads], departures, 1)
            losses, slopes = self.task.objective.head_loss(logits, targets)
            gradient = np.append(np.tensordot(departures, slopes, 2), slopes.sum(0)) + 2 * penalties * values
            return losses.sum() + penalties @ values**2, gradient * scales

        bounds = [(0, None)] * heads + [(None, None)] * outputs
        found = minimize(objective, 0 * scales, method="L-BFGS-B", jac=True, bounds=bounds, tol=1e-6)
        return np.split(found.x * scales, [heads])
