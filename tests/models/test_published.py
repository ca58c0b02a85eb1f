"""Published networks against transformers and timm. reference/record.py records what those answer."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf

from kerastrain.config.model import SIGLIP_WEIGHTS, ModelConfig
from kerastrain.errors import InputError
from kerastrain.models.build import build_network
from kerastrain.models.families.vit import LayerNorm
from kerastrain.models.pretrained import describe_pretrained, load_pretrained
from tests.models.networks import build
from tests.models.reference import seeded

REFERENCE = Path(__file__).with_name("reference")
PEERS_PYTHON = os.environ.get("KERASTRAIN_TIMM_PYTHON")
IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}


def recorded(name):
    return json.loads((REFERENCE / f"{name}.json").read_text())


def publish(folder, config, preprocessor=None, shapes=()):
    tensors = {name: seeded.tensor(name, shapes[name]) for name in shapes}
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    if preprocessor:
        (folder / "preprocessor_config.json").write_text(json.dumps(preprocessor))
    return folder


def largest_gap(source, answer):
    config, expected = ModelConfig.pick(describe_pretrained(source).settings), np.array(answer["values"])
    network = build_network(config, (*answer["size"], 3), expected.shape[1])
    headless = load_pretrained(network, source)
    assert headless == (config.model in ("dinov2", "siglip"))
    assert np.abs(expected[0] - expected[1]).max() > 3e-3, "the answers ignore the input"
    model = network.backbone if headless else network.model
    return np.abs(tf.function(model, autograph=False)(seeded.images(*answer["size"])) - expected).max()


@pytest.mark.parametrize("name", ["dinov2", "vit", "siglip", "resnet", "timm_vit", "timm_mobilenet"])
def test_a_tiny_network_answers_as_its_library_does(name, tmp_path):
    recording = recorded(name)
    publish(tmp_path, recording["config"], shapes=recording["shapes"])
    for answer in recording["answers"]:
        assert largest_gap(tmp_path, answer) < 5e-5


@pytest.mark.slow
@pytest.mark.skipif(not PEERS_PYTHON, reason="set KERASTRAIN_TIMM_PYTHON to an interpreter with transformers")
@pytest.mark.parametrize(
    "name", ["facebook/dinov2-small", "google/vit-base-patch16-224", SIGLIP_WEIGHTS, "microsoft/resnet-50"]
)
def test_a_download_answers_as_transformers_does(name, tmp_path):
    folder, output = describe_pretrained(name).path.parent, tmp_path / "answers.json"
    subprocess.run([PEERS_PYTHON, REFERENCE / "record.py", folder, output], check=True)
    gap = max(largest_gap(name, answer) for answer in json.loads(output.read_text()))
    print(f"{name}: within {gap:.1e}")
    assert gap < 1e-3


@pytest.mark.parametrize(
    ("name", "preprocessor", "expected"),
    [
        (
            "dinov2",
            {"do_center_crop": True, "crop_size": {"height": 112, "width": 112}, "resample": 3}
            | {"size": {"shortest_edge": 128}, "rescale_factor": 0.00392156862745098, **IMAGENET},
            (112, "crop", 0.875, "bicubic", (0.229, 0.224, 0.225)),
        ),
        (
            "vit",
            {"size": 96, "image_mean": [0.5] * 3, "image_std": [0.5] * 3},
            (96, "squash", 1, "bilinear", (0.5,) * 3),
        ),
        (
            "vit",
            {"size": {"height": 32, "width": 32}, "do_normalize": False},
            (32, "squash", 1, "bilinear", (1.0,)),
        ),
        (
            "resnet",
            {"size": 160, "crop_pct": 0.9, "resample": 3, **IMAGENET},
            (160, "crop", 0.9, "bicubic", (0.229, 0.224, 0.225)),
        ),
        (
            "vit",
            {"size": {"height": 64, "width": 64, "shortest_edge": None}, "do_center_crop": True}
            | {"crop_size": {"height": 56, "width": 56}, "do_normalize": False},
            (56, "squash", 0.875, "bilinear", (1.0,)),
        ),
        (
            "vit",
            {"size": 64, "do_center_crop": True, "crop_size": 56, "do_normalize": False}
            | {"feature_extractor_type": "DeiTFeatureExtractor"},
            (56, "squash", 0.875, "bilinear", (1.0,)),
        ),
        ("dinov2", None, (224, "crop", 0.875, "bicubic", (0.229, 0.224, 0.225))),
    ],
)
def test_each_brings_its_own_preprocessing(name, preprocessor, expected, tmp_path, caplog):
    settings = describe_pretrained(publish(tmp_path, recorded(name)["config"], preprocessor)).settings
    names = "image_size", "resize", "crop_fraction", "interpolation", "std"
    assert tuple(settings[name] for name in names) == expected
    assert ("has no preprocessor_config.json" in caplog.text) == (preprocessor is None)


@pytest.mark.parametrize(
    ("name", "config", "preprocessor", "message"),
    [
        ("timm_vit", {"model_args": {"depth": 6}}, None, "asks for model_args"),
        ("timm_vit", {"global_pool": "avg"}, None, 'asks for global_pool="avg"'),
        ("timm_vit", {"architecture": "vit_small_patch14_reg4_dinov2"}, None, "is a vit_small_patch14_reg4"),
        ("dinov2", {"use_swiglu_ffn": True}, None, "asks for use_swiglu_ffn=true"),
        ("dinov2", {"model_type": "dinov2_with_registers"}, None, "is a dinov2_with_registers"),
        ("dinov2", {"num_attention_heads": 5}, None, "brings a setting that we cannot use"),
        ("vit", {"hidden_act": "gelu_new"}, None, "asks for hidden_act"),
        ("vit", {}, {"size": 32, "resample": 1}, "asks for resample=1"),
        ("vit", {}, {"size": 32, "do_rescale": False}, "asks for do_rescale=false"),
        ("vit", {}, {"size": 32}, "preprocessor_config.json is not .*it has no 'image_mean'"),
        ("resnet", {"downsample_in_bottleneck": True}, None, "asks for downsample_in_bottleneck"),
        ("resnet", {"depths": [1, 1, 1, 1]}, None, r"is a ResNet with \[1, 1, 1, 1\] basic blocks"),
    ],
)
def test_what_we_would_ignore_is_refused(name, config, preprocessor, message, tmp_path):
    with pytest.raises(InputError, match=message):
        describe_pretrained(publish(tmp_path, recorded(name)["config"] | config, preprocessor))


def test_null_is_a_setting_left_out(tmp_path):
    config = recorded("timm_vit")["config"]
    plain = describe_pretrained(publish(tmp_path, config)).settings
    assert (
        describe_pretrained(publish(tmp_path, config | {"model_args": None, "global_pool": None})).settings
        == plain
    )


def test_a_size_that_is_not_whole_patches_is_pointed_out(caplog):
    build("vit", (18, 16))
    assert "misses the last 2 rows and 0 columns" in caplog.text


def test_layer_norm_keeps_its_epsilon_when_its_weights_become_constants():
    """Freezing a graph makes them so, and TensorFlow then fuses the usual form with an epsilon of 0.001."""
    random, layer = np.random.default_rng(0), LayerNorm(1e-6)
    x, gamma, beta = (random.normal(0, 0.01, shape).astype("float32") for shape in ((4, 8), 8, 8))
    layer.build(x.shape)

    @tf.function
    def frozen(x):
        return layer.stateless_call([tf.constant(gamma), tf.constant(beta)], [], x)[0][::-1]

    expected = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-6) * gamma + beta
    np.testing.assert_allclose(frozen(x), expected[::-1], atol=1e-6)


def test_a_transformer_has_no_op_that_the_converters_lack():
    model = build("dinov2")
    graph = tf.function(model).get_concrete_function(tf.TensorSpec(model.input_shape)).graph
    used = {op.type for op in graph.get_operations()}
    assert "Erf" in used and not {"Erfc", "Einsum", "PartitionedCall", "StatefulPartitionedCall"} & used
