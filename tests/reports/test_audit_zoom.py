"""Pictures keep their detail, and every page can enlarge them."""

import base64
import io
from importlib import resources

import numpy as np
import pytest
from PIL import Image

from kerastrain.records.example import Record
from kerastrain.reports import pictures
from tests.browser import Browser
from tests.records.making import detailed, encoded

OPEN = "document.querySelector('#zoom').open"
WIDTH = "document.querySelector('#zoom img').clientWidth"


def test_a_small_defect_survives_on_a_page_of_many_pictures():
    pixels = np.full((1500, 2000), 180, np.uint8)
    pixels[700:706, 1000:1006] = 40
    record = Record(encoded(pixels), "png", 1500, 2000, 1, 0, "part.png")
    url = pictures.of_record(record, pictures.side_for(50)).url
    assert np.min(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))) < 80


@pytest.mark.thorough
def test_a_picture_is_enlarged_by_click_or_key_and_the_page_behind_is_left_alone(tmp_path):
    style, script = (
        (resources.files("kerastrain.reports") / "templates" / name).read_text("utf-8")
        for name in ("zoom.css", "zoom.js")
    )
    cards = "".join(
        f'<label class="card"><img width="50" alt="{name}" src="{pictures.data_url(detailed(0), "png")}">'
        '<input type="checkbox"></label>'
        for name in ("first", "&lt;b>second")
    )
    (tmp_path / "page.html").write_text(
        f'<!doctype html><meta charset="utf-8"><style>{style}</style>{cards}<script>{script}'
        'const seen = []; addEventListener("keydown", (event) => seen.push(event.key));</script>',
        "utf-8",
    )
    with Browser(tmp_path) as browser:
        tab = browser.open(tmp_path / "page.html")
        tab.click("img")
        assert (tab.js(WIDTH), tab.texts("#zoom bdi")) == (1280, ["first"])
        tab.press("d", "ArrowRight", "z")
        assert tab.js(WIDTH) > 3000
        assert tab.texts("#zoom bdi") == ["<b>second"]
        tab.press("Escape")
        assert (tab.js(OPEN), tab.js("seen"), tab.texts(":checked")) == (False, [], [])
        for keys in (["Enter"], ["Tab", "z"]):
            tab.press(*keys)
            assert tab.texts("#zoom bdi") == ["first"]
            tab.press("Escape")
