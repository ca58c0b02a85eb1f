"""The audit's page, opened by `file:` in a browser and worked with real keys and clicks."""

import csv
import dataclasses
import io
import re

import numpy as np
import pytest

from kerastrain.reports import audit_page
from kerastrain.sources.corrections import Correction
from tests.browser import Browser
from tests.evaluation.test_audit import examined, features_of, planted
from tests.records.making import convert, encoded, picture

pytestmark = pytest.mark.thorough
ODD_TAGS = ("[blurred]", "a;b", "bare soil", "=1+1", "<b>why?")


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    return planted(tmp_path_factory.mktemp("audit"))


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with Browser(tmp_path_factory.mktemp("browser")) as running:
        yield running


@pytest.fixture
def show(browser, tmp_path):
    """Opens an audit's page, with none of another test's decisions."""

    def open_page(found, **size):
        about = audit_page.About("<i>title", "<i>command", tmp_path.name, audit_page.summary(found))
        (tmp_path / "audit.html").write_text(audit_page.render(found, about), "utf-8")
        return browser.open(tmp_path / "audit.html", **size)

    return open_page


def saved(tab):
    tab.click("#save")
    rows = csv.DictReader(io.StringIO(tab.downloaded()[1].removeprefix("\ufeff")))
    return {row["filename"]: (row["action"], row["label"]) for row in rows}


def dropped(tab):
    return {name for name, (action, _) in saved(tab).items() if action == "drop"}


def click_on(tab, name, key):
    tab.click(f".case[data-case*='{name}'] [data-key={key}]")


def actions(tab):
    return tab.js("[...document.querySelectorAll('.case')].map((card) => card.dataset.action ?? '')")


@pytest.mark.parametrize("earlier", [[], [Correction("train/c/misfiled.png", "c", "keep")]])
def test_the_summary_the_tabs_and_the_cards_count_alike(show, found, earlier):
    tab = show(dataclasses.replace(found, earlier=earlier))
    said = [re.match(r"(\w+): (\d+)", line).expand(r"\1 \2") for line in tab.texts(".findings li")[:3]]
    cards = [
        f"{kind} {len(tab.texts(f'#{kind.lower()} .case'))}" for kind in ("Labels", "Copies", "Outliers")
    ]
    assert said == tab.texts("nav a") == cards
    assert said[1] == f"Copies {3 - len(earlier)}"


def test_dropping_the_copies_leaves_one_of_each_and_no_disputed_label(show, found, monkeypatch):
    monkeypatch.setitem(audit_page._MOST_CARDS, "copies", 1)  # Those without a card count too.
    tab = show(found)
    assert "1 photo differ in label" in tab.texts("#disputed")[0]
    tab.click("#drop-copies")
    assert dropped(tab) == {"train/a/cropped.png", "train/b/1.png"}
    tab.press("u")
    assert tab.texts("#tally") == ["0 relabelled, 0 dropped, 0 kept"]


def test_a_copy_stays_once_its_original_is_dropped(show, found):
    doubtful = np.array(found.catalog.filenames) == "train/a/0.png"
    tab = show(dataclasses.replace(found, oddness=doubtful * 1.0, outliers=doubtful))
    click_on(tab, "train/a/0.png", "d")
    click_on(tab, "misfiled", "d")
    tab.click("#drop-copies")
    assert dropped(tab) == {"train/a/0.png", "train/c/misfiled.png", "train/b/1.png"}
    assert tab.texts("#disputed") == [""]


def test_two_tabs_keep_each_others_decisions_also_after_a_reload(show, found):
    first, second = show(found), show(found)
    click_on(first, "wrong", "a")
    click_on(second, "cropped", "d")
    both = {"train/a/wrong.png": ("relabel", "b"), "train/a/cropped.png": ("drop", "a")}
    assert saved(second) == saved(first) == both
    second.reload()
    assert saved(second) == both


def test_u_undoes_the_last_decision_once_however_long_it_is_held(show, found):
    tab = show(found)
    click_on(tab, "wrong", "k")
    click_on(tab, "cropped", "k")
    click_on(tab, "wrong", "d")
    tab.press("ArrowDown", "ArrowDown")
    tab.press("u", times=5)
    assert saved(tab) == {"train/a/wrong.png": ("keep", "a"), "train/a/cropped.png": ("keep", "a")}
    tab.press("u")
    assert saved(tab) == {"train/a/wrong.png": ("keep", "a")}


def test_keys_act_only_on_a_card_in_sight_and_not_while_held(show, found):
    tab = show(found, height=600)
    tab.press("ArrowDown")
    tab.js("scrollTo(0, document.body.scrollHeight)")
    tab.press("d")
    assert not any(actions(tab))
    in_sight = tab.js("[...document.querySelectorAll('.case')].indexOf(document.activeElement)")
    assert in_sight >= len(actions(tab)) - 2
    tab.press("d", times=3)
    assert actions(tab)[in_sight] == "drop"
    assert len(saved(tab)) == 1


