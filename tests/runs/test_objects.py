import functools

import keras
import numpy as np
import pytest

import kerastrain
from kerastrain.runs.code_digest import code_digest, has_changed

DATA = np.random.default_rng(0).integers(0, 255, (24, 8, 8, 3), np.uint8), np.arange(24) % 2
QUICK = {"steps": 2, "batch_size": 4, "export": False, "eval_split": "none", "tensorboard": False}


def network(units=4, activation="relu", skip=False, middle=None):
    images = keras.Input((8, 8, 3))
    first = keras.layers.Dense(units, activation)(keras.layers.Flatten()(images))
    second = (middle or keras.layers.Dense(units))(first)
    joined = keras.layers.Add()([second, first if skip else second])
    return keras.Model(images, keras.layers.Dense(2)(joined))


def brighten(by):
    return lambda images: images * by


def test_a_finished_run_takes_its_own_objects_again_and_refuses_others(tmp_path):
    def train(**changes):
        given = {"model": network(), "optimizer": keras.optimizers.SGD(0.1), "augment": brighten(1)}
        return kerastrain.train(DATA, tmp_path / "run", **QUICK | given | changes)

    assert train().step == 2
    assert train().state == "finished"  # with other random weights and other layer names
    trained = network()
    trained.set_weights([weight + 1 for weight in trained.get_weights()])
    for model in (network(units=5), network(activation="tanh"), network(skip=True), trained):
        with pytest.raises(kerastrain.InputError, match="began with another model="):
            train(model=model)
    for name, other in {"optimizer": keras.optimizers.SGD(0.2), "augment": brighten(2)}.items():
        with pytest.raises(kerastrain.InputError, match=f"began with another {name}="):
            train(**{name: other})
    with pytest.raises(kerastrain.InputError, match="began without loss="):
        train(loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True))


def test_a_network_that_cannot_be_stored_is_told_from_another(tmp_path):
    def train(model):
        return kerastrain.train(DATA, tmp_path / "run", model=model, **QUICK)

    first = network(middle=keras.layers.Lambda(lambda x: x * 2))
    train(first)
    assert train(first).state == "finished"
    assert train(network(middle=keras.layers.Lambda(lambda x: x * 2))).state == "finished"
    with pytest.raises(kerastrain.InputError, match="began with another model="):
        train(network(middle=keras.layers.Lambda(lambda x: x + 2)))


class Scaled(keras.Model):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def call(self, images):
        return images * self.factor


@pytest.mark.parametrize(
    "make", [brighten, Scaled, lambda n: functools.partial(max, n), lambda n: lambda x, by=n: x * by]
)
def test_a_digest_follows_the_values_that_code_reads(make):
    assert not has_changed(make(1), code_digest(make(1)))
    assert has_changed(make(2), code_digest(make(1)))


def test_a_digest_from_another_python_refuses_nothing():
    assert not has_changed(brighten(2), "cpython-27:0123")
