"""Broken exports fail the check, and are not published."""

import dataclasses
import platform
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

from kerastrain.config.serving import ServingConfig
from kerastrain.models.network import Network
from kerastrain.serving import loader, saved_graph, signatures
from kerastrain.serving import verify as verifying
from kerastrain.serving.probes import make_probes
from kerastrain.serving.reference import AnswersDiffer, CheckFailed
from kerastrain.serving.verify import verify
from kerastrain.serving.warmup import WARMUP
from kerastrain.workflows import export as workflow


@pytest.fixture
def copy(export, tmp_path):
    return shutil.copytree(export.path, tmp_path / "1")


@pytest.fixture(scope="module")
def probes(trained):
    return make_probes(trained, ServingConfig())


def with_first_layer(trained, layer):
    images = keras.Input(trained.preprocessing.shape)
    return dataclasses.replace(
        trained, model=Network(keras.Model(images, trained.keras_model(layer(images))))
    )


def assert_refused(trained, base, message):
    with pytest.raises(CheckFailed, match=f"(?s)not published.*{message}"):
        workflow.publish(trained, ServingConfig(), base)
    assert [path for path in base.iterdir() if path.name != ".export.lock"] == []


def test_the_check_ran_in_the_cpp_loader(export):
    assert export.check.loader == "c++"
    assert export.check.largest_difference < 1e-5


def test_an_export_that_needs_xla(trained, tmp_path, monkeypatch):
    monkeypatch.setattr(saved_graph, "_remove_xla_demands", lambda model: None)
    grouped = with_first_layer(trained, keras.layers.Conv2D(3, 1, groups=3))
    assert_refused(grouped, tmp_path, "XLA compilation disabled")


def test_a_signature_that_takes_its_input_on_trust(trained, tmp_path, monkeypatch):
    def unguarded(function, wanted, spec):
        return tf.function(function, autograph=False).get_concrete_function(spec)

    monkeypatch.setattr(signatures, "_guarded", unguarded)
    assert_refused(trained, tmp_path, "(does not refuse the shape|would stop the server)")


@pytest.mark.thorough
@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs oneDNN")
def test_a_network_that_only_onednn_can_run(trained, tmp_path):
    def pool(x):
        return tf.transpose(
            tf.nn.max_pool2d(tf.transpose(x, [0, 3, 1, 2]), 2, 1, "SAME", "NCHW"), [0, 2, 3, 1]
        )

    layer = keras.layers.Lambda(pool, output_shape=lambda shape: shape)
    assert_refused(with_first_layer(trained, layer), tmp_path, "signature pixels.*NHWC")


def test_a_large_models_signatures_are_shared_out_whole(export, probes, monkeypatch):
    monkeypatch.setattr(verifying, "_LARGE_MODEL", 0)
    monkeypatch.setattr(verifying, "cores", lambda: 2)
    groups = verifying._groups(export.path, probes.warmup + probes.batched)
    assert [[probe.request.signature for probe in group] for group in groups] == [
        ["serving_default", "inference"] * 2,
        ["pixels", "classify"] * 2,
    ]


def test_an_export_without_variables(trained, export, tmp_path, monkeypatch):
    def write(trained, config, folder):
        shutil.copy(export.path / "saved_model.pb", folder)

    monkeypatch.setattr(workflow, "write_saved_model", write)
    assert_refused(trained, tmp_path, "Could not find variable")


def test_weights_that_are_not_finite(make_trained, tmp_path):
    trained = make_trained()
    trained.keras_model.weights[-1].assign([0, np.nan, 0])
    assert_refused(trained, tmp_path, "not finite")


def test_truncated_weights(copy, probes):
    (data,) = copy.glob("variables/*.data-*")
    data.write_bytes(data.read_bytes()[:100])
    with pytest.raises(CheckFailed, match="does not load"):
        verify(copy, probes)


def test_a_damaged_warmup_file(copy, probes):
    (copy / WARMUP).write_bytes((copy / WARMUP).read_bytes()[:-9])
    with pytest.raises(CheckFailed, match="warm-up"):
        verify(copy, probes)


def test_warmup_records_are_servings_own_messages(export):
    logs = [PredictionLog.FromString(x.numpy()) for x in tf.data.TFRecordDataset(str(export.path / WARMUP))]
    kinds = [entry.WhichOneof("log_type") for entry in logs]
    names = [getattr(x, kind).request.model_spec.signature_name for x, kind in zip(logs, kinds, strict=True)]
    assert kinds == ["predict_log"] * 3 + ["classify_log"]
    assert names == ["serving_default", "pixels", "inference", "classify"]


def test_a_stalled_loader_is_stopped(export):
    with pytest.raises(loader.LoadFailure, match=r"no answer within 0\.01 s"):
        loader.run_in_cpp(export.path, [], seconds=0.01)


def test_the_loader_is_silent_and_imports_nothing_from_its_surroundings(copy, monkeypatch, capfd):
    (copy / "json.py").write_text("raise SystemExit(3)")
    monkeypatch.chdir(copy)
    monkeypatch.setenv("PYTHONPATH", str(copy))
    monkeypatch.setenv("TF_CPP_MIN_LOG_LEVEL", "0")
    assert loader.run_in_cpp(copy, []) == []
    assert capfd.readouterr() == ("", "")


class TestWithoutTheCppLoader:
    @pytest.fixture(autouse=True)
    def no_library(self, monkeypatch):
        monkeypatch.setattr(loader, "_LIBRARY_NAME", "missing_{}.so")

    def test_python_checks_and_says_so(self, export, probes, caplog):
        assert verify(export.path, probes).loader == "python"
        assert "checked in Python only" in caplog.text

    def test_slightly_other_weights(self, make_trained, export):
        other = make_trained()
        other.keras_model.weights[-1].assign_add([0.01, 0, 0])
        with pytest.raises(AnswersDiffer):
            verify(export.path, make_probes(other, ServingConfig()))

    def test_a_python_callback(self, trained, tmp_path):
        def callback(x):
            return tf.ensure_shape(tf.numpy_function(np.abs, [x], tf.float32), x.shape)

        layer = keras.layers.Lambda(callback, output_shape=lambda shape: shape)
        assert_refused(with_first_layer(trained, layer), tmp_path, "Python callback")

    def test_a_fold_that_changes_answers_is_dropped(
        self, trained, make_trained, tmp_path, monkeypatch, caplog
    ):
        monkeypatch.setattr(workflow, "fold_batch_norm", lambda network: make_trained(seed=1).keras_model)
        assert workflow.publish(trained, ServingConfig(), tmp_path).check.largest_difference < 1e-5
        assert "Folding BatchNorm changed the answers" in caplog.text
