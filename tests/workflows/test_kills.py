"""Real processes, killed and started again."""

import random
import signal

import pytest

from kerastrain.runs.folder import RunFolder
from tests.workflows.meddling import assert_identical, last_arrays, run_forked

FLAGS = [
    *("--model=fastnet", "--widths=8,16", "--image_size=16", "--dropout=0.2", "--batch_size=8"),
    *("--crop=resized", "--flip=random", "--color_jitter=0.2", "--mixup=0.2", "--ema_decay=0.9"),
    # The scale keeps doubling until it overflows, so skipped steps fall all along the run.
    *("--precision=mixed_float16", "--loss_scale_growth_steps=3"),
    *("--checkpoint_every_steps=5", "--log_every_steps=2", "--noexport", "--eval_split=none"),
]


def kill_and_compare(data, folder, kills, steps):
    flags = [*FLAGS, f"--data={data.folder}", f"--steps={steps}"]
    status, output = run_forked([*flags, f"--run_dir={folder / 'whole'}"], folder / "log")
    assert status == 0, output
    assert last_arrays(folder / "whole")["counters/skipped"] > 2

    chance = random.Random(0)
    flags.append(f"--run_dir={folder / 'cut'}")
    # The last part is left free, so that the run cannot finish before a delayed signal.
    for index, step in enumerate(sorted(chance.sample(range(6, steps - 60), kills))):
        kill = {"step": step, "name": ("SIGKILL", "SIGTERM", "SIGKILL", "SIGINT")[index % 4]}
        kill |= (
            {"saving_in": str(folder / "cut/checkpoints")}
            if index % 4 == 2
            else {"delay": chance.random() / 30}
        )
        status, output = run_forked(flags, folder / "log", kill)
        number = getattr(signal, kill["name"])
        assert status == (-number if number == signal.SIGKILL else 128 + number), output
        assert "Traceback" not in output
        if number != signal.SIGKILL:
            saved = RunFolder(folder / "cut").read_record().progress.step
            assert last_arrays(folder / "cut")["counters/steps"] == saved >= step

    status, output = run_forked(flags, folder / "log")
    assert status == 0 and "Resuming" in output, output
    assert_identical(folder / "whole", folder / "cut")
    assert not list((folder / "cut").rglob(".partial*"))


def test_a_killed_run_ends_bit_identical(tiny_data, tmp_path):
    kill_and_compare(tiny_data, tmp_path, kills=4, steps=120)


@pytest.mark.slow
def test_fifty_kills(tiny_data, tmp_path):
    kill_and_compare(tiny_data, tmp_path, kills=50, steps=600)
