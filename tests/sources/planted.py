"""A source whose right reading is known, and the check that conversion finds it or gives advice that does."""

import collections
import csv
import io
import re
import shlex
import tarfile

import numpy as np
import openpyxl
import pytest

from kerastrain.cli.parser import parse
from kerastrain.config.data import ConversionConfig
from kerastrain.errors import InputError
from kerastrain.sources.corrections import corrected
from kerastrain.sources.opening import open_source
from kerastrain.sources.tree import Tree
from tests.records.making import convert, encoded, picture, put

TRAIN, VAL, TEST = "train", "validation", "test"
KINDS = ("ant", "bee", "fly")


class Planted:
    def __init__(self, folder):
        self.folder = self.input = folder
        self.flags = []
        self.truth = {}  # the split and class of each image that belongs in the result
        self.asks = None  # for an ambiguous source: the advice that gives the truth
        self._count = 0

    def picture(self):
        self._count += 1
        return encoded(picture(self._count, 6, 6))

    def image(self, name, label=None, split=TRAIN, content=None):
        self.file(name, content or self.picture())
        if label is not None:
            self.truth[name] = (split, str(label))
        return name

    def images(self, pattern, count=6, split=TRAIN, labels=KINDS, first=0):
        """Fills in the number `{n}` and the class `{c}`. Returns each image's `(name, stem, class)`."""
        rows = []
        for n in range(first, first + count):
            label = labels[n % len(labels)] if labels else None
            name = self.image(pattern.format(n=n, c=label), label, split)
            rows.append((name, name.rpartition("/")[2].rpartition(".")[0], label))
        return rows

    def mask(self, name):
        self.file(name, encoded(picture(self._count, 6, 6, 1) // np.uint8(128)))

    def file(self, name, content):
        put(self.folder, {name: content})

    def table(self, name, rows, delimiter=","):
        text = io.StringIO()
        csv.writer(text, delimiter=delimiter).writerows(rows)
        self.file(name, text.getvalue())

    def lines(self, name, lines):
        self.file(name, "".join(f"{line}\n" for line in lines))

    def converted(self, *flags):
        values = parse("convert", [*self.flags, *flags])
        return convert(self.input, **{name: value for name, value in values.items() if "log_" not in name})

    def opened(self, *flags, known=()):
        config = ConversionConfig.pick(parse("convert", [*self.flags, *flags]))
        source = open_source(Tree.at(self.input), config.source, known)
        return corrected(source, config), config

    def read(self, *flags, known=()):
        """`{name: (split, label in words)}` without decoding an image. Keeps the source as `self.source`."""
        self.source, config = self.opened(*flags, known=known)
        items = list(self.source.items)
        for item in (item for item in items if isinstance(item.content, InputError)):
            if config.on_error == "fail":
                raise InputError(f"{item.name}: {item.content}")
        self.items = [i for i in items if i.label is not None and not isinstance(i.content, InputError)]
        labels = list(dict.fromkeys(item.label for item in self.items))
        self.task, targets = self.source.targets_of(labels)
        said = dict(zip(labels, map(self.task.targets.describe, targets), strict=True))
        assert len({item.name for item in self.items}) == len(self.items)
        return {item.name: (item.split or TRAIN, said[item.label]) for item in self.items}

    def answers(self):
        """Asserts a refusal, and that each line of it gives what it shows. Returns what they give."""
        with pytest.raises(InputError) as refusal:
            self.read()
        self.refusal, results = str(refusal.value), {}
        for flags, shown in re.findall(r"^  (--.*?)  \((.*)\)$", self.refusal, re.MULTILINE):
            results[flags] = found = self.read(*shlex.split(flags))
            assert shown.startswith(f"{self.task.name}: {', '.join(self.task.classes[:4])}")
            counts = collections.Counter(split for split, _ in found.values())
            assert counts == {
                x: int(n)
                for n, x in re.findall(r"(\d+) (train|validation|test)\b", shown.rpartition("; ")[2])
            }
        return results

    def check(self):
        """The source must give the truth or, with `asks`, refuse with advice of which that line does."""
        if self.asks is None:
            found = self.read()
        else:
            results = {tuple(shlex.split(flags)): found for flags, found in self.answers().items()}
            assert tuple(shlex.split(self.asks)) in results, self.refusal
            found = results[tuple(shlex.split(self.asks))]
        assert found == self.truth, sorted(set(found.items()) ^ set(self.truth.items()))


def advice(refusal):
    return [shlex.split(line) for line in re.findall(r"^  (--.*?)  \(", str(refusal), re.MULTILINE)]


def tar(members):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()
