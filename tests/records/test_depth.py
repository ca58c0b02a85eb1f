import re
import sys

import numpy as np
import pytest
import tensorflow as tf

import kerastrain
from kerastrain.errors import InputError
from kerastrain.records.images import decode_pixels
from kerastrain.serving.decoding.files import decoder
from tests.records.making import convert, dicom, encoded, picture, pixels, png, put, warnings

RAMP = np.arange(256, dtype=np.uint16).reshape(16, 16, 1)


def deep_png(samples):
    height, width, channels = samples.shape
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples)
    return png(width, height, 16, (0, 4, 2, 6)[channels - 1], rows)


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("form", ["png", "tiff", "colour", "npz"])
def test_the_bits_in_use_keep_all_256_levels(tmp_path, form, bits):
    # The dark image comes first, and must not be stretched by itself.
    wanted = [np.repeat(image, 3 if form == "colour" else 1, 2) for image in (RAMP // 32, RAMP)]
    samples = [image << (bits - 8) for image in wanted]
    if form == "npz":
        np.savez(source := tmp_path / "in.npz", x=samples, y=[0, 0])
    else:
        files = [encoded(image, "TIFF") if form == "tiff" else deep_png(image) for image in samples]
        source = put(tmp_path / "in", {"a/0.png": files[0], "a/1.png": files[1]})
    data = convert(source)
    np.testing.assert_equal([image for _, image in sorted(pixels(data).items())], wanted)
    if (form, bits) != ("npz", 8):
        assert data.manifest.pixel_range == (0, 2**bits - 1)
        assert f"{2**bits - 1} is white" in " ".join(data.manifest.conversion.reading)


def test_a_narrow_band_is_pointed_out_with_the_range_that_suits_it(tmp_path):
    source = put(tmp_path / "in", {"a/thermal.png": deep_png(RAMP + 7000)})
    advice = re.search(r"--pixel_range=(\d+,\d+)", warnings(convert(source)))[1]
    data = convert(source, pixel_range=advice)
    np.testing.assert_equal(pixels(data)["a/thermal.png"], RAMP)
    assert not warnings(data)
    assert convert(data.folder).manifest.pixel_range == (7000, 7255)


def test_the_first_release_keeps_the_high_byte(tmp_path):
    data = convert(put(tmp_path / "in", {"a/1.png": deep_png(RAMP * 16)}), conversion_version=1)
    np.testing.assert_equal(pixels(data)["a/1.png"], RAMP // 16)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_the_graph_applies_a_range_as_conversion_does(channels):
    samples = np.random.default_rng(channels).integers(0, 1400, (5, 7, channels), np.uint16)
    wanted = np.floor((samples.clip(100, 1099) - 100.0) * 256 / 1000)
    if channels % 2 == 0:
        samples[..., -1] = np.where(picture(0, 5, 7, 1)[..., 0] < 128, 0, 65535)
        wanted = np.where(samples[..., -1:], wanted[..., :-1], 255)
    decode = decoder(100, (100, 1099))
    np.testing.assert_equal(decode_pixels(deep_png(samples), (100, 1099)), wanted)
    np.testing.assert_equal(decode(tf.constant(deep_png(samples))).numpy(), wanted)
    np.testing.assert_equal(decode(tf.constant(encoded(picture(0, 4, 4)))).numpy(), picture(0, 4, 4))


@pytest.mark.thorough
def test_a_run_and_its_export_read_12_bits_as_training_did(tmp_path):
    images = {f"{'ab'[n % 2]}/{n}.png": picture(n, 8, 8, 1) // (1 + n % 2) for n in range(12)}
    source = put(
        tmp_path / "in", {name: deep_png(image.astype(np.uint16) * 16) for name, image in images.items()}
    )
    run = kerastrain.train(source, tmp_path / "run", model="fastnet", widths=(4,), steps=2, batch_size=4)
    plain, file = images["b/1.png"], source / "b/1.png"
    wanted = kerastrain.load(run.run_dir).predict(plain)["probabilities"]
    assert abs(kerastrain.load(run.run_dir).predict(plain // 16)["probabilities"] - wanted).max() > 1e-3
    served = tf.saved_model.load(str(run.run_dir / "export/1")).signatures["serving_default"]
    answers = [served(tf.constant([file.read_bytes()]))]
    for folder in (run.run_dir, run.run_dir / "export"):
        answers += [kerastrain.load(folder).predict(image) for image in (file, plain.astype(np.uint16) * 16)]
    for answer in answers:
        np.testing.assert_allclose(answer["probabilities"], wanted, atol=1e-5)
    # Alone, this darker image would fit 10 bits.
    dark = images["b/1.png"] // 4
    deep, shallow = (
        kerastrain.evaluate(run.run_dir, data=put(tmp_path / name, {"b/1.png": content})).loss
        for name, content in (("deep", deep_png(dark.astype(np.uint16) * 16)), ("shallow", encoded(dark)))
    )
    assert deep == pytest.approx(shallow)


SCAN = np.array([[0, 864, 1064, 1263, 3000]], np.uint16)
CT = {"RescaleSlope": 1, "RescaleIntercept": -1024, "WindowCenter": 40, "WindowWidth": 400}


@pytest.mark.parametrize(
    ("tags", "wanted"),
    [
        (CT, [0, 0, 128, 255, 255]),
        (CT | {"WindowCenter": [40, -600], "WindowWidth": [400, 1500]}, [0, 0, 128, 255, 255]),
        (CT | {"PhotometricInterpretation": "MONOCHROME1"}, [255, 255, 127, 0, 0]),
        (CT | {"VOILUTFunction": "SIGMOID"}, [0, 30, 128, 224, 255]),
        ({}, [0, 73, 90, 107, 255]),
    ],
)
def test_dicom_is_shown_through_its_window(tags, wanted):
    assert decode_pixels(dicom(SCAN, **tags)).ravel().tolist() == wanted


def test_dicom_needs_no_extension_and_gives_its_first_frame(tmp_path):
    source = put(
        tmp_path / "in", {"a/IM0001": dicom(np.stack([SCAN, SCAN * 0]), **CT), "DICOMDIR": dicom(SCAN)}
    )
    assert {name: image.ravel().tolist() for name, image in pixels(convert(source)).items()} == {
        "a/IM0001": [0, 0, 128, 255, 255]
    }


def test_the_missing_extra_is_named_even_when_errors_are_skipped(tmp_path, monkeypatch):
    source = put(put(tmp_path / "in", ["a/1.png"]), {"b/1.dcm": dicom(SCAN)})
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(InputError, match=r"b/1.dcm needs pydicom.*kerastrain\[dicom\]"):
        convert(source, on_error="skip")
