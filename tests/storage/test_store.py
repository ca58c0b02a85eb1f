"""Copies, retries and claims, against an S3 server on loopback."""

import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fsspec
import numpy as np
import pytest

import kerastrain
from kerastrain import storage
from kerastrain.config.data import ConversionConfig
from kerastrain.errors import InputError, KerastrainError
from kerastrain.main import main
from kerastrain.runs.folder import RunFolder
from kerastrain.storage import Location, claims, disk, store
from kerastrain.workflows.convert import open_data
from tests.release import sources
from tests.workflows.meddling import ROOT


def copy_of(url):
    return Location.of(url)


def opened(url, **flags):
    return open_data(url, ConversionConfig.pick(flags))


def texts(folder):
    return {file.name: file.read_text() for file in folder.rglob("[!.]*") if file.is_file()}


def refuse():
    raise InputError("busy")


def test_shards_go_to_the_store_and_come_back(bucket, new_machine, tiny_photos, tiny_data, capsys):
    command = ["convert", f"--input={tiny_photos}", f"--output={bucket.url}/x", "--num_shards=2"]
    assert main(command) == 0
    assert f"train --data={bucket.url}/x " in capsys.readouterr().out
    assert bucket.keys("x/") == sorted(file.name for file in tiny_data.folder.iterdir())
    new_machine()
    assert main(command) == 2
    assert f"{bucket.url}/x already holds a data set" in capsys.readouterr().err
    assert opened(f"{bucket.url}/x/manifest.json").fingerprint == tiny_data.fingerprint


def test_each_kind_of_source_reads_as_it_does_from_disk(bucket, new_machine, tmp_path):
    sources.table()
    shutil.copytree(Path(__file__).parents[1] / "fixtures/v1_photos/photos", "table/photos")
    shutil.make_archive("table/photos", "zip", "table/photos")
    Path("table/exclude.txt").write_text("red/1.png\n")
    bucket.upload(Path("table"), "a b/é")
    columns = {"path_column": "image", "label_column": "2"}
    for name, flags in (
        ("labels.csv", columns),
        ("photos", {"exclude": "{}/exclude.txt"}),
        ("photos.zip", {}),
    ):
        new_machine()
        local, remote = (
            open_data(
                f"{top}/{name}",
                ConversionConfig.pick({flag: value.format(top) for flag, value in flags.items()}),
            )
            for top in ("table", f"{bucket.url}/a b/é")
        )
        assert remote.fingerprint == local.fingerprint, name
    assert [file.name for file in copy_of(f"{bucket.url}/a b/é").iterdir()] == ["photos.zip"]


def test_arrays_bring_their_class_list_and_no_more(bucket):
    np.savez("x.npz", x_train=np.arange(160, dtype=np.uint8).reshape(10, 4, 4), y_train=[0, 1] * 5)
    for key, content in {"x.npz": Path("x.npz").read_bytes(), "classes.txt": b"a\nb\n", "huge": b""}.items():
        bucket.write(key, content)
    assert opened(f"{bucket.url}/x.npz").manifest.classes == ("a", "b")
    assert not copy_of(f"{bucket.url}/huge").exists()


def test_a_copy_follows_the_store_and_downloads_only_what_changed(bucket, server):
    for key in ("x/kept", "x/changed", "x/class/gone", "x/marker/", "x2/neighbour"):
        bucket.write(key, b"" if key.endswith("/") else b"old")
    folder = copy_of(f"{bucket.url}/x")
    assert storage.fetch(folder) and texts(folder) == dict.fromkeys(("kept", "changed", "gone"), "old")
    bucket.write("x/changed", b"new")
    bucket.delete("x/class/gone")
    server.requests.clear()
    assert storage.fetch(folder) and texts(folder) == {"kept": "old", "changed": "new"}
    assert not (folder / "class").exists()
    assert {key for _, key in server.requests if key} == {"x/changed"}


def test_an_emptied_cache_deletes_nothing_in_the_store(bucket):
    folder = copy_of(f"{bucket.url}/run")
    with RunFolder(folder).locked():
        storage.write_text(folder / "first", "1")
        (folder / "first").unlink()
        storage.write_text(folder / "second", "2")
    assert bucket.keys("run/") == ["first", "second"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--input=B/missing --output=out", "--input: B/missing does not exist"),
        ("--input=sample --output=B/mine", "B/mine is not empty (it holds notes.txt)"),
        ("--input=sample --output=B/mine/notes.txt", "B/mine/notes.txt is a file"),
        ("--input=sample --output=B-typo/x", "Check the bucket's name"),
        ("--input=sample --output=B!/x", "Check the address"),
        ("--input=sample --output=B/denied", "the credentials and their rights"),
    ],
)
def test_mistakes_are_named_by_their_url(arguments, message, bucket, server, capsys):
    bucket.write("mine/notes.txt", b"mine")
    server.fail("PUT denied/", 403)
    assert main(["convert", *arguments.replace("B", bucket.url).split()]) == 2
    assert message.replace("B/", f"{bucket.url}/") in capsys.readouterr().err
    assert bucket.keys() == ["mine/notes.txt"]


