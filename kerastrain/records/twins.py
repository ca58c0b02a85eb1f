"""Finds twins: shots of one object, whose fine detail agrees whatever their exposure."""

from collections.abc import Iterator

import numpy as np
from PIL import Image

SIDE = 32
SIGNATURE_BYTES = 1 + SIDE * SIDE  # the picture's short side, up to 255, and then its pixels
_MIN_SIDE = 48  # Smaller pictures, such as digits, have too little detail to tell a twin from a look-alike.
_CELL = 2048
_TWINS, _COPIES = 0.97, 0.97


def signature(image: Image.Image, width: int, height: int) -> bytes:
    """What is kept of a picture. `image` may be a JPEG decoded at a fraction of `width` x `height`."""
    small = image.convert("L").resize((SIDE, SIDE), Image.Resampling.BILINEAR)
    return bytes([min(width, height, 255)]) + small.tobytes()


def link(signatures: np.ndarray) -> np.ndarray:
    """The partition (see `groups`) that joins twins. `signatures` is uint8 `[N, SIGNATURE_BYTES]`."""
    from scipy import sparse

    rows = np.flatnonzero(signatures[:, 0] >= _MIN_SIDE)
    pairs = np.concatenate([np.zeros((0, 2), int), *_pairs(signatures, rows, signatures, rows, _TWINS)])
    graph = sparse.coo_matrix((np.ones(len(pairs), bool), tuple(pairs.T)), (len(signatures),) * 2)
    _, first, inverse = np.unique(sparse.csgraph.connected_components(graph)[1], True, True)
    return first[inverse]


def have_twins(signatures: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each of `signatures`, whether `others` holds a twin or a resized copy of it."""
    found = np.zeros(len(signatures), bool)
    for pairs in _pairs(signatures, np.arange(len(signatures)), others, np.arange(len(others)), _COPIES):
        found[pairs[:, 0]] = True
    return found


def _pairs(
    ones: np.ndarray, rows: np.ndarray, others: np.ndarray, columns: np.ndarray, least: float
) -> Iterator[np.ndarray]:
    for start in range(0, len(columns), _CELL):
        known = _details(others[columns[start : start + _CELL]])
        for first in range(0, len(rows), _CELL):
            one, other = np.nonzero(_details(ones[rows[first : first + _CELL]]) @ known.T >= least)
            yield np.stack([rows[first + one], columns[start + other]], 1)


def _details(signatures: np.ndarray) -> np.ndarray:
    pixels = np.log(signatures[:, 1:].reshape(-1, SIDE, SIDE) + np.float32(8))
    detail = np.diff(np.diff(pixels, axis=1), axis=2).reshape(len(pixels), -1)
    return detail / (np.linalg.norm(detail, axis=1, keepdims=True) + 1e-6)
