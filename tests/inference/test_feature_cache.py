import contextlib

import numpy as np
import pytest

from kerastrain.inference import feature_cache
from kerastrain.inference.feature_cache import FeatureCache
from kerastrain.models import packing

DIGESTS = list(range(10**15, 10**15 + 60))
FEATURES = np.random.default_rng(0).normal(size=(60, 700)).astype(np.float32)


def filled(path):
    """Reads the cache as an `Embedder` does, and returns the features and how many were missing."""
    with contextlib.closing(FeatureCache(path, ["images"])) as cache:
        rows = [row and np.frombuffer(row, np.float32) for row in cache.read("images", DIGESTS)]
        missing = [index for index, row in enumerate(rows) if row is None]
        cache.write([DIGESTS[index] for index in missing], {"images": FEATURES[missing]})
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


def test_only_the_pooled_features_outgrow_a_table(tmp_path, monkeypatch):
    monkeypatch.setattr(feature_cache, "_MOST_BYTES_PER_TABLE", 25 * FEATURES[0].nbytes)
    with contextlib.closing(FeatureCache(tmp_path / "features.sqlite", ["images", "grid"])) as cache:
        for first in range(0, 60, 10):
            batch = FEATURES[first : first + 10]
            cache.write(DIGESTS[first : first + 10], {"images": batch, "grid": batch})
        assert all(cache.read("images", DIGESTS))
        assert [bool(row) for row in cache.read("grid", DIGESTS)] == [False] * 35 + [True] * 25


@pytest.mark.parametrize("codes", [np.uint8, np.uint16])
def test_packed_patches_are_within_half_a_step_of_each_channel(codes):
    patches = FEATURES.reshape(6, 10, 100, 7) * np.float32([0, 1e-3, 1, 1, 1, 1, 50])
    steps = np.ptp(patches, (1, 2), keepdims=True) / np.iinfo(codes).max
    assert (np.abs(packing.unpack(packing.pack(patches, codes)) - patches) <= 0.52 * steps).all()
