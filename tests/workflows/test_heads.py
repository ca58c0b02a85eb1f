"""A default run's blend of heads, from the fit to every export, with a tiny DINOv2."""

import logging
import shutil

import keras
import numpy as np
import pytest
from PIL import Image

import kerastrain
from kerastrain.config.model import HEADS
from kerastrain.models.packing import unpack
from kerastrain.runs.checkpoints import CheckpointFolder
from kerastrain.runs.folder import RunFolder
from kerastrain.training.heads.patches import SHARPNESS
from kerastrain.workflows.decide import cached_features
from kerastrain.workflows.train import frozen
from tests.stand_ins import tiny_weights
from tests.workflows.test_choose import assert_same_weights
from tests.workflows.test_embed import computed

SIDE, PATCH = 84, 14


@pytest.fixture(scope="module")
def specks(tmp_path_factory):
    """Patches of random greys. In a bad picture one patch is redder, and the file is named for its place."""
    folder, random, cells = tmp_path_factory.mktemp("specks"), np.random.default_rng(0), SIDE // PATCH
    for split, count in (("train", 80), ("test", 20)):
        for index in range(count):
            patches = random.integers(60, 160, (cells, cells, 1), np.uint8).repeat(3, 2)
            row, column = random.integers(cells, size=2)
            patches[row, column, 0] += 90 * (index % 2)
            (place := folder / "photos" / split / ("ok", "bad")[index % 2]).mkdir(parents=True, exist_ok=True)
            pixels = patches.repeat(PATCH, 0).repeat(PATCH, 1)
            Image.fromarray(pixels).save(place / f"{index}-{row}-{column}.png")
    flags = {"pretrained": tiny_weights(folder / "hub"), "image_size": SIDE, "export": False}
    return folder / "photos", flags


def test_the_patch_heads_find_a_speck_and_their_map_marks_it(specks, tmp_path, caplog):
    caplog.set_level(logging.INFO, "kerastrain")
    photos, flags = specks
    run = kerastrain.train(photos, tmp_path / "run", **flags)
    assert run.accuracy == 1 and sum(computed(caplog)) <= 100
    assert "patches" in " ".join(RunFolder(run.run_dir).read_record().config.model.heads)
    maps = kerastrain.predict(photos / "test/bad", run_dir=run.run_dir, explain=tmp_path / "maps").heat_maps
    assert len(maps) == 10
    for path in maps.values():
        heat = np.load(path.with_suffix(".npy"))
        peak = np.array(np.unravel_index(heat.argmax(), heat.shape)) // PATCH
        assert (heat.shape, peak.tolist()) == (
            (SIDE, SIDE),
            [*map(int, path.name.split(".")[0].split("-")[1:])],
        )


