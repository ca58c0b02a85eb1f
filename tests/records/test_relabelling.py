import csv

import numpy as np
import pytest
from PIL import Image

from kerastrain.config.data import ConversionConfig
from kerastrain.errors import InputError
from kerastrain.records.example import Record, serialise_record
from kerastrain.records.framing import frame
from kerastrain.sources.corrections import as_digest
from kerastrain.spreadsheet import inert
from kerastrain.workflows.convert import open_data
from tests.records.making import convert, encoded, photo, picture, put, warnings

NAMES = [f"{name}/{n}.png" for name in ("cat", "dog", "fox") for n in range(10)]


@pytest.fixture
def source(tmp_path):
    return put(tmp_path / "in", NAMES)


@pytest.fixture
def table(tmp_path):
    def write(*rows, header="filename,label,action", encoding="utf-8"):
        (tmp_path / "fixes.csv").write_text("\n".join([header, *rows]), encoding)
        return tmp_path / "fixes.csv"

    return write


def named(data):
    catalog = data.catalog(*data.manifest.splits)
    return {name: data.manifest.classes[y] for name, y in zip(catalog.filenames, catalog.labels, strict=True)}


def test_labels_change_and_images_drop_while_the_source_stays(source, table):
    before = {path: path.read_bytes() for path in source.rglob("*.png")}
    fixes = table(
        "cat/1.png,dog,relabel", f"{source / 'dog/2.png'},fox", "fox/3.png,,drop", "fox/4.png,fox,keep"
    )
    data = convert(source, relabel=fixes)
    expected = {name: name[:3] for name in NAMES if name != "fox/3.png"}
    assert named(data) == expected | {"cat/1.png": "dog", "dog/2.png": "fox"}
    assert np.sum([split.class_counts for split in data.manifest.splits.values()], 0).tolist() == [9, 10, 10]
    report = data.manifest.conversion
    assert (report.changed["relabelled"], report.excluded, report.warnings) == (2, 1, ())
    assert before == {path: path.read_bytes() for path in source.rglob("*.png")}


def test_it_applies_to_shards_and_an_edit_is_noticed(source, table):
    shards = convert(source, val_fraction=0.2)
    for origin in (source, shards.folder):
        for label in ("dog", "fox"):
            data = open_data(str(origin), ConversionConfig(relabel=table(f"cat/1.png,{label}")))
            assert named(data)["cat/1.png"] == label
    assert set(data.catalog("validation").filenames) == set(shards.catalog("validation").filenames)


def test_numbered_labels_are_given_by_name(tmp_path, table):
    np.savez(tmp_path / "a.npz", images=np.stack([picture(n) for n in range(8)]), labels=[3, 7] * 4)
    first = min(named(convert(tmp_path / "a.npz")))
    assert named(convert(tmp_path / "a.npz", relabel=table(f"{first},7")))[first] == "7"


@pytest.mark.parametrize(("delimiter", "encoding"), [(";", "utf-8-sig"), ("\t", "utf-16")])
def test_a_spreadsheet_may_save_it_again(tmp_path, delimiter, encoding):
    odd = '=é,"x";y'
    source = put(tmp_path / "in", [*NAMES, f"{odd}/1.png", f"{odd}/2.png"])
    with (source / "mine.csv").open("w", encoding=encoding, newline="") as file:  # among the images, too
        rows = [
            ["Label", "doubt", "Filename"],
            [inert(odd), 1, "cat/1.png"],
            ["  "],
            ["cat", 1, inert(f"{odd}/1.png")],
        ]
        csv.writer(file, delimiter=delimiter).writerows(rows)
    labels = named(convert(source, relabel=source / "mine.csv"))
    assert (labels["cat/1.png"], labels[f"{odd}/1.png"], len(labels)) == (odd, "cat", 32)


def test_a_digest_tells_apart_images_of_one_name(tmp_path, table):
    records = [Record(encoded(photo(n), "JPEG"), "jpeg", 96, 128, 3, n % 2, "same.jpg") for n in range(6)]
    content = b"".join(frame(serialise_record(record, "ab"[record.label])) for record in records)
    (tmp_path / "x.tfrecord").write_bytes(content)
    rows = (
        f"same.jpg,b,relabel,{as_digest(records[0].digest)}",
        f"same.jpg,,drop,{as_digest(records[2].digest)}",
    )
    fixes = table(*rows, header="filename,label,action,digest")
    data = convert(tmp_path / "x.tfrecord", relabel=fixes, val_fraction=0)
    assert [record.digest for record in data.iter_records("train") if record.label == 0] == [
        records[4].digest
    ]
    assert data.manifest.num_examples == 5
    assert "name several images" in warnings(convert(tmp_path / "x.tfrecord", relabel=table("same.jpg,a")))


def test_a_digest_finds_a_12_bit_image(tmp_path, table):
    for n in range(4):
        (folder := tmp_path / "in" / "ab"[n % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture(n)[..., 0].astype(np.uint16) * 16).save(folder / f"{n}.png")
    records = convert(tmp_path / "in", val_fraction=0).iter_records("train")
    (digest,) = (record.digest for record in records if record.filename == "a/0.png")
    fixes = table(f"a/0.png,b,relabel,{as_digest(digest)}", header="filename,label,action,digest")
    assert named(convert(tmp_path / "in", relabel=fixes))["a/0.png"] == "b"


def test_a_class_that_is_merged_or_dropped_is_gone_and_named(source, table):
    data = convert(source, relabel=table(*(f"cat/{n}.png,fox" for n in range(10))))
    assert data.manifest.classes == ("dog", "fox")
    assert named(data) == {name: name[:3].replace("cat", "fox") for name in NAMES}
    assert "moves every image of 'cat'" in warnings(data)
    data = convert(source, relabel=table(*(f"dog/{n}.png,,drop" for n in range(10))))
    assert "--relabel leaves out every image of 'dog'" in warnings(data)


def test_rows_without_effect_and_new_test_labels_are_reported(source, table):
    assert "1 row(s) of --relabel match no image" in warnings(
        convert(source, relabel=table("cat/99.png,dog"))
    )
    as_audited = table("cat/1.png,cat,dog", header="filename,label,suggested")
    assert "changes nothing" in warnings(convert(source, relabel=as_audited))
    split = put(source.with_name("split"), [f"{side}/{name}" for side in ("train", "test") for name in NAMES])
    assert "changes 1 test label" in warnings(convert(split, relabel=table("test/cat/1.png,dog")))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["cat/1.png,dgo"], r"cat/1.png .*'dgo' is not one of the classes. Did you mean dog\?"),
        (["cat/1.png,"], "'' is not one of the classes"),
        (["cat/1.png"], "'' is not one of the classes"),
        (["cat/1.png,dog,delete"], "line 2 has the action 'delete'"),
        (["cat/1.png,dog,,x"], "line 2 has more cells"),
        (["cat/1.png,dog", "cat/1.png,fox"], "line 3 and an earlier row"),
        (["cat/1.png,dog", "./cat/1.png,,drop"], "two rows .* differ on cat/1.png"),
        (['cat/1.png,"dog', "cat/2.png,dog"], "line 2 is never closed"),
    ],
)
def test_a_faulty_row_is_refused(source, table, rows, message):
    with pytest.raises(InputError, match=message):
        convert(source, relabel=table(*rows))


def test_a_file_without_the_columns_is_refused(source, table):
    with pytest.raises(InputError, match="the columns filename and label"):
        convert(source, relabel=table(header="one,two"))
