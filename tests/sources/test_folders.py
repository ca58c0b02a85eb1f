import os
import unicodedata

import pytest

from kerastrain.errors import InputError
from tests.records.making import convert, labels, placed, put, warnings

TRAIN, VALIDATION, TEST = "train", "validation", "test"
LAYOUTS = {
    "plain and nested": {"cat/1.png": (TRAIN, "cat"), "dog/2019/may/2.png": (TRAIN, "dog")},
    "splits": {"Train/a/1.png": (TRAIN, "a"), "val/a/1.png": (VALIDATION, "a"), "TEST/b/1.png": (TEST, "b")},
    "long spellings": {"training/a/1.png": (TRAIN, "a"), "Validation/b/1.png": (VALIDATION, "b")},
    "doubled": {"seg_train/seg_train/a/1.png": (TRAIN, "a"), "seg_test/seg_test/b/1.png": (TEST, "b")},
    "wrapped": {"pets/training_set/a/1.png": (TRAIN, "a"), "pets/valid/b/1.png": (VALIDATION, "b")},
    "wrapper named like a split": {
        "test_data/train/a/1.png": (TRAIN, "a"),
        "test_data/test/b/1.png": (TEST, "b"),
    },
    "a class called train": {"train/1.png": (TRAIN, "train"), "car/1.png": (TRAIN, "car")},
    "and within a split": {"train/train/1.png": (TRAIN, "train"), "train/car/1.png": (TRAIN, "car")},
    "splits within classes": {
        "a/train/1.png": (TRAIN, "a"),
        "a/test/1.png": (TEST, "a"),
        "b/train/1.png": (TRAIN, "b"),
    },
    "a class called valid": {"valid/1.png": (TRAIN, "valid"), "invalid/1.png": (TRAIN, "invalid")},
    "valid and invalid inside a class": {
        "a/valid/1.png": (TRAIN, "a"),
        "a/invalid/1.png": (TRAIN, "a"),
        "b/1.png": (TRAIN, "b"),
    },
    "a class called test": {"test/1.png": (TRAIN, "test"), "control/1.png": (TRAIN, "control")},
    "one class": {"cat/1.png": (TRAIN, "cat")},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(tmp_path, layout):
    assert placed(convert(put(tmp_path / "in", list(LAYOUTS[layout])))) == LAYOUTS[layout]


def test_one_class_map_in_natural_order_serves_all_splits(tmp_path):
    data = convert(
        put(tmp_path / "in", ["train/10/x.png", "train/2/x.png", "train/1/x.png", "test/10/x.png"])
    )
    assert data.manifest.classes == ("1", "2", "10")
    assert [record.label for record in data.iter_records("test")] == [2]


def test_junk_is_neither_image_nor_class(tmp_path):
    source = put(tmp_path / "in", ["a/1.png", "b/1.png", "__MACOSX/a/1.png", ".ipynb_checkpoints/1.png"])
    put(
        source,
        {"a/._1.png": "x", "a/Thumbs.db": "x", ".DS_Store": "x", "notes/read.txt": "x", "b/list.txt": "x"},
    )
    put(
        source,
        {"LICENSE.txt": "a/1.png by Ann\nb/1.png by Ann\n", "runs/one/run.flags": "", "runs/one/x.png": ""},
    )
    data = convert(source)
    assert (labels(data), warnings(data)) == ({"a/1.png": "a", "b/1.png": "b"}, "")


def test_awkward_names(tmp_path):
    composed, decomposed = (unicodedata.normalize(form, "café") for form in ("NFC", "NFD"))
    names = [f"train/{composed}/1.png", f"test/{decomposed}/1.png", "train/猫 [1]*/a b?.png"]
    data = convert(put(tmp_path / "my [photos]", names))
    assert labels(data) == dict(zip(names, [composed, composed, "猫 [1]*"], strict=True))


def test_a_name_that_is_not_utf8(tmp_path):
    try:
        source = put(tmp_path / "in", [os.fsdecode(b"caf\xe9/\xe0.png")])
    except (OSError, UnicodeError):
        pytest.skip("this file system takes only valid names")
    assert labels(convert(source)) == {"café/à.png": "café"}


def test_unlabelled_images_are_counted(tmp_path):
    data = convert(put(tmp_path / "in", ["train/a/1.png", "train/b/1.png", "test/1.png", "preview.png"]))
    report = data.manifest.conversion
    assert (report.found, data.manifest.num_examples, report.unlabelled) == (4, 2, 2)
    assert "no label" in warnings(data)


def test_an_ambiguous_train_folder_asks(tmp_path):
    source = put(tmp_path / "in", ["train/steam/1.png", "train/diesel/1.png", "car/1.png"])
    with pytest.raises(InputError, match="--format=classes"):
        convert(source)
    assert convert(source, format="classes").manifest.classes == ("car", "train")


@pytest.mark.parametrize(
    ("files", "message"), [(["1.png"], "no class folders"), ({"a.txt": "x"}, "no labelled images")]
)
def test_nothing_to_convert(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        convert(put(tmp_path / "in", files))
