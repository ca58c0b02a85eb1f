"""The seeded, stratified validation split."""

import numpy as np


def shuffled(count: int, seed: int, purpose: int) -> np.ndarray:
    """A permutation from the raw bit stream, which NumPy keeps the same between versions."""
    return np.argsort(np.random.PCG64([seed, purpose]).random_raw(count), kind="stable")


def quotas(labels: np.ndarray, fraction: float) -> np.ndarray:
    """Images to hold out from each class. Rounding goes to the largest remainders; a class keeps one."""
    counts = np.bincount(labels)
    shares = counts * fraction
    wanted = np.minimum(np.floor(shares + 1e-9).astype(np.int64), np.maximum(counts - 1, 0))
    order = np.argsort(wanted - shares, kind="stable")
    order = order[(wanted < np.minimum(shares, counts - 1))[order]]
    wanted[order[: max(0, max(1, round(shares.sum())) - wanted.sum())]] += 1
    return wanted


def hold_out(labels: np.ndarray, groups: np.ndarray, wanted: np.ndarray, seed: int) -> np.ndarray:
    """Marks up to `wanted[label]` images of each class. Images of one group are all marked or all not."""
    members = np.argsort(groups, kind="stable")
    bounds = np.append(np.unique(groups[members], return_index=True)[1], len(members))
    left = wanted.tolist()
    missing = sum(left)
    held = np.zeros(len(labels), bool)
    for group in shuffled(len(bounds) - 1, seed, 0):
        if not missing:
            break
        indices = members[bounds[group] : bounds[group + 1]]
        classes = labels[indices].tolist()
        if all(classes.count(label) <= left[label] for label in set(classes)):
            held[indices] = True
            missing -= len(classes)
            for label in classes:
                left[label] -= 1
    return held
