"""Every flag in flags.txt is accepted as the docs spell it, and flagfiles mean what they did."""

import json
from pathlib import Path

import pytest

import kerastrain
from kerastrain.main import main

ROWS = [line.split() for line in Path(__file__).with_name("flags.txt").read_text().splitlines()]
FLAGS = {
    command: {name: values for owner, name, *values in ROWS if owner == command}
    for command in dict.fromkeys(row[0] for row in ROWS if row[0] != "#")
}
# Each command is given a missing path, which it names once its flags have passed. So no work is done.
STOPPED = {
    "train": ({"run_dir": "run"}, {"data": "nowhere"}),
    "convert": ({"output": "out"}, {"input": "nowhere"}),
    "inspect": ({}, {"data": "nowhere"}),
    "eval": ({}, {"run_dir": "nowhere"}),
    "compare": ({}, {"runs": "nowhere"}),
    "predict": ({"run_dir": "."}, {"input": "nowhere"}),
    "export": ({}, {"run_dir": "nowhere"}),
}
NEEDS = {"drop_at_epochs": {"schedule": "piecewise"}, "drop_at_steps": {"schedule": "piecewise"}}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("list.txt").touch()


def spellings(name, values):
    if values == ["switch"]:
        yield from ([f"--{name}"], [f"--no{name}"])
        values = ["true", "false"]
    yield from ([f"--{name}={value}"] for value in values)


def as_flags(values):
    return [f"--{name}={value}" for name, value in values.items()]


@pytest.mark.parametrize("command", FLAGS)
def test_every_flag_is_accepted(command, capsys):
    before, after = STOPPED.get(command, ({}, {}))
    for name, values in FLAGS[command].items():
        for spelling in spellings(name, values):
            status = main([command, *as_flags(before), *spelling, *as_flags(NEEDS.get(name, {}) | after)])
            message = capsys.readouterr().err
            if after:
                assert status == 2 and "nowhere does not exist" in message, (spelling, message)
            else:
                assert status == 0, (spelling, message)


@pytest.mark.parametrize("command", STOPPED)
def test_every_flag_is_a_keyword_argument(command):
    function = getattr(kerastrain, {"eval": "evaluate"}.get(command, command))
    before, after = STOPPED[command]
    for name, values in FLAGS[command].items():
        if name not in ("log_level", "log_file"):
            value = {"switch": True, "keras.callbacks:TerminateOnNaN": values}.get(values[0], values[0])
            with pytest.raises(kerastrain.InputError, match="nowhere does not exist"):
                function(**before | {name: value} | NEEDS.get(name, {}) | after)


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        ([], "convert"),
        (["-h"], "convert"),
        *((["convert", flag], "--output") for flag in ("-h", "--help", "--helpfull")),
        (["--data=x", "--helpfull"], "--checkpoint_every_steps"),
        (["--version"], f"kerastrain {kerastrain.__version__}"),
    ],
)
def test_the_ways_to_ask_for_help(arguments, shown, capsys):
    assert main(arguments) == 0 and shown in capsys.readouterr().out


@pytest.mark.parametrize(
    "arguments",
    [
        ["--data=nowhere", "--run_dir=run"],
        ["--data", "nowhere", "--run_dir", "eval"],
        ["--log_level=info", "export", "--run_dir=nowhere"],
        ["compare", ".", "nowhere"],
        ["compare", "--runs=.,nowhere"],
        ["compare", "nowhere", "--runs=."],
        ["predict", "list.txt", "--run_dir=.", "nowhere"],
        ["predict", "--run_dir=.", "--", "--nowhere"],
        ["convert", "--recipe=lenet_mnist", "--input=nowhere", "--output=out"],
    ],
)
def test_the_command_and_bare_arguments_are_found(arguments, capsys):
    assert main(arguments) == 2 and "nowhere does not exist" in capsys.readouterr().err


FLAGFILE = """\
# café: a comment

--model = fastnet   # after a value
  --widths=4, 8
--image_size=12
--exclude="list #1.txt"  # after quotes
--checkpoint='last'
--export_dir=C:\\new\\café#2
--model_name=json:" caf\\u00e9"
--nesterov  # after a switch
--noexport
--eager=yes
--clip_norm=1
--epochs=5
--warmup_steps=3
--flagfile=more.flags
"""


@pytest.mark.parametrize("through", ["command line", "Python"])
def test_spellings_give_the_same_values(project, through):
    Path("list #1.txt").write_text("red/1.png")
    Path("settings").mkdir()
    Path("settings/all.flags").write_bytes(FLAGFILE.replace("\n", "\r\n").encode("utf-16"))
    Path("settings/more.flags").write_text("--steps=1\n--warmup_fraction=0.5\n--seed=3\n--notensorboard")
    if through == "Python":
        flags = {"mean": [-0.5, 0, 1], "clip_norm": None, "presets": False, "seed": 4, "eval_split": "none"}
        kerastrain.train("photos", "new", flagfile=Path("settings/all.flags"), **flags)
    else:
        flags = "--seed=2 --flagfile settings/all.flags --mean -0.5,0,1 --clip_norm= --presets=false --seed=4"
        assert main([*flags.split(), "--data", "photos", "--run_dir=new", "--eval_split", "none"]) == 0
    wanted = {
        **{"model": "fastnet", "widths": [4, 8], "image_size": 12, "mean": [-0.5, 0, 1], "seed": 4},
        **{"model_name": " café", "checkpoint": "last"},
        **{"nesterov": True, "export": False, "eager": True, "tensorboard": False, "presets": False},
        **{"clip_norm": None, "epochs": None, "steps": 1, "warmup_steps": None, "warmup_fraction": 0.5},
    }
    settings = json.loads(Path("new/run.json").read_text(encoding="utf-8"))["settings"]
    assert {name: settings[name] for name in wanted} == wanted
    assert settings["exclude"].endswith("list #1.txt") and settings["export_dir"].endswith("C:\\new\\café#2")


def test_a_released_run_flags_file_is_read(project, capsys):
    assert main(["--flagfile=run/run.flags", "--data=nowhere", "--run_dir=new"]) == 2
    assert "nowhere does not exist" in capsys.readouterr().err
