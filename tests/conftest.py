import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from PIL import Image

import kerastrain

# A default run looks for published weights. Only the opt-in tests may find any, or ask the hub.
if os.environ.get("KERASTRAIN_TEST_SLOW") != "1":
    os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(Path(__file__).with_name("no_weights"))}

kerastrain.load_tensorflow()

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


@pytest.fixture(scope="session", autouse=True)
def same_defaults_on_every_cpu():
    """A test that wants `--precision=auto` to find bfloat16 units says so. Slow tests use the real CPU."""
    with pytest.MonkeyPatch.context() as patch:
        if os.environ.get("KERASTRAIN_TEST_SLOW") != "1":
            patch.setattr("kerastrain.selection.settings.cpu_has_bfloat16", lambda: False)
        yield


@pytest.fixture(scope="session")
def tiny_photos(tmp_path_factory):
    """Three classes of noisy JPEGs in mixed sizes; the class is the strongest colour."""
    folder = tmp_path_factory.mktemp("photos")
    random = np.random.default_rng(0)
    for split, count in (("train", 16), ("validation", 5), ("test", 5)):
        for channel, name in enumerate(("red", "green", "blue")):
            (folder / split / name).mkdir(parents=True)
            for index in range(count):
                pixels = random.integers(0, 120, (*random.integers(66, 100, 2), 3), np.uint8)
                pixels[..., channel] += 110
                Image.fromarray(pixels).save(folder / split / name / f"{index}.jpg")
    return folder


@pytest.fixture(scope="session")
def tiny_data(tiny_photos, tmp_path_factory):
    return kerastrain.convert(tiny_photos, tmp_path_factory.mktemp("shards") / "tiny", num_shards=2)


@pytest.fixture(scope="session")
def tiny_run(tiny_data, tmp_path_factory):
    """A finished run, which tests must copy before they change it."""
    flags = {"model": "fastnet", "widths": (8, 16), "image_size": 16, "epochs": 3, "batch_size": 8}
    return kerastrain.train(tiny_data.folder, tmp_path_factory.mktemp("runs") / "tiny", **flags).run_dir


@pytest.fixture
def tiny_hub(tmp_path, monkeypatch):
    """Every Hugging Face name gives `tiny_weights`, and the cache is empty."""
    from kerastrain.models import hub
    from tests.stand_ins import tiny_weights

    folder = tiny_weights(tmp_path / "hub")
    monkeypatch.setattr(hub, "cached", lambda name, file, revision: folder / file)
    monkeypatch.setenv("KERASTRAIN_CACHE", str(tmp_path / "cache"))
    return folder
