"""Runs and exports in an S3 server on loopback. Each `new_machine` has an empty disk."""

import json
import multiprocessing
import re
import signal

import numpy as np
import pytest

import kerastrain
from kerastrain import storage
from kerastrain.errors import InputError
from kerastrain.main import main
from kerastrain.runs.folder import RunFolder
from tests.storage.loopback import shorten_waits
from tests.workflows.meddling import assert_identical, run_forked

FLAGS = [
    *("--model=fastnet", "--widths=4,8", "--image_size=16", "--dropout=0.2", "--batch_size=8", "--epochs=4"),
    *("--flip=random", "--keep_checkpoints=2", "--log_every_steps=2"),
]


def killed_at(server, pattern, arguments, log):
    """Runs a command in a process, and kills that while its first matching request is on the way."""
    others, killed = set(multiprocessing.active_children()), []

    def meddle(method, key):
        if not killed and re.search(pattern, f"{method} {key}"):
            killed.extend(set(multiprocessing.active_children()) - others)
            killed[0].kill()
            return 500
        return None

    server.meddle = meddle
    status, output = run_forked(arguments, log, prepare=shorten_waits)
    server.meddle = None
    assert status == -signal.SIGKILL and killed, output
    return output


def test_a_run_in_a_store_is_scored_and_asked(bucket, server, tiny_run, tiny_photos, capsys):
    bucket.upload(tiny_run, "run")
    image = tiny_photos / "test/red/0.jpg"
    bucket.write("new/0.jpg", image.read_bytes())
    scores = kerastrain.evaluate(f"{bucket.url}/run")
    assert scores.accuracy == RunFolder(tiny_run).read_record().results.accuracy
    stored = bucket.read("run/evaluations/tiny-test/eval.json").decode()
    assert json.loads(stored)["accuracy"] == scores.accuracy and str(storage.cache_folder()) not in stored
    assert main(["predict", f"--run_dir={bucket.url}/run", f"{bucket.url}/new"]) == 0
    assert f"{bucket.url}/new/0.jpg" in capsys.readouterr().out


def test_an_unreadable_image_in_a_store_gets_no_heat_map(bucket, tiny_run, tiny_photos, tmp_path):
    bucket.write("new/0.jpg", (tiny_photos / "test/red/0.jpg").read_bytes())
    bucket.write("new/1.jpg", b"no picture")
    assert kerastrain.predict(f"{bucket.url}/new", run_dir=tiny_run, explain=tmp_path).num_errors == 1
    assert [path.name for path in tmp_path.glob("*.png")] == ["0.jpg.heat.png"]


@pytest.mark.thorough
def test_a_run_killed_during_uploads_ends_with_the_same_bits(
    bucket, server, new_machine, tiny_data, tmp_path
):
    status, output = run_forked(
        [*FLAGS, f"--data={tiny_data.folder}", f"--run_dir={tmp_path / 'whole'}", "--noexport"],
        tmp_path / "log",
    )
    assert status == 0, output
    bucket.upload(tiny_data.folder, "shards")
    command = [*FLAGS, f"--data={bucket.url}/shards", f"--run_dir={bucket.url}/run"]
    for request, resumed_at in (
        ("PUT run/checkpoints/step-00000012", None),
        ("DELETE run/checkpoints/step-00000006", 6),
        ("PUT run/export/1/variables/variables.data", 18),
    ):
        new_machine()
        output = killed_at(server, request, command, tmp_path / "log")
        assert re.findall(r"Resuming s3://\w+/run at step (\d+)", output) == [str(resumed_at)] * bool(
            resumed_at
        )
    half = bucket.keys("run/export/1/")
    assert half and "saved_model.pb" not in half
    new_machine()
    with pytest.raises(InputError, match="holds no exported model"):
        kerastrain.load(f"{bucket.url}/run/export")

    new_machine()
    run = kerastrain.train(run_dir=f"{bucket.url}/run")
    assert run.state == "finished" and run.export.version == 1
    stored = bucket.download("run", tmp_path / "stored")
    assert_identical(tmp_path / "whole", stored)
    assert RunFolder(stored).checkpoints.steps() == [18, 24]
    assert not list(stored.rglob(".*"))
    for name in ("run.json", "run.flags", "eval.json", "report.html", "export/models.config"):
        assert str(tmp_path / "machine") not in (stored / name).read_text(), name
    image = np.zeros((1, 16, 16, 3), np.uint8)
    served, trained = (
        kerastrain.load(place).predict(image) for place in (stored / "export", tmp_path / "whole")
    )
    np.testing.assert_allclose(served["probabilities"], trained["probabilities"], atol=1e-5)


