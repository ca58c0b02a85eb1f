import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

from kerastrain.config.model import ModelConfig
from kerastrain.errors import InputError
from kerastrain.models.batch_norm import BatchNormalization
from kerastrain.models.build import build_network
from kerastrain.models.graph import every_layer
from kerastrain.models.pretrained import load_pretrained
from tests.models.networks import assert_same_answers, build, images, network_of

SOURCE = """
import keras
from keras import layers

made = []

def sequential(*stack):
    start = layers.Conv2D(4, 3), layers.BatchNormalization(), layers.Flatten()
    made.append(keras.Sequential([*start, *stack]))
    return made[-1]

def in_dense(shape, classes):
    return sequential(layers.Dense(classes, activation="softmax"))

def as_layer(shape, classes):
    return sequential(layers.Dense(classes), layers.Softmax())

def as_activation(shape, classes):
    return sequential(layers.Dense(classes), layers.Activation("softmax"))

def as_operation(shape, classes):
    x = keras.Input((None, None, shape[-1]))
    scores = layers.Dense(classes)(layers.GlobalMaxPooling2D()(x))
    made.append(keras.Model([x], [keras.ops.softmax(scores)]))
    return made[-1]

def sigmoid_operation(shape, classes):
    x = keras.Input(shape)
    made.append(keras.Model(x, keras.ops.sigmoid(layers.Dense(classes)(layers.Flatten()(x)))))
    return made[-1]

def small_logits(shape, classes):
    return sequential(layers.Dense(classes, kernel_initializer="zeros", bias_initializer="ones"))

class Subclassed(keras.Model):
    def __init__(self, shape, classes):
        super().__init__()
        self.hidden, self.scores = layers.Dense(4), layers.Dense(classes)
        made.append(self)

    def call(self, x):
        return keras.ops.softmax(self.scores(keras.ops.max(self.hidden(x), (1, 2))))

class SubclassedSigmoid(Subclassed):
    def call(self, x):
        return keras.ops.sigmoid(self.scores(keras.ops.max(self.hidden(x), (1, 2))))

def nested(shape, classes):
    shared = layers.Conv2D(3, 1, activation=lambda x: x * x, kernel_regularizer="l2")
    base = keras.Sequential([keras.Input(shape), shared, layers.BatchNormalization()])
    base.layers[1].trainable = False
    x = keras.Input(shape)
    made.append(keras.Model(x, layers.Dense(classes)(layers.Flatten()(base(shared(x)) + x))))
    return made[-1]

class Block(keras.Layer):
    def __init__(self):
        super().__init__()
        self.parts = {"norm": layers.BatchNormalization()}

    def build(self, shape):
        self.parts["norm"].build(shape)

    def call(self, x):
        return self.parts["norm"](x)

def with_block(shape, classes):
    return sequential(Block(), layers.Dense(classes))

def wrong_count(shape, classes):
    return sequential(layers.Dense(7))

def forgot_return(shape, classes):
    pass

def no_arguments():
    pass

def broken(shape, classes):
    return undefined_name

def large_kernel(shape, classes):
    return sequential(layers.Dense(classes)) if shape[0] > 99 else keras.Sequential([layers.Conv2D(1, 99)])
"""


@pytest.fixture(autouse=True)
def users_folder(tmp_path, monkeypatch):
    (tmp_path / "my_nets.py").write_text(SOURCE)
    (tmp_path / "needy.py").write_text("import a_package_that_is_not_installed")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry not in ("", ".")])
    yield
    sys.modules.pop("my_nets", None)


def original():
    return sys.modules["my_nets"].made[-1]


@pytest.mark.filterwarnings("ignore:The structure of `inputs`")  # from the test's own call of the original
@pytest.mark.parametrize("name", ["in_dense", "as_layer", "as_activation", "as_operation", "Subclassed"])
def test_softmax_is_applied_once(name, tmp_path):
    network = build(f"my_nets:{name}", 6)
    assert network.input_shape == (None, 6, 6, 3)
    assert str(tmp_path) not in sys.path
    assert_same_answers(lambda x: tf.nn.softmax(network(x)), original(), images(network))


@pytest.mark.parametrize("name", ["sigmoid_operation", "SubclassedSigmoid"])
def test_a_sigmoid_is_applied_once(name):
    network = build(f"my_nets:{name}", 6)
    assert_same_answers(lambda x: tf.sigmoid(network(x)), original(), images(network))


def test_logits_that_lie_between_0_and_1_are_left_alone():
    network = build("my_nets:small_logits", 6)
    np.testing.assert_array_equal(network(images(network)), 1)


