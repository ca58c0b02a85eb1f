"""Lists what the cache folder holds, and deletes what has not been used for a while."""

import contextlib
import math
import re
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from kerastrain import storage
from kerastrain.config.cache import CacheConfig

_SECONDS_IN_A_DAY = 86_400
# KERASTRAIN_CACHE may name a folder that also holds other things. Only names with our keys are ours.
_KEYED = re.compile(r"(.*-)?[0-9a-f]{20}(\.sqlite)?")
_KINDS = {"data": "converted data", "embeddings": "features", "inspections": "contact sheets"}


@dataclass(frozen=True)
class CacheEntry:
    path: Path
    kind: str
    num_bytes: int
    idle_days: float
    prunable: bool = True


@dataclass(frozen=True)
class Cache:
    folder: Path
    entries: list[CacheEntry]  # those that remain
    pruned: list[CacheEntry]
    in_use: list[CacheEntry]  # those that were old enough to go, but that a command needs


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
    entries += [_entry(path, "copies of object stores") for path in storage.own_cache_entries()]
    days = config.prune_days
    idle = [entry for entry in entries if days is not None and entry.prunable and entry.idle_days >= days]
    pruned = [entry for entry in idle if _delete_if_unused(entry.path)]
    in_use = [entry for entry in idle if entry not in pruned]
    return Cache(folder, [entry for entry in entries if entry not in pruned], pruned, in_use)


def _entry(path: Path, kind: str, *, prunable: bool = True) -> CacheEntry:
    """Measures an entry. Whatever uses one touches it, so its newest time is that of its last use."""
    states = []
    for member in (path, *path.rglob("*")):
        with contextlib.suppress(FileNotFoundError):  # A running command may be writing there.
            states.append(member.lstat())
    idle = max(0.0, time.time() - max((state.st_mtime for state in states), default=math.inf))
    return CacheEntry(path, kind, sum(state.st_size for state in states), idle / _SECONDS_IN_A_DAY, prunable)


def _delete_if_unused(path: Path) -> bool:
    with storage.if_unused(path) as unused, storage.explain_write_errors(path):
        if unused and path.is_dir():
            shutil.rmtree(path)
        elif unused:
            path.unlink(missing_ok=True)
            path.with_name(f"{path.name}-journal").unlink(missing_ok=True)  # A killed SQLite leaves one.
    return unused
