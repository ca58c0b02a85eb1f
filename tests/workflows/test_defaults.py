import pytest

import kerastrain
from kerastrain.config.data import ConversionConfig
from kerastrain.models.pretrained import Pretrained, WeightsUnavailable
from kerastrain.workflows.convert import open_data
from kerastrain.workflows.train import defaults

DEFAULT = "facebook/dinov2-small"
BROUGHT = {"model": "resnet18", "image_size": 224, "channels": 3, "mean": (0.4, 0.5, 0.6), "std": (0.2,)}


@pytest.fixture(scope="module")
def sample():
    return open_data("sample", ConversionConfig())


@pytest.fixture
def hub(monkeypatch):
    monkeypatch.setattr(
        defaults, "describe_pretrained", lambda source, model=None: Pretrained(source, None, BROUGHT)
    )


def picked(data, *names, gpu=False, replicas=1, **given):
    values = defaults.choose(given, data, gpu=gpu, replicas=replicas).values
    return tuple(values.get(name) for name in names)


def test_small_grey_images_get_fastnet_at_their_own_size_and_no_mirror(sample):
    names = ("model", "pretrained", "image_size", "channels", "crop", "flip", "precision")
    assert picked(sample, *names) == ("fastnet", None, 28, 1, "pad", None, "float32")
    assert picked(sample, "stem", "image_size", model="resnet18") == ("small", 28)
    assert picked(sample, "image_size", "channels", model="inception_v3") == (75, 1)


def test_a_crop_that_is_off_gets_no_settings(sample, tiny_data):
    assert picked(sample, "crop_padding", "padding_mode") == (1, "reflect")
    assert picked(sample, "crop_padding", "padding_mode", crop="none") == (None, None)
    assert picked(tiny_data, "crop_area", model="resnet18") == ((0.35, 1.0),)
    assert picked(tiny_data, "crop_area", model="resnet18", crop="none") == (None,)


def test_photos_get_pretrained_weights_to_suit_the_hardware(tiny_data, hub):
    names = ("pretrained", "freeze", "crop", "precision", "mean")
    assert picked(tiny_data, *names) == (DEFAULT, "backbone", None, "float32", BROUGHT["mean"])
    assert picked(tiny_data, *names[:4], gpu=True) == (DEFAULT, None, "resized", "mixed_float16")
    assert picked(tiny_data, "pretrained", "freeze", mixup=0.2) == (DEFAULT, None)
    assert picked(tiny_data, "pretrained", batch_norm_momentum=0.9) == ("timm/resnet18.a1_in1k",)


def test_a_cpu_with_bfloat16_units_uses_them_for_the_models_that_gain(sample, tiny_data, hub, monkeypatch):
    monkeypatch.setattr(defaults, "cpu_has_bfloat16", lambda: True)
    assert picked(tiny_data, "precision", "fit_head", precision="auto") == ("mixed_bfloat16", True)
    assert picked(tiny_data, "fit_head", "epochs", precision="mixed_bfloat16") == (True, 0)
    assert picked(sample, "precision") == ("mixed_bfloat16",)
    assert picked(sample, "precision", gpu=True) == ("mixed_float16",)
    for given in (
        {"precision": "float32"},
        {"model": "resnet18"},
        {"model": "mobilenet"},
        {"model": "my:net"},
    ):
        assert picked(sample, "precision", **given) == ("float32",)


def test_a_head_is_fitted_unless_a_flag_steers_the_loop(tiny_data, hub):
    assert picked(tiny_data, "fit_head", "epochs", "resize") == (True, 0, "squash")
    assert picked(tiny_data, "fit_head", "freeze", learning_rate=0.1) == (None, "backbone")
    assert picked(tiny_data, "fit_head", "freeze", gpu=True) == (True, None)
    assert picked(tiny_data, "fit_head", "image_size", effort="low") == (True, 126)


@pytest.mark.parametrize("given", [{"model": "resnet18"}, {"pretrained": "none"}])
def test_a_named_model_or_no_weights_trains_from_scratch(tiny_data, given):
    assert picked(tiny_data, "model", "pretrained", "crop", **given) == ("resnet18", None, "resized")


def test_given_values_win_and_another_optimizer_gets_its_own_rate(sample):
    choices = defaults.choose(
        {"optimizer": "adam", "image_size": 20, "steps": 5}, sample, gpu=False, replicas=3
    )
    values = choices.values
    assert (values["learning_rate"], values["image_size"], values["batch_size"] % 3) == (1e-3, 20, 0)
    assert not {"optimizer", "image_size", "epochs", "nesterov"} & choices.reasons.keys()
    assert picked(sample, "crop", "learning_rate", "label_smoothing", presets=False) == (None, None, None)


def test_weights_that_cannot_be_downloaded_name_the_way_out(tiny_data, tmp_path, monkeypatch):
    import huggingface_hub

    def refuse(*_, **__):
        raise ConnectionError("no route")

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", refuse)
    with pytest.raises(WeightsUnavailable, match=r"no route.*--pretrained=none"):
        kerastrain.train(tiny_data.folder, tmp_path)


def test_weights_of_another_model_are_refused(tiny_data, hub):
    with pytest.raises(kerastrain.InputError, match="holds a resnet18, but --model=lenet"):
        picked(tiny_data, model="lenet", pretrained="timm/resnet18.a1_in1k")


def test_each_gpu_gets_a_useful_batch_as_far_as_the_data_allows(sample):
    def batch(**hardware):
        return picked(sample, "batch_size", model="lenet5", **hardware)[0]

    assert [batch(gpu=True, replicas=count) for count in (1, 2, 4)] == [64, 64, 128]
    assert batch(gpu=True, replicas=8) == 128  # The sample has too few images for 12 steps of 256.
    assert batch(gpu=True, replicas=32) == 32 * 8
    assert batch(replicas=8) == 64
