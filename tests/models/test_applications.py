"""The adapter against keras.applications, each given the pixels in the way that it asks for them."""

import keras
import numpy as np
import pytest

from kerastrain.config.model import MODELS
from kerastrain.config.pipeline import Preprocessing
from kerastrain.errors import InputError
from kerastrain.models.families import applications
from kerastrain.models.families.applications import stock_builder
from kerastrain.models.hub import WeightsUnavailable
from kerastrain.models.pretrained import describe_pretrained, load_pretrained
from kerastrain.pipeline.preprocess import normalise
from tests.models.networks import as_if_trained, network_of

slow = pytest.mark.slow


def test_every_listed_application_is_one_of_its_own_in_keras():
    names = [name for name, facts in MODELS.items() if facts.from_keras]
    assert len({stock_builder(name) for name in names}) == len(names) > 20


@pytest.mark.parametrize(
    ("model", "module", "name"),
    [
        ("mobilenet_v3_small", "mobilenet_v3", "MobileNetV3Small"),
        pytest.param("mobilenet", "mobilenet", "MobileNet", marks=slow),
        pytest.param("mobilenet_v2", "mobilenet_v2", "MobileNetV2", marks=slow),
        pytest.param("inception_v3", "inception_v3", "InceptionV3", marks=slow),
        pytest.param("efficientnet_b0", "efficientnet", "EfficientNetB0", marks=slow),
        pytest.param("efficientnet_v2_b0", "efficientnet_v2", "EfficientNetV2B0", marks=slow),
        pytest.param("efficientnet_v2_s", "efficientnet_v2", "EfficientNetV2S", marks=slow),
        pytest.param("convnext_tiny", "convnext", "ConvNeXtTiny", marks=slow),
    ],
)
def test_a_stock_file_gives_the_stock_answers(model, module, name, tmp_path):
    facts = MODELS[model]
    size = facts.least_image_size
    pixels = np.random.default_rng(0).uniform(0, 255, (8, size, size, 3)).astype("float32")
    scaled = getattr(keras.applications, module).preprocess_input(pixels.copy())
    stock = getattr(keras.applications, name)(
        weights=None, input_shape=(size, size, 3), classes=3, classifier_activation=None
    )
    if model == "efficientnet_b0":  # this family keeps its scaling among the published weights
        scaling = next(x for x in stock.layers if isinstance(x, keras.layers.Normalization))
        scaling.set_weights([np.array([0.485, 0.456, 0.406]), np.square([0.229, 0.224, 0.225]), np.array(0)])
        scaling.finalize_state()
    else:
        as_if_trained(stock)
    # With statistics that fit, the signal reaches the logits.
    for layer in stock.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
        elif isinstance(layer, keras.layers.Dropout):
            layer.rate = 0.0
    stock(scaled, training=True)
    stock.save(tmp_path / "stock.keras")

    settings = describe_pretrained(tmp_path / "stock.keras").settings
    assert (settings.pop("model"), settings["image_size"]) == (model, size)
    network = network_of(model, size, dropout=0.3)
    assert load_pretrained(network, tmp_path / "stock.keras") is False
    expected = stock(scaled).numpy()
    actual = network.model(normalise(pixels, Preprocessing(**settings)))
    np.testing.assert_allclose(actual, expected, atol=0.02 * np.ptp(expected, axis=0).max())
    assert network.model.get_layer("head_dropout").rate == 0.3


def test_imagenet_weights_come_from_the_cache_of_keras(tmp_path, monkeypatch):
    monkeypatch.setattr("keras.src.backend.config._KERAS_DIR", str(tmp_path))  # KERAS_HOME is read on import
    stock = as_if_trained(keras.applications.MobileNet(weights=None))
    (tmp_path / "models").mkdir()
    stock.save(tmp_path / "models" / "mobilenet_1_0_224_tf.h5")

    found = describe_pretrained("imagenet", "mobilenet")
    assert (found.settings["image_size"], found.settings["mean"]) == (224, (0.5,))
    network = network_of("mobilenet", 64)
    assert load_pretrained(network, "imagenet") is True
    for ours, published in zip(network.model.weights[:-2], stock.weights[:-2], strict=True):
        np.testing.assert_array_equal(ours, published)
    assert network.backbone.output.shape == (None, 1024)
    assert network.parts.feature_maps[-1].shape == (None, 2, 2, 1024)


def test_imagenet_weights_that_keras_cannot_get_are_explained(monkeypatch):
    def offline(weights):
        raise Exception("URL fetch failure")

    network = network_of("lenet5")
    network.model.name = "mobilenet"
    monkeypatch.setattr(applications, "stock_builder", lambda model: offline)
    with pytest.raises(WeightsUnavailable, match=r"URL fetch failure.*--pretrained=none"):
        load_pretrained(network, "imagenet")


@slow
@pytest.mark.parametrize(
    "model", ["inception_v3", "mobilenet_v2", "mobilenet_v3_small", "efficientnet_b0", "convnext_tiny"]
)
def test_imagenet_weights_go_by_position_where_a_keras_file_puts_them(model, monkeypatch, tmp_path):
    stock = as_if_trained(stock_builder(model)(weights=None))
    network = network_of(model, MODELS[model].least_image_size, classes=1000)
    monkeypatch.setattr(applications, "stock_builder", lambda model: lambda weights: stock)
    assert load_pretrained(network, "imagenet") is False
    by_position = network.model.get_weights()
    stock.save_weights(tmp_path / "stock.weights.h5")
    network.model.set_weights([np.zeros_like(weight) for weight in by_position])
    load_pretrained(network, tmp_path / "stock.weights.h5")
    assert all(map(np.array_equal, by_position, network.model.get_weights()))


@pytest.mark.parametrize("model", [None, "resnet50"])
def test_imagenet_needs_a_model_that_keras_has_weights_for(model):
    with pytest.raises(InputError, match="--model=mobilenet_v3_small"):
        describe_pretrained("imagenet", model)
