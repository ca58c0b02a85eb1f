"""Version numbers, reuse, the files beside a version, and loading one back."""

import dataclasses
import json
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

import kerastrain
from kerastrain import storage
from kerastrain.config.serving import ExportConfig
from kerastrain.errors import InputError, KerastrainError
from kerastrain.serving import server_config
from kerastrain.tasks import Classes, task_for
from kerastrain.workflows import export as workflow
from kerastrain.workflows.load import open_export


def served_models(base):
    config = text_format.Parse((base / "models.config").read_text("utf-8"), ModelServerConfig())
    return [(model.name, model.base_path) for model in config.model_config_list.config]


def test_the_files_of_an_export(export):
    assert served_models(export.path.parent) == [('my "model" ü', str(export.path.parent))]
    assert {path.name for path in export.path.parent.iterdir()} == {"1", "models.config", ".export.lock"}
    extras = export.path / "assets.extra"
    assert (extras / "labels.txt").read_text("utf-8") == 'a "cat"\nHünd chen\ncaf\\udce9\n'
    stored = json.loads((extras / "provenance.json").read_text())
    assert (stored["format_version"], stored["provenance"]["step"]) == (3, 1200)


def test_versions_count_up_and_are_never_overwritten(publish, caplog):
    base = publish().path.parent
    (base / "007").mkdir()
    (base / "99.old").mkdir()
    assert publish().version == 8
    for taken in (1, 7):
        with pytest.raises(InputError, match=r"never overwritten.*--model_version=9"):
            publish(model_version=taken)
    assert publish(model_version=3).path == base / "3"
    assert "highest version by default, which is 8" in caplog.text


def test_reuse_needs_the_same_weights_and_settings(publish, make_trained, trained):
    first = publish(reuse=True)
    assert not first.reused
    assert publish(make_trained(), reuse=True) == dataclasses.replace(first, reused=True)
    assert publish(reuse=True, serving_max_pixels=5000).version == 2
    assert publish(reuse=True, model_version=1).reused
    assert publish(make_trained(seed=1), reuse=True).version == 3
    renamed = dataclasses.replace(make_trained(seed=1), task=task_for(Classes(("x", "y", "z"))))
    assert publish(renamed, reuse=True, force=True).version == 4
    shutil.rmtree(first.path.parent / "4" / "variables")
    assert publish(renamed, reuse=True).version == 5


def test_a_runs_own_export_is_reused_unless_another_release_wrote_it(publish, tiny_run, tmp_path):
    base, model = shutil.copytree(tiny_run / "export", tmp_path / "export"), kerastrain.load(tiny_run)
    assert publish(model, reuse=True, export_dir=base).reused
    path = base / "1/assets.extra/provenance.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"written_by": "0.0.1"}))
    assert publish(model, reuse=True, export_dir=base).version == 2


@pytest.mark.parametrize("task", ["multi_label", "regression"])
def test_fitted_tags_and_numbers_are_reused(task, publish, tmp_path):
    run = shutil.copytree(Path(__file__).parents[1] / "fixtures/v2" / task / "run", tmp_path / "run")
    fitted = kerastrain.load(run)
    assert [publish(fitted, reuse=True).reused for _ in range(2)] == [False, True]


def test_the_name_comes_from_the_flag_then_the_folder_then_the_run(publish):
    assert publish().name == "my_run"
    assert publish(model_name="flowers").name == "flowers"
    latest = publish()
    assert served_models(latest.path.parent) == [(latest.name, str(latest.path.parent))]
    assert latest.name == "flowers"


def test_a_moved_folder_gets_its_new_path(publish, tmp_path):
    moved = publish(model_name="flowers").path.parent.rename(tmp_path / "moved")
    publish(export_dir=moved)
    assert served_models(moved) == [("flowers", str(moved))]


def test_an_edited_config_is_kept(publish, caplog):
    path = publish().path.with_name("models.config")
    path.write_text(edited := "# mine\n" + path.read_text())
    publish(model_name="other")
    assert path.read_text() == edited
    assert "does not serve other" in caplog.text


