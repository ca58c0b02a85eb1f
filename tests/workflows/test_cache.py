"""What `cache --prune_days` spares."""

import gc
import subprocess
import sys

import pytest

import kerastrain
from kerastrain import storage
from kerastrain.main import main

HOLDER = """
import sys
from pathlib import Path
from kerastrain import storage
with storage.holding():
    storage.hold(Path(sys.argv[1]))
    print("held", flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("KERASTRAIN_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_an_entry_stays_while_another_process_uses_it_and_goes_once_that_is_killed(cache, capsys):
    used, idle = (cache / "embeddings" / f"{name}-{'0' * 20}.sqlite" for name in ("used[1]", "idle"))
    for file in (used, idle):
        storage.write_text(file, "features")
    command = [sys.executable, "-c", HOLDER, str(used)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"held\n"
        assert main(["cache", "--prune_days=0"]) == 0
        assert used.exists() and not idle.exists()
        assert f"has yet to upload: {used.name}." in capsys.readouterr().out
        holder.kill()
    assert [entry.path for entry in kerastrain.cache(prune_days=0).pruned] == [used]


def test_an_input_pipeline_keeps_its_converted_data_for_as_long_as_it_lives(cache, tiny_photos):
    batches = kerastrain.dataset(tiny_photos, "test", 100).take(1)
    gc.collect()
    assert [entry.kind for entry in kerastrain.cache(prune_days=0).in_use] == ["converted data"]
    assert len(list(batches)) == 1
    del batches
    gc.collect()
    assert [entry.kind for entry in kerastrain.cache(prune_days=0).pruned] == ["converted data"]


def test_a_folder_outside_the_cache_is_not_touched(cache, tmp_path):
    (tmp_path / "shards").mkdir()
    before = (tmp_path / "shards").stat().st_mtime_ns
    with storage.holding():
        storage.hold(tmp_path / "shards")
    assert (tmp_path / "shards").stat().st_mtime_ns == before and not cache.exists()
