"""TFRecords from other tools, and OneFlow's OFRecord."""

import json
import struct

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from kerastrain.config.data import SourceConfig
from kerastrain.errors import InputError
from kerastrain.sources.opening import open_source
from kerastrain.sources.tree import Tree
from tests.records.making import convert, encoded, labels, picture, pixels, placed, put, warnings

IMAGES = [picture(n, 6, 5) for n in range(3)]


def feature(value):
    values = value if isinstance(value, list) else [value]
    kind = {bytes: "bytes_list", float: "float_list", int: "int64_list"}[type(values[0])]
    return {kind: {"value": values}}


def write(path, records, packing=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tf.io.TFRecordWriter(str(path), packing) as writer:
        for record in records:
            features = {key: feature(value) for key, value in record.items()}
            writer.write(tf.train.Example(features={"feature": features}).SerializeToString())
    return path


def in_order(data):
    return [pixels for _, pixels in sorted(pixels(data).items())], [
        name for _, name in sorted(labels(data).items())
    ]


SHAPE = {"image_shape": "6,5,3"}
WRITERS = {
    "imagenet": (
        lambda x, y: {"image/encoded": encoded(x), "image/class/label": y, "image/format": b"JPEG"},
        {},
    ),
    "kaggle": (lambda x, y: {"image": encoded(x), "class": y, "id": b"id%d" % y}, {}),
    "kaggle target": (lambda x, y: {"image": encoded(x), "target": y}, {}),
    "raw with shape": (
        lambda x, y: {"image_raw": x.tobytes(), "label": y, "height": 6, "width": 5, "depth": 3},
        {},
    ),
    "raw without depth": (lambda x, y: {"image_raw": x.tobytes(), "label": y, "height": 6, "width": 5}, {}),
    "raw without shape": (lambda x, y: {"image_raw": x.tobytes(), "label": y}, SHAPE),
    "float bytes": (lambda x, y: {"image_raw": np.float32(x / 255).tobytes(), "label": y}, SHAPE),
    "tfx floats": (lambda x, y: {"image_floats": (x / 255 - 0.5).ravel().tolist(), "image_class": y}, SHAPE),
    "text labels": (lambda x, y: {"image": encoded(x), "label": b"%d" % y}, {}),
    "one-hot": (lambda x, y: {"image": encoded(x), "label": np.eye(3)[y].tolist()}, {}),
    "own keys": (
        lambda x, y: {"a": encoded(x), "b": encoded(x * 0), "c": y},
        {"image_key": "a", "label_key": "c"},
    ),
}


@pytest.mark.parametrize("packing", ["", "GZIP"])
@pytest.mark.parametrize("writer", WRITERS)
def test_other_writers(tmp_path, writer, packing):
    record, flags = WRITERS[writer]
    path = write(tmp_path / "records", [record(image, label) for label, image in enumerate(IMAGES)], packing)
    np.testing.assert_equal(in_order(convert(path, **flags)), (IMAGES, ["0", "1", "2"]))


def test_pixels_that_begin_like_a_jpeg(tmp_path):
    image = IMAGES[0].copy()
    image[0, 0] = 0xFF, 0xD8, 0xFF
    path = write(tmp_path / "records", [{"image_raw": image.tobytes(), "label": 0}])
    np.testing.assert_equal(in_order(convert(path, **SHAPE))[0], [image])


@pytest.mark.parametrize(("dtype", "white"), [("<f4", 1), ("<u2", 65535)])
def test_wide_grey_values_with_no_depth_get_advice_that_works(tmp_path, dtype, white):
    grey = IMAGES[0][..., :1]
    raw = (grey * (white / 255)).astype(dtype).tobytes()
    path = write(tmp_path / "records", [{"image_raw": raw, "label": 0, "height": 6, "width": 5}])
    assert "--image_shape=6,5,1" in warnings(convert(path))
    np.testing.assert_equal(in_order(convert(path, image_shape="6,5,1"))[0], [grey])


@pytest.mark.parametrize("dtype", ["<f4", "<f8"])
def test_raw_floats_of_several_sizes_keep_their_brightness(tmp_path, dtype):
    images = [picture(0, 6, 5), picture(1, 7, 9), picture(2, 4, 4)]
    records = [
        {"image_raw": (x / 255).astype(dtype).tobytes(), "label": label}
        | dict(zip(("height", "width", "depth"), x.shape, strict=True))
        for label, x in enumerate(images)
    ]
    np.testing.assert_equal(in_order(convert(write(tmp_path / "records", records)))[0], images)


def test_splits_that_number_their_classes_differently_are_refused(tmp_path):
    for split, names in (("train", [b"cat", b"dog"]), ("validation", [b"dog", b"cat"])):
        records = [
            {"image": encoded(IMAGES[label]), "label": label, "class_name": name, "id": split.encode() + name}
            for label, name in enumerate(names)
        ]
        write(tmp_path / f"in/{split}.tfrecord", records)
    with pytest.raises(InputError, match=r"label 0 both 'cat' and 'dog'.*--label_key=class_name"):
        convert(tmp_path / "in")
    assert labels(convert(tmp_path / "in", label_key="class_name"))["validationdog"] == "dog"
    assert labels(convert(tmp_path / "in", label_key="label"))["validationdog"] == "cat"


def test_one_based_labels_take_their_texts(tmp_path):
    records = [
        {"image/encoded": encoded(IMAGES[0]), "image/class/label": label, "image/class/text": text}
        for label, text in ((3, b"crane"), (1, b"tench"), (2, b"crane"))
    ]
    write(tmp_path / "in/train-00000-of-00001", records)
    write(tmp_path / "in/validation-00000-of-00001", records[:1])
    data = convert(tmp_path / "in")
    assert data.manifest.classes == ("tench", "crane (1)", "crane (2)")
    assert [split.class_counts for split in data.manifest.splits.values()] == [(1, 1, 1), (0, 0, 1)]
    assert "from 1 to 3" in warnings(data)


@pytest.mark.parametrize(
    "beside",
    [
        {"label.labels.txt": "rock\npaper\n"},
        {"labels.txt": "1:paper\n0:rock\n"},
        {
            "features.json": json.dumps(
                {"featuresDict": {"features": {"label": {"classLabel": {"names": ["rock", "paper"]}}}}}
            )
        },
    ],
)
def test_tensorflow_datasets(tmp_path, beside):
    folder = put(tmp_path / "in/3.0.0", {**beside, "dataset_info.json": "{}"})
    write(
        folder / "rps-train.tfrecord-00000-of-00001",
        [{"image": encoded(IMAGES[0]), "label": 1, "file_name": b"a"}],
    )
    write(folder / "rps-test.tfrecord-00000-of-00001", [{"image": encoded(IMAGES[0]), "label": -1}])
    data = convert(tmp_path / "in")
    assert (placed(data), data.manifest.conversion.unlabelled) == ({"a": ("train", "paper")}, 1)


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"image": encoded(IMAGES[0]), "kind": 1}, "keys are: image, kind.*--label_key"),
        ({"stuff": b"x", "label": 1}, "--image_key"),
        ({"image_raw": bytes(784), "label": 1}, "--image_shape.*28,28,1"),
    ],
)
def test_what_cannot_be_guessed_names_its_flag(tmp_path, record, message):
    with pytest.raises(InputError, match=message):
        convert(write(tmp_path / "records", [record]))


