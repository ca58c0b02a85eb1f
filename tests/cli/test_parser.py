import codecs
import importlib
import re
from pathlib import Path

import pytest
from absl import flags as absl_flags
from hypothesis import given
from hypothesis import strategies as st

from kerastrain import InputError
from kerastrain.cli.parser import parse, split_command
from kerastrain.config.commands import COMMANDS
from kerastrain.config.data import ConvertConfig
from kerastrain.config.flagfile import as_flagfile, with_files


def test_commas_separate_paths_unless_they_are_part_of_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("Smith, J.jpg").touch()
    assert parse("predict", ["--input=Smith, J.jpg"]) == {"input": (Path("Smith, J.jpg"),)}
    assert parse("compare", ["--runs=a,b"]) == {"runs": (Path("a"), Path("b"))}


def test_the_command_defaults_to_train_and_may_follow_flags():
    assert split_command(["--data", "eval"]) == ("train", ["--data", "eval"])
    assert split_command(["--flagfile=a", "eval", "--split=test"]) == (
        "eval",
        ["--flagfile=a", "--split=test"],
    )


def test_the_usual_spellings():
    arguments = ["--run_dir", "a b", "--noexport", "--nesterov", "--eager=false", "--mean", "-0.5,0,1"]
    expected = {
        "run_dir": Path("a b"),
        "export": False,
        "nesterov": True,
        "eager": False,
        "mean": (-0.5, 0, 1),
    }
    assert parse("train", arguments) == expected
    assert parse("compare", ["a", "--", "--b"]) == {"runs": ("a", "--b")}


@pytest.mark.parametrize(
    ("command", "arguments", "advice"),
    [
        ("train", "--no-export", "Did you mean --noexport?"),
        ("train", "--no_export", "Did you mean --noexport?"),
        ("train", "--learning-rate 0.1", "Did you mean --learning_rate?"),
        ("train", "--ema-warmup", "Did you mean --ema_warmup?"),
        ("train", "--export false", "write --export=false."),
        ("predict", "a.jpg --overwrite False", "write --overwrite=False."),
        ("train", "--noexport true", "does not know what 'true' is for"),
        ("train", "-help", "Did you mean --help?"),
        ("train", "--helpshort", "Did you mean --help"),
        ("train", "--seed", "Write --name=value"),
        ("train", "--flagfile", "write --flagfile=VALUE"),
    ],
)
def test_a_wrong_spelling_gets_the_right_one(command, arguments, advice):
    with pytest.raises(InputError, match=re.escape(advice)):
        parse(command, arguments.split())


def test_later_flags_win_and_so_does_the_later_of_epochs_and_steps():
    values = parse("train", ["--batch_size=1", "--recipe=lenet5_mnist", "--steps=7"])
    assert (values["batch_size"], values["steps"], values["epochs"]) == (32, 7, None)
    values = parse("train", ["--recipe=lenet_mnist", "--epochs=2"])
    assert (values["steps"], values["epochs"]) == (None, 2)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_flagfiles_from_any_editor(tmp_path, encoding):
    (tmp_path / "base.flags").write_text("--seed=4")
    lines = [
        "# café",
        "",
        '  --data="C:\\new photos\\café #1" ',
        "--epochs = 3  # short",
        "--flagfile=base.flags",
    ]
    (tmp_path / "f").write_bytes(codecs.encode("\r\n".join(lines), encoding))
    values = parse("train", [f"--flagfile={tmp_path / 'f'}"])
    assert values == {"data": "C:\\new photos\\café #1", "epochs": 3, "steps": None, "seed": 4}


