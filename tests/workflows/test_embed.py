import logging
import os
import shutil
import time

import keras
import numpy as np
import pytest

import kerastrain
from kerastrain.config.model import ModelConfig
from kerastrain.config.pipeline import Preprocessing
from kerastrain.inference.embeddings import Embedder
from kerastrain.main import main
from kerastrain.models.build import build_network


def computed(caplog):
    """How many images each pass over a backbone had to compute."""
    counts = [int(line.split()[4]) for line in caplog.messages if line.startswith("Computing the features")]
    caplog.clear()
    return counts


def test_a_run_gives_what_its_predictor_does_and_names_what_it_left_out(tiny_run, tiny_photos, tmp_path):
    photos = shutil.copytree(tiny_photos / "test/red", tmp_path / "photos")
    (photos / "2.jpg").write_bytes(b"not a picture")
    result = kerastrain.embed(photos, run_dir=tiny_run, output=tmp_path / "out.npz")
    with np.load(tmp_path / "out.npz") as stored:
        assert stored["filenames"].tolist() == [str(photos / f"{index}.jpg") for index in (0, 1, 3, 4)]
        expected = kerastrain.load(tiny_run).embed(stored["filenames"].tolist())
        np.testing.assert_allclose(stored["embeddings"], expected, atol=1e-5)
    assert list(result.errors) == [str(photos / "2.jpg")]
    with pytest.raises(kerastrain.InputError, match="add --overwrite"):
        kerastrain.embed(photos, run_dir=tiny_run, output=tmp_path / "out.npz")


def test_only_new_content_weights_or_sizes_are_computed(tiny_hub, tiny_photos, tmp_path, caplog):
    caplog.set_level(logging.INFO, "kerastrain")
    first = kerastrain.embed(tiny_photos / "test/red")
    assert computed(caplog) == [5]
    moved = shutil.copytree(tiny_photos / "test/red", tmp_path / "moved")
    shutil.copy(tiny_photos / "test/blue/0.jpg", moved / "0.jpg")
    second = kerastrain.embed(moved, pretrained=tiny_hub)
    assert computed(caplog) == [1]
    assert (first.embeddings == second.embeddings).all(1).tolist() == [False, True, True, True, True]
    kerastrain.embed(moved, image_size=28)
    assert computed(caplog) == [5]
    weights = bytearray((tiny_hub / "model.safetensors").read_bytes())
    weights[-4] ^= 0xFF
    (tiny_hub / "model.safetensors").write_bytes(weights)
    kerastrain.embed(moved)
    assert computed(caplog) == [5]


def test_settings_that_give_the_same_features_share_a_file():
    network = build_network(ModelConfig(model="fastnet", widths=(4, 8)), (16, 16, 3), 2)

    def path(**flags):
        flags = {"model": "fastnet", "widths": (4, 8), "image_size": 16, "resize": "squash"} | flags
        return Embedder(network, ModelConfig.pick(flags), Preprocessing.pick(flags)).path

    assert path() == path(crop_fraction=0.875) == path(mean=(0, 0, 0)) == path(dropout=0.3, stem="small")
    others = [path(resize="crop"), path(resize="crop", crop_fraction=0.875), path(activation="gelu")]
    assert len({path(), path(mean=0.5), *others}) == 5


def test_users_networks_with_the_same_name_and_weights_do_not_share_features():
    def path(pooling):
        def builder(shape, classes):
            layers = keras.layers.Conv2D(4, 3), pooling(), keras.layers.Dense(classes)
            return keras.Sequential([keras.Input(shape), *layers])

        config = ModelConfig(model="object:Sequential")
        network = build_network(config, (8, 8, 3), 2, builder=builder)
        return Embedder(network, config, Preprocessing(image_size=8)).path

    average = path(keras.layers.GlobalAveragePooling2D)
    assert average == path(keras.layers.GlobalAveragePooling2D)
    assert average != path(keras.layers.GlobalMaxPooling2D)


def test_a_killed_extraction_goes_on_from_where_it_was(tiny_hub, tiny_photos, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "kerastrain")
    compute = Embedder._compute

    def dying(self, *arguments):
        yield next(compute(self, *arguments))
        raise KeyboardInterrupt

    monkeypatch.setattr(Embedder, "batch_size", 4)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Embedder, "_compute", dying)
        kerastrain.embed(tiny_photos / "test")
    assert len(kerastrain.embed(tiny_photos / "test").embeddings) == 15
    assert computed(caplog) == [15, 11]


def test_pruning_takes_only_our_own_idle_entries(tiny_hub, tiny_photos, tmp_path, capsys):
    kerastrain.embed(tiny_photos / "test/red")
    kerastrain.dataset(tiny_photos)
    cache = tmp_path / "cache"
    for name in ("data/my-photos", "downloads/mnist"):
        (cache / name).mkdir(parents=True)
    month_ago = time.time() - 31 * 86_400
    for path in cache.rglob("*"):
        os.utime(path, (month_ago, month_ago))
    assert [entry.kind for entry in kerastrain.cache().entries] == ["converted data", "features", "download"]
    kerastrain.dataset(tiny_photos)
    assert [entry.kind for entry in kerastrain.cache(prune_days=30).pruned] == ["features"]
    assert main(["cache", "--prune_days=0"]) == 0
    assert "Deleted 1 item" in capsys.readouterr().out
    assert sorted(path.name for path in cache.glob("*/[!.]*")) == ["mnist", "my-photos"]
