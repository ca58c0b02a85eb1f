import json
import logging

import h5py
import keras
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

from kerastrain.errors import InputError
from kerastrain.models.network import Network
from kerastrain.models.pretrained import describe_pretrained, load_pretrained
from kerastrain.models.transfer import transfer_weights
from tests.models.networks import as_if_trained, assert_same_answers, build, images, network_of

CONFIG = {
    "architecture": "resnet18",
    "pretrained_cfg": {
        "input_size": [3, 160, 160],
        "interpolation": "bicubic",
        "crop_pct": 0.95,
        "mean": [0.4, 0.5, 0.6],
        "std": [0.1, 0.2, 0.3],
    },
}


def torch_resnet18(classes):
    """Random tensors with the names and shapes of torchvision's state dict."""
    shapes = {"fc.weight": (classes, 512), "fc.bias": (classes,)}

    def add(conv, norm, inputs, outputs, size):
        shapes[f"{conv}.weight"] = (outputs, inputs, size, size)
        shapes.update(
            {f"{norm}.{part}": (outputs,) for part in ("weight", "bias", "running_mean", "running_var")}
        )
        shapes[f"{norm}.num_batches_tracked"] = (1,)

    add("conv1", "bn1", 3, 64, 7)
    for stage, (inputs, width) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
        for block, index in ((0, 1), (0, 2), (1, 1), (1, 2)):
            at = f"layer{stage}.{block}"
            add(
                f"{at}.conv{index}",
                f"{at}.bn{index}",
                inputs if (block, index) == (0, 1) else width,
                width,
                3,
            )
        if stage > 1:
            add(f"layer{stage}.0.downsample.0", f"layer{stage}.0.downsample.1", inputs, width, 1)
    rng = np.random.default_rng(0)
    return {name: rng.random(shape, np.float32) for name, shape in shapes.items()}


