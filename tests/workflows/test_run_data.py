"""A run finds its own shards again, whatever has happened to the cache, the source or the rules."""

import shutil

import numpy as np
import pytest
from PIL import Image

from kerastrain.config.data import ConversionConfig
from kerastrain.errors import InputError
from kerastrain.records import cache, splitting
from kerastrain.records.dataset import DataSet
from kerastrain.records.writer import write_data_set
from kerastrain.runs import upgrade
from kerastrain.runs.folder import RunFolder
from kerastrain.runs.record import RunData, RunRecord
from kerastrain.sources.opening import open_source
from kerastrain.sources.tree import Tree
from kerastrain.workflows import lineage
from kerastrain.workflows.convert import open_data
from kerastrain.workflows.run_data import run_data, split_as_run

FLAGS = {"val_fraction": 0.2, "num_shards": 2}
CONVERSION = ConversionConfig.pick(FLAGS)


def scene(seed):
    coarse = np.random.default_rng(seed).integers(0, 160, (9, 9, 3), np.uint8)
    return Image.fromarray(coarse).resize((96, 80), Image.Resampling.BICUBIC)


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.setenv("KERASTRAIN_CACHE", str(tmp_path / "cache"))
    for index in range(20):
        (folder := tmp_path / "photos" / "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        scene(index).save(folder / f"{index}.{('jpg', 'bmp', 'png')[index % 3]}")
    shutil.copy(tmp_path / "photos/a/0.jpg", tmp_path / "photos/a/copy.jpg")
    return tmp_path / "photos"


def begun(source, folder, conversion=CONVERSION):
    data, run = open_data(str(source), conversion), RunFolder(folder)
    stored = RunData(str(data.folder), data.fingerprint, data.manifest.classes)
    settings = {"data": str(source), "run_dir": str(folder), **conversion.values()}
    RunRecord(settings=settings, data=stored).write(run.record)
    lineage.remember(run, data, None, ("train",))
    return run, data


def test_the_index_gives_the_shards_back_after_the_source_was_sorted_again(photos, tmp_path):
    run, data = begun(photos, tmp_path / "run")
    shutil.rmtree(tmp_path / "cache")
    (photos / "a/2.png").rename(photos / "b/moved.png")
    scene(99).save(photos / "a/new.jpg")
    assert run_data(run).fingerprint == data.fingerprint
    assert split_as_run(run, str(photos), CONVERSION).fingerprint != data.fingerprint

    shutil.rmtree(tmp_path / "cache")
    (photos / "b/1.bmp").unlink()
    with pytest.raises(InputError, match=r"1 of its images are gone or have changed: b/1\.bmp.*--pretrained"):
        run_data(run)


@pytest.mark.parametrize(
    ("task", "cells"), [("multi_label", "cat;dog cat dog owl;cat"), ("regression", "0.1 -2.7 1e-3 3.3")]
)
def test_the_index_keeps_tags_and_numbers(photos, tmp_path, task, cells):
    names = sorted(path.relative_to(tmp_path) for path in photos.glob("*/[0-9]*"))
    rows = [f"{name},{cells.split()[index % 4]}" for index, name in enumerate(names)]
    (table := tmp_path / "table.csv").write_text("\n".join(["file,label", *rows]))
    run, data = begun(table, tmp_path / "run", ConversionConfig.pick({"task": task}))
    shutil.rmtree(tmp_path / "cache")
    assert run_data(run).fingerprint == data.fingerprint


def test_a_later_split_rule_does_not_stop_a_run_whose_source_is_the_same(photos, tmp_path, monkeypatch):
    run, data = begun(photos, tmp_path / "run")
    draw = splitting.draw
    monkeypatch.setattr(splitting, "draw", lambda keys, seed: 1 - draw(keys, seed))
    monkeypatch.setattr(cache, "CONVERTER_REVISION", cache.CONVERTER_REVISION + 1)
    assert open_data(str(photos), CONVERSION).fingerprint != data.fingerprint
    assert split_as_run(run, str(photos), CONVERSION).fingerprint == data.fingerprint
    (photos / "a/2.png").rename(photos / "b/2.png")
    assert split_as_run(run, str(photos), CONVERSION).fingerprint != data.fingerprint


@pytest.mark.parametrize("name", ["train-00000-of-00002.tfrecord", "offsets-train.npy", "manifest.json"])
def test_a_damaged_cache_entry_is_converted_again(photos, tmp_path, name):
    run, data = begun(photos, tmp_path / "run")
    whole = (data.folder / name).read_bytes()
    at = whole.index(b'"mean"') + 18 if name == "manifest.json" else len(whole) - 7
    (data.folder / name).write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
    found = run_data(run)
    assert found.manifest.mean == data.manifest.mean
    found.verify()
    assert (open_data(str(photos), CONVERSION).folder / name).read_bytes() == whole


def test_twins_are_joined_in_shards_that_were_converted_without_them(photos, tmp_path):
    scene(4).point(lambda level: level * 1.4).save(photos / "a/bright.jpg")
    (tmp_path / "old").mkdir()
    source = open_source(Tree.at(photos), CONVERSION.source)
    write_data_set(source, tmp_path / "old", CONVERSION, upgrade.CONVERTERS[2])

    def joined(data):
        catalog = data.catalog(*data.manifest.splits)
        group = catalog.groups[catalog.filenames.index("a/bright.jpg")]
        return sorted(np.array(catalog.filenames)[catalog.groups == group])

    assert joined(DataSet.open(tmp_path / "old")) == ["a/bright.jpg"]
    assert joined(run_data(begun(tmp_path / "old", tmp_path / "run")[0])) == ["a/4.bmp", "a/bright.jpg"]


def test_resized_copies_and_other_exposures_of_training_images_count_as_seen(photos, tmp_path):
    run, _ = begun(photos, tmp_path / "run", ConversionConfig(val_fraction=0))
    new = {"a/small": scene(2).resize((60, 50)), "b/bright": scene(3).point(lambda level: level * 1.4)}
    for name, image in (new | {"a/other": scene(50), "b/other": scene(51)}).items():
        (tmp_path / "new" / name).parent.mkdir(parents=True, exist_ok=True)
        image.save(tmp_path / f"new/{name}.jpg")
    data = open_data(str(tmp_path / "new"), ConversionConfig(val_fraction=0))
    seen = np.array(data.catalog("train").filenames)[lineage.seen_by(run, data, ["train"])]
    assert sorted(seen) == ["a/small.jpg", "b/bright.jpg"]
