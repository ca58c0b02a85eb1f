"""Small sources in the shapes that data sets are published in, and that labelling tools write."""

import gzip
import io
import itertools
import json
import pickle
import re

import numpy as np
import pytest
import scipy.io

from kerastrain.errors import InputError
from kerastrain.main import main
from tests.records.making import dicom, encoded, photo, picture, placed
from tests.sources.planted import KINDS, TEST, TRAIN, VAL, Planted, advice, tar, workbook

LAYOUTS = []
BY_NAME = r"--label_pattern='([^/]*[^\W\d_])[ ._(-]*[0-9]+\)?\.\w+$'"
INNERMOST = "--label_pattern='([^/]+)/[^/]+$'"


def layout(write):
    LAYOUTS.append(write)
    return write


def number(label, first=0):
    return KINDS.index(label) + first


def matlab(**variables):
    file = io.BytesIO()
    scipy.io.savemat(file, variables)
    return file.getvalue()


# Tables beside folders that only store files


@layout
def ham10000(s):
    rows = s.images("HAM_images_part_1/ISIC_{n:04}.jpg") + s.images(
        "HAM_images_part_2/ISIC_{n:04}.jpg", first=6
    )
    body = [(f"L{n // 2}", stem, c, "histo", 20 + n, "fm"[n % 2]) for n, (_, stem, c) in enumerate(rows)]
    s.table("HAM_metadata.csv", [("lesion_id", "image_id", "dx", "dx_type", "age", "sex"), *body])
    s.table("hmnist_2_2.csv", [("pixel0", "pixel1", "label"), (3, 200, 1), (7, 90, 2)])


@layout
def ham10000_with_every_folder_twice(s):
    ham10000(s)
    for name in s.truth:
        s.file(f"more/{name.lower().replace('isic', 'ISIC')}", (s.folder / name).read_bytes())
    s.flags = ["--label_column=dx"]


