"""What is picked for the flags that the user left open."""

import pytest

import kerastrain
from kerastrain.config.training import TrainConfig
from kerastrain.selection import settings
from kerastrain.selection.candidates import Job
from kerastrain.selection.table import first_candidate

pytestmark = pytest.mark.usefixtures("tiny_hub")


def picked(data, gpu=False, replicas=1, **given):
    job = Job(data, given, gpu, replicas)
    return settings.settings_for(first_candidate(job), job)


def config(data, **given):
    return TrainConfig.of(picked(data, **given).values | {"data": "photos", "run_dir": "run"})


def test_small_grey_images_keep_their_size_and_channel_and_are_not_mirrored(sample):
    for model in ("fastnet", "resnet18"):
        chosen = config(sample, model=model).input
        assert (chosen.preprocessing.shape, chosen.crop.mirrors) == ((28, 28, 1), False)
    large = config(sample, model="inception_v3")
    assert large.input.preprocessing.shape == (large.model.least_image_size,) * 2 + (1,)


def test_published_weights_bring_their_scaling_but_cut_nothing_away(tiny_data):
    chosen = config(tiny_data).input.preprocessing
    assert (chosen.size, chosen.mean, chosen.resize) == ((56, 56), (0.485, 0.456, 0.406), "squash")
    assert config(tiny_data, resize="crop").input.preprocessing.crop_fraction == 56 / 64
    assert config(tiny_data, channels=1).input.preprocessing.mean == (0.449,)


@pytest.mark.parametrize("data", ["sample", "tiny_data"])
def test_any_picked_flag_can_be_given_instead_and_then_has_no_reason(data, request):
    data = request.getfixturevalue(data)
    whole = picked(data, pretrained="none")
    assert len(whole.reasons) > 10
    for flag in whole.reasons:
        again = picked(data, pretrained="none", **{flag: whole.values[flag]})
        assert again.values[flag] == whole.values[flag] and flag not in again.reasons


def test_a_choice_of_the_users_drops_the_settings_that_went_with_ours(sample):
    assert "crop_padding" in picked(sample).reasons.keys() - picked(sample, crop="none").reasons.keys()
    assert config(sample).optimizer.nesterov and not config(sample, optimizer="adam").optimizer.nesterov
    assert config(sample, optimizer="adam").schedule.learning_rate == 1e-3
    assert (
        config(sample).schedule.warmup_fraction
        > config(sample, schedule="cosine").schedule.warmup_fraction
        == 0
    )


def test_without_presets_the_optimizer_and_the_augmentation_are_plain(sample):
    plain, chosen = TrainConfig.of({"data": "photos", "run_dir": "run"}), config(sample, presets=False)
    for part in ("optimizer", "schedule", "loss", "averaging"):
        assert getattr(chosen, part) == getattr(plain, part)
    assert not chosen.input.crop.active


def test_a_cpu_with_bfloat16_units_uses_them_for_the_models_that_gain(sample, monkeypatch):
    assert config(sample).step.policy == "float32"
    monkeypatch.setattr(settings, "cpu_has_bfloat16", lambda: True)
    assert config(sample, precision="auto").step.policy == "mixed_bfloat16"
    assert config(sample, gpu=True).step.policy == "mixed_float16"
    for given in (
        {"precision": "float32"},
        {"model": "resnet18"},
        {"model": "mobilenet"},
        {"model": "my:net"},
    ):
        assert config(sample, **given).step.policy == "float32"


def test_a_cpu_fine_tunes_only_a_transformers_last_blocks_unless_told_otherwise(tiny_data):
    assert config(tiny_data, mixup=0.2).model.train_blocks
    assert not config(tiny_data, mixup=0.2, gpu=True).model.train_blocks
    assert not config(tiny_data, freeze="none").model.train_blocks


@pytest.mark.parametrize("replicas", [1, 2, 3, 8, 32])
def test_the_batch_divides_among_the_gpus_and_keeps_each_busy(sample, replicas):
    batch = config(sample, model="lenet5", gpu=True, replicas=replicas).length.batch_size
    assert batch % replicas == 0 and batch // replicas >= 8
    assert sample.manifest.splits["train"].num_examples // batch >= 12 or batch // replicas == 8


def test_timms_prefix_for_a_hub_name_gets_the_right_spelling(tiny_data):
    with pytest.raises(kerastrain.InputError, match=r"Use --pretrained=timm/resnet18\.a1_in1k\."):
        picked(tiny_data, pretrained="hf_hub:timm/resnet18.a1_in1k")


def test_weights_of_another_model_are_refused(tiny_data):
    with pytest.raises(kerastrain.InputError, match="holds a dinov2, but --model=lenet"):
        picked(tiny_data, model="lenet", pretrained="facebook/dinov2-small")
