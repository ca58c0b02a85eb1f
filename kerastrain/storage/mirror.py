"""Keeps a place in a store and its copy in the cache the same.

The store is the truth, except in a folder whose claim is this machine's: there the copy may be ahead.

A store shows one object whole or not at all. New objects that belong together are announced first in a
journal, and while any object that a journal lists is missing, all of them count as absent.
"""

import contextlib
import json
import logging
import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kerastrain.errors import KerastrainError
from kerastrain.progress import progress
from kerastrain.storage import claims, copies, disk, store

log = logging.getLogger(__name__)

# Other programs take a folder for whole when they see one of these, so they are uploaded last.
_LAST = ("manifest.json", "saved_model.pb", "model.onnx", "model.tflite")
_THREADS = 8
_QUIET_BYTES = 1e6
# The folders that this process is writing.
_held: dict[Path, claims.Claim] = {}


def fetch(path: Path) -> bool:
    """Brings the copy of an object, or of all under a prefix, up to date. False if the store has none."""
    scratch = copies.scratch(path)
    with disk.locked(scratch.with_suffix(".lock")), disk.explain_write_errors(scratch):
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        for _ in range(5):
            # An object can go between its listing and its turn, as an old checkpoint does.
            with contextlib.suppress(FileNotFoundError):
                found = whole_objects(path)
                _download(path, _prune(path, found), scratch)
                return bool(found)
    raise store.StoreError(f"{path} kept changing while it was fetched. Repeat the command.")


def whole_objects(path: Path) -> dict[Path, store.StoredObject]:
    found, journals = _survey(path)
    hidden = set().union(*journals.values())
    return {file: entry for file, entry in found.items() if not (file in hidden or copies.is_private(file))}


@contextlib.contextmanager
def writing(folder: Path, when_busy: Callable[[], None], keep_unsent: bool) -> Iterator[None]:
    """Claims `folder`, and uploads its copy at the end. The caller holds the lock of the copy."""
    earlier = _own_folders(folder).get(folder)
    claim = claims.Claim(folder, earlier or uuid.uuid4().hex, when_busy)
    if not (earlier and keep_unsent):
        for file in _unsent(folder):
            copies.drop(file)
    copies.keep_token(folder, claim.token)
    _held[folder], whole = claim, False
    try:
        with claim.renewed():
            _clear_journals(folder)
            for outdated in _prune(folder, whole_objects(folder)):
                copies.drop(outdated)
            try:
                yield
            except Exception as error:
                if not isinstance(error, store.StoreError):
                    with contextlib.suppress(KerastrainError):  # The first error is the one to show.
                        send(folder)
                        whole = True
                raise
            send(folder)
            whole = True
    finally:
        del _held[folder]
        if whole:
            with contextlib.suppress(KerastrainError):  # All is saved, and the claim will lapse.
                claim.release()
                copies.forget_token(folder)


def send(path: Path) -> None:
    """Uploads `path`, after all else that has changed in the folder that this process holds around it."""
    folder = _innermost(path, _held)
    files = _unsent(folder) if folder else copies.files(path)
    files.sort(key=lambda file: (file.name in _LAST, file == path, file))
    if files:
        _upload(files, _held[folder].require_held if folder else lambda: None)


def remove(path: Path) -> None:
    """Deletes an object, or all under a prefix, with the copies."""
    if folder := _innermost(path, _held):
        _held[folder].require_held()
    for file in store.listing(path):
        store.delete(file)
    for file in copies.files(path):
        copies.drop(file)


def _upload(files: list[Path], check: Callable[[], None]) -> None:
    """Uploads the last file after all the others."""
    new = list(filter(copies.is_new, files))
    journal = Path(os.path.commonpath(new), copies.JOURNAL) if len(new) > 1 else None
    if journal:
        check()
        store.write(journal, json.dumps([str(file.relative_to(journal.parent)) for file in new]).encode())
    agreed = {}

    def upload(file: Path) -> None:
        state = copies.state(file)  # taken first, because a log may grow meanwhile
        agreed[file] = store.upload(file, check).tag, state

    _in_parallel("Uploading", upload, files[:-1])
    upload(files[-1])
    if journal:
        store.delete(journal)
    for file, (tag, state) in agreed.items():
        copies.write_receipt(file, tag, state)


