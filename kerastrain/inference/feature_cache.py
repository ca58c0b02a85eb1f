"""One SQLite file of features by image digest. What is damaged counts as missing, and is computed again."""

import functools
import logging
import sqlite3
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from kerastrain import storage
from kerastrain.errors import KerastrainError

log = logging.getLogger(__name__)

Result = TypeVar("Result")

_SECONDS_FOR_OTHER_WRITERS = 600
_NOT_DAMAGE = ("SQLITE_BUSY", "SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN")


class FeatureCache:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._database: sqlite3.Connection | None = None
        storage.hold(path)
        with storage.explain_write_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)

    def read(self, digests: Sequence[int]) -> Iterator[np.ndarray | None]:
        """Yields each image's float32 features, or None."""
        for digest in digests:
            row = self._use(functools.partial(_select, digest))
            content, checksum = row or (None, None)
            whole = content and checksum == _checksum(digest, content)
            yield np.frombuffer(content or b"", "<f4") if whole else None

    def write(self, digests: Sequence[int], features: np.ndarray) -> None:
        """Saves all of these rows, or none."""
        contents = zip(digests, (row.astype("<f4").tobytes() for row in features), strict=True)
        rows = [(digest, content, _checksum(digest, content)) for digest, content in contents]

        def insert(database: sqlite3.Connection) -> None:
            with database:
                database.executemany("INSERT OR REPLACE INTO images VALUES (?, ?, ?)", rows)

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
            self._database.execute(
                "CREATE TABLE IF NOT EXISTS images (digest INTEGER UNIQUE, features BLOB, checksum INTEGER)"
            )
        return self._database


def _select(digest: int, database: sqlite3.Connection) -> tuple[bytes, int] | None:
    query = "SELECT CAST(features AS BLOB), CAST(checksum AS INTEGER) FROM images WHERE digest = ?"
    return database.execute(query, (digest,)).fetchone()


def _checksum(digest: int, content: bytes) -> int:
    """Covers the digest too, since a damaged index can lead to another image's row."""
    return zlib.crc32(content, zlib.crc32(digest.to_bytes(8, signed=True)))
