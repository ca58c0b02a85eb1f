"""`--relabel`: a table that gives some images another label, or leaves them out. `audit`'s page saves one."""

import collections
import csv
import hashlib
import io
import json
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

import numpy as np

from kerastrain.errors import InputError
from kerastrain.records.depth import FULL_RANGE, Range
from kerastrain.records.encoding import store
from kerastrain.records.example import Record
from kerastrain.records.exclusion import ImageNames
from kerastrain.records.images import read_image_file
from kerastrain.records.names import canonical
from kerastrain.records.source import Item
from kerastrain.records.splitting import TEST
from kerastrain.spreadsheet import restore
from kerastrain.tasks import Task
from kerastrain.text import read_text

ACTIONS = ("relabel", "keep", "drop")
_FORM = "Give a CSV file with the columns filename and label, such as the one that audit.html saves."


@dataclass(frozen=True)
class Correction:
    """One row of the table."""

    filename: str
    label: str
    action: str = ""  # The label applies unless this is `drop`. With any action, `audit` does not ask again.
    digest: str = ""  # `Record.digest` in hexadecimal, for a source that gives several images one name


def read_corrections(path: Path) -> list[Correction]:
    text = read_text(path)
    for delimiter in ",;\t":  # A spreadsheet may have saved it again with its own.
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, strict=True)
        try:
            header = [name.strip().lower() for name in next(reader, [])]
        except csv.Error:
            continue
        if {"filename", "label"} <= set(header):
            break
    else:
        raise InputError(f"--relabel: {path} does not start with the names of its columns. {_FORM}")
    found: dict[tuple[str, str], Correction] = {}
    try:
        for cells in (cells for cells in reader if "".join(cells).strip()):
            row = dict(zip(header, map(restore, cells), strict=False))
            filename, label, action, digest = (row.get(key, "") for key in Correction.__annotations__)
            one = Correction(filename, canonical(label), action.strip().lower(), digest.strip())
            if any(cells[len(header) :]):
                raise csv.Error("it has more cells than the first row. Put quotes round such text")
            if "label" not in row and one.action != "drop":
                raise csv.Error("it has no label. Add one")
            if one.action and one.action not in ACTIONS:
                raise csv.Error(f"the action is {action!r}. Write {', '.join(ACTIONS)} or nothing")
            if found.setdefault((one.filename, one.digest), one) != one:
                raise csv.Error(f"an earlier row says otherwise of {filename}. Keep one of them")
    except csv.Error as error:
        raise InputError(f"--relabel: line {reader.line_num} of {path}: {error}.") from error
    return list(found.values())


class Relabelling:
    """Applies the corrections during one conversion, and counts the images that each row matched."""

    def __init__(
        self, path: Path | None, max_side: int | None = None, pixel_range: Range = FULL_RANGE
    ) -> None:
        self._path, self._max_side, self._pixel_range = path, max_side, pixel_range
        corrections = read_corrections(path) if path else []
        content = json.dumps(sorted(map(astuple, corrections))).encode()
        self.digest = hashlib.sha256(content).hexdigest() if path else None
        self._by_name = collections.defaultdict(list)
        for one in corrections:
            self._by_name[one.filename].append(one)
        self._names = ImageNames(list(self._by_name), path)
        self._uses = dict.fromkeys(corrections, 0)
        self._rows: dict[int, Correction] = {}
        self.dropped = 0

    def drops(self, item: Item) -> bool:
        found = self._find(item)
        if found is None or found.action != "drop":
            return False
        self._uses[found] += 1
        self.dropped += 1
        return True

    def note(self, item: Item, row: int) -> None:
        """Records that the image, if it has a correction, is at this row of the targets."""
        if found := self._find(item):
            self._uses[found] += 1
            self._rows[row] = found

    def apply(self, targets: np.ndarray, task: Task) -> np.ndarray:
        """Overwrites `targets`, and returns the rows that now differ."""
        changed = []
        for row, one in self._rows.items():
            try:
                target = task.read_target(one.label)
            except InputError as error:
                raise InputError(f"--relabel: the row of {one.filename} in {self._path}: {error}") from error
            if task.describe(target) != task.describe(targets[row]):  # The words may round a number.
                targets[row] = target
                changed.append(row)
        return np.array(changed, int)

    def report(self, sides: np.ndarray, warn: Callable[[str], None]) -> None:
        """`sides` are the splits of the images whose label changed."""

        def tell(rows: Sequence[Correction], fault: str, advice: str) -> None:
            if rows:
                warn(f"{len(rows):,} row(s) of --relabel {fault}, such as {rows[0].filename!r}. {advice}")

        missed = [one for one, count in self._uses.items() if count == 0]
        tell(missed, "match no image that is converted", "Give the data that was audited.")
        shared = [one for one, count in self._uses.items() if count > 1 and not one.digest]
        tell(shared, "name several images", "Each applies to all of them.")
        if self._path and not len(sides) and not any(one.action for one in self._uses):
            warn("--relabel changes nothing. New labels go in its column `label`; `suggested` is not read.")
        if tested := (sides == TEST).sum():
            warn(
                f"--relabel changes {tested:,} test label(s), so compare only scores that used the same file."
            )

    def _find(self, item: Item) -> Correction | None:
        found = [one for name in self._names.matching(item) for one in self._by_name[name]]
        if any(one.digest for one in found):
            digest = self._digest_of(item)
            found = [one for one in found if one.digest in ("", digest)]
        if len({(one.label, one.action == "drop") for one in found}) > 1:
            raise InputError(f"--relabel: two rows of {self._path} differ on {item.name}. Keep one of them.")
        return found[0] if found else None

    def _digest_of(self, item: Item) -> str | None:
        if isinstance(item.content, InputError):
            return None
        try:
            content = read_image_file(item.content) if isinstance(item.content, Path) else item.content
            kept = store(content, self._max_side, self._pixel_range)
        except InputError:  # Conversion reports it.
            return None
        return as_digest(
            Record(kept.encoded, kept.format, kept.height, kept.width, kept.channels, 0, "").digest
        )


def as_digest(number: int) -> str:
    """Writes a digest for the table. The leading letter keeps a spreadsheet from rounding it."""
    return f"x{number:016x}"
