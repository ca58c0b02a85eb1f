"""Our results against those of the real TensorFlow Addons, which needs an environment of its own."""

import os
import subprocess
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from kerastrain.config.optimization import AveragingConfig, LossConfig, OptimizerConfig, ScheduleConfig
from kerastrain.tasks.single_label.losses import build_loss
from kerastrain.training.averaging import build_averagers
from kerastrain.training.optimizers import build_optimizer
from kerastrain.training.schedules import build_schedule
from tests.evaluation.made_up import outcomes_of

PYTHON = os.environ.get("KERASTRAIN_ADDONS_PYTHON")
pytestmark = pytest.mark.skipif(
    not PYTHON, reason="set KERASTRAIN_ADDONS_PYTHON to a Python that has tests/addons/requirements.txt"
)

RATE = 0.05
SGD, ALL = {"optimizer": "sgd"}, {"weight_decay_on": "all"}
# Addons' AdamW and SGDW do not multiply their decay by the learning rate.
DECAY = {"weight_decay": 0.01 / RATE}
LAMB = {"optimizer": "lamb", "weight_decay": 0.1, "epsilon": 1e-6}
FLAGS = {
    "adamw": {"optimizer": "adamw", **DECAY},
    "adamw_all": {"optimizer": "adamw", **DECAY, **ALL},
    "sgdw": {"optimizer": "sgdw", **DECAY},
    "sgdw_nesterov": {"optimizer": "sgdw", "nesterov": True, **DECAY},
    "lamb": LAMB,
    "lamb_all": {**LAMB, **ALL},
    "radam": {"optimizer": "radam", "weight_decay": 0.1, **ALL},
    "lookahead": {**SGD, "lookahead_steps": 5, "lookahead_decay": 0.7},
    "ranger": {"optimizer": "radam", "lookahead_steps": 6},
    "ema": {**SGD, "ema_decay": 0.6, "ema_warmup": False},
    "ema_warmup": {**SGD, "ema_decay": 0.6},
    "swa": {**SGD, "swa_start": 11 / 24, "swa_every_steps": 4},
}


@pytest.fixture(scope="module")
def addons(tmp_path_factory):
    output = tmp_path_factory.mktemp("addons") / "reference.npz"
    script = Path(__file__).with_name("write_reference.py")
    result = subprocess.run([PYTHON, "-I", script, output], capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    with np.load(output) as arrays:
        assert arrays["version"] == "0.23.0"
        return dict(arrays)


@pytest.mark.parametrize("name", FLAGS)
def test_weights_after_every_step_and_at_export(addons, name):
    network = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3)])
    network.set_weights([addons["first_kernel"], addons["first_bias"]])
    variables, steps = network.trainable_variables, len(addons["goal_bias"])
    optimizer = build_optimizer(OptimizerConfig.pick(FLAGS[name]), network)
    optimizer.learning_rate.assign(RATE)
    averagers = build_averagers(AveragingConfig.pick(FLAGS[name]), network, steps, steps)
    rows = []
    for step in range(steps):
        optimizer.apply([v.value - addons[f"goal_{v.name}"][step] for v in variables], variables)
        for averager in averagers:
            averager.update(tf.constant(True), tf.constant(step))
        rows.append(np.concatenate(network.get_weights(), axis=None))
    for averager in averagers:
        for variable, value in averager.averaged():
            variable.assign(value)
    rows.append(np.concatenate(network.get_weights(), axis=None))
    np.testing.assert_allclose(rows, addons[name], rtol=0, atol=1e-5)


@pytest.mark.parametrize(("name", "cycle_decay"), [("triangular", 1), ("triangular2", 0.5)])
def test_cyclical_rate(addons, name, cycle_decay):
    config = ScheduleConfig(
        schedule="cyclical", start_rate=0.01, learning_rate=0.1, cycles=56 / (2 * 8), cycle_decay=cycle_decay
    )
    np.testing.assert_allclose(build_schedule(config, 56, 56)(tf.range(56)), addons[name], rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "flags"), [("focal", {}), ("focal_other", {"focal_alpha": 0.6, "focal_gamma": 0.5})]
)
def test_focal_loss(addons, name, flags):
    loss = build_loss(LossConfig(loss="sigmoid_focal", **flags), [1] * 6)
    np.testing.assert_allclose(loss(addons["labels"], addons["logits"]), addons[name], rtol=1e-5)


def test_f1(addons):
    labels = addons["labels"]
    scores = outcomes_of(tf.nn.log_softmax(addons["logits"]).numpy(), labels, list("abcdef")).scores("test")
    np.testing.assert_allclose([row.f1 for row in scores.per_class], addons["f1_each"], rtol=1e-5)
    np.testing.assert_allclose(
        [scores.accuracy, scores.macro.f1, scores.weighted.f1],
        [addons[f"f1_{average}"] for average in ("micro", "macro", "weighted")],
        rtol=1e-5,
    )
