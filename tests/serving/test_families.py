"""One model of each family passes the check. `publish` raises when one does not."""

import numpy as np
import pytest
from keras.ops import softmax

from kerastrain.config.model import ModelConfig
from kerastrain.config.pipeline import Preprocessing
from kerastrain.config.serving import ServingConfig
from kerastrain.models.build import build_network, calibrate
from kerastrain.models.graph import leaf_layers
from kerastrain.models.trained import TrainedModel
from kerastrain.serving.commands import FROZEN_WEIGHTS
from kerastrain.serving.loader import Request, run_in_cpp
from kerastrain.workflows.export import publish

FAMILIES = [
    "lenet",
    "lenet5",
    "fastnet",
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


@pytest.mark.slow
@pytest.mark.parametrize("model", FAMILIES)
def test_every_signature_runs_in_the_cpp_loader(model, tmp_path, caplog, monkeypatch):
    config = ModelConfig(model=model, batch_norm_momentum=0)
    settings = Preprocessing(image_size=max(config.least_image_size, 32), mean=0.5, std=0.25)
    network = build_network(config, settings.shape, 3)
    # Fresh networks have branches scaled to zero and statistics that flatten every answer.
    random = np.random.default_rng(0)
    for weight in (weight for layer in leaf_layers(network) for weight in layer.trainable_weights):
        if len(weight.shape) == 1:
            weight.assign_add(random.uniform(0.05, 0.2, weight.shape))
    images = random.normal(size=(16, *settings.shape)).astype(np.float32)
    calibrate(network, images)
    network(images, training=True)
    assert np.ptp(network(images), axis=0).max() > 1e-4

    export = publish(TrainedModel(network, settings, ("a", "b", "c")), ServingConfig(), tmp_path)
    assert export.check.loader == "c++"
    assert export.check.largest_difference < 1e-4
    assert "Folding" not in caplog.text
    stored = sum(path.stat().st_size for path in (export.path / "variables").iterdir())
    assert stored < 1.1 * 4 * network.count_params()

    # As the printed commands serve it. What oneDNN keeps from one request must not reach the next.
    monkeypatch.setenv(FROZEN_WEIGHTS, "1")
    batches = [images[:1], images[1:2], images[2:5], images[5:6]]
    requests = [Request("inference", {"image": batch}) for batch in batches]
    served = [reply.outputs["output"] for reply in run_in_cpp(export.path, requests, onednn=True)]
    np.testing.assert_allclose(np.concatenate(served), softmax(network(images[:6])), atol=1e-5)
