"""Sources in which a name misleads, or that can be read in two ways. None may be misread in silence."""

import json
import unicodedata
import zipfile

import numpy as np
import openpyxl
import pyarrow.parquet
import pytest
from PIL import Image, ImageFilter

from kerastrain.config.data import ConversionConfig, SourceConfig
from kerastrain.errors import InputError
from kerastrain.sources.opening import open_source
from kerastrain.sources.tree import Tree
from kerastrain.spreadsheet import inert
from kerastrain.workflows.convert import open_data
from tests.records.making import encoded, labels, picture
from tests.sources.planted import KINDS, TEST, TRAIN, VAL, Planted, workbook

TAGS = ("boat", "cat", "train")


@pytest.fixture
def s(tmp_path):
    return Planted(tmp_path / "in")


def tags_of(n, names=TAGS):
    return [name for place, name in enumerate(names) if (n % 7 + 1) >> place & 1]


def tagged(s, pattern, count, split=TRAIN, names=TAGS, first=0):
    """Returns each image's `(name, stem, tags)`."""
    rows = s.images(pattern, count, labels=None, first=first)
    rows = [(name, stem, tags_of(n, names)) for n, (name, stem, _) in enumerate(rows)]
    s.truth |= {name: (split, "; ".join(tags)) for name, _, tags in rows}
    return rows


# Folders


@pytest.mark.parametrize(
    "classes",
    [
        ("valid", "expired", "forged"),
        ("freight_train", "passenger_train"),
        ("dev", "prod", "staging"),
        ("invoice", "letter", "shipping_label"),
        ("face", "mask"),
        ("drawings", "photos"),
    ],
)
def test_a_name_alone_makes_no_class_a_split_or_a_mask(s, classes):
    for name in classes:
        s.images("{c}/{n:04}.png", labels=[name])
    s.check()


@pytest.mark.parametrize(
    ("classes", "below"), [(("valid", "expired"), ("front/", "back/")), (("toy_train", "test_tube"), ("",))]
)
def test_classes_that_may_be_splits_are_asked_about(s, classes, below):
    for inner in below:
        s.images("{c}/" + inner + "{n}.png", labels=classes)
    s.asks = "--format=classes"
    s.check()


def test_good_parts_need_no_class_folder(s):
    s.images("{n}.png", labels=["good"])
    config = SourceConfig(task="anomaly")
    assert {item.label for item in open_source(Tree.at(s.folder), config).items} == {"good"}