@pytest.mark.parametrize(("classes", "dtype"), [(3, np.float32), (7, ml_dtypes.bfloat16)])
def test_a_timm_folder_brings_its_settings_and_weights(tmp_path, classes, dtype):
    tensors = {name: tensor.astype(dtype) for name, tensor in torch_resnet18(classes).items()}
    safetensors.numpy.save_file(tensors, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    assert describe_pretrained(tmp_path).settings == {
        "model": "resnet18",
        "stem": "imagenet",
        "image_size": 160,
        "channels": 3,
        "mean": (0.4, 0.5, 0.6),
        "std": (0.1, 0.2, 0.3),
        "resize": "crop",
        "crop_fraction": 0.95,
        "interpolation": "bicubic",
    }
    network = network_of("resnet18", 32, classes=3)
    assert load_pretrained(network, tmp_path) == (classes != 3)
    layer = network.model.get_layer
    assert layer("layer3_0_conv1").kernel.numpy()[0, 2, 5, 9] == tensors["layer3.0.conv1.weight"][9, 5, 0, 2]
    assert (
        layer("layer2_0_downsample_1").moving_variance.numpy()[4]
        == tensors["layer2.0.downsample.1.running_var"][4]
    )
    assert (layer("head").kernel.numpy()[8, 1] == tensors["fc.weight"][1, 8]) == (classes == 3)


def take_over(way, source, network, folder):
    if way == "network":
        return transfer_weights(Network(source), Network(network), str(folder), (), ())
    path = folder / f"saved{way}"
    source.compile(optimizer="adam")
    source.optimizer.build(source.trainable_variables)
    (source.save if way == ".keras" else source.save_weights)(path)
    return load_pretrained(Network(network), path)


WAYS = pytest.mark.parametrize("way", ["network", ".keras", ".weights.h5"])


@WAYS
def test_the_same_classes_keep_the_head(way, tmp_path):
    source, network = as_if_trained(build(seed=1)), build(seed=2)
    Network(source).fit_whitening(images(source))
    assert take_over(way, source, network, tmp_path) is False
    assert_same_answers(network, source, images(source))
    assert not Network(network).needs_whitening


@WAYS
def test_another_class_count_replaces_the_head_and_says_so(way, tmp_path, caplog):
    caplog.set_level(logging.INFO, "kerastrain")
    source, network = build("lenet5", classes=5, seed=1), build("lenet5", classes=3, seed=2)
    expected = source.get_weights()[:-2] + network.get_weights()[-2:]
    assert take_over(way, source, network, tmp_path) is True
    assert all(map(np.array_equal, network.get_weights(), expected))
    assert "has 5 classes, so a new head is trained for these 3" in caplog.text


@WAYS
@pytest.mark.parametrize("other", [{"widths": (8, 16)}, {"widths": (8, 12, 12)}, {"block_depth": 1}])
def test_any_other_mismatch_is_an_error_and_changes_nothing(way, other, tmp_path):
    network = build(seed=2)
    before = network.get_weights()
    with pytest.raises(InputError, match="does not fit --model=fastnet"):
        take_over(way, as_if_trained(build(seed=1, **other)), network, tmp_path)
    assert all(map(np.array_equal, before, network.get_weights()))


@pytest.mark.parametrize(
    ("classes", "taken"),
    [("cab", [2, 0, 1]), ("ca", [2, 0]), ("xbyc", [None, 1, None, 2]), ("xyz", [None] * 3)],
)
def test_a_warm_start_matches_classes_by_name(classes, taken):
    earlier, network = network_of("lenet5", seed=1), network_of("lenet5", classes=len(classes), seed=2)
    fresh, learnt = network.head_layer.get_weights(), earlier.head_layer.get_weights()
    assert transfer_weights(earlier, network, "old", list("abc"), list(classes)) == (classes == "xyz")
    assert all(map(np.array_equal, network.backbone.get_weights(), earlier.backbone.get_weights()))
    for now, new, old in zip(network.head_layer.get_weights(), fresh, learnt, strict=True):
        for index, source in enumerate(taken):
            np.testing.assert_array_equal(
                now[..., index], new[..., index] if source is None else old[..., source]
            )


def test_a_transformer_starts_from_a_run_of_another_size():
    earlier, network = network_of("vit", 16, seed=1), network_of("vit", (8, 24), seed=2)
    earlier.model.get_layer("tokens").positions.assign(np.ones((4, 4, 1)) * np.arange(16))
    assert transfer_weights(earlier, network, "old", list("abc"), list("abc")) is False
    resized = network.model.get_layer("tokens").positions
    np.testing.assert_allclose(resized, np.ones((2, 6, 1)) * np.arange(16), atol=1e-5)


def test_a_file_without_a_head_gives_the_backbone(tmp_path):
    source, network = build("lenet5", seed=1), build("lenet5", seed=2)
    headless = keras.Model(source.input, source.get_layer("dense2").output)
    assert take_over(".weights.h5", headless, network, tmp_path) is True
    assert all(map(np.array_equal, network.get_weights()[:-2], headless.get_weights()))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "holds no weights"),
        ({"pytorch_model.bin": "x"}, "is a pickle"),
        ({"a.keras": "x", "b.keras": "x"}, "several weight files"),
        ({"a.keras": "x"}, "damaged"),
        ({"a.weights.h5": ""}, "damaged"),
        ({"model.safetensors": "cut short"}, "cannot read"),
        ({"model.safetensors": "", "config.json": "{"}, "not a timm configuration"),
        ({"model.safetensors": "", "config.json": "[]"}, "not a timm configuration"),
        ({"model.safetensors": "", "config.json": json.dumps({**CONFIG, "architecture": "vit"})}, "is a vit"),
    ],
)
def test_bad_folders_are_explained(files, message, tmp_path):
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=f"--pretrained=.*{message}"):
        load_pretrained(network_of("lenet5"), tmp_path)


def test_an_older_h5_file_says_how_to_convert_it(tmp_path):
    with h5py.File(tmp_path / "old.h5", "w") as file:
        file["model_weights/dense/dense/kernel:0"] = np.zeros((2, 2))
    with pytest.raises(InputError, match="save it again"):
        load_pretrained(network_of("lenet5"), tmp_path / "old.h5")
