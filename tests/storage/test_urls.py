"""Addresses that are refused before any request."""

import sys

import pytest

from kerastrain.cli.parser import parse
from kerastrain.config.commands import COMMANDS
from kerastrain.errors import InputError
from kerastrain.main import main

PLACES = [
    (command, flag.name)
    for command in COMMANDS
    for flag in COMMANDS[command].flags().values()
    if "Path" in str(flag.hint) or flag.name in ("data", "input", "pretrained", "checkpoint")
]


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
