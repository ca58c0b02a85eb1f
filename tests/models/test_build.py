import random

import keras
import numpy as np
import pytest
import tensorflow as tf

from kerastrain.config.model import MODELS
from kerastrain.errors import InputError
from tests.models.networks import as_if_trained, assert_same_answers, build, images, network_of


def test_the_seed_fixes_the_weights_and_names_and_no_global_state_changes():
    before = random.getstate(), np.random.get_state()[1].tolist(), keras.config.dtype_policy().name
    first, again, other = (build("lenet", 8, policy="mixed_float16", seed=seed) for seed in (1, 1, 2))
    assert before == (random.getstate(), np.random.get_state()[1].tolist(), keras.config.dtype_policy().name)
    for a, b, c in zip(first.variables, again.variables, other.variables, strict=True):
        assert a.path == b.path
        np.testing.assert_array_equal(a, b)
        assert a.name == "bias" or not np.array_equal(a, c)


def test_lenet_has_the_published_shape():
    network = build("lenet", 28, 10, channels=1)
    kernels = [(5, 5, 1, 32), (5, 5, 32, 64), (7 * 7 * 64, 512), (512, 10)]
    assert [w.shape for w in network.weights if w.name == "kernel"] == kernels
    assert network.get_layer("dropout").rate == 0.5
    # A normal that is cut at two deviations keeps 0.88 of its spread.
    assert np.std(network.get_layer("dense1").kernel.numpy()) == pytest.approx(0.088, rel=0.01)


def test_lenet5_computes_what_the_published_layers_do():
    network = build("lenet5", 32, 10, channels=1)
    assert 0 < np.abs(network.get_layer("head").bias.numpy()).max() <= 0.04
    stock = keras.layers
    published = keras.Sequential([keras.Input((32, 32, 1))])
    for filters in (6, 16):
        published.add(stock.Conv2D(filters, 5, use_bias=False, activation="relu"))
        published.add(stock.MaxPooling2D(2))
    for layer in (stock.Flatten(), stock.Dense(120, "relu"), stock.Dense(84, "relu"), stock.Dense(10)):
        published.add(layer)
    network.set_weights(published.get_weights())
    assert_same_answers(network, published, images(network))


def test_resnet50_takes_the_published_settings():
    network = build("resnet50", 32, 1000, initializer="xavier", batch_norm_epsilon=1e-4)
    assert sum(np.prod(w.shape) for w in network.trainable_weights) == 25_557_032  # as in torchvision
    norms = [layer for layer in network.layers if isinstance(layer, keras.layers.BatchNormalization)]
    assert {(norm.epsilon, norm.momentum) for norm in norms} == {(1e-4, 0.9)}
    assert [norm.name[-3:] for norm in norms if not norm.gamma.numpy().any()] == ["bn3"] * 16
    strided = network.get_layer("layer2_0_conv2")
    assert (strided.kernel_size, strided.strides) == ((3, 3), (2, 2))
    assert strided.kernel.numpy().max() == pytest.approx(np.sqrt(6 / (2 * 9 * 128)), rel=1e-3)


def test_the_small_stem_keeps_four_times_the_resolution():
    assert build("resnet18", 32, stem="small").get_layer("layer4_1_out").output.shape == (None, 4, 4, 512)


def test_batch_norm_flags_reach_every_layer():
    network = build(synchronized_batch_norm=True, batch_norm_precision="float16", batch_norm_momentum=0.5)
    norms = [layer for layer in network.layers if isinstance(layer, keras.layers.BatchNormalization)]
    assert [(n.synchronized, n.round_parameters, n.momentum) for n in norms] == [(True, True, 0.5)] * 4


def test_a_flag_that_the_model_does_not_read_is_pointed_out(caplog):
    build("lenet5", widths=(4,))
    assert caplog.messages == ["--widths has no effect on --model=lenet5."]


@pytest.mark.parametrize("channels", [1, 3])
def test_whitening_is_fitted_to_the_patches_once(channels):
    network = network_of(channels=channels, block_depth=3, activation="gelu", dropout=0.1)
    smooth = np.cumsum(images(network.model, 200), axis=1)
    assert network.needs_whitening
    network.fit_whitening(smooth)
    assert not network.needs_whitening
    network.fit_whitening(9 * smooth)

    whitening = network.model.get_layer("whitening")
    assert not whitening.trainable_weights
    positive, negative = np.split(tf.nn.conv2d(smooth, whitening.kernel, 1, "VALID").numpy(), 2, -1)
    np.testing.assert_allclose(positive, -negative, atol=1e-5)
    patches = positive.reshape(-1, 4 * channels)
    np.testing.assert_allclose(patches.T @ patches / len(patches), np.eye(4 * channels), atol=0.01)


def test_fastnet_starts_by_passing_its_input_through():
    conv = build().get_layer("block2_conv1")
    x = np.random.default_rng(0).normal(size=(1, 5, 5, 8)).astype("float32")
    np.testing.assert_allclose(conv(x)[..., :8], x, atol=1e-6)
    assert np.std(conv(x)[..., 8:]) > 0.1


@pytest.mark.parametrize(
    ("model", "flags"),
    [
        ("fastnet", {}),
        ("dinov2", {}),
        ("dinov2", {"pooled_blocks": (1,), "heads": ("grid", "last_patches")}),
        ("siglip", {"heads": ("good_patches",)}),
    ],
)
def test_a_network_survives_a_keras_file(model, flags, tmp_path):
    built = network_of(model, dropout=0.2, **flags)
    network = as_if_trained(built.model)
    built.fit_whitening(images(network))
    if "good_patches" in flags.get("heads", ()):
        built.votes.whitening.assign(np.eye(32))
    loaded = network
    for _ in range(2):  # What was loaded can be saved again.
        loaded.save(tmp_path / "network.keras")
        loaded = keras.saving.load_model(tmp_path / "network.keras")
    assert_same_answers(loaded, network, images(network))


@pytest.mark.parametrize("model", MODELS)
def test_too_small_an_image_names_the_flag(model):
    with pytest.raises(InputError, match="--image_size=3 is too small"):
        build(model, 3)
