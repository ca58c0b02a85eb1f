import csv
import io
import json
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kerastrain.config.data import SourceConfig
from kerastrain.errors import InputError
from kerastrain.sources.opening import open_source
from kerastrain.sources.tree import Tree
from tests.records.making import convert, labels, placed, put, warnings

EXPECTED = {"img/007.png": "NA", "img/a b.png": "crème brûlée", "img/c.png": "NA"}
PLAIN = "path,label\nimg/007.png,NA\nimg/a b.png,crème brûlée\nimg/c.png,NA\n"
BODY = PLAIN.partition("\n")[2]
TABLES = {
    "plain": PLAIN,
    "byte-order mark": PLAIN.encode("utf-8-sig"),
    "utf-16": PLAIN.encode("utf-16"),
    "utf-16 unmarked": PLAIN.encode("utf-16-be"),
    "windows code page": PLAIN.encode("cp1252"),
    "decomposed accents": unicodedata.normalize("NFD", PLAIN),
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "semicolons": PLAIN.replace(",", ";"),
    "excel's sep line": "sep=;\n" + PLAIN.replace(",", ";"),
    "tabs": PLAIN.replace(",", "\t"),
    "spaces": PLAIN.replace(",", " "),
    "spaces, no header": BODY.replace(",", "   "),
    "title rows": "My photos, 2024\nExported by Ann,\n\n" + PLAIN,
    "title, no header": "My photos\n\n" + BODY,
    "no header": BODY,
    "foreign header": "Datei,Klasse\n" + BODY,
    "header repeated": PLAIN.replace("img/c", "path,label\nimg/c"),
    "no-break spaces": PLAIN.replace("e b", "e\xa0b"),
    "comments": "# my photos\n" + PLAIN + "# the end\n",
    "blank rows": PLAIN.replace("\n", "\n\n,\n"),
    "stray spaces": PLAIN.replace(",", " , ").replace("\n", " \n "),
    "empty columns": PLAIN.replace("\n", ",,\n"),
    "backslashes": PLAIN.replace("/", "\\"),
    "another computer's paths": PLAIN.replace("img/", "C:\\Users\\ann\\IMG\\"),
    "bare names": PLAIN.replace("img/", ""),
    "ids": PLAIN.replace("img/", "").replace(".png", "").replace("path", "id"),
    "ids, no header": BODY.replace("img/", "").replace(".png", ""),
    "label first": "NA,img/007.png\ncrème brûlée,img/a b.png\nNA,img/c.png\n",
    "pandas index": ",file,kind\n0,img/007.png,NA\n1,img/a b.png,crème brûlée\n2,img/c.png,NA\n",
    "number and name": "file,label,label_name\n007,0,NA\na b,1,crème brûlée\nc,0,NA\n",
    "one-hot": "image_id,NA,crème brûlée\n007,1,0\na b,0,1\nc,1,0\n",
    "json lines": "\n".join(
        json.dumps({"file_name": name, "label": label}) for name, label in EXPECTED.items()
    ),
}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return put(tmp_path_factory.mktemp("table") / "in", list(EXPECTED))


def read(folder, content, **flags):
    put(folder, {"labels.csv": content})
    return list(open_source(Tree.at(folder / "labels.csv"), SourceConfig(**flags)).items)


@pytest.mark.parametrize("form", TABLES)
def test_forms(photos, form):
    items = read(photos, TABLES[form])
    assert [(item.content, item.label) for item in items] == [
        (photos / n, label) for n, label in EXPECTED.items()
    ]


@pytest.mark.parametrize(
    ("encoding", "label"),
    [("cp1251", "собака породы лайка"), ("cp932", "ねこの写真です"), ("cp1250", "żółć")],
)
def test_code_pages_are_told_by_the_files_that_exist(tmp_path, encoding, label):
    source = put(tmp_path / "in", [f"{label}.png"])
    data = convert(put(source, {"labels.csv": f"{label}.png;{label}\n".encode(encoding)}))
    assert data.manifest.classes == (label,)
    assert "--table_encoding" in warnings(data)


def test_a_code_page_is_guessed_from_the_labels_or_given(photos):
    content = "c.png;собака\n007.png;большая кошка\n".encode("cp1251")
    assert [item.label for item in read(photos, content)] == ["собака", "большая кошка"]
    assert read(photos, "c.png;łoś\n".encode("cp1250"), table_encoding="cp1250")[0].label == "łoś"


def test_kaggle_layout(tmp_path):
    source = put(tmp_path / "in", [f"{split}/{n}.png" for split in ("train", "test") for n in (1, 2, 3)])
    put(source, {"train.csv": "id,label\n1,2\n2,2\n3,1\n", "test.csv": "id\n1\n2\n3\n"})
    put(source, {"sample_submission.csv": "id,label\n1,0\n2,0\n3,0\n"})
    expected = {"train/1.png": "2", "train/2.png": "2", "train/3.png": "1"}
    assert labels(convert(source)) == labels(convert(source / "train.csv")) == expected


