"""Tables of tags and of numbers, and the other sources that --task can read."""

import json
import math

import numpy as np
import pytest

import kerastrain
from kerastrain.errors import InputError
from kerastrain.sources import cells as cell_reading
from tests.records.making import convert, encoded, picture, put, warnings

TAGS = [["cat"], ["cat", "dog"], [], ["dog", "owl"], ["cat", "dog", "owl"], ["owl"]]
NAMES = ("cat", "dog", "owl")


def table(tmp_path, header, rows, delimiter=","):
    """A row is its cells after the file's name, or (image number, cells) for an image with several."""
    rows = [row if isinstance(row, tuple) else (number, row) for number, row in enumerate(rows)]
    lines = [f"file{delimiter}{header}", *(f"{number}.png{delimiter}{cells}" for number, cells in rows)]
    source = put(tmp_path / "source", sorted({f"{number}.png" for number, _ in rows}))
    return put(source, {"labels.csv": "\n".join(lines)})


def read(data):
    """Each image's target in words, in the order of the numbers in the files' names."""
    catalog = data.catalog(*data.manifest.splits)
    found = sorted(
        zip(catalog.filenames, map(data.manifest.task.targets.describe, catalog.labels), strict=True)
    )
    return [words for _, words in sorted(found, key=lambda pair: len(pair[0]))]


def marks(tags, yes="1", no="0"):
    return ",".join(yes if name in tags else no for name in NAMES)


