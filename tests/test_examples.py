import numpy as np

import kerastrain
from examples import (
    custom_step,
    finetune,
    grpc_client,
    litert_predict,
    load_and_predict,
    onnx_predict,
    plain_fit,
    rest_client,
    train_from_objects,
    two_inputs_two_outputs,
)
from kerastrain.runs.checkpoints import Checkpoint
from kerastrain.runs.folder import RunFolder
from tests.workflows.meddling import last_arrays


def test_custom_step_fits_its_five_samples():
    losses = custom_step.main()
    assert len(losses) == 300 and losses[0] > 0.1 and losses[-1] < 1e-4


def test_two_inputs_and_two_outputs_are_learnt_with_loss_scaling():
    history = two_inputs_two_outputs.main()
    assert history["val_gap_error"][-1] < 0.15 and history["val_loss"][-1] < 0.2
    assert history["loss_scale"][-1] >= 1


def test_custom_callback_ends_the_run(tiny_data, tmp_path, capsys):
    run = kerastrain.train(
        tiny_data.folder,
        tmp_path,
        model="lenet5",
        epochs=50,
        callbacks="examples.custom_callback:StopAtLoss",
        eval_split="none",
        export=False,
    )
    assert run.state == "finished" and run.step < run.total_steps
    assert (
        f"Stopping at step {run.step} of 300, on a batch of shape (8, 32, 32, 3)" in capsys.readouterr().out
    )


def test_finetune_trains_the_head_and_then_everything(tiny_photos, tiny_run, tmp_path):
    export = finetune.finetune(tiny_photos, tmp_path, pretrained=str(tiny_run), epochs=1)
    assert (export / "saved_model.pb").is_file()
    head, whole = (RunFolder(tmp_path / name).read_record() for name in ("head", "whole"))
    assert (head.settings["freeze"], whole.settings["freeze"]) == ("backbone", "none")
    assert whole.settings["widths"] == [8, 16]
    first = Checkpoint.read(tiny_run / "checkpoints/best.safetensors").arrays
    second = last_arrays(tmp_path / "head")
    changed = [name for name in first if name.startswith("network/") and (first[name] != second[name]).any()]
    assert changed == [max(name for name in first if name.startswith("network/"))]


def test_load_and_predict_finds_the_copy(tiny_photos, tiny_run):
    red, blue = tiny_photos / "test/red/0.jpg", tiny_photos / "test/blue/0.jpg"
    lines = load_and_predict.describe(tiny_run, [red, blue, red])
    assert lines[0] == lines[2] and lines[0].endswith(f"most like {red}")


def test_the_clients_give_a_detectors_verdict():
    verdict = {"anomaly_score": 0.75, "anomalous": True}
    answer = verdict | {"heat_map": [[0.5]]}
    outputs = {key: np.array([value]) for key, value in answer.items()}
    assert rest_client.in_brief(answer, []) == grpc_client.in_brief(answer, []) == verdict
    assert onnx_predict.in_words(outputs, ["good"]) == litert_predict.in_words(outputs, ["good"]) == verdict


def test_plain_fit_learns_the_sample():
    assert plain_fit.main(epochs=2) > 0.6


def test_training_from_objects_learns_the_digits(tmp_path):
    assert train_from_objects.main(tmp_path) > 0.9
