"""Numbers and speed, which only a real GPU can show."""

import keras
import pytest
import tensorflow as tf

import kerastrain
from kerastrain.config.model import ModelConfig
from kerastrain.training.agreement import compare_with_float32
from tests.workflows.meddling import assert_identical

pytestmark = pytest.mark.card
TRAIN_ONLY = {"eval_split": "none", "export": False, "strategy": "single"}


def test_the_doctor_passes():
    assert [check for check in kerastrain.doctor().checks if not check.passed] == []


@pytest.mark.parametrize("xla", [False, True])
@pytest.mark.parametrize(("model", "size"), [("lenet5", 32), ("resnet18", 64), ("dinov2", 56)])
def test_a_float16_update_is_near_the_cpus_in_float32(model, size, xla):
    found = compare_with_float32(ModelConfig(model=model), size, tf.distribute.get_strategy(), xla)
    assert found.difference < 0.15 and found.skips_overflow


def test_mixed_precision_learns_as_float32_does_and_is_exported(tmp_path):
    mixed, plain = (
        kerastrain.train(run_dir=tmp_path / precision, recipe="quickstart", precision=precision)
        for precision in ("mixed_float16", "float32")
    )
    assert mixed.accuracy > 0.8 and mixed.accuracy == pytest.approx(plain.accuracy, abs=0.03)
    assert mixed.export.check.loader == "c++"


def test_deterministic_ops_resume_to_the_same_bits(tiny_data, tmp_path):
    flags = TRAIN_ONLY | {"model": "fastnet", "widths": (8, 16), "image_size": 16, "epochs": 3}
    kerastrain.train(tiny_data, tmp_path / "whole", deterministic_ops=True, **flags)
    paused = kerastrain.train(tiny_data, tmp_path / "cut", deterministic_ops=True, max_minutes=1e-9, **flags)
    assert paused.state == "paused"
    kerastrain.train(run_dir=tmp_path / "cut")
    assert_identical(tmp_path / "whole", tmp_path / "cut")


class Clock(keras.callbacks.Callback):
    """Keeps the seconds that a step computes for, in the second half of the run."""

    every_steps = 30

    def on_train_begin(self, logs=None):
        self.readings = []

    def on_train_batch_end(self, batch, logs=None):
        context = self.model.context
        if context.step % self.every_steps == 0:
            self.readings.append(context.step_seconds - context.input_seconds)

    @property
    def seconds(self):
        return (self.readings[1] - self.readings[0]) / self.every_steps


def test_float16_and_xla_each_make_resnet50_faster(tmp_path):
    gpu = tf.config.get_visible_devices("GPU")[0]
    if tf.config.experimental.get_device_details(gpu).get("compute_capability", (0, 0)) < (7, 0):
        pytest.skip("this GPU has no tensor cores")
    flags = TRAIN_ONLY | {"model": "resnet50", "pretrained": "", "image_size": 224, "batch_size": 48}
    seconds = []
    for precision, xla in (("float32", "false"), ("mixed_float16", "false"), ("mixed_float16", "true")):
        clock, name = Clock(), f"{precision}, xla={xla}"
        kerastrain.train(
            "sample", tmp_path / name, steps=60, precision=precision, xla=xla, callbacks=[clock], **flags
        )
        seconds.append(clock.seconds)
        print(f"{name}: {flags['batch_size'] / clock.seconds:,.0f} images a second")
    assert seconds[0] > seconds[1] > seconds[2]