LAYOUTS = {
    **{mark: ("tags", [f'"{mark.join(tags)}"' for tags in TAGS]) for mark in (";", "|", ",", ", ", " ")},
    "python": ("label", [f'"{tags}"' for tags in TAGS]),
    "columns": ("cat,dog,owl", [marks(tags) for tags in TAGS]),
    "words": ("cat,dog,owl", [marks(tags, "True", "False") for tags in TAGS]),
    "celeba": ("cat,dog,owl", [marks(tags, no="-1") for tags in TAGS]),
    "crosses": ("cat,dog,owl", [marks(tags, "x", "") for tags in TAGS]),
    "rows": ("label", [(number, tag) for number, tags in enumerate(TAGS) for tag in tags or [""]]),
    "verdicts": (
        "label,confidence",
        [(number, f"{name},{int(name in tags)}") for number, tags in enumerate(TAGS) for name in NAMES],
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_of_tags_is_found_and_gives_the_same_targets(tmp_path, layout):
    data = convert(table(tmp_path, *LAYOUTS[layout]))
    assert (data.manifest.task.name, data.manifest.classes) == ("multi_label", NAMES)
    assert read(data) == ["; ".join(tags) or "(no tag)" for tags in TAGS]
    assert data.manifest.splits["train"].class_counts == (3, 3, 3)
    assert any(line.startswith("Task: multi_label, since") for line in data.manifest.conversion.reading)
    assert ("read as absent" in warnings(data)) == (layout in ("celeba", "crosses"))


def test_a_blank_or_minus_one_is_not_known_and_records_stay_plain_examples(tmp_path):
    import tensorflow as tf

    data = convert(table(tmp_path, "cat,dog", ["1,1", "1,", "-1,0", ",-1", "0,0"]))
    assert read(data) == ["cat; dog", "cat; dog?", "cat?", "(no tag)"]
    assert "1 image(s) with no label, such as 3.png" in warnings(data)
    features = {"image/targets": tf.io.FixedLenFeature([2], tf.float32)}
    records = next(iter(tf.data.TFRecordDataset(list(map(str, data.shard_paths("train")))).batch(9)))
    stored = tf.io.parse_example(records, features)["image/targets"]
    np.testing.assert_array_equal(stored, data.catalog("train").labels)
    assert np.isnan(stored).sum() == 2


def test_a_few_rows_for_each_tag_keep_their_spaces_and_verdicts(tmp_path):
    rows = [(0, "bare soil,1"), (0, "sea,0"), (1, "sea,1")]
    data = convert(table(tmp_path, "label,confidence", rows), task="multi_label")
    assert read(data) == ["bare soil", "bare soil?; sea"]


def test_a_stray_mark_is_named_by_row_and_column(tmp_path):
    source = table(tmp_path, "cat,dog", [*["1,1", "0,1", "1,0"] * 2, "1,maybe"])
    with pytest.raises(InputError, match=r"column dog, 'maybe' is not 1, 0.*line 8 of labels.csv"):
        convert(source)


def test_tag_columns_beside_others_are_asked_about_with_advice_that_works(tmp_path):
    source = table(tmp_path, "sex,cat,dog,owl", [f"{'fm'[n % 2]},{marks(t)}" for n, t in enumerate(TAGS)])
    with pytest.raises(
        InputError, match=r"--label_column=cat,dog,owl  \(multi_label: cat, dog, owl; 6 train\)"
    ):
        convert(source)
    data = convert(source, task="multi_label")
    assert data.manifest.classes == NAMES and "Passed over the column(s) 2 (sex)" in warnings(data)
    assert convert(source, label_column="owl,cat").manifest.classes == ("owl", "cat")
    with pytest.raises(InputError, match="do not mark one class"):
        convert(source, label_column="owl,cat", task="single_label")


def test_a_test_split_without_any_tag_is_unlabelled_and_numbered_tags_take_their_names(tmp_path):
    source = table(tmp_path, "labels,split", ["0 2,train", "2,train", ",train", "0,train", ",test"])
    data = convert(put(source, {"classes.txt": "cat\ndog\nowl"}))
    assert (data.manifest.classes, list(data.manifest.splits)) == (NAMES, ["train"])
    assert read(data) == ["cat; owl", "owl", "(no tag)", "cat"]


@pytest.mark.parametrize(
    ("cells", "title", "verdict"),
    [
        ("mono/poly/mono defect/poly defect", "tags", "yes"),
        ("mono/poly/mono defect/poly defect", "label", "maybe"),
        ("clear wood/haze wood sea/cloudy/farm clear wood road/clear sea", "tags", "yes"),
        ("a/b/a;b", "label", "yes"),
        ("animal|cat/animal|dog/plant|oak", "label", "maybe"),
        ("golden retriever/labrador retriever/golden eagle/pug/pit bull/polo shirt/shirt", "labels", "no"),
        ("hot dog/not hot dog", "label", "no"),
        ("tench, Tinca tinca/goldfish, Carassius auratus/crane", "label", "no"),
        ("/".join(f"{a} of {b}" for a in "A2345" for b in "wxyz") + "/joker", "label", "maybe"),
    ],
)
def test_names_of_classes_are_not_taken_for_tags(cells, title, verdict):
    assert cell_reading.judge_tags(cells.split("/"), title) == verdict


@pytest.mark.parametrize(
    ("header", "cells", "task"),
    [
        ("label", ["mono", "poly", "mono defect", "poly defect"], "multi_label"),
        ("grade", ["1.0", "1.5", "2.0", "1.5"], "regression"),
    ],
)
def test_a_doubtful_table_stays_single_label_and_names_the_flag(tmp_path, header, cells, task):
    source = table(tmp_path, header, cells)
    data = convert(source)
    assert data.manifest.task.name == "single_label" and f"--task={task}" in warnings(data)
    assert "--task" not in warnings(convert(source, task="single_label"))
    assert convert(source, task=task).manifest.task.name == task


@pytest.mark.parametrize(("point", "delimiter"), [(".", ","), (",", ";")])
def test_measurements_are_found_with_either_decimal_mark(tmp_path, point, delimiter):
    values = [-1, 0.25, 0, 4.5, 2.125, 3, -0.75]
    data = convert(table(tmp_path, "weight", [str(x).replace(".", point) for x in values], delimiter))
    assert (data.manifest.task.name, data.manifest.classes) == ("regression", ("weight",))
    assert list(map(float, read(data))) == values and not warnings(data)
    assert data.manifest.task.targets.means == pytest.approx([np.mean(values)])
    assert data.manifest.task.targets.deviations == pytest.approx([np.std(values)])


def test_several_targets_may_have_gaps_and_ids_are_no_targets(tmp_path):
    source = table(tmp_path, "patient_id,x,y", ["7,1,2.5", "7,,4", "8,5,-1", "9,,"])
    data = convert(source, task="regression")
    assert data.manifest.classes == ("x", "y") and read(data) == ["1; 2.5", "?; 4", "5; -1"]
    assert data.manifest.splits["train"].class_counts == (2, 3)


@pytest.mark.parametrize("bad", ["n/a", "nan", "inf", "1e99", "3 kg", "1_000"])
def test_a_cell_that_is_no_number_is_named_by_row(tmp_path, bad):
    source = table(tmp_path, "value", [*(f"{n}.5" for n in range(8)), bad])
    with pytest.raises(InputError, match=rf"8.png: in the column value, '{bad}' is no number.*line 10 of"):
        convert(source)
    assert convert(source, on_error="skip").manifest.num_examples == 8


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1,234", "2,000.5"], [1234, 2000.5]),
        (["1.234", "2.000,5", "1 000,5"], [1234, 2000.5, 1000.5]),
        (["1.234", "2.500", "3"], [1.234, 2.5, 3]),
        (["1.234", "0.5", "950", "\N{MINUS SIGN}1e-2"], [1.234, 0.5, 950, -0.01]),
    ],
)
def test_the_column_tells_a_decimal_comma_from_thousands(cells, numbers):
    assert list(map(cell_reading.number_reader(cells), cells)) == numbers


