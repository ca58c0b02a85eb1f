import errno
import hashlib
import itertools
import os

import pytest

from kerastrain.records.writer import write_shard

FRAMES = [bytes([index]) * (300_000 + index) for index in range(40)]  # enough for a sync on the way


def test_a_shard_of_many_blocks_is_its_frames_in_order(tmp_path):
    offsets = [0, 17]  # of an earlier shard
    shard = write_shard(tmp_path / "shard", FRAMES, offsets)

    content = b"".join(FRAMES)
    assert (tmp_path / "shard").read_bytes() == content
    assert (shard.num_examples, shard.num_bytes) == (len(FRAMES), len(content))
    assert shard.sha256 == hashlib.sha256(content).hexdigest()
    assert offsets == [0, 17, 0, *itertools.accumulate(map(len, FRAMES[:-1]))]


def test_a_failed_sync_in_the_background_is_raised(tmp_path, monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, "No space")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="No space"):
        write_shard(tmp_path / "shard", FRAMES, [])
