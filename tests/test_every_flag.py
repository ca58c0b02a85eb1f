"""Every flag is used by some test. Those that no package's tests use are shown to act here."""

import re
from pathlib import Path

import numpy as np
import pytest

import kerastrain
from kerastrain.config.commands import COMMANDS
from kerastrain.main import main
from kerastrain.runs.folder import RunFolder
from tests.release import sources
from tests.workflows.meddling import rows

TESTS = Path(__file__).parent
# These only parse flags, or need a GPU.
NO_PROOF = {TESTS / "release/test_flags.py", TESTS / "cli/test_parser.py", *TESTS.glob("gpu/*")}
# An epoch has two steps, and a weight moves by its gradient alone.
PLAIN = "--nopresets --noexport --eval_split=none --batch_size=24 --image_size=16 --keep_checkpoints=9"
PLAIN += " --optimizer=sgd --momentum=0 --weight_decay=0 --learning_rate=1 --schedule=constant"


def unused(flags, code):
    return [name for name in flags if not re.search(rf'--(no)?{name}\b|\b{name}=|"{name}"', code)]


def test_every_flag_is_used_by_a_test():
    code = "".join(path.read_text("utf-8") for path in TESTS.rglob("*.py") if path not in NO_PROOF)
    flags = sorted({name for command in COMMANDS.values() for name in command.flags()})
    assert not unused(flags, code), "Show what each of these does, in its package's tests or in this file."
    assert unused(["a", "b", "c", "d"], "--noa f(b=1) --cd d") == ["c", "d"]


def train(data, folder, flags):
    assert main([f"--data={data.folder}", f"--run_dir={folder}", *PLAIN.split(), *flags.split()]) == 0
    return RunFolder(folder)


def test_the_flags_that_say_how_often_and_the_limit_on_a_gradient(tiny_data, tmp_path, capsys):
    flags = "--model=fastnet --widths=4 --epochs=6 --clip_value=0.0001"
    flags += " --checkpoint_every_epochs=2 --validate_every_epochs=3 --print_every_steps=5"
    run = train(tiny_data, tmp_path, flags)
    assert run.checkpoints.steps() == [4, 8, 12]
    assert [row["step"] for row in rows(tmp_path) if "val_loss" in row] == [6, 12]
    assert re.findall(r"Step (\d+): loss", capsys.readouterr().err) == ["5", "10"]
    before, after = (kerastrain.load(tmp_path, checkpoint=step).keras_model for step in ("4", "8"))
    moves = [
        np.abs(a - b).max() for a, b in zip(before.trainable_weights, after.trainable_weights, strict=True)
    ]
    assert 0.0001 < max(moves) <= 4 * 0.0001 * 1.01


def test_a_save_by_the_clock_and_a_transformers_epsilon(tiny_data, tmp_path):
    flags = "--model=dinov2 --pretrained=none --patch_size=8 --transformer_size=1,8,2,8"
    flags += (
        " --layer_norm_epsilon=0.25 --steps=3 --checkpoint_every_steps=100 --checkpoint_every_minutes=1e-9"
    )
    assert train(tiny_data, tmp_path, flags).checkpoints.steps()[0] < 3
    layers = kerastrain.load(tmp_path).keras_model._flatten_layers()
    assert {layer.epsilon for layer in layers if hasattr(layer, "epsilon")} == {0.25}


def test_a_greater_randaugment_magnitude_changes_the_images_more(tiny_data):
    def images(**flags):
        return next(iter(kerastrain.dataset(tiny_data, "train", 48, image_size=16, **flags)))[0].numpy()

    plain = images()
    weak, strong = (np.abs(images(randaugment=1, randaugment_magnitude=x) - plain).mean() for x in (1, 30))
    assert strong > 1.5 * weak > 0


def test_a_named_column_gives_the_splits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sources.table()
    lines = [f"images/{x}.png,{sources.CLASSES[x % 2]},{'test' if x < 6 else 'train'}\n" for x in range(30)]
    Path("table/labels.csv").write_text("image,label,lot\n" + "".join(lines))
    flags = {"val_fraction": 0, "label_column": "label"}
    for column, wanted in (("lot", {"train": 24, "test": 6}), ("none", {"train": 30})):
        splits = kerastrain.convert("table/labels.csv", column, split_column=column, **flags).manifest.splits
        assert {name: split.num_examples for name, split in splits.items()} == wanted


def test_the_log_level_hides_what_is_below_it(capsys):
    for level, shown in (("debug", True), ("error", False)):
        assert main(["convert", f"--log_level={level}"]) == 2
        assert ("The error came from here" in capsys.readouterr().err) == shown


@pytest.mark.thorough
def test_doctor_finds_a_healthy_machine_healthy():
    assert main(["doctor"]) == 0