@pytest.mark.parametrize("leave", ["click", "save", "reload"])
def test_a_typed_label_counts_without_set(show, found, leave):
    tab = show(found, width=360)
    click_on(tab, "wrong", "e")
    tab.type("c")
    if leave == "click":
        click_on(tab, "cropped", "k")
        assert "keep" in actions(tab)
    if leave == "reload":
        tab.reload()
    assert saved(tab)["train/a/wrong.png"] == ("relabel", "c")
    assert tab.overflow() == 0


def test_a_mistyped_label_holds_up_saving_until_it_is_mended_or_given_up(show, found):
    tab = show(found)
    click_on(tab, "cropped", "k")
    click_on(tab, "wrong", "e")
    tab.type("purple")
    tab.click("#save")
    assert tab.texts(".refused") == ["Pick one of the classes."]
    tab.press("Escape")
    assert list(saved(tab)) == ["train/a/cropped.png"]


def test_any_picture_is_enlarged_and_no_key_decides_behind_it(show, found):
    tab = show(found)
    tab.press("ArrowDown", "z", "d")
    assert tab.texts("#zoom bdi")[0].startswith(tab.texts(".case code")[0])
    tab.press("Escape")
    tab.click(".neighbours img")
    assert tab.js("document.querySelector('#zoom img').clientWidth") == 1280
    assert not any(actions(tab))


def table_of(folder, header, cells, features, **flags):
    files = {f"{n}.png": encoded(picture(n)) for n in range(len(cells))}
    lines = io.StringIO()
    csv.writer(lines).writerows(
        [["file", *header], *([name, *row] for name, row in zip(files, cells, strict=True))]
    )
    named = dict(zip(files, features, strict=True))
    return examined(folder, files | {"labels.csv": lines.getvalue()}, named, "labels.csv", **flags)


def typed_and_converted(tab, folder, refused, typed, **flags):
    """Accepts the first suggestion and types the second label. Gives the two targets that --relabel makes."""
    tab.press("ArrowDown", "a", "e")
    for text in [*refused, typed]:
        tab.js("document.activeElement.select()")
        tab.type(text)
        tab.press("Enter")
        assert len(tab.texts(".refused")) == (text != typed), text
    tab.press("s")
    (folder / "relabel.csv").write_text(tab.downloaded()[1], "utf-8")
    data = convert(folder / "in/labels.csv", relabel=folder / "relabel.csv", **flags)
    catalog = data.catalog(*data.manifest.splits)
    return [
        dict(zip(data.manifest.classes, catalog.labels[catalog.filenames.index(name)].tolist(), strict=True))
        for name in tab.texts(".case code")[:2]
    ]


def test_tags_with_odd_names_stay_text_and_are_read_back(show, tmp_path):
    present = np.random.default_rng(0).random((120, 5)) < 0.5
    present[:2] = [True, True, True, False, False]
    features = [features_of(n, 9) + np.pad(6.0 * tags, (0, 19)) for n, tags in enumerate(present)]
    present[:2, 1] = False
    flags = {"task": "multi_label"}
    tab = show(table_of(tmp_path, ODD_TAGS, present.astype(int).tolist(), features, **flags))
    assert not tab.texts("i, bdi b")
    refused = ["a", "blurred", "bare soil, a;b", "(no tag); a;b"]
    accepted, typed = typed_and_converted(tab, tmp_path, refused, "=1+1;a;b ; <b>why?", **flags)
    assert accepted == dict(zip(ODD_TAGS, [1, 1, 1, 0, 0], strict=True))
    assert typed == dict(zip(ODD_TAGS, [0, 1, 0, 1, 1], strict=True))


def test_numbers_are_suggested_typed_and_read_back(show, tmp_path):
    truth = np.random.default_rng(0).uniform(-1, 1, (120, 2))
    truth[:2] = 0.5
    features = [features_of(n, 9) + np.pad(20 * pair, (0, 22)) for n, pair in enumerate(truth)]
    truth[:2, 0] = -0.9
    flags = {"task": "regression"}
    tab = show(table_of(tmp_path, ["x", "y"], truth.round(4).tolist(), features, **flags))
    refused = ["1", "?; ?", "0x10; 1", "1,234; 2", "1e99; 1", "1; 2; 3"]
    accepted, typed = typed_and_converted(tab, tmp_path, refused, "-1.250; ?", **flags)
    assert accepted == pytest.approx({"x": 0.5, "y": 0.5}, abs=0.1)
    assert typed == pytest.approx({"x": -1.25, "y": np.nan}, nan_ok=True)
