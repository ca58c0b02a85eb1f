import keras
import numpy as np
import pytest
from keras import layers

from kerastrain.errors import InputError
from kerastrain.models.network import Network
from tests.models.networks import as_if_trained, assert_same_answers, build, images, network_of


def users_network(*ending):
    """A nested base with a stem and two residual blocks, and then a head."""
    start = keras.Input((6, 6, 3))
    x = layers.ReLU()(layers.Conv2D(4, 1, name="stem")(start))
    for name in ("first", "second"):
        x = layers.ReLU()(x + layers.Conv2D(4, 1, name=f"{name}_b")(layers.Conv2D(4, 1, name=f"{name}_a")(x)))
    ending = ending or (layers.GlobalAveragePooling2D(), layers.Dropout(0.1), layers.Dense(3))
    return Network(keras.Sequential([keras.Input((6, 6, 3)), keras.Model(start, x), *ending]))


EACH_KIND = pytest.mark.parametrize(
    "make",
    [
        lambda: network_of(dropout=0.5),
        lambda: network_of("lenet"),
        lambda: network_of("dinov2", (8, 12), dropout=0.5),
        users_network,
        lambda: users_network(layers.MaxPooling2D(6), layers.Conv2D(3, 1), layers.Flatten()),
    ],
    ids=["fastnet", "lenet", "dinov2", "user's", "convolutional head"],
)


@EACH_KIND
def test_the_parts_share_the_variables_and_make_the_whole(make):
    network = make()
    model, backbone, head = as_if_trained(network.model), network.backbone, network.head
    assert [id(v) for v in backbone.variables + head.variables] == [id(v) for v in model.variables]
    assert [id(w) for w in head.weights] == [id(w) for w in network.head_layer.weights]
    assert backbone.output.shape == (None, network.feature_size)
    assert_same_answers(lambda x: head(backbone(x)), model, images(model))
    depths = [network.depth(weight) for weight in model.weights]
    assert depths == sorted(depths, reverse=True) and set(depths) == set(range(len(network.blocks) + 1))


@EACH_KIND
def test_a_fitted_head_gives_its_own_logits(make):
    network, random = make(), np.random.default_rng(0)
    kernel, bias = (
        random.normal(size=(network.feature_size, 3)),
        random.normal(size=3) * network.head_has_bias,
    )
    network.set_head(kernel, bias)
    x = images(network.model)
    assert_same_answers(network.model, lambda x: network.backbone(x).numpy() @ kernel + bias, x)


def test_a_head_that_cannot_take_fitted_weights_refuses_them():
    curved = users_network(layers.Flatten(), layers.Dense(3, "tanh", kernel_initializer="zeros"))
    with pytest.raises(InputError, match="not linear"):
        curved.set_head(np.ones((144, 3)))
    assert not curved.head_layer.kernel.numpy().any()
    with pytest.raises(ValueError, match="has no bias"):
        network_of().set_head(np.ones((12, 3)), np.ones(3))


def test_the_head_starts_at_its_dropout():
    assert [layer.name for layer in network_of(dropout=0.5).head.layers[1:]] == ["dropout", "head", "logits"]


def test_a_users_blocks_end_where_no_shortcut_passes():
    names = [[layer.name for layer in block if layer.weights] for block in users_network().blocks]
    assert names == [["stem"], ["first_a", "first_b"], ["second_a", "second_b"]]


def test_a_frozen_backbone_keeps_batch_norm_in_inference_mode():
    network = as_if_trained(build(freeze="backbone"))
    assert [v.path for v in network.trainable_variables] == ["head/kernel"]
    before = network.get_weights()
    assert_same_answers(lambda x: network(x, training=True), network, images(network))
    assert all(map(np.array_equal, before, network.get_weights()))


@pytest.mark.parametrize(
    ("model", "blocks", "trained"),
    [
        ("dinov2", 2, ("blocks_1", "blocks_2", "norm", "head")),
        ("resnet18", 1, ("layer4_1", "head")),
        ("lenet5", 99, ("conv", "dense", "head")),
    ],
)
def test_only_the_last_blocks_train(model, blocks, trained):
    network = build(model, train_blocks=blocks)
    for layer in (layer for layer in network.layers if layer.weights):
        assert bool(layer.trainable_weights) == layer.name.startswith(trained), layer.name


def test_only_kernels_decay():
    network = network_of("dinov2")
    assert {weight.name for weight in network.model.weights if network.decays(weight)} == {"kernel"}


def test_a_network_of_one_layer_has_no_backbone():
    network = Network(keras.Sequential([keras.Input((2, 2, 1)), layers.Flatten(), layers.Dense(2)]))
    with pytest.raises(InputError, match="--freeze=backbone"):
        network.freeze()


def test_pooled_blocks_add_their_mean_patch_tokens_to_the_same_features():
    plain, pooled = (
        network_of("dinov2", 8, patch_size=4, transformer_size=(3, 8, 2, 16), pooled_blocks=blocks)
        for blocks in ((), (1, 3))
    )
    x = images(plain.model)
    outputs = [plain.model.get_layer(f"blocks_{index}_out").output for index in (0, 2)]
    means = [
        t.numpy().reshape(len(x), 5, 8)[:, 1:].mean(1) for t in keras.Model(plain.parts.images, outputs)(x)
    ]
    expected = [plain.backbone(x), *(2 * m / np.linalg.norm(m, axis=1, keepdims=True) for m in means)]
    np.testing.assert_allclose(pooled.backbone(x), np.hstack(expected), atol=1e-6)
    assert len(pooled.blocks) == len(plain.blocks)
    with pytest.raises(InputError, match="has 3 blocks"):
        network_of("dinov2", 14, transformer_size=(3, 8, 2, 16), pooled_blocks=(4,))
