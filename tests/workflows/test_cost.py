import dataclasses
import logging

import pytest

import kerastrain
from kerastrain.config.training import TrainConfig
from kerastrain.runs.folder import RunFolder
from kerastrain.runs.record import Cost
from kerastrain.workflows.train.cost import report_cost
from kerastrain.workflows.train.plan import Plan

COST = {"train_seconds": 600.0, "pflop": 0.01, "step_ms": 100.0, "images_per_second": 320.0}
CAMERA, SMALL = (3000, 4000), (300, 400)
FROZEN = {"pretrained": "timm/resnet50.a1_in1k", "freeze": "backbone"}


@pytest.mark.parametrize(
    ("wait", "size", "flags", "limit", "advice"),
    [
        (0.5, CAMERA, {}, "input", "--max_side=512 in a new run; more CPU cores"),
        (
            0.5,
            SMALL,
            {"cache_megabytes": 0, "randaugment": 2},
            "input",
            "a larger --cache_megabytes; less augmentation; more CPU cores",
        ),
        (0.5, SMALL, {"cache_megabytes": 0, **FROZEN}, "input", "more CPU cores"),
        (0.01, CAMERA, {}, "compute", "a smaller --image_size; a smaller --model"),
        (
            0.01,
            SMALL,
            FROZEN | {"freeze": "none"},
            "compute",
            "a smaller --image_size; a smaller --pretrained network; --freeze=backbone",
        ),
    ],
)
def test_the_advice_fits_the_run(tiny_data, caplog, wait, size, flags, limit, advice):
    data = dataclasses.replace(tiny_data, manifest=dataclasses.replace(tiny_data.manifest, median_size=size))
    plan = Plan(TrainConfig.of({"data": "photos", "run_dir": "run", **flags}), data, {}, {})
    with caplog.at_level(logging.INFO, "kerastrain"):
        report_cost(plan, Cost(**COST, input_wait=wait))
    assert (
        caplog.messages[-1]
        == f"It was limited by {limit} ({wait:.1%} waiting for input). For speed, try: {advice}."
    )

    caplog.clear()
    with caplog.at_level(logging.INFO, "kerastrain"):
        report_cost(plan, Cost(**COST | {"train_seconds": 60.0}, input_wait=wait))
    assert len(caplog.messages) == 1  # A minute's run needs no advice.


def test_a_frozen_run_measures_the_wait_of_its_features(tiny_data, tmp_path):
    flags = {"model": "lenet5", "freeze": "backbone", "export": False, "eval_split": "none"}
    kerastrain.train(tiny_data.folder, tmp_path, steps=1, **flags)
    cost = RunFolder(tmp_path).read_record().cost
    assert cost.step_ms is None  # The only step traced the graph, so it was not timed.
    assert 0 < cost.input_wait < 1
    assert cost.images_per_second == pytest.approx((48 + 15) / cost.train_seconds)
