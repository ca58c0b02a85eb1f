import re

import numpy as np
import pytest
import tensorflow as tf

import kerastrain
from kerastrain.errors import InputError
from kerastrain.records.images import decode_pixels
from kerastrain.serving.decoding.files import decoder
from tests.records.making import convert, encoded, picture, pixels, png, put, warnings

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


def test_a_narrow_band_fills_the_grey_levels(tmp_path):
    data = convert(put(tmp_path / "in", {"a/thermal.png": deep_png(RAMP + 7000)}))
    np.testing.assert_equal(pixels(data)["a/thermal.png"], RAMP)
    assert not warnings(data)
    assert convert(data.folder).manifest.pixel_range == (7000, 7255)


def stuck(samples, value):
    samples = samples.copy()
    samples[3, 3] = value
    return samples


@pytest.mark.parametrize(
    "images",
    [
        pytest.param([stuck(RAMP * 15 + n, 65535) for n in range(4)], id="a hot pixel"),
        pytest.param([stuck(RAMP + 7000 + n, 0) for n in range(4)], id="a dead pixel"),
        pytest.param([RAMP * 15, RAMP * 15 + 1, RAMP * 15 + 2, RAMP * 256], id="two cameras"),
        pytest.param([np.repeat(stuck(RAMP * 15 + n, 65535), 3, 2) for n in range(4)], id="in colour"),
    ],
)
def test_images_that_come_out_black_or_flat_are_a_question_whose_answers_work(tmp_path, images):
    source = put(tmp_path / "in", {f"a/{n}.png": deep_png(image) for n, image in enumerate(images)})
    with pytest.raises(InputError, match=r"[34] of 4 16-bit images come out nearly black or flat") as error:
        convert(source)
    close, whole = re.findall(r"--pixel_range=(\d+,\d+)", str(error.value))
    shown = convert(source, pixel_range=close)
    assert pixels(shown)["a/0.png"].std() > 60 and "nearly black" not in warnings(shown)
    assert "nearly black" in warnings(convert(source, pixel_range=whole))


def test_one_dark_frame_is_pointed_out_and_blank_ones_are_not(tmp_path):
    images = [RAMP, RAMP * 0, RAMP * 0, RAMP * 256]
    data = convert(put(tmp_path / "in", {f"a/{n}.png": deep_png(x) for n, x in enumerate(images)}))
    assert "1 of 4 16-bit images come out nearly black" in warnings(data)


def test_a_12_bit_jpeg_is_not_called_damaged():
    jpeg = encoded(picture(0, 8, 8, 1), "JPEG").replace(b"\xff\xc0\x00\x0b\x08", b"\xff\xc1\x00\x0b\x0c")
    with pytest.raises(InputError, match=r"^a 12-bit JPEG.*16-bit PNG"):
        decode_pixels(jpeg)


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
