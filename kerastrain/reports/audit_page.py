"""`audit.html`: shows the doubtful pictures, takes the user's decisions, and saves a file for --relabel."""

import collections
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kerastrain.evaluation.audit import Examined, Row
from kerastrain.reports import page, pictures
from kerastrain.reports.pictures import Picture
from kerastrain.sources.corrections import Correction, as_digest
from kerastrain.spreadsheet import inert

_SIDE, _NEIGHBOUR_SIDE = 320, 128
_NEIGHBOURS_SHOWN = 4
# A card takes about 50 KB.
_MOST_CARDS = {"labels": 200, "copies": 100, "outliers": 50}
_CHECKSUM = re.compile(rb'<meta name="audit-table" content="(\w+)">')


@dataclass(frozen=True)
class About:
    title: str
    command: str  # trains from the saved file
    checksum: str  # of audit.csv
    notes: Sequence[str]


@dataclass(frozen=True)
class Card:
    row: Row
    picture: Picture
    marks: list[str]
    neighbours: list[tuple[Row, Picture]]  # For a copy, the first is the image that it is a copy of.
    cells: list[str]  # its file name and digest, as the saved table needs them


def render(found: Examined, earlier: Sequence[Correction], about: About) -> str:
    """`earlier` are the rows of --relabel. They are not asked again, and are saved with the new ones."""
    catalog, uses = found.catalog, collections.Counter(found.catalog.filenames)
    names = [
        (name, as_digest(digest) if uses[name] > 1 else "")
        for name, digest in zip(catalog.filenames, catalog.digests.tolist(), strict=True)
    ]
    decided = {(one.filename, one.digest) for one in earlier if one.action}
    waiting = np.array([name not in decided for name in names])
    reviewed = int((~waiting).sum())
    sections, totals = {}, {}
    for kind, rows in found.worth_a_look().items():
        rows = rows[waiting[rows]]
        totals[kind], shown = len(rows), rows[: _MOST_CARDS[kind]]
        sections[kind] = [_card(found, index, names[index]) for index in shown.tolist()]
        waiting[shown] = False  # One image has one card.
    settings = {
        "task": found.task.name,
        "classes": found.task.classes,
        "key": about.checksum,
        "earlier": [[inert(one.filename), one.digest, inert(one.label), one.action] for one in earlier],
    }
    return page.fill(
        "audit.html",
        ("report.css", "audit.css"),
        "audit.js",
        about=about,
        count=len(catalog),
        reviewed=reviewed,
        sections=sections,
        totals=totals,
        settings=settings,
    )


def checksum_in(path: Path) -> str | None:
    """`About.checksum`, if the file is such a page."""
    with path.open("rb") as file:
        match = _CHECKSUM.search(file.read(1024))
    return match[1].decode() if match else None


def _card(found: Examined, index: int, name: tuple[str, str]) -> Card:
    original = [] if found.originals[index] == index else [int(found.originals[index])]
    others = list(dict.fromkeys(original + found.neighbours.rows[index].tolist()))[:_NEIGHBOURS_SHOWN]
    own, *records = found.data.read_records(found.splits, [index, *others])
    neighbours = [
        (found.row(other), pictures.of_record(record, _NEIGHBOUR_SIDE))
        for other, record in zip(others, records, strict=True)
    ]
    row, first = found.row(index), neighbours[0][0]
    marks = {
        "likely wrong": row.suspect,
        "outlier": row.outlier,
        "copy": original,
        f"also in {first.split}": original and first.split != row.split,
        "labels differ": original and first.label != row.label,
    }
    marked = [mark for mark, holds in marks.items() if holds]
    return Card(row, pictures.of_record(own, _SIDE), marked, neighbours, [inert(name[0]), name[1]])
