import pytest

from kerastrain.config.model import ModelConfig, hub_name, is_path
from kerastrain.errors import InputError


@pytest.mark.parametrize("value", ["none", "None", "", None])
def test_none_and_empty_mean_no_weights(value):
    assert ModelConfig(pretrained=value).pretrained is None


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"model": "ResNet-50"}, "Did you mean resnet50"),
        ({"model": "timm/resnet18.a1_in1k"}, "use --pretrained=timm/resnet18.a1_in1k"),
        ({"model": "nets/mine.py:build"}, "package.module:function"),
        ({"transformer_size": "2,10,3,8"}, "3 heads cannot share a width of 10"),
        ({"freeze": "backbone", "train_blocks": 2}, "Drop one"),
        ({"widths": ""}, "--widths needs one value"),
    ],
)
def test_mistakes_name_the_fix(values, message):
    with pytest.raises(InputError, match=message):
        ModelConfig.of(values)


def test_fastnet_needs_a_larger_image_for_each_block():
    ModelConfig(model="fastnet", widths="8,8,8,8").require_image_size(17)
    with pytest.raises(InputError, match=r"--image_size=16 is too small.*--image_size=17.*--widths"):
        ModelConfig(model="fastnet", widths="8,8,8,8").require_image_size(16)


def test_hub_names_are_told_from_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("runs/first", "timm"):
        (tmp_path / folder).mkdir(parents=True)
    for source in (
        "timm/resnet18.a1_in1k",
        "timm/resnet18.a1_in1k@refs/pr/1",
    ):
        assert hub_name(source) == "timm/resnet18.a1_in1k"
    for source in ("runs/first", "runs/frist", "old/best.keras", "./timm/x", "/a/b", "a/b/c", "~/x", "../x"):
        assert hub_name(source) is None
    with pytest.raises(InputError, match=r"--pretrained: .* does not exist. Did you mean runs.first"):
        ModelConfig(pretrained="runs/frist").require_paths()


def test_imagenet_is_a_path_only_where_a_folder_of_that_name_holds_weights(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert not is_path("imagenet")
    (tmp_path / "imagenet" / "train").mkdir(parents=True)
    assert not is_path("imagenet")
    (tmp_path / "imagenet" / "run.json").touch()
    assert is_path("imagenet")
