"""Finds twins: shots of one object at another exposure or a small shift, and neighbouring frames of a film.

Each picture leaves a small grey signature. The strengths of its frequencies, which no shift changes, propose
pairs. A pair are twins if their fine detail, once aligned, agrees far better than either agrees with other
pictures that resemble it. Different parts under a fixed camera all agree well, so they stay apart.
"""

import functools
import io
from collections.abc import Iterator

import numpy as np
from PIL import Image

from kerastrain.parallel import spread
from kerastrain.records import duplicates, groups

SIDE = 32
# A signature holds the picture's mean level, its thumbnail in `duplicates` and its pixels, all in grey.
_THUMBNAIL, _PIXELS = slice(1, 1 + duplicates.SIDE**2), slice(1 + duplicates.SIDE**2, None)
SIGNATURE_BYTES = _THUMBNAIL.stop + SIDE * SIDE
# Smaller pictures, such as digits, have too little detail to tell a twin from a look-alike. Their level is 0.
_LEAST_SIDE = 48
# Of the pictures most like one, the first few may be its twins, and the last few stand for other objects.
_NEAREST, _CANDIDATES, _STRANGERS = 32, 8, 4
# How much better twins agree than strangers, in Fisher's z. This is about half the disagreement.
_MARGIN = 0.35
# Shots at one exposure have less reason to differ, so their margin grows with the strangers' agreement.
_SAME_EXPOSURE, _GROWTH = 1.16, 0.5
_COPY = 0.91  # A resized copy agrees this well, and different parts under a fixed camera seldom do.
_PROMISING = 0.3  # No closer alignment makes twins of a pair that agrees less.
# Each picture is compared within a few cells of this many similar ones, which keeps the time linear.
_CELL, _CELLS_EACH, _BLOCK = 2048, 3, 128
# A group with more than this share of the pictures is a film, and is cut into this many pieces or more.
_FILM_SHARE, _FILM_PIECES = 1 / 4, 8

_PLACES = np.linspace(-1, 1, SIDE, dtype=np.float32)
_BLUR = np.exp(-0.5 * (np.subtract.outer(_PLACES, _PLACES) * (SIDE - 1) / 2 / 1.5) ** 2)  # by 1.5 pixels
_BLUR /= _BLUR.sum(1, keepdims=True)
_FADE = np.minimum(1, 4 * (1 - np.abs(_PLACES)) + 0.125)  # A shift changes the edges most.
_DOWN, _ACROSS = np.fft.fftfreq(SIDE).astype(np.float32), np.fft.rfftfreq(SIDE).astype(np.float32)
_FREQUENCIES = np.hypot(_DOWN[:, None], _ACROSS)
_KEPT, _STEADY = _FREQUENCIES < 0.45, _FREQUENCIES < 0.33  # Higher ones suffer from aliasing and from scale.
_MIRRORED = np.where(_ACROSS > 0, np.float32(2), np.float32(1))  # A real FFT leaves out half of the columns.
_SHIFTS = np.linspace(-4, 4, 17, dtype=np.float32)[:, None]  # in pixels: up to an eighth of each side
_SHIFTED_DOWN, _SHIFTED_ACROSS = (np.exp(2j * np.pi * _SHIFTS * axis) for axis in (_DOWN, _ACROSS))