def test_soft_masks_beside_their_photos_are_asked_about(s):
    for name, _, _ in s.images("{c}/Imgs/p{n}.jpg"):
        soft = Image.fromarray(picture(1)[..., 0] // 128 * 255).filter(ImageFilter.GaussianBlur(1))
        s.file(name.replace(".jpg", ".png"), encoded(soft))
    assert s.truth in s.answers().values() and "masks" in s.refusal


def test_one_folder_of_masks_for_all_classes_is_no_class(s):
    for _, stem, _ in s.images("{c}/p{n}.jpg"):
        s.mask(f"masks/{stem}.png")
    s.check()


@pytest.mark.parametrize(
    ("outer", "inner", "pattern"),
    [
        (("Greek", "Latin"), ("character01", "character02"), "{outer}_{inner}"),
        (("color", "grey", "segmented"), ("Apple_scab", "Apple_healthy"), "{inner}"),
        (("8863", "8864", "8865"), ("0", "1"), "{inner}"),
    ],
)
def test_two_levels_of_class_folders_are_asked_about(s, outer, inner, pattern):
    for first in outer:
        for second in inner:
            for n in range(2):
                s.image(f"{first}/{second}/{first}{second}{n}.jpg", pattern.format(outer=first, inner=second))
    assert s.truth in s.answers().values()


def test_a_second_name_for_a_split_folder_adds_no_image(s):
    s.images("train/{c}/{n}.jpg")
    s.images("valid/{c}/{n}.jpg", split=VAL)
    (s.folder / "val").symlink_to("valid")
    s.check()


def test_a_link_to_a_folder_that_is_gone_is_named(s):
    s.images("train/{c}/{n}.jpg")
    (s.folder / "valid").symlink_to("../moved")
    assert not s.answers() and "valid is a link to ../moved" in s.refusal


def test_boxes_are_never_offered_as_one_class(s):
    for split in ("train", "valid"):
        for name, _, _ in s.images(f"{split}/images/{split}{{n}}.jpg"):
            s.lines(name.replace("images", "labels").replace(".jpg", ".txt"), ["0 0.5 0.5 0.2 0.4"])
    assert not s.answers() and "boxes" in s.refusal


@pytest.mark.parametrize(
    ("encoding", "classes"),
    [
        ("gbk", ("合格产品", "表面划痕", "边缘破损")),
        ("cp866", ("годные детали", "царапина")),
        ("cp850", ("Größe", "rayé")),
        ("utf-8", ("é", "猫")),
    ],
)
def test_names_in_a_zip_are_read_in_the_code_page_of_their_system(s, encoding, classes):
    class Member(zipfile.ZipInfo):
        def _encodeFilenameFlags(self):
            return self.filename.encode(encoding), self.flag_bits

    s.input = s.folder.with_suffix(".zip")
    with zipfile.ZipFile(s.input, "w") as archive:
        for n in range(6):
            archive.writestr(Member(f"photos/{classes[n % len(classes)]}/{n}.png"), s.picture())
    assert set(s.converted().manifest.classes) == set(classes)


# Tables


def test_a_title_that_was_cut_at_its_comma_is_no_label(s):
    rows = tagged(s, "images/{n:05}.png", 14)
    body = (
        f"{stem}.png,{'|'.join(tags)},{n // 2},0.1{n % 3},0.1{n % 3}"
        for n, (_, stem, tags) in enumerate(rows)
    )
    s.lines("entries.csv", ["Image Index,Finding Labels,Patient ID,Spacing[x,y]", *body])
    s.check()


def test_a_list_for_each_tag_may_have_a_tag_called_train(s):
    parts = {
        name: tagged(s, "JPEGImages/{n:06}.jpg", 7, split, first=7 * n)
        for n, (name, split) in enumerate((("train", TRAIN), ("val", VAL), ("test", TEST)))
    }
    for part, rows in (parts | {"trainval": parts["train"] + parts["val"]}).items():
        s.lines(f"Main/{part}.txt", (stem for _, stem, _ in rows))
        for tag in TAGS:
            s.lines(
                f"Main/{tag}_{part}.txt", (f"{stem} {1 if tag in tags else -1:2}" for _, stem, tags in rows)
            )
    s.check()


def test_a_table_without_the_named_column_holds_unlabelled_images(s):
    train, test = s.images("train/a{n}.jpg", labels=(7, 31, 55)), s.images("test/b{n}.jpg", labels=None)
    s.table(
        "train.csv",
        [("Id", "Eyes", "Blur", "score"), *((x, n % 2, n // 3, c) for n, (_, x, c) in enumerate(train))],
    )
    s.table("test.csv", [("Id", "Eyes", "Blur"), *((x, n % 2, n // 3) for n, (_, x, _) in enumerate(test))])
    s.flags = ["--task=regression", "--label_column=score"]
    s.check()
    assert s.task.classes == ("score",)


def test_the_question_is_about_the_table_that_has_the_labels(s):
    train, test = s.images("train/a{n}.jpg", 12, labels="01"), s.images("test/b{n}.jpg", labels=None)
    body = ((x, "fm"[n // 6], KINDS[n % 3], c) for n, (_, x, c) in enumerate(train))
    s.table("train.csv", [("image_name", "sex", "diagnosis", "target"), *body])
    s.table("test.csv", [("image_name", "sex"), *((x, "fm"[n % 2]) for n, (_, x, _) in enumerate(test))])
    s.asks = "--label_column=target"
    s.check()


@pytest.mark.parametrize(("usual", "stray"), ["|;", ";|", " ;", ";,"])
def test_one_cell_with_another_separator_is_named(s, usual, stray):
    rows = tagged(s, "images/{n}.jpg", 14)
    s.table(
        "labels.csv",
        [("file", "tags"), *((x, (stray if n == 2 else usual).join(t)) for n, (x, _, t) in enumerate(rows))],
    )
    with pytest.raises(InputError, match=r"line 4 of labels\.csv"):
        s.read()


def coco(rows):
    return json.dumps(
        {
            "images": [{"id": n, "file_name": f"{stem}.jpg"} for n, (_, stem, _) in enumerate(rows)],
            "categories": [{"id": 3 * n, "name": tag} for n, tag in enumerate(TAGS)],
            "annotations": [
                {"image_id": n, "category_id": 3 * TAGS.index(t)}
                for n, row in enumerate(rows)
                for t in row[2]
            ],
        }
    )


def test_a_category_with_the_name_of_a_photo_is_no_path(s):
    for split, stem, tags in ((TRAIN, "boat", ["cat"]), (VAL, "cat", ["boat", "cat"])):
        name = s.image(f"images/{split}/{stem}.jpg", "; ".join(tags), split)
        s.file(f"annotations/{split}.json", coco([(name, stem, tags)]))
    s.check()


def test_a_table_given_by_itself_is_offered_the_folder_of_its_images(s):
    s.file("annotations/instances_train.json", coco(tagged(s, "train/{n:012}.jpg", 7)))
    s.truth = {name.removeprefix("train/"): place for name, place in s.truth.items()}
    s.input, s.asks = s.folder / "annotations/instances_train.json", f"--image_dir={s.folder / 'train'}"
    s.check()


def test_a_file_for_each_stain_is_named_as_the_cause(s):
    for stain in ("red", "green"):
        s.images(f"train/cell-{{n}}_{stain}.png")
    s.table("train.csv", [("Id", "Target"), *((f"cell-{n}", n % 2) for n in range(6))])
    s.input, s.flags = s.folder / "train.csv", [f"--image_dir={s.folder / 'train'}"]
    assert not s.answers() and "cell-0_green.png, cell-0_red.png" in s.refusal


def test_tags_beside_identities_are_asked_about_in_plain_words(s):
    rows = tagged(s, "Img/{n:06}.jpg", 14)
    marks = (f"{x}.jpg " + " ".join(" 1" if tag in tags else "-1" for tag in TAGS) for _, x, tags in rows)
    s.lines("Anno/attributes.txt", [14, " ".join(TAGS), *marks])
    s.lines("Anno/identity.txt", (f"{x}.jpg {n % 5 + 1}" for n, (_, x, _) in enumerate(rows)))
    s.asks = "--tables=Anno/attributes.txt"
    s.check()
    assert "((" not in s.refusal


@pytest.mark.parametrize("name", ["relabeled.csv", "audit.csv", "credits.csv", "predictions.csv"])
def test_no_table_is_passed_over_for_its_name(s, name):
    s.table(
        name,
        [("file", "label"), *((x, KINDS[n // 3]) for n, (x, _, _) in enumerate(s.images("{c}/{n}.jpg")))],
    )
    assert s.truth in s.answers().values() and name in s.refusal


def test_a_submission_is_not_taken_for_test_labels(s):
    s.table("train.csv", [("id", "label"), *(row[1:] for row in s.images("train/a{n}.jpg"))])
    s.table(
        "submission.csv",
        [("id", "label"), *((x, "ant") for _, x, _ in s.images("test/b{n}.jpg", labels=None))],
    )
    s.asks = "--tables=train.csv"
    s.check()


def test_an_image_with_two_classes_is_asked_about(s):
    rows = [row[::2] for row in s.images("images/{n}.jpg", 24)]
    s.table("labels.csv", [("file", "label"), *rows, ("images/0.jpg", "bee")])
    del s.truth["images/0.jpg"]
    s.asks = "--task=single_label --on_error=skip"
    s.check()
    assert "images/0.jpg more than one class, on lines 2, 26" in s.refusal


@pytest.mark.parametrize(
    ("title", "values"),
    [
        ("age", range(18, 30)),
        ("age", (18, 25, 61)),
        ("target", range(0, 70, 7)),
        ("label", range(0, 400, 20)),
    ],
)
def test_whole_numbers_that_could_be_amounts_are_asked_about(s, title, values):
    s.table("a.csv", [("file", title), *(row[::2] for row in s.images("images/{n}.jpg", 40, labels=values))])
    assert s.answers() == {"--task=regression": s.truth, "--task=single_label": s.truth}


def test_many_images_in_no_list_are_asked_about(s):
    s.table("labels.csv", [("file", "label"), *(row[::2] for row in s.images("images/a{n}.jpg", 12))])
    s.images("images/b{n}.jpg", 12, labels=None)
    s.asks = "--tables=labels.csv"
    s.check()


@pytest.mark.parametrize(("counts", "asks"), [((9, 3, 3), None), ((6, 6, 6), "--split_column=split")])
def test_a_split_column_of_numbers_is_read_unless_they_may_be_folds(s, counts, asks):
    rows = [
        (name, c, number)
        for number, split in enumerate((TRAIN, VAL, TEST))
        for name, _, c in s.images("images/{n}.jpg", counts[number], split, first=20 * number)
    ]
    s.table("labels.csv", [("file", "label", "split"), *rows])
    s.asks = asks
    s.check()


@pytest.mark.parametrize("title", ["part", "author", "format", "whale_id", "size"])
def test_no_column_that_could_hold_classes_is_dropped_for_its_title(s, title):
    rows = s.images("images/{n}.jpg", 12)
    s.table("labels.csv", [("file", title, "side"), *((x, c, "lr"[int(n) % 2]) for x, n, c in rows)])
    s.asks = f"--label_column={title}"
    s.check()


@pytest.mark.parametrize(
    ("subject", "title", "labels"),
    [("category", "defective", "01"), ("species", "disease", KINDS), ("product_category", "grade", KINDS)],
)
def test_what_is_pictured_does_not_outrank_what_is_said_of_it(s, subject, title, labels):
    rows = s.images("images/{n}.jpg", 12, labels=labels)
    body = ((x, ("plum", "pear")[int(n) // 6], c) for x, n, c in rows)
    s.table("labels.csv", [("file", subject, title), *body])
    s.asks = f"--label_column={title}"
    s.check()


def test_a_category_beside_its_own_code_is_the_label(s):
    rows = s.images("images/{n}.jpg", 12)
    s.table("labels.csv", [("file", "category", "code"), *((x, c, KINDS.index(c)) for x, _, c in rows)])
    s.check()


def test_a_column_whose_cells_all_differ_is_no_label_whatever_its_title(s):
    rows = s.images("images/{n}.jpg", 12)
    s.table("labels.csv", [("file", "Quelle", "Art"), *((x, f"scan-{n}.archive", c) for x, n, c in rows)])
    s.check()


@pytest.mark.parametrize(("title", "values"), [("phase", ("solid", "test")), ("status", ("valid", "test"))])
def test_a_column_with_some_words_for_splits_is_asked_about(s, title, values):
    rows = s.images("images/{n}.jpg")
    s.table("labels.csv", [("file", "label", title), *((x, c, values[int(n) % 2]) for x, n, c in rows)])
    s.asks = "--split_column=none"
    s.check()


def test_a_list_called_partition_gives_splits_and_one_called_train_split_labels(s):
    rows = [s.images("img/{n}.jpg", 3, split, "012", 3 * n) for n, split in enumerate((TRAIN, VAL, TEST))]
    s.table("labels.csv", [("file", "label"), *(row[::2] for part in rows for row in part)])
    s.lines("list_eval_partition.txt", (f"{x} {n}" for n, part in enumerate(rows) for x, _, _ in part))
    s.check()
    s.lines("train_split.txt", (f"{x} {int(c) % 2}" for x, _, c in rows[0]))
    assert list(s.read("--tables=train_split.txt").values()) == [(TRAIN, "0"), (TRAIN, "1"), (TRAIN, "0")]


def test_a_test_split_with_no_tag_in_any_column_is_unlabelled(s):
    rows = tagged(s, "images/a{n}.jpg", 7)
    body = [(x, *(int(tag in tags) for tag in TAGS), "train") for x, _, tags in rows]
    s.table("labels.csv", [("file", *TAGS, "split"), *body, (s.image("images/b.jpg"), 0, 0, 0, "test")])
    s.check()


def test_no_label_in_a_cell_means_what_the_folder_does(s):
    rows = [row[::2] for row in s.images("images/{n}.jpg")]
    s.table("labels.csv", [("file", "label"), *rows, (s.image("images/new.jpg"), "no_label")])
    s.check()


@pytest.mark.parametrize("header", [("file", "patient"), ("file", "site", "label")])
def test_a_table_whose_labels_are_missing_takes_no_other_column(s, header):
    s.table("labels.csv", [header, *((x, f"P{int(n) // 2}") for x, n, _ in s.images("images/{n}.jpg"))])
    s.answers()
    assert "no labels in labels.csv" in s.refusal


def test_tags_in_a_column_each_are_offered_together(s):
    rows = tagged(s, "images/{n}.jpg", 6)
    s.table("labels.csv", [("file", "label1", "label2"), *((x, *tags) for x, _, tags in rows)])
    s.asks = "--label_column=label1,label2"
    s.check()


def test_a_table_of_patients_is_joined_by_their_ids(s):
    rows = s.images("scans/s{n}.jpg", 12)
    s.table("scans.csv", [("file", "patient_id"), *((x, f"P{n % 6}") for n, (x, _, _) in enumerate(rows))])
    s.table("patients.csv", [("patient_id", "diagnosis"), *((f"P{n}", KINDS[n % 3]) for n in range(6))])
    s.check()
    assert {item.name: item.group for item in s.items} == {row[0]: f"P{n % 6}" for n, row in enumerate(rows)}


@pytest.mark.parametrize(
    ("title", "values", "used"),
    [
        ("patient", [f"P{n // 2}" for n in range(12)], True),
        ("Part No.", [n // 3 for n in range(12)], True),
        ("group", [f"g{n // 2}" for n in range(12)], True),
        ("part", ["door", "hood"] * 6, False),
        ("subject", ["x", "why", "zed"] * 4, False),  # one for each class
        ("batch", [n // 3 for n in range(12)], False),
    ],
)
def test_only_a_column_that_plainly_names_groups_is_used(s, title, values, used):
    rows = s.images("images/{n}.jpg", 12)
    s.table(
        "labels.csv",
        [("file", "kind", title), *((x, c, v) for (x, _, c), v in zip(rows, values, strict=True))],
    )
    s.flags = ["--label_column=kind"]
    s.check()
    assert [item.group for item in s.items] == [str(value) if used else None for value in values]
    assert any("looks like a group" in warning for warning in s.source.warnings) != used


# Spreadsheets, Parquet, arrays and Label Studio


@pytest.mark.parametrize("title", ["label", "tags"])
def test_a_spreadsheets_error_is_no_label(s, title):
    rows = [[x, c] for x, _, c in s.images("images/{n}.jpg")]
    rows[2][1] = "#N/A"
    s.file("labels.xlsx", workbook(Sheet=[["file", title], *rows]))
    with pytest.raises(InputError, match=r"#N/A.*line 4 of"):
        s.read("--task=multi_label" if title == "tags" else "--task=auto")


@pytest.mark.parametrize("error", ["#N/D", "#¡REF!", "#¿NOMBRE?", "#DIV/0!", "#ЗНАЧ!", "#Н/Д"])
def test_a_spreadsheets_error_is_known_in_any_language(s, error):
    s.table("a.csv", [*(row[::2] for row in s.images("{n}.jpg")), (s.image("x.jpg"), error)])
    with pytest.raises(InputError, match="spreadsheet's error"):
        s.read()


def test_true_and_false_are_known_in_a_spreadsheets_language(s):
    rows = tagged(s, "{n}.jpg", 7)
    s.table(
        "a.csv",
        [("file", *TAGS), *((x, *("VRAI" if t in tags else "FAUX" for t in TAGS)) for x, _, tags in rows)],
    )
    s.check()


def test_a_table_that_we_wrote_loses_its_guards_against_formulas(s):
    rows = s.images("-{n}.jpg", labels=("+ve", "-ve"))
    s.table("a.csv", [("filename", "label"), *(map(inert, row[::2]) for row in rows)])
    s.check()


def test_a_merged_cell_labels_all_its_rows(s):
    book = openpyxl.Workbook()
    book.active.append(["file", "label"])
    for n, kind in enumerate(KINDS):
        for name, _, _ in s.images("images/{n}.jpg", 3, labels=[kind], first=3 * n):
            book.active.append([name, kind])
        book.active.merge_cells(f"B{3 * n + 2}:B{3 * n + 4}")
    book.save(s.folder / "labels.xlsx")
    s.check()


def test_minus_one_in_parquet_is_a_class_unless_classes_are_declared(s):
    s.file("train.parquet", "")
    table = pyarrow.table({"image": [s.picture() for _ in range(6)], "label": [-1, 0, 1] * 2})
    pyarrow.parquet.write_table(table, s.folder / "train.parquet")
    assert [label for _, label in s.read().values()] == ["-1", "0", "1"] * 2


def test_parquet_of_paths_keeps_its_declared_classes(s):
    rows = s.images("images/{n}.png") + s.images("images/{n}.png", 2, labels=None, first=6)
    paths = pyarrow.array(
        [{"bytes": None, "path": x} for x, _, _ in rows],
        pyarrow.struct({"bytes": pyarrow.binary(), "path": pyarrow.string()}),
    )
    table = pyarrow.table({"image": paths, "label": [KINDS[::-1].index(c) if c else -1 for _, _, c in rows]})
    features = {"label": {"names": KINDS[::-1], "_type": "ClassLabel"}}
    table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    pyarrow.parquet.write_table(table, s.folder / "train.parquet")
    s.check()
    assert s.task.classes == KINDS[::-1]


def test_volumes_are_named_as_such(s):
    s.input = s.folder.with_suffix(".npz")
    np.savez(s.input, images=np.zeros((4, 8, 8, 8), "u1"), labels=[0, 1, 0, 1])
    with pytest.raises(InputError, match="volumes") as refusal:
        s.read()
    assert "--image_shape" not in str(refusal.value)


@pytest.mark.parametrize("suffix", ["json", "csv"])
def test_label_studio_writes_several_choices_as_an_object(s, suffix):
    rows = [
        {
            "image": f"/data/upload/1/0a1b2c3d-{x}.png",
            "id": n,
            "annotator": 1,
            "choice": {"choices": t} if t[1:] else t[0],
        }
        for n, (_, x, t) in enumerate(tagged(s, "images/p{n}.png", 7, names=("bare soil", "cat", "dog")))
    ]
    if suffix == "json":
        s.file("export.json", json.dumps(rows))
    else:
        cells = ([json.dumps(x) if isinstance(x, dict) else x for x in row.values()] for row in rows)
        s.table("export.csv", [list(rows[0]), *cells])
    s.check()


def tasks(s, answers):
    """Writes Label Studio's tasks. `answers` has, for each image, each annotator's result."""
    notes = ([{"result": [{"from_name": "c", "value": x}] if x else []} for x in given] for given in answers)
    listed = [{"data": {"image": s.image(f"p{n}.png")}, "annotations": note} for n, note in enumerate(notes)]
    s.file("export.json", json.dumps(listed))


def test_a_taxonomy_keeps_its_whole_path(s):
    paths = [["Scratch", "Minor"], ["Dent", "Minor"], ["Dent", "Severe"]]
    tasks(s, [[{"taxonomy": [path]}] for path in paths])
    assert [label for _, label in s.read().values()] == ["Scratch/Minor", "Dent/Minor", "Dent/Severe"]


def test_votes_count_for_each_tag_and_empty_answers_too(s):
    votes = [["ab", "a", "ac"], ["a", "", ""], ["ab", "b"], ["c"], []]
    tasks(s, [[{"choices": list(x)} if x else None for x in given] for given in votes])
    assert [label for _, label in s.read().values()] == ["a", "(no tag)", "a?; b", "c"]


def test_a_class_needs_most_of_the_votes(s):
    tasks(s, [[{"choices": [x]} for x in given] for given in ("aab", "ab", "b")])
    assert s.read() == {"p0.png": (TRAIN, "a"), "p2.png": (TRAIN, "b")}


# One reader


def test_a_known_tag_is_matched_before_its_cell_is_cut(s):
    known = ("[blurred]", "a;b", "bare soil")
    rows = s.images("{n}.jpg", labels=known)
    s.table(
        "labels.csv",
        [
            ("file", "tags"),
            *(row[::2] for row in rows),
            (s.image("x.jpg", "a;b; bare soil"), "bare soil a;b"),
        ],
    )
    assert s.read("--task=multi_label", known=known) == s.truth
    data = open_data(str(s.folder), ConversionConfig.of({"task": "multi_label"}), known=known)
    assert set(data.manifest.classes) == set(known)


@pytest.mark.parametrize(
    "content",
    [
        "sep=;\nfilename;label\nant/p0.jpg;bee\n",
        "My fixes\n\nfile,class\np0.jpg,bee\n",
        "p0 bee\n",
        "C:\\photos\\ant\\p0.jpg\tbee\n",
        '[{"image": "p0.jpg", "label": "bee"}]',
        workbook(Sheet=[("id", "kind"), ("p0", "bee")]),
        "file,ant,bee,fly\np0.jpg,0,1,0\n",
    ],
)
def test_relabel_and_exclude_take_every_table(s, tmp_path, content):
    s.images("{c}/p{n}.jpg")
    (path := tmp_path / "fixes.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    assert s.read(f"--relabel={path}") == s.truth | {"ant/p0.jpg": (TRAIN, "bee")}
    assert s.truth.keys() - s.read(f"--exclude={path}").keys() == {"ant/p0.jpg"}


@pytest.mark.parametrize("task", ["single_label", "multi_label"])
@pytest.mark.parametrize("name", ["[blurred]", "a;b", "bare soil", "3.0", "why?"])
def test_relabel_takes_any_name_that_the_source_has(s, tmp_path, task, name):
    rows = s.images("far/p{n}.jpg", labels=("cat", name))
    s.table("notes/labels.csv", [("file", "label"), *((x, json.dumps([c])) for _, x, c in rows)])
    s.table("fixes.csv", [("filename", "label"), ("p0.jpg", name)])
    s.input = s.folder / "notes/labels.csv"
    found = s.read(f"--task={task}", f"--image_dir={s.folder / 'far'}", f"--relabel={s.folder / 'fixes.csv'}")
    assert [label for _, label in found.values()] == [name, name, "cat", name, "cat", name]


def test_a_bare_name_finds_a_file_from_a_mac_unless_it_fits_several(s, tmp_path):
    s.images(unicodedata.normalize("NFD", "{c}/fenêtre{n}.jpg"))
    (path := tmp_path / "drop.txt").write_text("fenêtre0.jpg\n", "utf-8")
    assert len(labels(s.converted(f"--exclude={path}"))) == 5
    s.image("bee/fenêtre0.jpg")
    with pytest.raises(InputError, match="could be ant/"):
        s.read(f"--exclude={path}")


# Limits


@pytest.mark.parametrize("depth", [70, 600, 100_000])
@pytest.mark.parametrize("pair", [('{"a":', "}"), ("[", "]")])
def test_json_past_the_limit_of_depth_is_refused(s, depth, pair):
    s.file("a.json", f'[{{"file": "{s.image("0.jpg")}", "x": {pair[0] * depth}1{pair[1] * depth}}}]')
    s.input = s.folder / "a.json"
    with pytest.raises(InputError, match="limit of 64 levels"):
        s.read()


def test_folders_past_the_limit_of_depth_are_refused(s):
    s.images("d/" * 63 + "{c}/{n}.jpg")
    s.check()
    s.image("d/" * 65 + "0.jpg")
    with pytest.raises(InputError, match="limit of 64"):
        s.read()
    s.input = s.folder.with_suffix(".zip")
    with zipfile.ZipFile(s.input, "w") as archive:
        archive.writestr("d/" * 1200 + "0.png", s.picture())
    with pytest.raises(InputError, match="limit of 64"):
        s.converted()


def test_a_stray_far_cell_is_refused_before_the_sheet_is_loaded(s):
    book = openpyxl.Workbook()
    for row in s.images("images/{n}.jpg"):
        book.active.append(row[::2])
    book.active["XFD1048576"] = "oops"
    book.save(s.folder / "book.xlsx")
    with pytest.raises(InputError, match="column XFD and row 1,048,576"):
        s.read()


def test_a_long_cell_is_read_and_an_open_quote_is_named(s):
    rows = [[x, c, "."] for x, _, c in s.images("images/{n}.jpg")]
    rows[1][2] = "word " * 40_000
    s.table("labels.csv", [("file", "label", "notes"), *rows])
    s.check()
    s.lines(
        "labels.csv", ["file,label,notes", *(",".join(row).replace("bee,", 'bee,"', 1) for row in rows[:3])]
    )
    with pytest.raises(InputError, match="line 3 is never closed"):
        s.read()


def test_only_the_first_missing_files_are_printed(s):
    s.table(
        "labels.csv",
        [("file", "label"), (s.image("0.jpg"), "a"), *((f"{n}.jpg", "b") for n in range(1, 500))],
    )
    with pytest.raises(InputError, match="499 of 500") as refusal:
        s.converted()
    assert str(refusal.value).count("\n") < 30
