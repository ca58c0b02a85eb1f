"""ONNX and LiteRT files: their answers, their check, their versions, and the example programs."""

import dataclasses
import importlib.util
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf
from PIL import Image

import kerastrain
from examples import litert_predict, onnx_predict
from kerastrain.config.pipeline import Preprocessing
from kerastrain.config.serving import ExportConfig, ServingConfig
from kerastrain.errors import InputError
from kerastrain.inference.familiarity import Familiarity
from kerastrain.pipeline.preprocess import fit_to_input
from kerastrain.serving import footprint, saved_graph
from kerastrain.serving.formats import onnx_file
from kerastrain.serving.formats.model_file import file_type
from kerastrain.serving.formats.onnx_resize import resizing_nodes
from kerastrain.serving.loader import Query, run_in_cpp
from kerastrain.serving.reference import AnswersDiffer, CheckFailed
from kerastrain.serving.verify_file import verify_file
from kerastrain.tasks import read_task
from kerastrain.workflows.export import publish
from tests.stand_ins import predictor_of

BOTH = ServingConfig(export_format="onnx,litert")
each_format = pytest.mark.parametrize("name", BOTH.export_format)
each_resizing = pytest.mark.parametrize("resize", ["crop", "squash", "pad"])


@pytest.fixture(scope="module")
def photos(tiny_photos):
    return sorted(tiny_photos.glob("test/*/*.jpg"))


@pytest.fixture(scope="module")
def decided(trained, photos):
    """Calibrated, and familiar with some of the photos."""
    familiarity = Familiarity.fit(trained.embed(photos), None, 0.3)
    task = read_task(trained.classes, {"temperature": 0.5})
    return dataclasses.replace(trained, task=task, familiarity=familiarity)


@pytest.fixture(scope="module")
def exported(decided, tmp_path_factory):
    return publish(decided, BOTH, tmp_path_factory.mktemp("files") / "run [1]" / "export")


def opened(exported, name, settings):
    return file_type(name)(exported.files[name].path.read_bytes(), settings)


def test_the_files_stay_out_of_the_servers_way(exported):
    base = exported.path.parents[1]
    assert sorted(str(x.relative_to(base)) for x in base.rglob("*.*") if x.name != ".export.lock") == [
        *("litert/1/labels.txt", "litert/1/model.tflite", "litert/1/provenance.json"),
        *("onnx/1/labels.txt", "onnx/1/model.onnx", "onnx/1/provenance.json"),
    ]
    with pytest.raises(InputError, match="needs a SavedModel"):
        _ = exported.docker_command


def test_onnx_is_standard_and_describes_itself(exported, decided):
    model = onnx.load(exported.files["onnx"].path)
    onnx.checker.check_model(model, full_check=True)
    assert {node.domain for node in model.graph.node} == {""}
    # Runtimes differ in how they resize, and several have no float64.
    assert "Resize" not in {node.op_type for node in model.graph.node}
    typed = onnx.shape_inference.infer_shapes(model).graph.value_info
    assert onnx.TensorProto.DOUBLE not in {value.type.tensor_type.elem_type for value in typed}
    assert [output.name for output in model.graph.output[:2]] == ["probabilities", "class_id"]
    facts = {entry.key: json.loads(entry.value) for entry in model.metadata_props}
    assert tuple(facts["classes"]) == decided.classes
    assert Preprocessing.of(facts["preprocessing"]) == decided.preprocessing


@each_format
def test_a_loaded_file_answers_as_its_run(name, exported, decided, photos):
    path, expected = exported.files[name].path, decided.predict(photos)
    assert 0 < expected["accepted"].mean() < 1 and np.ptp(expected["familiarity"]) > 0.5
    for place in (path, path.parent, path.parent.parent):
        loaded = kerastrain.load(place)
        answers = loaded.predict(photos)
        assert answers.keys() == expected.keys()
        for key, values in expected.items():
            assert answers[key].tolist() == (
                pytest.approx(values, abs=1e-3) if values.dtype.kind == "f" else values.tolist()
            )
    np.testing.assert_allclose(loaded.embed(photos), decided.embed(photos), atol=1e-4)


@each_format
def test_predict_runs_a_file_without_tensorflow(name, exported, decided, photos, tmp_path):
    program = (
        "import sys; sys.modules.update(tensorflow=None, keras=None, scipy=None, onnx=None); "
        "import kerastrain.main; kerastrain.load(sys.argv[1]).predict(sys.argv[2])['class_name']; "
        "sys.exit(kerastrain.main.main(['predict', '--export_dir', *sys.argv[1:]]))"
    )
    output = f"--output={tmp_path / 'answers.jsonl'}"
    subprocess.run([sys.executable, "-c", program, exported.files[name].path, photos[0], output], check=True)
    answer, expected = json.loads((tmp_path / "answers.jsonl").read_text()), decided.predict(photos[0])
    assert answer["probability"] == pytest.approx(expected["probabilities"].max(), abs=1e-3)


