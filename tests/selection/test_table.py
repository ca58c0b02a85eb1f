"""Which candidates the data, the effort and the user's flags leave."""

import dataclasses

import numpy as np
import pytest
from PIL import Image

import kerastrain
from kerastrain.config.model import SIGLIP_WEIGHTS, TIMM_WEIGHTS
from kerastrain.config.training import TrainConfig
from kerastrain.models import hub
from kerastrain.selection.candidates import Fit, Job
from kerastrain.selection.settings import settings_for
from kerastrain.selection.table import first_candidate, list_rivals

pytestmark = pytest.mark.usefixtures("tiny_hub")


def listed(data, gpu=False, **given):
    job = Job(data, given, gpu)
    first = first_candidate(job)
    return [first, *dict.fromkeys(list_rivals(first, job).values())]


def with_size(data, height, width):
    return dataclasses.replace(data, manifest=dataclasses.replace(data.manifest, median_size=(height, width)))


@pytest.mark.parametrize(
    ("given", "on_cpu", "on_gpu"),
    [
        ({}, Fit.HEAD, Fit.HEAD),
        ({"effort": "high", "freeze": "backbone"}, Fit.HEAD, Fit.HEAD),
        ({"epochs": 0, "label_smoothing": 0.1}, Fit.HEAD, Fit.HEAD),
        ({"epochs": 3}, Fit.HEAD_BY_STEPS, Fit.FINE_TUNE),
        ({"precision": "mixed_float16"}, Fit.HEAD_BY_STEPS, Fit.FINE_TUNE),
        ({"learning_rate": 0.1}, Fit.HEAD_BY_STEPS, Fit.STEPS),
        ({"fit_head": False}, Fit.HEAD_BY_STEPS, Fit.STEPS),
        ({"freeze": "backbone", "presets": False}, Fit.HEAD_BY_STEPS, Fit.HEAD_BY_STEPS),
        ({"freeze": "none"}, Fit.FINE_TUNE, Fit.FINE_TUNE),
        ({"mixup": 0.2}, Fit.FINE_TUNE, Fit.FINE_TUNE),
        ({"model": "resnet18"}, Fit.STEPS, Fit.STEPS),
        ({"pretrained": "none"}, Fit.STEPS, Fit.STEPS),
    ],
)
def test_photos_are_fitted_in_the_cheapest_way_that_follows_the_flags(tiny_data, given, on_cpu, on_gpu):
    jobs = [Job(tiny_data, given, gpu) for gpu in (False, True)]
    assert [first_candidate(job).fit for job in jobs] == [on_cpu, on_gpu]


def test_high_effort_and_a_gpu_try_siglip_and_fine_tuning(tiny_data):
    def costly(held_out=("validation",), **given):
        manifest = dataclasses.replace(tiny_data.manifest, held_out=held_out, median_size=(70, 70))
        data = dataclasses.replace(tiny_data, manifest=manifest)
        tried = [one for one in listed(data, **given) if one.backbone.weights]
        return [(one.backbone.weights, one.fit) for one in tried[1:]]

    siglip, small = (SIGLIP_WEIGHTS, Fit.HEAD), (TIMM_WEIGHTS["mobilenet_v3_large"], Fit.REFIT)
    assert costly() == costly(gpu=True, effort="low") == []
    assert costly(effort="high") == [("facebook/dinov2-base", Fit.HEAD), siglip, small]
    assert costly(gpu=True) == [siglip, (SIGLIP_WEIGHTS, Fit.REFIT), small]
    assert costly(gpu=True, freeze="backbone") == [siglip]
    assert costly(effort="high", pretrained="timm/other") == [("timm/other", Fit.REFIT)]
    for needs_validation in ({"eval_split": "validation"}, {"checkpoint": "best"}, {"held_out": ()}):
        assert costly(effort="high", **needs_validation)[-1] == (small[0], Fit.FINE_TUNE)


def test_a_small_network_starts_from_published_weights_unless_told_otherwise(tiny_data, sample):
    def first(data, **given):
        candidate = first_candidate(Job(data, {"model": "mobilenet_v3_small", "image_size": 64, **given}))
        return candidate.backbone.weights, candidate.fit

    assert first(tiny_data) == (TIMM_WEIGHTS["mobilenet_v3_small"], Fit.FINE_TUNE)
    assert first(tiny_data, learning_rate=0.1) == (TIMM_WEIGHTS["mobilenet_v3_small"], Fit.STEPS)
    assert first(tiny_data, pretrained="none") == first(tiny_data, variant="keras") == (None, Fit.STEPS)
    assert first(sample) == (None, Fit.STEPS)


