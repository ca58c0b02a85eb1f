import logging
import math

import keras
import numpy as np
import pytest
import tensorflow as tf

from kerastrain.config.optimization import SCHEDULES, ScheduleConfig
from kerastrain.training.schedules import build_schedule

START, PEAK, END = 0.01, 0.1, 1e-3


def rates(total, steps_per_epoch=10, **flags):
    config = ScheduleConfig(**{"learning_rate": PEAK, "start_rate": START, "end_rate": END, **flags})
    return build_schedule(config, total, steps_per_epoch)(tf.range(total)).numpy()


def published(name, i, total, warmup):
    if name == "steps":
        return PEAK / 10 ** sum(i >= share * total for share in (0.3, 0.6, 0.8))
    if i < warmup:
        return PEAK * (i + 1) / warmup if name == "linear_cosine" else START + (PEAK - START) * i / warmup
    rest = total - warmup
    if name == "poly":
        return PEAK * (1 - (i - warmup) / rest) ** 2
    if name == "linear":
        return PEAK - (PEAK - END) * (i - warmup) / rest
    return PEAK * ((total - i) / rest * (1 + math.cos(0.94 * math.pi * i / rest)) / 2 + 1e-5)


@pytest.mark.parametrize("name", ["steps", "poly", "linear", "linear_cosine"])
@pytest.mark.parametrize(("total", "warmup_epochs"), [(15620, 5), (37, 0), (20, 5), (7810, 5), (1, 0)])
def test_published_schedules_match_at_every_step(name, total, warmup_epochs):
    warmup_epochs *= name != "steps"
    expected = [published(name, i, total, warmup_epochs * 1562) for i in range(total)]
    np.testing.assert_allclose(rates(total, 1562, schedule=name, warmup_epochs=warmup_epochs), expected, 2e-7)


def test_cosine_is_that_of_keras():
    stock = keras.optimizers.schedules.CosineDecay(START, 40, END / PEAK, warmup_target=PEAK, warmup_steps=10)
    np.testing.assert_allclose(rates(50, schedule="cosine", warmup_steps=10), [*map(stock, range(50))], 1e-5)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({"schedule": "constant"}, [1, 1, 1]),
        ({"schedule": "constant", "warmup_steps": 2}, [0, 0.5, 1, 1]),
        ({"schedule": "piecewise"}, [1, 1, 1]),
        ({"schedule": "piecewise", "drop_at_steps": "1,3"}, [1, 0.1, 0.1, 0.01]),
        ({"schedule": "piecewise", "drop_at_epochs": "1,1.5", "drop_factors": "0.5,4"}, [1, 1, 0.5, 2]),
        ({"schedule": "steps", "warmup_steps": 2}, [0, 0.5, 1, 0.1, 0.1, 0.1, 0.01, 0.01, 0.001, 0.001]),
        ({"schedule": "linear", "warmup_fraction": 1 / 3}, [0, 0.5, 1, 0.75, 0.5, 0.25]),
        ({"schedule": "one_cycle", "warmup_fraction": 0.5}, [0, 0.25, 0.75, 1, 0.75, 0.25]),
        ({"schedule": "cyclical", "cycles": 2}, [0, 0.5, 1, 0.5, 0, 0.5, 1, 0.5]),
        ({"schedule": "cyclical", "cycles": 2, "cycle_decay": 0.5}, [0, 0.5, 1, 0.5, 0, 0.25, 0.5, 0.25]),
        ({"schedule": "cyclical", "cycles": 2, "warmup_steps": 1}, [0, 1, 0.5, 0, 0.5, 1, 0.5]),
    ],
)
def test_worked_examples(flags, expected):
    actual = rates(len(expected), 2, learning_rate=1, start_rate=0, end_rate=0, **flags)
    np.testing.assert_allclose(actual, expected, atol=1e-7)


@pytest.mark.parametrize(
    ("flags", "peak_step"),
    [
        ({"warmup_fraction": 0.1}, 10),
        ({"warmup_fraction": 0.1, "warmup_epochs": 2.5}, 25),
        ({"warmup_fraction": 0.1, "warmup_epochs": 0}, 0),
        ({"warmup_fraction": 0.1, "warmup_epochs": 2.5, "warmup_steps": 7}, 7),
        ({"schedule": "one_cycle"}, 30),
    ],
)
def test_the_most_exact_warm_up_flag_wins(flags, peak_step):
    assert rates(100, **flags).argmax() == peak_step


@pytest.mark.parametrize("name", SCHEDULES)
def test_short_runs_have_sane_rates(name):
    for total in (1, 2, 3):
        for warmup in ({}, {"warmup_fraction": 1}, {"warmup_steps": total}, {"warmup_epochs": 5}):
            values = rates(total, schedule=name, **warmup)
            assert np.all((values > 0) & (values <= PEAK * 1.0001)), (total, warmup)


def test_a_one_step_run_is_not_spent_on_warm_up():
    assert rates(1, warmup_fraction=0.9, start_rate=0) == np.float32(PEAK)


def test_a_warm_up_that_outlasts_the_run_is_reported(caplog):
    with caplog.at_level(logging.WARNING):
        rates(20, warmup_epochs=1)
        assert not caplog.text
        rates(20, warmup_epochs=5)
    assert "20 of its 50 warm-up steps" in caplog.text


def test_in_a_graph_it_is_exact_for_huge_steps_and_holds_its_last_rate():
    total = 2**31 + 8
    config = ScheduleConfig(schedule="linear", learning_rate=total)
    rate = tf.function(build_schedule(config, total, 1))
    values = [rate(tf.constant(step, tf.int64)) for step in (total - 3, total + 5)]
    assert [(value.dtype, value.shape) for value in values] == [(tf.float32, ())] * 2
    np.testing.assert_allclose(values, [3, 0], atol=1e-5)
