import contextlib

import numpy as np
import pytest

from kerastrain.inference.feature_cache import FeatureCache

DIGESTS = list(range(10**15, 10**15 + 60))
FEATURES = np.random.default_rng(0).normal(size=(60, 700)).astype(np.float32)


def filled(path):
    """Reads the cache as an `Embedder` does, and returns the features and how many were missing."""
    with contextlib.closing(FeatureCache(path)) as cache:
        rows = list(cache.read(DIGESTS))
        missing = [index for index, row in enumerate(rows) if row is None]
        cache.write([DIGESTS[index] for index in missing], FEATURES[missing])
    return np.stack([FEATURES[i] if row is None else row for i, row in enumerate(rows)]), len(missing)


def test_a_zeroed_row_alone_is_computed_again(tmp_path):
    path = tmp_path / "features.sqlite"
    assert filled(path)[1] == 60
    path.write_bytes(path.read_bytes().replace(FEATURES[7, :50].tobytes(), bytes(200)))
    features, missing = filled(path)
    assert np.array_equal(features, FEATURES) and missing == 1
    assert filled(path)[1] == 0


@pytest.mark.parametrize("seed", range(40))
def test_no_damage_gives_other_features(tmp_path, seed):
    path, random = tmp_path / "features.sqlite", np.random.default_rng(seed)
    filled(path)
    content = np.fromfile(path, np.uint8)
    # Each page starts with its structure, and ends with its rows.
    start = (random.integers(len(content) // 32768) * 32768 + random.integers(-300, 120)) % len(content)
    part = content[start : start + random.choice([1, 8, 5000])]
    part[:] = 0 if seed % 2 else ~part
    content[: len(content) // 2 if seed % 10 == 0 else None].tofile(path)
    for _ in range(2):
        assert np.array_equal(filled(path)[0], FEATURES)
    assert filled(path)[1] == 0
