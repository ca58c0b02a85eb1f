"""Keeps two writers out of one folder of a store, which has no locks.

A writer creates the next numbered object in `FOLDER/.writer/`, with a request that fails if it exists, and
keeps rewriting it. The highest number holds the folder until it is emptied. A contender takes the next
number once it has watched that object stay the same for a whole lease, so clocks need not agree.
"""

import contextlib
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

from kerastrain.errors import KerastrainError
from kerastrain.storage import disk, store

FOLDER = ".writer"


def holder(folder: Path) -> str | None:
    """Returns the token of the writer that holds `folder`, or that died holding it."""
    return _newest(folder)[1].partition(" ")[0] or None


class Claim:
    def __init__(self, folder: Path, token: str, when_busy: Callable[[], None]) -> None:
        """Takes `folder`. A claim with the same `token` is a dead predecessor's, and is not waited for."""
        self.folder, self.token = folder, token
        self._writing, self._ended = threading.Lock(), threading.Event()
        watched, since = "", 0.0
        # The first sight of a rival may be of a dead one. A change in its claim shows that it lives.
        notices = [lambda: disk.log_waiting(folder), when_busy]
        while True:
            asked = time.monotonic()
            number, content = _newest(folder)
            rival = bool(content) and not content.startswith(token)
            if rival and content != watched:
                watched, since = content, time.monotonic()
                if notices:
                    notices.pop(0)()
            elif (not rival or asked - since > disk.LEASE_SECONDS) and self._take(number + 1):
                return
            time.sleep(disk.LEASE_SECONDS / 40)

    def require_held(self) -> None:
        if holder(self.folder) != self.token:
            raise disk.taken_over(self.folder)

    @contextlib.contextmanager
    def renewed(self) -> Iterator[None]:
        """Keeps the claim alive from a thread."""
        threading.Thread(target=self._keep_renewing, name="claim", daemon=True).start()
        try:
            yield
        finally:
            self._ended.set()

    def release(self) -> None:
        """Frees the folder, after `renewed` has ended. The object stays, so that no number is used twice."""
        with self._writing:
            self.require_held()
            store.write(self._path, b"")

    def _take(self, number: int) -> bool:
        self._path = self.folder / FOLDER / f"{number:08d}"
        try:
            store.write(self._path, self._content(), exclusive=True)
        except FileExistsError:
            return False
        claims = _claims(self.folder)
        for claim in claims[:-1]:
            store.delete(claim)
        return claims[-1:] == [self._path]  # A slow contender can create a number that has had its turn.

    def _keep_renewing(self) -> None:
        while not self._ended.wait(disk.LEASE_SECONDS / 4):
            with self._writing, contextlib.suppress(KerastrainError):  # The next upload meets the same fault.
                if not self._ended.is_set():
                    self.require_held()
                    store.write(self._path, self._content())

    def _content(self) -> bytes:
        return f"{self.token} {uuid.uuid4().hex}".encode()


def _claims(folder: Path) -> list[Path]:
    return sorted(path for path in store.listing(folder / FOLDER) if path.name.isdecimal())


def _newest(folder: Path) -> tuple[int, str]:
    """Returns the highest claim's number and content, or 0 and no text."""
    while claims := _claims(folder):
        with contextlib.suppress(FileNotFoundError):  # It was replaced just now.
            return int(claims[-1].name), store.read(claims[-1]).decode(errors="replace")
    return 0, ""
