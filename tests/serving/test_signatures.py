import dataclasses
import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import kerastrain
from kerastrain.config.serving import ServingConfig
from kerastrain.models.folding import fold_batch_norm
from kerastrain.models.network import Network
from kerastrain.pipeline.preprocess import fit_to_input, normalise
from kerastrain.records.images import decode_pixels
from kerastrain.serving import saved_graph, signatures
from kerastrain.serving.formats.saved_model import write_saved_model
from kerastrain.serving.loader import Query, run_in_cpp
from kerastrain.workflows.export import publish
from kerastrain.workflows.load import open_export

NAMES = [b'a "cat"', "Hünd\nchen".encode(), rb"caf\udce9"]


def file(file_format, height, width, channels):
    pixels = np.random.default_rng(height).integers(0, 256, (height, width, channels), np.uint8)
    buffer = io.BytesIO()
    Image.fromarray(pixels.squeeze(2) if channels == 1 else pixels).save(buffer, file_format)
    return buffer.getvalue()


FILES = [
    file("JPEG", 40, 23, 3),
    file("JPEG", 16, 16, 1),
    file("PNG", 9, 50, 4),
    file("BMP", 1, 1, 3),
    file("GIF", 17, 18, 3),
    file("WEBP", 30, 31, 4),
]
RGBA = np.asarray(Image.open(io.BytesIO(FILES[2])))[None]


def keras_answers(trained, files):
    settings = trained.preprocessing
    images = tf.stack([fit_to_input(tf.constant(decode_pixels(one)), settings) for one in files])
    return tf.nn.softmax(trained.keras_model(normalise(images, settings))).numpy()


def files_request(files):
    return Query("serving_default", {"image_bytes": np.array(files, object)})


def example(content):
    feature = tf.train.Feature(bytes_list={"value": [content]})
    return tf.train.Example(features={"feature": {"image/encoded": feature}}).SerializeToString()


@pytest.fixture(scope="module")
def replies(export):
    requests = {
        "files": files_request(FILES),
        "no files": files_request([]),
        "tiff": files_request([*FILES, file("TIFF", 5, 5, 3), *FILES]),
        "examples": Query("classify", {"inputs": np.array([example(one) for one in FILES], object)}),
        "rgba": Query("pixels", {"pixels": RGBA}),
        "grey": Query("pixels", {"pixels": decode_pixels(FILES[1])[None]}),
        "channels first": Query("pixels", {"pixels": RGBA.transpose(0, 3, 1, 2)}),
        "no rows": Query("pixels", {"pixels": RGBA[:, :0]}),
    }
    return dict(zip(requests, run_in_cpp(export.path, list(requests.values())), strict=True))


def test_names_types_and_shapes(export):
    def describe(tensors):
        return {
            key: (tf.as_dtype(info.dtype).name, [side.size for side in info.tensor_shape.dim])
            for key, info in tensors.items()
        }

    answers = {
        "probabilities": ("float32", [-1, 3]),
        "class_id": ("int64", [-1]),
        "class_name": ("string", [-1]),
    }
    assert {
        name: (describe(signature.inputs), describe(signature.outputs))
        for name, signature in saved_graph.read_signatures(export.path).items()
        if not name.startswith("__")
    } == {
        "serving_default": ({"image_bytes": ("string", [-1])}, answers),
        "pixels": ({"pixels": ("uint8", [-1] * 4)}, answers),
        "inference": ({"image": ("float32", [-1, 16, 16, 3])}, {"output": ("float32", [-1, 3])}),
        "classify": (
            {"inputs": ("string", [-1])},
            {"classes": ("string", [-1, 3]), "scores": ("float32", [-1, 3])},
        ),
    }


def test_classify_has_its_own_method_name(export):
    methods = {name: x.method_name for name, x in saved_graph.read_signatures(export.path).items()}
    assert methods["classify"] == "tensorflow/serving/classify"
    assert methods["serving_default"] == "tensorflow/serving/predict"


def test_two_exports_of_a_checkpoint_have_the_same_weights_file(tiny_run, tmp_path):
    again = kerastrain.load(tiny_run)
    folded = dataclasses.replace(again, model=Network(fold_batch_norm(again.keras_model)))
    write_saved_model(folded, ServingConfig(), tmp_path)
    first, second = (
        {x.name: x.read_bytes() for x in path.glob("variables/*")}
        for path in (tiny_run / "export/1", tmp_path)
    )
    assert len(first) == 2 and first == second


def test_mixed_formats_and_sizes_in_one_batch(trained, replies):
    expected, outputs = keras_answers(trained, FILES), replies["files"].outputs
    np.testing.assert_allclose(outputs["probabilities"], expected, atol=1e-5)
    assert len(set(expected.argmax(1))) > 1
    assert outputs["class_id"].tolist() == expected.argmax(1).tolist()
    assert outputs["class_name"].tolist() == [NAMES[index] for index in expected.argmax(1)]


