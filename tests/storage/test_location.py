"""Addresses and their copies, as far as they need no request."""

import json
import logging
import os
import pickle
import sys
from pathlib import Path

import pytest

from kerastrain import storage
from kerastrain.cli.logs import logging_to
from kerastrain.cli.parser import parse
from kerastrain.config.commands import COMMANDS
from kerastrain.config.logging import LoggingConfig
from kerastrain.errors import InputError
from kerastrain.main import main
from kerastrain.storage import Location

PLACES = [
    (command, flag.name)
    for command in COMMANDS
    for flag in COMMANDS[command].flags().values()
    if "Path" in str(flag.hint) or flag.name in ("data", "input", "pretrained", "checkpoint")
]


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("KERASTRAIN_CACHE", str(tmp_path))
    return tmp_path.resolve()


def test_libraries_get_the_copy_and_people_the_address(cache):
    file = (Location.of("S3://bucket/a b/") / "x/y.txt").with_name("é.json").resolve()
    copy = cache / "remote/s3/bucket/a b/x/é.json"
    assert (os.fspath(file), str(file), file) == (str(copy), str(copy), copy)
    assert f"{file}" == file.address == Location.of(copy).address == "s3://bucket/a b/x/é.json"
    assert f"{pickle.loads(pickle.dumps(file)).parent}" == "s3://bucket/a b/x"
    assert Location.of(Path("gs://bucket/x")).address == "gs://bucket/x"


def test_a_place_on_disk_is_its_own_address(cache):
    for path in ("photos", "remote/s3/bucket", cache / "remote/receipts/x"):
        assert f"{Location.of(path)}" == str(path)
    assert Location.of("~/x") == Path.home() / "x"


def test_stored_files_and_logs_give_paths_as_addresses(cache, capsys):
    copy = cache / "remote/s3/bucket/x"
    storage.write_json(cache / "file", {"paths": [copy, Path("photos")]})
    assert json.loads((cache / "file").read_text()) == {"paths": ["s3://bucket/x", "photos"]}
    with logging_to(LoggingConfig()):
        logging.getLogger("kerastrain.test").info("Wrote %s in %d s.", copy, 2)
    assert capsys.readouterr().err == "Wrote s3://bucket/x in 2 s.\n"


def test_every_flag_for_a_place_refuses_another_scheme_by_name():
    for command, flag in [*PLACES, ("train", "flagfile")]:
        with pytest.raises(InputError, match=f"--{flag}: hdfs:// is not supported"):
            parse(command, [f"--{flag}=hdfs://cluster/x"])


@pytest.mark.parametrize(
    ("command", "argument", "message"),
    [
        ("convert", "--output=s3://", "needs the name of a bucket"),
        ("convert", "--output=s3://bucket/../../x", "may not hold '..'"),
        ("convert", "--log_file=s3://bucket/log.txt", "--log_file cannot be in an object store"),
        ("predict", "--output=gs://bucket/answers.csv", "--output cannot be in an object store"),
    ],
)
def test_an_address_that_cannot_be_used(command, argument, message):
    with pytest.raises(InputError, match=message):
        parse(command, [argument])


@pytest.mark.parametrize(("scheme", "module", "extra"), [("gs", "gcsfs", "gcs"), ("s3", "s3fs", "s3")])
def test_a_missing_extra_is_named(scheme, module, extra, tiny_photos, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.chdir(tmp_path)
    assert main(["convert", f"--input={tiny_photos}", f"--output={scheme}://bucket/x"]) == 2
    assert f"pip install 'kerastrain[{extra}]'" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