@pytest.mark.parametrize("cells", [["1,234", "950"], ["1,234", "2,500", "3"], ["1.234", "950"]])
def test_a_mark_that_may_be_either_is_refused_with_its_line(tmp_path, cells):
    with pytest.raises(InputError, match=r"could be 1234 or 1\.234.*line 2 of"):
        convert(table(tmp_path, "mass", cells, ";"), task="regression")


def test_folders_and_arrays_are_read_for_the_task_that_is_named(tmp_path):
    ages = put(tmp_path / "ages", ["18/0.png", "9,5/1.png"])
    assert read(convert(ages, task="regression")) == ["18", "9.5"]
    with pytest.raises(InputError, match="'old' is no number"):
        convert(put(ages, {"old/2.png": encoded(picture(9))}), task="regression")
    pets = put(tmp_path / "pets", ["cat/0.png", "cat;dog/1.png"])
    assert read(convert(pets, task="multi_label")) == ["cat", "cat; dog"]

    arrays = tmp_path / "a.npz"
    np.savez(arrays, x=[picture(0), picture(1)], y=[[1, 1], [-1, 0]], classes=["cat", "dog"])
    with pytest.raises(InputError, match="--task"):
        convert(arrays)
    assert read(convert(arrays, task="multi_label")) == ["cat; dog", "cat?"]
    np.savez(arrays, x=[picture(0), picture(1), picture(2)], y=[0.5, -1, math.nan])
    assert read(convert(arrays, task="regression")) == ["0.5", "-1"]


def test_parquet_lists_and_foreign_records_can_hold_tags(tmp_path):
    import pyarrow as pa
    import pyarrow.parquet
    import tensorflow as tf

    images = [encoded(picture(n)) for n in range(3)]
    columns = {"image": images, "labels": [["bare soil", "sea"], ["bare soil"], []], "depth": [1.5, -1, 0]}
    pyarrow.parquet.write_table(pa.table(columns), path := tmp_path / "train.parquet")
    assert read(convert(path, task="multi_label")) == ["bare soil; sea", "bare soil", "(no tag)"]
    assert read(convert(path, task="regression", label_column="depth")) == ["1.5", "-1", "0"]

    for name, labels in (("listed", [[0, 2], [2], [1]]), ("marked", [[1, 0, 1], [0, 0, 1], [0, 1, 0]])):
        with tf.io.TFRecordWriter(str(path := tmp_path / f"{name}.tfrecord")) as writer:
            for image, label in zip(images, labels, strict=True):
                example = tf.train.Example()
                example.features.feature["image"].bytes_list.value.append(image)
                example.features.feature["label"].int64_list.value.extend(label)
                writer.write(example.SerializeToString())
        assert read(convert(path, task="multi_label")) == ["0; 2", "2", "1"]


def test_shards_keep_their_task_when_converted_again_and_refuse_another(tmp_path):
    data = convert(table(tmp_path, "cat,dog", ["1,1", "1,", "0,0"]))
    again = convert(data.folder, max_side=8)
    assert (again.manifest.task, read(again)) == (data.manifest.task, read(data))
    with pytest.raises(InputError, match="holds shards for --task=multi_label, not regression"):
        kerastrain.dataset(data.folder, "train", task="regression")


def test_a_rare_tag_is_on_every_side_even_if_its_images_all_have_rarer_ones(tmp_path):
    cells = [f"common;rare;own{n}" for n in range(2)] + [f"rare;pair{n // 3}" for n in range(6)]
    cells += ["common;few"] * 4 + ["common"] * 28
    source = table(tmp_path, "tags", cells)
    for seed in range(3):
        manifest = convert(source, val_fraction=0.1, test_fraction=0.1, split_seed=seed).manifest
        counts = {
            name: dict(zip(manifest.classes, split.class_counts, strict=True))
            for name, split in manifest.splits.items()
        }
        assert all(counts["train"].values())
        assert all(counts[side][tag] for side in ("validation", "test") for tag in ("rare", "few"))


@pytest.mark.parametrize("name", ["labels.jsonl", "labels.csv"])
def test_json_escapes_in_lists_of_tags_are_undone(tmp_path, name):
    tags = [["café", "thé"], ["café"], ['5" cup', "thé"], ["thé"]]
    lines = [json.dumps({"file": f"{n}.png", "tags": row}) for n, row in enumerate(tags)]
    if name.endswith("csv"):
        cells = (json.dumps(row).replace('"', '""') for row in tags)
        lines = ["file,tags", *(f'{n}.png,"{cell}"' for n, cell in enumerate(cells))]
    source = put(put(tmp_path / "in", [f"{n}.png" for n in range(4)]), {name: "\n".join(lines)})
    assert read(convert(source)) == ["; ".join(row) for row in tags]
