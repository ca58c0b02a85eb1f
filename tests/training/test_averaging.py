import gzip
from importlib import resources

import keras
import numpy as np
import pytest
import tensorflow as tf

from kerastrain.config.optimization import AveragingConfig
from kerastrain.training.averaging import build_averagers


class Walk:
    """A BatchNorm layer whose weights and statistics each rise by 1 at every applied step."""

    def __init__(self, total, steps_per_epoch=4, **flags):
        self.network = keras.Sequential([keras.Input((1,)), keras.layers.BatchNormalization()])
        self.network.set_weights([np.zeros(1)] * 4)
        self.averagers = build_averagers(AveragingConfig(**flags), self.network, total, steps_per_epoch)
        self._update = tf.function(lambda *inputs: [each.update(*inputs) for each in self.averagers])

    def run(self, steps, skipped=()):
        for step in steps:
            if step not in skipped:
                self.network.set_weights([value + 1 for value in self.network.get_weights()])
            self._update(tf.constant(step not in skipped), tf.constant(step, tf.int64))
        return self

    def live(self):
        """Scale, bias, moving mean, moving variance."""
        return np.concatenate(self.network.get_weights())

    def averaged(self):
        pairs = self.averagers[-1].averaged()
        assert not pairs or [id(v) for v, _ in pairs] == [id(v) for v in self.network.weights]
        return [float(value[0]) for _, value in pairs]

    def state(self):
        return [*self.network.weights, *(v for each in self.averagers for v in each.variables)]


@pytest.mark.parametrize("warmup", [False, True])
def test_ema_covers_weights_and_statistics(warmup):
    walk = Walk(12, ema_decay=0.4, ema_warmup=warmup)
    assert walk.averaged() == []
    expected = 0
    for count in range(10):
        decay = min(0.4, (1 + count) / (10 + count)) if warmup else 0.4
        expected = decay * expected + (1 - decay) * (count + 1)
        np.testing.assert_allclose(walk.run([count]).averaged(), [expected] * 4, 1e-6)
    assert list(walk.live()) == [10] * 4


def test_lookahead_pulls_weights_back_and_leaves_statistics():
    walk = Walk(100, lookahead_steps=3)
    assert [walk.run([step]).live()[0] for step in range(7)] == [1, 2, 1.5, 2.5, 3.5, 3, 4]
    assert list(walk.live()) == [4, 4, 7, 7]
    assert walk.averaged() == []


def test_a_skipped_step_delays_the_pull():
    walk = Walk(100, lookahead_steps=3, lookahead_decay=0.75)
    assert [walk.run([step], skipped=[2]).live()[0] for step in range(4)] == [1, 2, 2, 0.75]


@pytest.mark.parametrize("total", [1, 12, 20])
def test_ramped_lookahead_covers_statistics_and_ends_on_the_slow_weights(total):
    walk = Walk(total, lookahead_steps=5, lookahead_ramp=True)
    slow = fast = 0
    for done in range(1, total + 1):
        fast += 1
        if done % 5 == 0 or done == total:
            decay = 0.95**5 * (done / total) ** 3
            slow = fast = decay * slow + (1 - decay) * fast
        np.testing.assert_allclose(walk.run([done - 1]).live(), [fast] * 4, 1e-6)


@pytest.mark.parametrize(
    ("total", "flags", "snapshots"),
    [
        (20, {"swa_start": 0.5, "swa_every_steps": 3}, [11, 14, 17, 20]),
        (20, {"swa_start": 0.75}, [16, 17, 18, 19, 20]),
        (60, {"swa_start": 0}, range(4, 61, 4)),
        (1, {"swa_start": 0.9}, [1]),
    ],
)
def test_swa_is_the_mean_of_snapshots_that_end_at_the_last_step(total, flags, snapshots):
    walk = Walk(total, **flags).run(range(snapshots[0] - 1))
    assert walk.averaged() == []
    walk.run(range(snapshots[0] - 1, total))
    np.testing.assert_allclose(walk.averaged(), [np.mean(snapshots)] * 4, 1e-6)


def restore(target, source):
    for new, old in zip(target.state(), source.state(), strict=True):
        new.assign(old.numpy())
    return target


def test_swa_starts_again_when_the_run_is_lengthened():
    longer = restore(Walk(20, swa_start=0.5), Walk(6, swa_start=0.5).run(range(6)))
    assert longer.averaged() == []
    np.testing.assert_allclose(longer.run(range(6, 20)).averaged(), [15.5] * 4, 1e-6)


