"""One SQLite file of features by image digest. What is damaged counts as missing, and is computed again.

The table of pooled features keeps every image. Each other table drops its oldest rows when it is full.
"""

import functools
import logging
import sqlite3
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from kerastrain import storage
from kerastrain.errors import KerastrainError

log = logging.getLogger(__name__)

Result = TypeVar("Result")

MAIN_TABLE = "images"
_MOST_BYTES_PER_TABLE = 1_000_000_000
_SECONDS_FOR_OTHER_WRITERS = 600
_NOT_DAMAGE = ("SQLITE_BUSY", "SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN")


class FeatureCache:
    def __init__(self, path: Path, tables: Sequence[str]) -> None:
        self._path, self._tables = path, tables
        self._database: sqlite3.Connection | None = None
        storage.hold(path)
        with storage.explain_write_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)

    def read(self, table: str, digests: Sequence[int]) -> Iterator[bytes | None]:
        """Yields what the table holds for each image, or None."""
        for digest in digests:
            content, checksum = self._use(functools.partial(_select, table, digest)) or (None, None)
            yield content if content and checksum == _checksum(table, digest, content) else None

    def write(self, digests: Sequence[int], tables: Mapping[str, np.ndarray]) -> None:
        """Saves a row for each image in all of these tables, or in none."""

        def insert(database: sqlite3.Connection) -> None:
            with database:
                for table, values in tables.items():
                    contents = zip(digests, (row.tobytes() for row in values), strict=True)
                    rows = [(key, content, _checksum(table, key, content)) for key, content in contents]
                    database.executemany(f"INSERT OR REPLACE INTO {table} VALUES (?, ?, ?)", rows)
                    if table != MAIN_TABLE:
                        newest = f"(SELECT MAX(rowid) FROM {table})"
                        room = _MOST_BYTES_PER_TABLE // values[0].nbytes
                        database.execute(f"DELETE FROM {table} WHERE rowid <= {newest} - {room}")

        self._use(insert)

    def close(self) -> None:
        if self._database is not None:
            self._database.close()
            self._database = None

    def _use(self, work: Callable[[sqlite3.Connection], Result]) -> Result:
        """Does `work` on the file, or on a new one if its structure is damaged."""
        try:
            try:
                return work(self._connection())
            except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
                if getattr(error, "sqlite_errorname", "").startswith(_NOT_DAMAGE):
                    raise
                log.info("%s is damaged, so its features are computed again.", self._path)
                self.close()
                self._path.unlink(missing_ok=True)
                return work(self._connection())
        except (sqlite3.Error, OSError) as error:
            raise KerastrainError(
                f"Cannot use the cache file {self._path}: {error}. Free some space, delete the file, or name "
                "another folder in the variable KERASTRAIN_CACHE."
            ) from error

    def _connection(self) -> sqlite3.Connection:
        if self._database is None:
            self._database = sqlite3.connect(self._path, _SECONDS_FOR_OTHER_WRITERS)
            self._database.execute("PRAGMA page_size = 32768")  # A row of a few KB would waste much of 4 KB.
            for table in self._tables:
                columns = "digest INTEGER UNIQUE, features BLOB, checksum INTEGER"
                self._database.execute(f"CREATE TABLE IF NOT EXISTS {table} ({columns})")
        return self._database


def _select(table: str, digest: int, database: sqlite3.Connection) -> tuple[bytes, int] | None:
    query = f"SELECT CAST(features AS BLOB), CAST(checksum AS INTEGER) FROM {table} WHERE digest = ?"
    return database.execute(query, (digest,)).fetchone()


def _checksum(table: str, digest: int, content: bytes) -> int:
    """Covers the table and the digest too, since a damaged index can lead to another row."""
    return zlib.crc32(content, zlib.crc32(table.encode() + digest.to_bytes(8, signed=True)))