@pytest.mark.parametrize(
    "tables",
    [
        {"all.csv": "file,label,split\n1.png,bullet train,Train\n2.png,b,val\n3.png,b,test\n"},
        {"all.txt": "1.png bullet train train\n2.png b valid\n3.png b test\n"},
        {"train.txt": "1.png bullet train\n", "val.txt": "2.png b\n", "test.txt": "3.png b\n"},
    ],
)
def test_splits(tmp_path, tables):
    source = put(put(tmp_path / "in", ["1.png", "2.png", "3.png"]), tables)
    assert placed(convert(source)) == {
        "1.png": ("train", "bullet train"),
        "2.png": ("validation", "b"),
        "3.png": ("test", "b"),
    }


def test_ambiguity_asks_for_a_flag(photos):
    content = "photo,mask,colour,shape\n007.png,c.png,red,round\nc.png,007.png,blue,flat\n"
    with pytest.raises(InputError, match="--path_column"):
        read(photos, content.replace("photo", "left"))
    with pytest.raises(InputError, match=r"3 \(colour\), 4 \(shape\).*--label_column"):
        read(photos, content)
    with pytest.raises(InputError, match="Did you mean colour"):
        read(photos, content, label_column="color")
    for column in ("Shape", "4"):
        items = read(photos, content, path_column="mask", label_column=column)
        assert [(item.name, item.label) for item in items] == [
            ("img/c.png", "round"),
            ("img/007.png", "flat"),
        ]


def test_every_bad_row_is_listed_with_its_line(tmp_path):
    source = put(tmp_path / "in", ["a/1.png", "b/2.png", "b/3.png", "b/4.png", "b/5.png"])
    rows = ["path,label,split", "gone.png,x,train", "b/1.png,x,train", "b/2.png,,train", "b/3.png,x,later"]
    put(source, {"labels.csv": "\n".join([*rows, "b/4.png,x,train,y", "b/5.png,x,train"])})
    skipped = convert(source / "labels.csv", on_error="skip").manifest.conversion.skipped
    causes = ["missing", "missing", "no label", "'later'", "more cells"]
    assert len(skipped) == len(causes)
    for line, (entry, cause) in enumerate(zip(skipped, causes, strict=True), 2):
        assert cause in entry.reason and f"line {line} of labels.csv" in entry.reason


def test_a_missing_first_image_is_not_taken_for_a_header(photos):
    assert [item.name for item in read(photos, "008,cat\n007,dog\n")] == ["img/007.png", "008"]


def test_whole_numbers_lose_their_decimal_point(photos):
    assert [item.label for item in read(photos, "c,1.0\n007,1\n")] == ["1", "1"]
    assert [item.label for item in read(photos, "c,1.0\n007,1.5\n")] == ["1.0", "1.5"]


@pytest.mark.parametrize(("content", "message"), [("", "empty"), ("id,label,split\nc,,train\n", "no labels")])
def test_a_table_without_labels(photos, content, message):
    with pytest.raises(InputError, match=message):
        read(photos, content)


def test_labels_that_differ_in_case_are_reported(tmp_path):
    source = put(put(tmp_path / "in", ["1.png", "2.png"]), {"labels.csv": "1.png,Cat\n2.png,cat\n"})
    assert "'Cat' and 'cat' differ only in case" in warnings(convert(source))


def test_images_elsewhere(tmp_path):
    put(tmp_path / "far/away", ["1.png"])
    table = put(tmp_path / "notes", {"labels.csv": "id,label\n1,cat\n"}) / "labels.csv"
    with pytest.raises(InputError, match="--image_dir"):
        convert(table)
    assert labels(convert(table, image_dir=tmp_path / "far")) == {"1": "cat"}


def test_folders_and_a_table_that_disagree_ask(tmp_path):
    source = put(tmp_path / "in", ["day1/1.png", "day1/2.png", "day2/3.png"])
    put(source, {"metadata.csv": "id,label\n1,ill\n2,well\n3,ill\n"})
    with pytest.raises(InputError, match="--format=table or --format=folders"):
        convert(source)
    assert convert(source, format="table").manifest.classes == ("ill", "well")


names = st.text(st.characters(categories=["L", "N", "P"], include_characters=" "), min_size=1, max_size=8)


@settings(max_examples=60)
@given(
    st.lists(
        names.map(lambda name: unicodedata.normalize("NFC", name).strip()).filter(bool),
        min_size=3,
        max_size=3,
    ),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.booleans(),
)
def test_what_the_csv_module_writes_round_trips(photos, written, delimiter, encoding, header):
    file = io.StringIO()
    rows = list(zip(EXPECTED, written, strict=True))
    csv.writer(file, delimiter=delimiter).writerows([("path", "label")] * header + rows)
    assert [(item.name, item.label) for item in read(photos, file.getvalue().encode(encoding))] == rows


@settings(max_examples=150)
@given(
    st.sampled_from(["plain", "json lines", "spaces", "utf-16", "one-hot"]),
    st.integers(0, 90),
    st.binary(max_size=6),
)
def test_damage_gives_rows_or_our_own_error(photos, form, position, noise):
    content = TABLES[form] if isinstance(TABLES[form], bytes) else TABLES[form].encode()
    try:
        items = read(photos, content[:position] + noise + content[position + 3 :])
    except InputError as error:
        assert "labels.csv" in str(error)
    else:
        assert all(isinstance(item.content, InputError) or item.content.is_file() for item in items)