def test_damage_is_listed_and_can_be_skipped(tmp_path):
    records = [{"image": encoded(image), "label": 0} for image in IMAGES]
    flipped, cut = (write(tmp_path / f"in/train-0000{n}-of-00003", records) for n in (0, 1))
    content = bytearray(flipped.read_bytes())
    content[40] ^= 1
    flipped.write_bytes(content)
    cut.write_bytes(cut.read_bytes()[:-9])
    data = convert(tmp_path / "in", on_error="skip")
    skipped = [entry.file for entry in data.manifest.conversion.skipped]
    assert skipped == ["train-00002-of-00003", f"{flipped.name}#0", f"{cut.name}#2"]
    assert data.manifest.num_examples == 4


def test_our_own_shards_convert_again(tmp_path):
    first = convert(put(tmp_path / "in", ["train/b/1.png", "train/a/1.png", "test/b/2.png"]))
    again = convert(first.folder, num_shards=2)
    assert placed(again) == placed(first)
    np.testing.assert_equal(pixels(again), pixels(first))


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, content):
    return varint(number << 3 | 2) + varint(len(content)) + content


def ofrecord(**features):
    """By hand, from OneFlow's layout: `name=(kind, packed values)`."""
    message = b"".join(
        field(1, field(1, name.encode()) + field(2, field(kind, field(1, values))))
        for name, (kind, values) in features.items()
    )
    return struct.pack("<Q", len(message)) + message


@pytest.mark.parametrize(
    ("record", "flags"),
    [
        (lambda x, y: ofrecord(**{"encoded": (1, encoded(x)), "class/label": (4, varint(y))}), {}),
        (lambda x, y: ofrecord(images=(2, np.float32(x / 255).tobytes()), labels=(5, varint(y))), SHAPE),
        (lambda x, y: ofrecord(images=(3, (x / 255).tobytes()), labels=(4, varint(y))), SHAPE),
    ],
)
def test_ofrecord(tmp_path, record, flags):
    parts = {
        "train/part-0": record(IMAGES[0], 0) + record(IMAGES[1], 1),
        "val/part-00000": record(IMAGES[2], 1),
    }
    data = convert(put(tmp_path / "in", parts), **flags)
    np.testing.assert_equal(in_order(data), (IMAGES, ["0", "1", "1"]))
    assert data.manifest.splits["validation"].num_examples == 1


def items(folder, content):
    return list(open_source(Tree.at(put(folder, {"part-0": content})), SourceConfig(**SHAPE)).items)


@settings(max_examples=30)
@given(st.lists(st.tuples(st.integers(0, 99), st.integers(0, 2**31 - 1)), min_size=1, max_size=4))
def test_ofrecord_round_trips(tmp_path_factory, drawn):
    records = [(encoded(picture(seed)), label) for seed, label in drawn]
    content = b"".join(ofrecord(images=(1, image), labels=(4, varint(label))) for image, label in records)
    assert [
        (item.content, item.label) for item in items(tmp_path_factory.mktemp("parts"), content)
    ] == records


@settings(max_examples=150)
@given(st.integers(0, 250), st.binary(max_size=3))
def test_damaged_ofrecord_gives_pixels_or_our_own_error(tmp_path_factory, position, noise):
    content = ofrecord(labels=(4, varint(1)), images=(1, IMAGES[0].tobytes())) * 2
    try:
        found = items(tmp_path_factory.mktemp("parts"), content[:position] + noise + content[position + 1 :])
    except InputError:
        return
    assert all(isinstance(item.content, InputError) or item.content.shape == (6, 5, 3) for item in found)
