"""Where things are put and what compiles. These assert no computed value, so they pass on the stand-in."""

import json
import os
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import kerastrain
from kerastrain.config.model import ModelConfig
from kerastrain.config.pipeline import Preprocessing
from kerastrain.inference.embeddings import Embedder
from kerastrain.models.build import build_network
from kerastrain.pipeline.evaluation import evaluation_batches
from kerastrain.runs.folder import RunFolder
from kerastrain.training import loop
from tests.gpu import stub
from tests.release.conftest import project, written  # noqa: F401 (fixtures)
from tests.workflows.meddling import ROOT, finish
from tests.workflows.test_distributed import as_flags, tf_configs

# The stand-in cannot validate on several GPUs, or pass an export's check.
BRIEF = {"steps": 4, "batch_size": 8, "image_size": 16, "eval_split": "none", "export": False}
SMALL = BRIEF | {"model": "lenet5"}
GPUS = len(tf.config.get_visible_devices("GPU"))


@pytest.fixture(scope="module")
def unvalidated(tiny_photos, tmp_path_factory):
    return kerastrain.convert(tiny_photos / "train", tmp_path_factory.mktemp("data") / "d", val_fraction=0)


class Watch(keras.callbacks.Callback):
    """Keeps the step, and the driver's counters after every fifth step."""

    every_steps = 5

    def on_train_begin(self, logs=None):
        self.step, self.counts = self.model, []

    def on_train_batch_end(self, batch, logs=None):
        if self.model.context.step % self.every_steps == 0:
            self.counts.append(stub.counters())

    def per_step(self, name):
        return (self.counts[-1][name] - self.counts[-2][name]) / self.every_steps


def train(data, run_dir, **flags):
    watch = Watch()
    run = kerastrain.train(data, run_dir, callbacks=[watch], **{"strategy": "single"} | flags)
    assert run.state == "finished"
    return watch


def start(arguments, **variables):
    command = [sys.executable, "-m", "tests.gpu.stub", *map(str, arguments)]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(command, cwd=ROOT, env=os.environ | variables, **output)


def rotating(shape, classes):
    layers = keras.layers.RandomRotation(0.1), keras.layers.RandomZoom(0.1), keras.layers.Flatten()
    return keras.Sequential([keras.Input(shape), *layers, keras.layers.Dense(classes)])


def deep(shape, classes):
    hidden = [keras.layers.Dense(8, "relu") for _ in range(24)]
    return keras.Sequential(
        [keras.Input(shape), keras.layers.Flatten(), *hidden, keras.layers.Dense(classes)]
    )


@pytest.mark.stub
def test_cusolver_is_found_where_pip_puts_it_and_named_when_it_is_missing(tmp_path):
    solver, system, pips = "libcusolver.so.11", tmp_path / "system", tmp_path / "nvidia/cusolver/lib"
    system.mkdir()
    for folder in os.environ["LD_LIBRARY_PATH"].split(":")[:2]:  # the stand-in's toolkit and driver
        for library in Path(folder).iterdir():
            if library.name != solver:
                (system / library.name).symlink_to(library)
    script = "import kerastrain as k; k.load_tensorflow(); import tensorflow as tf; "
    script += "print(len(tf.config.list_physical_devices('GPU')))"
    variables = os.environ | {"LD_LIBRARY_PATH": str(system), "PYTHONPATH": f"{tmp_path}:{ROOT}"}

    def look():
        return subprocess.run([sys.executable, "-c", script], env=variables, capture_output=True, text=True)

    missing = look()
    assert missing.stdout == "0\n" and f"{solver} cannot be loaded. Run: pip install" in missing.stderr
    # Like NVIDIA's, and unlike the stand-in's, this library knows its name. The loader goes by that.
    pips.mkdir(parents=True)
    subprocess.run(
        ["gcc", "-shared", "-xc", os.devnull, f"-Wl,-soname,{solver}", "-o", pips / solver], check=True
    )
    assert look().stdout == f"{GPUS}\n"


def test_the_default_is_compiled_mixed_precision_with_all_state_on_the_gpu(tiny_data, tmp_path):
    step = train(tiny_data, tmp_path, **BRIEF, model="fastnet", widths=(8,), ema_decay=0.5).step
    assert step.xla and step.scales_loss
    assert RunFolder(tmp_path).read_record().config.step.policy == "mixed_float16"
    state = [*step.network.weights, *step.inner_optimizer.variables, *step.averagers[0].variables]
    assert all("GPU:0" in variable.value.device for variable in state)


@pytest.mark.stub
def test_a_step_takes_few_launches_and_its_images_as_bytes(unvalidated, tmp_path):
    watch = train(unvalidated, tmp_path, **BRIEF | {"steps": 40}, crop="none", model=f"{__name__}:deep")
    assert watch.per_step("launches") <= 207  # With only the passes compiled, there are over 400.
    # Copies run ahead of the steps, so they are averaged over many.
    copied = (watch.counts[-1]["host_to_device_bytes"] - watch.counts[0]["host_to_device_bytes"]) / 35
    assert 0.7 < copied / (8 * 16 * 16 * 3) < 1.5


def test_a_batch_is_on_the_gpu_before_its_step(unvalidated, tmp_path, monkeypatch):
    seen, fetch = [], loop.timed_next

    def noting(batches):
        batch, waited = fetch(batches)
        seen.append((batch[0].backing_device[-5:], batch[0].dtype))
        return batch, waited

    monkeypatch.setattr(loop, "timed_next", noting)
    # Deterministic ops fetch each batch in Python. XLA has no deterministic gradient for this max-pool.
    step = train(unvalidated, tmp_path, **SMALL, crop="none", deterministic_ops=True).step
    assert seen == [("GPU:0", tf.uint8)] * 4 and not step.xla


