import hashlib
import json
import shutil

import numpy as np
import pytest

from kerastrain.errors import InputError
from kerastrain.records.dataset import DataSet
from kerastrain.records.example import content_digest
from tests.records.making import convert, encoded, examples, photo, picture, pixels, put


@pytest.fixture
def data(tmp_path):
    return convert(put(tmp_path / "in", [f"{n // 20}/{n}.png" for n in range(60)]), num_shards=3)


def test_layout_and_features(data):
    assert sorted(path.name for path in data.folder.iterdir()) == [
        "manifest.json",
        "offsets-train.npy",
        *(f"train-0000{n}-of-00003.tfrecord" for n in range(3)),
    ]
    manifest = json.loads((data.folder / "manifest.json").read_text())
    assert (manifest["format_version"], manifest["classes"]) == (3, ["0", "1", "2"])
    assert manifest["splits"]["train"]["num_examples"] == 60
    assert next(f for _, f in examples(data) if f["image/filename"] == b"2/41.png") == {
        "image/encoded": picture(41).tobytes(),
        "image/format": b"raw",
        "image/height": 12,
        "image/width": 10,
        "image/channels": 3,
        "image/class/label": 2,
        "image/class/text": b"2",
        "image/filename": b"2/41.png",
    }
    assert data.manifest.raw_shape == (12, 10, 3)


def test_the_shuffle_is_global(data):
    by_shard = np.reshape([record.label for record in data.iter_records("train")], (3, 20))
    assert all(set(labels) == {0, 1, 2} for labels in by_shard)


def test_offsets_point_at_each_record(data):
    for path, offsets in zip(data.shard_paths("train"), data.offsets("train"), strict=True):
        content = path.read_bytes()
        ends = [start + 16 + int.from_bytes(content[start : start + 8], "little") for start in offsets]
        assert [0, *ends] == [*offsets, len(content)]


def test_statistics_are_those_of_the_training_split(tmp_path):
    images = np.stack([picture(n) // [1, 2, 4] for n in range(4)]).astype(np.uint8)
    files = {f"train/a/{n}.png": encoded(image) for n, image in enumerate(images)}
    manifest = convert(put(tmp_path / "in", {**files, "test/a/x.png": encoded(images[0] * 0)})).manifest
    np.testing.assert_allclose(manifest.mean, images.mean((0, 1, 2)) / 255, atol=1e-5)
    np.testing.assert_allclose(manifest.std, images.std((0, 1, 2)) / 255, atol=1e-5)


def test_statistics_of_jpegs_include_their_fine_detail(tmp_path):
    files = {f"a/{n}.jpg": encoded(picture(n, 160, 160), "JPEG") for n in range(40)}
    data = convert(put(tmp_path / "in", files))
    np.testing.assert_allclose(
        data.manifest.std, np.std(list(pixels(data).values()), (0, 1, 2)) / 255, atol=0.002
    )


def test_the_fingerprint_follows_content_not_place(data, tmp_path):
    assert DataSet.open(shutil.copytree(data.folder, tmp_path / "copy")).fingerprint == data.fingerprint
    assert convert(tmp_path / "in", num_shards=3, split_seed=1).fingerprint != data.fingerprint


def test_damaged_shards_are_named(data):
    first, second, third = data.shard_paths("train")
    content = bytearray(second.read_bytes())
    content[100] ^= 1
    second.write_bytes(content)
    for check in (data.verify, lambda: list(data.iter_records("train"))):
        with pytest.raises(InputError, match=second.name) as caught:
            check()
        assert first.name not in str(caught.value)
    first.unlink()
    third.write_bytes(third.read_bytes()[:-1])
    with pytest.raises(InputError, match=f"(?s){first.name}.*{third.name}"):
        DataSet.open(data.folder)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:50], "damaged"),
        (lambda text: text.replace('"format_version": 3', '"format_version": 9'), "format version 9"),
        (lambda text: text.replace('"num_examples": 60', '"num_examples": 61'), "do not add up"),
        (lambda text: text.replace('"train-00000', '"../train-00000'), "names that we do not write"),
    ],
)
def test_a_bad_manifest_is_explained(data, change, message):
    path = data.folder / "manifest.json"
    path.write_text(change(path.read_text()))
    with pytest.raises(InputError, match=message):
        DataSet.open(data.folder)


def test_a_missing_split_names_those_there(data):
    with pytest.raises(InputError, match="no test split, only train"):
        data.shard_paths("test")


def test_the_catalog_describes_each_record_in_order(tmp_path):
    large = encoded(photo(0, 200, 300), "JPEG")
    files = {"a/small.png": encoded(picture(0)), "a/large.jpg": large, "b/again.png": encoded(picture(0))}
    source = put(tmp_path / "in", files)
    for flags in ({}, {"max_side": 100}):
        data = convert(source, **flags)
        catalog, records = data.catalog("train"), list(data.iter_records("train"))
        assert catalog.filenames == [record.filename for record in records]
        assert catalog.labels.tolist() == [record.label for record in records]
        small, big, again = map(catalog.filenames.index, files)
        assert catalog.groups[small] == catalog.groups[again] != catalog.groups[big]
        assert catalog.digests[small] == content_digest(picture(0))
        assert catalog.originals[big] == int.from_bytes(hashlib.sha256(large).digest()[:8]) >> 1
        assert (catalog.digests[big] == catalog.originals[big]) == ("max_side" not in flags)


def test_records_are_read_by_position(data):
    records = list(data.iter_records("train"))
    assert list(data.read_records("train", [59, 0, 20, 19])) == [records[n] for n in (59, 0, 20, 19)]
