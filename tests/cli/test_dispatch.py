import logging
import os
import subprocess
import sys

import pytest
from PIL import Image

from kerastrain.cli import logs
from kerastrain.config.logging import LoggingConfig
from kerastrain.main import main

WITHOUT_TENSORFLOW = """
import sys
from kerastrain.main import main
status = main(sys.argv[1:])
sys.exit(99 if {"tensorflow", "keras"} & set(sys.modules) else status)
"""


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--help"], 0, "convert"),
        (["train", "--help"], 0, "--checkpoint_every_steps"),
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
    assert "--num_shards" in shown and "--learning_rate" not in shown


def test_the_log_has_a_level_and_its_file_rotates(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(logs, "ROTATE_BYTES", 100)
    log = logging.getLogger("kerastrain.test")
    with logs.logging_to(LoggingConfig(log_level="warning", log_file=tmp_path / "run.log")):
        log.info("hidden")
        for _ in range(30):
            log.warning("\x1b[2J" + "x" * 40)
    assert capsys.readouterr().err == ("Warning: \\x1b[2J" + "x" * 40 + "\n") * 30
    assert len(list(tmp_path.iterdir())) == 1 + logs.FILES_KEPT
