"""The audit in words, and `audit.html`, which takes the user's decisions and saves a file for --relabel."""

import collections
import re
from collections.abc import Sequence
from dataclasses import dataclass

from kerastrain.evaluation.audit import AuditRow, Examined
from kerastrain.reports import page, pictures
from kerastrain.reports.pictures import Picture
from kerastrain.tasks import Targets
from kerastrain.tasks.multi_label.targets import NO_TAG
from kerastrain.text import some

_NEIGHBOURS_SHOWN = 4
_MOST_CARDS = {"labels": 100, "copies": 30, "outliers": 30}
_NUMBER = r"[-+]?(\d{1,15}(\.\d*)?|\.\d+)([eE](-\d\d?|\+?[01]?\d))?"  # one that float32 can hold


@dataclass(frozen=True)
class About:
    title: str
    command: str  # trains from the saved file
    checksum: str  # of the table beside the page
    notes: Sequence[str]


@dataclass(frozen=True)
class Card:
    row: AuditRow
    picture: Picture
    marks: list[str]
    neighbours: list[tuple[AuditRow, Picture]]  # For a copy, the first is the image that it is a copy of.
    cells: tuple[str, str]  # its entry of `Examined.keys`


@dataclass(frozen=True)
class LabelField:
    """What the page lets a user type as a label."""

    pattern: str  # a regular expression that Python and JavaScript read alike
    hint: str
    choices: Sequence[str] = ()
    open: bool = False  # whether what is typed becomes one more choice

    @classmethod
    def of(cls, targets: Targets) -> "LabelField":
        names, count = targets.classes, len(targets.classes)
        name = "|".join(map(re.escape, names))
        tag, number = rf"({name})\??", rf"(\?|{_NUMBER})"
        return {
            "name": cls(f"^({name})$", "Pick one of the classes.", names),
            "names": cls(
                f"^({re.escape(NO_TAG)}|{tag}( *; *{tag})*)$",
                f"Write {NO_TAG}, or tags with ; between them: {some(names, 12)}.",
            ),
            "numbers": cls(
                rf"^(?=.*\d){number}( *; *{number}){{{count - 1}}}$",
                f"Give a number, such as 12.5, for {'; '.join(names)}.",
            ),
        }[targets.label_form]


def summary(found: Examined, remembered: int = 0) -> list[str]:
    """What was found, and how far to trust it. The weights were trained on `remembered` of the images."""
    labels, copies, outliers = found.findings.values()
    judge, leaks = found.judge, found.leaks[copies].sum()
    (low, high), merit_name = judge.merit.interval, found.data.manifest.task.objective.merit_name
    notes = [
        f"Labels: {len(labels):,} in doubt, {found.doubts.suspect[labels].sum():,} of them likely wrong.",
        f"Copies: {len(copies):,}" + (f", {leaks:,} of them of a photo in another split." if leaks else "."),
        f"Outliers: {len(outliers):,}.",
        f"Each label was checked by a model that learnt from the other images. Its {merit_name} is "
        f"{judge.merit.value:.2f} (95% interval {low:.2f} to {high:.2f}, from {judge.merit.num_groups:,} "
        f"{'images' if judge.merit.num_groups == judge.merit.num_examples else 'groups'}).",
    ]
    if judge.is_weak:
        notes.append("That model tells the labels apart poorly, so many doubted labels will be right.")
    if judge.unchecked:
        names = some([repr(name) for name in judge.unchecked], 5)
        notes.append(f"There are too few distinct objects of {names} to check their labels.")
    if remembered:
        notes.append(
            f"--pretrained was trained on {remembered:,} of these images, so it may have learnt their "
            "wrong labels."
        )
    return notes


def render(found: Examined, about: About) -> str:
    """The rows of --relabel are saved again with the new decisions."""
    shown = {kind: rows[: _MOST_CARDS[kind]].tolist() for kind, rows in found.findings.items() if len(rows)}
    # At half the side, a card's neighbours together take as many pixels as its own picture.
    side = pictures.side_for(2 * sum(map(len, shown.values())))
    settings = {
        "field": vars(LabelField.of(found.data.manifest.task.targets)),
        "key": about.checksum,
        "earlier": [[one.filename, one.digest, one.label, one.action] for one in found.earlier],
        "copies": _sets_of_copies(found),
    }
    return page.fill(
        "audit.html",
        "audit.js",
        about=about,
        count=len(found.catalog),
        reviewed=found.settled.sum(),
        sections={kind: [_card(found, row, side) for row in rows] for kind, rows in shown.items()},
        totals={kind: len(rows) for kind, rows in found.findings.items()},
        settings=settings,
    )


def _sets_of_copies(found: Examined) -> list[list[tuple[tuple[str, str], str]]]:
    """The key and the label of each original and then of its copies, also of those that get no card."""
    copies: dict[int, dict[tuple[str, str], str]] = collections.defaultdict(dict)
    for row in found.findings["copies"].tolist():
        for member in (original := int(found.originals[row]), row):
            copies[original][found.keys[member]] = found.row(member).label
    return [list(members.items()) for members in copies.values()]


def _card(found: Examined, index: int, side: int) -> Card:
    original = [] if found.originals[index] == index else [int(found.originals[index])]
    others = list(dict.fromkeys(original + found.neighbours.rows[index].tolist()))[:_NEIGHBOURS_SHOWN]
    own, *records = found.data.read_records(list(found.data.manifest.splits), [index, *others])
    neighbours = [
        (found.row(other), pictures.of_record(record, side if other in original else side // 2))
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
    return Card(row, pictures.of_record(own, side), marked, neighbours, found.keys[index])
