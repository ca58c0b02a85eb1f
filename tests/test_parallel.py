"""Plan, parts and merge, with a stand-in for a cluster. tests/cluster has the same on Ray."""

import contextlib
import pickle
import shutil
import sys

import numpy as np
import pytest

import kerastrain
from kerastrain import parallel
from kerastrain.inference.embeddings import Embedder
from kerastrain.records import twins
from kerastrain.runs.folder import RunFolder


@contextlib.contextmanager
def far_away():
    """Workers that get only copies, and lose the first answer for each function. Yields the parts run."""
    parts = []

    def copy(value):
        return pickle.loads(pickle.dumps(value))

    @contextlib.contextmanager
    def lend(function, threads):
        theirs, first = copy(function), len(parts)

        def run(part):
            if len(parts) == first:
                theirs(copy(part))
            parts.append(part)
            return copy(theirs(copy(part)))

        yield run, 3

    with parallel.using(lend):
        yield parts


@pytest.fixture(scope="module")
def photos(tiny_photos, tmp_path_factory):
    folder = shutil.copytree(tiny_photos / "train", tmp_path_factory.mktemp("some") / "photos")
    (folder / "red/broken.jpg").write_bytes(b"no picture")
    return folder


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize("max_side", [None, 70])
def test_conversion_gives_the_same_bytes(photos, tmp_path, max_side):
    kerastrain.convert(photos, tmp_path / "here", on_error="skip", max_side=max_side)
    with far_away() as parts:
        data = kerastrain.convert(photos, tmp_path / "there", on_error="skip", max_side=max_side)
    assert len(parts) > 2 and [one.file for one in data.manifest.conversion.skipped] == ["red/broken.jpg"]
    assert contents(tmp_path / "here") == contents(tmp_path / "there")


def test_twins_in_many_cells_are_the_same(monkeypatch):
    monkeypatch.setattr(twins, "_CELL", 128)
    signatures = np.random.default_rng(0).integers(1, 256, (600, twins.SIGNATURE_BYTES), np.uint8)
    signatures[300:320] = signatures[:20]
    with far_away() as parts:
        found = twins.link(signatures)
    assert len(parts) > 10 and found.tolist() == [*range(300), *range(20), *range(320, 600)]


@pytest.mark.parametrize("model", ["run_dir", "export_dir"])
def test_predictions_are_the_same(photos, tiny_run, model):
    (listed := photos.parent / "list.txt").write_text("photos/red/0.jpg\nphotos/red/missing.jpg\n")
    flags = {"input": [photos, listed], "batch_size": 16, model: tiny_run}
    with far_away() as parts:
        there = kerastrain.predict(**flags)
    assert len(parts) == 4 and there.num_errors == 2 and there == kerastrain.predict(**flags)


def test_features_of_files_are_the_same(photos, tiny_run, tmp_path, monkeypatch):
    monkeypatch.setattr(Embedder, "batch_size", 16)
    here = kerastrain.embed(photos, run_dir=tiny_run)
    monkeypatch.setenv("KERASTRAIN_CACHE", str(tmp_path))
    with far_away() as parts:
        there = kerastrain.embed(photos, run_dir=tiny_run)
    assert len(parts) == 4 and len(there.errors) == 1 and there.errors == here.errors
    np.testing.assert_array_equal(there.embeddings, here.embeddings)


def test_features_of_records_are_the_same(tiny_data, tiny_run, tmp_path, monkeypatch):
    predictor, architecture = kerastrain.load(tiny_run), RunFolder(tiny_run).read_record().config.model

    def read(cache):
        monkeypatch.setenv("KERASTRAIN_CACHE", str(tmp_path / cache))
        embedder = Embedder(predictor.network, architecture, predictor.preprocessing)
        return embedder.read(
            tiny_data, "train", "test", rows=np.arange(1, 63, 2), parts=list(embedder.shapes)
        )

    with far_away() as parts:
        there = read("there")
    assert sum(map(len, parts)) == 31 and len(there) > 1
    assert {part: x.tobytes() for part, x in there.items()} == {
        p: x.tobytes() for p, x in read("here").items()
    }


@pytest.mark.parametrize("command", ["convert", "embed", "predict", "train"])
def test_a_missing_extra_is_named_before_anything_is_read(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(kerastrain.InputError, match=r"--cluster needs ray.*kerastrain\[ray\]"):
        getattr(kerastrain, command)("no such folder", cluster="local")
