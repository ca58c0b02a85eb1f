"""The example page in Chromium, served from this machine to itself."""

import dataclasses
import functools
import http.server
import os
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms

from kerastrain.config.serving import ServingConfig
from kerastrain.serving.quantization import Quantizer
from kerastrain.tasks import read_task
from kerastrain.workflows.export import publish
from tests.browser import Browser

pytestmark = pytest.mark.skipif(
    "KERASTRAIN_NODE_MODULES" not in os.environ, reason="run `make test-runtimes`"
)
PAGE = Path(__file__).parents[2] / "examples/browser.html"


@pytest.fixture
def site(tmp_path):
    """The page's folder, and its address."""
    (folder := tmp_path / "site").mkdir()
    shutil.copy(PAGE, folder / "index.html")
    (folder / "node_modules").symlink_to(os.environ["KERASTRAIN_NODE_MODULES"])
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield folder, f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def write_photos(folder):
    """One lies on its side, one is half transparent, and one has a profile that swaps red and blue."""
    coarse = np.random.default_rng(0).integers(0, 256, (4, 5, 4), np.uint8)
    image = Image.fromarray(coarse).resize((90, 70))
    sideways = Image.Exif()
    sideways[ExifTags.Base.Orientation] = 6
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"____").replace(b"bXYZ", b"rXYZ").replace(b"____", b"bXYZ")
    image.convert("RGB").save(folder / "sideways.jpg", exif=sideways)
    image.convert("RGB").save(folder / "profiled.jpg", icc_profile=swapped)
    image.save(folder / "clear.png")
    return [folder / name for name in ("sideways.jpg", "clear.png", "profiled.jpg")]


def status_after(tab, earlier):
    return tab.js(
        "new Promise((done) => setInterval(() => { const text = document.querySelector('p').textContent;"
        f"if (text !== {earlier!r}) done(text) }}, 20))"
    )


def answer(tab, photo):
    tab.js("document.querySelector('p').textContent = ''")
    chooser = tab.call("Runtime.evaluate", expression="document.querySelector('input')")["result"]
    tab.call("DOM.setFileInputFiles", files=[str(photo)], objectId=chooser["objectId"])
    return status_after(tab, "")


@pytest.mark.parametrize(("precision", "points"), [("none", 0.3), ("float16", 0.3), ("int8", 3)])
def test_the_page_gives_pythons_answers(precision, points, trained, tiny_data, site, tmp_path):
    (folder, address), photos = site, write_photos(tmp_path)
    model = dataclasses.replace(trained, task=read_task(("<b>cat", "Hünd", "猫"), {}))
    config = ServingConfig(export_format="onnx", quantize=precision, max_accuracy_drop=100)
    quantizer = None if precision == "none" else Quantizer(model, config, tiny_data)
    version = publish(model, config, tmp_path / "export", quantizer=quantizer).path
    shutil.copytree(version, folder, dirs_exist_ok=True)
    # Without its one option, the page must go wrong on the photo with a profile.
    converting = PAGE.read_text("utf-8").replace('colorSpaceConversion: "none"', "")
    (folder / "converting.html").write_text(converting, "utf-8")
    expected = model.predict(photos)
    with Browser(tmp_path) as browser:
        tab = browser.open(address)
        assert status_after(tab, "Loading the model…") == "Choose a photo."
        answers = [answer(tab, photo) for photo in photos]
        assert answer(tab, folder / "labels.txt").startswith("Cannot classify")
        tab.visit(f"{address}converting.html")
        status_after(tab, "Loading the model…")
        assert answer(tab, photos[-1]) != answers[-1]
    names, shares = zip(*(text.removesuffix("%").split() for text in answers), strict=True)
    assert list(names) == expected["class_name"].tolist()
    assert list(map(float, shares)) == pytest.approx(100 * expected["probabilities"].max(1), abs=points)


def test_the_page_gives_tags_and_numbers(trained, site, tmp_path):
    (folder, address), (photo, *_) = site, write_photos(tmp_path)
    tasks = {
        "b, c": {"name": "multi_label", "thresholds": [1 - 1e-7, 1e-7, 1e-7]},
        "a 1000, b 2000, c 3000": {
            "name": "regression",
            "means": [1000, 2000, 3000],
            "deviations": [0.01] * 3,
        },
    }
    with Browser(tmp_path) as browser:
        for expected, task in tasks.items():
            model = dataclasses.replace(trained, task=read_task(tuple("abc"), task))
            version = publish(model, ServingConfig(export_format="onnx"), tmp_path / task["name"]).path
            shutil.copytree(version, folder, dirs_exist_ok=True)
            tab = browser.open(address)
            status_after(tab, "Loading the model…")
            assert answer(tab, photo) == expected