@pytest.mark.parametrize("given", [{"batch_norm_momentum": 0.9}, {"precision": "O3"}, {"image_size": 32}])
def test_a_flag_that_a_transformer_cannot_follow_gets_a_pretrained_resnet(tiny_data, given):
    assert "resnet" in listed(tiny_data, **given)[0].backbone.weights


@pytest.mark.parametrize(
    "given",
    [
        {"pretrained": "timm/other"},
        {"image_size": 70},
        {"resize": "pad"},
        {"freeze": "backbone"},
        {"epochs": 0},
    ],
)
@pytest.mark.parametrize("small", [False, True])
def test_a_flag_narrows_the_search_and_stands_in_every_candidate(tiny_data, given, small):
    data = with_size(tiny_data, *((32, 32) if small else (300, 400)))
    job = Job(data, {"effort": "high", **given})
    configs = [
        TrainConfig.of(settings_for(candidate, job).values | {"data": "photos", "run_dir": "run"})
        for candidate in listed(data, **job.given)
    ]
    wanted = TrainConfig.of({"data": "photos", "run_dir": "run", **given}).values()
    assert all(config.values()[flag] == wanted[flag] for config in configs for flag in given)
    assert len(set(configs)) == len(configs) < len(listed(data, effort="high"))


@pytest.mark.parametrize("given", [{"effort": "low"}, {"epochs": 3}, {"mixup": 0.2}, {"model": "resnet18"}])
def test_low_effort_or_a_flag_for_steps_leaves_nothing_to_search(tiny_data, sample, given):
    assert [len(listed(data, **given)) for data in (tiny_data, sample)] == [1, 1]


def test_small_images_start_from_scratch_and_a_head_on_enlarged_ones_challenges_that(sample):
    scratch, head, *_ = listed(sample)
    assert (scratch.backbone.weights, head.fit, head.view.size) == (None, Fit.HEAD, 4 * 28)
    assert listed(sample, widths=(8, 16)) == [scratch]
    assert listed(sample, freeze="backbone", effort="low") == [head]


def test_low_effort_gives_tiles_a_head_and_digits_a_network_from_scratch(sample):
    (tiles,), (digits,) = (listed(with_size(sample, side, side), effort="low") for side in (64, 28))
    assert (tiles.fit, tiles.view.size) == (Fit.HEAD, 154)
    assert (digits.fit, digits.backbone.weights) == (Fit.STEPS, None)
    assert listed(with_size(sample, 64, 64), effort="low", widths=(8, 16))[0].fit == Fit.STEPS


def test_long_pictures_keep_their_shape_at_the_same_cost_unless_they_lie_both_ways(tmp_path):
    def size(name, shapes, **given):
        random = np.random.default_rng(0)
        for index, shape in enumerate(shapes):
            (folder := tmp_path / name / str(index % 2)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(random.integers(0, 256, shape, np.uint8)).save(folder / f"{index}.png")
        return listed(kerastrain.convert(tmp_path / name, tmp_path / f"{name}-shards"), **given)[0].view.size

    assert size("wide", [(25, 100)] * 12) == (28, 112)  # The stand-in's own size is 56 x 56.
    assert size("mixed", [(25, 100), (25, 100), (100, 25)] * 4) is None
    assert size("padded", [(25, 100)] * 12, resize="pad") is None


def test_only_large_photos_are_tried_with_more_pixels(tiny_data):
    def sizes(side):
        return {one.view.size for one in listed(with_size(tiny_data, side, side), effort="high")}

    assert (sizes(70), sizes(500)) == ({None}, {None, (84, 84)})


def failing_hub(monkeypatch, kind):
    def fetch(name, *_):
        raise kind(f"Cannot download {name}.")

    monkeypatch.setattr(hub, "fetch", fetch)


def test_offline_small_images_train_from_scratch_and_photos_are_refused(
    sample, tiny_data, tmp_path, monkeypatch, caplog
):
    failing_hub(monkeypatch, hub.WeightsUnavailable)
    assert [candidate.backbone.weights for candidate in listed(sample)] == [None]
    assert "facebook/dinov2-small is not among the candidates" in caplog.text
    with pytest.raises(hub.WeightsUnavailable, match=r"dinov2-small.*--pretrained=none"):
        kerastrain.train(tiny_data.folder, tmp_path / "run")


def test_a_busy_hub_stops_the_run_and_does_not_change_its_model(sample, tmp_path, monkeypatch):
    failing_hub(monkeypatch, hub.HubBusy)
    with pytest.raises(hub.HubBusy):
        kerastrain.train(sample.folder, tmp_path / "run")
