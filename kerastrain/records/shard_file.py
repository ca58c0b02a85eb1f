"""Writes one shard, while other threads hash it and bring it to the disk."""

import hashlib
import os
from collections.abc import Iterable, Iterator, MutableSequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kerastrain.records.manifest import Shard

_BLOCK_BYTES = 1 << 20
_BLOCKS_PER_SYNC = 8


def write_shard(path: Path, frames: Iterable[bytes], offsets: MutableSequence[int]) -> Shard:
    """Appends each record's place in the shard to `offsets`."""
    digest, first = hashlib.sha256(), len(offsets)
    with path.open("wb") as file, ThreadPoolExecutor(2, "shard") as pool:

        def store(block: bytes) -> None:
            digest.update(block)
            file.write(block)

        stored = synced = pool.submit(store, b"")
        for count, block in enumerate(_blocks(frames, offsets), 1):
            stored.result()
            stored = pool.submit(store, block)
            # The finished folder is synced anyway; starting now leaves little to wait for then.
            if count % _BLOCKS_PER_SYNC == 0 and synced.done():
                synced.result()
                synced = pool.submit(os.fsync, file.fileno())
        stored.result()
        synced.result()
        return Shard(path.name, len(offsets) - first, file.tell(), digest.hexdigest())


def _blocks(frames: Iterable[bytes], offsets: MutableSequence[int]) -> Iterator[bytes]:
    block: list[bytes] = []
    start = end = 0
    for framed in frames:
        offsets.append(end)
        end += len(framed)
        block.append(framed)
        if end - start >= _BLOCK_BYTES:
            yield b"".join(block)
            block, start = [], end
    yield b"".join(block)
