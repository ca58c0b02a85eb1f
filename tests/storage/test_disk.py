"""File systems without locks, or that cannot sync."""

import errno
import fcntl
import os
import re
import socket
import stat
import threading

import pytest

import kerastrain
from kerastrain import storage
from kerastrain.errors import InputError, KerastrainError
from kerastrain.runs.folder import RunFolder
from kerastrain.storage import disk

ALWAYS_GRANTED = "local_lock"  # On such an NFS mount, a lock does not see those of other hosts.


@pytest.fixture(params=[errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, 524, ALWAYS_GRANTED])
def no_flock(request, monkeypatch):
    def flock(descriptor, operation):
        if request.param != ALWAYS_GRANTED:
            raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(disk, "LEASE_SECONDS", 0.5)


both_kinds = pytest.mark.parametrize("no_flock", [errno.ENOSYS, ALWAYS_GRANTED], indirect=True)


def marker_of_another_host(folder):
    """Returns what a run that was killed on another host leaves in `.lock.lease`."""
    with RunFolder(folder).locked():
        marker = (folder / ".lock.lease").read_text()
    assert socket.gethostname() in marker
    return marker.replace(socket.gethostname(), "another-host")


def test_conversion_needs_no_flock(no_flock, tiny_photos, tiny_data, tmp_path):
    data = kerastrain.convert(tiny_photos, tmp_path / "out", num_shards=2)
    assert data.fingerprint == tiny_data.fingerprint
    assert not list(data.folder.glob(".*"))


def test_the_marker_of_a_run_killed_on_another_host_lapses(no_flock, tmp_path, caplog):
    (tmp_path / ".lock.lease").write_text(marker_of_another_host(tmp_path))
    (tmp_path / ".lock").write_text("1\nanother-host\n")  # the first release's marker
    with caplog.at_level("INFO"), RunFolder(tmp_path).locked():
        assert "another-host" not in (tmp_path / ".lock.lease").read_text()
    assert re.search("Waiting .* is alive", caplog.text)


@both_kinds
def test_a_living_run_keeps_a_second_out_without_flock(no_flock, tmp_path, monkeypatch):
    monkeypatch.setattr(disk, "LEASE_SECONDS", 2.0)
    with RunFolder(tmp_path).locked():
        with pytest.raises(InputError, match="another process is training"), RunFolder(tmp_path).locked():
            pass
        storage.write_text(tmp_path / "still.txt", "ours")


@both_kinds
def test_a_run_that_lost_its_lease_writes_no_more(no_flock, tmp_path):
    rival = marker_of_another_host(tmp_path)
    with RunFolder(tmp_path).locked():
        (tmp_path / "rival").write_text(rival)
        (tmp_path / "rival").replace(tmp_path / ".lock.lease")
        with pytest.raises(KerastrainError, match="has taken over"):
            for _ in range(600):  # until the next heartbeat
                storage.write_text(tmp_path / "checkpoints/next", "ours")
                threading.Event().wait(0.05)
    assert (tmp_path / ".lock.lease").read_text() == rival


def test_an_empty_lease_after_a_power_cut_lapses(tmp_path, monkeypatch):
    monkeypatch.setattr(disk, "LEASE_SECONDS", 0.1)
    (tmp_path / ".lock.lease").touch()
    with RunFolder(tmp_path).locked():
        assert socket.gethostname() in (tmp_path / ".lock.lease").read_text()


def failing_for_folders(monkeypatch, number):
    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(number, os.strerror(number))

    monkeypatch.setattr(os, "fsync", fsync)


def test_a_folder_that_cannot_be_synced_is_still_written(tiny_photos, tiny_data, tmp_path, monkeypatch):
    failing_for_folders(monkeypatch, errno.EINVAL)
    assert kerastrain.convert(tiny_photos, tmp_path, num_shards=2).fingerprint == tiny_data.fingerprint


def test_a_sync_that_really_fails_is_not_passed_over(tmp_path, monkeypatch):
    failing_for_folders(monkeypatch, errno.EIO)
    with pytest.raises(OSError, match="Input/output"):
        storage.write_text(tmp_path / "file", "text")
