"""Seeded sources, built from the parts that published ones have. None may give a wrong label or split."""

import json
import random
from typing import NamedTuple

import pyarrow.parquet
import pytest

from kerastrain.cli.parser import parse
from kerastrain.config.data import SourceConfig
from kerastrain.errors import InputError
from kerastrain.sources.opening import open_source
from kerastrain.sources.tree import Tree
from tests.sources.planted import TEST, TRAIN, VAL, Planted, advice, workbook

CLASSES = [("cat", "dog"), ("0", "1", "2"), ("n01", "n02", "n03"), ("car", "bullet train", "Bus")]
SPELLINGS = {TRAIN: ["train", "Training", "train_set"], VAL: ["val", "valid"], TEST: ["test", "Testing"]}
IN_CLASSES = ["{label}/", "{label}/images/", "images/{label}/", "part{part}/{label}/", "{label}/visit{n}/"]
IN_STORAGE = ["", "images/", "images_part_{part}/", "patient{n}/", "JPEGImages/"]
FILE_NAMES = ["{n}.jpg", "IMG_{n:04}.png", "scan {n}.JPEG"]
PATH_CELLS = [
    lambda path: path,
    lambda path: path.replace("/", "\\"),
    lambda path: f"/home/ann/set/{path}",
    lambda path: path.rpartition("/")[2],
    lambda path: path.rpartition("/")[2].rpartition(".")[0],
]
EXTRA_COLUMNS = {
    "width": lambda n: 600 + n % 2,
    "patient_id": lambda n: f"P{n // 2}",
    "sex": lambda n: "fm"[n // 3 % 2],
}


class Image(NamedTuple):
    n: int
    path: str
    label: str
    split: str


class Builder:
    def __init__(self, folder, seed):
        self.source, self.random = Planted(folder), random.Random(seed)
        pick = self.pick = self.random.choice
        self.classes, self.top = pick(CLASSES), pick(["", "", "insects-v2/"])
        self.splits = pick([[TRAIN], [TRAIN, TEST], [TRAIN, VAL], [TRAIN, VAL, TEST]])
        self.names = {split: pick(SPELLINGS[split]) for split in SPELLINGS}
        self.file_name, self.path_cell = pick(FILE_NAMES), pick(PATH_CELLS)
        self.suffix = pick(["csv", "csv", "tsv", "txt", "jsonl", "json", "xlsx", "parquet"])
        self.titles = pick(["file", "image_id", "Photo"]), pick(["label", "class", "dx", "kind"])
        self.extras = self.random.sample(sorted(EXTRA_COLUMNS), pick([0, 0, 1, 2]))
        self.tables = self.top + pick(["", "", "meta/", "annotations/"])
        self.count = pick([0, 100])
        images = pick([self.in_split_folders, self.in_one_pool])()
        for clutter in self.random.sample(
            [self.notes, self.masks, self.unlabelled, self.boxes], pick([0, 1, 2])
        ):
            clutter(images)

    def images(self, folder, split):
        images = []
        for index in range(3 * len(self.classes)):
            self.count += 1
            label, part = self.classes[index % len(self.classes)], 1 + index // len(self.classes) % 2
            path = (self.top + folder + self.file_name).format(label=label, part=part, n=self.count)
            images.append(Image(self.count, self.source.image(path, label, split), label, split))
        return images

    def in_split_folders(self):
        """Each split has class folders, a table, or both."""
        images = []
        for split in self.splits:
            folder = self.pick(self.pick([IN_CLASSES, IN_STORAGE]))
            images += (own := self.images(f"{self.names[split]}/{folder}", split))
            if folder in IN_STORAGE or self.random.random() < 0.2:
                inside = f"{self.top}{self.names[split]}/labels"
                self.table(self.pick([inside, self.tables + self.names[split]]), own, labels=True)
        return images

    def in_one_pool(self):
        """Tables and lists give the splits, and the labels unless the folders do."""
        folder = self.pick(self.pick([IN_CLASSES, IN_STORAGE]))
        parts = {split: self.images(folder, split) for split in self.splits}
        images = [image for part in parts.values() for image in part]
        labels = folder in IN_STORAGE or self.random.random() < 0.2
        way = (
            self.pick(["column", "tables", "lists", "held-out lists", "own table"])
            if len(parts) > 1
            else "none"
        )
        if way == "tables":
            for split, part in parts.items():
                self.table(self.tables + self.names[split], part, labels=labels)
        elif labels or way == "column":
            self.table(f"{self.tables}metadata", images, labels=labels, splits=way == "column")
        if way == "own table":
            self.table(f"{self.tables}partition", images, splits=True)
        for split in {"lists": self.splits, "held-out lists": self.splits[1:]}.get(way, ()):
            self.source.lines(
                f"{self.tables}{self.names[split]}.txt", (self.cell(image) for image in parts[split])
            )
        return images

    def cell(self, image):
        return self.path_cell(image.path.removeprefix(self.top))

    def table(self, stem, images, labels=False, splits=False):
        name, records = f"{stem}.{self.suffix}", []
        for image in self.random.sample(images, len(images)):
            record = {self.titles[0]: self.cell(image)}
            record |= {self.titles[1]: image.label} if labels else {}
            record |= {"split": self.names[image.split].removesuffix("_set")} if splits else {}
            extras = self.extras if labels and self.suffix != "txt" else ()
            records.append(record | {title: EXTRA_COLUMNS[title](image.n) for title in extras})
        rows = [list(records[0]), *(list(record.values()) for record in records)]
        if self.suffix in ("csv", "tsv", "txt"):
            self.source.table(name, rows[self.suffix == "txt" :], "," if self.suffix == "csv" else "\t")
        elif self.suffix == "xlsx":
            self.source.file(name, workbook(Sheet1=rows))
        elif self.suffix == "parquet":
            self.source.file(name, "")
            pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), self.source.folder / name)
        else:
            self.source.lines(name, map(json.dumps, records if self.suffix == "jsonl" else [records]))

    def notes(self, images):
        self.source.file(f"{self.top}README.md", f"For example {images[0].path} and {images[1].path}.")
        self.source.table(f"{self.top}history.csv", [("epoch", "loss"), (1, 0.7), (2, 0.4)])
        self.source.table(
            f"{self.top}sample_submission.csv", [("id", "label"), *((self.cell(i), 0) for i in images)]
        )
        if not self.classes[0].isdigit():
            self.source.lines(f"{self.tables}classes.txt", self.classes)

    def masks(self, images):
        pattern = self.pick(["{top}masks/{stem}.png", "{folder}{stem}_mask.png"])
        for image in images:
            stem = PATH_CELLS[-1](image.path)
            self.source.mask(pattern.format(top=self.top, folder=image.path.rpartition(stem)[0], stem=stem))

    def unlabelled(self, images):
        free = ["test/", "test/unknown/", "test/images/"] if TEST not in self.splits else []
        self.source.images(self.top + self.pick([*free, "no_label/"]) + "new{n}.jpg", 3, labels=None)

    def boxes(self, images):
        rows = ((self.cell(image), image.n % 5, 2, 30, 40) for image in images)
        self.source.table(f"{self.tables}boxes.csv", [("file", "xmin", "ymin", "xmax", "ymax"), *rows])


def read(source, flags=()):
    items = list(open_source(Tree.at(source.folder), SourceConfig.pick(parse("convert", list(flags)))).items)
    for item in items:
        if isinstance(item.content, InputError) and "--on_error=skip" not in flags:
            raise InputError(f"{item.name}: {item.content}")
    return {item.name: (item.split or TRAIN, str(item.label)) for item in items if item.label is not None}


def is_refused(folder, seed):
    """Asserts that the source is read right, or else that a line of the advice reads it right."""
    source = Builder(folder, seed).source
    try:
        found = read(source)
    except InputError as refusal:
        assert source.truth in [read(source, flags) for flags in advice(refusal)], f"seed {seed}: {refusal}"
        return True
    assert found == source.truth, f"seed {seed}"
    return False


@pytest.mark.parametrize("seeds", [range(100), pytest.param(range(100, 500), marks=pytest.mark.thorough)])
def test_no_combination_is_misread_and_few_need_a_flag(tmp_path, seeds):
    assert sum(is_refused(tmp_path / str(seed), seed) for seed in seeds) < len(seeds) / 4
