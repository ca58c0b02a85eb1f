import itertools
import uuid

import pytest
import s3fs

from tests.storage import loopback


@pytest.fixture(scope="session")
def running_server():
    server = loopback.Server()
    yield server
    server.stop()
    s3fs.S3FileSystem.clear_instance_cache()


@pytest.fixture
def server(running_server, monkeypatch):
    loopback.close_environment(monkeypatch, running_server.address)
    loopback.shorten_waits(monkeypatch.setattr)
    running_server.meddle, running_server.requests, running_server.allowed_prefix = None, [], ""
    return running_server


@pytest.fixture
def new_machine(tmp_path, monkeypatch):
    """Returns a function that switches to an empty cache, or back to one that it returned."""
    numbers = itertools.count()

    def switch(cache=None):
        cache = cache or tmp_path / f"machine{next(numbers)}"
        monkeypatch.setenv("KERASTRAIN_CACHE", str(cache))
        return cache

    return switch


@pytest.fixture
def bucket(server, new_machine, tmp_path, monkeypatch):
    new_machine()
    monkeypatch.chdir(tmp_path)
    yield loopback.Bucket(uuid.uuid4().hex)
    assert not (tmp_path / "s3:").exists()
