"""Measures which pictures `twins.link` joins, and at what cost.

python -m benchmarks.twins apart FOLDER...   the pictures as they are
python -m benchmarks.twins shots FOLDER...   five simulated factory shots each of 80 of the pictures
python -m benchmarks.twins scale COUNT...    so many signatures of made-up textures, three shots of each
"""

import io
import sys
import time
import tracemalloc
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from kerastrain.records import duplicates, twins
from kerastrain.records.encoding import store

OBJECTS, EXPOSURES = 80, (0.35, 0.6, 1, 1.5, 2.1)


def apart(folder: str) -> None:
    _report(folder, _signatures(path.read_bytes() for path in sorted(Path(folder).rglob("*.jpg"))), 1)


def shots(folder: str) -> None:
    for cut in (0, 0.04, 0.08):
        random = np.random.default_rng(1)
        paths = random.permutation(np.array(sorted(Path(folder).rglob("*.jpg"))))[:OBJECTS]
        files = (file for path in paths for file in _shots_of(Image.open(path), cut, random))
        _report(f"{folder}, up to {cut:.0%} cut from each edge", _signatures(files), len(EXPOSURES))


def scale(count: str) -> None:
    random, found = np.random.default_rng(0), bytearray()
    for _ in range(int(count) // 3):
        texture = 100 + 80 * ndimage.gaussian_filter(random.normal(size=(68, 68)), 1.5)
        for exposure, (top, left) in zip((0.6, 1, 1.5), random.integers(0, 5, (3, 2)), strict=True):
            pixels = texture[top : top + 64, left : left + 64] * exposure + random.normal(0, 2, (64, 64))
            found += twins.signature(Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), 64, 64)
    tracemalloc.start()
    _report("textures", np.frombuffer(found, np.uint8).reshape(-1, twins.SIGNATURE_BYTES), 3)
    print(f"  peak beside the signatures: {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB")
    tracemalloc.stop()


def _shots_of(image: Image.Image, cut: float, random: np.random.Generator) -> Iterator[bytes]:
    """Grey, low in contrast, unevenly lit, noisy, clipped when bright, and each cut out differently."""
    pixels = np.asarray(image.convert("L").resize((224, 224), Image.Resampling.BICUBIC), np.float32)
    pixels = 90 * (1 + random.uniform(0.08, 0.25) * (pixels - pixels.mean()) / pixels.std())
    y, x = np.mgrid[-1:1:224j, -1:1:224j]
    for exposure in EXPOSURES:
        across, down, corners = random.normal(0, 0.12, 3)
        light = exposure * (1 + across * x + down * y - abs(corners) * (x * x + y * y))
        shot = (pixels * light + random.normal(0, 2, x.shape)).clip(0, 255).astype(np.uint8)
        top, left, bottom, right = (random.uniform(0, cut, 4) * 224).round().astype(int)
        Image.fromarray(shot[top : 224 - bottom, left : 224 - right]).save(
            file := io.BytesIO(), "JPEG", quality=85
        )
        yield file.getvalue()


def _signatures(files: Iterable[bytes]) -> np.ndarray:
    found = bytearray()
    for stored in map(store, files):
        picture = stored.preview, stored.width, stored.height
        found += twins.signature(*picture, duplicates.thumbnail(*picture))
    return np.frombuffer(found, np.uint8).reshape(-1, twins.SIGNATURE_BYTES)


def _report(name: str, signatures: np.ndarray, shots_each: int) -> None:
    twins.link(signatures[:50])  # SciPy is imported on the first call.
    start = time.process_time()
    partition = twins.link(signatures)
    milliseconds = 1000 * (time.process_time() - start) / len(signatures)
    sizes = np.bincount(partition)
    (groups, _), together = np.unique(
        [partition, np.arange(len(partition)) // shots_each], axis=1, return_counts=True
    )
    joined = (together * (together - 1)).sum() / max(len(partition) * (shots_each - 1), 1)
    print(
        f"{name}: {len(partition):,} pictures in {np.count_nonzero(sizes):,} groups, up to {sizes.max()}; "
        f"{joined:.0%} of true pairs joined; {np.mean(np.bincount(groups)[partition] > 1):.1%} of pictures "
        f"share a group with another object; {milliseconds:.2f} ms a picture"
    )


if __name__ == "__main__":
    for argument in sys.argv[2:]:
        {"apart": apart, "shots": shots, "scale": scale}[sys.argv[1]](argument)
