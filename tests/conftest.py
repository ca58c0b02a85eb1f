import os
from pathlib import Path

import pytest
from hypothesis import settings

from kerastrain.runtime import load_tensorflow

load_tensorflow()

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("shared") and not os.environ.get("KERASTRAIN_TEST_DATA"):
        pytest.skip("set KERASTRAIN_TEST_DATA to the folder of real data sets")
    if item.get_closest_marker("slow") and os.environ.get("KERASTRAIN_TEST_SLOW") != "1":
        pytest.skip("set KERASTRAIN_TEST_SLOW=1")


@pytest.fixture(scope="session")
def shared_data():
    return Path(os.environ["KERASTRAIN_TEST_DATA"]).resolve()


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERASTRAIN_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