@given(st.text(st.sampled_from(list("ab- \"'#\\\n\t=é:")) | st.characters(codec="utf-8")))
def test_any_text_survives_a_written_flagfile(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "written.flags"
    path.write_text(as_flagfile({"data": text}), encoding="utf-8")
    assert parse("train", [f"--flagfile={path}"]) == {"data": text}


def test_undefok_passes_over_the_unknown_flags_that_it_names(tmp_path):
    (tmp_path / "f").write_text("--colour=red\n--noshiny\n--seed=1")
    assert parse("train", [f"--flagfile={tmp_path / 'f'}", "--undefok", "colour,shiny,seed"]) == {"seed": 1}
    assert parse("export", ["--undefok=epochs", "--epochs=2"]) == {}
    with pytest.raises(InputError, match="line 2: Unknown flag --noshiny"):
        parse("train", ["--undefok=colour", f"--flagfile={tmp_path / 'f'}"])


def test_a_flag_is_not_taken_for_a_missing_value():
    with pytest.raises(InputError, match="--data needs a value"):
        parse("train", ["--data", "--run_dir=run"])


def test_the_programs_own_absl_flags_are_left_alone():
    before = set(absl_flags.FLAGS)
    parse("train", ["--seed=1"])
    assert set(absl_flags.FLAGS) == before and "seed" not in before


def test_another_name_for_a_choice_is_replaced():
    assert parse("train", ["--optimizer=momentum", "--precision=O2"]) == {
        "optimizer": "sgd",
        "precision": "mixed_float16",
    }


def test_a_flagfile_means_the_same_in_python(tmp_path):
    path = tmp_path / "f"
    path.write_text("--recipe=lenet_mnist\n--input=photos\n--max_side=9\n--top_k=2\n--undefok=x\n--x")
    wanted = {"num_shards": 5, "val_fraction": 0, "input": "photos", "max_side": 20}
    assert parse("convert", [f"--flagfile={path}", "--max_side=20"]) == wanted
    assert with_files({"max_side": 20, "flagfile": path}, ConvertConfig) == wanted


def test_what_released_runs_wrote_in_their_flagfile_is_still_read(tmp_path):
    (tmp_path / "run.flags").write_text("--conversion_version=2\n--pretrained=hf_hub:timm/resnet18.a1_in1k\n")
    assert parse("train", [f"--flagfile={tmp_path / 'run.flags'}"]) == {"pretrained": "timm/resnet18.a1_in1k"}


@pytest.mark.parametrize(
    "path",
    sorted(Path(__file__).parents[1].glob("fixtures/**/run.flags")),
    ids=lambda path: "/".join(path.parts[-3:-1]),
)
def test_every_setting_of_a_released_run_is_read(path):
    names = set(re.findall(r"^--(\w+)=", path.read_text(), re.MULTILINE)) - {"conversion_version"}
    assert names <= parse("train", [f"--flagfile={path}"]).keys()


def test_a_flagfile_may_hold_other_commands_flags():
    assert parse("convert", ["--recipe=lenet_mnist"]) == {"num_shards": 5, "val_fraction": 0}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\n--epoch=3", r"f, line 2: Unknown flag --epoch\. Did you mean --epochs\?"),
        ("--epochs=three", "f, line 1: --epochs must be a number"),
        ("epochs: 3", "line 1: 'epochs: 3' is not one flag"),
        ("--epochs 3", "line 1: '--epochs 3' is not one flag. Write one --name=value"),
        ("// slower", "and # before a comment"),
        ("--run_dir=a --seed=1", "is not one flag"),
        ("--run_dir=a \\\n--seed=1", "line 1: .* is not one flag"),
        ("--run-dir=a", r"line 1: Unknown flag --run-dir\. Did you mean --run_dir\?"),
        ("--epochs", "needs a value"),
        ("--flagfile=", "needs a value"),
        ("--noexport=true", "--noexport=true does not take an argument"),
        ("--noepochs", "Unknown flag --noepochs"),
        ("--flagfile=f", "includes itself"),
        ("--recipe=quickstar", "Did you mean quickstart"),
    ],
)
def test_a_bad_flagfile_is_explained(tmp_path, content, message):
    (tmp_path / "f").write_text(content)
    with pytest.raises(InputError, match=message):
        parse("train", [f"--flagfile={tmp_path / 'f'}"])


def test_no_command_has_two_flags_of_one_name():
    for command in (command for command in COMMANDS.values() if command.config):
        module, name = command.config.split(".")
        names = [
            flag.name
            for flag in getattr(importlib.import_module(f"kerastrain.config.{module}"), name).flags()
        ]
        assert sorted(names) == sorted(set(names))
