"""Makes a data set folder whole or not at all.

The work is staged inside the folder itself. So the folder may be a mount point, and repeating a killed
conversion finds what it left and clears it.
"""

import contextlib
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from kerastrain import storage
from kerastrain.errors import InputError
from kerastrain.records.listing import is_junk
from kerastrain.records.manifest import MANIFEST_NAME, holds_data_set

_STAGE = f"{storage.PARTIAL_PREFIX}convert"
_OURS = re.compile(r"(train|validation|test)-\d{5,}-of-\d{5,}\.tfrecord|offsets-(train|validation|test)\.npy")


def is_unfinished(folder: Path) -> bool:
    return (folder / _STAGE).exists() and not (folder / MANIFEST_NAME).exists()


@contextlib.contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Yields an empty folder. On success the files in it move to `folder`, the manifest last."""
    stage, lock = folder / _STAGE, folder / f"{_STAGE}.lock"

    def refuse() -> None:
        raise InputError(f"Another conversion is writing {folder}. Wait, or choose another --output.")

    with storage.explain_write_errors(folder), contextlib.ExitStack() as cleanup:
        _require_unused(folder)
        if not folder.exists():
            folder.mkdir(parents=True, exist_ok=True)
            cleanup.callback(_remove_if_empty, folder)
        with contextlib.ExitStack() as held:
            held.enter_context(storage.locked(lock, refuse))
            cleanup.callback(lock.unlink, missing_ok=True)
            cleanup.enter_context(held.pop_all())
        _require_unused(folder)
        _clear(folder)
        cleanup.callback(_clear, folder)
        stage.mkdir()
        yield stage
        for file in sorted(
            filter(Path.is_file, stage.iterdir()), key=lambda file: file.name == MANIFEST_NAME
        ):
            storage.sync(file)
            if file.name == MANIFEST_NAME:
                storage.sync(folder)
            file.replace(folder / file.name)
        storage.sync(folder)


def _require_unused(folder: Path) -> None:
    names = storage.names(folder)
    if MANIFEST_NAME in names and storage.fetch(folder / MANIFEST_NAME) and holds_data_set(folder):
        raise InputError(
            f"{folder} already holds a data set. Use it as it is, delete it, or choose another --output."
        )
    if folder.is_file():
        raise InputError(f"--output: {folder} is a file. Give a new or empty folder.")
    unfinished = is_unfinished(folder)
    for name in names:
        if not is_junk(name) and not (unfinished and _OURS.fullmatch(name)):
            raise InputError(
                f"--output: {folder} is not empty (it holds {name}). Give a new or empty folder."
            )


def _clear(folder: Path) -> None:
    if is_unfinished(folder):
        for entry in folder.iterdir():
            if _OURS.fullmatch(entry.name):
                entry.unlink()
    shutil.rmtree(folder / _STAGE, ignore_errors=True)


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()
