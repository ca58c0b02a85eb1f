"""What the tests of whole networks share."""

import numpy as np

from kerastrain.config.model import MODELS, ModelConfig
from kerastrain.models.build import build_network

TINY = {"widths": (8, 12), "transformer_size": (3, 16, 2, 24), "patch_size": 4}


def network_of(model="fastnet", size=16, classes=3, policy="float32", seed=0, channels=3, **flags):
    tiny = {name: TINY[name] for name in getattr(MODELS.get(model), "flags", ()) if name in TINY}
    shape = (*np.broadcast_to(size, 2).tolist(), channels)
    return build_network(ModelConfig(model=model, **tiny | flags), shape, classes, policy, seed)


def build(*args, **flags):
    return network_of(*args, **flags).model


def images(network, count=3):
    return np.random.default_rng(0).normal(size=(count, *network.input_shape[1:])).astype("float32")


def as_if_trained(network):
    """Moves every vector off its start: zero scales and unit statistics would hide most faults."""
    rng = np.random.default_rng(1)
    for weight in network.weights:
        if len(weight.shape) == 1:
            around = 1 if weight.name in ("gamma", "moving_variance", "scale") else 0
            weight.assign(around + rng.uniform(-0.4, 0.4, weight.shape))
    return network


def assert_same_answers(first, second, x):
    expected = np.asarray(second(x))
    assert np.ptp(expected, axis=0).max() > 1e-4 * np.abs(expected).max(), "the answers ignore the input"
    np.testing.assert_allclose(first(x), expected, atol=2e-5 * np.abs(expected).max())