def test_a_footprint_is_that_of_the_largest_published_file(exported, decided, photos):
    found = footprint.measure(decided.network, decided.preprocessing, decided.task, BOTH, len(photos))
    largest = max(file.path.stat().st_size for file in exported.files.values())
    assert found.megabytes * 1e6 == pytest.approx(largest, rel=0.02) and found.milliseconds > 0


@each_resizing
@pytest.mark.parametrize(("interpolation", "channels"), [("bilinear", 3), ("bicubic", 1)])
def test_onnx_resizes_as_evaluation_does(resize, interpolation, channels):
    flags = {"resize": resize, "interpolation": interpolation, "channels": channels}
    settings = Preprocessing(image_size=(24, 32), crop_fraction=0.875, mean=0.4, **flags)
    ends = [
        [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.UINT8, [None] * 4)] for name in ("a", "b")
    ]
    graph = onnx.helper.make_graph(resizing_nodes("a", "b", settings), "resize", *ends)
    model = onnx.helper.make_model_gen_version(graph, opset_imports=[onnx.helper.make_opsetid("", 18)])
    session, random = onnx_file._session(model.SerializeToString(), 1), np.random.default_rng(0)
    for shape in [
        (2, 101, 77, 3),
        (1, 24, 32, 3),
        (1, 9, 13, 1),
        (1, 1, 1, 3),
        (1, 1, 300, 1),
        (1, 99, 2, 3),
        *((1, rows, 320, 1) for rows in range(15, 240, 30)),  # Each is a tie when it is padded.
    ]:
        pixels = random.integers(0, 256, shape, np.uint8)
        expected = fit_to_input(tf.constant(pixels), settings).numpy()
        gaps = np.abs(session.run(None, {"a": pixels})[0].astype(int) - expected)
        assert gaps.max() <= 2 and gaps.mean() < 0.1, shape


@each_resizing
@pytest.mark.parametrize("channels", [1, 3])
def test_the_litert_example_resizes_as_evaluation_does(resize, channels):
    settings = Preprocessing(
        image_size=(24, 32), crop_fraction=0.9, mean=0.4, resize=resize, channels=channels
    )
    for shape in [(101, 77, 3), (9, 40, 3)]:
        pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
        fitted = litert_predict.fit(Image.fromarray(pixels), settings.values())
        assert np.abs(fitted.astype(int) - fit_to_input(tf.constant(pixels), settings).numpy()).max() <= 1


@pytest.mark.parametrize("shape", [(1, 3, 20, 20), (1, 20, 20, 4), (20, 20, 3)])
def test_onnx_refuses_other_layouts(shape, exported, decided):
    with pytest.raises(Exception, match=r"Expand|rank"):
        opened(exported, "onnx", decided.preprocessing).run(np.zeros(shape, np.uint8))


def example_answers(name, export, photos):
    """Runs the example where neither kerastrain nor TensorFlow can be imported."""
    script = Path(__file__).parents[2] / f"examples/{name}_predict.py"
    without = (
        "import runpy, sys; sys.modules.update(kerastrain=None, tensorflow=None, keras=None); "
        "del sys.argv[0]; runpy.run_path(sys.argv[0], run_name='__main__')"
    )
    lines = subprocess.check_output([sys.executable, "-c", without, script, export.files[name].path, *photos])
    return list(map(json.loads, lines.splitlines()))


@each_format
def test_the_example_needs_neither_kerastrain_nor_tensorflow(name, exported, decided, photos):
    answers, expected = example_answers(name, exported, photos), decided.predict(photos)
    assert [x["class_name"] for x in answers] == [decided.classes[x] for x in expected["class_id"]]
    assert [x["probability"] for x in answers] == pytest.approx(expected["probabilities"].max(1), abs=3e-3)


def test_the_examples_give_tags(trained, photos, tmp_path):
    # Only the last tag's threshold can be reached.
    thresholds = (*[1 - 1e-7] * (len(trained.classes) - 1), 1e-7)
    export = publish(
        dataclasses.replace(
            trained, task=read_task(trained.classes, {"name": "multi_label", "thresholds": thresholds})
        ),
        BOTH,
        tmp_path,
    )
    for name in BOTH.export_format:
        assert [x["tags"] for x in example_answers(name, export, photos[:2])] == [[trained.classes[-1]]] * 2


