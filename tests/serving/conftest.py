import dataclasses
import shutil

import keras
import numpy as np
import pytest

from kerastrain.config.pipeline import Preprocessing
from kerastrain.config.serving import ServingConfig
from kerastrain.inference.provenance import Provenance
from kerastrain.serving.description import Check
from kerastrain.workflows import export as workflow
from tests.stand_ins import predictor_of


@pytest.fixture(scope="session")
def make_trained():
    """A small network whose answers depend on where things are in the image."""

    def make(seed=0, channels=3):
        layers = keras.layers
        images = keras.Input((16, 16, channels))
        x = layers.BatchNormalization()(layers.Conv2D(8, 3, strides=2)(images))
        x = layers.Dropout(0.5)(layers.Flatten()(layers.ReLU()(x)))
        network = keras.Model(images, layers.Dense(3)(x))
        random = np.random.default_rng(seed)
        for weight in network.weights:
            low, high = (0.5, 1.5) if weight.name in ("gamma", "moving_variance") else (-0.15, 0.15)
            weight.assign(random.uniform(low, high, weight.shape))
        settings = Preprocessing(image_size=16, channels=channels, mean=0.4, std=0.2, crop_fraction=0.9)
        predictor = predictor_of(network, settings, ('a "cat"', "Hünd\nchen", "caf\udce9"))
        return dataclasses.replace(predictor, provenance=Provenance(step=1200, weights_sha256=str(seed)))

    return make


@pytest.fixture(scope="session")
def trained(make_trained):
    return make_trained()


@pytest.fixture(scope="session")
def export(trained, tmp_path_factory):
    """Published under a path and a name that need quoting. Tests copy it before they change it."""
    base = tmp_path_factory.mktemp("serving") / 'it\'s a, "b" $HOME' / "export"
    return workflow.publish(trained, ServingConfig(model_name='my "model" ü'), base)


@pytest.fixture
def publish(export, trained, tmp_path, monkeypatch):
    """Publishes into tmp_path/my run/export. A copy stands in for the slow tracing and checking."""

    def write(trained, config, folder):
        shutil.copy(export.path / "saved_model.pb", folder)
        shutil.copytree(export.path / "variables", folder / "variables")

    monkeypatch.setattr(workflow, "write_saved_model", write)
    monkeypatch.setattr(workflow, "verify", lambda *arguments: Check("c++", 0.0))

    def publish(model=trained, reuse=False, **flags):
        return workflow.publish(model, ServingConfig(**flags), tmp_path / "my run" / "export", reuse=reuse)

    return publish
