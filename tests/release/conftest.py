"""Holds the code to what release 0.1.0 promised.

These tests use only public entry points, so they also pass against that release. When one fails, mend the
code: never loosen the test, and never regenerate what it compares with.
"""

import json
import shutil
from pathlib import Path

import pytest

PHOTOS = Path(__file__).parents[1] / "fixtures/v1_photos"


@pytest.fixture
def expected():
    return json.loads((PHOTOS / "expected.json").read_text())


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Makes the current folder hold `photos` and the release's `run` on them, with an empty cache."""
    folder = shutil.copytree(PHOTOS, tmp_path / "project")
    for path in folder.rglob("*"):
        if path.suffix in (".json", ".flags", ".config"):
            path.write_text(path.read_text().replace("/project/", f"{folder.as_posix()}/"))
    monkeypatch.chdir(folder)
    monkeypatch.setenv("KERASTRAIN_CACHE", str(tmp_path / "empty-cache"))
    return folder