def signature(image: Image.Image, width: int, height: int, thumbnail: bytes | None = None) -> bytes:
    """What is kept of a picture. Give the result of `duplicates.thumbnail` too, if it is at hand."""
    colours = thumbnail or duplicates.thumbnail(image, width, height)
    grey = Image.frombytes("RGB", (duplicates.SIDE,) * 2, colours).convert("L").tobytes()
    if min(width, height) < _LEAST_SIDE:
        return bytes(1) + grey + bytes(SIDE * SIDE)
    reduced = image.reduce((max(1, image.width // (3 * SIDE)), max(1, image.height // (3 * SIDE))))
    levels = np.asarray(reduced.convert("F").resize((SIDE, SIDE), Image.Resampling.BICUBIC)).clip(1, 255)
    brightened = levels * (255 / levels.max())  # Rounding would erase the detail of a dark shot.
    return bytes([int(levels.mean())]) + grey + brightened.astype(np.uint8).tobytes()


def link(signatures: np.ndarray) -> np.ndarray:
    """The partition (see `groups`) that joins twins. `signatures` is uint8 `[N, SIGNATURE_BYTES]`."""
    rows = np.flatnonzero(signatures[:, 0])
    if len(rows) < 2:
        return np.arange(len(signatures))
    found = spread(_twins_among, _cells(signatures, rows), read=lambda cell: signatures[cell], threads=1)
    each = [(cell[pairs].astype(np.int32), agreement) for cell, (pairs, agreement) in found]
    pairs, agreement = map(np.concatenate, zip(*each, strict=True))
    return _joined(pairs[np.argsort(-agreement, kind="stable")], len(signatures))


def may_be_copies(signatures: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Marks the pairs whose fine detail agrees as that of copies does, or that are too small to have any."""
    marked = (signatures[pairs, 0] == 0).any(1)
    for block in filter(len, _blocks(np.flatnonzero(~marked))):
        spectra = _spectra(signatures[pairs[block].ravel()])
        marked[block] = _agreement(spectra, np.arange(len(spectra)).reshape(-1, 2)) > _COPY
    return marked


def have_twins(signatures: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each of `signatures`, whether `others` holds a twin or a resized copy of it."""
    both = np.concatenate([signatures, others])
    copies = duplicates.near_groups(np.arange(len(both)), io.BytesIO(both[:, _THUMBNAIL].repeat(3).tobytes()))
    # A crowd of look-alikes is a fixed camera's work.
    copies = np.where(np.bincount(copies)[copies] <= _CANDIDATES, copies, np.arange(len(both)))
    own, theirs = np.split(groups.join(copies, link(both)), [len(signatures)])
    return np.isin(own, theirs)


def same_exposure(levels: np.ndarray) -> np.ndarray:
    """For each pair of pictures' mean levels, whether the two are about as bright."""
    return levels.max(1) <= _SAME_EXPOSURE * levels.min(1)


def _cells(signatures: np.ndarray, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Yields sets of a few thousand of the `rows` at most, such that twins are likely to share one."""
    if len(rows) <= _CELL * _CELLS_EACH:
        yield rows
        return
    # Centres are chosen by content, so that the pictures' order does not matter.
    keys = np.concatenate([signatures[block] @ np.arange(SIGNATURE_BYTES) for block in _blocks(rows)])
    sample = rows[np.argsort(keys * 2654435761 % 2**32, kind="stable")]
    whitening = _whitening(np.abs(_spectra(signatures[sample[:_CELL]])[:, _STEADY]))
    centres = _looks(signatures[sample[: 2 * _CELLS_EACH * len(rows) // _CELL]], *whitening)
    rank = functools.partial(_nearest_centres, whitening=whitening, centres=centres)
    ranked = spread(rank, _blocks(rows, 4 * _BLOCK), read=lambda block: signatures[block], threads=1)
    nearest = np.concatenate([ranks for _, ranks in ranked])
    by_centre = np.argsort(nearest.ravel(), kind="stable") // _CELLS_EACH
    for members in np.split(by_centre, np.cumsum(np.bincount(nearest.ravel()))):
        members = members[np.lexsort((keys[members], *nearest[members].T[::-1]))]
        yield from (part for part in _blocks(rows[members], _CELL) if len(part) > _NEAREST)


def _looks(signatures: np.ndarray, mean: np.ndarray, whitening: np.ndarray) -> np.ndarray:
    return _unit((np.abs(_spectra(signatures)[:, _STEADY]) - mean) @ whitening)


def _nearest_centres(
    signatures: np.ndarray, whitening: tuple[np.ndarray, np.ndarray], centres: np.ndarray
) -> np.ndarray:
    """The numbers of the few `centres` most like each picture, the nearest first."""
    likeness = _looks(signatures, *whitening) @ centres.T
    nearest = np.empty((len(signatures), _CELLS_EACH), np.int32)
    for rank in range(_CELLS_EACH):  # The centres grow with the pictures, so sorting them all would be slow.
        nearest[:, rank] = likeness.argmax(1)
        likeness[np.arange(len(nearest)), nearest[:, rank]] = -np.inf
    return nearest


def _twins_among(signatures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pairs of twins among these pictures, and how well each pair agrees."""
    spectra = _spectra(signatures)
    strengths = np.abs(spectra[:, _STEADY])
    mean, whitening = _whitening(strengths)
    candidates = _nearest(_unit((strengths - mean) @ whitening), np.arange(len(spectra)), _CANDIDATES)
    pairs = np.unique(np.sort(candidates.reshape(-1, 2), 1), axis=0)
    agreement = _agreement(spectra, pairs)
    pairs, agreement = pairs[agreement > _PROMISING], agreement[agreement > _PROMISING]
    if not len(pairs):
        return pairs, agreement

    involved = np.unique(pairs)
    # Whitening would hide which object is which, where a few fill the set.
    nearest = _nearest(_unit(strengths - mean), involved, _NEAREST)
    strangers = nearest[:, nearest.shape[1] // 2 :][:, -_STRANGERS:]
    usual = np.zeros(len(spectra), np.float32)
    usual[involved] = _agreement(spectra, strangers.reshape(-1, 2)).reshape(len(involved), -1).max(1)
    bar = usual[pairs].max(1)
    margin = _MARGIN + _GROWTH * bar * same_exposure(signatures[pairs, 0])
    twins = np.arctanh(agreement) > np.arctanh(bar) + margin
    return pairs[twins], agreement[twins]


def _nearest(looks: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
    """Pairs `[rows, count, 2]` of each of `rows` with the others that are most like it, the nearest first."""
    count, found = min(count, len(looks) - 1), []
    for block in _blocks(rows):
        distances = -looks[block] @ looks.T
        distances[np.arange(len(block)), block] = np.inf
        best = np.argpartition(distances, count - 1)[:, :count]
        found.append(np.take_along_axis(best, np.take_along_axis(distances, best, 1).argsort(), 1))
    return np.stack(np.broadcast_arrays(rows[:, None], np.concatenate(found)), -1)


def _spectra(signatures: np.ndarray) -> np.ndarray:
    """The Fourier transform of each picture's fine detail, at unit length, whatever its lighting was."""
    spectra = np.zeros((len(signatures), *_FREQUENCIES.shape), np.complex64)
    for block in _blocks(np.arange(len(signatures))):
        light = np.log(signatures[block, _PIXELS].reshape(-1, SIDE, SIDE) + np.float32(16))
        detail = light - _BLUR @ light @ _BLUR.T
        # Every place and every frequency gets a like say, so that no single edge, spot or stripe decides.
        contrast = _BLUR @ detail**2 @ _BLUR.T
        detail /= np.sqrt(contrast + 0.02 * contrast.mean((1, 2), keepdims=True) + 1e-6)
        # Without a norm, NumPy takes a path that is eight times slower.
        spectrum = np.fft.rfft2(detail * _FADE * _FADE[:, None], norm="ortho")
        spectrum *= _KEPT / np.sqrt(np.abs(spectrum) + 1e-4)
        length = np.sqrt((np.abs(spectrum) ** 2 * _MIRRORED).sum((1, 2), keepdims=True))
        spectra[block] = spectrum * (1 / (length + 0.2))  # A blank picture matches nothing.
    return spectra


def _agreement(spectra: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """The correlation of each pair's detail, at the shift, and the slight stretch or turn, that fits best."""
    found = []
    for block in _blocks(pairs):
        one, other = spectra[block[:, 0]], spectra[block[:, 1]]
        across = (one * other.conj()).reshape(-1, len(_ACROSS)) @ (_SHIFTED_ACROSS * _MIRRORED).T
        scores = (_SHIFTED_DOWN @ across.reshape(-1, SIDE, len(_SHIFTS))).real.reshape(-1, len(_SHIFTS) ** 2)
        best = scores.max(1)
        close = best > _PROMISING
        down, right = np.divmod(scores[close].argmax(1), len(_SHIFTS))
        moved = one[close] * _SHIFTED_DOWN[down, :, None] * _SHIFTED_ACROSS[right, None]
        best[close] += _gain_from_warping(moved, other[close])
        found.append(best)
    return np.clip(np.concatenate(found), 0, 0.999)


def _gain_from_warping(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The correlation that a small affine warp would add, by one step of Lucas and Kanade's method."""
    middle = (one + other) * 0.5j
    planes = np.stack([one - other, middle * _DOWN[:, None], middle * _ACROSS], 1)
    planes = np.fft.irfft2(planes, norm="ortho")
    slopes = planes[:, 1:]
    terms = np.concatenate([planes, slopes * _PLACES, slopes * _PLACES[:, None]], 1).reshape(-1, 7, SIDE**2)
    products = np.einsum("nip,njp->nij", terms, terms, optimize=True)
    pull = products[:, 1:, :1]
    return (np.linalg.solve(products[:, 1:, 1:] + 1e-6 * np.eye(6), pull) * pull).sum((1, 2)) / 2


def _whitening(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A mean and a matrix that play down the ways in which all the rows vary."""
    mean = values.mean(0)
    variances, axes = np.linalg.eigh((values - mean).T @ (values - mean))
    return mean, axes / np.sqrt(np.abs(variances) + variances.mean() + 1e-9)


def _joined(pairs: np.ndarray, count: int) -> np.ndarray:
    """The partition that joins `pairs`, which come surest first. A film is cut at its least sure links."""
    if not len(pairs):  # Most sets end here, and are spared the import of SciPy.
        return np.arange(count)
    partition = groups.connected(pairs, count)
    sizes = np.bincount(partition, minlength=count)
    in_film = sizes[partition[pairs[:, 0]]] > max(_FILM_SHARE * count, _NEAREST)
    if not in_film.any():
        return partition
    from scipy.cluster.hierarchy import DisjointSet

    pieces = DisjointSet(np.unique(pairs[in_film]).tolist())
    for index in np.flatnonzero(in_film):
        one, other = pairs[index].tolist()
        if pieces.subset_size(one) + pieces.subset_size(other) <= sizes[partition[one]] / _FILM_PIECES:
            pieces.merge(one, other)
        else:
            pairs[index] = one
    return groups.connected(pairs, count)


def _blocks(rows: np.ndarray, size: int = _BLOCK) -> list[np.ndarray]:
    """Cuts `rows` into like parts of at most `size`."""
    return np.array_split(rows, -(-len(rows) // size) or 1)


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-9)