def test_classify(trained, replies):
    outputs = replies["examples"].outputs
    np.testing.assert_allclose(outputs["scores"], keras_answers(trained, FILES), atol=1e-5)
    assert outputs["classes"].tolist() == [NAMES] * len(FILES)


def test_pixels_may_be_grey_or_have_alpha(trained, replies):
    served = np.concatenate([replies[key].outputs["probabilities"] for key in ("grey", "rgba")])
    np.testing.assert_allclose(served, keras_answers(trained, FILES[1:3]), atol=1e-5)


def test_an_empty_batch_has_an_empty_answer(replies):
    assert replies["no files"].outputs["probabilities"].shape == (0, 3)


def test_refusals_reach_the_client(replies):
    assert "TIFF files cannot be served" in replies["tiff"].error
    assert "channels last" in replies["channels first"].error
    assert "50 x 0 pixels" in replies["no rows"].error


def test_requests_at_once_each_get_their_own_answer(trained, export):
    module, expected = tf.saved_model.load(str(export.path)), keras_answers(trained, FILES)
    serve = module.signatures["serving_default"]

    def ask(turn):
        if turn % 3 == 0:
            with pytest.raises(tf.errors.InvalidArgumentError, match="not an image"):
                serve(tf.constant([FILES[0], b"text"]))
        rows = np.arange(turn, turn + turn % 4) % len(FILES)  # Every fourth request is empty.
        served = serve(tf.constant([FILES[row] for row in rows], tf.string))["probabilities"]
        np.testing.assert_allclose(served, expected[rows], atol=1e-5)

    with ThreadPoolExecutor(12) as pool:
        list(pool.map(ask, range(24)))


def test_waiting_requests_share_a_batch_but_never_with_another_models(tmp_path):
    def loaded(factor):
        def network(x):
            busy = tf.reduce_sum(tf.linalg.inv(tf.eye(500) + 0 * x[0])) / 500  # It is 1, and takes a while.
            return {"answer": factor * busy * x, "batch": tf.fill(tf.shape(x), tf.size(x))}

        spec, module = tf.TensorSpec([None]), tf.Module()
        batched = signatures._batching(tf.function(network).get_concrete_function(spec))
        module.ask = tf.function(batched, input_signature=[spec])
        tf.saved_model.save(module, str(tmp_path / str(factor)))
        return tf.saved_model.load(str(tmp_path / str(factor)))

    models = [loaded(1), loaded(-1)]
    with ThreadPoolExecutor(32) as pool:
        replies = list(pool.map(lambda turn: models[turn % 2].ask([float(turn)]), range(64)))
    assert [float(reply["answer"][0]) for reply in replies] == [turn * (-1) ** turn for turn in range(64)]
    assert max(reply["batch"][0] for reply in replies) > 1
    assert models[0].ask(tf.ones(5000))["batch"][0] == 5000


def test_weights_are_stored_once_and_folded(export):
    stored = tf.train.list_variables(str(export.path / "variables" / "variables"))
    convolution, dense = 3 * 3 * 3 * 8 + 8, 7 * 7 * 8 * 3 + 3
    assert sum(np.prod(shape) for name, shape in stored if shape) == convolution + dense


def test_a_grey_model_with_every_option_in_a_place_that_tensorflow_cannot_name(
    make_trained, tmp_path, caplog
):
    trained = make_trained(channels=1)
    config = ServingConfig(inference_channels_first=True, inference_batch_size=40, serving_max_pixels=784)
    path = publish(trained, config, tmp_path / "run [1]" / "export").path
    assert "with Docker" in caplog.text
    shape = saved_graph.read_signatures(path)["inference"].inputs["image"].tensor_shape
    assert [side.size for side in shape.dim] == [40, 1, 16, 16]

    images = np.random.default_rng(0).normal(size=(43, 16, 16, 1)).astype(np.float32)
    model = open_export(path.parent)
    np.testing.assert_allclose(
        model.compute(images)["probabilities"], tf.nn.softmax(trained.keras_model(images)), atol=1e-5
    )

    # The converter's own records, which hold small images unencoded.
    small = FILES[1:5]
    for index, content in enumerate(small):
        (tmp_path / "photos" / str(index)).mkdir(parents=True)
        (tmp_path / "photos" / str(index) / "image.png").write_bytes(content)
    data = kerastrain.convert(tmp_path / "photos", tmp_path / "shards", val_fraction=0)
    assert {record.format for record in data.iter_records("train")} == {"raw", "jpeg"}
    records = list(tf.data.TFRecordDataset(list(map(str, data.shard_paths("train")))).as_numpy_iterator())
    requests = [files_request(small), Query("classify", {"inputs": np.array(records, object)})]
    files, classified, large = run_in_cpp(path, [*requests, files_request(FILES[:1])])
    expected = keras_answers(trained, small)
    np.testing.assert_allclose(files.outputs["probabilities"], expected, atol=1e-5)
    order = [record.label for record in data.iter_records("train")]
    np.testing.assert_allclose(classified.outputs["scores"], expected[order], atol=1e-5)
    assert "23 x 40 pixels, and this model takes 1 to 784" in large.error
