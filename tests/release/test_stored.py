"""A run that the release made from a folder, with its export. Its conversion cache is gone."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import kerastrain
from tests.release.sources import SOURCES


def scored_files(scores):
    with (scores.output / "predictions.csv").open(encoding="utf-8-sig") as file:
        return sorted(row["filename"] for row in csv.DictReader(file))


def red_probabilities(**model):
    rows = kerastrain.predict("photos", **model).rows
    return {row.filename: {c.class_name: c.probability for c in row.top}["red"] for row in rows}


def test_the_run_finds_its_split_again_and_scores_the_same(project, expected):
    scores = kerastrain.evaluate("run")
    assert scored_files(scores) == expected["validation"]
    assert scores.loss == pytest.approx(expected["loss"], abs=1e-4)
    old, new = (json.loads((folder / "eval.json").read_text()) for folder in (Path("run"), scores.output))
    assert set(old) <= set(new) and new["data"]["fingerprint"] == old["data"]["fingerprint"]
    old, new = (
        (folder / "predictions.csv").read_text().split()[0].split(",")
        for folder in (Path("run"), scores.output)
    )
    assert new[: len(old)] == old


def test_naming_the_source_again_gives_the_same_split(project, expected):
    assert scored_files(kerastrain.evaluate("run", data="photos")) == expected["validation"]


@pytest.mark.parametrize("name", SOURCES)
def test_other_sources_convert_to_their_old_records(project, expected, name):
    source, flags = SOURCES[name]()
    record = json.loads(Path("run/run.json").read_text())
    record["settings"] |= {"data": str(project / source), "val_fraction": 0.1} | flags
    record["data"]["fingerprint"] = expected["sources"][name]["fingerprint"]
    Path("run/run.json").write_text(json.dumps(record))
    scores = kerastrain.evaluate("run", split="validation")
    assert scores.data.fingerprint == expected["sources"][name]["fingerprint"]
    assert scored_files(scores) == expected["sources"][name]["validation"]


def test_the_first_command_repeated_with_more_steps_trains_on_as_it_did(project, expected):
    first = {"model": "fastnet", "widths": (4, 8), "val_fraction": 0.2, "optimizer": "momentum"}
    run = kerastrain.train("photos", "run", **first, steps=16, export=False, checkpoint="last")
    assert (run.state, run.step) == ("finished", 16)
    assert run.scores.loss == pytest.approx(expected["loss_after_16_steps"], abs=1e-3)


@pytest.mark.parametrize("model", [{"run_dir": "run"}, {"export_dir": "run/export"}], ids=["run", "export"])
def test_the_probabilities_are_the_same(project, expected, model):
    assert red_probabilities(**model) == pytest.approx(expected["red_probability"], abs=1e-4)


def test_the_export_is_evaluated_on_its_runs_split(project, expected):
    scores = kerastrain.evaluate(export_dir="run/export/1")
    assert scored_files(scores) == expected["validation"]
    assert scores.loss == pytest.approx(expected["loss"], abs=1e-4)


def test_a_new_export_keeps_the_signatures_and_the_answers(project, expected):
    export = kerastrain.export("run")
    assert (export.path, export.name, export.version) == (project / "run/export/2", "run", 2)
    assert all((export.docker_command, export.server_command, export.curl_command))
    for old in Path("run/export/1/assets.extra").iterdir():
        assert (export.path / "assets.extra" / old.name).is_file()

    def described(tensors):
        return {name: [tensor.dtype.name, tensor.shape.as_list()] for name, tensor in tensors.items()}

    old, new = (tf.saved_model.load(f"run/export/{version}") for version in (1, 2))
    content = Path("photos/red/17.png").read_bytes()
    example = tf.train.Example()
    example.features.feature["image/encoded"].bytes_list.value.append(content)
    pixels = np.asarray(Image.open("photos/red/17.png"))[None]
    requests = {"image_bytes": [content], "inputs": [example.SerializeToString()], "pixels": pixels}
    requests["image"] = pixels.astype("float32") / 255
    for name, wanted in expected["signatures"].items():
        function = new.signatures[name]
        assert described(function.structured_input_signature[1]) == wanted["inputs"]
        outputs = described(function.structured_outputs)
        if name in ("serving_default", "pixels"):  # A new output would reshape the others' replies.
            outputs = {key: outputs[key] for key in wanted["outputs"]}
        assert outputs == wanted["outputs"]
        request = {key: tf.constant(requests[key]) for key in wanted["inputs"]}
        answers = function(**request)
        for key, value in old.signatures[name](**request).items():
            assert answers[key].numpy().ravel().tolist() == pytest.approx(
                value.numpy().ravel().tolist(), abs=1e-4
            )