EVERYTHING = {"ema_decay": 0.9, "lookahead_steps": 2, "lookahead_ramp": True, "swa_start": 0}


def test_a_skipped_step_changes_nothing():
    walk = Walk(6, **EVERYTHING)
    assert [each.name for each in walk.averagers] == ["lookahead", "ema", "swa"]
    for step in range(6):
        before = [v.numpy() for v in walk.state()]
        walk.run([step], skipped=[step])
        np.testing.assert_array_equal(np.hstack(before), np.hstack([v.numpy() for v in walk.state()]))
        walk.run([step])


def test_the_variables_are_all_that_a_resume_needs():
    whole = Walk(9, **EVERYTHING).run(range(5))
    resumed = restore(Walk(9, **EVERYTHING), whole).run(range(5, 9))
    for a, b in zip(whole.run(range(5, 9)).state(), resumed.state(), strict=True):
        np.testing.assert_array_equal(a.numpy(), b.numpy())
    paths = [v.path for each in resumed.averagers for v in each.variables]
    assert len(set(paths)) == len(paths)


def test_frozen_layers_and_seeds_are_not_copied_and_float16_weights_average_in_float32():
    head = keras.layers.Dense(1, use_bias=False, kernel_initializer="ones", dtype="float16")
    frozen = keras.layers.BatchNormalization(trainable=False)
    network = keras.Sequential([keras.Input((1,)), frozen, keras.layers.Dropout(0.5), head])
    (ema,) = build_averagers(AveragingConfig(ema_decay=0.9999, ema_warmup=False), network, 100, 10)
    head.kernel.assign([[2]])
    for step in tf.range(100):  # each change is too small for float16 to hold
        ema.update(tf.constant(True), step)
    ((variable, value),) = ema.averaged()
    assert variable is head.kernel and value.dtype == tf.float16
    np.testing.assert_allclose(value, 2 - 0.9999**100, atol=1e-3)


def sample(split):
    def read(name, offset):
        content = (resources.files("kerastrain.sample") / f"{split}-{name}-ubyte.gz").read_bytes()
        return np.frombuffer(gzip.decompress(content), np.uint8, offset=offset)

    return read("images-idx3", 16).reshape(-1, 784) / np.float32(255), read("labels-idx1", 8)


def test_averaged_statistics_serve_swa_as_well_as_recomputed_ones():
    (images, labels), (test_images, test_labels) = sample("train"), sample("t10k")
    first, last = (keras.initializers.HeNormal(seed) for seed in (0, 1))
    norm = keras.layers.BatchNormalization(momentum=0.9)
    hidden = [keras.layers.Dense(32, kernel_initializer=first), norm, keras.layers.ReLU()]
    network = keras.Sequential(
        [keras.Input((784,)), *hidden, keras.layers.Dense(10, kernel_initializer=last)]
    )
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    optimizer = keras.optimizers.SGD(0.1, 0.9)
    (swa,) = build_averagers(AveragingConfig(swa_start=0.5), network, 300, 60)

    @tf.function
    def train(batch, targets, step):
        with tf.GradientTape() as tape:
            value = loss(targets, network(batch, training=True))
        optimizer.apply(tape.gradient(value, network.trainable_variables), network.trainable_variables)
        swa.update(tf.constant(True), step)

    for step, rows in enumerate(np.random.default_rng(0).integers(0, len(images), (300, 50))):
        train(images[rows], labels[rows], tf.constant(step))
    live = loss(test_labels, network(test_images))
    for variable, value in swa.averaged():
        variable.assign(value)
    averaged = loss(test_labels, network(test_images))
    norm.momentum = 0
    network(images, training=True)
    assert averaged < live
    assert averaged < 1.05 * loss(test_labels, network(test_images))


def test_nothing_is_averaged_unless_asked():
    assert Walk(10).averagers == []


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ({"ema_decay": 0.9999, "lookahead_steps": 5}, []),
        ({"ema_decay": 0.9, "ema_warmup": False}, []),
        ({"ema_decay": 0.999, "ema_warmup": False}, ["--ema_decay=0.999"]),
        ({"lookahead_steps": 5, "lookahead_decay": 0.99}, ["--lookahead_decay=0.99"]),
    ],
)
def test_an_average_too_slow_for_the_run_is_named(caplog, flags, named):
    Walk(100, **flags)
    assert [message.split()[0] for message in caplog.messages] == named
