"""A version is handed to other people, so its bytes must say nothing of the machine or the photos."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import kerastrain
from kerastrain.models import hub
from tests.stand_ins import tiny_weights

PERSON = "jane-doe"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A folder with photos, published weights, a cache, and a run that was exported in every format."""
    home, random = tmp_path_factory.mktemp(PERSON), np.random.default_rng(0)
    for number in range(80):
        coarse = random.integers(0, 180, (6, 6, 3), np.uint8)
        coarse[..., number % 2] += 70
        path = home / "photos" / ("red", "green")[number % 2] / f"{PERSON}-{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(coarse).resize((70, 70)).save(path, comment=PERSON)
    weights = tiny_weights(home / "weights")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(hub, "cached", lambda name, file, revision: weights / file)
        patch.setenv("KERASTRAIN_CACHE", str(home / "cache"))
        flags = {"pretrained": weights, "fit_head": True, "epochs": 0, "eval_split": "none"}
        kerastrain.train(home / "photos", home / "run", export_format="saved_model,onnx,litert", **flags)
        kerastrain.export(home / "run", export_format="onnx,litert", quantize="int8", max_accuracy_drop=100)
    return home


def published(base):
    """The bytes of each file in each version."""
    files = (path for path in base.rglob("*") if path.is_file() and path.parent != base)
    return {str(path.relative_to(base)): path.read_bytes() for path in files}


def files_with_features(files, features):
    """Finds a row, as it is or at unit length, wherever it starts in a file and however it is transposed."""
    lengths = np.linalg.norm(features, axis=1, keepdims=True)
    found = set()
    for name, content in files.items():
        numbers = [np.frombuffer(content, np.float32, (len(content) - x) // 4, x) for x in range(4)]
        stored = np.sort(np.concatenate([x[np.isfinite(x)] for x in numbers]))
        for rows in (features, features / lengths):
            first, last = (np.searchsorted(stored, rows + margin * np.abs(rows)) for margin in (-2e-5, 2e-5))
            if ((last > first).mean(1) > 0.8).any():
                found.add(name)
    return found


def test_no_file_names_a_place_or_a_photo(home):
    files = published(home / "run/export")
    assert {Path(name).name for name in files} >= {"saved_model.pb", "model.onnx", "model.tflite"}
    private = [PERSON, str(home.parent), str(Path(kerastrain.__file__).parent), sys.prefix, "site-packages"]
    assert [(name, word) for name in files for word in private if word.encode() in files[name]] == []
    for name in files:
        assert not name.endswith(".json") or b'"/' not in files[name]


def test_no_file_holds_a_training_images_features(home):
    model, photos = kerastrain.load(home / "run"), sorted(home.glob("photos/*/*.jpg"))
    assert "familiarity" in model.predict(photos[0])
    features, files = model.embed(photos), published(home / "run/export")
    assert files_with_features(files, features) == set()


@pytest.fixture
def released(tmp_path, monkeypatch):
    folder = shutil.copytree(Path(__file__).parents[1] / "fixtures/v2_photos", tmp_path / "project")
    for path in folder.glob("fitted/run.*"):
        path.write_text(path.read_text().replace("/project/", f"{folder.as_posix()}/"))
    monkeypatch.setenv("KERASTRAIN_CACHE", str(tmp_path / "cache"))
    return folder


def test_a_released_run_is_exported_again_without_its_features(released):
    """The release's own export shows that the search finds them."""
    photos, old = sorted(released.glob("photos/*/*")), released / "fitted/export"
    features = kerastrain.load(old / "onnx").embed(photos)
    leaking = {"1/saved_model.pb", "onnx/1/model.onnx", "litert/1/model.tflite"}
    assert files_with_features(published(old), features) == leaking
    export = kerastrain.export(released / "fitted", export_dir=released / "again", export_format="onnx")
    assert "familiarity" in kerastrain.load(export.path).predict(photos[0])
    assert files_with_features(published(released / "again"), features) == set()
    assert "run_dir" not in json.loads((export.path / "provenance.json").read_text())["provenance"]