@pytest.mark.parametrize(
    ("address", "base_path"), [("s3://bucket/models", "/models/flowers"), ("gs://bucket/m", "gs://bucket/m")]
)
def test_the_config_names_only_a_place_that_the_server_can_read(address, base_path, monkeypatch):
    written = []
    monkeypatch.setattr(storage, "fetch", lambda path: False)
    monkeypatch.setattr(storage, "write_text", lambda path, text: written.append(text))
    server_config.write_config(storage.Location.of(address), "flowers")
    (model,) = text_format.Parse(written[0], ModelServerConfig()).model_config_list.config
    assert model.base_path == base_path


def test_exports_at_once_get_a_number_each(publish):
    with ThreadPoolExecutor(3) as pool:
        assert sorted(pool.map(lambda _: publish().version, range(3))) == [1, 2, 3]


KILLED_WHILE_CHECKING = """
import os, signal, sys, kerastrain
kerastrain.load_tensorflow()
from kerastrain.workflows import export
export.verify = lambda *arguments: os.kill(os.getpid(), signal.SIGKILL)
kerastrain.export(sys.argv[1], export_dir=sys.argv[2])
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_killed_export_leaves_no_version_and_the_next_tidies_up(publish, tiny_run, tmp_path):
    base = tmp_path / "models"
    killed = subprocess.run([sys.executable, "-c", KILLED_WHILE_CHECKING, tiny_run, base])
    assert killed.returncode == -signal.SIGKILL
    (left,) = (path for path in base.iterdir() if path.is_dir())
    assert left.name.startswith(".partial-")
    assert publish(export_dir=base).version == 1
    assert not left.exists()


def test_a_full_disk_is_explained(publish, monkeypatch):
    base = publish().path.parent

    def write(*arguments):
        raise tf.errors.ResourceExhaustedError(None, None, "No space left on device")

    monkeypatch.setattr(workflow, "write_saved_model", write)
    with pytest.raises(KerastrainError, match="No space left"):
        publish()
    assert [path.name for path in base.iterdir() if path.is_dir()] == ["1"]


def test_a_version_is_no_export_dir(publish):
    with pytest.raises(InputError, match="itself a version"):
        publish(export_dir=publish().path)


def test_a_checkpoint_is_chosen_and_a_missing_one_is_an_error(publish, tiny_run, tmp_path):
    total = json.loads((tiny_run / "run.json").read_text())["progress"]["step"]
    last = kerastrain.export(tiny_run, export_dir=tmp_path, checkpoint="last", model_version=5)
    assert (last.path, last.provenance.step) == (tmp_path / "5", total)
    with pytest.raises(InputError, match="no checkpoint"):
        kerastrain.export(tiny_run, export_dir=tmp_path, checkpoint=total + 1)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"model_name": "a/b"}, "--model_name"),
        ({"model_name": ".."}, "--model_name"),
        ({"model_version": 2**63}, "at most"),
        ({"checkpoint": "bset"}, "Did you mean best"),
        ({"checkpoint": "no/such/file"}, "does not exist"),
        ({"export_dir": __file__}, "is a file"),
    ],
)
def test_bad_flags(tmp_path, flags, message):
    with pytest.raises(InputError, match=message):
        ExportConfig.of({"run_dir": tmp_path, **flags}).require_paths()


def test_loading_takes_the_highest_version(publish, trained):
    publish(model_version=9)
    newest = publish().path
    model = open_export(newest.parent)
    assert (model.source, model.classes, model.preprocessing) == (
        newest,
        trained.classes,
        trained.preprocessing,
    )
    images = np.random.default_rng(0).normal(size=(3, 16, 16, 3)).astype(np.float32)
    np.testing.assert_allclose(
        model.compute(images)["probabilities"], tf.nn.softmax(trained.keras_model(images)), atol=1e-5
    )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("assets.extra/provenance.json", b"{", "damaged"),
        ("assets.extra/provenance.json", b'{"format_version": 9}', "Upgrade"),
        ("assets.extra/provenance.json", b'{"format_version": 3, "classes": 7}', "damaged"),
        ("saved_model.pb", b"not a graph", "damaged"),
        ("variables/variables.index", b"", "damaged"),
    ],
)
def test_loading_a_damaged_version(export, tmp_path, name, content, message):
    copy = shutil.copytree(export.path, tmp_path / "1")
    (copy / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        open_export(copy)


def test_loading_a_folder_without_versions(tmp_path):
    with pytest.raises(InputError, match="holds no exported model"):
        open_export(tmp_path)