def test_passing_errors_are_retried(bucket, server, caplog):
    server.fail("PUT file", times=2)
    storage.write_text(copy_of(f"{bucket.url}/file"), "text")
    assert bucket.read("file") == b"text" and caplog.text.count("Trying again") == 2


def convert_until_the_store_fails(server, photos, url):
    server.fail("PUT x/train-00001")
    with pytest.raises(KerastrainError, match="Repeat the command when the store answers"):
        kerastrain.convert(photos, url, num_shards=3)


def convert_until_killed(server, photos, url):
    def meddle(method, key):
        if (method, key) == ("PUT", "x/manifest.json"):
            process.kill()
            return 500
        return None

    server.meddle = meddle
    flags = [f"--input={photos}", f"--output={url}", "--num_shards=3"]
    process = subprocess.Popen([sys.executable, "-m", "kerastrain.main", "convert", *flags], cwd=ROOT)
    assert process.wait() == -signal.SIGKILL


@pytest.mark.parametrize(
    "cut_short",
    [convert_until_the_store_fails, pytest.param(convert_until_killed, marks=pytest.mark.thorough)],
)
def test_half_a_data_set_is_never_read(cut_short, bucket, server, new_machine, tiny_photos, tiny_data):
    url = f"{bucket.url}/x"
    cut_short(server, tiny_photos, url)
    server.meddle = None
    assert "train-00000-of-00003.tfrecord" in bucket.keys("x/") and "manifest.json" not in bucket.keys("x/")
    for machine in (lambda: None, new_machine):
        machine()
        with pytest.raises(InputError, match="nothing whole has been uploaded"):
            opened(url)
    kerastrain.convert(tiny_photos, url, num_shards=2)
    assert bucket.keys("x/") == sorted(file.name for file in tiny_data.folder.iterdir())


def leave_unsent(bucket, server):
    """Saves one file of a run, and fails to upload its next state."""
    folder = copy_of(f"{bucket.url}/run")
    with pytest.raises(KerastrainError, match="earlier is intact"), RunFolder(folder).locked():
        storage.write_text(folder / "state", "sent")
        server.fail("PUT run/state")
        storage.write_text(folder / "state", "unsent")
    server.meddle = None
    assert bucket.read("run/state") == b"sent"
    return folder


def test_a_lasting_error_loses_nothing(bucket, server, caplog):
    folder = leave_unsent(bucket, server)
    storage.fetch(folder)
    with caplog.at_level("INFO"), RunFolder(folder).locked():
        assert texts(folder) == {"state": "unsent"}
    assert bucket.read("run/state") == b"unsent" and "Waiting" not in caplog.text


def test_unsent_files_never_replace_the_work_of_a_later_machine(bucket, server, new_machine):
    first = new_machine()
    folder = leave_unsent(bucket, server)
    new_machine()
    with RunFolder(elsewhere := copy_of(f"{bucket.url}/run")).locked():
        assert texts(elsewhere) == {"state": "sent"}
        storage.write_text(elsewhere / "state", "later")
    new_machine(first)
    with RunFolder(folder).locked():
        assert texts(folder) == {"state": "later"}
    assert bucket.read("run/state") == b"later"


def test_a_living_writer_keeps_another_machine_out(bucket, monkeypatch):
    monkeypatch.setattr(disk, "LEASE_SECONDS", 4.0)
    folder = copy_of(f"{bucket.url}/run")
    rival = claims.Claim(folder, "rival", refuse)
    with (
        rival.renewed(),
        pytest.raises(InputError, match="another process is training"),
        RunFolder(folder).locked(),
    ):
        pass
    rival.release()
    with RunFolder(folder).locked():
        assert claims.holder(folder) not in ("rival", None)


