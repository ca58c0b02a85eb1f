import shutil
import struct

import numpy as np
import pytest
import tensorflow as tf

import kerastrain
from kerastrain.errors import InputError
from tests.records.making import convert, pixels

pytestmark = pytest.mark.shared


def as_one_class(folder, tmp_path):
    return shutil.copytree(folder, tmp_path / "in/a").parent


def libpng_pixels(content):
    """What libpng decodes, with the transparent colour and the background applied here."""
    depth, colour_type = content[24:26]
    deep = tf.io.decode_png(content, dtype=tf.uint16 if depth == 16 else tf.uint8).numpy().astype(int)
    image = deep >> 8 if depth == 16 else deep
    if image.shape[2] in (2, 4):
        colour, alpha = image[..., :-1], image[..., -1:]
        return np.floor((colour * alpha + 255 * (255 - alpha)) / 255 + 0.5)
    if b"tRNS" in content and colour_type in (0, 2):
        key = np.array(struct.unpack_from(f">{image.shape[2]}H", content, content.index(b"tRNS") + 4))
        image[(deep == (key if depth == 16 else key * 255 // (2**depth - 1))).all(-1)] = 255
    return image


def test_pngsuite(shared_data, tmp_path):
    source = as_one_class(shared_data / "formats/pngsuite", tmp_path)
    invalid = {path.relative_to(source).as_posix() for path in source.rglob("x*.png")}
    with pytest.raises(InputError, match="14 of 175") as caught:
        convert(source)
    assert all(name in str(caught.value) for name in invalid)
    converted = pixels(convert(source, on_error="skip"))
    assert (len(converted), len(invalid)) == (161, 14)
    for name, image in converted.items():
        np.testing.assert_array_equal(image, libpng_pixels((source / name).read_bytes()), name)


def test_the_exif_set_comes_out_upright(shared_data, tmp_path):
    converted = pixels(convert(as_one_class(shared_data / "formats/exif-orientation", tmp_path)))
    assert len(converted) == 18
    for name, image in converted.items():
        upright = converted[name.split("_")[0] + "_1.jpg"]
        assert np.abs(image[::8, ::8].astype(int) - upright[::8, ::8]).mean() < 5, name


def test_every_ordinary_file_converts(shared_data, tmp_path):
    source = as_one_class(shared_data / "formats/ordinary", tmp_path)
    converted = pixels(convert(source))
    assert set(converted) == {f"a/{path.name}" for path in source.glob("a/*.*")}
    for name in ("hopper.bmp", "hopper.tif", "hopper.jpg", "hopper.webp", "hopper.gif", "hopper_lzw.tif"):
        assert np.abs(converted[f"a/{name}"].astype(int) - converted["a/hopper.png"]).mean() < 12, name


@pytest.mark.parametrize(
    ("name", "count"), [("imagenet-style-synthetic", 640), ("slim-mnist", 40), ("tfx-cifar10", 256)]
)
def test_foreign_tfrecords_convert_and_train(shared_data, tmp_path, name, count):
    data = kerastrain.convert(shared_data / "tfrecords" / name, tmp_path / "data")
    assert (data.manifest.num_examples, len(data.manifest.classes)) == (count, 10)
    kerastrain.train(data.folder, tmp_path / "run", model="lenet5", image_size=28, steps=2, batch_size=8)
    assert (tmp_path / "run/eval.json").is_file()
    assert list((tmp_path / "run/export").glob("*/saved_model.pb"))