def test_a_nested_network_keeps_its_answers_sharing_freezing_and_penalties():
    network = build("my_nets:nested", 6)
    assert_same_answers(network, original(), images(network))
    assert [w.shape for w in network.trainable_weights] == [w.shape for w in original().trainable_weights]
    np.testing.assert_allclose(network.losses, original().losses)
    base = next(layer for layer in network.layers if isinstance(layer, keras.Model))
    assert isinstance(base.layers[1], BatchNormalization)


def test_batch_norm_flags_reach_inside_a_users_own_layer():
    network = build("my_nets:with_block", 6, synchronized_batch_norm=True)
    assert network.layers[-2].parts["norm"].synchronized


@pytest.mark.parametrize("name", ["in_dense", "Subclassed"])
def test_logits_are_float32_under_a_mixed_policy(name):
    network = build(f"my_nets:{name}", 6, policy="mixed_float16")
    assert original().compute_dtype == "float16"
    assert network(images(network)).dtype == tf.float32


@pytest.mark.parametrize("name", ["nested", "as_layer", "Subclassed"])
def test_weights_that_the_user_saved_load(name):
    first = build(f"my_nets:{name}", 6, seed=1)
    original().save_weights("mine.weights.h5")
    second = network_of(f"my_nets:{name}", 6, seed=2)
    load_pretrained(second, "mine.weights.h5")
    assert_same_answers(second.model, first, images(first))


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("absent.module:build", "there is no module absent.module in"),
        ("my_nets.py:nested", r"Leave out the \.py"),
        ("needy:build", r"importing needy failed at .*needy.py, line 1.*a_package_that_is_not_installed"),
        ("my_nets:nestd", "Did you mean nested"),
        ("my_nets:made", "cannot be called"),
        ("my_nets:no_arguments", r"must take \(input_shape, num_classes\)"),
        ("my_nets:forgot_return", "returned NoneType"),
        ("my_nets:wrong_count", r"shape \(7,\) for each image, and the data has 3 classes"),
        ("my_nets:broken", r"my_nets.py, line \d+: NameError"),
        ("my_nets:large_kernel", "--image_size"),
    ],
)
def test_mistakes_are_explained(target, message):
    with pytest.raises(InputError, match=message):
        build(target, 6)


def test_a_function_or_a_model_may_be_given_as_an_object():
    def from_object(builder):
        return build_network(ModelConfig(), (6, 6, 3), 3, builder=builder).model

    named = build("my_nets:in_dense", 6)
    for builder in (original(), sys.modules["my_nets"].in_dense):
        assert_same_answers(from_object(builder), named, images(named))
    with pytest.raises(InputError, match="The `model` argument cannot be called"):
        from_object(lambda: None)


LOAD_ELSEWHERE = """
import sys
sys.modules["kerastrain"] = None
import keras, numpy as np
for path in sys.argv[2:]:
    np.save(path, keras.saving.load_model(path)(np.load(sys.argv[1])))
"""


def test_a_stock_network_is_given_back_in_stock_layers_that_load_elsewhere(tmp_path):
    def stock(ending):
        inner = keras.Sequential([keras.layers.DepthwiseConv2D(3), keras.layers.BatchNormalization()])
        x = images = keras.Input((8, 8, 3))
        x = keras.layers.MaxPooling2D()(
            inner(keras.layers.Conv2D(4, 3, kernel_initializer="he_normal", name="first")(x))
        )
        x = keras.layers.Dropout(0.5)(
            keras.layers.GlobalAveragePooling2D()(keras.layers.Activation("gelu")(x))
        )
        inner.layers[1].moving_mean.assign([1, 2, 3, 4])
        return keras.Model(images, ending(keras.layers.Dense(3)(x)))

    images, wanted = np.random.default_rng(0).normal(size=(2, 8, 8, 3)).astype("float32"), {}
    np.save(tmp_path / "images.npy", images)
    for name, ending in {"layer": keras.layers.Softmax(), "operation": keras.ops.softmax}.items():
        network = build_network(ModelConfig(), (8, 8, 3), 3, builder=stock(ending))
        assert all(type(x).__module__.startswith("keras.") for x in every_layer(network.stock_model))
        assert isinstance(
            network.stock_model.get_layer("first").kernel_initializer, keras.initializers.HeNormal
        )
        network.stock_model.save(tmp_path / f"{name}.keras")
        wanted[tmp_path / f"{name}.keras"] = network.model(images)
    subprocess.run([sys.executable, "-c", LOAD_ELSEWHERE, tmp_path / "images.npy", *wanted], check=True)
    for path, logits in wanted.items():
        np.testing.assert_allclose(np.load(f"{path}.npy"), logits, atol=1e-5)
