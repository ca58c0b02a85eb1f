import errno
import logging
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

import kerastrain
from kerastrain.cli import logs
from kerastrain.config.commands import COMMANDS
from kerastrain.config.logging import LoggingConfig
from kerastrain.main import main

WITHOUT_TENSORFLOW = """
import sys
from kerastrain.main import main
status = main(sys.argv[1:])
sys.exit(99 if {"tensorflow", "keras"} & set(sys.modules) else status)
"""
needs_full_device = pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")


def in_shell(words):
    command = f"{shlex.quote(sys.executable)} -m kerastrain.main {words}"
    return subprocess.run(command, shell=True, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--help"], 0, "convert"),
        (["train", "--helpfull"], 0, "--checkpoint_every_steps"),
        (["recipes"], 0, "lenet5_mnist"),
        (["--learning_rat=1"], 2, "Did you mean --learning_rate?"),
        (["trian"], 2, "Did you mean train?"),
        (["--data=nowhere", "--run_dir=run"], 2, "--data: nowhere does not exist"),
        (["--data=sample"], 2, "--run_dir is required"),
        (["--flagfile=none.flags"], 2, "none.flags does not exist"),
        (["--data=sample", "--run_dir=run", "--model=resnet19"], 2, "Did you mean resnet18?"),
        (["--data=my", "photos"], 2, "quote a value"),
        (["export", "--epochs=1"], 2, "a flag of `train`"),
        (["eval", "--run_dir=nowhere"], 2, "nowhere does not exist"),
    ],
)
def test_help_and_mistakes_are_answered_without_tensorflow(tmp_path, arguments, status, message):
    command = [sys.executable, "-c", WITHOUT_TENSORFLOW, *arguments]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == status
    assert message in (done.stderr if status else done.stdout)
    assert len(done.stderr.splitlines()) == bool(status)
    assert not list(tmp_path.iterdir())


def test_an_ascii_terminal_gets_escapes(tmp_path):
    (tmp_path / "in/café").mkdir(parents=True)
    Image.new("L", (4, 4)).save(tmp_path / "in/café/1.png")
    command = [sys.executable, "-m", "kerastrain.main", "convert", "--input=in", "--output=out"]
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = subprocess.run(command, cwd=tmp_path, env=ascii_only, capture_output=True, text=True)
    assert done.returncode == 0 and "caf\\xe9" in done.stdout, done.stderr


def test_help_lists_only_the_commands_own_flags(capsys):
    assert main(["convert", "--help"]) == 0
    shown = capsys.readouterr().out
    assert "--val_fraction" in shown and "--num_shards" not in shown and "convert --helpfull" in shown
    assert main(["convert", "--helpfull"]) == 0
    shown = capsys.readouterr().out
    assert "--num_shards" in shown and "--learning_rate" not in shown


@pytest.mark.parametrize("name", COMMANDS)
def test_the_main_flags_exist(name):
    assert set(COMMANDS[name].main.split()) <= COMMANDS[name].flags().keys()


@needs_full_device
@pytest.mark.parametrize("arguments", ["--help", "models"])
def test_results_sent_to_a_full_disk_give_one_line(arguments):
    done = in_shell(f"{arguments} > /dev/full")
    assert done.returncode == 1
    assert done.stderr.startswith("Error: Cannot write to standard output") and done.stderr.count("\n") == 1


@needs_full_device
@pytest.mark.parametrize("redirection", ["2> /dev/full", "2>&-", ">&- 2>&-"])
def test_a_mistake_keeps_its_status_when_it_cannot_be_shown(redirection):
    done = in_shell(f"trian {redirection}")
    assert (done.returncode, done.stdout) == (2, "")


@pytest.mark.parametrize("arguments", ["--help", "models"])
def test_a_closed_pipe_ends_the_command_in_silence(arguments):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "kerastrain.main", arguments]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (1, b"")


@needs_full_device
def test_a_log_file_on_a_full_disk_is_reported_once(capsys):
    with logs.logging_to(LoggingConfig(log_file="/dev/full")):
        for _ in range(3):
            logging.getLogger("kerastrain.test").info("a line")
    shown = capsys.readouterr().err
    assert shown.count("--log_file: cannot write") == 1 and len(shown.splitlines()) == 4


def test_a_log_file_under_a_file_is_refused_by_its_flag(capsys):
    assert main(["convert", f"--log_file={__file__}/run.log"]) == 2
    assert f"--log_file: {__file__} is a file" in capsys.readouterr().err


def test_a_full_disk_anywhere_else_gives_one_line(monkeypatch, capsys):
    def fail(values):
        raise OSError(errno.ENOSPC, "No space left on device", "some.file")

    monkeypatch.setattr("kerastrain.cli.recipes.run", fail)
    assert main(["recipes"]) == 1
    assert capsys.readouterr().err.startswith("Error: Cannot write some.file: the disk is full")


def test_the_log_has_a_level_and_its_file_rotates(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(logs, "ROTATE_BYTES", 100)
    log = logging.getLogger("kerastrain.test")
    with logs.logging_to(LoggingConfig(log_level="warning", log_file=tmp_path / "run.log")):
        log.info("hidden")
        for _ in range(30):
            log.warning("\x1b[2J" + "x" * 40)
    assert capsys.readouterr().err == ("Warning: \\x1b[2J" + "x" * 40 + "\n") * 30
    assert len(list(tmp_path.iterdir())) == 1 + logs.FILES_KEPT


@pytest.mark.parametrize("name", ["train", "convert", "inspect", "eval", "compare", "predict", "export"])
def test_a_command_alone_names_a_required_flag(name, capsys):
    assert main([name]) == 2
    assert re.fullmatch(r"Error: --\w+( or --\w+)* is required.*\n", capsys.readouterr().err)


@pytest.mark.parametrize(
    "function", ["convert", "inspect", "evaluate", "compare", "predict", "export", "dataset"]
)
def test_every_function_takes_its_required_flags_from_a_flagfile(function, tmp_path):
    lines = [f"--{name}={tmp_path}/nowhere" for name in ("data", "input", "run_dir", "runs")]
    (tmp_path / "f").write_text("\n".join([*lines, "--output=out.csv", "--epochs=2", "--log_level=error"]))
    with pytest.raises(kerastrain.InputError, match="nowhere does not exist"):
        getattr(kerastrain, function)(flagfile=tmp_path / "f")