def test_a_writer_that_was_taken_over_writes_and_deletes_no_more(bucket):
    folder = copy_of(f"{bucket.url}/run")
    with pytest.raises(KerastrainError, match="has taken over"), RunFolder(folder).locked():
        storage.write_text(folder / "state", "first")
        bucket.write("run/.writer/00000002", b"rival 1")
        with pytest.raises(KerastrainError, match="has taken over"):
            storage.remove(folder / "state")
        storage.write_text(folder / "state", "second")
    assert bucket.read("run/state") == b"first" and claims.holder(folder) == "rival"


def test_writers_that_start_together_take_turns(bucket, server, monkeypatch):
    monkeypatch.setattr(disk, "LEASE_SECONDS", 10.0)
    folder, together, inside = copy_of(f"{bucket.url}/models"), threading.Barrier(3), []
    first_tries = iter(range(3))

    def meddle(method, key):  # Each has seen the folder free before any of them claims it.
        if method == "PUT" and next(first_tries, None) is not None:
            together.wait(60)

    def write(token):
        claim = claims.Claim(folder, token, lambda: None)
        inside.append(token)
        time.sleep(0.1)
        inside.append(token)
        claim.release()

    server.meddle = meddle
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write, "xyz"))
    assert inside[::2] == inside[1::2] and sorted(inside[::2]) == list("xyz")


def test_neighbours_in_a_listing_are_neither_copied_nor_deleted(bucket, monkeypatch):
    def by_the_start_of_the_name(url, detail):  # as gcsfs did before 2025.3.1
        everything = find(bucket.url, detail=detail)
        listed.append({key: value for key, value in everything.items() if f"s3://{key}".startswith(url)})
        return listed[-1]

    client, listed = fsspec.filesystem("s3", use_listings_cache=False), []
    find = client.find
    monkeypatch.setattr(client, "find", by_the_start_of_the_name)
    for key in ("models/1/model", "models/10/model", "models/1.txt"):
        bucket.write(key, b"kept")
    version = copy_of(f"{bucket.url}/models/1")
    assert storage.fetch(version) and [path.name for path in version.parent.iterdir()] == ["1"]
    storage.remove(version)
    assert len(listed[-1]) == 3
    assert bucket.keys() == ["models/1.txt", "models/10/model"]


def test_a_refused_claim_is_no_outage_when_the_server_names_no_condition(bucket, server):
    server.fail("PUT claim", 412)
    with pytest.raises(FileExistsError):
        store.write(copy_of(f"{bucket.url}/claim"), b"mine", exclusive=True)
    assert server.requests.count(("PUT", "claim")) == 1


def test_a_listing_that_races_with_a_first_write_finds_nothing_yet(bucket, server):
    def meddle(method, key):  # The listing was empty, and the client now asks what the name is.
        if (method, key) == ("HEAD", "run"):
            bucket.write("run/first", b"1")

    server.meddle, folder = meddle, copy_of(f"{bucket.url}/run")
    assert storage.names(folder) == []
    assert storage.names(folder) == ["first"]


def test_rights_under_the_prefix_are_enough(bucket, server, new_machine, tiny_photos, tiny_data):
    server.allowed_prefix, url = "team/x/", f"{bucket.url}/team/x"
    kerastrain.convert(tiny_photos, url, num_shards=2)
    new_machine()
    assert opened(url).fingerprint == tiny_data.fingerprint
    with pytest.raises(InputError, match="the credentials and their rights"):
        opened(f"{bucket.url}/team")

    server.allowed_prefix = "runs/first/"
    run = RunFolder(copy_of(f"{bucket.url}/runs/first"))
    run.require_usable()
    with run.locked():
        storage.write_text(run.path / "state", "saved")
    assert bucket.read("runs/first/state") == b"saved"


def test_a_table_needs_no_rights_above_its_folder(bucket, server):
    for key in ("set/labels.csv", "set/1.png", "images/2.png"):
        bucket.write(key, b"")
    server.allowed_prefix, table = "set/", copy_of(f"{bucket.url}/set/labels.csv")
    storage.fetch_around(table, ".", "../images", "../../other-bucket")
    assert set(texts(table.parents[1])) == {"labels.csv", "1.png"}


def test_pruning_spares_copies_that_are_in_use_or_unsent(bucket, server):
    bucket.write("x/file", b"")
    with storage.holding():
        storage.fetch(copy_of(f"{bucket.url}/x"))
        assert not kerastrain.cache(prune_days=0).pruned
    assert [entry.kind for entry in kerastrain.cache(prune_days=0).pruned] == ["copies of object stores"]
    folder = leave_unsent(bucket, server)
    assert not kerastrain.cache(prune_days=0).pruned and texts(folder) == {"state": "unsent"}
