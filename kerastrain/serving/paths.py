"""TensorFlow reads a model's path as a UTF-8 glob pattern, so it cannot open `runs/[a]/export/1`."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

_UNREADABLE = re.compile(r"[\[\\\ud800-\udfff]")


def tensorflow_can_open(path: Path) -> bool:
    return os.name == "nt" or not _UNREADABLE.search(str(path))  # Windows matches patterns its own way.


@contextlib.contextmanager
def plain_path(folder: Path) -> Iterator[Path]:
    """Yields `folder`, or a temporary link to it where TensorFlow could not open it."""
    if tensorflow_can_open(folder):
        yield folder
        return
    with tempfile.TemporaryDirectory() as scratch:
        link = Path(scratch) / "model"
        link.symlink_to(folder.resolve(), target_is_directory=True)
        yield link
