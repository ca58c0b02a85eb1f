import keras
import numpy as np
import pytest
import tensorflow as tf

from kerastrain import InputError, TrainStep, run_loop
from kerastrain.config.optimization import AveragingConfig
from kerastrain.training.averaging import build_averagers

X = np.arange(20, dtype=np.float32).reshape(20, 1) / 20
DATA = tf.data.Dataset.from_tensor_slices((X, 2 * X)).batch(2)


def line(rate=0.1, averaging=None):
    network = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="zeros")])
    averagers = build_averagers(averaging, network, 10, 10) if averaging else ()
    return TrainStep(network, "mse", keras.optimizers.SGD(rate), averagers=averagers)


class Steps(keras.callbacks.Callback):
    def __init__(self):
        super().__init__()
        self.seen, self.epochs = [], []

    def on_train_batch_end(self, batch, logs=None):
        self.seen.append((self.model.context.step, batch, int(self.model.optimizer.iterations)))

    def on_epoch_end(self, epoch, logs=None):
        self.epochs.append((epoch, self.model.context.step))


def test_grouped_steps_are_counted_exactly_and_end_where_a_callback_asks():
    steps = Steps()
    steps.every_steps = 7
    run_loop(line(), DATA, steps=25, callbacks=[steps])
    ends = [step for step, *_ in steps.seen]
    assert {7, 10, 14, 20, 21, 25} <= set(ends)
    assert len(ends) < 25
    assert all(step == updates and batch == (step - 1) % 10 for step, batch, updates in steps.seen)
    assert steps.epochs == [(0, 10), (1, 20), (2, 25)]


@pytest.mark.parametrize("eager", [False, True])
def test_an_ordinary_callback_gets_every_step_and_the_same_weights(eager):
    grouped, single, batches = line(), line(), []
    watch = keras.callbacks.LambdaCallback(
        on_train_batch_begin=lambda batch, logs: batches.append(single.context.batch[0].numpy())
    )
    run_loop(grouped, DATA, epochs=1)
    run_loop(single, DATA, epochs=1, callbacks=[watch], eager=eager)
    np.testing.assert_array_equal(np.concatenate(batches), X)
    np.testing.assert_allclose(single.network.weights[0].numpy(), grouped.network.weights[0].numpy(), 1e-6)


def test_callbacks_see_the_run_in_order_and_may_stop_it():
    events = []

    class Watch(keras.callbacks.Callback):
        def on_train_begin(self, logs=None):
            run = self.model.context
            assert (run.network, run.loss, run.dataset, run.callbacks) == (step.network, "mse", DATA, [self])
            assert (run.optimizer, run.parallel_mode, run.device_count) == (step.optimizer, "single", 1)
            assert (run.total_steps, run.total_epochs, run.steps_per_epoch) == (30, 3, 10)

        def on_batch_end(self, batch, logs=None):
            events.append((self.model.context.mode, self.model.context.outputs["batch_loss"] > 0))
            if batch == 1:
                self.model.context.request_stop()

        def on_test_begin(self, logs=None):
            events.append(self.model.context.mode)

        def on_train_end(self, logs=None):
            events.append("end")

    step = line()
    run = run_loop(step, DATA, epochs=3, validation=DATA, callbacks=[Watch()])
    assert events == [("train", True), ("train", True), "eval", "end"]
    assert run.finished and run.step == 2


def test_keras_callbacks_work(tmp_path):
    callbacks = [
        keras.callbacks.EarlyStopping(patience=1, restore_best_weights=True),
        keras.callbacks.CSVLogger(tmp_path / "log.csv"),
        keras.callbacks.ModelCheckpoint(tmp_path / "model.keras"),
        keras.callbacks.TerminateOnNaN(),
    ]
    run = run_loop(line(0.0), DATA, epochs=9, validation=DATA, callbacks=callbacks)
    assert run.step == 20
    assert run.history["val_loss"] == pytest.approx([np.mean(4 * X**2)] * 2)
    assert len((tmp_path / "log.csv").read_text().splitlines()) == 3
    assert keras.models.load_model(tmp_path / "model.keras")(X).shape == (20, 1)


def test_validation_uses_the_average_and_leaves_the_live_weights():
    plain, step = line(), line(averaging=AveragingConfig(ema_decay=0.99, ema_warmup=False))
    run_loop(plain, DATA, epochs=1)
    run = run_loop(step, DATA, epochs=1, validation=DATA.rebatch(7))
    kernel, bias = (value.numpy() for _, value in step.averaged_values())
    assert run.history["val_loss"] == pytest.approx([np.mean((X @ kernel + bias - 2 * X) ** 2)], rel=1e-5)
    assert step.network.weights[0].numpy() == plain.network.weights[0].numpy() != kernel


def test_a_length_is_required():
    with pytest.raises(InputError, match="steps_per_epoch"):
        run_loop(line(), DATA.filter(lambda *_: True), epochs=1)
    with pytest.raises(InputError, match="either steps or epochs"):
        run_loop(line(), DATA)


@pytest.mark.parametrize("every_step", [False, True])
def test_prepare_finishes_each_batch_before_the_step_and_the_callbacks(every_step):
    plain, step, seen = line(), line(), []
    watch = keras.callbacks.LambdaCallback(
        on_train_batch_begin=lambda batch, logs: seen.append(step.context.batch[0])
    )
    expected = run_loop(plain, DATA, epochs=1, validation=DATA).history
    doubled = DATA.map(lambda inputs, targets: (2 * inputs, targets))
    options = {"callbacks": [watch] * every_step, "prepare": lambda batch: (batch[0] / 2, batch[1])}
    assert run_loop(step, doubled, epochs=1, validation=doubled, **options).history == expected
    np.testing.assert_array_equal(np.ravel(seen), X.ravel() if every_step else [])
