"""One model of each family passes the check. `publish` raises when one does not."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras.ops import softmax

import kerastrain
from kerastrain.config.model import ModelConfig
from kerastrain.config.pipeline import Preprocessing
from kerastrain.config.serving import ServingConfig
from kerastrain.models.build import build_network
from kerastrain.models.graph import leaf_layers
from kerastrain.serving.formats.saved_model import write_saved_model
from kerastrain.serving.launch import FROZEN_WEIGHTS
from kerastrain.serving.loader import Query, run_in_cpp
from kerastrain.workflows.export import publish
from tests.stand_ins import predictor_of

FAMILIES = [
    "lenet",
    "lenet5",
    "fastnet",
    "dinov2",
    "vit",
    "resnet18",
    "resnet50",
    "alexnet",
    "vgg16_bn",
    "inception_v3",
    "mobilenet",
    "mobilenet_v2",
    "mobilenet_v3_small",
    "efficientnet_b0",
    "efficientnet_v2_b0",
    "convnext_tiny",
]


def stirred(model, least_side=32, **flags):
    """Fresh networks have branches scaled to zero and statistics that flatten every answer."""
    config = ModelConfig(model=model, batch_norm_momentum=0, **flags)
    settings = Preprocessing(image_size=max(config.least_image_size, least_side), mean=0.5, std=0.25)
    built = build_network(config, settings.shape, 3)
    network = built.model
    random = np.random.default_rng(0)
    for weight in (weight for layer in leaf_layers(network) for weight in layer.trainable_weights):
        if len(weight.shape) == 1:
            weight.assign_add(random.uniform(0.05, 0.2, weight.shape))
    images = random.normal(size=(16, *settings.shape)).astype(np.float32)
    built.fit_whitening(images)
    network(images, training=True)
    assert np.ptp(network(images), axis=0).max() > 1e-4
    return network, settings, images


def assert_files_answer_as(network, settings, folder):
    export = publish(
        predictor_of(network, settings, "abc"), ServingConfig(export_format="onnx,litert"), folder
    )
    pixels = np.random.default_rng(1).integers(0, 256, (3, *settings.shape), np.uint8)
    expected = softmax(network((pixels / 255 - 0.5) / 0.25))
    for file in export.files.values():
        np.testing.assert_allclose(
            kerastrain.load(file.path).predict(pixels)["probabilities"], expected, atol=1e-3
        )


@pytest.mark.slow
@pytest.mark.parametrize("model", FAMILIES)
def test_every_family_runs_in_onnx_runtime_and_litert(model, tmp_path):
    assert_files_answer_as(*stirred(model)[:2], tmp_path)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("model", "flags"),
    [
        ("dinov2", {"patch_size": 4, "transformer_size": (2, 16, 2, 32), "pooled_blocks": (1,)}),
        ("siglip", {"patch_size": 4, "transformer_size": (1, 16, 2, 32)}),
        ("fastnet", {"widths": (8, 16), "activation": "gelu"}),
        pytest.param("mobilenet_v3_small", {"variant": "timm"}, marks=pytest.mark.slow),
        pytest.param("efficientnet_b0", {"variant": "timm"}, marks=pytest.mark.slow),
    ],
)
def test_tiny_networks_run_in_onnx_runtime_and_litert(model, flags, tmp_path):
    assert_files_answer_as(*stirred(model, 16, **flags)[:2], tmp_path)


@pytest.mark.thorough
def test_layer_norm_of_a_single_place_runs_in_onnx_runtime_and_litert(tmp_path):
    """ConvNeXt ends so on small images."""
    settings, layers = Preprocessing(image_size=8, mean=0.5, std=0.25), keras.layers
    body = layers.Conv2D(8, 8), layers.DepthwiseConv2D(7, padding="same"), layers.LayerNormalization()
    network = keras.Sequential([keras.Input(settings.shape), *body, layers.Flatten(), layers.Dense(3)])
    assert_files_answer_as(network, settings, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("model", FAMILIES)
def test_every_signature_runs_in_the_cpp_loader(model, tmp_path, caplog, monkeypatch):
    network, settings, images = stirred(model)
    export = publish(predictor_of(network, settings, ("a", "b", "c")), ServingConfig(), tmp_path)
    assert export.check.loader == "c++"
    assert export.check.largest_difference < 1e-4
    assert "Folding" not in caplog.text
    stored = sum(path.stat().st_size for path in (export.path / "variables").iterdir())
    assert stored < 1.1 * 4 * network.count_params()

    first, second = frozen_answers_in_both_orders(export.path, images, monkeypatch)
    np.testing.assert_array_equal(first, second)
    # Other kernels round otherwise, which these deep random networks magnify to about 1e-4.
    np.testing.assert_allclose(first, softmax(network(images[:2])), atol=1e-3)


@pytest.mark.slow
def test_frozen_weights_break_a_kernel_that_is_computed_from_the_input(tmp_path, monkeypatch):
    class OwnKernel(keras.Layer):
        def call(self, images):
            kernel = tf.reshape(tf.reduce_mean(images, 0), (8, 8, 3, 1)) * tf.constant([0.01, 0.0, -0.01])
            return tf.reduce_mean(tf.nn.conv2d(images, kernel, 1, "SAME"), (1, 2))

    settings = Preprocessing(image_size=8)
    network = keras.Sequential([keras.Input(settings.shape), OwnKernel(), keras.layers.Dense(3)])
    write_saved_model(predictor_of(network, settings, ("a", "b", "c")), ServingConfig(), tmp_path)
    images = np.random.default_rng(0).normal(size=(2, *settings.shape)).astype(np.float32)
    assert not np.allclose(*frozen_answers_in_both_orders(tmp_path, images, monkeypatch), atol=1e-4)


def frozen_answers_in_both_orders(path, images, monkeypatch):
    """As the printed commands serve it. What oneDNN keeps from one request must not change the next."""
    monkeypatch.setenv(FROZEN_WEIGHTS, "1")
    requests = [Query("inference", {"image": image[None]}) for image in images[:2]]
    return [
        np.concatenate(
            [reply.outputs["output"] for reply in run_in_cpp(path, requests[::way], onednn=True)[::way]]
        )
        for way in (1, -1)
    ]
