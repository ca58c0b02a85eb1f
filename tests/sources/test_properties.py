"""Whatever classes, tags and columns are called, they are read as they are, or the source is refused."""

import random

import pytest

from kerastrain.config.data import SourceConfig
from kerastrain.errors import InputError
from kerastrain.sources.opening import every_image, readings
from kerastrain.sources.tree import Tree
from tests.sources.planted import TEST, TRAIN, Planted

SPECIAL = [
    "train",
    "val",
    "valid",
    "test",
    "Testing",
    "dev",
    "eval",
    "holdout",
    "freight_train",
    "seg_test",
    "images",
    "data",
    "photos",
    "part_2",
    "masks",
    "mask",
    "label",
    "labels",
    "shipping_label",
    "annotations",
    "unknown",
    "unlabelled",
    "class",
    "category",
    "target",
    "split",
    "set",
    "partition",
    "fold",
    "patient",
    "part",
    "group",
    "id",
    "file",
    "path",
    "name",
    "image",
    "width",
    "y",
    "x",
    "confidence",
    "present",
    "annotator",
    "url",
    "source",
    "is_valid",
    "none",
]
PLAIN = ["cat", "dog", "bare soil", "Äpfel", "7", "07", "a-b", "[blurred]", "猫", "NA", "#1"]
SEEDS = range(120)


def drawn(seed, *, without=()):
    draw = random.Random(seed)
    names = [name for name in SPECIAL + PLAIN * 3 if name not in without]
    while len(set(found := draw.sample(names, draw.randint(2, 4)))) < len(found):
        pass
    return draw, found


def is_read(source, *flags):
    """Whether the source converts. If not, each line of the advice must give what it shows."""
    source.flags = list(flags)
    try:
        source.found = source.read()
    except InputError:
        source.answers()
        return False
    return True


def test_class_folders(tmp_path):
    read = 0
    for seed in SEEDS:
        (draw, names), s = drawn(seed), Planted(tmp_path / str(seed))
        for folder, split in draw.choice([[("", TRAIN)], [("train/", TRAIN), ("test/", TEST)]]):
            for name in names:
                s.images(folder + "{c}/{n}.png", 2, split, [name])
        if is_read(s):
            read += 1
            assert s.found == s.truth, names
    assert read > 0.8 * len(SEEDS)


@pytest.mark.parametrize("form", ["classes", "cells", "columns", "one-hot", "numbers"])
def test_tables(tmp_path, form):
    s, read = Planted(tmp_path / "in"), 0
    files = [name for name, _, _ in s.images("images/p{n}.png", 15, labels=None)]
    for seed in SEEDS:
        draw, names = drawn(seed, without=["file"])
        sets = [[name for k, name in enumerate(names) if (n + 1) >> k & 1] for n in range(15)]
        if form in ("classes", "one-hot"):
            sets = [[names[n % len(names)]] for n in range(15)]
        header, rows = names, [[int(name in tags) for name in names] for tags in sets]
        if form in ("classes", "cells"):
            header, rows = [draw.choice([x for x in SPECIAL if x != "file"])], [[";".join(x)] for x in sets]
        if form == "numbers":
            rows = [[round(draw.uniform(1, 9), 2) + 0.001 for _ in names] for _ in files]
        s.table(
            "labels.csv", [["file", *header], *([file, *row] for file, row in zip(files, rows, strict=True))]
        )
        if is_read(s):
            read += 1
            assert sorted(s.task.classes) == sorted(names), (seed, header)
            said = [set(s.found[file][1].split("; ")) - {"(no tag)"} for file in files]
            assert form == "numbers" or said == list(map(set, sets)), (seed, header)
    assert read > 0.6 * len(SEEDS)


def test_a_named_column_is_the_only_label_used(tmp_path):
    s = Planted(tmp_path / "in")
    train, test = s.images("train/a{n}.png", 9, labels=None), s.images("test/b{n}.png", labels=None)
    for seed in SEEDS:
        _, (wanted, *others) = drawn(seed, without=["file", "none", "7", "07"])
        side = [[f"{title}{(n // 3 + k) % 3}" for k, title in enumerate(others)] for n in range(9)]
        body = ([x, *side[n], f"kind{n % 3}"] for n, (x, _, _) in enumerate(train))
        s.table("train.csv", [["file", *others, wanted], *body])
        s.table("test.csv", [["file", *others], *([x, *side[n]] for n, (x, _, _) in enumerate(test))])
        found = s.read(f"--label_column={wanted}", "--split_column=none")
        assert found == {x: (TRAIN, f"kind{n % 3}") for n, (x, _, _) in enumerate(train)}, (wanted, others)


def test_the_readings_of_a_source_include_each_answer_with_and_without_groups(tmp_path):
    s = Planted(tmp_path / "in")
    rows = s.images("images/{n}.png", 24, labels=range(20, 32))
    s.table(
        "a.csv", [("file", "age", "patient"), *((x, c, f"P{n // 3}") for n, (x, _, c) in enumerate(rows))]
    )
    tree, found = Tree.at(s.folder), set()
    for source in (reading.open() for reading in readings(tree, SourceConfig())):
        first = next(iter(source.items))
        found.add((first.label, first.group))
    assert found >= {(label, group) for label in ("20", (("age", 20.0),)) for group in ("P0", None)}
    assert {item.name for item in every_image(tree, SourceConfig())} == s.truth.keys()
