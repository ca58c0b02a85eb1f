"""Lists what the cache folder holds, and deletes what has not been used for a while."""

import re
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from kerastrain import storage
from kerastrain.config.cache import CacheConfig
from kerastrain.storage import copies

_SECONDS_IN_A_DAY = 86_400
# KERASTRAIN_CACHE may name a folder that also holds other things. Only names with our keys are ours.
_KEYED = re.compile(r"(.*-)?[0-9a-f]{20}(\.sqlite)?")
_KINDS = {"data": "converted data", "embeddings": "features", "inspections": "contact sheets"}


@dataclass(frozen=True)
class Entry:
    path: Path
    kind: str
    num_bytes: int
    idle_days: float
    prunable: bool = True


@dataclass(frozen=True)
class Cache:
    folder: Path
    entries: list[Entry]  # those that remain
    pruned: list[Entry]


def run(config: CacheConfig) -> Cache:
    folder = storage.cache_folder()
    entries = [
        _entry(path, kind)
        for name, kind in _KINDS.items()
        for path in sorted((folder / name).glob("*"))
        if _KEYED.fullmatch(path.name) and not path.is_symlink()
    ]
    # These may have been fetched by hand, on a machine that cannot download them again.
    entries += [_entry(path, "download", prunable=False) for path in sorted((folder / "downloads").glob("*"))]
    if (folder / "remote/receipts").is_dir():
        entries.append(_entry(folder / "remote", "copies of object stores", prunable=not copies.tokens()))
    days = config.prune_days
    pruned = [entry for entry in entries if days is not None and entry.prunable and entry.idle_days >= days]
    for entry in pruned:
        with storage.explain_write_errors(entry.path):
            _delete(entry.path)
    return Cache(folder, [entry for entry in entries if entry not in pruned], pruned)


def _entry(path: Path, kind: str, *, prunable: bool = True) -> Entry:
    """Measures an entry. Whatever uses one touches it, so its newest time is that of its last use."""
    states = [member.lstat() for member in (path, *path.rglob("*"))]
    idle = max(0.0, time.time() - max(state.st_mtime for state in states))
    return Entry(path, kind, sum(state.st_size for state in states), idle / _SECONDS_IN_A_DAY, prunable)


def _delete(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()
        path.with_name(f"{path.name}-journal").unlink(missing_ok=True)  # SQLite leaves one when it is killed.
