"""Each model trains in each precision and exports, at the least image size that it claims to take."""

import re

import keras
import numpy as np
import pytest
import tensorflow as tf

from kerastrain.config.model import MODELS
from kerastrain.config.pipeline import Preprocessing
from kerastrain.config.serving import ServingConfig
from kerastrain.models import precision
from kerastrain.workflows.export import publish
from kerastrain.workflows.load import open_export
from tests.models.networks import as_if_trained, build, images, network_of
from tests.stand_ins import predictor_of

# The larger sizes of a keras.applications family differ from its first only in their numbers.
LARGER = re.compile(r"efficientnet_(b[1-7]|v2_(b[1-3]|[sml]))|convnext_(small|base|large)|mobilenet_v3_large")
EVERY_MODEL = [
    name if name in ("fastnet", "dinov2", "siglip") else pytest.param(name, marks=pytest.mark.slow)
    for name in MODELS
    if not LARGER.fullmatch(name)
]


@pytest.fixture(autouse=True)
def free_the_networks():
    yield
    keras.utils.clear_session()


def gradients_of_a_step(network):
    with tf.GradientTape() as tape:
        logits = network(images(network, 4), training=True)
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits([0, 1, 2, 0], logits))
    assert (logits.dtype, logits.shape) == (tf.float32, (4, 3))
    gradients = tape.gradient(loss, network.trainable_variables)
    assert all(np.isfinite(gradient).all() for gradient in gradients)
    assert any(np.any(gradient) for gradient in gradients)
    return gradients


@pytest.mark.parametrize("model", EVERY_MODEL)
def test_trains_in_mixed_float16(model):
    # BatchNorm over a single pixel of four images can magnify a gradient past float16's range.
    network = network_of(model, max(MODELS[model].least_image_size, 64), policy="mixed_float16")
    if MODELS[model].patch_size:  # A transformer's shortcuts, and so its features, stay in float32.
        assert {x.output.dtype for x in network.model.layers[:-1] if hasattr(x, "kernel")} == {"float16"}
    else:
        assert network.backbone.output.dtype == "float16"
    gradients_of_a_step(network.model)


@pytest.mark.parametrize("model", EVERY_MODEL)
def test_trains_in_float32_and_exports(model, tmp_path):
    size = MODELS[model].least_image_size
    network = build(model, size)
    gradients_of_a_step(network)
    trained = predictor_of(as_if_trained(network), Preprocessing(image_size=size), ("a", "b", "c"))
    export = open_export(publish(trained, ServingConfig(), tmp_path).path)
    x = images(network)
    np.testing.assert_allclose(export.compute(x)["probabilities"], tf.nn.softmax(network(x)), atol=1e-3)


@pytest.mark.parametrize("model", ["fastnet", "dinov2"])
@pytest.mark.parametrize(
    ("policy", "units"), [("mixed_float16", False), ("mixed_bfloat16", False), ("mixed_bfloat16", True)]
)
def test_mixed_gradients_point_where_float32_ones_do(model, policy, units, monkeypatch):
    monkeypatch.setattr(precision, "cpu_has_bfloat16", lambda: units)
    exact, mixed = (
        np.concatenate([np.ravel(part) for part in gradients_of_a_step(build(model, policy=policy))])
        for policy in ("float32", policy)
    )
    assert 0 < np.linalg.norm(mixed - exact) < 0.3 * np.linalg.norm(exact)
