"""The public names, their signatures, and what their results hold."""

import inspect
import operator
import signal

import pytest

import kerastrain

SIGNATURES = {
    "compare": lambda runs, **options: 0,
    "convert": lambda input, output, **options: 0,
    "evaluate": lambda run_dir=None, **options: 0,
    "export": lambda run_dir, **options: 0,
    "inspect": lambda data, **options: 0,
    "predict": lambda input, **options: 0,
    "train": lambda data=None, run_dir=None, *, callbacks=(), **options: 0,
    "load_tensorflow": lambda: 0,
    "Interrupted": lambda message, signal_number: 0,
    "run_loop": lambda model, dataset, *, steps=None, epochs=None, steps_per_epoch=None, validation=None,
    validate_every_epochs=1, callbacks=(), eager=False, position=None: 0,
    "TrainStep": lambda network, loss, optimizer, *, metrics=(), schedule=None, averagers=(),
    loss_scale="auto", initial_loss_scale=32768.0, loss_scale_growth_steps=2000, sens=1.0, micro_batches=1,
    seed=0, xla=False, name="train_step": 0,
    "TrainStep.train_step": lambda self, data: 0,
    "TrainStep.test_step": lambda self, data: 0,
    "TrainStep.compute_gradients": lambda self, data, share: 0,
    "TrainStep.example_losses": lambda self, targets, outputs: 0,
    "TrainStep.compile": lambda self, **options: 0,
    "TrainStep.save": lambda self, *arguments, **options: 0,
    "TrainStep.averaged_values": lambda self: 0,
    "TrainStep.averaged_weights": lambda self: 0,
    "TrainStep.reset_test_metrics": lambda self: 0,
    "Context.request_stop": lambda self: 0,
    "Context.request_pause": lambda self: 0,
}  # fmt: skip


def require(result, names):
    for name in names.split():
        operator.attrgetter(name)(result)


def test_the_names_are_exported():
    names = {name.partition(".")[0] for name in SIGNATURES} | {"InputError", "KerastrainError", "__version__"}
    assert names <= set(kerastrain.__all__)


@pytest.mark.parametrize("name", SIGNATURES)
def test_every_old_call_binds_as_it_did(name):
    old = inspect.signature(SIGNATURES[name]).parameters.values()
    new = inspect.signature(operator.attrgetter(name)(kerastrain))
    named = [p for p in old if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    ordered = [p.name for p in named if p.kind is p.POSITIONAL_OR_KEYWORD]
    assert dict(new.bind(*ordered).arguments) == {name: name for name in ordered}
    new.bind(**{p.name: 0 for p in named})
    least = new.bind(**{p.name: 0 for p in named if p.default is p.empty})
    least.apply_defaults()
    for p in named:
        assert p.default is p.empty or least.arguments[p.name] == p.default
    assert {p.kind for p in old if p not in named} <= {p.kind for p in new.parameters.values()}


def test_the_errors_keep_their_bases_and_statuses():
    errors = kerastrain.KerastrainError(), kerastrain.InputError(), kerastrain.Interrupted("", signal.SIGTERM)
    assert all(isinstance(error, kerastrain.KerastrainError) for error in errors)
    assert isinstance(errors[1], ValueError)
    assert [error.exit_status for error in errors] == [1, 2, 143]


def test_the_results_keep_their_attributes(project):
    data = kerastrain.convert("photos", "shards")
    assert (data.folder, data.manifest.num_examples) == (project / "shards", 30)
    assert list(data.manifest.classes) == ["green", "red"]
    require(data, "fingerprint manifest.channels manifest.mean manifest.std manifest.conversion.skipped")
    require(data.manifest.splits["train"], "num_examples class_counts shards")
    require(kerastrain.inspect("shards"), "data.folder survey.duplicates files imbalance")

    scores = kerastrain.evaluate("run")
    require(scores, "split num_examples accuracy accuracy_interval top5_accuracy loss macro.f1 weighted.f1")
    require(scores, "calibration_error mean_confidence reliability coverage classes data model")
    require(scores.per_class[0], "name precision recall f1 support")
    assert scores.confusion_matrix.shape == (2, 2)

    comparison = kerastrain.compare(["run", scores.output])
    require(comparison, "flags")
    require(comparison.runs[0], "name path")
    (difference,) = comparison.differences
    assert (difference.change, difference.p_value, difference.significant) == (0, 1, False)
    require(difference, "name num_examples gained lost interval")

    predictions = kerastrain.predict(["photos/red/1.png"], run_dir="run")
    assert (predictions.num_files, predictions.num_errors, predictions.output) == (1, 0, None)
    require(predictions.rows[0], "filename error")
    require(predictions.rows[0].top[0], "class_name class_id probability")

    run = kerastrain.train(run_dir="run")
    assert (run.state, run.step, run.total_steps, run.accuracy) == ("finished", 12, 12, scores.accuracy)
    assert (run.run_dir.resolve(), run.export_path.resolve()) == (project / "run", project / "run/export/1")
    require(run, "scores export")


def test_a_callback_sees_the_context():
    import keras
    import tensorflow as tf

    seen = []

    class Looking(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            context = self.model.context
            require(context, "network loss optimizer dataset callbacks batch steps_per_epoch total_epochs")
            assert {"loss", "batch_loss"} <= set(context.outputs)
            assert (context.mode, context.parallel_mode, context.device_count) == ("train", "single", 1)
            assert context.is_chief and context.total_steps == 4
            seen.append((context.step, context.epoch))

    network = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    batches = tf.data.Dataset.from_tensor_slices((tf.ones((4, 1)), tf.ones((4, 1)))).batch(2)
    step = kerastrain.TrainStep(network, "mse", keras.optimizers.SGD(0.1))
    run = kerastrain.run_loop(step, batches, epochs=2, validation=batches, callbacks=[Looking()])
    assert isinstance(run, kerastrain.Context) and len(run.history["val_loss"]) == 2
    assert seen == [(1, 0), (2, 0), (3, 1), (4, 1)]
