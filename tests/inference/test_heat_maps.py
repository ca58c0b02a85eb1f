"""Generated pictures whose label depends on one patch, so that the right place is known."""

import dataclasses
import re

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from sklearn.linear_model import LogisticRegression

import kerastrain
from kerastrain.config.model import ModelConfig
from kerastrain.config.pipeline import Preprocessing
from kerastrain.errors import InputError
from kerastrain.inference.heat_maps import Explainer
from kerastrain.models.build import build_network
from kerastrain.models.pretrained import describe_pretrained, load_pretrained
from kerastrain.pipeline.preprocess import normalise
from kerastrain.tasks import Numbers, Tags, task_for
from kerastrain.workflows import predict
from tests.models.networks import network_of
from tests.stand_ins import predictor_of

COLOURS = ("red", "green", "blue")
SCALING = {"mean": (0.5,), "std": (0.25,)}


def patched(count, size, patch, *, decoy=True):
    """Noise, with a patch of the label's colour. A white or black decoy stands out more, and says nothing."""
    random, labels = np.random.default_rng(0), np.arange(count) % 3
    images = random.integers(90, 160, (count, *size, 3), np.uint8)
    corners = random.integers(0, np.subtract(size, patch), (count, 2, 2))
    for image, label, ((top, left), (y, x)) in zip(images, labels, corners, strict=True):
        if decoy:
            image[y : y + patch, x : x + patch] = random.choice((0, 255))
        image[top : top + patch, left : left + patch] = 40 + 180 * np.eye(3)[label]
    return images, labels, corners[:, 0]


def peaks_on_patch(predictor, images, corners, patch):
    maps = Explainer(predictor).heat(tf.constant(images), [None] * len(images))
    assert maps.shape == images.shape[:3] and maps.min() >= 0 and maps.max() == 1
    offsets = [np.unravel_index(heat.argmax(), heat.shape) for heat in maps] - corners
    return ((offsets >= 0) & (offsets < patch)).all(1)


@pytest.mark.parametrize(
    ("model", "flags"),
    [
        ("fastnet", {"widths": (16, 16)}),
        ("vit", {"transformer_size": (2, 16, 2, 24)}),
        pytest.param("dinov2", {"transformer_size": (2, 16, 2, 24)}, marks=pytest.mark.thorough),
        pytest.param("lenet", {}, marks=pytest.mark.thorough),
    ],
)
def test_the_peak_is_on_the_patch_that_decides_the_label(model, flags):
    preprocessing = Preprocessing(image_size=(24, 32), resize="squash", **SCALING)
    images, labels, corners = patched(360, preprocessing.size, 8)
    network, inputs = network_of(model, preprocessing.size, **flags), normalise(images, preprocessing)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    network.model.compile(keras.optimizers.Adam(0.001 if model == "lenet" else 0.01), loss, jit_compile=False)
    network.model.fit(inputs[40:], labels[40:], epochs=12, shuffle=False, verbose=0)
    assert np.mean(np.argmax(network.model(inputs[:40]), 1) == labels[:40]) > 0.95
    predictor = predictor_of(network, preprocessing, COLOURS)
    assert peaks_on_patch(predictor, images[:40], corners[:40], 8).mean() >= 0.9


@pytest.mark.slow
@pytest.mark.parametrize("name", ["facebook/dinov2-small", "timm/resnet18.a1_in1k"])
def test_a_frozen_download_points_at_the_patch(name):
    settings = describe_pretrained(name).settings
    preprocessing = Preprocessing.pick(settings | {"resize": "squash", "crop_fraction": 1.0})
    network = build_network(ModelConfig.pick(settings), preprocessing.shape, 3)
    load_pretrained(network, name)
    images, labels, corners = patched(60, preprocessing.size, 40, decoy=False)
    features = network.backbone.predict(normalise(images[24:], preprocessing), 12, verbose=0)
    head = LogisticRegression(C=100, max_iter=1000).fit(features, labels[24:])
    network.set_head(head.coef_.T, head.intercept_)
    predictor = predictor_of(network, preprocessing, COLOURS)
    hits = [
        peaks_on_patch(predictor, images[at : at + 4], corners[at : at + 4], 40) for at in range(0, 24, 4)
    ]
    print(f"{name}: {np.sum(hits)} of 24 peaks are on the patch")
    assert np.mean(hits) >= 0.9


