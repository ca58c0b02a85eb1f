import gzip
import json

import pyarrow.parquet
import pytest

from kerastrain.errors import InputError
from tests.records.making import convert, encoded, picture, pixels, placed, put
from tests.sources.planted import KINDS, TEST, TRAIN, VAL, Planted, tar


def write_parquet(source, name, split, labels, truth, declared=(), column="label", **more):
    """Writes a file as Hugging Face's `datasets` does. `declared` are the names of a ClassLabel."""
    names = [f"{name.replace('/', '-')}-{n}.png" for n in range(len(labels))]
    images = [{"bytes": source.picture(), "path": path} for path in names]
    table = pyarrow.table({"image": images, column: labels, **more})
    features = {"image": {"_type": "Image"}, column: {"names": declared, "_type": "ClassLabel"}}
    if declared:
        table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    source.file(name, "")
    pyarrow.parquet.write_table(table, source.folder / name, row_group_size=2)
    source.truth |= {path: (split, label) for path, label in zip(names, truth, strict=False)}


@pytest.fixture
def source(tmp_path):
    return Planted(tmp_path / "in")


def test_a_hub_data_set_keeps_its_class_order_and_hides_its_test_labels(source):
    classes = KINDS[::-1]
    write_parquet(source, "data/train-00000-of-00002.parquet", TRAIN, [0, 1, 2], classes, classes)
    write_parquet(source, "data/train-00001-of-00002.parquet", TRAIN, [2], classes[2:], classes)
    write_parquet(source, "data/validation-00000-of-00001.parquet", VAL, [1], classes[1:], classes)
    write_parquet(source, "data/test-00000-of-00001.parquet", TEST, [-1, -1], [], classes)
    source.file("README.md", "A card")
    source.image("preview.png")
    source.check()
    data = source.converted()
    assert (data.manifest.classes, data.manifest.conversion.unlabelled) == (classes, 2)


def test_a_split_of_another_name_is_held_out_or_pointed_out(source):
    for name, split in (("train", TRAIN), ("extra", TRAIN), ("holdout", TEST)):
        write_parquet(source, f"{name}-0.parquet", split, KINDS, KINDS)
    assert "extra-0.parquet, which went into training" in source.converted().manifest.conversion.warnings[0]
    source.check()


def test_lists_of_tags_keep_the_hubs_names(source):
    write_parquet(source, "train.parquet", TRAIN, [[0], [1, 2], [0, 2]], [])
    table = pyarrow.parquet.read_table(source.folder / "train.parquet")
    features = {"label": {"feature": {"names": KINDS, "_type": "ClassLabel"}, "_type": "Sequence"}}
    table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    pyarrow.parquet.write_table(table, source.folder / "train.parquet")
    manifest = source.converted().manifest
    assert (manifest.classes, manifest.splits[TRAIN].class_counts) == (KINDS, (2, 1, 2))


def test_two_label_columns_ask(source):
    write_parquet(
        source, "train.parquet", TRAIN, KINDS, KINDS, column="fine_label", coarse_label=["a", "a", "b"]
    )
    source.asks = "--label_column=fine_label"
    source.check()


def test_two_subsets_ask(source):
    write_parquet(source, "cropped/train-0.parquet", TRAIN, KINDS, [])
    write_parquet(source, "full/train-0.parquet", TRAIN, KINDS, KINDS)
    source.asks = "--tables=full/*"
    source.check()


def test_a_column_of_groups_in_parquet(source):
    write_parquet(source, "train.parquet", TRAIN, KINDS, KINDS, patient_id=[7, 7, 8])
    records = source.converted().iter_records(TRAIN)
    assert sorted(record.group for record in records) == ["7", "7", "8"]


def test_a_cut_or_missing_parquet_file_is_named(source):
    write_parquet(source, "train-00000-of-00002.parquet", TRAIN, KINDS, KINDS)
    with pytest.raises(InputError, match="train-00001-of-00002"):
        source.converted()
    source.file(
        "train-00001-of-00002.parquet", (source.folder / "train-00000-of-00002.parquet").read_bytes()[:-9]
    )
    with pytest.raises(InputError, match=r"train-00001-of-00002.parquet is damaged or cut short"):
        source.converted()


@pytest.mark.parametrize(
    ("ending", "label", "flags"),
    [
        ("cls", b"bee\n", {}),
        ("json", b'{"label": "bee", "width": 10}', {}),
        ("json", b'{"label": "ant", "insect": "bee"}', {"label_key": "insect"}),
        ("json", b'{"insect": "bee"}', {"label_key": "insect"}),
    ],
)
def test_where_a_webdataset_keeps_its_labels(tmp_path, ending, label, flags):
    members = {
        "a/1.png": encoded(picture(0)),
        f"a/1.{ending}": label,
        "a/1.mask.png": encoded(picture(1) // 128),
    }
    data = convert(put(tmp_path / "in", {"val-0.tar.gz": gzip.compress(tar(members))}), **flags)
    ((name, place),) = placed(data).items()
    assert place == (VAL, "bee")
    assert (pixels(data)[name] == picture(0)).all()


def test_numbered_shards_are_never_classes_and_their_keys_are_offered(source):
    for shard in ("00000.tar", "00001.tar"):
        members = {}
        for n in range(6):
            members |= {f"{n}.png": source.picture(), f"{n}.json": json.dumps({"bug": KINDS[n % 3]}).encode()}
            source.truth[f"{shard}#{n}.png"] = (TRAIN, KINDS[n % 3])
        source.file(shard, tar(members))
    source.asks = "--label_key=bug"
    source.check()


def test_a_cut_webdataset_shard_is_named(tmp_path):
    members = {
        f"{n}.{end}": content
        for n in range(9)
        for end, content in (("png", encoded(picture(n))), ("cls", b"1"))
    }
    with pytest.raises(InputError, match=r"train-1.tar.*cut short"):
        convert(put(tmp_path / "in", {"train-0.tar": tar(members), "train-1.tar": tar(members)[:700]}))


def test_a_tar_of_class_folders_with_captions_is_no_webdataset(tmp_path):
    members = {
        f"{c}/1.{end}": content
        for c in KINDS
        for end, content in (("png", encoded(picture(0))), ("txt", b"nice"))
    }
    assert convert(put(tmp_path / "in", {"all.tar": tar(members)}) / "all.tar").manifest.classes == KINDS
