import keras
import numpy as np
import pytest

from kerastrain.errors import InputError
from kerastrain.models.backbone import split_backbone
from tests.models.networks import as_if_trained, assert_same_answers, build, images


def test_the_parts_share_the_variables_and_make_the_whole():
    network = as_if_trained(build(dropout=0.5))
    backbone, head = split_backbone(network)
    assert [id(v) for v in backbone.variables + head.variables] == [id(v) for v in network.variables]
    assert [layer.name for layer in head.layers[1:]] == ["dropout", "head", "logits"]
    assert_same_answers(lambda x: head(backbone(x)), network, images(network))


def test_a_frozen_backbone_keeps_batch_norm_in_inference_mode():
    network = as_if_trained(build(freeze="backbone"))
    assert [v.path for v in network.trainable_variables] == ["head/kernel"]
    before = network.get_weights()
    assert_same_answers(lambda x: network(x, training=True), network, images(network))
    assert all(map(np.array_equal, before, network.get_weights()))


def test_a_network_of_one_layer_has_no_backbone():
    with pytest.raises(InputError, match="--freeze=backbone"):
        split_backbone(
            keras.Sequential([keras.Input((2, 2, 1)), keras.layers.Flatten(), keras.layers.Dense(2)])
        )
