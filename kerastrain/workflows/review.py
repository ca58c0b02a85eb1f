"""What `audit` and `label` both leave: a table, a page on which to decide, and the command to go on with."""

import re
import shlex
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kerastrain import storage
from kerastrain.config.flagfile import as_text
from kerastrain.errors import InputError
from kerastrain.records.dataset import file_sha256
from kerastrain.spreadsheet import csv_rows

_CHECKSUM = re.compile(rb'<meta name="audit-table" content="(\w+)">')


@dataclass(frozen=True)
class Review:
    maker: str  # the command that writes these
    table: Path
    page: Path  # It holds the table's checksum.

    def require_own(self) -> None:
        """Refuses to overwrite files that the command did not write, or a table that was edited since."""
        checksum, fault = None, f"is not from `{self.maker}`. Give another folder."
        if self.page.is_file():
            with self.page.open("rb") as file:
                checksum = (match := _CHECKSUM.search(file.read(1024))) and match[1].decode()
        if self.page.exists() and not checksum:
            raise InputError(f"--output: {self.page} exists and {fault}")
        if self.table.exists() and not (self.table.is_file() and file_sha256(self.table) == checksum):
            raise InputError(f"--output: {self.table} was edited, or {fault}")

    def write(
        self, header: Iterable[str], rows: Iterable[Iterable[object]], render: Callable[[str], str]
    ) -> None:
        """`render` takes the table's checksum to the page."""
        self.require_own()
        with storage.publishing(self.table) as partial:
            with csv_rows(partial, header) as write:
                for row in rows:
                    write(row)
            text = render(file_sha256(partial))
            self.table.unlink(missing_ok=True)  # An older table must never stand beside this page.
            storage.write_text(self.page, text)


def command(name: str, flags: Mapping[str, Any], *, shareable: bool = False) -> str:
    """A command line. A `shareable` one, for a page, does not say where the user's files are."""
    values = map(_without_place, flags.values()) if shareable else flags.values()
    return f"kerastrain {name} " + shlex.join(
        f"--{flag}={as_text(x)}" for flag, x in zip(flags, values, strict=True)
    )


def _without_place(value: Any) -> Any:
    """Cuts an absolute path down to its part below the working folder, or else to its last name."""
    path, here = Path(as_text(value)), Path.cwd()
    if "://" in as_text(value):  # an address in a store
        return f".../{path.name}"
    if not (path.is_absolute() and path.parent.exists()):
        return value
    return str(path.relative_to(here)) if here.name and path.is_relative_to(here) else f".../{path.name}"
