import keras
import numpy as np
import pytest
import tensorflow as tf

from kerastrain import InputError, KerastrainError, TrainStep, run_loop
from kerastrain.config.optimization import AveragingConfig, OptimizerConfig, ScheduleConfig
from kerastrain.training.averaging import build_averagers
from kerastrain.training.optimizers import build_optimizer
from kerastrain.training.private import deterministic_ops, ops_are_deterministic, update_each_copy_alone
from kerastrain.training.schedules import build_schedule

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(16, 6)).astype(np.float32)
Y = RANDOM.integers(0, 3, 16).astype(np.int32)
LOSS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def network(policy="float32", *, batch_norm=False, dropout=0.0, **dense):
    keras.utils.set_random_seed(1)
    return keras.Sequential(
        [
            keras.Input((6,)),
            keras.layers.Dense(8, activation="tanh" if not batch_norm else None, dtype=policy, **dense),
            *([keras.layers.BatchNormalization(dtype=policy)] if batch_norm else []),
            *([keras.layers.Dropout(dropout, dtype=policy)] if dropout else []),
            keras.layers.Dense(3, dtype=policy),
        ]
    )


def flat(variables):
    return np.concatenate([np.ravel(variable.numpy()).astype(np.float64) for variable in variables])


def movement(step, batch=(X, Y)):
    before = flat(step.network.trainable_weights)
    step.train_step(tf.nest.map_structure(tf.constant, batch))
    return flat(step.network.trainable_weights) - before