def test_numbers_have_their_interval_in_every_format_and_example(trained, photos, tmp_path):
    stored = {"name": "regression", "means": [10, 11, 12], "deviations": [2] * 3, "margins": [0.5, 1, 3]}
    model = dataclasses.replace(trained, task=read_task(trained.classes, stored))
    export = publish(model, ServingConfig(export_format="saved_model,onnx,litert"), tmp_path)
    value = model.predict(photos[0])["value"][0]
    expected = {"value": value, "low": value - stored["margins"], "high": value + stored["margins"]}
    signatures = saved_graph.read_signatures(export.path)
    assert ({*signatures["inference"].outputs}, {*signatures["pixels"].outputs}) == ({"output"}, {*expected})
    query = Query("serving_default", {"image_bytes": np.array([photos[0].read_bytes()], object)})
    (reply,) = run_in_cpp(export.path, [query])
    for key, numbers in expected.items():
        assert reply.outputs[key][0] == pytest.approx(numbers, abs=1e-3)
    for name in BOTH.export_format:
        (answer,) = example_answers(name, export, photos[:1])
        for word, numbers in zip(("values", "low", "high"), expected.values(), strict=True):
            assert answer[word] == pytest.approx(dict(zip(model.classes, numbers, strict=True)), abs=0.03)


@pytest.mark.parametrize("read", [litert_predict.read_image, onnx_predict.read_pixels])
def test_the_examples_refuse_deep_colour_that_pillow_would_narrow_in_silence(read, tmp_path):
    (tmp_path / "deep.png").write_bytes(tf.io.encode_png(np.full((2, 2, 3), 4000, np.uint16)).numpy())
    with pytest.raises(SystemExit, match="more than 8 bits"):
        read(tmp_path / "deep.png")


def test_onnx_runtime_is_told_not_to_report(exported):
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"


@each_format
def test_the_check_notices_a_lost_calibration(name, exported, decided, trained):
    with pytest.raises(AnswersDiffer, match="probabilities"):
        verify_file(
            opened(exported, name, decided.preprocessing), dataclasses.replace(decided, task=trained.task)
        )


def test_the_check_notices_another_resizing(exported, decided):
    settings = dataclasses.replace(decided.preprocessing, interpolation="bicubic")
    with pytest.raises(CheckFailed, match="resizes otherwise"):
        verify_file(opened(exported, "onnx", settings), dataclasses.replace(decided, preprocessing=settings))


@each_format
def test_an_operator_that_a_format_lacks_publishes_nothing(name, tmp_path, capfd):
    settings, layers = Preprocessing(image_size=2), keras.layers
    steps = [layers.Flatten(), layers.Lambda(tf.math.bessel_i0e, lambda shape: shape), layers.Dense(3)]
    odd = predictor_of(keras.Sequential([keras.Input(settings.shape), *steps]), settings, "abc")
    with pytest.raises(CheckFailed, match=f"{name} cannot hold.*BesselI0e.*Leave {name} out"):
        publish(odd, ServingConfig(export_format=("saved_model", name)), tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [".export.lock"]
    assert capfd.readouterr() == ("", "")


def test_formats_share_a_number_and_a_repeat_adds_only_what_is_missing(exported, decided, tmp_path):
    base = shutil.copytree(exported.path.parents[1], tmp_path / "export")
    assert publish(decided, BOTH, base, reuse=True).reused
    (base / "litert/1").rename(left := base / "litert/.partial-killed")
    again = publish(decided, BOTH, base, reuse=True)
    assert (again.version, again.reused, left.exists()) == (1, False, False)
    assert publish(decided, ServingConfig(export_format="onnx"), base).path == base / "onnx/2"
    assert [file.path.parent.name for file in publish(decided, BOTH, base).files.values()] == ["3", "3"]
    with pytest.raises(InputError, match="one format's versions"):
        publish(decided, BOTH, base / "onnx")


@each_format
def test_loading_a_damaged_or_lonely_file(name, exported, tmp_path):
    path = Path(shutil.copy(exported.files[name].path, tmp_path))
    with pytest.raises(InputError, match=r"has no provenance\.json"):
        kerastrain.load(path)
    shutil.copy(exported.files[name].path.with_name("provenance.json"), tmp_path)
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(InputError, match="damaged"):
        kerastrain.load(path)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"export_format": "onxx"}, "Did you mean onnx"),
        ({"export_format": ""}, "is empty"),
        ({"quantize": "int8"}, "Add --export_format=onnx"),
        ({"export_format": "tflite"}, "Did you mean litert"),
        ({"export_format": "savedmodel"}, "Did you mean saved_model"),
        ({"export_format": "litert"}, r"needs ai_edge_litert.*pip install 'kerastrain\[litert\]'"),
    ],
)
def test_bad_flags_and_a_missing_extra(flags, message, tmp_path, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=message):
        ExportConfig.of({"run_dir": tmp_path, **flags}).require_paths()