def test_layers_that_xla_lacks_train_and_forcing_it_names_the_flag(unvalidated, tmp_path):
    flags = BRIEF | {"model": f"{__name__}:rotating"}
    assert train(unvalidated, tmp_path / "auto", **flags).step.xla
    with pytest.raises(kerastrain.KerastrainError, match=r"ImageProjectiveTransform.*--xla=false"):
        train(unvalidated, tmp_path / "forced", **flags, xla="true")


def test_accumulation_and_mixed_labels_compile(unvalidated, tmp_path):
    flags = {"accumulation_steps": 2, "mixup": 0.4, "optimizer": "lamb", "clip_norm": 1, "swa_start": 0.5}
    assert train(unvalidated, tmp_path, **SMALL, **flags).step.xla


def test_a_transformer_is_fine_tuned_from_a_fitted_head(unvalidated, tmp_path, monkeypatch):
    if stub.IN_USE:  # Its features are noise, which may be NaN.
        features = np.random.default_rng(0).normal(size=(48, 32)).astype(np.float32)
        monkeypatch.setattr(Embedder, "read", lambda *_, **__: {"pooled": features})
    flags = {"model": "dinov2", "transformer_size": (1, 16, 2, 32), "image_size": 28, "dropout": 0.1}
    assert train(unvalidated, tmp_path, **BRIEF | flags, fit_head=True).step.xla


def test_an_export_is_checked_on_the_cpu_where_float32_is_exact(project):  # noqa: F811
    # The weights were trained elsewhere, so even the stand-in passes unless the check computes on a GPU.
    assert kerastrain.export("run").check.largest_difference < 1e-5


@pytest.mark.two_gpus
def test_two_networks_in_one_process_train_on_every_gpu(unvalidated, tmp_path):
    networks = {
        "lenet5": {"lookahead_steps": 2},
        "fastnet": {"widths": (8,), "synchronized_batch_norm": True},
    }
    for model, flags in networks.items():
        flags |= BRIEF | {"model": model, "strategy": "auto", "batch_size": 2 * GPUS}
        before = stub.counters()
        step = train(unvalidated, tmp_path / model, **flags).step
        copies = step.distribute_strategy.experimental_local_results(step.network.weights[0].value)
        assert len({copy.device for copy in copies}) == GPUS and step.xla
        assert not stub.IN_USE or stub.counters()["all_reduces"] > before["all_reduces"]


@pytest.mark.two_gpus
def test_workers_sum_over_nccl_and_take_only_the_memory_they_need(unvalidated, tmp_path):
    flags = [*as_flags(SMALL), f"--data={unvalidated.folder}", f"--run_dir={tmp_path}", "--peer_timeout=120"]
    names = os.environ.get("CUDA_VISIBLE_DEVICES", "0,1").split(",")
    workers = [
        start(flags, TF_CONFIG=config, CUDA_VISIBLE_DEVICES=name, NCCL_DEBUG="VERSION")
        for config, name in zip(tf_configs(), names, strict=False)
    ]
    results = [finish(worker) for worker in workers]
    assert [status for status, _ in results] == [0, 0], "\n".join(output for _, output in results)
    if not stub.IN_USE:
        assert any("NCCL version" in output for _, output in results), results
        return
    for _, output in results:
        counts = json.loads(output.splitlines()[-1])
        assert counts["all_reduces"] >= SMALL["steps"]
        assert 0 < counts["allocated_bytes"] < 2**30  # of the stand-in's 4 GiB


def test_cpu_replicas_leave_the_gpus_alone(unvalidated, tmp_path):
    flags = [*as_flags(SMALL), f"--data={unvalidated.folder}", f"--run_dir={tmp_path}", "--cpu_replicas=2"]
    status, output = finish(start(flags))
    assert status == 0 and "in float32 on 2 x CPU (mirrored)" in output, output
    assert not any(json.loads(output.splitlines()[-1]).values())


@pytest.mark.stub
def test_the_doctor_notices_a_gpu_that_computes_nothing():
    checks = {check.subject: check for check in kerastrain.doctor().checks}
    assert checks["GPU"].passed and f"{GPUS} x Stub GPU" in checks["GPU"].text
    assert not checks["Mixed precision"].passed and "Rounding explains" in checks["Mixed precision"].text
    assert not checks["Train and export"].passed


@pytest.mark.two_gpus
def test_features_are_computed_on_every_gpu(unvalidated, monkeypatch):
    monkeypatch.setattr(Embedder, "batch_size", 2)
    if stub.IN_USE:  # Its features are noise, which may be NaN.
        monkeypatch.setattr(np, "isfinite", lambda values: np.ones(1, bool))
    model, settings = (
        ModelConfig(model="dinov2", transformer_size=(1, 64, 2, 256)),
        Preprocessing(image_size=28),
    )
    embedder = Embedder(network := build_network(model, settings.shape, 3), model, settings)
    last = f"GPU:{min(GPUS, 8) - 1}"
    before = tf.config.experimental.get_memory_info(last)["current"]
    features = embedder.of_data(unvalidated, "train")
    held = tf.config.experimental.get_memory_info(last)["current"] - before
    assert held >= 4 * network.backbone.count_params() * 0.9
    if not stub.IN_USE:
        images = np.concatenate([x for x, *_ in evaluation_batches(unvalidated, "train", settings, 8)])
        np.testing.assert_allclose(features, network.backbone(images), atol=1e-2)
