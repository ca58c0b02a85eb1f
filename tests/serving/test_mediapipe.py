"""The file for MediaPipe's `ImageClassifier`. `make test-runtimes` also runs it in that package."""

import dataclasses
import json
import os
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from PIL import Image

import kerastrain
from kerastrain.config.serving import ServingConfig
from kerastrain.errors import InputError
from kerastrain.inference.familiarity import Familiarity
from kerastrain.inference.provenance import DecisionSummary
from kerastrain.serving.quantization import Quantizer
from kerastrain.tasks import read_task
from kerastrain.workflows.export import publish

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 16, 16, 3), np.uint8)


@pytest.fixture(scope="module", params=[(3, "none"), (1, "int8")])
def exported(request, make_trained, tiny_data, tmp_path_factory):
    """A calibrated model with familiarity, and its file."""
    channels, precision = request.param
    trained = make_trained(channels=channels)
    summary = DecisionSummary({}, answers=("familiarity", "accepted"))
    model = dataclasses.replace(
        trained,
        preprocessing=dataclasses.replace(trained.preprocessing, resize="squash"),
        task=read_task(("cat", "Hünd chen", "猫"), {"temperature": 0.5}),
        familiarity=Familiarity.fit(trained.embed(PIXELS)),
        provenance=dataclasses.replace(trained.provenance, decisions=summary),
    )
    config = ServingConfig(export_format="mediapipe", quantize=precision, max_accuracy_drop=100)
    quantizer = None if precision == "none" else Quantizer(model, config, tiny_data)
    base = tmp_path_factory.mktemp("mediapipe")
    publish(model, config, base, quantizer=quantizer)
    return model, base / "mediapipe/1/model.tflite", 1e-4 if precision == "none" else 0.02


def test_it_has_one_image_one_output_and_its_labels(exported, tmp_path):
    model, path, tolerance = exported
    interpreter = Interpreter(str(path))
    ends = [*interpreter.get_input_details(), *interpreter.get_output_details()]
    assert [(x["shape_signature"].tolist(), x["dtype"]) for x in ends] == [
        ([1, 16, 16, 3], np.uint8),
        ([1, 3], np.float32),
    ]
    assert zipfile.ZipFile(path).read("labels.txt").decode() == "cat\nHünd chen\n猫\n"
    Image.fromarray(PIXELS[0]).save(tmp_path / "photo.png")
    (row,), expected = (
        kerastrain.predict(tmp_path / "photo.png", export_dir=path).rows,
        model.predict(PIXELS[0]),
    )
    assert (row.top[0].class_name, row.accepted) == (expected["class_name"][0], None)
    assert row.top[0].probability == pytest.approx(expected["probabilities"].max(), abs=tolerance)


@pytest.mark.skipif("KERASTRAIN_MEDIAPIPE_PYTHON" not in os.environ, reason="run `make test-runtimes`")
def test_mediapipe_gives_the_runs_answers(exported, tmp_path):
    model, path, tolerance = exported
    photos = [tmp_path / f"{index}.png" for index in range(len(PIXELS))]
    for pixels, photo in zip(PIXELS, photos, strict=True):
        Image.fromarray(pixels).resize((50, 37)).save(photo)
    script = Path(__file__).parents[2] / "examples/mediapipe_predict.py"
    offline = ["unshare", "--map-root-user", "--net"]  # MediaPipe reports its use to Google.
    lines = subprocess.check_output(
        [*offline, os.environ["KERASTRAIN_MEDIAPIPE_PYTHON"], script, path, *photos]
    )
    answers, expected = list(map(json.loads, lines.splitlines())), model.predict(photos)
    assert [x["class_name"] for x in answers] == expected["class_name"].tolist()
    assert [x["probability"] for x in answers] == pytest.approx(
        expected["probabilities"].max(1), abs=tolerance + 0.01
    )


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ({}, "squashes each picture"),
        ({"name": "multi_label"}, "no place for"),
        ({"good_class": "a", "operating_point": {"threshold": 2.0}}, "no place for"),
    ],
)
def test_a_model_that_it_would_answer_otherwise_is_refused(task, message, trained, tmp_path):
    model = dataclasses.replace(trained, task=read_task(tuple("abc"), task))
    with pytest.raises(InputError, match=f"{message}.*--export_format=litert"):
        publish(model, ServingConfig(export_format="mediapipe"), tmp_path)