@layout
def chexpert(s):
    for name, split, first in (("train", TRAIN, 0), ("valid", VAL, 50)):
        rows = s.images(name + "/patient{n:05}/study1/view1.jpg", split=split, labels="01", first=first)
        body = [
            (f"CheXpert/{p}", "fm"[n // 3], 30 + n, f"{c}.0", n // 2 - 1) for n, (p, _, c) in enumerate(rows)
        ]
        s.table(f"{name}.csv", [("Path", "Sex", "Age", "Edema", "Fracture"), *body])
    s.asks = "--label_column=Edema"


@layout
def chest_xray_14(s):
    rows = s.images("images_001/images/{n:08}_000.png") + s.images(
        "images_002/images/{n:08}_000.png", 6, TEST, first=6
    )
    body = [(f"{stem}.png", c, n // 2, "MF"[n % 2]) for n, (_, stem, c) in enumerate(rows)]
    s.table("Data_Entry_2017.csv", [("Image Index", "Finding Labels", "Patient ID", "Gender"), *body])
    s.table(
        "BBox_List_2017.csv",
        [("Image Index", "Finding Label", "x", "y"), *((*row[:2], 1, 2) for row in body[:3])],
    )
    s.lines("train_val_list.txt", (row[0] for row in body[:6]))
    s.lines("test_list.txt", (row[0] for row in body[6:]))


@layout
def oxford_pets(s):
    for name, split, first in (("trainval", TRAIN, 0), ("test", TEST, 6)):
        rows = s.images("images/{c}_{n}.jpg", split=split, first=first)
        s.lines(
            f"annotations/{name}.txt", (f"{stem} {number(c, 1)} {1 + (c == 'fly')} 1" for _, stem, c in rows)
        )
        for path, stem, c in rows:
            s.truth[path] = (split, str(number(c, 1)))
            s.mask(f"annotations/trimaps/{stem}.png")
            s.file(
                f"annotations/xmls/{stem}.xml", f"<annotation><filename>{stem}.jpg</filename></annotation>"
            )
    whole = [(s.folder / f"annotations/{name}.txt").read_text() for name in ("trainval", "test")]
    s.file("annotations/list.txt", "#Image CLASS-ID SPECIES BREED ID\n#ID: 1:37 Class ids\n" + "".join(whole))
    s.asks = "--label_column=2"


@layout
def kaggle_ids_with_a_hidden_test_set(s):
    rows = s.images("train/a{n}f.jpg")
    hidden = s.images("test/b{n}f.jpg", labels=None)
    s.table("labels.csv", [("id", "breed"), *(row[1:] for row in rows)])
    s.table("sample_submission.csv", [("id", "breed"), *((stem, "ant") for _, stem, _ in hidden)])


@layout
def kaggle_with_records_of_the_same_images(s):
    rows = s.images("train_images/{n}.jpg", labels="012", first=100)
    s.images("test_images/{n}.jpg", 1, labels=None)
    s.table("train.csv", [("image_id", "label"), *((f"{stem}.jpg", c) for _, stem, c in rows)])
    s.file("label_num_to_disease_map.json", json.dumps(dict(enumerate(KINDS))))
    np.savez(s.folder / "train_arrays.npz", x=np.zeros((2, 4, 4), "u1"), y=[0, 1])


@layout
def isic_with_a_table_for_each_split(s):
    for name, split, first in (("Training", TRAIN, 0), ("Validation", VAL, 6), ("Test", TEST, 12)):
        rows = s.images(f"ISIC_{name}_Input/ISIC_{{n:04}}.jpg", split=split, first=first)
        body = [(stem, *(float(c == kind) for kind in KINDS)) for _, stem, c in rows]
        s.table(f"ISIC_{name}_GroundTruth/ISIC_{name}_GroundTruth.csv", [("image", *KINDS), *body])
        s.table(
            f"ISIC_{name}_Metadata.csv",
            [("image", "age", "sex"), *((r[0], 40, "mf"[n % 2]) for n, r in enumerate(body))],
        )


@layout
def aircraft_with_two_levels_of_labels(s):
    for name, split, first in (("train", TRAIN, 1000), ("val", VAL, 2000), ("test", TEST, 3000)):
        rows = s.images(
            "data/images/{n}.jpg", split=split, labels=("Boeing 707", "Boeing 727", "A320"), first=first
        )
        s.lines(f"data/images_{name}.txt", (stem for _, stem, _ in rows))
        s.lines(f"data/images_variant_{name}.txt", (f"{stem} {c}" for _, stem, c in rows))
        s.lines(f"data/images_maker_{name}.txt", (f"{stem} {c.split()[0]}" for _, stem, c in rows))
    s.lines("data/images_box.txt", (f"{name[12:16]} 1 2 30 {n}" for n, name in enumerate(s.truth)))
    s.asks = "--tables=" + ",".join(
        f"data/images_{kind}{n}.txt" for kind in ("", "variant_") for n in ("test", "train", "val")
    )


@layout
def aircraft_with_lists_of_training_and_validation_together(s):
    rows = {}
    for first, split in enumerate((TRAIN, VAL, TEST)):
        rows[split] = s.images("images/{n}.jpg", split=split, first=1000 * (first + 1))
    for name, listed in (*rows.items(), ("trainval", rows[TRAIN] + rows[VAL])):
        s.lines(f"images_{name}.txt", (stem for _, stem, _ in listed))
        s.lines(f"images_variant_{name}.txt", (f"{stem} {c}" for _, stem, c in listed))


@layout
def attributes_under_a_count_and_titles_that_leave_out_the_path(s):
    rows = s.images("img/{n:06}.jpg", labels=("-1", "1"))
    body = (f"{stem}.jpg {(-1, 1)[n % 3 == 0]:2} {c:>2}" for n, (_, stem, c) in enumerate(rows))
    s.lines("list_attr.txt", [len(rows), "5_o_Clock_Shadow Smiling ", *body])
    s.truth = {
        path: (TRAIN, "; ".join(["5_o_Clock_Shadow"] * (n % 3 == 0) + ["Smiling"] * (n % 2)) or "(no tag)")
        for n, (path, _, _) in enumerate(rows)
    }


@layout
def a_list_with_the_path_amid_other_cells(s):
    s.lines(
        "train.txt", (f"10{n} {stem}.png {c} rsna" for n, (_, stem, c) in enumerate(s.images("x{n}.png")))
    )
    s.flags = ["--label_column=3"]


@layout
def a_list_of_marks_for_each_class(s):
    for name, split, first in (("train", TRAIN, 0), ("test", TEST, 6)):
        rows = s.images("JPEGImages/2007_{n:06}.jpg", split=split, first=first)
        s.lines(f"ImageSets/Main/{name}.txt", (stem for _, stem, _ in rows))
        for kind in KINDS:
            marks = (f"{stem} {1 if c == kind else -1:2}" for _, stem, c in rows)
            s.lines(f"ImageSets/Main/{kind}_{name}.txt", marks)


@layout
def evaluation_beside_validation(s):
    for name, split in (("training", TRAIN), ("validation", VAL), ("evaluation", TEST)):
        s.images(name + "/{c}/{n}.jpg", split=split)


@layout
def a_holdout_folder(s):
    s.images("Training Set/{c}/{n}.jpg")
    s.images("holdout/{c}/{n}.jpg", split=TEST)


@layout
def a_check_of_quality_called_valid(s):
    rows = s.images("images/{n}.jpg")
    s.table("labels.csv", [("image", "label", "valid"), *((p, c, stem != "0") for p, stem, c in rows)])


@layout
def celeba(s):
    rows = [
        row
        for n, split in enumerate((TRAIN, VAL, TEST))
        for row in s.images("img/img/{n:06}.jpg", 4, split, ("-1", "1"), 4 * n)
    ]
    body = [(f"{stem}.jpg", (-1, 1)[n % 3 == 0], c) for n, (_, stem, c) in enumerate(rows)]
    s.table("list_attr_celeba.csv", [("image_id", "Bald", "Smiling"), *body])
    s.table(
        "list_eval_partition.csv", [("image_id", "partition"), *((r[0], n // 4) for n, r in enumerate(body))]
    )
    s.table(
        "list_landmarks.csv", [("image_id", "nose_x", "nose_y"), *((r[0], n, 9) for n, r in enumerate(body))]
    )
    s.flags = ["--label_column=Smiling"]


@layout
def splits_only_in_the_file_names(s):
    rows = s.images("aligned/train_{n:04}.jpg") + s.images("aligned/test_{n:04}.jpg", split=TEST)
    s.lines("list_patition_label.txt", (f"{stem}.jpg {c}" for _, stem, c in rows))


@layout
def labels_and_splits_in_two_tables(s):
    rows = s.images("a/{n}.jpg", first=10) + s.images("b/{n}.jpg", split=VAL, first=20)
    s.table("labels.csv", [("file", "label"), *((path, c) for path, _, c in rows)])
    s.table("folds.csv", [("file", "subset"), *((path, s.truth[path][0]) for path, _, _ in rows)])
    s.asks = "--format=table"


@layout
def more_than_two_tables(s):
    for name, split in (("train", TRAIN), ("extra", TRAIN), ("val", VAL), ("holdout", TEST)):
        rows = s.images(f"images/{name[0]}{{n}}.jpg", split=split)
        s.table(f"{name}.csv", [("file", "label"), *(row[::2] for row in rows)])


@layout
def a_test_table_whose_only_other_column_is_no_label(s):
    s.table("train.csv", [("file", "label"), *(row[::2] for row in s.images("images/a{n}.jpg"))])
    hidden = s.images("images/b{n}.jpg", labels=None)
    s.table("test.csv", [("file", "site"), *((row[0], "xy"[n % 2]) for n, row in enumerate(hidden))])
    s.asks = "--label_column=label"


@layout
def splits_in_short_words(s):
    rows = s.images("images/a{n}.jpg") + s.images("images/b{n}.jpg", split=TEST)
    body = [(path, c, s.truth[path][0][:2]) for path, _, c in rows]
    s.table("index.csv", [("file", "label", "role"), *body])


@layout
def a_table_of_images_that_were_converted_since(s):
    s.table("labels.csv", [(f"{stem}.dcm", c) for _, stem, c in s.images("images/scan{n}.png")])


@layout
def a_smaller_copy_of_every_image(s):
    rows = s.images("full/p{n}.jpg")
    s.images("small/p{n}.jpg", labels=None)
    s.table("labels.csv", [("id", "diagnosis"), *(row[1:] for row in rows)])
    s.asks = f"--image_dir={s.folder / 'full'}"


@layout
def patients_folders_whose_ages_happen_to_differ(s):
    rows = [row for p in range(4) for row in s.images(f"{100 + p}/{{n}}.png", 2, TRAIN, [p % 2], 2 * p)]
    body = [(path[:3], stem, int(path[:3]) - 50, c) for path, stem, c in rows]
    s.table("train.csv", [("patient_id", "image_id", "age", "cancer"), *body])
    s.asks = "--label_column=cancer"


# Tables whose rows do not spell the images' names


def a_label_for_each_patients_folder(s):
    for patient in range(6):
        s.images(f"train/{patient:05}/slice{{n}}.png", 2, labels=[patient % 2])
    s.table("train_labels.csv", [("BraTS21ID", "MGMT_value"), *((p, p % 2) for p in range(6))])
    return "train_labels.csv seems to label the folders"


def a_label_for_each_study_under_body_parts(s):
    rows = s.images("train/hand/patient{n}/study1/1.png") + s.images("train/arm/patient{n}/study1/1.png")
    s.table("train_labeled_studies.csv", [(f"MURA/{path.removesuffix('1.png')}", c) for path, _, c in rows])
    return "seems to label the folders"


def a_label_for_both_eyes(s):
    for eye in ("left", "right"):
        s.images(f"images/{{n}}_{eye}.jpg")
    s.table("labels.csv", [("id", "label"), *((n, KINDS[n % 3]) for n in range(6))])
    return "0_left.jpg, 0_right.jpg"


@layout
def ids_whose_zeros_a_spreadsheet_dropped(s):
    rows = [(int(stem), c) for _, stem, c in s.images("images/{n:05}.jpg")]
    s.file("labels.xlsx", workbook(Sheet=[("id", "label"), *rows]))


@layout
def tables_about_the_classes_themselves(s):
    classes = [f"n{n}" for n in range(6)]
    s.images("{c}/img_{n:03}.jpg", 24, labels=classes)
    s.table("labels.csv", [("class", "family"), *((c, "ab"[n % 2]) for n, c in enumerate(classes))])
    s.lines("labels.txt", (f"{c} crane" if n < 4 else f"{c} owl" for n, c in enumerate(classes)))
    s.table("taxa.csv", [("id", "family"), *((n, "ab"[n % 2]) for n in range(6))])
    s.asks = "--tables=none"


# Class folders with tables and lists


@pytest.mark.parametrize("pattern", ["splits/{}", "list.{}", "splits/{}/files.txt", "{}_no_duplicates.txt"])
def test_where_lists_of_splits_are_kept(planted, pattern):
    for split in (TRAIN, TEST):
        rows = planted.images(f"images/{{c}}/{split[1]}{{n}}.jpg", split=split)
        planted.lines(pattern.format(split), (f"{c}/{stem}" for _, stem, c in rows))
    planted.check()


def a_column_of_images_for_each_split(s):
    sides = s.images("{c}/a{n}.jpg"), s.images("{c}/b{n}.jpg", 3, TEST)
    s.table(
        "splits_0.csv", [("train", "test"), *itertools.zip_longest(*([r[1] for r in rows] for rows in sides))]
    )
    return "splits_0.csv lists some"


@layout
def a_table_of_labels_named_like_credits(s):
    s.table("license_plates.csv", [("file", "label"), *(row[::2] for row in s.images("images/{n}.jpg"))])


@layout
def tiny_imagenet(s):
    for path, stem, c in s.images("train/{c}/images/{c}_{n}.JPEG", 9):
        with (s.folder / path).parents[1].joinpath(f"{c}_boxes.txt").open("a") as boxes:
            boxes.write(f"{stem}.JPEG\t0\t{len(path)}\t63\t{stem[-1]}\n")
    rows = s.images("val/images/val_{n}.JPEG", split=VAL)
    s.images("test/images/test_{n}.JPEG", labels=None)
    s.table(
        "val/val_annotations.txt",
        [(f"{stem}.JPEG", c, n, 2, 40, 50 + n) for n, (_, stem, c) in enumerate(rows)],
        "\t",
    )
    s.lines("wnids.txt", KINDS)
    s.lines("words.txt", (f"{kind}\tan insect" for kind in KINDS))


def imagenet_from_kaggle(s):
    parts = {
        "train": s.images("ILSVRC/Data/CLS-LOC/train/{c}/{c}_{n}.JPEG"),
        "val": s.images("ILSVRC/Data/CLS-LOC/val/ILSVRC_val_{n:08}.JPEG", split=VAL),
    }
    s.images("ILSVRC/Data/CLS-LOC/test/ILSVRC_test_{n:08}.JPEG", labels=None)
    for name, rows in parts.items():
        body = [(stem, f"{c} 1 2 30 {40 + n} ") for n, (_, stem, c) in enumerate(rows)]
        s.table(f"LOC_{name}_solution.csv", [("ImageId", "PredictionString"), *body])
        s.lines(
            f"ILSVRC/ImageSets/CLS-LOC/{name}.txt", (f"{stem} {n}" for n, (_, stem, _) in enumerate(rows, 1))
        )
    return "LOC_val_solution.csv.*not the names"


@layout
def validation_labelled_by_numbers(s):
    s.images("train/{c}/{n}.jpg")
    rows = s.images("val_256/val_{n}.jpg", split=VAL)
    s.lines("val.txt", (f"{stem}.jpg {KINDS[::-1].index(c)}" for _, stem, c in rows))
    s.lines("classes.txt", KINDS[::-1])


@layout
def food_101(s):
    for name, split, first in (("train", TRAIN, 100), ("test", TEST, 200)):
        rows = s.images("food/images/{c}/{n}.jpg", split=split, first=first)
        s.lines(f"food/meta/{name}.txt", (f"{c}/{stem}" for _, stem, c in rows))
        lists = {kind: [f"{c}/{stem}" for _, stem, c in rows if c == kind] for kind in KINDS}
        s.file(f"food/meta/{name}.json", json.dumps(lists))
    s.lines("food/meta/classes.txt", KINDS)
    s.lines("food/meta/labels.txt", map(str.title, KINDS))


@layout
def cub_200(s):
    names = ("001.Albatross", "002.Auklet", "003.Blackbird")
    rows = s.images("images/{c}/Bird_{n}_7.jpg", labels=names) + s.images(
        "images/{c}/Bird_{n}_7.jpg", 6, TEST, names, 6
    )
    columns = {
        "images": lambda path, c: path.removeprefix("images/"),
        "image_class_labels": lambda path, c: int(c[:3]),
        "train_test_split": lambda path, c: int(s.truth[path][0] == TRAIN),
        "bounding_boxes": lambda path, c: f"6.0 2.0 {len(c)}.0 30.0",
    }
    for name, value in columns.items():
        s.lines(f"{name}.txt", (f"{n} {value(path, c)}" for n, (path, _, c) in enumerate(rows, 1)))
    s.lines("classes.txt", (f"{n} {name}" for n, name in enumerate(names, 1)))
    s.lines("parts/part_locs.txt", (f"{n} {part} 3.0 4.0 1" for n in range(1, 13) for part in range(1, 5)))


@layout
def textures_with_several_official_splits(s):
    rows = s.images("images/{c}/{c}_{n:04}.jpg", 9)
    for fold in (1, 2):
        for side, (name, split) in enumerate((("train", TRAIN), ("val", VAL), ("test", TEST))):
            members = [path for n, (path, _, _) in enumerate(rows) if (n // 3 + fold) % 3 == side]
            s.lines(f"labels/{name}{fold}.txt", (path.removeprefix("images/") for path in members))
            s.truth |= {path: (split, s.truth[path][1]) for path in members if fold == 1}
    s.asks = "--tables=labels/test1.txt,labels/train1.txt,labels/val1.txt"


@layout
def indoor_scenes_with_images_in_no_list(s):
    for name, split, first in (("Train", TRAIN, 0), ("Test", TEST, 6)):
        rows = s.images("Images/{c}/room{n}.jpg", split=split, first=first)
        s.lines(f"{name}Images.txt", (path.removeprefix("Images/") for path, _, _ in rows))
    s.images("Images/ant/spare{n}.jpg", 2, labels=None)


@layout
def only_the_test_images_are_listed(s):
    s.images("{c}/{n}.jpg")
    s.lines("testing_list.txt", (path for path, _, _ in s.images("{c}/{n}.jpg", 3, TEST, first=6)))


@layout
def stanford_dogs(s):
    for name, split, first in (("train", TRAIN, 0), ("test", TEST, 6)):
        rows = s.images("Images/{c}/n02_{n}.jpg", split=split, first=first)
        files = np.array([[path.removeprefix("Images/")] for path, _, _ in rows], object)
        s.file(f"lists/{name}_list.mat", matlab(file_list=files, labels=[[number(c, 1)] for _, _, c in rows]))
        for _, stem, c in rows:
            s.file(f"Annotation/{c}/{stem}", f"<annotation><filename>{stem}</filename></annotation>")


@layout
def traffic_signs_from_kaggle(s):
    parts = {
        "Train": s.images("Train/{c}/{n:05}.png", labels="012"),
        "Test": s.images("Test/{n:05}.png", 6, TEST, "012"),
    }
    for name, rows in parts.items():
        s.table(
            f"{name}.csv",
            [("Width", "Roi.X1", "ClassId", "Path"), *((30, 5, c, path) for path, _, c in rows)],
        )
    drawings = s.images("Meta/{n}.png", 3, labels=None)
    s.table("Meta.csv", [("Path", "ClassId", "ShapeId"), *((path, stem, 1) for path, stem, _ in drawings)])


@layout
def traffic_signs_with_a_table_in_each_folder(s):
    rows = s.images("Final_Training/Images/{c}/00000_{n:05}.ppm", labels=("00000", "00001"))
    for kind in ("00000", "00001"):
        body = [(f"{stem}.ppm", 30, int(c)) for _, stem, c in rows if c == kind]
        s.table(f"Final_Training/Images/{kind}/GT-{kind}.csv", [("Filename", "Width", "ClassId"), *body], ";")
    rows = s.images("Final_Test/Images/{n:05}.ppm", 4, TEST, ("00000", "00001"))
    s.table(
        "GT-final_test.csv",
        [("Filename", "Width", "ClassId"), *((f"{stem}.ppm", 30, int(c)) for _, stem, c in rows)],
        ";",
    )


@layout
def imagenette_with_noisy_labels(s):
    rows = s.images("train/{c}/{n}.JPEG") + s.images("val/{c}/{n}.JPEG", split=VAL, first=6)
    body = [(path, c, KINDS[n % 2], path.startswith("val")) for n, (path, _, c) in enumerate(rows)]
    s.table("noisy_imagenette.csv", [("path", "noisy_labels_0", "noisy_labels_50", "is_valid"), *body])


@layout
def drivers_with_their_subjects(s):
    rows = s.images("imgs/train/{c}/img_{n}.jpg")
    s.images("imgs/test/img_{n}.jpg", labels=None, first=6)
    body = [(f"p{n // 3}", c, f"{stem}.jpg") for n, (_, stem, c) in enumerate(rows)]
    s.table("driver_imgs_list.csv", [("subject", "classname", "img"), *body])


@layout
def a_table_that_corrects_the_folders(s):
    rows = s.images("{c}/{n}.jpg")
    s.truth[rows[0][0]] = (TRAIN, "bee")
    s.table("labels.csv", [("file", "label"), *((path, label) for path, (_, label) in s.truth.items())])
    s.asks = "--format=table"


# Folders alone


@layout
def hidden_test_images_in_a_dummy_class(s):
    s.images("train/{c}/{n}.jpg")
    s.images("test/unknown/{n}.jpg", labels=None)


@layout
def hidden_test_images_in_a_folder_of_any_name(s):
    s.images("train/{c}/{n}.jpg")
    s.images("test/everything/{n}.jpg", labels=None)
    s.asks = "--label_pattern='^(?!test/everything/)[^/]+/([^/]+)/'"


@layout
def scenes_with_a_folder_to_predict(s):
    s.images("seg_train/seg_train/{c}/{n}.jpg")
    s.images("seg_test/seg_test/{c}/{n}.jpg", split=TEST)
    s.images("seg_pred/seg_pred/{n}.jpg", labels=None)


@pytest.mark.parametrize("name", ["no_label", "Unlabeled", "_unknown", "to be labelled", "not_annotated"])
def test_untagged_images_of_an_export_are_left_out_or_asked_about(planted, name):
    planted.images("{c}/{n}.jpg")
    planted.images(name + "/{n}.jpg", 2, labels=None)
    assert planted.truth in ([planted.read()] if name == "no_label" else planted.answers().values())


@layout
def a_placeholder_that_a_flag_makes_a_class(s):
    s.images("{c}/{n}.jpg", labels=("cat", "no_label"))
    s.flags = ["--format=folders"]


@layout
def unknown_as_a_class_of_every_split(s):
    for folder, split in (("train", TRAIN), ("val", VAL)):
        s.images(folder + "/{c}/{n}.jpg", split=split, labels=("yes", "no", "unknown"))


@layout
def masks_in_each_class(s):
    for _, stem, c in s.images("{c}/images/{c}-{n}.png"):
        s.mask(f"{c}/masks/{stem}.png")
    s.file(
        "ant.metadata.xlsx",
        workbook(Sheet=[("FILE NAME", "FORMAT", "URL"), ("ant-0", "PNG", "a"), ("ant-3", "PNG", "b")]),
    )


@layout
def masks_beside_each_photo(s):
    for _, stem, c in s.images("{c}/{c} ({n}).png"):
        s.mask(f"{c}/{stem}_mask.png")


@pytest.mark.parametrize("mask", ["{c}/p{n}.png", "{c}/p{n}_lesion.png", "{c}/outlines/p{n}.png"])
def test_masks_that_no_name_declares_are_asked_about(planted, mask):
    for n, (_, _, c) in enumerate(planted.images("{c}/p{n}.jpg")):
        planted.mask(mask.format(c=c, n=n))
    assert planted.truth in planted.answers().values() and "masks" in planted.refusal


@pytest.mark.parametrize(
    "mask", ["{c}/masks/p{n}.png", "{c}/images/p{n}_mask.png", "{c}/images/mask_p{n}.png"]
)
def test_soft_masks_are_told_by_their_place(planted, mask):
    for n, (_, _, c) in enumerate(planted.images("{c}/images/p{n}.jpg")):
        planted.image(mask.format(c=c, n=n))
    planted.check()


@layout
def a_class_of_drawings_numbered_like_the_photos(s):
    for _, stem, _ in s.images("{c}/{n}.png", labels=["real"]):
        s.mask(f"drawn/{stem}.png")
        s.truth[f"drawn/{stem}.png"] = (TRAIN, "drawn")


@layout
def a_class_called_mask_numbered_like_the_other(s):
    for kind in ("mask", "face"):
        s.images("{c}/{n}.png", labels=[kind])


@layout
def classes_called_mask(s):
    s.images("{c}/{n}.png", labels=("with_mask", "without_mask"))


@layout
def defects_that_only_the_test_split_has(s):
    s.images("bottle/train/{c}/{n:03}.png", labels=["good"])
    for _, stem, c in s.images("bottle/test/{c}/{n:03}.png", split=TEST, labels=("good", "crack", "stain")):
        if c != "good":
            s.mask(f"bottle/ground_truth/{c}/{stem}_mask.png")


@layout
def class_folders_in_storage_folders(s):
    s.images("part1/{c}/{n}.jpg")
    s.images("part2/{c}/{n}.jpg", first=6)


@layout
def classes_under_each_domain(s):
    for domain in ("amazon", "webcam"):
        s.images(domain + "/images/{c}/frame_{n}.jpg")
    s.asks = INNERMOST


@layout
def classes_under_their_first_letters(s):
    s.images("SUN/a/{c}/{n}.jpg", labels=("abbey", "alley"))
    s.images("SUN/b/{c}/{n}.jpg", labels=("barn", "beach"))
    s.asks = INNERMOST


@layout
def classes_in_the_file_names(s):
    s.images("train/{c}.{n}.jpg")
    s.images("test1/{n}.jpg", labels=None, first=8)
    s.asks = BY_NAME


@layout
def the_whole_set_again_inside_itself(s):
    for name, _, _ in s.images("xray/train/{c}/{n}.jpg") + s.images("xray/test/{c}/{n}.jpg", split=TEST):
        s.file(f"xray/{name}", (s.folder / name).read_bytes())


def validation_folders_spelt_otherwise(s):
    s.images("train/{c}/{n}.jpg")
    for path, _, c in s.images("val/{c}/{n}.jpg", split=VAL, labels=("Ants", "Bees")):
        s.truth[path] = (VAL, c.lower()[:-1])
    return "Ants, Bees are no training classes"


@layout
def boxes_beside_the_photos_of_each_class(s):
    for path, _, c in s.images("{c}/{n}.jpg"):
        s.lines(path.replace(".jpg", ".txt"), [f"{number(c)} 0.5 0.5 0.2 0.2"])


@layout
def class_folders_of_files_named_for_their_splits(s):
    s.images("{c}/train_{n}.jpg")
    s.images("{c}/test_{n}.jpg", split=TEST)


# What tools export


def a_table_with_a_word_for_no_label(s):
    rows = [row[::2] for row in s.images("images/{n}.jpg")]
    s.table("labels.csv", [*rows, (s.image("images/new.jpg"), "Unlabeled")])
    return "'Unlabeled' may be a class"


@layout
def label_studio(s):
    def task(path, c):
        choice = {"type": "choices", "from_name": "kind", "value": {"choices": [c]}}
        return {"id": len(path), "data": {"image": f"/data/{path}"}, "annotations": [{"result": [choice]}]}

    s.file(
        "project-1.json", json.dumps([task(path, c) for path, _, c in s.images("upload/1/0a1b2c3{n}-p.jpg")])
    )


@layout
def label_studio_given_with_its_images_elsewhere(s):
    label_studio(s)
    s.file("export/project.json", (s.folder / "project-1.json").read_bytes())
    s.input, s.flags = s.folder / "export/project.json", [f"--image_dir={s.folder / 'upload'}"]
    s.truth = {f"/data/{path}": place for path, place in s.truth.items()}


@layout
def label_studio_with_a_task_that_nobody_did(s):
    label_studio(s)
    tasks = json.loads((s.folder / "project-1.json").read_text())
    tasks.append({"id": 99, "data": {"image": f"/data/{s.image('upload/1/later.jpg')}"}, "annotations": []})
    s.file("project-1.json", json.dumps(tasks))


@pytest.mark.parametrize(
    ("answers", "asks"),
    [
        (lambda c: {"kind": {"x": 3, "rectanglelabels": [c]}}, None),
        (
            lambda c: {"kind": {"choices": [c]}, "wings": {"choices": [str(c != "ant")]}},
            "--label_column=kind",
        ),
    ],
)
def test_other_questions_in_label_studio(planted, answers, asks):
    tasks = [
        {
            "data": {"image": f"/data/{path}"},
            "annotations": [{"result": [{"from_name": name, "value": v} for name, v in answers(c).items()]}],
        }
        for path, _, c in planted.images("upload/3/{n}.jpg")
    ]
    planted.file("export.json", json.dumps(tasks))
    planted.asks = asks
    planted.check()


def a_sheet_for_each_class(s):
    rows = s.images("images/p{n}.jpg")
    s.file("book.xlsx", workbook(**{kind: [row[:1] for row in rows if row[2] == kind] for kind in KINDS}))
    return "book.xlsx#ant lists some"


@layout
def label_studio_in_short(s):
    tasks = [
        {
            "image": f"/data/upload/2/1f2e3d4c-{stem}.jpg",
            "id": n,
            "choice": c,
            "annotator": 1,
            "lead_time": n / 3,
        }
        for n, (_, stem, c) in enumerate(s.images("photos/p{n}.jpg"))
    ]
    s.file("export.json", json.dumps(tasks))


@layout
def roboflow(s):
    for folder, split in (("train", TRAIN), ("valid", VAL), ("test", TEST)):
        rows = s.images(folder + "/p{n}_jpg.rf.3fa.jpg", split=split)
        body = [(f"{stem}.jpg", *(f" {int(c == kind)}" for kind in KINDS)) for _, stem, c in rows]
        s.table(f"{folder}/_classes.csv", [("filename", *KINDS), *body])
    s.file("README.roboflow.txt", "Exported today")


@layout
def hugging_face_image_folder(s):
    for folder, split in (("train", TRAIN), ("test", TEST)):
        rows = s.images(f"data/{folder}/{{n}}.png", split=split)
        s.lines(
            f"data/{folder}/metadata.jsonl",
            (json.dumps({"file_name": f"{stem}.png", "label": c}) for _, stem, c in rows),
        )


@layout
def coco(s):
    for name, split in (("train", TRAIN), ("val", VAL)):
        rows = s.images(f"{name}2019/{name[0]}{{n}}.jpg", split=split)
        content = {
            "images": [{"id": n, "file_name": path, "width": 6} for n, (path, _, _) in enumerate(rows)],
            "annotations": [{"image_id": n, "category_id": number(c)} for n, (_, _, c) in enumerate(rows)],
            "categories": [{"id": n, "name": kind} for n, kind in enumerate(KINDS)],
        }
        s.file(f"annotations/{name}2019.json", json.dumps(content))


@layout
def cvat(s):
    tags = (
        f'<image id="0" name="{stem}.jpg"><tag label="{c}"/></image>'
        for _, stem, c in s.images("images/f{n}.jpg")
    )
    s.file("annotations.xml", f'<?xml version="1.0"?><annotations>{"".join(tags)}</annotations>')


@layout
def a_spreadsheet_with_a_title_and_numeric_ids(s):
    rows = [(int(stem), c) for _, stem, c in s.images("images/{n}.jpg", first=101)]
    s.file("labels.xlsx", workbook(Notes=[["Ask Ann"]], Labels=[["Insects"], [], ["id", "label"], *rows]))


@layout
def a_sheet_for_each_split(s):
    parts = {"Train": s.images("img/a{n}.jpg"), "Test": s.images("img/b{n}.jpg", split=TEST)}
    s.file(
        "book.xlsx",
        workbook(**{name: [("file", "class"), *(r[::2] for r in rows)] for name, rows in parts.items()}),
    )


def a_label_file_for_each_image(s):
    for _, stem, c in s.images("images/p{n}.jpg"):
        s.file(f"labels/{stem}.txt", c)
    return "A file for each image, such as labels/p0.txt"


def a_list_for_each_class(s):
    rows = s.images("images/p{n}.jpg")
    for kind in KINDS:
        s.lines(f"{kind}.txt", (f"{stem}.jpg" for _, stem, c in rows if c == kind))
    return "ant.txt lists some"


# Other containers and kinds of image


@layout
def webdataset(s):
    for name, split in (("train-000", TRAIN), ("train-001", TRAIN), ("val-000", VAL)):
        members = {}
        for n in range(3):
            members |= {
                f"s{n}.cls": b"%d" % n,
                f"s{n}.png": s.picture(),
                f"s{n}.txt": b"a photo of an insect",
            }
            s.truth[f"{name}.tar#s{n}.png"] = (split, KINDS[n])
        s.file(f"{name}.tar", tar(members))
    s.lines("classnames.txt", KINDS)


@layout
def a_tar_of_class_tars(s):
    s.input = s.folder / "ILSVRC_img_train.tar"
    s.file(
        s.input.name, tar({f"{c}.tar": tar({f"{c}_{n}.JPEG": s.picture() for n in (1, 2)}) for c in KINDS})
    )
    s.truth = {f"{c}/{c}_{n}.JPEG": (TRAIN, c) for c in KINDS for n in (1, 2)}


@layout
def an_archive_for_each_split_beside_a_table(s):
    s.file("train.tar", tar({f"train/{n}.jpg": s.picture() for n in range(6)}))
    s.file("test.tar", tar({f"test/{n}.jpg": s.picture() for n in range(6, 9)}))
    s.table("train_labels.csv", [("id", "label"), *((n, KINDS[n % 3]) for n in range(6))])
    s.truth = {f"train/train/{n}.jpg": (TRAIN, KINDS[n % 3]) for n in range(6)}


@layout
def dicom_in_class_folders(s):
    for n in range(4):
        s.image(f"{KINDS[n % 2]}/{n}.dcm", KINDS[n % 2], content=dicom(picture(n)[..., 0].astype("u2") * 16))


@layout
def a_png_with_a_large_colour_profile(s):
    s.images("{c}/{n}.png")
    s.image("ant/scan.png", "ant", content=encoded(picture(99), icc_profile=bytes(2 << 20)))


@layout
def a_jpeg_with_a_trailer_for_its_end_marker(s):
    s.images("{c}/{n}.jpg")
    s.image("ant/phone.jpg", "ant", content=encoded(photo(0), "JPEG")[:-2] + b"\0\0vendor" + bytes(40))


@pytest.fixture
def planted(tmp_path):
    return Planted(tmp_path / "in")


@pytest.mark.parametrize("write", LAYOUTS)
def test_layouts(planted, write):
    write(planted)
    if write in (
        a_tar_of_class_tars,
        an_archive_for_each_split_beside_a_table,
        dicom_in_class_folders,
        a_png_with_a_large_colour_profile,
        a_jpeg_with_a_trailer_for_its_end_marker,
    ):
        assert placed(planted.converted()) == planted.truth
    else:
        planted.check()


def labels_by_position(s):
    s.images("jpg/image_{n:05}.jpg")
    s.file("imagelabels.mat", matlab(labels=[1, 2, 3] * 2))
    return "imagelabels.mat"


def validation_labels_by_position(s):
    s.images("train/{c}/{n}.jpg")
    s.images("val/v{n}.jpg")
    s.lines("validation_ground_truth.txt", [1, 2, 3] * 2)
    return "validation_ground_truth.txt"


def labels_in_a_kind_of_file_that_we_do_not_read(s):
    s.lines("truth.yaml", (f"- {path}: {c}" for path, _, c in s.images("day{n}/{n}.jpg")))
    return "truth.yaml"


def ids_in_a_pickle(s):
    s.file("meta.pkl", pickle.dumps({stem: c for _, stem, c in s.images("{c}/p{n}.jpg")}))
    return "meta.pkl"


def a_packed_list(s):
    s.file("test.txt.gz", gzip.compress("\n".join(row[0] for row in s.images("{c}/{n}.jpg")[:3]).encode()))
    return "test.txt.gz.*unpacked"


def splits_as_numbers(s):
    rows = s.images("{c}/{n}.jpg")
    s.table("metadata.csv", [("file", "y", "split"), *((path, c, int(stem) // 2) for path, stem, c in rows)])
    return "the column split holds 0, 1, 2"


def segmentation_only(s):
    for _, stem, _ in s.images("images/{n}.png"):
        s.mask(f"masks/{stem}.png")
    return "masks"


def boxes_only(s):
    for folder in ("train", "val"):
        for _, stem, _ in s.images(f"images/{folder}/{folder}{{n}}.jpg"):
            s.lines(f"labels/{folder}/{stem}.txt", ["0 0.5 0.5 0.2 0.2"])
    return "boxes"


def splits_that_share_no_class(s):
    s.images("train/{c}/{n}.jpg")
    s.lines("val.txt", (f"{stem}.jpg {number(c)}" for _, stem, c in s.images("val/v{n}.jpg")))
    return "val.txt.*not the names of the class folders"


def numbered_folders_for_named_classes(s):
    s.images("train/{c}/{n}.jpg")
    s.images("test/{c}/{n}.jpg", labels="012")
    return "are no training classes"


def volumes(s):
    s.file("ill/1.nii.gz", b"\x1f\x8b")
    return "NIfTI"


@pytest.mark.parametrize(
    "write",
    [
        labels_by_position,
        validation_labels_by_position,
        labels_in_a_kind_of_file_that_we_do_not_read,
        ids_in_a_pickle,
        a_packed_list,
        splits_as_numbers,
        segmentation_only,
        boxes_only,
        splits_that_share_no_class,
        numbered_folders_for_named_classes,
        volumes,
        a_label_file_for_each_image,
        a_list_for_each_class,
        a_sheet_for_each_class,
        a_table_with_a_word_for_no_label,
        validation_folders_spelt_otherwise,
        imagenet_from_kaggle,
        a_column_of_images_for_each_split,
        a_label_for_both_eyes,
        a_label_for_each_study_under_body_parts,
        a_label_for_each_patients_folder,
    ],
)
def test_a_source_that_we_cannot_read_is_refused_for_its_true_cause(planted, write):
    cause = write(planted)
    planted.answers()
    assert re.search(cause, planted.refusal), planted.refusal


def test_no_advice_makes_one_class_of_images_that_a_file_labels(planted):
    labels_by_position(planted)
    with pytest.raises(InputError) as refusal:
        planted.converted()
    assert advice(refusal.value) == []


def test_a_list_of_marks_for_each_tag(planted):
    planted.images("JPEGImages/2007_{n}.jpg", 3)
    for tag, marks in (("cat", (1, 1, -1)), ("dog", (1, 0, -1))):
        planted.lines(f"Main/{tag}_train.txt", (f"2007_{n} {mark:2}" for n, mark in enumerate(marks)))
    data = planted.converted()
    catalog = data.catalog("train")
    found = [
        data.manifest.task.targets.describe(catalog.labels[row]) for row in np.argsort(catalog.filenames)
    ]
    assert found == ["cat; dog", "cat; dog?", "(no tag)"]


def test_whole_numbers_beside_another_column_are_offered_as_measurements(planted):
    rows = planted.images("images/{n}.png", 30)
    body = ((path, 7 * (int(stem) % 28) + 1, int(stem) % 2 == 0) for path, stem, _ in rows)
    planted.table("bones.csv", [("id", "boneage", "male"), *body])
    with pytest.raises(InputError) as refusal:
        planted.converted()
    assert (flags := ["--label_column=boneage", "--task=regression"]) in advice(refusal.value)
    assert planted.converted(*flags).manifest.task.name == "regression"


def test_the_reading_is_printed_and_kept(planted, tmp_path, capsys):
    tiny_imagenet(planted)
    assert main(["convert", f"--input={planted.input}", f"--output={tmp_path / 'out'}"]) == 0
    reading = json.loads((tmp_path / "out/manifest.json").read_text())["conversion"]["reading"]
    assert reading[0] == "Labels: the class folders (such as train/ant), val/val_annotations.txt (column 2)."
    assert all(name in " ".join(reading[2:]) for name in ("wnids.txt", "words.txt", "ant_boxes.txt"))
    printed = " ".join(capsys.readouterr().out.split())
    assert all(line in printed for line in reading)


@pytest.mark.parametrize(
    ("write", "column", "size"), [(ham10000, "lesion_id", 2), (drivers_with_their_subjects, "subject", 3)]
)
def test_a_column_of_groups_is_kept_whole_with_no_flag(planted, write, column, size):
    write(planted)
    data, sides = planted.converted("--val_fraction=0.5"), {}
    for split in data.manifest.splits:
        for record in data.iter_records(split):
            sides.setdefault(record.group, []).append(split)
    assert {tuple(found) for found in sides.values()} == {(TRAIN,) * size, (VAL,) * size}
    assert any(line.startswith("Groups") and column in line for line in data.manifest.conversion.reading)
    planted.read("--group_column=none")
    assert {item.group for item in planted.items} == {None}