def test_one_sgd_step_of_a_linear_model_is_the_hand_worked_one():
    linear = keras.Sequential(
        [keras.Input((6,)), keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")]
    )
    targets = X[:, :1] * 2
    moved = movement(TrainStep(linear, "mse", keras.optimizers.SGD(0.1), sens=3), (X, targets))
    np.testing.assert_allclose(moved, 3 * 0.1 * 2 * (X.T @ targets)[:, 0] / 16, rtol=1e-5)


@pytest.mark.parametrize(("policy", "tolerance"), [("mixed_float16", 2e-4), ("mixed_bfloat16", 2e-3)])
def test_one_sgd_step_agrees_between_float32_and_mixed(policy, tolerance):
    mixed = TrainStep(network(policy), LOSS, keras.optimizers.SGD(0.1))
    assert isinstance(mixed.optimizer, keras.optimizers.LossScaleOptimizer) == (policy == "mixed_float16")
    expected = movement(TrainStep(network(), LOSS, keras.optimizers.SGD(0.1)))
    assert np.abs(expected).max() > 10 * tolerance
    np.testing.assert_allclose(movement(mixed), expected, atol=tolerance)


@pytest.mark.parametrize("cause", ["gradients", "forward pass"])
def test_an_overflow_changes_nothing_but_the_scale_and_the_counters(cause):
    net = network("mixed_float16", batch_norm=True)
    averagers = build_averagers(AveragingConfig(ema_decay=0.9), net, 10, 10)
    step = TrainStep(net, LOSS, keras.optimizers.Adam(), averagers=averagers, initial_loss_scale=1024)
    run = tf.function(step.train_step)
    first = run((X, Y))
    scale = 2.0**40 if cause == "gradients" else 1024.0
    step.optimizer.dynamic_scale.assign(scale)
    state = [*net.weights, *step.inner_optimizer.variables, *averagers[0].variables]
    before = flat(state)

    logs = run((X if cause == "gradients" else X * 1e6, Y))

    np.testing.assert_array_equal(flat(state), before)
    assert (logs["loss_scale"], logs["skipped_steps"], logs["loss"]) == (scale / 2, 1, first["loss"])
    assert step.counters.steps == 2


def test_the_scale_grows_has_a_floor_and_can_be_fixed():
    def scales(batches, **options):
        step = TrainStep(network("mixed_float16"), LOSS, "sgd", loss_scale_growth_steps=2, **options)
        return [float(step.train_step((x, tf.constant(Y)))["loss_scale"]) for x in batches]

    bad = X * np.nan
    assert scales([X, X, bad, bad, bad, bad], initial_loss_scale=2) == [2, 4, 2, 1, 1, 1]
    assert scales([X, X, bad, X], loss_scale=1024) == [1024] * 4


@pytest.mark.parametrize("policy", ["float32", "mixed_float16"])
def test_clipping_acts_on_unscaled_gradients(policy):
    net = network(policy)
    optimizer = build_optimizer(OptimizerConfig(optimizer="sgd", momentum=0), net)
    optimizer.learning_rate, optimizer.global_clipnorm = 1.0, 0.01
    assert np.linalg.norm(movement(TrainStep(net, LOSS, optimizer))) == pytest.approx(0.01, rel=1e-3)


@pytest.mark.parametrize("optimizer", ["sgdw", "adamw"])
def test_four_micro_batches_equal_one_large_batch_with_a_schedule_decay_and_ema(optimizer):
    def trained(micro_batches):
        net = network()
        averagers = build_averagers(AveragingConfig(ema_decay=0.8), net, 6, 6)
        step = TrainStep(
            net,
            LOSS,
            build_optimizer(OptimizerConfig(optimizer=optimizer, weight_decay=0.1), net),
            schedule=build_schedule(ScheduleConfig(learning_rate=0.05), 6, 6),
            averagers=averagers,
            micro_batches=micro_batches,
        )
        loss = run_loop(step, tf.data.Dataset.from_tensors((X, Y)), steps=6).outputs["loss"]
        return np.array([loss, *flat(net.weights), *flat(averagers[0].variables)])

    np.testing.assert_allclose(trained(4), trained(1), atol=2e-6)


def test_micro_batches_may_be_uneven_or_more_than_the_examples():
    for size in (7, 2):
        batch = X[:size], Y[:size]
        split = movement(TrainStep(network(), LOSS, keras.optimizers.SGD(0.1), micro_batches=4), batch)
        whole = movement(TrainStep(network(), LOSS, keras.optimizers.SGD(0.1)), batch)
        np.testing.assert_allclose(split, whole, atol=1e-6)


@pytest.mark.parametrize("name", ["steps", "poly", "linear", "linear_cosine"])
def test_a_skipped_update_still_advances_the_schedule(name):
    schedule = build_schedule(ScheduleConfig(schedule=name, learning_rate=0.1, warmup_steps=2), 8, 8)
    step = TrainStep(network("mixed_float16"), LOSS, "sgd", schedule=schedule, initial_loss_scale=8)
    logs = [step.train_step((X * (np.nan if index == 3 else 1), tf.constant(Y))) for index in range(8)]
    assert logs[-1]["skipped_steps"] == 1
    assert [row["learning_rate"] for row in logs] == [schedule(tf.constant(index)) for index in range(8)]


@pytest.mark.parametrize("xla", [False, True])
def test_under_fit_it_equals_stock_keras(xla):
    options = {"batch_norm": True, "kernel_regularizer": "l2"}
    ours, stock = network(**options), network(**options)
    stock.compile(keras.optimizers.SGD(0.1, momentum=0.9), LOSS, metrics=["accuracy"], jit_compile=False)
    step = TrainStep(ours, LOSS, keras.optimizers.SGD(0.1, momentum=0.9), metrics=["accuracy"], xla=xla)
    histories = [
        model.fit(X, Y, batch_size=8, epochs=2, shuffle=False, validation_data=(X, Y), verbose=0).history
        for model in (step, stock)
    ]
    np.testing.assert_allclose(flat(ours.weights), flat(stock.weights), atol=1e-5)
    for name, values in histories[1].items():
        np.testing.assert_allclose(histories[0][name], values, atol=1e-5)


@pytest.mark.parametrize(
    "name",
    ["adamw", *(pytest.param(n, marks=pytest.mark.thorough) for n in ("sgd", "lamb", "radam", "rmsprop"))],
)
def test_the_compiled_update_gives_the_same_numbers_through_skipped_steps(name):
    def states(xla):
        net = network(batch_norm=True, use_bias=False)
        optimizer = build_optimizer(OptimizerConfig(optimizer=name, weight_decay=0.1), net)
        optimizer.global_clipnorm = 0.5
        averagers = build_averagers(AveragingConfig(ema_decay=0.8, lookahead_steps=3), net, 9, 9)
        options = {"loss_scale": "dynamic", "initial_loss_scale": 64, "loss_scale_growth_steps": 3}
        schedule = build_schedule(ScheduleConfig(learning_rate=0.05), 9, 9)
        step = TrainStep(net, LOSS, optimizer, schedule=schedule, averagers=averagers, xla=xla, **options)
        run = tf.function(step.train_step, autograph=False)
        state = [*net.weights, *optimizer.variables[2:], *(v for one in averagers for v in one.variables)]
        logs, history = [], []
        for index in range(9):
            logs.append(
                {key: float(x) for key, x in run((X * (np.inf if index in (2, 3) else 1), Y)).items()}
            )
            history.append(flat(state))
        return logs, np.array(history)

    (logs, compiled), (plain_logs, plain) = states(True), states(False)
    assert [row["loss_scale"] for row in logs] == [64, 64, 32, 16, 16, 16, 32, 32, 32]
    assert logs == [pytest.approx(row, abs=1e-5, nan_ok=True) for row in plain_logs]
    np.testing.assert_array_equal(compiled[1], compiled[3])
    np.testing.assert_allclose(compiled, plain, atol=1e-5)
    assert np.abs(compiled[4] - compiled[3]).max() > 1e-3


def rotating():
    layers = [keras.layers.RandomRotation(0.1), keras.layers.Flatten(), keras.layers.Dense(3)]
    return keras.Sequential([keras.Input((3, 2, 1)), *layers])


def test_auto_compiles_only_what_the_layers_the_flags_and_the_device_allow(monkeypatch):
    data = tf.data.Dataset.from_tensors((X.reshape(16, 3, 2, 1), Y))
    assert not TrainStep(network(), LOSS, "sgd", xla="auto").xla
    monkeypatch.setattr("kerastrain.training.step.on_cpu", lambda: False)
    monkeypatch.setattr("sys.platform", "linux")
    step = TrainStep(rotating(), LOSS, "sgd", xla="auto")
    assert step.xla and run_loop(step, data, steps=1).step == 1
    with deterministic_ops(True):
        assert not TrainStep(network(), LOSS, "sgd", xla="auto").xla
    monkeypatch.setattr("sys.platform", "darwin")
    assert not TrainStep(network(), LOSS, "sgd", xla="auto").xla


def test_a_step_that_xla_refuses_names_the_op_and_the_flag():
    data = tf.data.Dataset.from_tensors((X.reshape(16, 3, 2, 1), Y))
    with pytest.raises(KerastrainError, match=r"ImageProjectiveTransform.*--xla=false"):
        run_loop(TrainStep(rotating(), LOSS, "sgd", xla=True), data, steps=1)


def test_dropout_depends_on_the_seed_and_the_step_alone():
    def losses(seed, start):
        step = TrainStep(network(dropout=0.5), LOSS, keras.optimizers.SGD(0.0), seed=seed)
        step.counters.steps.assign(start)
        return [float(step.train_step((X, tf.constant(Y)))["batch_loss"]) for _ in range(start, 3)]

    assert len(set(losses(0, 0))) == 3
    assert losses(0, 0)[1:] == losses(0, 1) != losses(1, 1)


def test_keras_still_sums_gradients_through_the_method_that_we_replace():
    optimizer, seen = keras.optimizers.SGD(), []
    step = TrainStep(network(), LOSS, optimizer)
    optimizer._all_reduce_sum_gradients = lambda pairs: seen.append(len(pairs)) or pairs
    movement(step)
    assert seen == [4]


def test_an_optimizers_counters_can_be_told_not_to_broadcast():
    with tf.distribute.MirroredStrategy(["/cpu:0"]).scope():
        optimizer = keras.optimizers.SGD()
    assert {v.value.aggregation for v in optimizer.variables} == {tf.VariableAggregation.ONLY_FIRST_REPLICA}
    update_each_copy_alone(optimizer)
    assert {v.value.aggregation for v in optimizer.variables} == {tf.VariableAggregation.NONE}


def test_deterministic_ops_train_to_the_same_weights_and_are_switched_off_again():
    def trained(wanted):
        with deterministic_ops(wanted):
            assert ops_are_deterministic() == wanted
            step = TrainStep(network(dropout=0.5), LOSS, "sgd")
            assert run_loop(step, tf.data.Dataset.from_tensors((X, Y)), steps=4).input_seconds > 0
        return flat(step.network.weights)

    np.testing.assert_allclose(trained(True), trained(False), atol=1e-6)


@pytest.mark.parametrize(
    ("loss", "outputs", "targets", "expected"),
    [
        ("binary_crossentropy", [[0.9], [0.8], [0.6], [0.1]], [1, 1, 1, 0], 1),
        ("binary_crossentropy", [[0.9], [0.4], [0.6], [0.1]], [[1], [1], [1], [0]], 0.75),
        (keras.losses.BinaryCrossentropy(from_logits=True), [[0.2], [-0.2]], [1, 0], 1),
        ("hinge", [[0.2], [-0.2]], [1.0, -1.0], 1),
        ("binary_crossentropy", [[0.9, 0.8], [0.1, 0.7]], [[1, 1], [0, 0]], 0.75),
        ("categorical_crossentropy", [[0.6, 0.4], [0.6, 0.4]], [[1, 0], [0, 1]], 0.5),
        ("sparse_categorical_crossentropy", [[0.6, 0.4], [0.3, 0.7]], [[0], [1]], 1),
        ("sparse_categorical_crossentropy", [[[0.6, 0.4], [0.3, 0.7]]], [[0, 0]], 0.5),
    ],
)
def test_accuracy_suits_the_outputs_and_the_loss(loss, outputs, targets, expected):
    outputs = tf.constant(outputs)
    same = keras.Sequential([keras.Input(outputs.shape[1:]), keras.layers.Identity()])
    step = TrainStep(same, loss, "sgd", metrics=["accuracy"])
    assert step.test_step((outputs, tf.constant(targets)))["accuracy"] == expected


def test_misuse_is_explained():
    with pytest.raises(InputError, match="built network"):
        TrainStep(keras.Sequential([keras.layers.Dense(1)]), "mse", "sgd")
    with pytest.raises(InputError, match="function of"):
        TrainStep(network(), LOSS, "sgd", metrics=[keras.metrics.AUC()])
    with pytest.raises(InputError, match="not to compile"):
        TrainStep(network(), LOSS, "sgd").compile(optimizer="adam")
