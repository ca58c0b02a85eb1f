"""The report, read by a parser and by a real browser."""

import re
from html.parser import HTMLParser
from types import SimpleNamespace

import pytest

from kerastrain.records.exclusion import Exclusion
from kerastrain.tasks.single_label.scores import MAX_RANKED_CLASSES
from kerastrain.text import printable
from tests.browser import probed
from tests.evaluation.made_up import AWKWARD_NAMES, page

FILENAMES = (*AWKWARD_NAMES, "  spaced  ", "#1/a.jpg", "very_long_" * 20)
METRICS = [
    {"kind": "train", "step": step, "loss": 1 / step, "accuracy": 0.5, "learning_rate": 0.1}
    | {"loss_scale": 1024, "images_per_second": 900}
    for step in range(1, 9)
]

PROBE = """
function probe(frame) {
  const view = frame.contentWindow, page = frame.contentDocument, one = (css) => page.querySelector(css);
  const rows = () => [...page.querySelectorAll("#class-table tbody tr:not([hidden])")];
  const found = {
    title: page.title,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    images: [...page.images].map((image) => image.naturalWidth),
    charts: [...page.querySelectorAll("svg")].map((chart) => chart.getBoundingClientRect().width),
    classes: rows().map((row) => row.cells[0].textContent),
  };
  one("#class-table th:nth-child(4) button").click();
  found.sorted = rows().map((row) => parseFloat(row.cells[3].textContent)).filter(isFinite);
  if (one("#find")) {
    one("#find").value = "CLASS 99";
    one("#find").dispatchEvent(new view.Event("input"));
    found.matches = rows().length;
    const box = one("#map").getBoundingClientRect();
    const centre = { clientX: box.left + box.width / 2, clientY: box.top + box.height / 2 };
    one("#map").dispatchEvent(new view.PointerEvent("pointermove", centre));
    found.pointed = one("#map-note").textContent;
  }
  let saved;
  view.URL.createObjectURL = (blob) => ((saved = blob), "#");
  view.HTMLAnchorElement.prototype.click = function () { found.download = this.download; };
  one("#tick-all").click();
  one("[data-line]").click();
  one("#save").click();
  found.saved = textOf(saved);
  return found;
}
"""


class Tags(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags = []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))


def test_users_text_adds_no_markup():
    def structure(names):
        return [(tag, list(attributes)) for tag, attributes in Tags(page(names, filenames=names)).tags]

    assert structure(AWKWARD_NAMES) == structure(list("abcde"))


def test_nothing_is_fetched():
    text = page(list("abcde"), metrics=METRICS)
    links = [
        value for _, found in Tags(text).tags for name, value in found.items() if name in ("src", "href")
    ]
    assert links
    assert all(link.startswith(("data:image/", "#")) for link in links)
    assert not re.search(r"url\(|@import|https?:", text)


@pytest.mark.parametrize("num_classes", [2, 30])
def test_a_perfect_model_has_a_report(num_classes):
    text = page([f"class {label}" for label in range(num_classes)], count=3, filenames=(), skill=30)
    assert "Every answer was right" in text


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    """What a browser finds in the report, by class count and width."""
    folder = tmp_path_factory.mktemp("browser")
    many = [*AWKWARD_NAMES, "unbroken" * 30, *(f"class {label}" for label in range(6, 1000))]
    pages = {
        len(classes): page(classes, 3 * len(classes) + 60, (*FILENAMES, "two\nlines"), METRICS, skill=7)
        for classes in (AWKWARD_NAMES, many)
    }
    cases = [(num_classes, width) for num_classes in pages for width in (360, 1280)]
    found = probed(folder, [(pages[num_classes], width) for num_classes, width in cases], PROBE)
    return dict(zip(cases, found, strict=True))


def test_it_fits_a_phone_and_a_desk_with_every_picture_drawn(seen):
    for case, found in seen.items():
        assert found["overflow"] == 0, case
        assert min(found["images"]) > 0, case
        # With too many classes to rank, there are no ROC and precision-recall curves.
        assert len(found["charts"]) == (9 if case[0] <= MAX_RANKED_CLASSES else 7), case
        assert min(found["charts"]) > 250, case


def test_the_browser_shows_names_as_text(seen):
    found = seen[5, 1280]
    assert found["classes"] == [printable(name) for name in AWKWARD_NAMES]
    assert found["title"].startswith(AWKWARD_NAMES[0])


def test_the_saved_list_excludes_exactly_the_ticked_mistakes(seen, tmp_path):
    found = seen[5, 360]
    (tmp_path / found["download"]).write_text(found["saved"], encoding="utf-8")
    exclusion = Exclusion(tmp_path / "exclude.txt")
    assert [name for name in FILENAMES if not exclusion.drops(SimpleNamespace(name=name, content=b""))] == [
        FILENAMES[0]
    ]
    assert not exclusion.unused


def test_a_thousand_classes_can_be_sorted_searched_and_pointed_at(seen):
    found = seen[1000, 1280]
    assert len(found["classes"]) == 1000
    assert len(set(found["sorted"])) > 5
    assert found["sorted"] == sorted(found["sorted"])
    assert found["matches"] == 11
    assert re.match(r"class (49|50)\d → class (49|50)\d: \d", found["pointed"])
