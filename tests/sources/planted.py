"""A source whose right reading is known, and the check that conversion finds it or gives advice that does."""

import csv
import io
import re
import shlex
import tarfile

import numpy as np
import openpyxl

from kerastrain.cli.parser import parse
from kerastrain.errors import InputError
from tests.records.making import convert, encoded, picture, placed, put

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

    def check(self):
        """Every line of advice must convert the source, and the one in `asks` must give the truth."""
        try:
            data = self.converted()
        except InputError as refusal:
            if self.asks is None:
                raise
            results = {tuple(flags): self.converted(*flags) for flags in advice(refusal)}
            wanted = tuple(shlex.split(self.asks))
            assert wanted in results, refusal
            data = results[wanted]
        else:
            assert self.asks is None, data.manifest.conversion.reading
        assert placed(data) == self.truth, sorted(set(placed(data).items()) ^ set(self.truth.items()))
        return data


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