@pytest.mark.thorough
def test_an_export_neither_replaces_nor_downloads_older_versions(
    bucket, server, new_machine, tiny_run, capsys
):
    bucket.upload(tiny_run / "export/1", "models/7")
    formats = "--export_format=saved_model,onnx"
    assert main(["export", f"--run_dir={tiny_run}", f"--export_dir={bucket.url}/models", formats]) == 0
    shown = capsys.readouterr().out
    assert f": {bucket.url}/models/8\n" in shown and "source=s3:" not in shown
    assert 'base_path: "/models/tiny"' in bucket.read("models/models.config").decode()
    uploads = [key for method, key in server.requests if method == "PUT" and key.startswith("models/8/")]
    assert uploads[-1] == "models/8/saved_model.pb"
    new_machine()
    with pytest.raises(InputError, match="never overwritten"):
        kerastrain.export(tiny_run, export_dir=f"{bucket.url}/models", model_version=7)
    for place in ("models", "models/onnx/8/model.onnx"):
        assert list(kerastrain.load(f"{bucket.url}/{place}").classes) == ["blue", "green", "red"]
    older = {key for method, key in server.requests if method == "GET" and key.startswith("models/7/")}
    assert all(key.endswith(".json") for key in older)  # Its classes are compared with the new version's.


@pytest.mark.thorough
def test_a_warm_start_from_a_store_equals_one_from_disk(bucket, new_machine, tiny_run, tiny_photos, tmp_path):
    bucket.upload(tiny_run, "first")
    flags = {"steps": 2, "batch_size": 8, "export": False, "eval_split": "none", "folds": 2}
    kerastrain.train(tiny_photos, tmp_path / "local", pretrained=tiny_run, **flags)
    kerastrain.train(tiny_photos, f"{bucket.url}/second", pretrained=f"{bucket.url}/first", **flags)
    stored = bucket.download("second", tmp_path / "stored")
    assert_identical(tmp_path / "local", stored)
    assert len(RunFolder(stored).read_seen().inherited) == 48
    assert f"--pretrained={bucket.url}/first\n" in (stored / "run.flags").read_text()
    assert not list(stored.glob("trials/*/*"))  # The folds' runs are deleted in the store too.


@pytest.mark.thorough
def test_a_run_goes_on_from_the_checkpoint_that_the_store_would_not_take(bucket, server, tiny_data, capsys):
    command = [
        *FLAGS,
        f"--data={tiny_data.folder}",
        f"--run_dir={bucket.url}/run",
        "--noexport",
        "--eval_split=none",
    ]
    server.fail("PUT run/checkpoints/step-00000012")
    assert main(command) == 1
    assert f"Error: Cannot write {bucket.url}/run/checkpoints/step-00000012" in capsys.readouterr().err
    assert bucket.keys("run/checkpoints/step-") == ["00000006.safetensors"]
    server.meddle = None
    assert main(command) == 0
    assert f"Resuming {bucket.url}/run at step 12." in capsys.readouterr().err
    assert bucket.keys("run/checkpoints/step-") == ["00000018.safetensors", "00000024.safetensors"]