def test_a_kill_after_the_heads_were_chosen_and_a_repeat_from_the_flagfile_change_nothing(
    specks, tmp_path, monkeypatch
):
    photos, flags = specks
    flags = flags | {"eval_split": "none"}
    whole = kerastrain.train(photos, tmp_path / "whole", **flags).run_dir
    heads = RunFolder(whole).read_record().config.model.heads
    assert 0 < len(heads) < len(HEADS)

    def killed(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(CheckpointFolder, "save", killed)
        kerastrain.train(photos, tmp_path / "killed", **flags)
    assert_same_weights(whole, kerastrain.train(run_dir=tmp_path / "killed").run_dir)
    assert_same_weights(whole, kerastrain.train(photos, tmp_path / "named", heads=heads, **flags).run_dir)


@pytest.mark.thorough
def test_every_format_and_the_scores_give_the_blend_that_was_fitted(specks, tmp_path, monkeypatch):
    (photos, flags), blends, blended = specks, [], frozen._blended
    monkeypatch.setattr(frozen, "_blended", lambda *given: blends.append(given[1]) or blended(*given))
    flags = flags | {"heads": HEADS, "export": True, "export_format": ("saved_model", "onnx", "litert")}
    data = kerastrain.convert(photos, tmp_path / "shards")
    run = kerastrain.train(data, tmp_path / "run", **flags)

    embedder = cached_features(RunFolder(run.run_dir).read_record(), kerastrain.load(run.run_dir))
    blend, parts = blends[0], embedder.read(data, "test", parts=HEADS, exact=True)
    expected = blend.bias
    for name, head in blend.heads.items():
        values = parts.get(name, parts["pooled"])
        if "patches" in name:
            logits = (
                np.log(np.exp(SHARPNESS[name] * unpack(values) @ head.kernel).sum((1, 2))) / SHARPNESS[name]
            )
        else:
            logits = values @ head.kernel
        expected = expected + blend.weights[name] * (logits + head.bias)

    files, model = (
        [photos / record.filename for record in data.iter_records("test")],
        kerastrain.load(run.run_dir),
    )
    np.testing.assert_allclose([row["logits"] for row in model.each(files)], expected, atol=1e-3)
    answers = model.predict(files)["probabilities"]
    own = answers[np.arange(len(files)), data.catalog("test").labels]
    assert run.scores.loss == pytest.approx(-np.log(own).mean(), abs=1e-4)
    for export in ("1", "onnx/1", "litert/1"):
        served = kerastrain.load(run.run_dir / "export" / export)
        np.testing.assert_allclose(served.predict(files)["probabilities"], answers, atol=1e-3)
        np.testing.assert_allclose(served.embed(files), parts["pooled"], atol=1e-4)
    model.keras_model.save(tmp_path / "model.keras")
    images = np.random.default_rng(0).normal(size=(2, SIDE, SIDE, 3)).astype(np.float32)
    np.testing.assert_allclose(
        keras.saving.load_model(tmp_path / "model.keras")(images), model.keras_model(images)
    )


@pytest.mark.thorough
def test_steps_go_on_from_the_blend_also_with_another_class(specks, tiny_photos, tmp_path):
    photos, flags = specks
    run = kerastrain.train(photos, tmp_path / "run", **flags)
    child = kerastrain.train(
        tiny_photos, tmp_path / "child", pretrained=run.run_dir, steps=1, freeze="none", export=False
    )
    assert kerastrain.load(child.run_dir).network.votes.outputs == 3
    assert kerastrain.train(run_dir=run.run_dir, epochs=1).accuracy == 1


@pytest.mark.thorough
def test_a_convolutional_network_is_exported_with_its_heads(tiny_photos, tmp_path):
    flags = {"model": "resnet18", "image_size": 32, "freeze": "backbone", "fit_head": True, "epochs": 0}
    run = kerastrain.train(tiny_photos, tmp_path, heads=HEADS, **flags)
    file = tiny_photos / "test/red/0.jpg"
    ours, served = kerastrain.load(run.run_dir), kerastrain.load(run.export_path)
    assert run.accuracy == 1 and served.embed(file).shape == (1, 512)
    np.testing.assert_allclose(
        served.predict(file)["probabilities"], ours.predict(file)["probabilities"], atol=1e-3
    )


@pytest.mark.shared
@pytest.mark.slow
def test_the_map_peaks_on_bottle_defects_that_it_has_not_seen(shared_data, tmp_path):
    source = shared_data / "transfer/bottle"
    defects = sorted(path for path in source.glob("test/*/*") if path.parent.name != "good")
    shutil.copytree(source / "train", tmp_path / "photos")
    (tmp_path / "photos/defect").mkdir()
    for index, path in enumerate(defects[::2]):
        shutil.copyfile(path, tmp_path / f"photos/defect/{index}{path.suffix}")
    run = kerastrain.train(tmp_path / "photos", tmp_path / "run", export=False)
    maps = kerastrain.predict(defects[1::2], run_dir=run.run_dir, explain=tmp_path / "maps").heat_maps
    near = []
    for path in defects[1::2]:
        heat = np.load(maps[str(path)].with_suffix(".npy"))
        mask = Image.open(next(source.glob(f"ground_truth/{path.parent.name}/{path.stem}*"))).convert("L")
        offsets = np.argwhere(np.asarray(mask) > 127) - np.unravel_index(heat.argmax(), heat.shape)
        near.append(np.hypot(*offsets.T).min() <= len(heat) / 16)
    print(f"The peak is within a patch of the mask in {sum(near)} of {len(near)} pictures.")
    assert np.mean(near) >= 0.8
