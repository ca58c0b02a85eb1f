"""Whether two pictures are one photo, though cropped, mirrored or turned, which `duplicates` cannot see.

The middle of one is sought in the other, coarsely at every scale and then exactly. Fine detail decides,
since any two X-rays or sunsets agree in outline.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image
from scipy import ndimage, optimize

SIDE = 128  # Pictures need no longer a short side than this.
_COARSE, _FINE = 16, 40
_MIDDLE = 0.8  # the side of the square that is sought, over its picture's short side
# The short side of the other picture, in coarse pixels. The largest finds a crop to 40% of each side.
_SCALES = np.unique(np.geomspace(_COARSE, 50, 18).round()).astype(int)
_WORTH_A_CLOSER_LOOK, _SAME = 0.75, 0.8
_TURNS = (None, *Image.Transpose)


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