def colour_counter(*first_layers, **preprocessing):
    """Its logits are the means of the three channels. It has no parts."""
    network = keras.Sequential(
        [keras.Input((16, 16, 3)), *first_layers, keras.layers.GlobalAveragePooling2D()]
    )
    return predictor_of(network, Preprocessing(image_size=16, **SCALING, **preprocessing), COLOURS)


@pytest.mark.parametrize("resize", ["squash", "pad", "crop"])
def test_predict_draws_each_map_over_the_whole_picture(resize, tmp_path, monkeypatch):
    predictor = colour_counter(resize=resize, crop_fraction=0.8 if resize == "crop" else 1.0)
    monkeypatch.setattr(predict, "open_predictor", lambda *_: predictor)
    spots = {"a/1.png": (20, 75), "b/1.png": (56, 120)}
    for name, (y, x) in spots.items():
        pixels = np.full((80, 200, 3), 128, np.uint8)
        pixels[y - 6 : y + 6, x - 6 : x + 6] = 190, 85, 128  # darker than the rest, when made grey
        (tmp_path / "in" / name).parent.mkdir(parents=True)
        Image.fromarray(pixels).save(tmp_path / "in" / name)
    (tmp_path / "in/a/broken.png").write_bytes(b"")
    flags = {"run_dir": tmp_path, "explain": tmp_path / "maps"}

    written = kerastrain.predict(tmp_path / "in", **flags).heat_maps
    assert written == {str(tmp_path / "in" / name): tmp_path / f"maps/{name}.heat.png" for name in spots}
    for path, spot in zip(written.values(), spots.values(), strict=True):
        light = np.asarray(Image.open(path).convert("L"))
        assert light.shape == (80, 200)
        assert np.abs(np.argwhere(light >= light.max() - 40).mean(0) - spot).max() < 4
    with pytest.raises(InputError, match=r"--explain: .*1\.png\.heat\.png exists.*--overwrite"):
        kerastrain.predict(tmp_path / "in", **flags)
    assert kerastrain.predict(tmp_path / "in", **flags, overwrite=True).heat_maps == written


def test_each_task_explains_its_own_answer():
    image = np.full((1, 16, 16, 3), 128, np.uint8)
    image[0, 2:5, 2:5, 0], image[0, 11:14, 2:5, 1], image[0, 2:5, 11:14, 2] = 20, 250, 200

    def peak(task=None, output=None):
        predictor = colour_counter()
        explainer = Explainer(dataclasses.replace(predictor, task=task or predictor.task))
        return np.unravel_index(explainer.heat(tf.constant(image), [output]).argmax(), (16, 16))

    assert peak() == peak(task_for(Tags(COLOURS))) == (12, 3)
    assert peak(output=2) == peak(task_for(Tags(COLOURS)), 2) == (3, 12)
    assert peak(task_for(Numbers(COLOURS))) == (3, 3), "the first value is low because of the dark patch"


def test_what_cannot_be_explained_is_refused_with_the_reason(tiny_run, tiny_photos, tmp_path):
    with pytest.raises(InputError, match=r"--explain needs the network's layers.*--run_dir"):
        kerastrain.predict(tiny_photos, export_dir=tiny_run, explain=tmp_path)
    odd = keras.layers.Lambda(lambda x: tf.image.adjust_hue(x, 0.1), output_shape=(16, 16, 3))
    with pytest.raises(InputError, match=r"needs a gradient that this network lacks.*AdjustHue"):
        list(Explainer(colour_counter(odd)).pictures([np.zeros((9, 9, 1), np.uint8)], 9))


def test_the_report_has_a_map_beside_each_mistake(tiny_run, tiny_photos, tmp_path):
    (tmp_path / "wrong").mkdir()
    for label, other in zip(COLOURS, np.roll(COLOURS, 1), strict=True):
        (tmp_path / "wrong" / label).symlink_to(tiny_photos / "test" / other)
    scores = kerastrain.evaluate(tiny_run, data=tmp_path / "wrong", output=tmp_path / "out")
    maps = re.findall(r'<img src="([^"]+)" alt="Heat map"', (tmp_path / "out/report.html").read_text())
    assert len(set(maps)) == len(maps) == round(15 * (1 - scores.accuracy)) > 0
