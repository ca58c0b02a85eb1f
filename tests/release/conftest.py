"""Holds the code to what the releases promised.

When one of these tests fails, mend the code: never loosen the test, and never regenerate what it compares
with.
"""

import json
import shutil
from pathlib import Path

import pytest

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def written():
    """The folder of `FIXTURES` that `project` copies. A test module may name another."""
    return "v1_photos"


@pytest.fixture
def expected(written):
    return json.loads((FIXTURES / written / "expected.json").read_text())


@pytest.fixture
def project(written, tmp_path, monkeypatch):
    """Makes the current folder hold `photos` and a release's runs on them, with an empty cache."""
    folder = shutil.copytree(FIXTURES / written, tmp_path / "project")
    for path in folder.rglob("*"):
        if path.suffix in (".json", ".flags", ".config"):
            path.write_text(path.read_text().replace("/project/", f"{folder.as_posix()}/"))
    monkeypatch.chdir(folder)
    monkeypatch.setenv("KERASTRAIN_CACHE", str(tmp_path / "empty-cache"))
    return folder
