"""The key under which a converted source is kept in the cache."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from kerastrain.tasks import NEWEST_FORMAT

# Raise this when the same source and settings would convert to something else.
CONVERTER_REVISION = 2


def listing_key(files: Iterable[Path], settings: dict[str, Any]) -> str:
    """Changes when a setting does, or when a file is added, removed, renamed or written."""
    digest = hashlib.sha256(
        json.dumps([NEWEST_FORMAT, CONVERTER_REVISION, settings], sort_keys=True).encode()
    )
    for path in files:
        try:
            status = path.stat()
            # The change time also catches tools that restore the modification time.
            state = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        except (OSError, ValueError):
            state = "missing"
        digest.update(f"{path}\0{state}\0".encode("utf-8", "backslashreplace"))
    return digest.hexdigest()[:20]
