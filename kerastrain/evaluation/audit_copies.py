"""Finds the copies of one photo, also cropped, mirrored or turned, which conversion cannot afford to seek.

The middle of one is sought in the other, coarsely at every scale and then exactly. Fine detail decides,
since any two X-rays or sunsets agree in outline.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image, ImageStat
from scipy import ndimage, optimize

from kerastrain.parallel import ordered_map
from kerastrain.progress import progress
from kerastrain.records import groups, twins
from kerastrain.records.dataset import DataSet, Record
from kerastrain.records.encoding import PREVIEW_SIDE, record_image
from kerastrain.runtime import cores

SIDE = 128  # Pictures need no longer a short side than this.
_COARSE, _FINE = 16, 40
_MIDDLE = 0.8  # the side of the square that is sought, over its picture's short side
# The short side of the other picture, in coarse pixels. The largest finds a crop to 40% of each side.
_SCALES = np.unique(np.geomspace(_COARSE, 50, 18).round()).astype(int)
_WORTH_A_CLOSER_LOOK, _SAME = 0.75, 0.8
_TURNS = (None, *Image.Transpose)


def link(data: DataSet, pairs: np.ndarray) -> np.ndarray:
    """The partition that joins those of `pairs` whose pixels show one photo."""
    splits = list(data.manifest.splits)
    digests = data.catalog(*splits).digests
    pairs = pairs[digests[pairs[:, 0]] != digests[pairs[:, 1]]]
    pairs = pairs[~_are_known_shots(data, pairs)]
    records, same = data.read_records(splits, pairs.ravel().tolist()), []

    def compare(pair: tuple[Record, Record]) -> bool:
        return same_photo(*(record_image(record, SIDE) for record in pair))

    with progress("Comparing look-alikes", len(pairs)) as advance:
        jobs = zip(records, records, strict=True)
        for verdict in ordered_map(compare, jobs, threads=cores(), ahead=2 * cores()):
            same.append(verdict)
            advance()
    return groups.connected(pairs[np.array(same, bool)], len(digests))


def originals(data: DataSet, copies: np.ndarray, distrust: np.ndarray) -> np.ndarray:
    """For each image, the one of its `copies` that should stay, which may be itself.

    That is the one whose label has the least `distrust`, then the one that is scored, and then the largest.
    """
    rows, areas = np.flatnonzero(np.bincount(copies)[copies] > 1), np.zeros(len(copies), np.int64)
    areas[rows] = [one.height * one.width for one in data.read_records(list(data.manifest.splits), rows)]
    ranks = np.lexsort((-areas, -data.sides(), distrust)).argsort()
    found = groups.leaders(copies, ranks, np.ones(len(copies), bool))
    rows = rows[found[rows] != rows]
    known = rows[_are_known_shots(data, np.stack([rows, found[rows]], 1))]
    found[known] = known
    return found


def _are_known_shots(data: DataSet, pairs: np.ndarray) -> np.ndarray:
    """Marks the pairs that are meant to look alike, and do no harm: one group, one split and one label.

    Either the source named their group, or they are shots of one object at different exposures.
    """
    splits = list(data.manifest.splits)
    catalog, (one, other) = data.catalog(*splits), pairs.T
    labels = np.unique(np.nan_to_num(catalog.labels, nan=np.inf), axis=0, return_inverse=True)[1].ravel()
    known = np.all([x[one] == x[other] for x in (catalog.groups, data.sides(), labels)], axis=0)
    unnamed = known & ~catalog.named[one]
    records = data.read_records(splits, pairs[unnamed].ravel().tolist())
    levels = [ImageStat.Stat(record_image(record, PREVIEW_SIDE).convert("L")).mean[0] for record in records]
    known[unnamed] = ~twins.same_exposure(np.reshape(levels, (-1, 2)))
    return known


def same_photo(one: Image.Image, other: Image.Image) -> bool:
    one, other = _grey(one), _grey(other)
    return any(_agreement(part, whole) >= _SAME for part, whole in ((one, other), (other, one)))


def _agreement(part: Image.Image, whole: Image.Image) -> float:
    """The correlation of the detail in the middle of `part` with that of its best place in `whole`."""
    (width, height), reach = part.size, _MIDDLE * min(part.size) / 2
    box = (width / 2 - reach, height / 2 - reach, width / 2 + reach, height / 2 + reach)
    middle = part.resize((_FINE, _FINE), Image.Resampling.BILINEAR, box)
    turned = [middle if turn is None else middle.transpose(turn) for turn in _TURNS]
    patterns = np.stack([_unit(_pixels(view, _COARSE, _COARSE)) for view in turned], 1)

    best, turn, place = 0.0, 0, np.zeros(4)
    for scale in _SCALES:
        size = np.round(np.array(whole.size) * scale / min(whole.size)).astype(int)
        windows = sliding_window_view(_pixels(whole, *size), (_COARSE, _COARSE))
        flat = windows.reshape(-1, _COARSE**2)
        flat = flat - flat.mean(1, keepdims=True)
        scores = flat @ patterns / (np.sqrt(np.einsum("ij,ij->i", flat, flat))[:, None] + 1)
        if scores.max() > best:
            top, left, turn = map(int, np.unravel_index(scores.argmax(), (*windows.shape[:2], len(turned))))
            best, place = (
                scores.max(),
                np.array([left, top, left + _COARSE, top + _COARSE]) / np.tile(size, 2),
            )
    if best < _WORTH_A_CLOSER_LOOK:
        return 0.0

    def cut(shares: np.ndarray) -> np.ndarray:
        return _pixels(whole, _FINE, _FINE, tuple(shares * np.tile(whole.size, 2)))

    wanted, slack = np.asarray(turned[turn]), np.tile(place[2:] - place[:2], 2) / 8
    limits = np.maximum(place - slack, 0), np.minimum(place + slack, 1)
    fitted = optimize.least_squares(
        lambda shifted: _unit(cut(shifted - 1)) - _unit(wanted),
        place + 1,  # SciPy's steps are relative to the value, so 0 would never move.
        bounds=(limits[0] + 1, limits[1] + 1),
        diff_step=1e-3,
        ftol=1e-2,
        max_nfev=8,
    )
    return float(_unit(_detail(cut(fitted.x - 1))) @ _unit(_detail(wanted)))


def _grey(image: Image.Image) -> Image.Image:
    # A strip is squeezed to four times its width, to bound the search.
    short = min(image.size)
    size = [round(min(side, 4 * short) * min(1, SIDE / short)) for side in image.size]
    return image.convert("F").resize((size[0], size[1]), Image.Resampling.BILINEAR)


def _pixels(image: Image.Image, width: int, height: int, box: tuple | None = None) -> np.ndarray:
    return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR, box))


def _detail(pixels: np.ndarray) -> np.ndarray:
    return pixels - ndimage.gaussian_filter(pixels, 1.5)


def _unit(pixels: np.ndarray) -> np.ndarray:
    centred = (pixels - pixels.mean()).ravel()
    return centred / (np.linalg.norm(centred) + 1)  # A blank picture matches nothing.