def _prune(path: Path, found: dict[Path, store.StoredObject]) -> dict[Path, store.StoredObject]:
    """Drops the copies of objects that have gone. Returns the objects whose copy is missing or outdated."""
    local, own = set(copies.files(path)), _own_folders(path)
    # Another process on this machine may be writing there, so only the holder judges its sent files.
    ahead = {
        file
        for file in local
        if (folder := _innermost(file, own)) and (folder not in _held or copies.is_unsent(file))
    }
    for file in local - ahead - found.keys():
        copies.drop(file)
    return {
        file: entry
        for file, entry in found.items()
        if not (file in ahead or copies.is_current(file, entry.tag))
    }


def _download(path: Path, objects: dict[Path, store.StoredObject], scratch: Path) -> None:
    def download(file: Path) -> None:
        partial = scratch / uuid.uuid4().hex
        store.download(file, partial)
        disk.sync(partial)
        file.parent.mkdir(parents=True, exist_ok=True)
        copies.write_receipt(file, objects[file].tag, copies.state(partial.replace(file)))

    if (size := sum(entry.size for entry in objects.values())) > _QUIET_BYTES:
        log.info("Downloading %s file(s), %.1f MB, from %s.", f"{len(objects):,}", size / 1e6, path)
    _in_parallel("Downloading", download, list(objects))


def _survey(path: Path) -> tuple[dict[Path, store.StoredObject], dict[Path, set[Path]]]:
    """Returns the objects under `path`, and for each journal among them the objects that it hides."""
    while True:
        found, journals = store.listing(path), {}
        # If a journal has gone since the listing, that may lack some of its upload.
        with contextlib.suppress(FileNotFoundError):
            for journal in (file for file in found if file.name == copies.JOURNAL):
                listed = {journal.parent / name for name in json.loads(store.read(journal))}
                journals[journal] = set() if listed <= found.keys() else listed & found.keys()
            return found, journals


def _clear_journals(folder: Path) -> None:
    """Deletes what a killed writer of `folder` half uploaded. A folder inside it may have its own writer."""
    found, journals = _survey(folder)
    claimed = {file.parents[1] for file in found if file.parent.name == claims.FOLDER}
    for journal, files in journals.items():
        if _innermost(journal, claimed) == folder:
            for file in [*files, journal]:
                store.delete(file)


def _own_folders(path: Path) -> dict[Path, str]:
    """Returns the tokens of this machine's claims around and inside `path`, less those that it has lost."""
    return {
        folder: token
        for folder, token in copies.tokens().items()
        if (folder.is_relative_to(path) or path.is_relative_to(folder))
        and (folder in _held or claims.holder(folder) == token)
    }


def _innermost(path: Path, folders: Iterable[Path]) -> Path | None:
    return max((folder for folder in folders if path.is_relative_to(folder)), default=None)


def _unsent(folder: Path) -> list[Path]:
    """Returns the files that are new or changed here, but for those under another claim of this machine."""
    claimed = {folder, *copies.tokens()}
    own = (file for file in copies.files(folder) if _innermost(file, claimed) == folder)
    return list(filter(copies.is_unsent, own))


def _in_parallel(title: str, action: Callable[[Path], None], files: list[Path]) -> None:
    if not files:
        return
    # A checkpoint's few files get no bar of their own under the training's.
    shown = progress(title, len(files)) if len(files) > _THREADS else contextlib.nullcontext(lambda: None)
    with ThreadPoolExecutor(_THREADS, "store") as pool, shown as advance:
        for _ in pool.map(action, files):
            advance()
